"""The exceptions and the warning. Each one's text names the cause and the way out."""

from __future__ import annotations

import os
import traceback
import warnings
from concurrent.futures import BrokenExecutor


class AllotError(Exception):
    """What all of Allot's exceptions derive from."""

    __module__ = "allot"


class BadRequest(AllotError, ValueError):
    """An option, a setting or a file is wrong, or names something that does not exist."""

    __module__ = "allot"


class Refused(AllotError):
    """The cluster as it is cannot do that, as when no worker could ever hold the work."""

    __module__ = "allot"


class Denied(AllotError):
    """There is no token for this master, or the token does not permit that."""

    __module__ = "allot"


class Unreachable(AllotError, ConnectionError):
    """No leading master has answered."""

    __module__ = "allot"


class ApplicationFailed(AllotError):
    """An application that was waited for with `check=True` has failed or was killed."""

    __module__ = "allot"


class BrokenPool(AllotError, BrokenExecutor):
    """An Executor cannot start its processes, or someone has killed them."""

    __module__ = "allot"


class ProcessDied(AllotError):
    """The process that ran a call has ended. The Executor goes on with its other calls."""

    __module__ = "allot"


class RemoteError(AllotError):
    """Stands for an exception of a call that could not be brought back as itself."""

    __module__ = "allot"


class AllotWarning(UserWarning):
    """Work is accepted, but may not do what was meant."""

    __module__ = "allot"


def warn(text: str) -> None:
    """Attributes the warning to the first caller outside this package."""
    package = os.path.dirname(__file__) + os.sep
    frames = reversed(traceback.extract_stack())
    level = next((level for level, frame in enumerate(frames, 1) if not frame.filename.startswith(package)), 1)
    warnings.warn(text, AllotWarning, stacklevel=level)
