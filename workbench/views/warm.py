"""The engines behind the widgets' buttons. All widgets share them, so running a cell again starts no second one."""

import re
from pathlib import Path
from typing import Unpack

from workbench.engines.base import Engine, EngineOptions
from workbench.engines.registry import BUILT_IN
from workbench.judge.case import Case
from workbench.runs.live import LiveEngine
from workbench.views.repro import chosen_parsers

_RELEASE_RUN = re.compile(r"\w+-(?P<version>\d+(\.\d+)*)(-messages|-responses|-ollama)?")

_started: dict[tuple[object, ...], LiveEngine] = {}
_borrowed: list[Engine] = []


def warm(spec: str | type, **options: Unpack[EngineOptions]) -> Engine:
    """The one engine with these options. Its processes end with the kernel."""
    if isinstance(spec, str) and "@" not in spec:
        tested = LiveEngine(spec).engine.tested
        spec = f"{spec}@{tested[-1]}" if tested else spec
    key = (spec, *sorted((name, value) for name, value in options.items() if value is not None))
    if key not in _started:
        _started[key] = LiveEngine(spec, **options)
    return _started[key].engine


def borrow(engine: Engine) -> Engine:
    """An engine that its owner may have closed. A replay starts it again, so only the latest is left running."""
    is_shared = any(engine is live.engine for live in _started.values())
    if not is_shared and engine not in _borrowed:
        while _borrowed:
            _borrowed.pop().close()
        _borrowed.append(engine)
    return engine


def close_all() -> None:
    for live in _started.values():
        live.close()


def spec_of(case: Case) -> str | None:
    """What installs a recorded case's engine: its release, or else the usual build of that engine."""
    name = case.engine.partition("-")[0]
    if name not in BUILT_IN:
        return None
    release = _RELEASE_RUN.fullmatch(case.engine)
    return f"{name}@{release['version']}" if release else name


def engine_of(case: Case, hub: Path | None = None) -> Engine | None:
    """The engine that replayed a case in this process, or else the nearest that can be installed."""
    if case.replayer:
        return borrow(case.replayer)
    spec = spec_of(case)
    if spec is None:
        return None
    options: EngineOptions = {"hub": hub}
    if case.api != "chat":
        options["api"] = case.api
    if spec.startswith(("vllm", "sglang")):
        parsers = chosen_parsers(case, spec.partition("@")[0])
        options["tool_parser"] = parsers.get("tool_parser")
        options["reasoning_parser"] = parsers.get("reasoning_parser")
    return warm(spec, **options)
