"""Follows docs/admin/services.md on three machines, and then restarts, upgrades and removes the services under running work.
Last, it shuts one machine down.

Run as root in a network namespace of its own. Arguments: the folder with the packages, and a cgroup to make others in.
"""

import contextlib
import json
import re
import sys
import time
from pathlib import Path

from machines import ip, machine, wait_for

GUIDE = (Path(__file__).parents[2] / "docs/admin/services.md").read_text()
ON_THE_MASTER, ON_A_WORKER, AS_A_USER, FROM_THE_TARBALL, BACKUP = re.findall(r"```sh\n(.*?)```", GUIDE, re.DOTALL)
GPUS = [{"id": {"componentName": "spark.worker", "resourceName": "gpu"}, "count": 1}]
GPUS[0]["attributes"] = {"0": {"nodes": "/dev/full"}}


def connected(master):
    return [worker["host"] for worker in json.loads(master.run("allot workers --json")) if worker["connected"]]


def follow_the_guide(one, two, three):
    token = one.run(ON_THE_MASTER, user="tester").split()[-1].encode()
    two.run(ON_A_WORKER, token, user="tester")
    three.run(ON_A_WORKER.replace("sudo dpkg -i allot_*.deb\n", FROM_THE_TARBALL), token, user="tester")
    wait_for("three workers", lambda: connected(one) == ["node1", "node2", "node3"])
    # These machines have no cards to detect.
    for node in one, two, three:
        node.run("cat >/etc/allot/gpus.json", json.dumps(GPUS).encode())
        settings = b"spark.worker.resourcesFile gpus.json\n"
        node.run("cat >>/etc/allot/allot.conf; systemctl reload allot-worker", settings)
    wait_for("their cards", lambda: one.run("allot devices --json").count('"healthy"') == 3)
    printed = one.run(AS_A_USER, user="tester")
    for part in ["node3", "\n0\n", "http://127.0.0.1:8080/sign-in?pass=", 'allot_workers{state="connected"} 3']:
        assert part in printed, printed


def check_the_units(one, two, three):
    for node, folder in (one, "/usr"), (three, "/usr/local"):
        units = f"{folder}/lib/systemd/system/allot-*.service"
        assert node.run(f"systemd-analyze verify --man=no {units} 2>&1") == ""
    assert "Uid:\t0" not in one.run(f"cat /proc/{one.show('allot-master', 'MainPID')}/status")
    assert one.run("allot run -- id -un", user="tester") == "tester"
    assert one.run("allot run -- id -un") == "allot-work"
    assert one.attempt("allot run --where host=node1 -- cat /var/lib/allot/master/admin.token").returncode == 1
    assert one.attempt("allot run -- head -c1 /dev/full").returncode == 1
    assert one.run("allot run --gpus 1 -- head -c1 /dev/full | wc -c") == "1"
    assert int(one.run("allot run --clean-env -- sh -c 'ulimit -Sn'")) > 1024
    assert "render" in one.run("allot run -- id -Gn").split()
    assert "\nRemoveIPC=no" in one.run("systemd-analyze cat-config systemd/logind.conf")
    assert one.show("allot-work", "SubState") == "running"
    assert "work is held to its devices" in two.run("echo 0 >/sys/fs/cgroup/init.scope/cgroup.procs; allot doctor")
    assert "/dev/pts/" in one.run("allot run --pty -- tty", user="tester")
    assert not re.search("NOTIFY|WATCHDOG", one.run("allot run --clean-env -- env"))
    one.run(BACKUP + "test -s /tmp/allot.backup", user="tester")

    # From another machine, nothing that needs a token travels in plain text.
    status = "curl -sko /dev/null -w '%{http_code} %{redirect_url}' "
    assert two.run(status + "http://node1:8080/apps") == "307 https://node1:8080/apps"
    assert two.run(status + "http://node1:8080/json/") == "403"
    assert two.run(status + "http://node1:8080/readyz") == "200"
    link = two.run("ALLOT_TOKEN=$(cat) allot ui", one.run("allot token create v --role viewer").encode())
    assert link.startswith("https://node1:8080/")
    session = two.run(f"curl -sk '{link}'").split('data-session="')[1].split('"')[0]
    assert "node3" in two.run(f"curl -sk -H 'Allot-Session: {session}' https://node1:8080/")

    one.run("echo 'spark.worker.timeout soon' >>/etc/allot/allot.conf; systemctl reload allot-master")
    wait_for("the status", lambda: "the last reload failed" in one.show("allot-master", "StatusText"))
    errors = wait_for("the journal", lambda: one.run("journalctl -qo cat -p err -u allot-master"))
    assert errors.startswith("the settings stay as they were: /etc/allot/allot.conf:"), errors
    one.run("sed -i '$d' /etc/allot/allot.conf")


def disturb_running_work(one, two):
    script = "echo $$ >/tmp/pid; until [ -e /tmp/go ]; do sleep 0.05; done; echo done"
    app = one.run(f"allot run --detach --gpus 1 --where host=node2 -- sh -c '{script}'")
    pid = wait_for("the work", lambda: two.attempt("cat /tmp/pid").stdout.decode().strip())
    assert "/allot-worker.service/allot-" in two.run(f"cat /proc/{pid}/cgroup")

    def replace(node, unit, script):
        before = node.show(unit, "MainPID")
        node.run(script.format(pid=before))
        is_new = lambda: node.show(unit, "MainPID") not in (before, "0") and node.show(unit, "SubState") == "running"
        wait_for(f"a new {unit}", is_new)
        wait_for("the workers", lambda: len(connected(one)) == 3)
        two.run(f"kill -0 {pid}")

    for node, unit in (two, "allot-worker"), (one, "allot-master"):
        hasty = b"[Service]\nWatchdogSec=3\nTimeoutAbortSec=100ms\nRestartSec=0\n"
        node.run(f"install -D /dev/stdin /run/systemd/system/{unit}.service.d/t.conf; systemctl daemon-reload", hasty)
        replace(node, unit, f"systemctl restart {unit}")
        replace(node, unit, "kill -STOP {pid}")
        assert "Watchdog timeout" in node.run(f"journalctl -o cat -u {unit}")
        node.run(f"rm -r /run/systemd/system/{unit}.service.d; systemctl daemon-reload")
        replace(node, unit, "dpkg -i allot_*.deb")

    one.run("dpkg --remove allot; ! systemctl is-active allot-master || exit 1; dpkg --purge allot")
    one.run("test ! -e /usr/bin/allot")
    one.run(ON_THE_MASTER, user="tester")
    two.run("touch /tmp/go")
    assert one.run(f"allot logs -f {app}") == "done"
    shown = json.loads(one.run(f"allot wait --json {app}"))
    assert (shown["state"], len(shown["executors"])) == ("finished", 1), shown


def shut_down_under_work(one, three):
    script = 'trap "exit 0" TERM; touch /tmp/ready; while true; do sleep 0.05; done'
    app = one.run(f"allot run --detach --on-worker-lost fail --where host=node3 -- sh -c '{script}'")
    wait_for("the work", lambda: three.attempt("test -e /tmp/ready").returncode == 0)
    # The shutdown may end this command too.
    three.attempt("systemctl --no-block poweroff")
    ended = one.attempt(f"allot wait {app}")
    assert ended.returncode == 125 and b"its machine was shut down" in ended.stderr, ended


def main():
    packages, parent = map(Path, sys.argv[1:])
    ip("link add hub type bridge", "link set hub up")
    with contextlib.ExitStack() as stack:
        nodes = [stack.enter_context(machine(number, parent)) for number in (1, 2, 3)]
        for node in nodes:
            node.run("useradd -mU -s /bin/bash tester; echo 'tester ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/tester")
            for package in packages.iterdir():
                node.run(f"cat >{package.name}", package.read_bytes())
        start = time.monotonic()
        follow_the_guide(*nodes)
        print(f"followed the guide in {time.monotonic() - start:.0f} s")
        check_the_units(*nodes)
        disturb_running_work(*nodes[:2])
        print("the work outlived it all")
        shut_down_under_work(nodes[0], nodes[2])


main()
