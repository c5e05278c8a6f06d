"""Machines, each a network namespace on one bridge, and the daemon that runs on each."""

import json
import os
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

GPUS = 2
NOWHERE = "02:00:00:00:00:ff"


def ip(commands: Sequence[str], prefix: Sequence[str] = ()) -> None:
    subprocess.run([*prefix, "ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


def wait_for(what: str, is_so: Callable[[], object], patience: float = 120) -> None:
    deadline = time.monotonic() + patience
    while not is_so():
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(0.02)


class Node:
    """One machine with one daemon, whose output goes to NAME.log."""

    def __init__(self, name: str, number: int) -> None:
        self.name, self.address = name, f"10.77.0.{number}"
        self.command: list[str] = []
        self.daemon: subprocess.Popen[bytes] | None = None
        self.log = Path(f"{name}.log")
        holder = subprocess.Popen(["unshare", "--net", "sleep", "infinity"]).pid
        wait_for("a namespace", lambda: os.readlink(f"/proc/{holder}/ns/net") != os.readlink("/proc/self/ns/net"))
        self.namespace = os.readlink(f"/proc/{holder}/ns/net")
        self.enter = ["nsenter", f"--net=/proc/{holder}/ns/net"]
        ip([f"link add name {name} type veth peer name eth0 netns {holder}", f"link set dev {name} master hub up"])
        ip([f"address add {self.address}/24 dev eth0", "link set dev eth0 up", "link set dev lo up"], self.enter)

    def start(self) -> None:
        with self.log.open("ab") as log:
            self.daemon = subprocess.Popen([*self.enter, *self.command], stdout=log, stderr=log)

    def send(self, number: signal.Signals) -> None:
        assert self.daemon is not None
        if self.daemon.poll() is not None:
            raise RuntimeError(f"{self.name} ended by itself with status {self.daemon.returncode}; see {self.log}")
        self.daemon.send_signal(number)
        if number in (signal.SIGKILL, signal.SIGTERM):
            self.daemon.wait(60)

    def unplug(self) -> Callable[[], None]:
        """Packets vanish, and neither side is told. Returns what mends it."""
        ip([f"link set dev {self.name} nomaster"])
        return lambda: ip([f"link set dev {self.name} master hub"])

    def mute(self, others: Sequence["Node"]) -> Callable[[], None]:
        """Only its packets to these vanish; theirs still arrive."""
        ip([f"neighbour replace {it.address} lladdr {NOWHERE} nud permanent dev eth0" for it in others], self.enter)
        return lambda: ip([f"neighbour delete {it.address} dev eth0" for it in others], self.enter)


class Site:
    """Three members of etcd, three masters and four workers. Two of the workers do without cgroups."""

    def __init__(self, programs: Path, master_settings: Sequence[str]) -> None:
        self.programs = programs
        ip(["link add name hub type bridge", "address add 10.77.0.1/24 dev hub", "link set dev hub up"])
        ip(["link set dev lo up"])
        self.etcd = [Node(f"etcd{index}", 10 + index) for index in range(3)]
        self.masters = [Node(f"master{index}", 20 + index) for index in range(3)]
        self.workers = [Node(f"worker{index}", 30 + index) for index in range(4)]
        self.url = ",".join(f"{it.address}:7077" for it in self.masters)
        entry = {"id": {"componentName": "spark.worker", "resourceName": "gpu"}, "count": GPUS}
        Path("gpus.json").write_text(json.dumps([entry]))
        Path("empty.conf").touch()
        peers = ",".join(f"{it.name}=http://{it.address}:2380" for it in self.etcd)
        for node in self.etcd:
            peer, client = f"http://{node.address}:2380", f"http://{node.address}:2379"
            node.command = ["etcd", f"--name={node.name}", f"--initial-cluster={peers}", "--pre-vote"]
            node.command += [f"--listen-peer-urls={peer}", f"--initial-advertise-peer-urls={peer}"]
            node.command += [f"--listen-client-urls={client}", f"--advertise-client-urls={client}"]
        endpoints = ",".join(f"{it.address}:2379" for it in self.etcd)
        for node in self.masters:
            settings = ["spark.deploy.recoveryMode=ETCD", f"spark.allot.etcd.endpoints={endpoints}", *master_settings]
            node.command = self.command("allot-master", settings)
            node.command += ["--host", node.address]
        for index, node in enumerate(self.workers):
            own = [f"lockDir={node.name}.locks", f"cgroups={index < 2}", "allowRoot=true", "killGrace=300ms"]
            settings = ["spark.worker.resourcesFile=gpus.json", *(f"spark.allot.worker.{it}" for it in own)]
            node.command = self.command("allot-worker", settings)
            node.command += ["--host", node.name, "--cores", "16", "--work-dir", node.name, self.url]
        for node in self.nodes():
            node.start()
        wait_for("the workers", lambda: len(self.query("workers") or []) == len(self.workers))

    def command(self, program: str, settings: Sequence[str]) -> list[str]:
        return [str(self.programs / program), "--properties-file=empty.conf", *(f"--conf={it}" for it in settings)]

    def nodes(self) -> list[Node]:
        return self.etcd + self.masters + self.workers

    def client(self, *arguments: str) -> list[str]:
        return [*self.command("allot", []), "--master", self.url, *arguments]

    def query(self, *arguments: str) -> Any:
        """None if no master answers."""
        answer = subprocess.run(self.client(*arguments, "--json"), capture_output=True, text=True, check=False)
        return json.loads(answer.stdout) if answer.returncode == 0 else None

    def terms(self) -> list[tuple[int, Node]]:
        """Each epoch so far with its master, in order."""
        lines = ((line, node) for node in self.masters for line in node.log.read_text().splitlines())
        terms = [(int(line.split()[-1]), node) for line, node in lines if "leading in epoch" in line]
        return sorted(terms, key=lambda term: term[0])

    def leader(self) -> Node:
        return self.terms()[-1][1]
