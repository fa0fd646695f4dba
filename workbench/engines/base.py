"""What every engine offers."""

import re
import shlex
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, TypedDict

from workbench.corpus.script import Script
from workbench.corpus.strategies import is_realistic
from workbench.engines.build import Build as Build
from workbench.errors import InputError, Unsupported
from workbench.formats.models import Model
from workbench.redact import masked_flags, without_keys_of
from workbench.trace import Json, Token, Trace
from workbench.wire.protocols import PATHS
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
    parser: str | Path | None
    """A folder that `make-parser` wrote, to run vLLM or SGLang with."""
    inside: bool
    """Record what the parser does in each step."""
    api: str | None
    """The endpoint to go through: chat, messages, responses or ollama. The default is the request's own."""
    engine_args: Sequence[str] | None
    """The server's own flags, such as `["--reasoning-format none"]`. Each is split as a shell would."""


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
    parser: Path | None = None  # the folder of a made parser
    inside: bool = False  # record what the parser does in each step
    api: str | None = None  # None for the request's own protocol
    engine_args: Sequence[str] = ()  # as the user gave them

    def __post_init__(self) -> None:
        if self.api is not None and self.api not in PATHS:
            raise InputError(f"There is no API {self.api!r}. Use one of {', '.join(PATHS)}.")

    @property
    def flags(self) -> list[str]:
        """`engine_args` as the words of a command line."""
        given = [self.engine_args] if isinstance(self.engine_args, str) else self.engine_args
        try:
            return [word for argument in given for word in shlex.split(argument)]
        except ValueError as error:
            raise InputError(f"--engine-arg cannot be split into words: {error}. Quote it as for a shell.") from None

    def masked(self, text: str) -> str:
        """An engine's words, which may quote its flags."""
        return without_keys_of(self.flags, text)

    @property
    def details(self) -> Json:
        """What a run records of the endpoint and the flags."""
        details: Json = {}
        if self.api not in (None, "chat"):
            details["api"] = self.api
        if self.flags:
            details["engine_args"] = fit_to_share(self.flags)
        return details


def fit_to_share(flags: Sequence[str]) -> list[str]:
    """The flags without keys or templates, and with each path cut to its last part."""
    shared = []
    for word in masked_flags(flags):
        name, equals, value = word.rpartition("=")
        if re.search(r"\{%|\{\{", word):
            word = f"{word.partition('=')[0]}=TEMPLATE" if word.startswith("--") else "TEMPLATE"
        elif value.startswith(("/", "~")):
            word = name + equals + Path(value).name
        shared.append(word)
    return shared


def check_is_text(body: Json) -> None:
    if Request(body).has_media:
        raise Unsupported("the request holds a picture, a sound or a file, and the workbench replays only text")


def spoken(script: Script) -> list[Token]:
    """All that the model generates, which ends in its stop token unless the output was cut short."""
    return [*script.tokens, script.stop] if script.stop else list(script.tokens)


@dataclass(frozen=True)
class Replay:
    traces: dict[str, Trace]  # `nonstream` first, then one for each strategy
    config: Json  # how the parser was set up


@dataclass(frozen=True)
class RawResponse:
    """An HTTP response as the engine sends it. `chunks` yields its bytes as they are produced."""

    status: int
    content_type: str
    chunks: Iterator[bytes]


class Engine(ABC):
    """One instance serves one thread. It starts nothing until it is asked for its build or a replay."""

    name: str
    tested: ClassVar[tuple[str, ...]] = ()  # versions, newest last
    accepts: ClassVar[tuple[str, ...]] = ()  # the settings that it heeds, besides `hub`
    apis: ClassVar[tuple[str, ...]] = ("chat",)  # its endpoints
    multi_token: ClassVar[bool] = True  # whether one delta can carry several tokens

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        for name, value in vars(settings).items():
            if value not in (None, False, (), []) and name != "hub" and name not in self.accepts:
                raise InputError(f"The engine {self.name} takes no `{name}`. Leave it out, or choose another engine.")

    @abstractmethod
    def build(self) -> Build:
        """Install the engine if need be. Raises `WorkbenchError` if it cannot be had or driven."""

    def check_settings(self) -> None:  # noqa: B027
        """Raise `InputError` now for a setting that would otherwise fail in the middle of the work."""

    def api_for(self, request: Request) -> str:
        """The endpoint that a replay of the request goes through. A protocol that the engine lacks goes as `chat`."""
        return self.settings.api or (request.protocol if request.protocol in self.apis else "chat")

    def ignores(self, request: Request) -> list[str]:
        """The request's fields that have no effect on this engine's replay. A result names them."""
        return request.beyond_tools

    def can_stream(self, strategy: str) -> bool:
        return is_realistic(strategy, self.multi_token)

    def prepare(self, scripts: Sequence[Script]) -> None:  # noqa: B027
        """A hint of the scripts to come, so that one vocabulary can serve them all."""

    @abstractmethod
    def replay(self, script: Script, strategies: Sequence[str]) -> Replay:
        """Send the script's request, whole, and have the model say the script.

        Raises `Refused`, `Blocked` or another `Unsupported`, or `ReplayError` after which the engine is fit for the
        next script.
        """

    def prompt(self, model: Model, request: Request) -> str:
        """The prompt that the engine's own code makes of the request. Raises `Refused` or another `Unsupported`."""
        raise Unsupported(f"{self.name} makes no prompt")

    def prompt_before(self, script: Script) -> str:
        """The prompt that a replay of the script answers, with that replay's flags and thinking switch."""
        return self.prompt(script.model, script.request)

    def exchange(self, script: Script, path: str, body: bytes, strategy: str) -> RawResponse:
        """Send a client's own request to the engine's own endpoint, and have the model say the script.

        An error that the engine answers with is a response like any other. Read or close `chunks` before the next call.
        """
        raise Unsupported(f"{self.name} has no endpoints")

    def close(self) -> None:  # noqa: B027
        """Stop every process. Another thread may call this to end a replay; a later replay starts afresh."""
