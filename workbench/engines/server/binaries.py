"""Which binary of a server runs, and what its build is called."""

import hashlib
import shutil
import time
from dataclasses import replace
from pathlib import Path

from workbench.engines.base import Build
from workbench.engines.process import Process
from workbench.engines.versions import is_release
from workbench.errors import InputError

SYSTEM = "system"  # as a version, the program on PATH
_PATIENCE = 30.0


def on_path(program: str) -> Path | None:
    found = shutil.which(program)
    return Path(found).absolute() if found else None


def system_binary(engine: str, program: str) -> Path:
    if binary := on_path(program):
        return binary
    raise InputError(f"{engine}@system needs `{program}` on PATH, and there is none. Give its path with --bin.")


def output_of(binary: Path, *arguments: str, env: dict[str, str] | None = None) -> str:
    """What the binary prints, in a private home."""
    process = Process()
    process.start([binary, *arguments], env or {})
    deadline = time.monotonic() + _PATIENCE
    while process.alive and time.monotonic() < deadline:
        time.sleep(0.01)
    process.stop()
    return process.log()


def as_own_build(binary: Path, told: Build) -> Build:
    """The build that the user's binary says it is. Many builds share a version between releases, so it gets more."""
    with binary.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    version = told.version
    if not is_release(version):
        version = f"{version.partition('+')[0]}+{(told.commit or digest)[:7]}"
    return replace(told, version=version, details={"source": "your binary", "binary_sha256": digest} | told.details)
