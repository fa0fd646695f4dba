"""How an engine that is a Python package replays a script.

The engine's own HTTP application runs in a worker process, where the script's token ids take the place of the model.
`replay_with` sends the worker a job, and reads a trace from the bytes that the application sent after each chunk.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain, pairwise
from pathlib import Path
from typing import ClassVar, Literal, cast

from workbench.corpus.script import Script
from workbench.corpus.strategies import chunk_ends, is_realistic
from workbench.engines.base import Build, Engine, RawResponse, Replay, Settings, spoken
from workbench.engines.python.bodies import PLAIN_REQUEST, UNANSWERABLE, exchange_body, replay_body
from workbench.engines.python.choice import ParserChoice
from workbench.engines.python.harmony import provide_harmony_vocabulary, spell_for_harmony
from workbench.engines.python.host import WorkerHost
from workbench.engines.python.install import Distribution, release_day, source_commit, source_hash
from workbench.engines.python.model_directory import (
    FALLBACK_MARK,
    ModelDirectory,
    config_files,
    fallback_template,
    markers_of,
)
from workbench.engines.python.parsers import NoParser, Parsers
from workbench.engines.python.recorded import read_trace, refusal_words
from workbench.engines.python.smoke import Replayer, smoke_test
from workbench.engines.python.stub_tokenizer import Spelling, StubTekken, StubTokenizer
from workbench.engines.python.worker.protocol import Ask, Job, Recorded, Serving, TestJob, TestOutcome
from workbench.errors import Blocked, InputError, Refused, ReplayError, Unsupported
from workbench.formats.models import Model
from workbench.models.templates import find_template, templates_of
from workbench.trace import NONSTREAM, Json, Token
from workbench.wire.protocols import PATHS
from workbench.wire.request import Request
from workbench.wire.translate import body_for, unsayable

_ANY_PARSER = Parsers("pythonic")  # a server takes tools only with some parser, and this one needs no marker


class PythonEngine(Engine):
    distribution: ClassVar[Distribution]
    accepts: ClassVar[tuple[str, ...]] = (
        *("version", "python", "source", "inside", "api"),
        *("tool_parser", "reasoning_parser", "parser", "engine_args"),
    )
    apis: ClassVar[tuple[str, ...]] = ("chat", "messages", "responses")
    remedies: ClassVar[tuple[tuple[str, ...], ...]] = ()  # flags that may lift a block
    has_grammars: ClassVar[bool] = False
    detects_parsers: ClassVar[bool] = False  # whether it takes `auto` for a parser's name

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._host = WorkerHost(self.distribution, settings)
        self.choice = ParserChoice(self._host, settings)
        if settings.api and settings.api not in self.apis:
            raise InputError(f"{self.name} has no {settings.api} endpoint for tools. Use {' or '.join(self.apis)}.")
        self._directories: dict[object, ModelDirectory] = {}
        self.best_fit: Callable[[Model], Parsers] | None = None  # for a model that nobody has chosen parsers for

    def replay(self, script: Script, strategies: Sequence[str]) -> Replay:
        return self.replay_with(script, strategies, self.parsers_for(script))

    def replay_with(self, script: Script, strategies: Sequence[str], parsers: Parsers) -> Replay:
        """Replay with these parsers, whatever the settings say. The worker and the model stay loaded."""
        _check_sayable(script)
        strategies = [NONSTREAM, *strategies]
        responses, config = self._ask_as_scripted("replay", script, parsers, strategies)
        traces, api = {}, self.api_for(script.request)
        for strategy, recorded in zip(strategies, responses, strict=True):
            ends = [min(end, len(script.tokens)) for end in self._ends(strategy, script)]
            traces[strategy] = read_trace(recorded, api, strategy, ends)
        config = parsers.describe(self.choice.known(script.model)) | self._directory(script).config | config
        if name := self.choice.documented_template(script.model):
            template = templates_of("vllm").get(name)
            config |= {"template": template.describe() | {"file": name}} if template else {"documented": False}
        return Replay(traces, config)

    def _ask_as_scripted(
        self, kind: Literal["replay", "prompt"], script: Script, parsers: Parsers, strategies: list[str]
    ) -> tuple[list[Recorded], Json]:
        """With thinking set as the script's output assumes."""
        body = self._body(script)
        try:
            responses, config = self._ask(kind, script, parsers, body, strategies)
        except Refused:
            if not self._switch_is_needless(script):
                raise
            body = {name: value for name, value in body.items() if name not in ("thinking", "reasoning")}
            responses, config = self._ask(kind, script, parsers, body, strategies)
        if _thinks_otherwise(responses[0]["prompt"], script) and self._takes_template_arguments(script):
            # The output answers a prompt with thinking set as the request says, so the replay needs that prompt.
            switches = script.model.history.switches(script.thinking)
            body["chat_template_kwargs"] = (body.get("chat_template_kwargs") or {}) | switches
            responses, config = self._ask(kind, script, parsers, body, strategies)
            config["thinking"] = "set by template arguments, as the request's own switch has no effect"
        if _thinks_otherwise(responses[0]["prompt"], script):
            wanted = "on" if script.thinking else "off"
            raise Unsupported(f"this endpoint of {self.name} does not turn thinking {wanted}, which the output assumes")
        return responses, config

    def _switch_is_needless(self, script: Script) -> bool:
        """Whether the body's thinking switch comes from our translation, and only asks for the model's default."""
        is_translated = self.api_for(script.request) != script.request.protocol
        is_usual = script.generation_prompt == script.model.generation_prompt(None)
        return is_translated and is_usual and script.thinking is not None

    def _body(self, script: Script) -> Json:
        return replay_body(script.request, self.api_for(script.request), self._takes_template_arguments(script))

    def _takes_template_arguments(self, script: Script) -> bool:
        if isinstance(self._directory(script).tokenizer, StubTekken):  # which has no template
            return False
        return "chat_template_kwargs" in self._host.found["fields"][self.api_for(script.request)]

    def _ask(
        self, kind: Literal["replay", "prompt"], script: Script, parsers: Parsers, body: Json, strategies: list[str]
    ) -> tuple[list[Recorded], Json]:
        """A response for each strategy, and how the server was set up. Raises if the engine turns the request down."""
        path = PATHS[self.api_for(script.request)]
        whole, streamed = (json.dumps(body | {"stream": stream}) for stream in (False, True))
        asks = [(path, whole if strategy == NONSTREAM else streamed, strategy) for strategy in strategies]
        responses, config = self._run(self._job(kind, script, parsers, asks), script)
        if responses[0]["steps"]:
            return responses, config
        words = refusal_words(responses[0])
        plain = replay_body(PLAIN_REQUEST, self.api_for(script.request), takes_template_arguments=True)
        silent = replace(script, tokens=(), stop=silent_script(script.model, PLAIN_REQUEST).stop)
        (control,), _ = self._run(self._job("prompt", silent, parsers, [(path, json.dumps(plain), NONSTREAM)]), silent)
        if control["steps"]:
            raise Refused(f"{self.name} refuses the request: {words}")
        raise Unsupported(f"{self.name} serves no request with tools for this model as it was set up: {words}")

    def _job(
        self,
        kind: Literal["replay", "exchange", "prompt", "choose"],
        script: Script,
        parsers: Parsers,
        asks: Sequence[tuple[str, str, str]] = (),
    ) -> Job:
        """Each ask is a path, a body and a strategy."""
        self._provide(parsers)
        directory = self._directory(script)
        if self._uses_harmony(script.model, self.api_for(script.request)):
            if parsers.choice == "made parser":
                raise Unsupported(f"{self.name} reads Harmony with its own code here, and never asks a plugin")
            provide_harmony_vocabulary(self._host.python())
            spelling = spell_for_harmony(directory.tokenizer, spoken(script))
        else:
            spelling = directory.tokenizer.spell(spoken(script))
        # A prompt is held against the model's own template, so it is made with that one.
        flags = parsers.flags if kind in ("prompt", "choose") else self.choice.flags_for(script.model, parsers)
        serving = Serving(
            folder=str(directory.write(self._host.connect().process.scratch)),
            model_type=script.model.model_type,
            tool_parser=parsers.tool,
            reasoning_parser=parsers.reasoning,
            flags=[*flags, *self.choice.own_flags],
        )
        return Job(
            kind=kind,
            serving=serving,
            vocabulary=spelling.vocabulary,
            asks=[Ask(path=path, body=body, chunks=self._cut(spelling, name, script)) for path, body, name in asks],
            stops=script.stop is not None,
            spellings=[] if kind == "prompt" else directory.spellings(script),
            inside=self.settings.inside and kind == "replay",
        )

    def _cut(self, spelling: Spelling, strategy: str, script: Script) -> list[list[int]]:
        return [list(chain(*spelling.ids[start:end])) for start, end in pairwise([0, *self._ends(strategy, script)])]

    def _run(self, job: Job, script: Script) -> tuple[list[Recorded], Json]:
        *responses, done = self._host.answers(job)
        self._check(done, script)
        return cast(list[Recorded], responses), done["config"]

    def _check(self, done: Json, script: Script) -> None:
        if "blocked" in done:
            place = done["blocked"]
            token = spoken(script)[place].text
            raise Blocked(f"{self.name}'s grammar forbids this output (token {place}, {token!r})", place)
        if "unsupported" in done:
            raise Unsupported(self._host.quoted(done["unsupported"]))
        if "fault" in done:
            raise ReplayError(self._host.quoted(done["fault"]))

    def _directory(self, script: Script) -> ModelDirectory:
        markers = markers_of(script)
        key = script.model, script.thinking, script.generation_prompt, script.stop, tuple(markers)
        if key not in self._directories:
            self._directories[key] = self._new_directory(script, self._new_tokenizer(script, markers))
        return self._directories[key]

    def _ends(self, strategy: str, script: Script) -> list[int]:
        """Where deltas hold many tokens, the stop token comes with the last of them. The length limit adds none."""
        if strategy == NONSTREAM:
            return [len(spoken(script))]
        ends = list(chunk_ends(strategy, script.tokens))
        if script.stop is None:
            return ends
        if not is_realistic(strategy, multi_token=False):
            ends = ends[:-1]
        return [*ends, len(script.tokens) + 1]

    def check_settings(self) -> None:
        if self.choice.own_flags or self.settings.parser:
            self._host.connect()
        self.choice.check_given(takes_auto=self.detects_parsers)

    def parsers_for(self, script: Script) -> Parsers:
        """The user's choice, our flags for the model, the engine's own choice or the best fit. Raises `NoParser`."""
        self.check_settings()
        parsers = self.choice.choose(script.model, partial(self._detected_parsers, script.model))
        if parsers.tool:
            return parsers
        if self.best_fit and self.choice.given["tool"] is None:
            return self.best_fit(script.model)
        raise NoParser(f"the workbench knows no {self.name} tool parser for {script.model.repo}")

    # Besides a replay

    def api_for(self, request: Request) -> str:
        api = super().api_for(request)
        if api == "chat" or api in self._host.found["fields"]:
            return api
        if self.settings.api:
            raise InputError(f"This release of {self.name} has no {api} endpoint. Use a later one.")
        return "chat"

    def ignores(self, request: Request) -> list[str]:
        if not request.beyond_tools:
            return []
        api = self.api_for(request)
        try:
            unread = body_for(request, api).keys() - self._host.found["fields"][api]
        except Unsupported:
            return []  # the replay will say why
        ignored = {*unread, *UNANSWERABLE, *unsayable(request, api)}
        return [name for name in request.beyond_tools if name in ignored]

    def prompt(self, model: Model, request: Request, parsers: Parsers | None = None) -> str:
        """With `parsers`, the prompt that a replay with them has."""
        script = silent_script(model, request)
        chosen = (
            replace(parsers, flags=self.choice.flags_for(model, parsers)) if parsers else self._some_parsers(script)
        )
        responses, _ = self._ask("prompt", script, chosen, self._body(script), [NONSTREAM])
        return _real_prompt(responses[0], model)

    def prompt_before(self, script: Script) -> str:
        parsers = self.parsers_for(script)
        parsers = replace(parsers, flags=self.choice.flags_for(script.model, parsers))
        # With its markers it has the replay's model directory, which spares the worker a reload.
        short = replace(
            script, tokens=tuple(set(markers_of(script)).intersection(script.tokens) - set(script.model.tokens))
        )
        return _real_prompt(self._ask_as_scripted("prompt", short, parsers, [NONSTREAM])[0][0], script.model)

    def _some_parsers(self, script: Script) -> Parsers:
        try:
            return self.parsers_for(script)
        except NoParser:
            return _ANY_PARSER

    def exchange(self, script: Script, path: str, body: bytes, strategy: str) -> RawResponse:
        _check_sayable(script)
        sent = exchange_body(body)
        asks = [(path, sent, strategy if script.request.is_streamed else NONSTREAM)]
        answers = self._host.answers(self._job("exchange", script, self.parsers_for(script), asks))
        first = next(answers)
        if "done" in first:
            self._check(first, script)
            raise ReplayError(f"{self.name} sent no response")
        chunks = self._chunks(first, answers, script)
        next(chunks)  # or closing it unread would leave the worker's answers for the next caller
        return RawResponse(first["status"], first["content_type"], chunks)

    def _chunks(self, first: Json, answers: Iterator[Json], script: Script) -> Iterator[bytes]:
        try:
            yield b""
            for answer in chain([first], answers):
                if "done" in answer:
                    self._check(answer, script)
                else:
                    yield answer["data"].encode("latin-1")
        finally:
            for _ in answers:  # the client hung up
                pass

    def run_test(self, source: str, function: str) -> TestOutcome:
        *_, done = self._host.answers(TestJob(kind="test", source=source, function=function))
        if "config" not in done:
            cause = self._host.quoted(done["fault"])
            raise InputError(
                f"The test does not run on this {self.name}: {cause}. It is written for {self.tested[-1]}."
            )
        return cast(TestOutcome, done["config"])

    def build(self) -> Build:
        if not (made := self._host.made_parser):
            return self._build
        about = {"made_parser": made.name, "made_parser_sha256": made.sha256}
        return replace(self._build, details=self._build.details | about)

    @cached_property
    def _build(self) -> Build:
        host = self._host
        host.start()  # so that it imports while the caller reads tokenizers
        if not host.own_build and host.version in self.tested:
            return Build(host.version, {"torch": "stand-in", "date": self.distribution.released[host.version]})
        self._smoke_test()
        details = {"torch": host.found["torch"]}
        if not host.own_build:
            day = release_day(host.python())
            return Build(host.version, details | {"date": day} if day else details)
        details["source_sha256"] = source_hash(self.package)
        return Build(host.found["version"], details, source_commit(self.package))

    def _smoke_test(self) -> None:
        def through(api: str | None) -> Replayer:
            plain = copy(self)  # with the same worker, and none of the flags that are meant for the user's model
            plain.settings, plain.choice = replace(self.settings, api=api), copy(self.choice)
            plain.choice.own_flags = []
            return lambda script: plain.replay_with(script, ["token"], plain._smoke_parsers(script.model))

        if fault := smoke_test(through("chat"), through(self.settings.api), self.has_grammars):
            raise self._host.undriveable(f"it fails the smoke test that an untested build must pass: {fault}")

    @property
    def package(self) -> Path:
        """The folder of the engine's source on this machine."""
        return Path(self._host.found["package"])

    def close(self) -> None:
        self._host.close()

    # What an engine may do in its own way

    def _smoke_parsers(self, model: Model) -> Parsers:
        known = self.choice.known(model)
        return Parsers(known.get("tool"), known.get("reasoning"))

    def _provide(self, parsers: Parsers) -> None:
        """Install what only these parsers need."""

    def _new_directory(self, script: Script, tokenizer: StubTokenizer) -> ModelDirectory:
        model, template = script.model, None
        # The model's own template would not end in a prompt that the fixture has changed.
        is_usual = script.generation_prompt == model.generation_prompt(script.thinking)
        if is_usual and not isinstance(tokenizer, StubTekken):
            template = find_template(model, self.settings.hub)
        template = template or fallback_template(model, script.generation_prompt)
        if isinstance(tokenizer, StubTekken):
            about: Json = {"source": "mistral-common", "stand_in": False}
        elif self._host.flags.chat_template:
            about = {"source": "--chat-template", "stand_in": False}
        elif self.choice.known(model).get("own_encoder"):
            about = {"source": f"{self.name}'s own encoder", "stand_in": False}
        else:
            about = template.describe()
        files = tokenizer.files(template) | config_files(tokenizer, script.stop)
        return ModelDirectory(tokenizer, files, {"template": about})

    def _new_tokenizer(self, script: Script, markers: Sequence[Token]) -> StubTokenizer:
        is_tekken = script.model.tokenizer_mode == "mistral" and self._host.flags.tokenizer_mode != "hf"
        return (StubTekken if is_tekken else StubTokenizer)(script.model, markers)

    def _uses_harmony(self, model: Model, api: str) -> bool:
        return False

    def _detected_parsers(self, model: Model) -> Json:
        """The name of each kind of parser that the engine would choose by itself."""
        return {}


def silent_script(model: Model, request: Request) -> Script:
    """A script in which the model only ends its turn."""
    return Script(model, request, (), "", model.token(model.stops[0]), model.generation_prompt(request.thinking))


def _real_prompt(recorded: Recorded, model: Model) -> str:
    if FALLBACK_MARK.strip() in recorded["prompt"]:
        raise Unsupported(f"the chat template of {model.repo} was not found; pass it with --model or --hub")
    return recorded["prompt"]


def _check_sayable(script: Script) -> None:
    if not spoken(script):
        raise Unsupported("no server cuts an output short before its first token")


def _thinks_otherwise(prompt: str, script: Script) -> bool:
    """Whether the prompt ends as it does with thinking set the other way."""
    if script.thinking is None:
        return False
    wanted, other = script.generation_prompt, script.model.generation_prompt(not script.thinking)
    endings = [ending for ending in (wanted, other) if ending and prompt.endswith(ending)]
    return max(endings, key=len, default=wanted) != wanted  # one may be the end of the other
