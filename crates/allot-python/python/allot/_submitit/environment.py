"""What a running job knows about itself, and how it stops."""

from __future__ import annotations

import os
import signal
import sys
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

from submitit.core import job_environment, logger, utils

# Each is "1" or empty.
ARRAY_VARIABLE = "SUBMITIT_ALLOT_ARRAY"
MERGE_VARIABLE = "SUBMITIT_ALLOT_STDERR_TO_STDOUT"
LOOK_AGAIN_SECONDS = 0.2


class AllotJobEnvironment(job_environment.JobEnvironment):
    _env: ClassVar[dict[str, str]] = {
        "job_id": "ALLOT_APP_ID",
        "num_tasks": "WORLD_SIZE",
        "num_nodes": "GROUP_WORLD_SIZE",
        "node": "GROUP_RANK",
        "global_rank": "RANK",
        "local_rank": "LOCAL_RANK",
    }

    @property
    def array_job_id(self) -> str | None:
        return self.raw_job_id if os.environ.get(ARRAY_VARIABLE) else None

    @property
    def array_task_id(self) -> str | None:
        return os.environ["ALLOT_TASK_ID"] if os.environ.get(ARRAY_VARIABLE) else None

    @property
    def hostnames(self) -> Sequence[str]:
        """A member is told only where rank 0 is, which is what this list is used for."""
        return [os.environ.get("MASTER_ADDR", self.hostname)]

    def _handle_signals(self, paths: utils.JobPaths, submission: utils.DelayedSubmission) -> None:
        """TERM keeps its usual meaning, so a job that is cancelled ends at once."""
        # Rank 0 makes this file when it is done. Until then the others go on, since its checkpoint may need them.
        marker = paths.folder / f".{self.job_id}_{os.environ['ALLOT_ATTEMPT']}_stopped"

        def on_signal(*_: object) -> None:
            signal.signal(self._usr_sig(), signal.SIG_IGN)
            if self.global_rank > 0:
                threading.Thread(target=terminate_after, args=[marker], daemon=True).start()
                return
            try:
                save_checkpoint(submission, paths.submitted_pickle)
            finally:
                if self.num_tasks > 1:
                    marker.touch()
            sys.exit("stopped by Allot, at the time limit or to be queued again")

        signal.signal(self._usr_sig(), on_signal)


def terminate_after(marker: Path) -> None:
    while not marker.exists():
        time.sleep(LOOK_AGAIN_SECONDS)
    os.kill(os.getpid(), signal.SIGTERM)


def can_checkpoint(submission: utils.DelayedSubmission) -> bool:
    return any(hasattr(submission.function, method) for method in ["checkpoint", "__submitit_checkpoint__"])


def save_checkpoint(submission: utils.DelayedSubmission, path: Path) -> None:
    """Replaces the submission with the one that goes on from here."""
    if not can_checkpoint(submission):
        return
    logger.get_logger().info("Saving a checkpoint")
    resumed = submission._checkpoint_function()
    if resumed is None:
        raise utils.UncompletedJobError("the job is not run again, because its checkpoint method returned None")
    with utils.temporary_save_path(path) as draft:
        resumed.dump(draft)
