"""Machines in network namespaces, on one network with the addresses 10.78.0.NUMBER.

Its user must be root, in a network namespace of its own.
"""

import contextlib
import subprocess
import time
from pathlib import Path


def wait_for(what, look):
    deadline = time.monotonic() + 100
    while not look():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)


@contextlib.contextmanager
def running(command):
    with subprocess.Popen(command) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextlib.contextmanager
def machine(number, own_entry):
    """Gives the start of a command line that runs a program there."""
    name = f"gpu-box-{number}"
    Path(f"{name}.hosts").write_text("127.0.0.1 localhost\n" + own_entry.format(name=name))
    boot = f"echo {name} >/proc/sys/kernel/hostname; mount --bind {name}.hosts /etc/hosts; exec sleep infinity"
    with running(["unshare", "--net", "--uts", "--mount", "sh", "-ec", boot]) as holder:
        wait_for(name, lambda: Path(f"/proc/{holder.pid}/comm").read_text() == "sleep\n")
        inside = ["nsenter", "--target", str(holder.pid), "--net", "--uts", "--mount", f"--wd={Path.cwd()}"]
        cable = f"to{holder.pid}"
        plug = f"link add {cable} type veth peer name fabric{number} netns {holder.pid}\nlink set {cable} master hub up"
        subprocess.run(["ip", "-batch", "-"], input=plug, text=True, check=True)
        bring_up = f"link set lo up\naddress add 10.78.0.{number}/24 dev fabric{number}\nlink set fabric{number} up"
        subprocess.run([*inside, "ip", "-batch", "-"], input=bring_up, text=True, check=True)
        yield inside


def make_network():
    subprocess.run(["ip", "-batch", "-"], input="link add hub type bridge\nlink set hub up", text=True, check=True)
