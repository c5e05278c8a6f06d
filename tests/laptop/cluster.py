"""A master and a worker on machines of their own. The caller is a laptop that can reach only the master.

Its user must be root, in a network namespace of its own. The worker cannot see the laptop's home folder.
"""

import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from namespaces import machine, make_network, running, wait_for

MASTER, WORKER = "10.78.0.1:7077", "10.78.0.2"


def allot(*arguments, check=False, **options):
    return subprocess.run(
        ["allot", *arguments], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True, check=check, **options
    )


def show(app):
    return json.loads(allot("show", app, "--json", check=True).stdout)


@contextlib.contextmanager
def cluster():
    """Starts it in the current folder, and moves into the laptop's home."""
    here = Path.cwd()
    for name in ["laptop", "node"]:
        (here / name).mkdir()
    make_network()
    setup = f"link set lo up\naddress add 10.78.0.100/24 dev hub\nroute add prohibit {WORKER}"
    subprocess.run(["ip", "-batch", "-"], input=setup, text=True, check=True)
    with contextlib.ExitStack() as stack:
        one, two = (stack.enter_context(machine(number, "")) for number in (1, 2))
        subprocess.run([*two, "mount", "-t", "tmpfs", "none", here / "laptop"], check=True)
        store = "--conf=spark.deploy.recoveryDirectory=store"
        stack.enter_context(running([*one, "allot-master", "--host", "0.0.0.0", store]))
        wait_for("the tokens", lambda: Path("store/worker.token").exists() and Path("store/admin.token").exists())
        settings = [f"--conf=spark.allot.worker.{it}" for it in ["dir=work", "lockDir=locks", "allowRoot=true"]]
        environment = ["env", f"HOME={here}/node", "ALLOT_TOKEN_FILE=store/worker.token"]
        stack.enter_context(running([*two, *environment, "allot-worker", MASTER, *settings]))
        os.environ.update(ALLOT_MASTER=MASTER, ALLOT_TOKEN_FILE=f"{here}/store/admin.token")
        wait_for("the worker", lambda: '"id"' in allot("workers", "--json").stdout)
        os.chdir("laptop")
        os.environ["HOME"] = os.getcwd()
        yield
