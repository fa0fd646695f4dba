"""What every engine offers."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, TypedDict

from workbench.corpus.script import Script
from workbench.corpus.strategies import is_realistic
from workbench.errors import InputError
from workbench.trace import Json, Trace
from workbench.wire.request import Request


class EngineOptions(TypedDict, total=False):
    """The keywords that set an engine up, wherever a call takes an engine's name."""

    hub: str | Path | None
    """A folder of tokenizers and templates, as `<org>/<name>/`."""
    bin: str | Path | None
    """Your own `ollama` or `llama-server` binary."""
    template: str | Path | None
    """A Modelfile or Go template, for Ollama's template parser."""
    python: str | Path | None
    """The Python of an environment that has the engine."""
    source: str | Path | None
    """A checkout of the engine, put before the installed one."""
    tool_parser: str | None
    """The engine's name of another tool parser."""
    reasoning_parser: str | None
    """The engine's name of another reasoning parser, or "" for none."""
    inside: bool
    """Record what the parser does in each step."""


@dataclass(frozen=True)
class Settings:
    """Which build of an engine to drive, and how."""

    version: str | None = None  # "latest", or None for the newest tested
    hub: Path | None = None
    bin: Path | None = None
    template: Path | None = None
    python: Path | None = None
    source: Path | None = None
    tool_parser: str | None = None
    reasoning_parser: str | None = None
    inside: bool = False  # record what the parser does in each step


@dataclass(frozen=True)
class Build:
    """The engine that really runs. `details` go into results, so they hold no path of the user's machine."""

    version: str
    details: Json = field(default_factory=dict)
    commit: str | None = None
    name: str = ""  # the engine's, filled in by whoever describes a run

    @property
    def run_name(self) -> str:
        """`<engine>-<version>[-<label>]`, fit to be a file name whatever a results file holds."""
        parts = (self.name, self.version, self.details.get("label"))
        return re.sub(r"[^\w.+-]", "_", "-".join(str(part) for part in parts if part))[:100]


@dataclass(frozen=True)
class Replay:
    traces: dict[str, Trace]  # `nonstream` first, then one for each strategy
    config: Json  # how the parser was set up


class Engine(ABC):
    """One instance serves one thread. It starts nothing until it is asked for its build or a replay."""

    name: str
    tested: ClassVar[tuple[str, ...]] = ()  # versions, newest last
    accepts: ClassVar[tuple[str, ...]] = ()  # the settings that it heeds, besides `hub`
    multi_token: ClassVar[bool] = True  # whether one delta can carry several tokens

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        for name, value in vars(settings).items():
            if value not in (None, False) and name != "hub" and name not in self.accepts:
                raise InputError(f"The engine {self.name} takes no `{name}`. Leave it out, or choose another engine.")

    @abstractmethod
    def build(self) -> Build:
        """Install the engine if need be. Raises `WorkbenchError` if it cannot be had or driven."""

    def check_settings(self) -> None:  # noqa: B027
        """Raise `InputError` now for a setting that would otherwise fail in the middle of the work."""

    def ignores(self, request: Request) -> list[str]:
        """The request's fields that have no effect on this engine's replay. A result names them."""
        return request.beyond_tools

    def can_stream(self, strategy: str) -> bool:
        return is_realistic(strategy, self.multi_token)

    def prepare(self, scripts: Sequence[Script]) -> None:  # noqa: B027
        """A hint of the scripts to come, so that one vocabulary can serve them all."""

    @abstractmethod
    def replay(self, script: Script, strategies: Sequence[str]) -> Replay:
        """Raises `Unsupported`, or `ReplayError` after which the engine is fit for the next script."""

    def close(self) -> None:  # noqa: B027
        """Stop every process. Another thread may call this to end a replay; a later replay starts afresh."""


def chat_request(script: Script, message: str) -> Json:
    """The request that the script answers, as an application would send it."""
    request: Json = {"model": "puppet", "messages": [{"role": "user", "content": message}]}
    if script.tools:
        request["tools"] = script.tools
    if script.thinking is not None:
        request["chat_template_kwargs"] = {"enable_thinking": script.thinking, "thinking": script.thinking}
    return request
