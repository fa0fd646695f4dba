"""The engine on which to replay a case again. All widgets share these, so running a cell again starts no second one."""

import re
import shlex
from pathlib import Path
from typing import Unpack

from msgspec import UNSET

from workbench.engines.base import Engine, EngineOptions
from workbench.engines.build import Build
from workbench.engines.registry import BUILT_IN
from workbench.errors import InputError
from workbench.judge.case import Case
from workbench.runs.live import LiveEngine
from workbench.runs.replay import engine_behind
from workbench.text import brief

# A results file may be a stranger's, and its paths are cut short. So only these flags are taken from one.
_ABOUT_PARSING = re.compile(
    r"(-\d+|--(no-)?(reasoning-(format|budget|parser)|tool-call-parser|enable-auto-tool-choice|jinja|special"
    r"|(default-)?chat-template-kwargs|chat-template-content-format|stream-interval|tool-strict-level"
    r"|skip-chat-parsing|reasoning))(=|$)"
)
_started: dict[object, LiveEngine] = {}
_borrowed: list[Engine] = []


def warm(spec: str | type, **options: Unpack[EngineOptions]) -> Engine:
    """The one engine with these options. Its processes end with the kernel."""
    if isinstance(spec, str) and "@" not in spec:
        tested = LiveEngine(spec).engine.tested
        spec = f"{spec}@{tested[-1]}" if tested else spec
    key = spec, repr(sorted((name, value) for name, value in options.items() if value is not None))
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


def spec_of(build: Build) -> str | None:
    """What installs a build: its release, or else the usual build of that engine. None if the engine is not ours."""
    if build.name not in BUILT_IN:
        return None
    return f"{build.name}@{build.version}" if build.is_installable else build.name


def options_of(build: Build, case: Case | None = None) -> EngineOptions:
    """The options that a run was made with, and the parsers of a case where they are not its model's usual ones."""
    options = EngineOptions(api=build.api, engine_args=[shlex.join(build.flags)] if build.flags else None)
    if build.made_parser:
        return options | EngineOptions(parser="PARSER_DIR")  # a run holds no path
    usual = case.fixture.model.engines.get(build.name, {}) if case and case.fixture else {}
    if case and case.setup.tool_parser not in (UNSET, usual.get("tool")):
        options["tool_parser"] = case.setup.tool_parser or ""
    if case and case.setup.reasoning_parser not in (UNSET, usual.get("reasoning")):
        options["reasoning_parser"] = case.setup.reasoning_parser or ""
    return options


def can_replay(case: Case) -> bool:
    return bool(engine_behind(case.build) or (spec_of(case.build) and not case.build.made_parser))


def engine_of(case: Case, hub: Path | None = None) -> Engine:
    """The engine that replayed a case in this process, or else the nearest that can be installed."""
    if engine := engine_behind(case.build):
        return borrow(engine)
    if case.build.made_parser:
        raise InputError(f"{case.engine} ran with a made parser. Replay the case with `wb.explain` and its `parser`.")
    if unsafe := [word for word in case.build.flags if word.startswith("-") and not _ABOUT_PARSING.match(word)]:
        raise InputError(
            f"{case.engine} ran with {brief(unsafe[0])}, which may name a file or load code, so a saved run cannot "
            "pass it. Replay the case with `wb.explain` and your own `engine_args`, and use that case."
        )
    if spec := spec_of(case.build):
        return warm(spec, **options_of(case.build, case) | EngineOptions(hub=hub))
    raise InputError(f"{case.engine} cannot be started from here. Replay the case on it with `wb.explain`.")
