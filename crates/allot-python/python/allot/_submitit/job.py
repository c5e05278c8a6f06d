"""A submitted job, and its state in Slurm's words, which are the ones that submitit knows."""

from __future__ import annotations

import functools
import logging
import os
import re
import time
from typing import TypeVar

from submitit.core import core

from .._application import Application, describe_ending
from .._cluster import Cluster, connect
from .._errors import AllotError, Unreachable
from ..types import ApplicationInfo

R = TypeVar("R")
STATES = {
    "waiting": "PENDING",
    "running": "RUNNING",
    "finished": "COMPLETED",
    "failed": "FAILED",
    "killed": "CANCELLED",
}
# All jobs of an array share one question to the master in this time.
FRESH_SECONDS = 1

log = logging.getLogger("allot")


@functools.lru_cache(maxsize=1)
def _connect(master: str | None, token: str | None) -> Cluster:
    return connect()


def cluster() -> Cluster:
    """It connects anew when the variables change, as they do in `allot.local`."""
    return _connect(os.environ.get("ALLOT_MASTER"), os.environ.get("ALLOT_TOKEN"))


def split_id(job_id: str) -> tuple[str, int | None]:
    app_id, _, task = job_id.partition("_")
    return app_id, int(task) if task else None


def has_task(tasks: str | None, task: int) -> bool:
    """`tasks` is written as in "3,7,10-12,20-40:5"."""
    for first, last, step in re.findall(r"(\d+)(?:-(\d+)(?::(\d+))?)?", tasks or ""):
        if task in range(int(first), int(last or first) + 1, int(step or 1)):
            return True
    return False


def state_of_command(info: ApplicationInfo) -> str:
    is_timed_out = info["state"] == "failed" and any(it["cause"] == "time_limit" for it in info["attempts"][-1:])
    return "TIMEOUT" if is_timed_out else STATES[info["state"]]


def state_of_task(info: ApplicationInfo, task: int) -> str:
    """A task that has succeeded counts as pending until the whole array has ended, but its result says otherwise."""
    stage = info["stages"][0]
    if has_task(stage["failed_tasks"], task):
        return "FAILED"
    if has_task(stage["killed_tasks"], task):
        return "CANCELLED"
    if info["exit_code"] is not None:
        return "CANCELLED" if has_task(stage["unfinished_tasks"], task) else "COMPLETED"
    return "RUNNING" if any(running["task"] == task for running in info["running"]) else "PENDING"


class Watcher(core.InfoWatcher):
    def __init__(self) -> None:
        super().__init__()
        # By master and id, with the time at which it was asked for.
        self._known: dict[tuple[str, str], tuple[float, ApplicationInfo]] = {}

    def _application(self, app_id: str, mode: str) -> ApplicationInfo | None:
        key = (os.environ.get("ALLOT_MASTER", ""), app_id)
        asked_at, info = self._known.get(key, (-FRESH_SECONDS, None))
        is_fresh = mode == "standard" and time.monotonic() - asked_at < FRESH_SECONDS
        if mode == "cache" or is_fresh or (info is not None and info["exit_code"] is not None):
            return info
        try:
            info = cluster().app(app_id)._info
        except Unreachable as error:
            log.warning("the state of %s may be out of date: %s", app_id, error)
            return info
        self._known[key] = (time.monotonic(), info)
        return info

    def get_info(self, job_id: str, mode: str = "standard") -> dict[str, str]:
        app_id, task = split_id(job_id)
        if (info := self._application(app_id, mode)) is None:
            return {}
        state = state_of_command(info) if task is None else state_of_task(info, task)
        nodes = sorted({executor["worker"] for executor in info["executors"]})
        return {"JobID": job_id, "State": state, "Reason": info["reason"], "NodeList": ",".join(nodes)}

    def get_state(self, job_id: str, mode: str = "standard") -> str:
        return self.get_info(job_id, mode).get("State", "UNKNOWN")


class AllotJob(core.Job[R]):
    watcher = Watcher()

    @property
    def application(self) -> Application:
        """For a job of an array, the whole array."""
        return cluster().app(split_id(self.job_id)[0])

    @property
    def state(self) -> str:
        state = super().state
        has_ended = state == "PENDING" and self.paths.result_pickle.exists()
        if has_ended and self.watcher.get_state(self.job_id, "force") == "PENDING":
            return "COMPLETED"
        return super().state

    def cancel(self, check: bool = True) -> None:
        try:
            self.application.kill(task=split_id(self.job_id)[1], wait=check)
            self.get_info()
        except AllotError:
            if check and not self.done(force_check=True):
                raise

    def _get_logs_string(self, name: str) -> str | None:
        """A job that has ended without a file never got as far as making one, and only Allot knows why."""
        text = super()._get_logs_string(name)
        if text is None and name == "stderr" and not self.paths.stdout.exists() and self.watcher.is_done(self.job_id):
            return describe_ending(self.application)
        return text
