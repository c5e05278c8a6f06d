"""The real daemons as processes of their own, and helpers for waiting."""

import json
import random
import subprocess
import sys
import time
from pathlib import Path

import allot

REPOSITORY = Path(__file__).parents[2]
EXAMPLES = REPOSITORY / "docs/examples"
# Only a test that fails waits this long.
PATIENCE = 120
SLEEP = ["sleep", "1000"]


def wait_for(look):
    deadline = time.monotonic() + PATIENCE
    while not (found := look()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return found


def started(cluster, script="", **options):
    """A shell that has run the script, and stays."""
    app = cluster.run(["sh", "-c", f"{script}\necho ready; while :; do sleep 0.1; done"], **options)
    next(logs for logs in app.follow() if "ready" in logs.stdout)
    return app


def gpus_in_use(cluster):
    return cluster.status()["resources"]["gpu"]["used"]


def python(*arguments, **options):
    return subprocess.run(
        [sys.executable, *arguments], capture_output=True, text=True, timeout=PATIENCE, check=False, **options
    )


def script_output(source):
    """What the source prints when it is run as a file, so that its functions are sent by value."""
    Path("script.py").write_text(source)
    ended = python("script.py")
    assert ended.returncode == 0, ended.stderr
    return ended.stdout


class Daemons:
    def __init__(self, folder):
        self.folder = folder
        # An address of its own, so that no other test can take its port while the master is down.
        self.address = "127.{}.{}.{}:7077".format(*(random.randint(2, 250) for _ in range(3)))
        self.master = self.worker = None

    def start_master(self):
        host = self.address.split(":")[0]
        settings = ["spark.master.rest.enabled=false", "spark.master.ui.port=0"]
        self.master = subprocess.Popen(["allot-master", "--host", host, *(f"--conf={it}" for it in settings)])

    def start_worker(self):
        gpus = {"id": {"componentName": "spark.worker", "resourceName": "gpu"}, "addresses": ["0", "1"]}
        (self.folder / "gpus.json").write_text(json.dumps([gpus]))
        own = ["dir=work", "lockDir=locks", "allowRoot=true", "cores=8", "enforce=none"]
        settings = ["spark.worker.resourcesFile=gpus.json", *(f"spark.allot.worker.{it}" for it in own)]
        self.worker = subprocess.Popen(
            ["allot-worker", self.address, *(f"--conf={it}" for it in settings)], cwd=self.folder
        )

    def crash(self, process):
        process.kill()
        process.wait()

    def connect(self):
        def attempt():
            try:
                cluster = allot.connect(self.address)
                return cluster if any(worker["connected"] for worker in cluster.workers()) else None
            except (allot.Unreachable, allot.Denied):
                return None

        return wait_for(attempt)

    def __enter__(self):
        self.start_master()
        wait_for(lambda: list(self.folder.glob(".local/state/allot/master/worker.token")))
        self.start_worker()
        self.cluster = self.connect()
        return self

    def __exit__(self, *exception):
        try:
            self.connect().kill(state=["waiting", "running"])
        finally:
            for process in [self.worker, self.master]:
                process.terminate()
                process.wait()
