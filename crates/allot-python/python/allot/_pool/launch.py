"""The command that a pool's processes are, and what they are told about the client."""

from __future__ import annotations

import marshal
import os
import pickle
import pkgutil
import secrets
import sys
import sysconfig
from collections.abc import Sequence
from pathlib import Path

from .. import _native, _options
from .._calls import result
from .._options import FilePath, ProcessOptions
from .remote import bootstrap, protocol

# The worker counts a client's silence in steps of 15 s, so a process outlives its client by 15 to 30 s.
CLIENT_SILENCE_SECONDS = 20
# The program is in the environment, so that it does not fill every list of applications.
PROGRAM_VARIABLE = "ALLOT_POOL_PROGRAM"
LOADER = f"import os; exec(os.environ.pop('{PROGRAM_VARIABLE}'))"
FIRST_THAT_EXISTS = (
    'for python; do command -v "$python" >/dev/null && exec "$python" -c "$0"; done; '
    'echo "this worker has none of $*; install one, or name another with Executor(python=...)" >&2; exit 127'
)
MODULES = ["protocol", "namespaces", "surroundings", "server", "process"]


def source(module: str) -> str:
    return (pkgutil.get_data(f"{__package__}.remote", f"{module}.py") or b"").decode()


def program() -> str:
    sources = {module: source(module) for module in MODULES}
    return f"{source('bootstrap')}\nstart({bootstrap.describe_python()!r}, {sources!r})"


def command(python: FilePath | Sequence[FilePath] | None, has_image: bool) -> list[str]:
    if python is not None:
        return [*_options.argv(_options.several(python)), "-c", LOADER]
    candidates = [f"python3.{sys.version_info.minor}", "python3", "python"]
    return ["sh", "-c", FIRST_THAT_EXISTS, LOADER, *([] if has_image else [sys.executable]), *candidates]


def default_name() -> str:
    script = getattr(sys.modules["__main__"], "__file__", None)
    return f"{Path(script).name if script else 'python'}-pool"


def own_import_path() -> list[Path]:
    """Without the standard library and the installed packages, since a worker's Python has its own."""
    library = Path(sysconfig.get_path("stdlib"))
    entries = [Path(entry).resolve() for entry in sys.path]
    return [
        entry
        for entry in entries
        if not entry.is_relative_to(library.resolve()) and not {"site-packages", "dist-packages"} & set(entry.parts)
    ]


def cloudpickle_code() -> list[tuple[str, bytes]]:
    names = ["cloudpickle.cloudpickle", "cloudpickle"]
    return [(name, marshal.dumps(sys.modules[name].__spec__.loader.get_code(name))) for name in names]  # type: ignore[union-attr]


class Launch:
    """All processes of a pool get the environment and the snapshot as they were when this was made."""

    def __init__(
        self, connection: _native.Connection, python: FilePath | Sequence[FilePath] | None, options: ProcessOptions
    ) -> None:
        _options.check_keywords(options, ProcessOptions)
        self.connection = connection
        self.key = secrets.token_hex()
        has_image = options.get("image") is not None
        # Otherwise the process itself looks whether the worker has the client's directory.
        has_directory = has_image or bool(options.get("snapshot") or options.get("chdir"))
        own_options = {
            "name": options.get("name") or default_name(),
            "chdir": options.get("chdir") if has_directory else "/",
            "port": protocol.PORT_NAME,
            "retries": 0,
        }
        variables = {"env": {PROGRAM_VARIABLE: program(), protocol.KEY_VARIABLE: self.key}}
        flags = [*_options.flags({**options, **own_options}), *_options.flags(variables)]
        conf = _options.pairs("conf", options.get("conf"))
        self.work = _native.Work.of_run(
            connection, [*flags, "--", *command(python, has_image)], conf, CLIENT_SILENCE_SECONDS
        )
        root = result(self.work.send_snapshot(connection))
        self.setup = setup_frame(
            None if has_directory else os.getcwd(), None if root is None else Path(os.fsdecode(root))
        )


def setup_frame(directory: str | None, snapshot_root: Path | None) -> bytes:
    import_path, snapshot_path = [], []
    for entry in own_import_path():
        if snapshot_root is not None and entry.is_relative_to(snapshot_root):
            snapshot_path.append(str(entry.relative_to(snapshot_root)))
        else:
            import_path.append(str(entry))
    arguments = {
        "cloudpickle": cloudpickle_code(),
        "directory": directory,
        "import_path": import_path,
        "snapshot_path": snapshot_path,
    }
    return protocol.frame(protocol.SETUP, pickle.dumps(arguments))
