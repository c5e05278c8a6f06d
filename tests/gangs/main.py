"""Runs programs as gangs of four across two machines, whose host names other machines cannot resolve.

Run as root in a network namespace of its own. Arguments: the folder with Allot's programs, a Python, and the programs.
The first machine has the master too, and its worker reaches that over loopback, as in the guide.
"""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from namespaces import machine, make_network, running, wait_for

PROGRAMS, PYTHON, *SCRIPTS = sys.argv[1:]
MASTER = "10.78.0.1:7077"
# What a machine's own name stands for in its own /etc/hosts: nothing, or what Debian and Ubuntu put there.
OWN_ENTRIES = ["", "127.0.1.1 {name}\n"]


def worker(number, master, cores):
    settings = [f"lockDir=locks{number}", f"dir=work{number}", "allowRoot=true", "detect=false", f"cores={cores}"]
    settings = [f"--conf=spark.allot.worker.{setting}" for setting in settings]
    return [f"{PROGRAMS}/allot-worker", master, *settings, "--conf=spark.worker.resourcesFile=gpus.json"]


def run_gangs(own_entry, first):
    gpus = [{"id": {"componentName": "spark.worker", "resourceName": "gpu"}, "count": 2}]
    Path("gpus.json").write_text(json.dumps(gpus))
    with contextlib.ExitStack() as stack:
        one, two = (stack.enter_context(machine(number, own_entry)) for number in (1, 2))
        stack.enter_context(running([*one, f"{PROGRAMS}/allot-master", "--host", "0.0.0.0"]))
        allot = [*one, f"{PROGRAMS}/allot"]

        def worker_count():
            return subprocess.run([*allot, "workers", "--json"], capture_output=True, check=False).stdout.count(b'"id"')

        # Rank 0 goes to the worker with fewer cores.
        stack.enter_context(running([*one, *worker(1, "127.0.0.1:7077", 2 if first == 1 else 3)]))
        stack.enter_context(running([*two, *worker(2, MASTER, 2 if first == 2 else 3)]))
        wait_for("two workers", lambda: worker_count() == 2)
        for script in SCRIPTS:
            gang = ["run", "--gang", "4", "--gpus", "1", "--time-limit", "5min", "--", PYTHON, "-B", script]
            subprocess.run([*allot, *gang], stdin=subprocess.DEVNULL, check=True)


def main():
    make_network()
    for first, own_entry in enumerate(OWN_ENTRIES, 1):
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            os.environ.update(HOME=folder, XDG_STATE_HOME=folder)
            run_gangs(own_entry, first)
    print("every gang has finished")


main()
