"""Turns submitit's parameters and submissions into applications."""

from __future__ import annotations

import itertools
import math
import os
import sys
import uuid
from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any

from submitit.core import core, utils

from .. import _options
from .._errors import AllotError
from .._options import FilePath
from .environment import ARRAY_VARIABLE, MERGE_VARIABLE, AllotJobEnvironment, can_checkpoint
from .job import AllotJob, cluster

# The parameters that every cluster of submitit's has.
COMMON = {
    "name",
    "timeout_min",
    "mem_gb",
    "nodes",
    "cpus_per_task",
    "gpus_per_node",
    "tasks_per_node",
    "stderr_to_stdout",
}
# Options of `allot run`. None may share a name with one of Slurm's, or AutoExecutor would take that one for ours.
OWN = {
    *_options.ProcessOptions.__annotations__.keys() - {"snapshot", "clean_env"},
    "after",
    "after_any",
    "max_running",
}
# As on Slurm, this is how long a job has for its checkpoint.
USUAL_GRACE = "90s"


class AllotExecutor(core.Executor):
    """`submitit.AutoExecutor(folder, cluster="allot")`. The workers must share the folder and this Python."""

    job_class = AllotJob

    def __init__(
        self, folder: FilePath, max_num_timeout: int = 3, python: FilePath | Sequence[FilePath] | None = None
    ) -> None:
        super().__init__(Path(folder))
        self.max_num_timeout = max_num_timeout
        self.python = _options.several(python or sys.executable)

    @classmethod
    def affinity(cls) -> int:
        """Installing the package does not change which cluster AutoExecutor picks by itself."""
        return -1

    @classmethod
    def _valid_parameters(cls) -> set[str]:
        return COMMON | OWN

    def _internal_update_parameters(self, **parameters: Any) -> None:
        if unknown := parameters.keys() - self._valid_parameters():
            raise ValueError(f"Allot has no parameters {sorted(unknown)}; it has {sorted(self._valid_parameters())}")
        super()._internal_update_parameters(**parameters)

    def _task_count(self) -> int:
        return int(self.parameters.get("nodes", 1) * self.parameters.get("tasks_per_node", 1))

    def _run_options(self) -> dict[str, Any]:
        given, per_node = self.parameters, self.parameters.get("tasks_per_node", 1)
        options: dict[str, Any] = {
            "cpus": given.get("cpus_per_task"),
            "grace": USUAL_GRACE,
            "signal": AllotJobEnvironment.USR_SIG,
        }
        if gpus := given.get("gpus_per_node"):
            if gpus > per_node and gpus % per_node:
                raise ValueError(f"{gpus} GPUs cannot be divided among {per_node} tasks; change gpus_per_node")
            options["gpus"] = Fraction(gpus, per_node)
        if memory := given.get("mem_gb"):
            options["memory"] = f"{math.ceil(memory * 1024 / per_node)}m"
        if minutes := given.get("timeout_min"):
            options["time_limit"] = minutes * 60
        if self._task_count() > 1:
            options["gang"] = self._task_count()
        if "gpu_memory" in given:
            options.pop("gpus", None)
        options.update({keyword: value for keyword, value in given.items() if keyword in OWN})
        merges = "1" if given.get("stderr_to_stdout") else ""
        options["env"] = {**options.get("env", {}), "SUBMITIT_EXECUTOR": self.name(), MERGE_VARIABLE: merges}
        return options

    def _internal_process_submissions(self, delayed_submissions: list[utils.DelayedSubmission]) -> list[core.Job[Any]]:
        """Neighbours share an array, unless they are gangs, or only some of them can use its retries."""
        if self._task_count() == 1:
            groups = [list(group) for _, group in itertools.groupby(delayed_submissions, can_checkpoint)]
        else:
            groups = [[submission] for submission in delayed_submissions]
        return [job for group in groups for job in self._submit_together(group)]

    def _submit_together(self, submissions: Sequence[utils.DelayedSubmission]) -> list[core.Job[Any]]:
        """One application. It is held until its pickles are under their final names, which have its id in them."""
        is_array, options = len(submissions) > 1, self._run_options()
        options.setdefault("name", getattr(submissions[0].function, "__name__", type(submissions[0].function).__name__))
        options["env"][ARRAY_VARIABLE] = "1" if is_array else ""
        if is_array:
            options["array"] = range(len(submissions))
        else:
            options.pop("max_running", None)
        retries = self.max_num_timeout if can_checkpoint(submissions[0]) else 0
        staging = utils.JobPaths.get_first_id_independent_folder(self.folder)
        staging.mkdir(parents=True, exist_ok=True)
        pickles = [staging / f"{uuid.uuid4().hex}.pkl" for _ in submissions]
        try:
            for submission, path in zip(submissions, pickles):
                submission.set_timeout(self.parameters.get("timeout_min", 0), self.max_num_timeout)
                submission.dump(path)
            options["env"]["SUBMITIT_FOLDER"] = os.fspath(self.folder)
            return self._start(pickles, {**options, "retries": retries})
        finally:
            for path in pickles:
                path.unlink(missing_ok=True)

    def _start(self, pickles: Sequence[Path], options: dict[str, Any]) -> list[core.Job[Any]]:
        try:
            app = cluster().run([*self.python, "-m", __package__], hold=True, retry_on="time-limit", **options)
        except AllotError as error:
            raise utils.FailedSubmissionError(str(error)) from error
        ids = [f"{app.id}_{task}" for task in range(len(pickles))] if "array" in options else [app.id]
        try:
            jobs: list[core.Job[Any]] = [AllotJob(self.folder, id, range(self._task_count())) for id in ids]
            for job, path in zip(jobs, pickles):
                job.paths.move_temporary_file(path, "submitted_pickle")
            if app.state == "waiting":  # One whose dependency has failed has already ended.
                app.release()
        except BaseException:
            app.kill()
            raise
        return jobs
