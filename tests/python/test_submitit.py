"""submitit from PyPI, through its plug-in interface."""

import os
import time
from pathlib import Path

import pytest
import submitit
from daemons import EXAMPLES, gpus_in_use, python, wait_for


@pytest.fixture
def executor(cluster, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", os.path.dirname(__file__))
    return submitit.AutoExecutor("logs/%j", cluster="allot")


def until_stopped():
    environment = submitit.JobEnvironment()
    Path(f"started-{environment.job_id}-{environment.global_rank}").touch()
    time.sleep(1000)


def has_started(job):
    return lambda: all(Path(f"started-{job.job_id}-{rank}").exists() for rank in range(job.num_tasks))


class Resuming:
    """Never ends by itself, and returns as soon as it is resumed from a checkpoint."""

    def __call__(self, resumed=False):
        if not resumed:
            until_stopped()
        return f"resumed in attempt {os.environ['ALLOT_ATTEMPT']}"

    def checkpoint(self, *arguments):
        return submitit.helpers.DelayedSubmission(self, True)


def test_the_example_runs(cluster):
    ended = python(EXAMPLES / "with_submitit.py")
    assert ended.stdout == "1024\n[4, 9, 16]\n10\n", ended.stderr


def test_the_common_parameters_become_the_request(executor):
    executor.update_parameters(
        name="x", gpus_per_node=2, cpus_per_task=3, mem_gb=0.5, timeout_min=2, slurm_partition="a"
    )
    info = executor.submit(print).application.show()
    assert (info["name"], info["time_limit_ms"]) == ("x", 120_000)
    assert info["request"] == {"cores": 3, "memory_mib": 512, "resources": {"gpu": "2"}}


def test_a_job_has_its_output_in_submitits_files(executor):
    job = executor.submit(print, "to stdout")
    job.application.wait()
    assert (job.get_info()["State"], "to stdout\n" in job.stdout()) == ("COMPLETED", True)


def test_a_function_that_raises_fails_once_although_it_could_checkpoint(executor):
    class Failing(Resuming):
        def __call__(self):
            raise ValueError("bad batch")

    job = executor.submit(Failing())
    with pytest.raises(submitit.core.utils.FailedJobError, match="bad batch"):
        job.result()
    assert (job.application.wait().state, len(job.application.show()["attempts"])) == ("failed", 1)


def test_an_array_is_one_application_whose_jobs_have_their_own_states(executor, cluster):
    jobs = executor.map_array(lambda number: until_stopped() if number == 2 else 1 / number, [1, 0, 2])
    wait_for(has_started(jobs[2]))
    wait_for(lambda: [job.state for job in jobs] == ["COMPLETED", "FAILED", "RUNNING"])
    jobs[2].cancel()
    wait_for(lambda: jobs[2].state == "CANCELLED")
    assert (jobs[0].result(), len(cluster.apps())) == (1, 1)


def test_a_cancelled_job_ends_and_frees_its_gpu(executor, cluster):
    executor.update_parameters(gpus_per_node=1)
    job = executor.submit(Resuming())
    wait_for(has_started(job))
    job.cancel()
    assert (job.state, job.done(), gpus_in_use(cluster)) == ("CANCELLED", True, 0)


def stop_at_time_limit(job):
    """Lowers the limit to soon, once the job can take its signal."""
    wait_for(has_started(job))
    elapsed = time.time() - job.application.show()["started_unix_ms"] / 1000
    job.application.update(time_limit=elapsed * 2 + 3)


def test_a_job_goes_on_from_its_checkpoint_after_its_time_limit(executor):
    job = executor.submit(Resuming())
    stop_at_time_limit(job)
    assert job.result() == "resumed in attempt 2"


def test_a_job_without_a_checkpoint_times_out(executor):
    job = executor.submit(until_stopped)
    stop_at_time_limit(job)
    job.wait()
    assert job.state == "TIMEOUT"


@pytest.mark.parametrize("tasks", [1, 2])
def test_a_job_goes_on_from_its_checkpoint_after_a_requeue(executor, tasks):
    executor.update_parameters(tasks_per_node=tasks)
    job = executor.submit(Resuming())
    wait_for(has_started(job))
    job.application.requeue()
    assert job.results() == ["resumed in attempt 2"] * tasks


def test_several_tasks_are_a_gang(executor):
    executor.update_parameters(tasks_per_node=2, gpus_per_node=2)
    job = executor.submit(lambda: (submitit.JobEnvironment().global_rank, submitit.JobEnvironment().num_tasks))
    assert (job.results(), job.application.show()["request"]["resources"]) == ([(0, 2), (1, 2)], {"gpu": "1"})


def test_a_refusal_leaves_no_pickle_behind(executor):
    executor.update_parameters(gpus_per_node=3)
    with pytest.raises(submitit.core.utils.FailedSubmissionError, match="3 gpu"):
        executor.submit(print)
    assert list(Path("logs").iterdir()) == []


def test_a_job_that_never_starts_says_why(cluster):
    job = submitit.AutoExecutor("logs", cluster="allot", allot_python="/no/python").submit(print)
    job.wait()
    assert "/no/python" in job.stderr()


def test_no_parameter_takes_a_name_from_slurms():
    executors = submitit.core.plugins.get_executors()
    shared = executors["allot"]._valid_parameters() & executors["slurm"]._valid_parameters()
    assert shared <= submitit.AutoExecutor._valid_parameters()


def test_only_the_jobs_of_a_batch_that_can_checkpoint_get_retries(executor):
    jobs = executor.submit_array([Resuming(), Resuming(), until_stopped, until_stopped])
    assert [job.application.show()["stages"][0]["retries"] for job in jobs] == [3, 3, 0, 0]
