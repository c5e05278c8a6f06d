"""What a job runs on its worker."""

from __future__ import annotations

import os
import sys

from submitit.core import submission, utils

from .environment import MERGE_VARIABLE, AllotJobEnvironment


def redirect_output(paths: utils.JobPaths) -> None:
    stderr = paths.stdout if os.environ.get(MERGE_VARIABLE) else paths.stderr
    print(f"the output goes to {paths.stdout} and {stderr}", file=sys.stderr, flush=True)
    for descriptor, path in [(1, paths.stdout), (2, stderr)]:
        with path.open("ab") as file:
            os.dup2(file.fileno(), descriptor)


def outcome_of(rank: int) -> str | None:
    path = utils.JobPaths(os.environ["SUBMITIT_FOLDER"], AllotJobEnvironment().job_id, rank).result_pickle
    return utils.pickle_load(path)[0] if path.exists() else None


def main() -> None:
    paths = AllotJobEnvironment().paths
    if not paths.folder.is_dir():
        sys.exit(f"this worker has no {paths.folder}; give submitit a folder that the workers share")
    redirect_output(paths)
    # An attempt that ends as its time runs out is followed by another, but what the job has come to stands.
    if os.environ["ALLOT_ATTEMPT"] != "1":
        outcomes = [outcome_of(rank) for rank in range(AllotJobEnvironment().num_tasks)]
        if "error" in outcomes or None not in outcomes:
            sys.exit("error" in outcomes)
    submission.process_job(os.environ["SUBMITIT_FOLDER"])


main()
