"""Light environments: an engine's own wheel, and only the dependencies that its chat serving imports."""

import hashlib
import re
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from importlib.metadata import distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from workbench.engines.versions import version_order
from workbench.errors import InputError, WorkbenchError
from workbench.files import cache_dir, cached, notify
from workbench.models.downloads import check_version, resolved, run_uv

# Those of an engine's requirements that are installed, each within the bounds that the engine's wheel gives.
_LIGHT = """
    aiohttp blake3 cachetools cbor2 cloudpickle einops fastapi huggingface-hub ijson jsonschema llguidance meteorjson
    mistral-common msgspec numpy openai openai-harmony orjson oss-harmony packaging partial-json-parser pillow
    prometheus-client psutil py-cpuinfo pybase64 pydantic pyyaml pyzmq regex requests safetensors sentencepiece
    setproctitle tiktoken tokenizers tqdm transformers typer uvicorn uvloop xxhash
"""
_ALONE = "xgrammar apache-tvm-ffi"  # needed, but their own requirements would bring torch
_IF_OFFERED = "sgl-deepseek-recipe"  # serves one family, and is not on every index
_WHEELS = ("--only-binary", ":all:")  # so that installing runs nobody's code
_RELEASED = "released"  # a file in an environment, with the day of the engine's release if the index gives one


@dataclass(frozen=True)
class Distribution:
    """An engine as it is published on PyPI."""

    name: str
    released: dict[str, str]  # each tested version, newest last, and the day on which it was published
    indirect: tuple[str, ...]  # what it imports, and gets only by way of heavy packages
    extras: tuple[str, ...] = ()  # the arguments with which pip installs the packages that it leaves optional
    always_needs_extras: bool = False
    needs_linux: bool = True
    oldest: str = "0"  # the first release that the driver knows

    @property
    def tested(self) -> tuple[str, ...]:
        return tuple(self.released)

    @property
    def module(self) -> str:
        return self.name.replace("-", "_")


@cache
def latest_version(name: str) -> str:
    return check_version(
        resolved(name, "--refresh-package", name, *_WHEELS, doing=f"find the newest {name}")["version"]
    )


def install(distribution: Distribution, version: str) -> Path:
    """The Python of the engine's environment, which has the dependencies of the release's own day."""
    name = distribution.name
    if version_order(version) < version_order(distribution.oldest):
        raise InputError(f"{name} {version} is too old to replay. Use {distribution.oldest} or a later release.")

    def build(folder: Path) -> None:
        doing = f"install {name} {version}"
        pip = ["pip", "install", "--python", str(folder / "bin/python"), *_WHEELS]
        uploaded = resolved(f"{name}=={version}", *_WHEELS, doing=doing)["wheels"][0].get("upload-time")
        notify(f"Installing {name} {version} without torch, once")
        run_uv("venv", "--no-project", "--python", sys.executable, folder, doing=doing)
        run_uv(*pip, "--no-deps", f"{name}=={version}", doing=doing)
        (folder / _RELEASED).write_text(str(uploaded.date()) if uploaded else "")
        if uploaded:  # later releases of transformers and xgrammar break an engine, though its bounds allow them
            pip += ["--exclude-newer", (uploaded + timedelta(days=1)).isoformat()]
        (engine,) = distributions(name=name, path=list(map(str, folder.glob("lib/*/site-packages"))))
        # Even on its own day, a later mistral-common than the one that an engine was written for may break it.
        light = [re.sub(r"^(mistral.common)>=", r"\1==", line) for line in _among(engine.requires or [], _LIGHT)]
        run_uv(*pip, *light, *distribution.indirect, doing=doing)
        if alone := _among(engine.requires or [], _ALONE):
            run_uv(*pip, "--no-deps", *alone, doing=doing)
        for requirement in _among(engine.requires or [], _IF_OFFERED):
            with suppress(WorkbenchError):
                run_uv(*pip, "--no-deps", requirement, doing=doing)

    folder = cached(f"engines/{name}/{version}", build)
    if version not in distribution.tested and not (folder / _RELEASED).exists():
        step = f"Run `workbench engines remove {name}@{version}`, and it will be installed with its own."
        raise InputError(f"The {name} {version} in the cache has dependencies of a later day. {step}")
    return folder / "bin/python"


def release_day(python: Path) -> str:
    """Of the engine that `install` gave this Python for. Empty where the index did not say."""
    return (python.parents[1] / _RELEASED).read_text()


def extras_folder(name: str, python: Path) -> Path:
    """Where `install_extras` puts them, for this version of Python."""
    return cache_dir() / "extras" / f"{name}-{_cache_tag(python)}"


def install_extras(distribution: Distribution, python: Path) -> None:
    """Packages that an engine leaves optional go into a folder of their own, so a user's environment stays as it is."""
    name, extras = distribution.name, distribution.extras

    def build(folder: Path) -> None:
        doing = f"install the optional packages of {name}"
        run_uv("pip", "install", "--python", python, "--target", folder, *_WHEELS, *extras, doing=doing)

    cached(str(extras_folder(name, python).relative_to(cache_dir())), build)


@cache
def _cache_tag(python: Path) -> str:
    ask = [str(python), "-I", "-S", "-c", "import sys; print(sys.implementation.cache_tag)"]
    try:
        return subprocess.run(ask, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        raise InputError(f"--python {python} does not run. Give the Python of an environment.") from None


def _among(requirements: list[str], names: str) -> list[str]:
    """The requirements on those packages, without the extras that would bring others."""
    found = []
    for requirement in map(Requirement, requirements):
        requirement.name, requirement.extras = canonicalize_name(requirement.name), set()
        if requirement.name in names.split() and "extra ==" not in str(requirement.marker):
            found.append(str(requirement))
    return found


def package_in(checkout: Path, name: str) -> Path:
    for folder in (checkout / name, checkout / "python" / name, checkout / "src" / name, checkout):
        if (folder / "__init__.py").is_file() and folder.name == name:
            return folder
    raise InputError(f"--source {checkout} holds no {name} package. Give the top folder of a checkout of {name}.")


def source_hash(package: Path) -> str:
    total = hashlib.sha256()
    for path in sorted(filter(Path.is_file, package.rglob("*.py"))):
        total.update(f"{path.relative_to(package)}\0".encode() + hashlib.sha256(path.read_bytes()).digest())
    return total.hexdigest()


def source_commit(package: Path) -> str | None:
    """The commit of the repository that tracks the package. One that merely surrounds it does not count."""
    with suppress(OSError, subprocess.CalledProcessError):
        subprocess.run(["git", "cat-file", "-e", "HEAD:./__init__.py"], cwd=package, capture_output=True, check=True)
        return subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=package, text=True).strip()
    return None
