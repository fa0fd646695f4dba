"""Server binaries from conda-forge."""

import asyncio
import json
import sys
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from rattler import Client, Gateway, RepoDataRecord, Subdir, VirtualPackage, install, solve

from workbench.engines.base import Build
from workbench.errors import InputError, WorkbenchError
from workbench.files import cache_dir, cached, notify
from workbench.text import shortened

T = TypeVar("T")
CHANNELS = ["conda-forge"]


def _wait(work: Coroutine[Any, Any, T], doing: str) -> T:
    # On its own thread, since a notebook's is already running an event loop.
    pool = ThreadPoolExecutor(1)
    try:
        return pool.submit(asyncio.run, work).result()
    except Exception as error:  # rattler's errors share no base
        cause = shortened(" ".join(str(error).rpartition("Caused by:")[2].split()), 300).rstrip(".")
        step = "Check the network and the space in the cache (WORKBENCH_CACHE moves it), or pass --bin."
        raise WorkbenchError(f"Could not {doing}: {cause}. {step}") from None
    finally:
        pool.shutdown(wait=False)


def _gateway() -> Gateway:
    # One retry, so that a machine with no network hears of it in seconds.
    return Gateway(cache_dir=cache_dir() / "conda/repodata", client=Client.default_client(max_retries=1))


@cache
def _builds(package: str) -> dict[str, RepoDataRecord]:
    """For each version, oldest first, the build to install: the newest that needs no GPU."""
    query = _gateway().query(CHANNELS, [Subdir.current()], [package], recursive=False)
    records = [record for found in _wait(query, f"list {package} on conda-forge") for record in found]
    usable = [record for record in records if not any(gpu in str(record.build) for gpu in ("cuda", "rocm", "vulkan"))]
    return {str(record.version): record for record in sorted(usable, key=lambda r: (r.version, r.build_number))}


def versions(package: str) -> list[str]:
    if not (found := list(_builds(package))):
        raise WorkbenchError(f"conda-forge has no {package} for {Subdir.current()}. Pass your own with --bin.")
    return found


def installed(engine: str, package: str, version: str) -> tuple[Path, Build]:
    """The folder that holds the programs of this version, which may be `latest`."""
    if version == "latest":
        version = versions(package)[-1]

    async def create(prefix: Path, build: str) -> None:
        spec = f"{package} =={version} {build}"
        records = await solve(CHANNELS, [spec], _gateway(), virtual_packages=VirtualPackage.detect())
        megabytes = sum(record.size or 0 for record in records) >> 20
        notify(f"Installing {package} {version} from conda-forge ({megabytes} MB to download)")
        packages = cache_dir() / "conda/packages"
        await install(records, prefix, packages, execute_link_scripts=False, show_progress=sys.stderr.isatty())

    def build(prefix: Path) -> None:
        if version not in (known := versions(package)):
            newest = ", ".join(known[-5:])
            raise InputError(f"conda-forge has no {package} {version}. Its newest are {newest}; or pass --bin.")
        _wait(create(prefix, str(_builds(package)[version].build)), f"install {package} {version}")

    prefix = cached(f"engines/{engine}/{version}", build)
    return prefix / "bin", Build(version, {"source": "conda-forge", "date": _packaged_on(prefix, package, version)})


def _packaged_on(prefix: Path, package: str, version: str) -> str:
    """The day on which conda-forge built the installed package, which is seldom long after its release."""
    [record] = (prefix / "conda-meta").glob(f"{package}-{version}-*.json")
    milliseconds = json.loads(record.read_bytes())["timestamp"]
    return datetime.fromtimestamp(milliseconds / 1000, UTC).date().isoformat()
