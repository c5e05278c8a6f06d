"""Makes a process like its client, as far as the worker has the client's files."""

from __future__ import annotations

import marshal
import os
import sys
import types


def install_cloudpickle(modules: list[tuple[str, bytes]]) -> None:
    """The client's, since the worker may have another version or none. The package comes after its modules."""
    package = sys.modules["cloudpickle"] = types.ModuleType("cloudpickle")
    package.__path__ = []
    for name, code in modules:
        module = sys.modules.setdefault(name, types.ModuleType(name))
        module.__package__ = "cloudpickle"
        exec(marshal.loads(code), vars(module))


def enter(directory: str) -> None:
    """Goes to the home directory if the worker has no such directory, as ssh would."""
    if not os.path.isdir(os.environ.get("HOME", "")):
        os.environ.pop("HOME", None)
        os.environ["HOME"] = os.path.expanduser("~")
    for candidate in [directory, os.environ["HOME"]]:
        if os.path.isdir(candidate) and os.access(candidate, os.X_OK):
            os.chdir(candidate)
            os.environ["PWD"] = candidate
            return


def set_up(
    cloudpickle: list[tuple[str, bytes]], directory: str | None, import_path: list[str], snapshot_path: list[str]
) -> None:
    """`snapshot_path` has the entries of the client's `sys.path` that are in the snapshot, from its top."""
    install_cloudpickle(cloudpickle)
    if directory is not None:
        enter(directory)
    copied = [os.path.normpath(os.path.join(os.environ["ALLOT_SNAPSHOT_DIR"], entry)) for entry in snapshot_path]
    sys.path[:0] = [entry for entry in copied + import_path if entry not in sys.path and os.path.exists(entry)]
