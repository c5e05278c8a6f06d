"""Runs a shell script on a master with two workers of two GPUs each, all in network namespaces.

Its user must be root, in a network namespace of its own.
"""

import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2]))
import allot
from namespaces import machine, make_network, running, wait_for

MASTER = "10.78.0.100:7077"

make_network()
subprocess.run(["ip", "-batch", "-"], input="link set lo up\naddress add 10.78.0.100/24 dev hub", text=True, check=True)
gpus = {"id": {"componentName": "spark.worker", "resourceName": "gpu"}, "addresses": ["0", "1"]}
Path("gpus.json").write_text(json.dumps([gpus]))
with contextlib.ExitStack() as stack:
    stack.enter_context(running(["allot-master", "--host", "10.78.0.100"]))
    wait_for("the tokens", Path(".local/state/allot/master/worker.token").exists)
    for number in (1, 2):
        inside = stack.enter_context(machine(number, f"10.78.0.{number} {{name}}\n"))
        own = [f"dir=work{number}", f"lockDir=locks{number}", "allowRoot=true", "cores=4", "enforce=none"]
        settings = ["spark.worker.resourcesFile=gpus.json", *(f"spark.allot.worker.{it}" for it in own)]
        stack.enter_context(running([*inside, "allot-worker", MASTER, *(f"--conf={it}" for it in settings)]))
    os.environ["ALLOT_MASTER"] = MASTER
    cluster = allot.connect()
    wait_for("the workers", lambda: len(cluster.workers()) == 2)
    try:
        status = subprocess.run(
            ["bash", "-ec", sys.argv[1]], stdin=subprocess.DEVNULL, timeout=300, check=False
        ).returncode
    finally:
        cluster.kill(mine=True)
sys.exit(status)
