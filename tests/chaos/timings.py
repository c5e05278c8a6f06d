"""How long scheduling stops when a master is lost, with the default settings."""

import json
import random
import signal
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from faults import inflict
from machines import Node, Site, wait_for

HISTORY = 10_000


def start_of_a_command(site: Site) -> float:
    """The time at which a command that is submitted now starts, by its own account."""
    while True:
        answer = subprocess.run(site.client("run", "--gpus", "1", "date", "+%s.%N"), capture_output=True, check=False)
        if answer.returncode == 0:
            return float(answer.stdout)
        time.sleep(0.01)


def fill_history(site: Site, master: Node) -> None:
    subprocess.run([site.programs / "examples/flood", f"{master.address}:7077", str(HISTORY)], check=True)


def etcd_leader(site: Site) -> Node:
    """Waits until every member answers, so that the loss of one leaves a majority."""
    endpoints = ",".join(f"{node.address}:2379" for node in site.etcd)
    while True:
        command = ["etcdctl", f"--endpoints={endpoints}", "endpoint", "status", "--write-out=json"]
        answer = subprocess.run(command, capture_output=True, check=False)
        members = [it["Status"] for it in json.loads(answer.stdout)] if answer.returncode == 0 else []
        for node, status in zip(site.etcd, members, strict=False):
            if status["header"]["member_id"] == status.get("leader"):
                return node
        time.sleep(0.1)


def show(what: str, seconds: list[float]) -> None:
    print(f"{what:<28} median {statistics.median(seconds):.2f} s, longest {max(seconds):.2f} s", flush=True)


def measure(site: Site, rng: random.Random, rounds: int) -> None:
    def settle() -> None:
        wait_for("the workers", lambda: all(it["connected"] for it in site.query("workers") or [{"connected": False}]))
        time.sleep(rng.uniform(1, 2))

    fill_history(site, site.leader())
    cases: list[tuple[str, list[str], Callable[[], list[Node]]]] = [
        ("leader", ["stopped", "killed", "paused", "unplugged"], lambda: [site.leader()]),
        ("leader and etcd's", ["killed", "paused"], lambda: [etcd_leader(site), site.leader()]),
        ("only etcd's leader", ["killed", "paused"], lambda: [etcd_leader(site)]),
    ]
    for whom, kinds, choose in cases:
        for kind in kinds:
            seconds = []
            for _ in range(rounds):
                settle()
                victims, since = choose(), time.time()
                repairs = [inflict(kind, node, []) for node in victims]
                seconds.append(start_of_a_command(site) - since)
                for repair in repairs:
                    repair()
            show(f"{whom} {kind}", seconds)

    for node in site.masters + site.etcd:
        node.send(signal.SIGKILL)
    alone, seconds = site.masters[0], []
    alone.command = site.command("allot-master", [])
    alone.command += ["--host", alone.address, f"--conf=spark.deploy.recoveryDirectory={Path('store').resolve()}"]
    alone.start()
    site.url = f"{alone.address}:7077"
    wait_for("the workers", lambda: len(site.query("workers") or []) == len(site.workers))
    fill_history(site, alone)
    for _ in range(rounds):
        alone.send(signal.SIGKILL)
        # Long enough for the workers' pauses to be at their longest.
        time.sleep(rng.uniform(2, 3))
        since = time.time()
        alone.start()
        seconds.append(start_of_a_command(site) - since)
    show("single master started again", seconds)
