"""Grading an exercise, with the checks that judge real engines and real clients."""

import copy
import json
import tomllib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from workbench.corpus.fixture import Fixture
from workbench.corpus.pasted import pasted_fixture
from workbench.corpus.tokens import APPROXIMATE, Tokenization, approximate_tokens
from workbench.course.examples import example, parsed, stream
from workbench.diagnosis.doctor import Diagnosis, doctor
from workbench.errors import InputError
from workbench.judge.case import Case
from workbench.judge.causes import main_finding
from workbench.judge.compare import brief
from workbench.trace import Json
from workbench.views.html import render
from workbench.views.stepper import stepper

_PATIENCE = 2  # steps for which a parser may hold plain text back


@dataclass(frozen=True)
class Attempt:
    name: str
    problem: str | None
    evidence: Case | Diagnosis
    chunking: str | None = None  # that shows the problem; by default the stepper finds one


@dataclass(frozen=True, repr=False)
class Verdict:
    attempts: list[Attempt]

    @property
    def failures(self) -> list[Attempt]:
        return [attempt for attempt in self.attempts if attempt.problem]

    def __repr__(self) -> str:
        score = f"{len(self.attempts) - len(self.failures)} of {len(self.attempts)} cases are right."
        return f"{'Not yet' if self.failures else 'Passed'}: {score}"

    def _ipython_display_(self) -> None:
        from IPython.display import display

        steppers = [stepper(first.evidence, strategy=first.chunking) for first in self.failures[:1]]
        display(render("verdict", verdict=self), *steppers)  # type: ignore[no-untyped-call]


def grade(lesson: int, answer: Any) -> Verdict:
    """Try the reader's parser, or in the last lesson their client, on each case of that lesson's exercise."""
    exercises = tomllib.loads(Path(__file__).with_name("exercises.toml").read_text(encoding="utf-8"))
    if not (exercise := exercises.get(str(lesson))):
        raise InputError(f"There is no lesson {lesson!r}. Use a number from 1 to {len(exercises)}.")
    prefix, as_bytes = f"{exercise['model']}--", exercise.get("as_bytes", False)
    if "run" in exercise:
        return Verdict([_try_client(answer, exercise["run"], prefix + name, how) for name, how in exercise["streams"]])
    cases = [parsed(answer, example(prefix + name), as_bytes) for name in exercise["cases"]]
    for name, (base, old, new) in exercise.get("edits", {}).items():
        fixture = _edited(example(prefix + base), prefix + name, old, new)
        # Tokens by rule, as the real ones would take a tokenizer from the Hub.
        cases.append(parsed(answer, fixture, as_bytes, Tokenization(tuple(approximate_tokens(fixture)), APPROXIMATE)))
    return Verdict([_judge_parser(case) for case in cases])


def _edited(base: Fixture, fixture_id: str, old: str, new: str) -> Fixture:
    fixture = pasted_fixture(base.raw.replace(old, new), base.model, base.request)
    return replace(fixture, id=fixture_id)


def _judge_parser(case: Case) -> Attempt:
    name = case.fixture_id.partition("--")[2]
    if case.status not in ("pass", "soft_pass"):
        if finding := main_finding(case):
            return Attempt(name, finding.message, case, finding.strategy)
        return Attempt(name, case.reason or case.faults[0].detail, case)
    # Without this, keeping everything until `finish` would solve every exercise about chunks.
    if name == "answer" and any((fate.out or 0) - fate.fed > _PATIENCE for fate in case.responses["token"].fates):
        return Attempt(name, "The text is right but late. Send plain text on as it comes.", case, "token")
    return Attempt(name, None, case)


def _try_client(client: Callable[..., Any], run: str, fixture_id: str, chunking: str) -> Attempt:
    request, chunks = stream(run, fixture_id, chunking)
    name = f"{fixture_id.partition('--')[2]} ({chunking})"
    diagnosis = doctor(request, chunks)
    ran: list[str] = []

    def run_tool(tool: str, arguments: Json) -> str:
        ran.append(_result(tool, arguments))
        return ran[-1]

    try:
        messages = client(copy.deepcopy(chunks), run_tool)
    except Exception as error:
        return Attempt(name, f"Your function raised {error!r}.", diagnosis)
    if not isinstance(messages, list) or not all(isinstance(message, dict) for message in messages):
        return Attempt(name, f"Your function returned {messages!r:.80}. Return a list of messages.", diagnosis)
    if example(fixture_id).truncated:
        problem = "The stream was cut off, so run no tool and return []." if ran or messages else None
        return Attempt(name, problem, diagnosis)
    try:
        replayed = doctor(request, chunks, request | {"messages": [*request["messages"], *messages]})
    except InputError:
        return Attempt(name, "No server would take these messages. Shape them like the lesson's client's.", diagnosis)
    return Attempt(name, next(_client_problems(replayed, messages, ran), None), diagnosis)


def _result(tool: str, arguments: object) -> str:
    return f"{tool}({json.dumps(arguments, sort_keys=True)})"


def _client_problems(diagnosis: Diagnosis, messages: list[Json], ran: list[str]) -> Iterator[str]:
    """The doctor's findings, then what a capture cannot show: which tools ran, and whose result went where."""
    yield from (found.message for found in diagnosis.findings if found.layer in ("assembly", "replay"))
    sent = diagnosis.captures[0].trace.parse
    if not messages or messages[0].get("role") != "assistant":
        yield "The list should start with the assistant's message."
    for field, text in (("content", sent.content), ("reasoning_content", sent.reasoning_content)):
        if (kept := messages[0].get(field) or None) != text:
            yield f"The stream's {field} was {brief(text)}, and the assistant's message has {brief(kept)}."
    results = {call.id: _result(call.name, json.loads(call.arguments or "{}")) for call in sent.tool_calls}
    if sorted(ran) != sorted(results.values()):
        yield f"Each call should run once, with its arguments as a dict. These ran: {', '.join(ran) or 'none'}."
    if results != {reply.get("tool_call_id"): reply.get("content") for reply in messages[1:]}:
        yield "Each call needs one reply, with that call's id and with its own result as the content."
