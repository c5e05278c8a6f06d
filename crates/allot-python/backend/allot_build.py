"""The build backend: maturin's, with the three programs added to the wheel.

maturin builds either a module or programs, so the programs are built first and handed to it as data. ALLOT_BIN names a
folder whose programs are taken instead.
"""

from __future__ import annotations

import os
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import maturin

PROGRAMS = ["allot", "allot-master", "allot-worker"]
TARGET = Path("target")
SCRIPTS = TARGET / "wheel-data" / "scripts"


def build_programs() -> Path:
    if not shutil.which("cargo"):
        raise SystemExit("building Allot from source needs Rust and a C compiler; install those, or a built wheel")
    command = ["cargo", "build", "--release", "--locked", "--package", "allot-cli", "--target-dir", str(TARGET)]
    subprocess.run(command, check=True)
    return TARGET / "release"


def stage_programs() -> None:
    folder = Path(os.environ.get("ALLOT_BIN") or build_programs())
    for program in PROGRAMS:
        subprocess.run(["install", "-D", "--strip", folder / program, SCRIPTS / program], check=True)


def build_wheel(
    wheel_directory: str, config_settings: Mapping[str, Any] | None = None, metadata_directory: str | None = None
) -> str:
    stage_programs()
    return maturin.build_wheel(wheel_directory, config_settings, metadata_directory)


def prepare_metadata_for_build_wheel(metadata_directory: str, config_settings: Mapping[str, Any] | None = None) -> str:
    SCRIPTS.mkdir(parents=True, exist_ok=True)
    return maturin.prepare_metadata_for_build_wheel(metadata_directory, config_settings)


def build_sdist(sdist_directory: str, config_settings: Mapping[str, Any] | None = None) -> str:
    """The whole repository as it was last committed, since the programs need more crates than the module does."""
    metadata = prepare_metadata_for_build_wheel(str(TARGET), config_settings)
    name = metadata.removesuffix(".dist-info")
    shutil.copy(TARGET / metadata / "METADATA", TARGET / "PKG-INFO")
    archive = Path(sdist_directory, f"{name}.tar.gz")
    command = ["git", "archive", f"--prefix={name}/", f"--add-file={TARGET}/PKG-INFO", f"--output={archive}", "HEAD"]
    subprocess.run(command, check=True)
    return archive.name
