"""One site of two machines, with Spark's own daemons or with Allot's. The applications cannot tell which."""

import contextlib
import json
import os
import shutil
import subprocess
from pathlib import Path

from namespaces import machine, running, wait_for

HERE = Path(__file__).parent
SCRIPTS = HERE.parents[1] / "scripts"
MASTER = "spark://gpu-box-1:7077"
HOSTS = "10.78.0.1 gpu-box-1\n10.78.0.2 gpu-box-2\n"
# Many short-lived JVMs share few cores.
THRIFTY = (
    "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData -XX:+UnlockDiagnosticVMOptions "
    "-XX:-BytecodeVerificationRemote -XX:MetaspaceSize=256m"
)


def link_copy(spark, home):
    """A Spark that `allot spark install` may change."""
    folders = ["", "bin", "jars", "__pycache__"]
    for folder in folders:
        (home / folder).mkdir(parents=True)
        for entry in (spark / folder).iterdir():
            if entry.name not in folders:
                (home / folder / entry.name).symlink_to(entry)


class Site:
    """The master is on the first machine and users are on the second. Each has a worker with one GPU."""

    def __init__(self, stack, environment):
        self.stack = stack
        self.home = Path.cwd() / "packages/pyspark"
        link_copy(next(environment.glob("lib/*/site-packages/pyspark")), self.home)
        shutil.copytree(HERE / "conf", self.home / "conf")
        (self.home / "conf/java-opts").write_text(THRIFTY)
        self.variables = {
            "PATH": f"{self.home}/bin:{environment}/bin:{os.environ['PATH']}",
            "HOME": str(Path.cwd()),
            "SPARK_HOME": str(self.home),
            "PYTHONPATH": str(self.home.parent),
            "PYTHONDONTWRITEBYTECODE": "1",
            "SPARK_LAUNCHER_OPTS": THRIFTY,
        }
        self.machines = [stack.enter_context(machine(number, HOSTS)) for number in (1, 2)]
        self.user_variables = {}
        self.curl_options = []

    def command(self, number, *words, **more):
        variables = [f"{name}={value}" for name, value in (self.variables | more).items()]
        return [*self.machines[number - 1], "env", "-i", *variables, *map(str, words)]

    def as_user(self, *words):
        return self.command(2, *words, **self.user_variables)

    def run(self, command, check=True):
        ended = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL, check=False)
        assert ended.returncode == 0 or not check, f"{command[-5:]}:\n{ended.stdout}{ended.stderr}"
        return ended

    def daemon(self, command):
        self.stack.enter_context(running(["sh", "-c", 'exec "$@" >>daemons.log 2>&1', "-", *command]))

    def report(self):
        """The master's /json/, or nothing while it starts. For a moment, Spark's answers with its front page there."""
        curl = self.command(1, "curl", "-sf", *self.curl_options, f"{self.scheme}://gpu-box-1:8080/json/")
        body = self.run(curl, check=False).stdout
        return json.loads(body) if body.startswith("{") else {}

    def gpus_in_use(self):
        return sum(len(used.get("gpu", {}).get("addresses", [])) for used in self.report()["resourcesused"])

    def wait_for_workers(self):
        wait_for("two workers", lambda: self.report().get("aliveworkers") == 2)


class Standalone(Site):
    name, scheme = "Spark", "http"

    def start(self):
        self.daemon(self.command(1, "spark-class", "org.apache.spark.deploy.master.Master"))
        wait_for("the master", self.report)
        for number in (1, 2):
            self.daemon(self.command(number, "spark-class", "org.apache.spark.deploy.worker.Worker", MASTER))
        self.wait_for_workers()


class Allot(Site):
    name, scheme = "Allot", "https"

    def start(self):
        """The steps of the guide. The machines share their files, so each worker needs device locks of its own."""
        with (self.home / "conf/spark-env.sh").open("a") as file:
            settings = ["lockDir=$HOME/locks-$HOSTNAME", "allowRoot=true", "detect=false"]
            file.write("".join(f'SPARK_WORKER_OPTS+=" -Dspark.allot.worker.{it}"\n' for it in settings))
        cache = os.environ.get("XDG_CACHE_HOME", Path.cwd())
        self.variables["XDG_CACHE_HOME"] = cache
        self.run(self.command(2, "allot", "spark", "install"))
        self.daemon(self.command(1, SCRIPTS / "start-master.sh", SPARK_NO_DAEMONIZE=1))
        allot = ["allot", "--master", MASTER]
        wait_for("the master", lambda: self.run(self.command(1, *allot, "status"), check=False).returncode == 0)
        for number in (1, 2):
            self.daemon(self.command(number, SCRIPTS / "start-worker.sh", MASTER, SPARK_NO_DAEMONIZE=1))
        token = self.run(self.command(1, *allot, "token", "create", "ana")).stdout.strip()
        self.user_variables = {"ALLOT_TOKEN": token}
        self.curl_options = ["--insecure", "--header", f"Authorization: Bearer {token}"]
        self.stack.callback(self.kill_leftovers, allot)
        self.wait_for_workers()

    def kill_leftovers(self, allot):
        """Work outlives Allot's daemons."""
        report = self.report()
        for app in report.get("activedrivers", []) + report.get("activeapps", []):
            self.run(self.command(1, *allot, "kill", app["id"]), check=False)


@contextlib.contextmanager
def started(kind, environment):
    with contextlib.ExitStack() as stack:
        site = kind(stack, environment)
        site.start()
        yield site
