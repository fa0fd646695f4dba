"""What a lesson shows: our fixtures, the reader's parser at work on them, and the recorded engines."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from workbench.api.loading import load_runs
from workbench.api.replaying import load_fixtures
from workbench.corpus.fixture import Fixture
from workbench.corpus.script import Script
from workbench.corpus.tokens import Tokenization, tokenize
from workbench.course.turn_template import TemplateEngine, with_turn_template
from workbench.engines.base import Replay, Settings
from workbench.engines.custom import CustomEngine
from workbench.errors import InputError
from workbench.files import bundled
from workbench.formats.models import model_named
from workbench.judge.case import Case
from workbench.prompts.side_by_side import Prompt
from workbench.runs.replay import replay_case
from workbench.runs.store import results_files
from workbench.trace import Delta, Json
from workbench.views.prompts import Prompts
from workbench.views.runs import Runs
from workbench.views.stepper import Stepper, stepper


@cache
def example(fixture_id: str) -> Fixture:
    return load_fixtures(id=fixture_id)[0]


def tokens(fixture_id: str) -> list[str | bytes]:
    """The model's own tokens: as text, or as bytes where one holds part of a character."""
    found = tokenize(example(fixture_id)).tokens
    return [token.text if token.text.encode() == token.data else token.data for token in found]


def replay(parser: type, fixture_id: str, strategy: str = "token", beside: str = "", as_bytes: bool = False) -> Stepper:
    """The stepper on the reader's parser. With `as_bytes`, `feed` gets each chunk undecoded."""
    return _at_the_end(parsed(parser, example(fixture_id), as_bytes), strategy, beside)


def _at_the_end(case: Case, strategy: str, beside: str) -> Stepper:
    """A lesson tells what the client is left with, and the first fault may come long before that."""
    shown = stepper(case, strategy=strategy, beside=beside)
    shown.step = len(case.traces[strategy].steps) - 1
    return shown


def next_turn(parser: type, fixture_id: str) -> Stepper:
    """The stepper on what the reader's parse does to the next prompt."""
    shown = stepper(parsed(parser, with_turn_template(example(fixture_id)), as_bytes=False))
    shown.tab = "next"
    return shown


def parsed(parser: type, fixture: Fixture, as_bytes: bool, tokenization: Tokenization | None = None) -> Case:
    if not isinstance(parser, type):
        raise InputError("A parser is a class with `feed` and `finish`. Give the class itself, with no () after it.")
    kind = _BytesEngine if as_bytes else TemplateEngine if fixture.model.template else CustomEngine
    return replay_case(kind(parser, Settings(inside=True)), fixture, tokens=tokenization, thorough=True)


class _BytesEngine(CustomEngine):
    """Each byte travels as one Latin-1 character, so that no split character is mended on its way to the parser."""

    def __init__(self, parser: Any, settings: Settings) -> None:
        def feed(self: object, text: str) -> object:
            return parser.feed(self, text.encode("latin-1"))

        super().__init__(type(parser.__name__, (parser,), {"feed": feed, "__module__": parser.__module__}), settings)

    def replay(self, script: Script, strategies: Sequence[str]) -> Replay:
        widened = tuple(replace(token, data=token.data.decode("latin-1").encode()) for token in script.tokens)
        return super().replay(replace(script, tokens=widened), strategies)


@cache
def recorded_run(name: str) -> Runs:
    """Only that one, as loading them all takes seconds."""
    paths = {path.name.partition(".json")[0]: path for path in results_files(bundled("data"))}
    if name not in paths:
        raise InputError(f"No recorded run is named {name!r}. Use one of {', '.join(paths)}.")
    return load_runs(paths[name])


def recorded(run: str, fixture_id: str, strategy: str = "token", beside: str = "") -> Stepper:
    """The stepper on what a real engine did."""
    return _at_the_end(recorded_run(run).case(fixture_id), strategy, beside)


def recorded_prompt(run: str, model: str) -> Prompts:
    """What a real engine's prompt for one model lacked. A run keeps the findings, and not the text."""
    for check in recorded_run(run).only.prompts:
        if check.model == model:
            return Prompts(model_named(model), {run: Prompt(None, None, check)}, {run: run})
    raise InputError(f"{run} has no prompt of {model!r}. Use another run or model.")


def stream(run: str, fixture_id: str, strategy: str = "token") -> tuple[Json, list[Json]]:
    """A request with the fixture's tools, and an engine's recorded deltas written out as Chat Completions chunks."""
    fixture, case = example(fixture_id), recorded_run(run).case(fixture_id)
    if strategy not in case.traces:
        raise InputError(f"{case!r} has no trace {strategy!r}. Use another run or chunking.")
    messages = [{"role": "user", "content": "Please go on with the task."}]
    request = {"model": fixture.model.repo, "messages": messages, "tools": fixture.tools, "stream": True}
    return request, [_chunk(delta) for delta in case.traces[strategy].deltas]


def _chunk(delta: Delta) -> Json:
    def sent(**fields: object) -> Json:
        return {name: value for name, value in fields.items() if value not in (None, "", [])}

    calls = [
        sent(index=call.index, id=call.id, function=sent(name=call.name, arguments=call.arguments))
        for call in delta.calls
    ]
    fields = sent(reasoning_content=delta.reasoning, content=delta.content, tool_calls=calls)
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": delta.finish_reason}]}
