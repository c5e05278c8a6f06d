"""allot.Executor: how its processes start, fail and end."""

import os
import pickle
import signal
import socket
import subprocess
import sys
import time
import venv
from pathlib import Path

import allot
import pytest
from allot._pool.remote import protocol
from daemons import PATIENCE, REPOSITORY, gpus_in_use, script_output, wait_for


def test_gpus_are_given_back_when_the_client_dies_in_the_middle_of_a_call(cluster):
    # The call holds the GIL, so no thread of its process can act.
    source = """
import allot, ctypes, pathlib
def call():
    pathlib.Path("started").touch()
    ctypes.PyDLL(None).sleep(1000)
allot.Executor(gpus=1).submit(call).result()
"""
    with subprocess.Popen([sys.executable, "-c", source]) as client:
        wait_for(Path("started").exists)
        client.kill()
    wait_for(lambda: gpus_in_use(cluster) == 0)
    assert "no client has been heard from" in cluster.apps()[0].wait().logs().stderr


def test_a_process_stays_warm_between_calls(cluster):
    with allot.Executor() as pool:
        assert len({pool.submit(os.getpid).result() for _ in range(5)}) == 1
    assert [app.state for app in cluster.apps()] == ["finished"]


def test_an_idle_process_gives_its_gpu_back_and_a_later_call_gets_another(cluster):
    with allot.Executor(gpus=1, idle_timeout=0.1) as pool:
        first = pool.submit(os.getpid).result()
        wait_for(lambda: gpus_in_use(cluster) == 0)
        assert pool.submit(os.getpid).result() != first


def test_a_pool_on_a_full_cluster_does_not_fill_the_queue(cluster):
    with allot.Executor(gpus=1) as pool:
        list(pool.map(time.sleep, [0.01] * 200))
    assert len(cluster.apps()) <= 8


def test_a_crash_fails_only_its_own_call_and_runs_no_other_twice(cluster):
    def call(number):
        with open("ran", "a") as record:
            print(number, file=record)
        if number == 300:
            print("about to crash", file=sys.stderr)
            os.kill(os.getpid(), signal.SIGKILL)

    with allot.Executor(1) as pool:
        futures = [pool.submit(call, number) for number in range(600)]
    assert [number for number, future in enumerate(futures) if future.exception()] == [300]
    with pytest.raises(allot.ProcessDied, match="(?s)signal 9.*about to crash"):
        futures[300].result()
    assert sorted(map(int, Path("ran").read_text().split())) == list(range(600))


def test_a_retry_runs_a_crashed_call_again(cluster):
    def call():
        if not Path("crashed").exists():
            Path("crashed").touch()
            os._exit(1)
        return "second time"

    with allot.Executor(retries=1) as pool:
        assert pool.submit(call).result() == "second time"


def test_a_crash_while_python_exits_is_retried_too(cluster):
    source = """
import allot, os, pathlib
def call():
    if not os.path.exists("crashed"):
        os.mkdir("crashed")
        os._exit(1)
    os.mkdir("retried")
allot.Executor(retries=1).submit(call)
"""
    script_output(source)
    assert Path("retried").exists()


def second_attempt():
    Path("started").touch()
    while os.environ["ALLOT_ATTEMPT"] == "1":
        time.sleep(0.02)
    return "again"


def test_a_call_whose_process_is_requeued_runs_again(cluster):
    with allot.Executor() as pool:
        future = pool.submit(second_attempt)
        wait_for(Path("started").exists)
        cluster.requeue(mine=True)
        assert future.result(PATIENCE) == "again"


def test_a_pool_whose_process_someone_kills_starts_no_other(cluster):
    with allot.Executor(1) as pool:
        futures = [pool.submit(second_attempt) for _ in range(2)]
        wait_for(Path("started").exists)
        cluster.kill(mine=True, reason="maintenance")
        assert [type(future.exception()) for future in futures] == [allot.BrokenPool] * 2
    assert len(cluster.apps()) == 1


def test_processes_are_replaced_before_their_time_limit_cuts_a_call_short(cluster):
    with allot.Executor(1, time_limit=6) as pool:
        first = pool.submit(os.getpid).result()
        wait_for(lambda: pool.submit(os.getpid).result() != first)
    assert cluster.apps()[0].state == "finished"


@pytest.mark.parametrize("daemon", ["master", "worker"])
def test_calls_run_once_across_a_crash_of_a_daemon(daemons, daemon):
    def call(number):
        with open("ran", "a") as record:
            print(number, file=record)
        while number == 100 and not Path("go").exists():
            time.sleep(0.02)
        return number, os.getpid()

    with allot.Executor(1) as pool:
        results = pool.map(call, range(300), timeout=PATIENCE)
        wait_for(lambda: Path("ran").exists() and "100" in Path("ran").read_text().split())
        daemons.crash(getattr(daemons, daemon))
        Path("go").touch()
        getattr(daemons, f"start_{daemon}")()
        numbers, pids = zip(*results)
    assert (list(numbers), len(set(pids))) == (list(range(300)), 1)
    assert sorted(map(int, Path("ran").read_text().split())) == list(range(300))


def test_an_initializer_that_raises_breaks_the_pool_with_its_exception(cluster):
    with allot.Executor(initializer=open, initargs=["weights"]) as pool:
        error = pool.submit(print).exception()
        assert (type(error), type(error.__cause__)) == (allot.BrokenPool, FileNotFoundError)
        with pytest.raises(allot.BrokenPool, match="initializer"):
            pool.submit(print)


def test_a_request_that_never_fits_has_the_masters_reason(cluster):
    with allot.Executor(gpus=3) as pool, pytest.raises(allot.BrokenPool, match="3 gpu"):
        list(pool.map(abs, range(10)))


def test_another_version_of_python_is_named(cluster):
    Path("old").mkdir()
    Path("old/sitecustomize.py").write_text("import sys; sys.version_info = (3, 6, 15)")
    ours = f"Python 3.{sys.version_info.minor}"
    with allot.Executor(env={"PYTHONPATH": "old"}, chdir=".") as pool:
        assert f"the client runs {ours}, but {sys.executable} on this worker is Python 3.6" in str(
            pool.submit(print).exception()
        )


def test_a_worker_needs_no_package_but_those_that_the_function_uses(cluster):
    venv.create("bare")
    with allot.Executor(python=Path("bare/bin/python").absolute()) as pool:
        assert pool.submit(lambda: sys.prefix).result() == str(Path("bare").absolute())
        assert "'pytest' for" in str(pool.submit(lambda: pytest.__version__).exception())


def test_a_stranger_on_the_port_gets_nothing_unpickled(cluster):
    class Intruder:
        def __reduce__(self):
            return open, ("intruded", "w")

    with allot.Executor() as pool:
        first = pool.submit(os.getpid).result()
        with socket.create_connection(("127.0.0.1", cluster.apps()[0].show()["ports"]["calls"]["port"])) as stranger:
            stranger.sendall(bytes(protocol.CHALLENGE_BYTES))
            # It offers the process's own proof.
            greeting = stranger.recv(protocol.CHALLENGE_BYTES + protocol.PROOF_BYTES, socket.MSG_WAITALL)
            stranger.sendall(
                greeting[-protocol.PROOF_BYTES :] + protocol.frame(protocol.BATCH, pickle.dumps(Intruder()))
            )
            assert stranger.recv(1) == b""
        assert (pool.submit(os.getpid).result(), Path("intruded").exists()) == (first, False)


def test_the_client_hangs_up_on_a_listener_without_the_key(cluster):
    impostor = """
import os, socket
from allot._pool.remote import protocol
client = socket.create_server(("127.0.0.1", int(os.environ["ALLOT_PORT_CALLS"]))).accept()[0]
client.recv(protocol.CHALLENGE_BYTES, socket.MSG_WAITALL)
client.sendall(bytes(protocol.CHALLENGE_BYTES + protocol.PROOF_BYTES))
if client.recv(1):
    open("spoken-to", "w")
"""
    Path("impostor.py").write_text(impostor)
    with allot.Executor(python=[sys.executable, "impostor.py"], chdir=".") as pool:
        assert isinstance(pool.submit(print).exception(), allot.BrokenPool)
    assert ({app.state for app in cluster.apps()}, Path("spoken-to").exists()) == ({"finished"}, False)


def test_a_laptop_needs_no_disk_in_common_with_the_worker_and_no_route_to_it():
    if subprocess.run(["unshare", "--net", "--uts", "--mount", "true"], check=False).returncode != 0:
        assert not (os.geteuid() == 0 and os.environ.get("CI") == "true"), "root may not make namespaces here"
        pytest.skip("*** SKIPPED: this account may not make network namespaces ***")
    command = ["unshare", "--net", sys.executable, "-B", REPOSITORY / "tests/laptop/functions.py"]
    printed = subprocess.check_output(command, text=True, timeout=PATIENCE)
    assert printed == "gpu-box-2 sees the laptop's file: False\n"
