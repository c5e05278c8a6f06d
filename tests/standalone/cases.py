"""What is run on both sites. Each case returns what its user sees, which must be the same on both."""

import re
import subprocess
import time
from pathlib import Path

from clusters import MASTER
from namespaces import wait_for

APPS = Path(__file__).parent / "apps"


def last_state(site):
    wait_for("the application to end", lambda: not site.report()["activeapps"])
    return max(site.report()["completedapps"], key=lambda app: app["starttime"])["state"]


def submit(site, *words):
    ended = site.run(site.as_user("spark-submit", *words), check=False)
    Path("last.err").write_text(ended.stdout + ended.stderr)
    printed = sorted(ended.stdout.splitlines()) if ended.returncode == 0 else None
    return {"status": ended.returncode, "printed": printed, "state": last_state(site)}


def idle(site):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        open("last.err", "w") as log,
        subprocess.Popen(site.as_user("python3", APPS / "idle.py"), stderr=log, **pipes) as app,
    ):
        first, since = app.stdout.readline(), time.monotonic()
        held = site.gpus_in_use()
        wait_for("the GPUs to be free", lambda: site.gpus_in_use() == 0)
        seconds = time.monotonic() - since
        second = app.communicate("\n")[0]
    return {"printed": [first, second], "held": held > 0, "state": last_state(site), "seconds": seconds}


def failure(site):
    return submit(site, APPS / "fails.py")


def examples(site):
    folder = site.home / "examples/src/main/python"
    Path("numbers").write_text("".join(f"{number * 37 % 101} {number % 7}\n" for number in range(200)))
    Path("links").write_text("1 2\n1 3\n2 1\n3 1\n3 2\n")
    numbers, links = Path("numbers").resolve(), Path("links").resolve()
    lines = [["wordcount.py", numbers], ["sort.py", numbers], ["pagerank.py", links, 1], ["ml/tokenizer_example.py"]]
    return {name: submit(site, folder / name, *words) for name, *words in lines}


def xgboost(site):
    seen = submit(site, APPS / "boost.py")
    # Its own log is among the output.
    return seen | {"printed": [line for line in seen["printed"] or [] if line.startswith(("right ", "master "))]}


def connect(site):
    if not any(site.home.glob("jars/spark-connect_*")):
        return "this Spark has no Connect server"
    site.run(site.as_user("bash", site.home / "sbin/start-connect-server.sh"))
    try:
        printed = site.run(site.as_user("python3", APPS / "connect.py")).stdout
    finally:
        site.run(site.as_user("bash", site.home / "sbin/stop-connect-server.sh"))
    return {"printed": printed, "state": last_state(site)}


def cluster_mode(site):
    """Polls as Airflow does: from another machine, in plain HTTP and without a token."""
    site.run(site.as_user("spark-class", "scala.tools.nsc.Main", "-usejavacp", "-d", "sum.jar", APPS / "Sum.scala"))

    def outcome(total):
        options = ["--master", MASTER, "--deploy-mode", "cluster", "--conf", "spark.master.rest.enabled=false"]
        # Spark's own workers start a driver without the options that it and Kryo need on Java 17.
        options += ["--driver-java-options", "--add-opens=java.base/sun.nio.ch=ALL-UNNAMED"]
        options += ["--conf", "spark.serializer=org.apache.spark.serializer.JavaSerializer"]
        options += ["--conf", "spark.executor.cores=1", "--class", "Sum", Path("sum.jar").resolve(), total]
        ended = site.run(site.as_user("spark-submit", *options))
        driver = re.search(r"driver-[0-9\-]+", ended.stdout + ended.stderr).group()

        def state():
            reply = site.run(site.command(2, "curl", "-s", f"http://gpu-box-1:6066/v1/submissions/status/{driver}"))
            return re.search(r'"driverState" : "(\w+)"', reply.stdout).group(1)

        wait_for("the driver to end", lambda: state() not in ("SUBMITTED", "RUNNING"))
        return state()

    return [outcome(5050), outcome(0)]


ALL = [idle, failure, examples, xgboost, connect, cluster_mode]
# Standalone calls every application FINISHED whose driver has gone.
TRUER_STATES = {"failure": "FAILED", "connect": "KILLED"}


def has_worked(name, seen):
    """Two sites that fail alike prove nothing."""
    if name == "idle":
        return seen["held"] and seen["printed"][0] == seen["printed"][1] != ""
    if name == "cluster_mode":
        return seen == ["FINISHED", "FAILED"]
    if name == "examples":
        return all(example["printed"] for example in seen.values())
    return name == "failure" or isinstance(seen, str) or bool(seen["printed"])
