"""Finding the `allot` program that came with this package."""

from __future__ import annotations

import shutil
from pathlib import Path

from ._errors import AllotError


def allot_program() -> str:
    """Its folder need not be on the PATH, as when a virtual environment has not been activated."""
    from importlib import metadata  # It is slow to import, and seldom needed.

    installed = (Path(file.locate()) for file in metadata.files("allot") or [] if file.parts[-2:] == ("bin", "allot"))
    found = next((str(path) for path in installed if path.is_file()), None) or shutil.which("allot")
    if found is None:
        raise AllotError("the program `allot` is missing; install the package again, or put the program on the PATH")
    return found
