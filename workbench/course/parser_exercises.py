"""The exercises in which the reader mends a parser."""

import json
import re
from dataclasses import replace
from functools import cache
from pathlib import Path

import msgspec

from workbench.corpus.fixture import Fixture
from workbench.corpus.pasted import pasted_fixture
from workbench.corpus.record import to_record
from workbench.corpus.strategies import units
from workbench.corpus.tokens import APPROXIMATE, Tokenization, approximate_tokens
from workbench.course.examples import example, parsed
from workbench.course.grade_sheet import Attempt
from workbench.course.turn_template import with_turn_template
from workbench.judge.case import Case
from workbench.text import brief
from workbench.trace import NONSTREAM, Json, Trace


class Exercise(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """`exercises.toml` explains the fields."""

    model: str
    cases: list[str]
    edits: dict[str, tuple[str, str, str]] = {}
    strategies: tuple[str, ...] = ()  # besides the usual ones
    as_bytes: bool = False
    recovers: tuple[str, ...] = ()
    keeps_prefix: bool = False
    opens: str | None = None
    closes: str | None = None


@cache
def exercises() -> dict[int, Exercise]:
    return msgspec.toml.decode(Path(__file__).with_name("exercises.toml").read_bytes(), type=dict[int, Exercise])


def try_parser(parser: type, exercise: Exercise) -> list[Attempt]:
    attempts = []
    for name in exercise.cases:
        fixture = replace(example(f"{exercise.model}--{name}"), strategies=exercise.strategies)
        attempts.append(_attempt(name, parser, fixture, exercise))
    for name, (base_name, old, new) in exercise.edits.items():
        fixture = _edited(example(f"{exercise.model}--{base_name}"), old, new, exercise)
        fixture = replace(fixture, id=f"{exercise.model}--{name}", strategies=exercise.strategies)
        # Tokens by rule, as the real ones would take a tokenizer from the Hub.
        tokens = Tokenization(tuple(approximate_tokens(fixture)), APPROXIMATE)
        attempts.append(_attempt(name, parser, fixture, exercise, tokens))
    return attempts


def _edited(base: Fixture, old: str, new: str, exercise: Exercise) -> Fixture:
    def in_json(value: object) -> Json:
        return dict(json.loads(json.dumps(value).replace(old, new), strict=False))

    request = base.request if old in base.raw else replace(base.request, body=in_json(base.request.body))
    # The reader would take the model's own newlines for the format's, and the template would get the blame.
    expected = in_json(to_record(base)["expected"]) if exercise.keeps_prefix else None
    return pasted_fixture(base.raw.replace(old, new), base.model, request, expected)


def _attempt(
    name: str, parser: type, fixture: Fixture, exercise: Exercise, tokens: Tokenization | None = None
) -> Attempt:
    case = parsed(parser, with_turn_template(fixture) if exercise.keeps_prefix else fixture, exercise.as_bytes, tokens)
    if case.status not in ("pass", "soft_pass"):
        if case.cause:
            found = case.faults[0].finding
            return Attempt(name, case.message, case, found.strategy, found.step)
        return Attempt(name, case.reason or case.failed_rows[0].detail, case)
    if (prefix := case.setup.prefix) and prefix.layer:
        return Attempt(name, prefix.message(case.tokens), case, tab="next")
    if name in exercise.recovers and case.recovery != "recovered":
        return Attempt(name, "Passing the text on is safe. But this call has only one meaning, so hand it out.", case)
    # The spec lets an engine raise on a cut call, and does not count a strategy that no server uses. A lesson does.
    for strategy, trace in case.traces.items():
        if trace.parse.exception:
            return Attempt(name, f"Your parser raised {trace.parse.exception}.", case, strategy)
    for check in case.checks:
        if check.status == "fail" and check.strategy in exercise.strategies:
            return Attempt(name, f"With one character a chunk: {check.detail}", case, check.strategy)
    for strategy in sorted(case.traces.keys() - {NONSTREAM}, key=lambda strategy: (strategy != "token", strategy)):
        if late := _lateness(case, case.traces[strategy], exercise):
            step, problem = late
            return Attempt(name, problem, case, strategy, step)
    return Attempt(name, None, case)


def _lateness(case: Case, trace: Trace, exercise: Exercise) -> tuple[int, str] | None:
    """Without this, keeping everything until `finish` would solve every exercise about chunks."""
    if not exercise.opens or not case.tokenization:
        return None
    pieces = [unit.data for unit in units(trace.strategy, case.tokenization.tokens)]
    sent, calls = "", 0
    for number, step in enumerate(trace.steps):
        sent += "".join(delta.content for delta in step.deltas)
        calls += sum(bool(call.name) for delta in step.deltas for call in delta.calls)
        try:
            fed = b"".join(pieces[: step.fed]).decode()
        except UnicodeDecodeError:  # a parser may wait for the rest of a character
            continue
        due = _without_space(_settled_text(fed, exercise.opens, exercise.closes))
        if late := due[len(_without_space(sent)) :]:
            return number, f"The text is right but late. By this step, {brief(late, 40)} can be no marker. Send it on."
        if exercise.closes and calls < fed.count(exercise.closes):
            return number, "The calls are right but late. One closes in this step. Send it then, and not in `finish`."
    return None


def _settled_text(fed: str, opens: str, closes: str | None) -> str:
    """The text for the user so far, without an ending that may yet become the marker."""
    end = rf"{re.escape(closes)}|\Z" if closes else r"\Z"
    text = re.sub(rf"{re.escape(opens)}.*?(?:{end})", "", fed, flags=re.DOTALL)
    return next(text[:at] for at in range(len(text) + 1) if opens.startswith(text[at:]))


def _without_space(text: str) -> str:
    """Whitespace around the user's text may wait, or go."""
    return "".join(text.split())
