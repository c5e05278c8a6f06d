"""Random faults, up to three at a time."""

import os
import random
import signal
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from machines import Node, Site

AT_ONCE = 3
LONGEST_FAULT = 7


def inflict(kind: str, node: Node, others: list[Node]) -> Callable[[], None]:
    """Returns what mends it."""
    if kind == "unplugged":
        return node.unplug()
    if kind == "partly cut off":
        return node.mute(others)
    if kind == "paused":
        node.send(signal.SIGSTOP)
        return lambda: node.send(signal.SIGCONT)
    node.send(signal.SIGKILL if kind == "killed" else signal.SIGTERM)
    return node.start


class Faults:
    def __init__(self, site: Site, rng: random.Random, spared: set[str]) -> None:
        self.site, self.rng, self.spared = site, rng, spared
        self.counts: Counter[str] = Counter()
        self.killed_executors: set[str] = set()
        # For each node that has a fault: when that ends, and how.
        self.active: dict[Node, tuple[float, Callable[[], None]]] = {}

    def mend(self, until: float) -> None:
        for node, (end, repair) in list(self.active.items()):
            if end <= until:
                del self.active[node]
                repair()

    def kill_an_executor(self) -> None:
        """The run has a process namespace of its own, so each one that it sees is from its workers."""
        executors = []
        for process in Path("/proc").glob("[0-9]*"):
            try:
                program, key, *_ = (process / "cmdline").read_bytes().decode().split("\0")
                if program == "allot-executor" and "_" in key and key.split("_")[1] not in self.spared:
                    executors.append((int(process.name), key))
            except (OSError, ValueError):
                continue
        if executors:
            pid, key = self.rng.choice(executors)
            try:
                os.kill(pid, signal.SIGKILL)
            except ProcessLookupError:
                return
            self.killed_executors.add(key)
            self.counts["executor killed"] += 1

    def strike(self) -> None:
        site, rng = self.site, self.rng
        if rng.random() < 0.08:
            return self.kill_an_executor()
        node = rng.choice(
            [site.leader(), rng.choice(site.masters), rng.choice(site.etcd), *rng.sample(site.workers, 2)]
        )
        if node in self.active:
            return
        role = node.name.rstrip("0123456789")
        # etcd takes long over TERM while a peer is away.
        kind = rng.choice(
            ["killed", "killed", "paused", "unplugged", "partly cut off"] + ["stopped"] * (role != "etcd")
        )
        others = [it for it in rng.choice([site.etcd, site.masters, site.workers]) if it is not node]
        seconds = rng.uniform(0.05, 1) if rng.random() < 0.7 else rng.uniform(2, LONGEST_FAULT)
        print(
            f"{time.strftime('%T', time.gmtime())} {node.name} {kind} for {seconds:.1f} s", file=self.diary, flush=True
        )
        self.active[node] = (time.monotonic() + seconds, inflict(kind, node, others))
        self.counts[f"{role} {kind}"] += 1

    def run(self, count: int) -> None:
        with Path("faults.log").open("w") as self.diary:
            while self.counts.total() < count:
                time.sleep(self.rng.uniform(0, 0.6))
                self.mend(time.monotonic())
                if len(self.active) < AT_ONCE:
                    self.strike()
        self.mend(float("inf"))
