"""allot.Executor: calls, their results and their cancellation."""

import asyncio
import concurrent.futures
import linecache
import os
import sys
import threading
import time
from concurrent.futures import CancelledError
from pathlib import Path

import allot
import pytest
from daemons import EXAMPLES, PATIENCE, gpus_in_use, python, script_output, wait_for


@pytest.fixture
def pool(cluster):
    with allot.Executor(gpus=1) as executor:
        yield executor


def until(name):
    """A call that says that it has started, and returns once the file exists."""

    def call():
        Path(f"started-{name}").touch()
        while not Path(name).exists():
            time.sleep(0.02)

    return call


def test_lambdas_and_their_results_travel(pool):
    offset = 5
    assert isinstance(pool, concurrent.futures.Executor)
    assert pool.submit(lambda x, *, y: lambda: x + y + offset, 1, y=2).result()() == 8


def test_a_long_map_gives_each_result_once_and_in_order(pool):
    assert list(pool.map(lambda a, b: a * b, range(5000), range(5000))) == [n * n for n in range(5000)]


def test_large_arguments_and_results_arrive_whole(pool):
    data = os.urandom(20 << 20)
    assert pool.submit(lambda it: it[::-1], data).result() == data[::-1]


def test_it_serves_an_event_loop(pool):
    async def main():
        return await asyncio.get_running_loop().run_in_executor(pool, pow, 2, 5)

    assert asyncio.run(main()) == 32


def test_processes_run_side_by_side_each_with_its_own_gpu(pool):
    def meet(own, other):
        Path(own).touch()
        while not Path(other).exists():
            time.sleep(0.02)
        return os.environ["CUDA_VISIBLE_DEVICES"]

    assert sorted(pool.map(meet, "ab", "ba", timeout=PATIENCE)) == ["0", "1"]


def test_a_slow_call_does_not_hold_up_those_that_were_batched_behind_it(pool):
    def call(number):
        while number == 500 and not Path("last").exists():
            time.sleep(0.02)
        if number == 501:
            Path("last").touch()
        return number

    assert list(pool.map(call, range(2000), timeout=PATIENCE)) == list(range(2000))


def test_an_exception_comes_back_as_itself_with_the_remote_traceback(pool):
    class Diverged(ValueError):
        pass

    def train():
        raise Diverged("the loss is nan")

    with pytest.raises(Diverged, match="the loss is nan") as caught:
        pool.submit(train).result()
    assert 'in train\n    raise Diverged("the loss is nan")' in str(caught.value.__cause__)


def test_a_traceback_has_source_that_only_the_client_knows(pool, monkeypatch):
    cell, variables = "def divide():\n    return 1 / 0\n", {"__name__": "__main__"}
    monkeypatch.setitem(linecache.cache, "<cell-1>", (len(cell), None, cell.splitlines(True), "<cell-1>"))
    exec(compile(cell, "<cell-1>", "exec"), variables)  # noqa: S102
    assert "line 2, in divide\n    return 1 / 0" in str(pool.submit(variables["divide"]).exception().__cause__)


def test_an_exception_that_cannot_be_pickled_is_described(pool):
    def fail():
        raise RuntimeError("held", threading.Lock())

    with pytest.raises(allot.RemoteError, match="RuntimeError.*held"):
        pool.submit(fail).result()


@pytest.mark.parametrize("call", [(print, threading.Lock()), (threading.Lock,)], ids=["argument", "result"])
def test_what_cannot_be_pickled_fails_only_its_call(pool, call):
    assert "pickle" in str(pool.submit(*call).exception())
    assert pool.submit(abs, -1).result() == 1


def test_a_cancelled_call_never_runs(cluster):
    with allot.Executor(1) as pool:
        first, second = pool.submit(until("go")), pool.submit(Path("ran").touch)
        wait_for(Path("started-go").exists)
        assert (first.cancel(), second.cancel()) == (False, True)
        assert concurrent.futures.wait([second], PATIENCE).done == {second}
        Path("go").touch()
    assert not Path("ran").exists()


def test_cancelling_the_last_call_takes_its_process_out_of_the_queue(cluster):
    cluster.run(["sleep", "1000"], gpus=2)
    with allot.Executor(gpus=1) as pool:
        future = pool.submit(print)
        wait_for(lambda: cluster.ps(state="waiting"))
        future.cancel()
        wait_for(lambda: not cluster.ps(state="waiting"))


def test_an_interrupted_call_stops_and_the_pool_goes_on(cluster):
    with allot.Executor(gpus=2) as pool:
        endless, later = pool.submit(until("never")), pool.submit(abs, -1)
        wait_for(Path("started-never").exists)
        pool.interrupt(endless)
        assert later.result(PATIENCE) == 1
        with pytest.raises(CancelledError):
            endless.result()


def test_ctrl_c_in_the_block_stops_the_running_calls(cluster):
    with pytest.raises(KeyboardInterrupt), allot.Executor(gpus=1) as pool:
        pool.submit(until("never"))
        wait_for(Path("started-never").exists)
        raise KeyboardInterrupt
    assert gpus_in_use(cluster) == 0


def test_nothing_is_taken_after_a_shutdown(pool):
    pool.shutdown()
    with pytest.raises(RuntimeError, match="after shutdown"):
        pool.submit(print)


def test_the_example_loads_its_model_once_in_each_process_and_shows_what_they_print(cluster):
    printed = python(EXAMPLES / "score.py").stdout
    assert "total: 200\n" in printed
    assert 1 <= printed.count("loading the model") <= len(cluster.apps())


def test_a_program_that_forgets_to_shut_down_finishes_its_calls_and_frees_the_gpus(cluster):
    script_output("import allot, pathlib\npool = allot.Executor(gpus=1)\npool.submit(pathlib.Path('ran').touch)")
    assert (Path("ran").exists(), gpus_in_use(cluster)) == (True, 0)


def test_a_snapshot_brings_the_modules_beside_the_script(cluster):
    Path("model.py").write_text("def where(): return __file__")
    source = "import allot, model\nprint(allot.Executor(snapshot=True).submit(model.where).result())"
    copy = Path(script_output(source).strip())
    assert (copy.name, copy.parent == Path.cwd()) == ("model.py", False)


def test_a_callback_that_exits_does_not_end_the_pool(pool):
    future = pool.submit(until("go"))
    future.add_done_callback(lambda _: sys.exit(3))
    Path("go").touch()
    future.result()
    assert pool.submit(abs, -1).result(PATIENCE) == 1


def test_a_child_that_a_call_forks_does_not_answer_for_it(pool):
    def call():
        if (child := os.fork()) == 0:
            sys.exit(7)
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

    assert pool.submit(call).result() == 7
