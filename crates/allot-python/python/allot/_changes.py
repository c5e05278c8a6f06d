"""Sending a change, to one application or to a selection."""

from __future__ import annotations

import json
from collections.abc import Sequence

from . import _native, _options
from ._calls import result
from ._errors import BadRequest, Refused
from ._options import Duration, Tasks
from .types import Changed


def kill_arguments(task: Tasks | int | None, stage: str | None) -> list[str]:
    if task is None:
        if stage is not None:
            raise BadRequest("stage says where task is; give that too, or leave it out")
        return []
    tasks = _options.tasks([task] if isinstance(task, int) else task)
    return [tasks] if stage is None else [tasks, stage]


def update_arguments(time_limit: Duration | None, priority: int | None, max_running: int | str | None) -> list[str]:
    return _options.flags({"time_limit": time_limit, "priority": priority, "max_running": max_running})


def change(
    connection: _native.Connection,
    selection: Sequence[str],
    name: str,
    arguments: Sequence[str],
    reason: str,
    *,
    waits: bool = False,
) -> Changed:
    """With `waits`, it returns once the applications have ended. It raises Refused if any could not be changed."""
    answer, unended = result(_native.change(connection, selection, reason, name, arguments))
    changed: Changed = json.loads(answer)
    if waits:
        for app_id in unended:
            result(_native.wait(connection, app_id))
    if changed["refused"]:
        reasons = "\n".join(refusal["reason"] for refusal in changed["refusals"])
        raise Refused(f"{changed['changed']} applications were changed, and {changed['refused']} were not:\n{reasons}")
    return changed
