"""Keeps the cluster busy, and remembers what it was told."""

import itertools
import random
import subprocess
import threading
from dataclasses import dataclass
from pathlib import Path

from machines import Site

TASK = str(Path(__file__).resolve().with_name("task.sh"))
QUEUED = 12
ENDED = ("finished", "failed", "killed")


@dataclass
class Submission:
    tasks: int
    on_worker_lost: str
    may_be_killed: bool = False


class Load(threading.Thread):
    def __init__(self, site: Site, rng: random.Random) -> None:
        super().__init__(daemon=True)
        self.site, self.rng = site, rng
        self.names = itertools.count()
        self.is_over = threading.Event()
        self.acknowledged: dict[str, Submission] = {}
        # Each result as it was first shown.
        self.results: dict[str, object] = {}
        self.problems: list[str] = []
        # Commands that run from the first fault to the last, each with the client that is attached to it.
        self.witnesses: dict[str, subprocess.Popen[bytes]] = {}

    def start_witness(self) -> None:
        options = ["--gpus", "0.25", "--on-worker-lost", "wait", "--detach", f"--name={next(self.names)}"]
        app = subprocess.check_output(
            self.site.client("run", *options, "--", TASK, "1", "throughout"), text=True
        ).strip()
        self.acknowledged[app] = Submission(1, "wait")
        with Path(f"seen.{app}").open("wb") as seen, Path("clients.log").open("ab") as log:
            self.witnesses[app] = subprocess.Popen(self.site.client("logs", "-f", app), stdout=seen, stderr=log)

    def submit(self) -> None:
        rng = self.rng
        gpus, quarters = rng.choice([("0.25", 1), ("0.25", 1), ("0.5", 2), ("1", 4), ("2", 4)])
        submission = Submission(rng.choice([1, 1, rng.randint(2, 30)]), rng.choice(["rerun", "wait", "fail"]))
        options = [
            "--gpus",
            gpus,
            "--on-worker-lost",
            submission.on_worker_lost,
            "--detach",
            f"--name={next(self.names)}",
        ]
        options += ["--array", f"0-{submission.tasks - 1}"] if submission.tasks > 1 else []
        seconds = rng.choice(["0.1", "0.5", "2"] + ["10"] * (submission.tasks == 1))
        command = self.site.client("run", *options, "--", TASK, str(quarters), seconds)
        answer = subprocess.run(command, capture_output=True, text=True, check=False)
        if answer.returncode == 0:
            self.acknowledged[answer.stdout.strip()] = submission

    def look(self) -> list[str] | None:
        """The applications that have not ended, or None if no master answers."""
        expected = set(self.acknowledged)
        apps = self.site.query("apps")
        if apps is None:
            return None
        self.problems += [f"{app} was acknowledged and is gone" for app in expected - {app["id"] for app in apps}]
        for app in apps:
            result = (app["state"], app["tasks"]["finished"], app["tasks"]["failed"])
            if (app["state"] in ENDED or app["id"] in self.results) and (
                self.results.setdefault(app["id"], result) != result
            ):
                self.problems.append(f"{app['id']} had the result {self.results[app['id']]}, and now has {result}")
        return [app["id"] for app in apps if app["state"] not in ENDED]

    def run(self) -> None:
        while not self.is_over.wait(0.7):
            live = self.look()
            if live is None:
                continue
            for _ in range(QUEUED - len(live)):
                self.submit()
            victims = [app for app in live if app in self.acknowledged and app not in self.witnesses]
            if victims and self.rng.random() < 0.1:
                victim = self.rng.choice(victims)
                self.acknowledged[victim].may_be_killed = True
                subprocess.run(self.site.client("kill", "--no-wait", victim), capture_output=True, check=False)
