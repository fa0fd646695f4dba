"""How Ollama and llama-server replay a script.

The server runs unmodified on a scripted model, which is tiny and repeats the tokens that an injected prompt names.
`replay` injects that prompt into the request and sends it without and with streaming. The server's own record of what
it generated must then equal the script. Everything between those tokens and the response is the server's code.
"""

import json
from abc import abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import ClassVar, Self

from workbench.corpus.script import Script
from workbench.engines.base import Build, Engine, Replay, Settings, check_is_text, spoken
from workbench.engines.process import Process
from workbench.engines.server import binaries, conda, injection
from workbench.engines.server.host import ServerHost
from workbench.engines.server.proof import placed_by_text, placed_like, token_trace
from workbench.engines.server.reply import Event, Reply, ask, encoded
from workbench.engines.server.scripted_model import MARK, Needs, ScriptedModel, gguf_stops
from workbench.errors import InputError, Refused, Unsupported
from workbench.formats.models import Model
from workbench.trace import NONSTREAM, Delta, Json, Step, Trace
from workbench.wire.protocols import PATHS
from workbench.wire.request import Request
from workbench.wire.translate import QUESTION, body_for, unsayable

_PLACES_TO_TRY = 8
LONGEST_REQUEST = 4_000_000


@dataclass(frozen=True)
class Turn:
    """A request that makes the scripted model say a script."""

    script: Script
    api: str
    body: Json  # with the injected prompt
    prompt: str  # what the server makes of it

    @property
    def request(self) -> Request:
        return Request(self.body, self.api)


class ServerEngine(Engine):
    package: ClassVar[str]  # on conda-forge
    program: ClassVar[str]
    multi_token = False

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        if settings.bin and settings.version:
            raise InputError(f"--bin and {self.name}@{settings.version} both choose a build. Give only one.")
        self._host = ServerHost(self.program)
        self._template: str | None = None  # the chat template inside the scripted model
        self._setup: object = None  # all that decides a prompt, besides the request
        self._last_marked: tuple[Json, str] = ({}, "")  # a body and its prompt, since neighbours share a request
        self._is_prompt_only = False

    def replay(self, script: Script, strategies: Sequence[str]) -> Replay:
        script, api = as_a_gguf_ends(script), self.api_for(script.request)
        body = body_for(script.request, api)
        config = self._configure(script.model, script.thinking, any_prompt=not script.request.messages)
        config["endpoint"] = PATHS[api]
        with self._host.guarded():
            turn = self._turn(script, api, body)
            if injection.is_long(body):
                config["abridged"] = True
            if self._template:
                _check_same_start(turn)
            with suppress(Unsupported):
                self._check_prompt_is_real()
                config |= {"hides_tools": True} if script.request.hides_tools_in(turn.prompt) else {}
            whole = self._whole(turn)
            answer = whole.delta or Delta()
            traces = {NONSTREAM: Trace(NONSTREAM, (Step(len(script.tokens), (answer,), whole.seconds),))}
            if strategies:  # however they are named, they are all one token a delta
                stream, placing = self._stream(turn, answer.error)
                traces |= {strategy: replace(stream, strategy=strategy) for strategy in strategies}
                if placing:
                    config["steps"] = placing
        return Replay(traces, config | self._chosen() | {"stop_token": script.stop.text if script.stop else None})

    def _turn(self, script: Script, api: str, body: Json) -> Turn:
        """Inject the script after the last text that the prompt shows, padded for the tokens that follow it there."""
        count = len(spoken(script))
        if not count:
            raise Unsupported("a server cannot be asked for an output of no tokens")
        if injection.is_long(body):
            self._for_prompts.check_takes(script, api, body)
            body = injection.abridged(body)
        needs = replace(self._needs(script.model, api, body), tokens=spoken(script), delay=count)
        scripted = self._serve(needs)
        body = self._as_scripted(script, api, body) | {"model": self._model_name}
        for place in islice(injection.places(body), _PLACES_TO_TRY):
            head, found, tail = self._marked_prompt(api, injection.injected(body, place, MARK)).rpartition(MARK)
            if found:
                break
        else:
            self._render(api, body)  # a refusal would say more
            raise Unsupported("the prompt shows none of the request's messages, so no output can be injected")
        while count + self._tokens_in(tail, scripted) > scripted.delay:
            scripted = self._serve(replace(needs, delay=count + self._tokens_in(tail, scripted)))
        text = scripted.injected_prompt(script, self._tokens_in(tail, scripted))
        body = injection.limited(injection.injected(body, place, text), api, count)
        return Turn(script, api, body, head + text + tail)

    def _stream(self, turn: Turn, whole_error: str | None) -> tuple[Trace, str | None]:
        """The streamed response by token, and how its deltas were placed if the endpoint does not tell."""
        tokens = turn.script.tokens
        if self._tells_tokens(turn.api, turn.body):
            return self._stream_by_token(turn, whole_error), None
        events = self._stream_events(turn, whole_error)
        if self._tells_tokens("chat", turn.body):
            with suppress(Unsupported):
                on_chat = self._turn(turn.script, "chat", body_for(turn.script.request, "chat"))
                guide = self._stream_by_token(on_chat, (self._whole(on_chat).delta or Delta()).error)
                return token_trace(placed_like(guide, events), len(tokens)), "placed as on the chat endpoint"
        return token_trace(placed_by_text(tokens, events), len(tokens)), "placed by their text"

    def _marked_prompt(self, api: str, body: Json) -> str:
        shown = {name: value for name, value in body.items() if name != "parallel_tool_calls"}
        asked = {"api": api, "body": encoded(shown), "setup": self._setup}
        if self._last_marked[0] != asked:
            self._last_marked = asked, self._render(api, body)
        return self._last_marked[1]

    def _tokens_in(self, text: str, scripted: ScriptedModel) -> int:
        if text not in scripted.token_counts:
            scripted.token_counts[text] = self._count_tokens(text) if text else 0
        return scripted.token_counts[text]

    def _needs(self, model: Model, api: str, body: Json) -> Needs:
        if api not in self.apis:
            raise Unsupported(f"{self.program} has no endpoint {PATHS[api]}")
        check_is_text(body)
        text = json.dumps(body, ensure_ascii=False)
        if len(text) > LONGEST_REQUEST:
            raise Unsupported(f"the request has over {LONGEST_REQUEST:,} characters, which is a limit of the workbench")
        return Needs(
            model, self._template, text, verbatim=not self._shows_prompt(api), prompt_only=self._is_prompt_only
        )

    def _ask(self, api: str, body: Json, stream: bool) -> Reply:
        self._revive()
        return ask(self._host.http, api, body | {"stream": stream})

    def _refusal(self, words: str) -> Refused:
        return Refused(f"{self.program} refuses the request: {words}")

    def _serve(self, needs: Needs) -> ScriptedModel:
        self._host.meet(needs)
        self._revive()
        return self._host.scripted

    def _revive(self) -> None:
        self._host.keep_running(self._launch)

    # Besides a replay

    def ignores(self, request: Request) -> list[str]:
        api = self.api_for(request)
        ignored = {*injection.SET_ASIDE, *unsayable(request, api), *self._ignored(request, api)}
        names = [name for name in request.beyond_tools if name in ignored]
        if injection.has_strict_tool(request.body):  # neither server reads it
            names.append("strict")
        return names

    def prompt(self, model: Model, request: Request) -> str:
        api = self.api_for(request)
        return self._prompt(model, request.thinking, api, body_for(request, api))

    def prompt_before(self, script: Script) -> str:
        api = self.api_for(script.request)
        body = self._as_scripted(script, api, body_for(script.request, api))
        return self._prompt(script.model, script.thinking, api, body)

    def _prompt(self, model: Model, thinking: bool | None, api: str, body: Json) -> str:
        if injection.is_long(body) and self._tells_prompt_as_text(api) and not self._is_prompt_only:
            return self._for_prompts._prompt(model, thinking, api, body)
        self._configure(model, thinking)
        self._check_prompt_is_real()
        with self._host.guarded():
            self._serve(self._needs(model, api, body))
            body = body | {"model": self._model_name}
            if body.get("messages") == [{"role": "user", "content": QUESTION}]:  # which a replay has just had marked
                marked = injection.injected(body, ("messages", 0, "content"), MARK)
                return self._marked_prompt(api, marked).replace(f" {MARK}", "")
            return self._render(api, body)

    @cached_property
    def _for_prompts(self) -> Self:
        """A second server, for requests that would take the scripted model too long to read."""
        other = type(self)(self.settings)
        other._is_prompt_only = True
        return other

    def check_takes(self, script: Script, api: str, body: Json) -> None:
        """Raise `Refused` if the server makes no prompt of the whole request."""
        self._configure(script.model, script.thinking)
        with self._host.guarded():
            self._serve(self._needs(script.model, api, body))
            free = {name: value for name, value in body.items() if name != "tool_choice"}  # it cannot obey a grammar
            self._render(api, self._as_scripted(script, api, free) | {"model": self._model_name})

    @property
    def _model_name(self) -> str:
        return self._host.model_name

    @classmethod
    def versions(cls) -> list[str]:
        return conda.versions(cls.package)

    @cached_property
    def _installed(self) -> tuple[Path, Build]:
        binary, version = self.settings.bin, self.settings.version or self.tested[-1]
        if version == binaries.SYSTEM:
            binary = binaries.system_binary(self.name, self.program)
        if binary:
            return binary, binaries.as_own_build(binary, self._own_build(binary))
        folder, build = conda.installed(self.name, self.package, version)
        return folder / self.program, build

    @property
    def binary(self) -> Path:
        return self._installed[0]

    def build(self) -> Build:
        return self._installed[1]

    def prepare(self, scripts: Sequence[Script]) -> None:
        self._host.coming = list(map(as_a_gguf_ends, scripts))

    def close(self) -> None:
        self._host.close()
        if "_for_prompts" in vars(self):
            self._for_prompts.close()

    # What each server does in its own way

    @abstractmethod
    def _own_build(self, binary: Path) -> Build:
        """What the user's binary says that it is."""

    @abstractmethod
    def _launch(self, process: Process, gguf: Path, port: int) -> None:
        """Return once the server is ready for requests."""

    @abstractmethod
    def _ignored(self, request: Request, api: str) -> list[str]:
        """The request's fields that the server's endpoint takes and does nothing with."""

    @abstractmethod
    def _configure(self, model: Model, thinking: bool | None, any_prompt: bool = False) -> Json:
        """Choose the parser, `_template` and `_setup` for the model, and say what was chosen.

        With `any_prompt`, there is no conversation to refuse, so a prompt that the parser never sees may be cut short.
        """

    def _chosen(self) -> Json:
        """What the running server turned out to choose."""
        return {}

    def _check_prompt_is_real(self) -> None:
        """Raise `Unsupported` if the configured server would make another prompt than a user's does."""

    @abstractmethod
    def _as_scripted(self, script: Script, api: str, body: Json) -> Json:
        """The body with the thinking switch that the script was written for, in the server's own dialect."""

    @abstractmethod
    def _shows_prompt(self, api: str) -> bool:
        """Whether the endpoint can be asked for its prompt. Otherwise that is read back after one token."""

    def _tells_prompt_as_text(self, api: str) -> bool:
        """And not by its tokens, of which a prompt-only model has too few."""
        return self._shows_prompt(api)

    @abstractmethod
    def _render(self, api: str, body: Json) -> str:
        """The prompt that the server makes of the request. Raises `Refused`."""

    @abstractmethod
    def _count_tokens(self, text: str) -> int: ...

    @abstractmethod
    def _whole(self, turn: Turn) -> Event:
        """The response without streaming, proven to be on script."""

    @abstractmethod
    def _tells_tokens(self, api: str, body: Json) -> bool:
        """Whether the endpoint's stream can say which token each delta follows."""

    @abstractmethod
    def _stream_by_token(self, turn: Turn, whole_error: str | None) -> Trace:
        """The stream of such an endpoint, proven to be on script."""

    @abstractmethod
    def _stream_events(self, turn: Turn, whole_error: str | None) -> list[Event]:
        """The stream of any other, which ends in a finish reason or an error."""


def as_a_gguf_ends(script: Script) -> Script:
    """Where a call's last marker is no stop of the GGUF, the model says it and then ends its turn."""
    model, stop = script.model, script.stop
    if stop is None or stop.text not in model.closing_stops or stop.text in gguf_stops(model):
        return script
    return replace(script, tokens=(*script.tokens, stop), stop=model.token(model.stops[0]))


def _check_same_start(turn: Turn) -> None:
    """A template's own switch for thinking may not get through a server, and a model would then write otherwise."""
    opener = (turn.script.model.format.reasoning_open or "").strip()
    expected = turn.script.generation_prompt.rstrip().endswith(opener)
    if opener and turn.prompt.rstrip().endswith(opener) != expected:
        state = "does not open the reasoning in which this output starts" if expected else "opens the reasoning"
        raise Unsupported(f"the server's prompt {state}, so a model would write another output there")
