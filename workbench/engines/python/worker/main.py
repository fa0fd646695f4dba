"""A worker's life: import the engine, then do one job after another."""

import asyncio
import gc
import importlib.machinery
import importlib.metadata
import importlib.util
import json
import socket
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import cast

from .driver import Driver
from .faults import BadFlags, BadParser, caught, explain, watch_engine
from .jobs import Jobs
from .protocol import Done, Found, Hello, Json
from .stubs import is_stub, pin_randomness


def main(descriptor: int) -> None:
    channel = socket.socket(fileno=descriptor)
    channel.set_inheritable(False)
    lines = channel.makefile("rb")

    def send(message: Mapping[str, object]) -> None:
        channel.sendall(json.dumps(message).encode() + b"\n")

    hello: Hello = json.loads(lines.readline())
    try:
        driver, found = _import_engine(hello)
    except BadFlags as error:
        send(Done(done=True, bad_flags=str(error)))
        return
    except BadParser as error:
        send(Done(done=True, bad_parser=str(error)))
        return
    except Exception as error:
        send(Done(done=True, fault=explain(error)))
        return
    asyncio.set_event_loop(asyncio.new_event_loop())
    send(found)
    send(Done(done=True))
    jobs = Jobs(driver, send)
    for line in lines:
        send({"done": True, **jobs.do(json.loads(line))})


def _import_engine(hello: Hello) -> tuple[Driver, Found]:
    name = hello["engine"]
    # Importing makes millions of objects and hardly any garbage. On the fixtures of glm and qwen3-xml, sparing the
    # collector takes a worker's CPU time from 8.4 s to 7.3 s in vLLM and from 6.5 s to 5.8 s in SGLang (medians of 3).
    gc.disable()
    if sys.pycache_prefix:
        # Python trusts bytecode if the size and the second match, and so would miss a quick edit.
        importlib.machinery.SourceFileLoader.path_stats = _exact_stats  # type: ignore[method-assign]
    installed = importlib.util.find_spec(name)
    if not installed or not installed.origin:
        raise ModuleNotFoundError(f"{name} is not installed there")
    package = Path(installed.origin).parent
    if hello["source"]:
        sys.meta_path.insert(0, _InFront(name, Path(hello["source"]), package))
        package = Path(hello["source"])
    sys.path.append(hello["extras"])
    watch_engine(package)
    pin_randomness()
    driver = cast(Driver, importlib.import_module(f"...{name}.driver", __package__))
    if made := hello["made_parser"]:
        _load_made_parser(driver, made)
    driver.accept_flags(hello["flags"])
    torch = sys.modules.get("torch")
    found = Found(
        version=importlib.metadata.version(name),
        package=str(package),
        torch="stand-in" if torch is None or is_stub(torch) else str(torch.__version__),
        parsers=driver.parser_names(),
        fields=driver.request_fields(),
    )
    gc.freeze()
    gc.set_threshold(50_000)
    gc.enable()
    return driver, found


def _load_made_parser(driver: Driver, name: str) -> None:
    """An engine only logs why a plugin did not load, and a plugin may stop the server."""
    caught.clear()
    try:
        driver.load_plugin(name)
    except (SystemExit, Exception) as error:
        caught.append(error)
    if not all(name in names for names in driver.parser_names().values()):
        raise BadParser(explain(caught[-1]) if caught else "it registers no parsers")
    driver.PARSER_FILES += f"|{name}/"


def _exact_stats(self: object, path: str) -> Json:
    stats = Path(path).stat()
    return {"mtime": stats.st_mtime_ns, "size": stats.st_size}


class _InFront:
    """Finds the engine in a checkout. What only a build makes, such as its version file, comes from the install."""

    def __init__(self, name: str, *folders: Path) -> None:
        where = list(map(str, folders))
        self._spec = importlib.util.spec_from_file_location(
            name, folders[0] / "__init__.py", submodule_search_locations=where
        )

    def find_spec(self, name: str, *_: object) -> importlib.machinery.ModuleSpec | None:
        return self._spec if self._spec and name == self._spec.name else None
