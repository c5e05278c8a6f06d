"""Waiting, output and events, in threads and in event loops."""

import asyncio
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import allot
import pytest
from daemons import PATIENCE, SLEEP, python, started, wait_for

UNTIL_GO = ["sh", "-c", "until [ -e go ]; do sleep 0.05; done"]


def test_a_timeout_leaves_the_work_running(cluster):
    app = started(cluster)
    with pytest.raises(TimeoutError, match="it goes on"):
        app.wait(0.05)
    assert app.state == "running"


def test_a_list_is_waited_for_by_name_and_by_number(cluster):
    apps = [cluster.run(["true"], name="first"), cluster.run(["true"])]
    assert cluster.wait(["first", 1], PATIENCE, check=True) == apps


def test_check_raises_with_the_reason_and_the_end_of_stderr(cluster):
    with pytest.raises(allot.ApplicationFailed, match="(?s)status 4.*out of memory"):
        cluster.run(["sh", "-c", "echo out of memory >&2; exit 4"]).wait(check=True)


def test_work_that_is_killed_and_exits_with_0_has_not_succeeded(cluster):
    app = started(cluster, "trap 'exit 0' TERM")
    app.kill()
    assert (app.state, app.exit_code) == ("killed", 143)


def test_other_threads_run_during_a_wait(cluster):
    app = cluster.run(UNTIL_GO)
    threading.Timer(0.2, Path("go").touch).start()
    assert app.wait(PATIENCE).state == "finished"


@pytest.mark.parametrize("waiting", ["app.wait()", "list(app.follow())", "list(app.events())"])
def test_ctrl_c_ends_a_wait_and_leaves_the_work_running(cluster, waiting):
    app = started(cluster)
    source = f"import allot; app = allot.connect().app({app.id!r}); print(flush=True); {waiting}"
    with subprocess.Popen([sys.executable, "-c", source], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as client:
        client.stdout.readline()
        wait_for(lambda: ") S " in Path(f"/proc/{client.pid}/stat").read_text())
        client.send_signal(signal.SIGINT)
        assert b"KeyboardInterrupt" in client.communicate(timeout=PATIENCE)[1]
    assert app.state == "running"


def test_an_event_loop_goes_on_during_many_waits(cluster):
    first = cluster.run(UNTIL_GO)
    apps = [first, *(cluster.run(["true"], after=first) for _ in range(30))]

    async def main():
        asyncio.get_running_loop().call_later(0.1, Path("go").touch)
        return await asyncio.gather(*(app.wait_async(PATIENCE) for app in apps))

    assert {app.state for app in asyncio.run(main())} == {"finished"}


def test_an_async_wait_times_out(cluster):
    with pytest.raises(TimeoutError, match="it goes on"):
        asyncio.run(cluster.run(SLEEP).wait_async(0.05))


def test_a_character_that_is_written_in_two_halves_is_followed_whole(cluster):
    script = r"printf 'a\303'; until [ -e go ]; do sleep 0.05; done; printf '\251'"
    pieces = cluster.run(["sh", "-c", script]).follow()
    first = next(pieces).stdout
    Path("go").touch()
    assert (first, [logs.stdout for logs in pieces]) == ("a", ["é"])


def test_a_cancelled_wait_for_output_loses_none(cluster):
    pieces = cluster.run(["sh", "-c", UNTIL_GO[2] + "; echo late"]).follow()

    async def main():
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(pieces.__anext__(), 0.05)
        Path("go").touch()
        return "".join([logs.stdout async for logs in pieces])

    assert asyncio.run(main()) == "late\n"


def test_events_give_each_state_and_end_with_the_application(cluster):
    app, states = cluster.run(UNTIL_GO, hold=True), []
    for event in app.events():
        states.append(event.state)
        if event.info["held"]:
            app.release()
        elif event.state == "running":
            Path("go").touch()
    assert list(dict.fromkeys(states)) == ["waiting", "running", "finished"]


def test_logs_of_one_task(cluster):
    assert cluster.run(["echo", "{task}"], array=range(5)).wait().logs(task=3).stdout == "3\n"


def test_output_that_went_to_a_file_is_not_taken_for_none(cluster):
    with pytest.raises(allot.AllotError, match="goes to .*out.log"):
        cluster.run(["echo", "x"], output="out.log").wait().logs()


def test_a_wait_outlasts_a_crash_of_the_master(daemons):
    app = daemons.cluster.run(UNTIL_GO)
    waiter = threading.Thread(target=app.wait)
    waiter.start()
    daemons.crash(daemons.master)
    Path("go").touch()
    daemons.start_master()
    waiter.join(PATIENCE)
    assert (waiter.is_alive(), app.state) == (False, "finished")


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_cluster_works_on_both_sides_of_a_fork(cluster):
    def child():
        os._exit(cluster.run(["sh", "-c", "exit 7"]).wait(PATIENCE).exit_code)

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join(PATIENCE)
    assert (process.exitcode, len(cluster.apps())) == (7, 1)


def test_python_exits_cleanly_while_daemon_threads_wait(cluster):
    app = started(cluster)
    source = f"""
import allot, asyncio, threading
cluster = allot.connect()
app = cluster.app({app.id!r})
async def ask():
    while True:
        await cluster.run(["true"]).wait_async()
for work in [app.wait, lambda: asyncio.run(ask()), lambda: list(iter(cluster.status, None))]:
    threading.Thread(target=work, daemon=True).start()
cluster.run(["true"]).wait()
"""
    ended = python("-c", source)
    assert (ended.returncode, ended.stderr) == (0, "")
