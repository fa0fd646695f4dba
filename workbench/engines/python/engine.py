"""vLLM, SGLang and transformers, as the rest of the workbench sees them."""

import difflib
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import ClassVar, Literal

from workbench.corpus.script import Script
from workbench.engines.base import RawResponse, Replay, Settings
from workbench.engines.python.bodies import PLAIN_REQUEST, UNANSWERABLE, exchange_body, replay_body
from workbench.engines.python.miniature import Tekken
from workbench.engines.python.parsers import NoParser, Parsers
from workbench.engines.python.recorded import read_trace, refusal_words
from workbench.engines.python.scripted import ScriptedEngine, said
from workbench.engines.python.staging import STAND_IN_MARK, stand_in_template
from workbench.engines.python.worker.protocol import Recorded
from workbench.errors import InputError, Refused, ReplayError, Unsupported
from workbench.formats.models import Model, model_named
from workbench.trace import NONSTREAM, Json, Token
from workbench.wire.protocols import PATHS
from workbench.wire.request import Request, plain_request
from workbench.wire.translate import body_for, unsayable

Kind = Literal["tool", "reasoning"]
_ANY_PARSER = Parsers("pythonic")  # a server takes tools only with some parser, and this one needs no marker


class PythonEngine(ScriptedEngine):
    accepts: ClassVar[tuple[str, ...]] = (
        *("version", "python", "source", "inside", "api"),
        *("tool_parser", "reasoning_parser", "engine_args"),
    )
    chooses: ClassVar[bool] = False  # whether it can pick its own parsers

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.best_fit: Callable[[Model], Parsers] | None = None  # for a model that nobody has chosen parsers for
        self._own_choices: dict[Model, Json] = {}

    def _prove(self) -> None:
        model = model_named("Qwen/Qwen3-4B-Instruct-2507")
        model = replace(model, template=stand_in_template(model, model.prompt))  # so that nothing is downloaded
        script = replace(_silent(model, plain_request([])), tokens=(Token(b"Good"), Token(b" day")))
        try:
            traces = self.replay_with(script, ["token"], _ANY_PARSER).traces.values()
        except (ReplayError, Unsupported) as error:
            raise self._undriveable(error) from None
        for trace in traces:
            if trace.parse.exception or trace.parse.content != "Good day":
                raise self._undriveable(trace.parse.exception or f"'Good day' came out as {trace.parse.content!r}")

    # Parsers

    def parser_names(self, kind: Kind) -> list[str]:
        """Every parser of that kind that this build has."""
        return list(self.found["parsers"][kind])

    def _given(self) -> dict[Kind, str | None]:
        """None where the user said nothing, and empty where they want no parser."""
        tool, reasoning = self.settings.tool_parser, self.settings.reasoning_parser
        return {
            "tool": self._flags.tool_parser if tool is None else tool,
            "reasoning": self._flags.reasoning_parser if reasoning is None else reasoning,
        }

    def check_settings(self) -> None:
        if self._flags.others:
            self._connect()
        for kind, name in self._given().items():
            if name == "auto" and self.chooses:
                continue
            if name and name not in self.parser_names(kind):
                close = ", ".join(difflib.get_close_matches(name, self.parser_names(kind), cutoff=0))
                raise InputError(f"{self.name} has no {kind} parser {name!r}. The closest are {close}.")

    def parsers_for(self, script: Script) -> Parsers:
        """The user's choice, our flags for the model, the engine's own choice or the best fit. Raises `NoParser`."""
        model = script.model
        self.check_settings()
        given, known = self._given(), model.engines.get(self.name, {})
        usual = known if known.get("tool") else self._own_choice(script)
        names = {}
        for kind, name in given.items():
            if name == "auto":
                name = self._own_choice(script).get(kind)
            elif name is None:
                name = usual.get(kind)
            if name and name not in self.parser_names(kind):
                raise Unsupported(f"this version of {self.name} has no {kind} parser {name!r}")
            names[kind] = name or None
        if not names["tool"] and self.best_fit and given["tool"] is None:
            return self.best_fit(model)
        if not names["tool"]:
            raise NoParser(f"the workbench knows no {self.name} tool parser for {model.repo}")
        parsers = Parsers(names["tool"], names["reasoning"], "given")
        if given["tool"] == "auto" or (given["tool"] is None and usual is not known):
            return replace(parsers, choice="the engine's own")
        if given["tool"] is None and given["reasoning"] is None:
            return replace(parsers, choice="known flags")
        return parsers

    def _own_choice(self, script: Script) -> Json:
        if not self.chooses:
            return {}
        if script.model not in self._own_choices:
            silent = _silent(script.model, plain_request([]))
            if self._stage(silent).config["template"]["source"] == "stand-in":
                return {}  # it would choose by our template, and not by the model's
            _, self._own_choices[script.model] = self._run(self._job("choose", silent, Parsers(None)), silent)
        return self._own_choices[script.model]

    # The whole turn

    def ignores(self, request: Request) -> list[str]:
        if not request.beyond_tools:
            return []
        api = self.api_for(request)
        try:
            unread = body_for(request, api).keys() - self.found["fields"][api]
        except Unsupported:
            return []  # the replay will say why
        ignored = {*unread, *UNANSWERABLE, *unsayable(request, api)}
        return [name for name in request.beyond_tools if name in ignored]

    def replay(self, script: Script, strategies: Sequence[str]) -> Replay:
        return self.replay_with(script, strategies, self.parsers_for(script))

    def replay_with(self, script: Script, strategies: Sequence[str], parsers: Parsers) -> Replay:
        """Replay with these parsers, whatever the settings say. The worker and the model stay loaded."""
        _check_sayable(script)
        strategies, body = [NONSTREAM, *strategies], self._body(script)
        try:
            responses, config = self._ask("replay", script, parsers, body, strategies)
        except Refused:
            if not self._switch_is_needless(script):
                raise
            body = {name: value for name, value in body.items() if name not in ("thinking", "reasoning")}
            responses, config = self._ask("replay", script, parsers, body, strategies)
        if _thinks_otherwise(responses[0]["prompt"], script) and self._takes_template_arguments(script):
            # The output answers a prompt with thinking set as the request says, so the replay needs that prompt.
            switches = script.model.history.switches(script.thinking)
            body["chat_template_kwargs"] = (body.get("chat_template_kwargs") or {}) | switches
            responses, config = self._ask("replay", script, parsers, body, strategies)
            config["thinking"] = "set by template arguments, as the request's own switch has no effect"
        if _thinks_otherwise(responses[0]["prompt"], script):
            wanted = "on" if script.thinking else "off"
            raise Unsupported(f"this endpoint of {self.name} does not turn thinking {wanted}, which the output assumes")
        traces, api = {}, self.api_for(script.request)
        for strategy, recorded in zip(strategies, responses, strict=True):
            ends = [min(end, len(script.tokens)) for end in self.ends(strategy, script)]
            traces[strategy] = read_trace(recorded, api, strategy, ends)
        return Replay(traces, parsers.describe() | self._stage(script).config | config)

    def _switch_is_needless(self, script: Script) -> bool:
        """Whether the body's word on thinking is our translation, and only says what the model does anyway."""
        is_translated = self.api_for(script.request) != script.request.protocol
        is_usual = script.generation_prompt == script.model.generation_prompt(None)
        return is_translated and is_usual and script.thinking is not None

    def prompt(self, model: Model, request: Request) -> str:
        script = _silent(model, request)
        responses, _ = self._ask("prompt", script, self._some_parsers(script), self._body(script), [NONSTREAM])
        if STAND_IN_MARK.strip() in responses[0]["prompt"]:
            raise Unsupported(f"the chat template of {model.repo} is not at hand, and {self.name} needs it")
        return responses[0]["prompt"]

    def _some_parsers(self, script: Script) -> Parsers:
        try:
            return self.parsers_for(script)
        except NoParser:
            return _ANY_PARSER

    def exchange(self, script: Script, path: str, body: bytes, strategy: str) -> RawResponse:
        _check_sayable(script)
        sent = exchange_body(body)
        asks = [(path, sent, strategy if script.request.is_streamed else NONSTREAM)]
        answers = self._answers(self._job("exchange", script, self.parsers_for(script), asks))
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

    def _body(self, script: Script) -> Json:
        return replay_body(script.request, self.api_for(script.request), self._takes_template_arguments(script))

    def _takes_template_arguments(self, script: Script) -> bool:
        if isinstance(self._stage(script).miniature, Tekken):  # which has no template
            return False
        return "chat_template_kwargs" in self.found["fields"][self.api_for(script.request)]

    def _ask(
        self, kind: Literal["replay", "prompt"], script: Script, parsers: Parsers, body: Json, strategies: list[str]
    ) -> tuple[list[Recorded], Json]:
        """A response for each strategy, and how the server was set up. Raises if the engine turns the request down."""
        path = PATHS[self.api_for(script.request)]
        whole, streamed = (json.dumps(body | {"stream": stream}) for stream in (False, True))
        asks = [(path, whole if strategy == NONSTREAM else streamed, strategy) for strategy in strategies]
        responses, config = self._run(self._job(kind, script, parsers, asks), script)
        if responses[-1]["steps"]:
            return responses, config
        words = refusal_words(responses[-1])
        plain = replay_body(PLAIN_REQUEST, self.api_for(script.request), takes_template_arguments=True)
        silent = replace(script, tokens=(), stop=_silent(script.model, PLAIN_REQUEST).stop)
        (control,), _ = self._run(self._job("prompt", silent, parsers, [(path, json.dumps(plain), NONSTREAM)]), silent)
        if control["steps"]:
            raise Refused(f"{self.name} refuses the request: {words}")
        raise Unsupported(f"{self.name} serves no request with tools for this model as it was set up: {words}")


def _silent(model: Model, request: Request) -> Script:
    """A script in which the model only ends its turn."""
    return Script(model, request, (), "", model.token(model.stops[0]), model.generation_prompt(request.thinking))


def _check_sayable(script: Script) -> None:
    if not said(script):
        raise Unsupported("no server cuts an output short before its first token")


def _thinks_otherwise(prompt: str, script: Script) -> bool:
    """Whether the prompt ends as it does with thinking set the other way."""
    if script.thinking is None:
        return False
    wanted, other = script.generation_prompt, script.model.generation_prompt(not script.thinking)
    endings = [ending for ending in (wanted, other) if ending and prompt.endswith(ending)]
    return max(endings, key=len, default=wanted) != wanted  # one may be the end of the other
