"""Machines that each run a real systemd, in namespaces and a cgroup of their own, on one bridge."""

import contextlib
import os
import subprocess
import time
from pathlib import Path

PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def wait_for(what, look):
    deadline = time.monotonic() + 100
    while not (found := look()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return found


def ip(*commands):
    subprocess.run(["ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


class Machine:
    def __init__(self, number, pid):
        self.name, self.pid = f"node{number}", pid

    def attempt(self, script, stdin=b"", user=None):
        account = ["setpriv", f"--reuid={user}", f"--regid={user}", "--init-groups", "--reset-env"] if user else []
        command = ["nsenter", "--all", "--target", str(self.pid), *account, "bash", "-eo", "pipefail", "-c"]
        variables = {"PATH": PATH, "HOME": "/root"}
        return subprocess.run(
            [*command, f"cd /tmp; {script}"], input=stdin, capture_output=True, env=variables, check=False
        )

    def run(self, script, stdin=b"", user=None):
        ended = self.attempt(script, stdin, user)
        assert ended.returncode == 0, f"on {self.name}: {script}\n{ended.stdout.decode()}{ended.stderr.decode()}"
        return ended.stdout.decode().strip()

    def show(self, unit, field):
        return self.run(f"systemctl show --value -p {field} {unit}")


@contextlib.contextmanager
def machine(number, parent):
    folder, cgroup = Path(f"node{number}").resolve(), parent / f"systemd-test-{os.getpid()}-{number}"
    folder.mkdir()
    cgroup.mkdir()
    spaces = ["--mount", "--pid", "--uts", "--ipc", "--net", "--cgroup", "--kill-child"]
    boot = ["unshare", *spaces, Path(__file__).with_name("machine.sh"), f"node{number}", folder]
    holder = subprocess.Popen(["sh", "-c", 'echo 0 >"$0" && exec "$@"', cgroup / "cgroup.procs", *boot])
    node = None
    try:
        children = Path(f"/proc/{holder.pid}/task/{holder.pid}/children")
        pid = int(wait_for("a first process", children.read_text))
        # Until then its root is still ours.
        wait_for("systemd", lambda: Path(f"/proc/{pid}/comm").read_text() == "systemd\n")
        node = Machine(number, pid)
        ip(f"link add name {node.name} type veth peer name eth0 netns {pid}", f"link set {node.name} master hub up")
        node.run(f"ip address add 10.77.0.{number}/24 dev eth0; ip link set eth0 up")
        wait_for("the boot", lambda: node.attempt("systemctl is-active multi-user.target").returncode == 0)
        yield node
    except BaseException:
        if node:
            print(node.attempt("journalctl -n 25 -o cat -u 'allot-*'").stdout.decode())
        raise
    finally:
        holder.kill()
        holder.wait()
        wait_for("its processes to end", lambda: "populated 0" in (cgroup / "cgroup.events").read_text())
        for group, _, _ in os.walk(cgroup, topdown=False):
            os.rmdir(group)
