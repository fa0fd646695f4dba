"""What an Ollama binary is, and the settings that it may be given."""

import mmap
import re
from collections.abc import Sequence
from datetime import date
from pathlib import Path

from workbench.engines.base import Build
from workbench.engines.llamacpp.facts import llama_server_build
from workbench.engines.server import binaries
from workbench.engines.versions import is_release, version_order
from workbench.errors import InputError, WorkbenchError

_FIRST_WITH_LOGPROBS, _DAY_OF_LOGPROBS = "0.12.11", date(2025, 11, 11)
# Where Ollama looks for llama.cpp's programs, from its own folder: as it is installed, and as its CMake builds them.
_PROGRAM_FOLDERS = ("../lib/ollama", "lib/ollama", "build/lib/ollama")
# With no address given, it would ask the user's own server. Nothing can listen on port 0.
_NO_SERVER = {"OLLAMA_HOST": "127.0.0.1:0"}
_OUR_VARIABLES = re.compile(
    r"OLLAMA_(HOST|MODELS|NO_CLOUD|KEEP_ALIVE|NUM_PARALLEL|CONTEXT_LENGTH|ORIGINS)"
    r"|LLAMA_ARG_(HOST|PORT|RPC|MODEL.*|HF_.*|DOCKER_REPO|SSL_.*|OFFLINE)"
)


def told_by(binary: Path) -> Build:
    found = re.search(r"version is (\S+)", binaries.output_of(binary, "--version", env=_NO_SERVER))
    if not found:
        raise InputError(f"{binary} does not answer --version as Ollama does. Give --bin the `ollama` program.")
    details = {}
    commit, day = _go_stamps(binary)
    if day:
        details["date"] = day
    runner = _program_folder(binary) / "llama-server"
    if runner.is_file() and (build := llama_server_build(runner)):
        details["llama_server"] = binaries.as_own_build(runner, build).version
    return Build(found[1], details, commit)


def _program_folder(binary: Path) -> Path:
    folders = [(binary.resolve().parent / name).resolve() for name in _PROGRAM_FOLDERS]
    return next(filter(Path.is_dir, folders), folders[0])


def check_programs(binary: Path, error: str) -> None:
    """Raise if Ollama's error says that llama.cpp's programs are missing or unfit, which no second try can mend."""
    if found := re.search(r"llama-(server|quantize) binary not found|invalid argument: --[\w-]+", error):
        raise InputError(
            f"This Ollama needs llama.cpp's programs, which `go build` does not make ({found[0]}). Put llama-server "
            f"and llama-quantize, with their shared libraries, into {_program_folder(binary)}. Build them from the "
            "llama.cpp that LLAMA_CPP_VERSION names in Ollama's source."
        )


def _go_stamps(binary: Path) -> tuple[str | None, str | None]:
    """The commit and its day, which Go writes into a binary that is built in a git clone."""
    with binary.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        found = re.search(rb"\tvcs\.revision=([0-9a-f]{40})\nbuild\tvcs\.time=([\d-]{10})", data)
        return (found[1].decode(), found[2].decode()) if found else (None, None)


def checked(build: Build) -> Build:
    if is_release(build.version):
        is_too_old = version_order(build.version) < version_order(_FIRST_WITH_LOGPROBS)
    else:
        is_too_old = build.date is not None and build.date < _DAY_OF_LOGPROBS
    if is_too_old:
        raise WorkbenchError(
            f"Ollama {build.version} has no logprobs to prove a replay by. Use {_FIRST_WITH_LOGPROBS} or later."
        )
    return build


def runs_llama_server(binary: Path) -> bool:
    """The version cannot tell, since a build from source calls itself 0.0.0."""
    return "LLAMA_ARG_" in binaries.output_of(binary, "serve", "--help", env=_NO_SERVER)


def variables_in(words: Sequence[str]) -> dict[str, str]:
    """`ollama serve` has no flags, so `--engine-arg` sets its variables."""
    variables = {}
    for word in words:
        name, equals, value = word.partition("=")
        if not (equals and re.fullmatch(r"(OLLAMA|LLAMA_ARG)_\w+", name)):
            raise InputError(f"Ollama has variables and no flags such as {word}. Write one as OLLAMA_GO_TEMPLATE=0.")
        if _OUR_VARIABLES.fullmatch(name):
            raise InputError(f"The workbench keeps Ollama private, on its own model. Leave out {name}.")
        variables[name] = value
    return variables
