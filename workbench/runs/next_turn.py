"""Sending an engine's own parse back to it, as a faithful client would, to see whether the prefix holds."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial

import msgspec

from workbench.corpus.fixture import Fixture
from workbench.corpus.script import Script, script_for
from workbench.engines.base import Engine
from workbench.errors import InputError, ReplayError, Unsupported
from workbench.judge.case import Case
from workbench.judge.checks import without_ids
from workbench.judge.prefix import NextTurn, Prefix, PrefixLayer
from workbench.models.official import official_prompt, own_template
from workbench.parser.turn import opens_reasoning
from workbench.prompts.survey import makes_prompts
from workbench.trace import Call, Parse
from workbench.wire.request import Message, Request
from workbench.wire.translate import continued, with_question

_RESULT, _FOLLOW_UP = "Done.", "Thank you. Please go on."


def with_prefix(engine: Engine, case: Case) -> Case:
    """Unchanged where there is no next turn, or where the prompt is not one that a user would get."""
    if not (experiment := PrefixExperiment.on(engine, case)):
        return case
    parses: dict[Parse, str] = {}
    for strategy in case.telling_strategies:
        if case.parses[strategy].exception is None:
            parses.setdefault(without_ids(case.parses[strategy]), strategy)
    with suppress(Unsupported, ReplayError, InputError):
        for strategy in parses.values():
            turn = experiment.through_engine(case.parses[strategy])
            prefix = experiment.prefix_of(turn, experiment.layer_of(turn))
            if case.next_turn is None or prefix.is_fault:
                saved = msgspec.to_builtins(msgspec.structs.replace(prefix, strategy=strategy))
                case = replace(case, config=case.config | {"prefix": saved}, next_turn=turn)
            if prefix.is_fault:
                break
    return case


class PrefixExperiment:
    def __init__(
        self, engine: Engine, fixture: Fixture, script: Script, has_other_template: bool, then: Sequence[Message]
    ) -> None:
        self._engine, self._fixture, self._script, self._then = engine, fixture, script, then
        self._request, self._right = with_question(script.request), fixture.expected or Parse()
        self._after_user = any(it.role == "user" for it in then) if then else not self._right.tool_calls
        self._has_other_template = has_other_template

    @classmethod
    def on(cls, engine: Engine, case: Case, then: Sequence[Message] = ()) -> "PrefixExperiment | None":
        """`then` are the messages after the model's, where a real client has sent some."""
        fixture, template = case.fixture, case.setup.template
        if not (fixture and fixture.expected and case.tokenization and case.parses and makes_prompts(engine)):
            return None
        if (
            fixture.truncated
            or case.is_malformed
            or case.masked
            or template.is_fallback
            or fixture.model.basis == "guess"
        ):
            return None
        if case.api == "responses" and fixture.expected.reasoning_content:
            return None  # each engine wants its own reasoning item back, and a parse does not hold that
        has_other_template = bool(template.file) or template.source == "--chat-template"
        return cls(engine, fixture, script_for(fixture, case.tokenization), has_other_template, then)

    def prefix_of(self, turn: NextTurn, layer: PrefixLayer | None) -> Prefix:
        return turn.prefix(layer, self._fixture.model, self._after_user)

    def engine_prompt(self, request: Request) -> str:
        return self._engine.prompt_before(replace(self._script, request=request))

    @cached_property
    def prompt(self) -> str:
        prompt, format = self.engine_prompt(self._request), self._fixture.model.format
        if opens_reasoning(prompt, format) != opens_reasoning(self._fixture.generation_prompt, format):
            raise Unsupported("a model would start otherwise after this prompt")
        return prompt

    def through_engine(self, parse: Parse) -> NextTurn:
        return NextTurn(self.prompt, self._fixture.raw, self.engine_prompt(self.request_after(parse)))

    def _through(self, render: Callable[[Request], str], parse: Parse) -> NextTurn:
        return NextTurn(render(self._request), self._fixture.raw, render(self.request_after(parse)))

    def layer_of(self, turn: NextTurn) -> PrefixLayer | None:
        """The first to break it as early on the right parse: the template, and then the engine. Else the parser."""
        if turn.kept == len(turn.output):
            return None
        model, kept = self._fixture.model, max(turn.kept, -1)
        if marker := model.marker_pattern.match(turn.output, kept) if kept >= 0 else None:
            kept = marker.end() - 1  # another marker may start like it by chance
        right = self._right_parse()
        through_template = None
        if not self._has_other_template and (template := own_template(model, self._engine.settings.hub)):
            with suppress(Unsupported):
                through_template = self._through(partial(official_prompt, model, template), right)
        if through_template and through_template.kept <= kept:
            return "template"
        if self.through_engine(right).kept > kept:
            return "parser"
        # Where the engine's own encoder is all that there is, its tidying of a finished turn is the template's.
        is_the_templates = self._has_other_template or (through_template is None and self._after_user)
        return "template" if is_the_templates else "renderer"

    def _right_parse(self) -> Parse:
        """With the ids that the model wrote."""
        right, ids = self._right, iter(self._fixture.read().ids)
        return replace(right, tool_calls=tuple(replace(call, id=next(ids, None)) for call in right.tool_calls))

    def request_after(self, parse: Parse) -> Request:
        calls = tuple(
            Call(
                call.name,
                call.arguments,
                call.id or self._fixture.model.history.call_id.format(name=call.name, number=at),
            )
            for at, call in enumerate(parse.tool_calls, len(self._request.calls))
        )
        said = Message("", "assistant", parse.content or "", parse.reasoning_content or "", calls)
        replies = [Message("", "tool", _RESULT, reply_to=call.id) for call in calls]
        ids = iter(call.id for call in calls)  # a client's results answer the ids of another parse
        then = [replace(it, reply_to=next(ids, it.reply_to)) if it.role == "tool" else it for it in self._then]
        return continued(self._request, [said, *(then or replies or [Message("", "user", _FOLLOW_UP)])])
