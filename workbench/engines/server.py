"""What Ollama and llama-server share: an unmodified binary on a private port, serving a puppet."""

import json
import re
import socket
import time
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import ClassVar

import httpx

from workbench.corpus.script import Script
from workbench.engines import binaries, conda, cue
from workbench.engines.base import Build, Engine, RawResponse, Replay, Settings
from workbench.engines.process import Process
from workbench.engines.proof import Stopped, placed_by_text, placed_like, token_trace
from workbench.engines.puppet import MARK, Needs, Puppet, spoken
from workbench.engines.reply import Event, Reply, ask, encoded
from workbench.errors import InputError, Refused, ReplayError, Unsupported
from workbench.files import writing
from workbench.formats.models import Model
from workbench.trace import NONSTREAM, Delta, Json, Step, Trace
from workbench.wire.protocols import PATHS
from workbench.wire.request import Request
from workbench.wire.translate import body_for, unsayable

PATIENCE = 30.0  # seconds of silence that make a hang, for a short script and prompt
_PLACES_TO_TRY = 8


@dataclass(frozen=True)
class Turn:
    """A request that makes the puppet say a script."""

    script: Script
    api: str
    body: Json  # with the cue
    prompt: str  # what the server makes of it


class PuppetServer(Engine):
    multi_token = False
    package: ClassVar[str]  # on conda-forge
    program: ClassVar[str]
    apis: ClassVar[tuple[str, ...]]

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        if settings.bin and settings.version:
            raise InputError(f"--bin and {self.name}@{settings.version} both choose a build. Give only one.")
        self._process: Process | None = None
        self._puppet: Puppet | None = None
        # llama-server may close a kept connection just as it is reused. Plain HTTP needs no certificates loaded.
        headers = {"Connection": "close", "Content-Type": "application/json"}
        self._http = httpx.Client(trust_env=False, timeout=PATIENCE, headers=headers, verify=False)
        self._coming: Sequence[Script] = ()
        self._template: str | None = None  # the chat template inside the puppet
        self._setup: object = None  # all that decides a prompt, besides the request
        self._last_marked: tuple[Json, str] = ({}, "")  # a body and its prompt, since neighbours share a request
        self._token_counts: dict[str, int] = {}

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
        if version == "latest":
            version = self.versions()[-1]
        prefix = conda.installed(self.name, self.package, version)
        details = {"source": "conda-forge", "date": conda.packaged_on(prefix, self.package, version)}
        return prefix / "bin" / self.program, Build(version, details)

    @property
    def binary(self) -> Path:
        return self._installed[0]

    def build(self) -> Build:
        return self._installed[1]

    def prepare(self, scripts: Sequence[Script]) -> None:
        self._coming = scripts

    def ignores(self, request: Request) -> list[str]:
        api = self._api_for(request)
        ignored = {*cue.SET_ASIDE, *unsayable(request, api), *self._ignored(request, api)}
        names = [name for name in request.beyond_tools if name in ignored]
        if any(tool.get("function", tool).get("strict") for tool in request.body.get("tools") or ()):
            names.append("strict")
        return names

    def replay(self, script: Script, strategies: Sequence[str]) -> Replay:
        api = self._api_for(script.request)
        body = body_for(script.request, api)
        config = self._configure(script.model, script.thinking) | {"endpoint": PATHS[api]}
        with self._guarded():
            turn = self._turn(script, api, body)
            whole = self._whole(turn)
            traces = {
                NONSTREAM: Trace(NONSTREAM, (Step(len(script.tokens), (whole.delta or Delta(),), whole.seconds),))
            }
            if strategies:  # however they are named, they are all one token a delta
                stream, placing = self._stream(turn, traces[NONSTREAM].parse.exception)
                traces |= {strategy: replace(stream, strategy=strategy) for strategy in strategies}
                if placing:
                    config["steps"] = placing
        return Replay(traces, config | self._chosen() | {"stop_token": script.stop.text if script.stop else None})

    def prompt(self, model: Model, request: Request) -> str:
        api = self._api_for(request)
        body = body_for(request, api)
        self._configure(model, request.thinking)
        self._check_prompt_is_real()
        with self._guarded():
            self._serve(self._needs(model, api, body))
            return self._render(api, body | {"model": self._model_name})

    def exchange(self, script: Script, path: str, body: bytes, strategy: str) -> RawResponse:
        api = next((api for api in self.apis if PATHS[api] == path.partition("?")[0]), None)
        if api is None:
            raise Unsupported(
                f"{self.program} is not asked at {path}; use {', '.join(map(PATHS.__getitem__, self.apis))}"
            )
        if not self.can_stream(strategy):
            raise Unsupported(f"{self.program} sends one token a delta, and never streams as {strategy!r} does")
        self._configure(script.model, script.thinking)
        with self._guarded():
            content = self._proven_body(script, api, body)
            self._revive()
            response = self._http.send(self._http.build_request("POST", PATHS[api], content=content), stream=True)
        return RawResponse(response.status_code, response.headers.get("content-type", ""), self._bytes_of(response))

    def _proven_body(self, script: Script, api: str, sent: bytes) -> bytes:
        """The client's body with the cue. It is tried first, so that no client gets an answer that is off script."""
        try:
            body = json.loads(sent)
        except ValueError:
            body = None
        if not isinstance(body, dict):
            self._serve(self._needs(script.model, api, {}))
            return sent  # for the server to refuse
        try:
            turn = self._turn(script, api, body)
            with suppress(Stopped):  # which is how a real model's answer would end too
                self._whole(turn)
        except Refused:
            return encoded(cue.limited(body, api, 1) | {"model": self._model_name})
        count = len(spoken(script))
        return encoded(cue.limited(turn.body, api, min(count, cue.limit_of(body) or count)))

    def _bytes_of(self, response: httpx.Response) -> Iterator[bytes]:
        with self._guarded(), closing(response):
            yield from response.iter_bytes()

    def close(self) -> None:
        if process := self._process:
            self._process = None
            process.stop()

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        """Whatever goes wrong with a server costs one replay, and the next gets a fresh one."""
        try:
            yield
        except (httpx.HTTPError, ValueError, LookupError, ReplayError) as error:
            self.close()
            if isinstance(error, httpx.TimeoutException):
                raise ReplayError(f"{self.program} hung") from None
            if isinstance(error, httpx.TransportError):
                raise ReplayError(f"{self.program} crashed or dropped the connection") from None
            if isinstance(error, ReplayError):
                raise
            raise ReplayError(f"{self.program} gave an unforeseen answer: {error!r}") from None

    def _api_for(self, request: Request) -> str:
        if self.settings.api:
            return self.settings.api
        return request.protocol if request.protocol in self.apis else "chat"

    def _turn(self, script: Script, api: str, body: Json) -> Turn:
        """Add the cue to the last text that the prompt shows, padded for the tokens that follow it there."""
        count = len(spoken(script))
        if not count:
            raise Unsupported("a server cannot be asked for no tokens at all")
        needs = replace(self._needs(script.model, api, body), tokens=spoken(script), delay=count)
        puppet = self._serve(needs)
        body = self._as_scripted(script, api, body) | {"model": self._model_name}
        for place, _ in zip(cue.places(body), range(_PLACES_TO_TRY), strict=False):
            head, found, tail = self._marked_prompt(api, cue.with_cue(body, place, MARK)).rpartition(MARK)
            if found:
                break
        else:
            self._render(api, body)  # a refusal would say more
            raise Unsupported("the prompt shows none of the request's messages, so the puppet has no cue (our gap)")
        while count + self._tokens_in(tail) > puppet.delay:
            puppet = self._serve(replace(needs, delay=count + self._tokens_in(tail)))
        text = puppet.cue(script, self._tokens_in(tail))
        return Turn(script, api, cue.limited(cue.with_cue(body, place, text), api, count), head + text + tail)

    def _marked_prompt(self, api: str, body: Json) -> str:
        asked = {"api": api, "body": encoded(body), "setup": self._setup}
        if self._last_marked[0] != asked:
            self._last_marked = asked, self._render(api, body)
        return self._last_marked[1]

    def _tokens_in(self, text: str) -> int:
        if text not in self._token_counts:
            self._token_counts[text] = self._count_tokens(text) if text else 0
        return self._token_counts[text]

    def _needs(self, model: Model, api: str, body: Json) -> Needs:
        if api not in self.apis:
            raise Unsupported(f"{self.program} has no endpoint {PATHS[api]}")
        if cue.holds_media(body):
            raise Unsupported("the request holds a picture or a sound, which the puppet cannot take (our gap)")
        return Needs(model, self._template, json.dumps(body, ensure_ascii=False), verbatim=not self._shows_prompt(api))

    def _serve(self, needs: Needs) -> Puppet:
        """A running puppet that meets the needs. A new one also meets those of the scripts to come."""
        if not (self._puppet and self._puppet.meets(needs)):
            coming = [script for script in self._coming if script.model is needs.model]
            self._puppet, self._token_counts = Puppet.for_needs(needs, coming, self._puppet), {}
            self.close()
        self._revive()
        return self._puppet

    def _revive(self) -> None:
        assert self._puppet
        self._http.timeout = httpx.Timeout(PATIENCE * (1 + self._puppet.context / 4000))
        if not (self._process and self._process.alive):
            self._start(self._puppet)

    def _start(self, puppet: Puppet) -> None:
        self.close()
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        self._http.base_url = httpx.URL(f"http://127.0.0.1:{port}")
        self._process = process = Process()
        try:
            with writing(path := process.scratch / "puppet.gguf"):
                puppet.write(path)
            self._launch(process, puppet, path, port)
        except BaseException:
            self.close()
            raise

    def _came_up(self, process: Process, path: str) -> bool:
        """Wait until `path` answers. False if the server gave up first."""
        deadline = time.monotonic() + 2 * PATIENCE
        while process.alive:
            with suppress(httpx.TransportError):
                if self._http.get(path).is_success and process.alive:
                    return True
            if time.monotonic() > deadline:
                raise ReplayError(f"{self.program} hung while starting")
            time.sleep(0.01)
        return False

    @property
    def _model_name(self) -> str:
        """The puppet goes by its model's name, from which Ollama takes some of its choices."""
        assert self._puppet
        own_name = self._puppet.model.repo.rpartition("/")[2].lower()
        return re.sub(r"[^a-z0-9.]+", "-", own_name)[:70].strip("-.") or "model"

    def _ask(self, api: str, body: Json, stream: bool) -> Reply:
        self._revive()
        return ask(self._http, api, body | {"stream": stream})

    def _refusal(self, words: str) -> Refused:
        return Refused(f"{self.program} refuses the request: {words}")

    def _stream(self, turn: Turn, whole_error: str | None) -> tuple[Trace, str | None]:
        """The streamed response by token, and how its deltas were placed if the endpoint does not tell."""
        tokens = turn.script.tokens
        if self._tells_tokens(turn.api, turn.body):
            return self._stream_by_token(turn, whole_error), None
        events = self._stream_events(turn, whole_error)
        if self._tells_tokens("chat", turn.body):
            with suppress(Unsupported):
                twin = self._turn(turn.script, "chat", body_for(turn.script.request, "chat"))
                guide = self._stream_by_token(twin, (self._whole(twin).delta or Delta()).error)
                return token_trace(placed_like(guide, events), len(tokens)), "placed as on the chat endpoint"
        return token_trace(placed_by_text(tokens, events), len(tokens)), "placed by their text"

    @abstractmethod
    def _own_build(self, binary: Path) -> Build:
        """What the user's binary says that it is."""

    @abstractmethod
    def _ignored(self, request: Request, api: str) -> list[str]:
        """The request's fields that the server's endpoint takes and does nothing with."""

    @abstractmethod
    def _configure(self, model: Model, thinking: bool | None) -> Json:
        """Choose the parser, `_template` and `_setup` for the model, and say what was chosen."""

    def _chosen(self) -> Json:
        """What the running server turned out to choose."""
        return {}

    def _check_prompt_is_real(self) -> None:
        """Raise `Unsupported` if the configured server would make another prompt than a user's does."""

    @abstractmethod
    def _launch(self, process: Process, puppet: Puppet, gguf: Path, port: int) -> None:
        """Return once the server is ready for requests."""

    @abstractmethod
    def _as_scripted(self, script: Script, api: str, body: Json) -> Json:
        """The body with the thinking switch that the script was written for, in the server's own dialect."""

    @abstractmethod
    def _shows_prompt(self, api: str) -> bool:
        """Whether the endpoint can be asked for its prompt. Otherwise that is read back after one token."""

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


def logprobs(chunk: Json) -> list[Json]:
    """Those of a chunk or a response, in Chat Completions or Ollama's own protocol."""
    if chunk.get("choices"):
        return (chunk["choices"][0].get("logprobs") or {}).get("content") or []
    return chunk.get("logprobs") or []
