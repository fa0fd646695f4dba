"""Sweeping one fixture: a cut at every token, every small delta size, an end at every token, and each mistake."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

from workbench.corpus.record import message_of
from workbench.engines.base import Engine
from workbench.errors import InputError
from workbench.judge.case import Case
from workbench.judge.checks import not_an_object
from workbench.judge.compare import Status, worst
from workbench.judge.fault import Fault, first_shown
from workbench.judge.harm import Harm
from workbench.runs.progress import progress_bar
from workbench.runs.replay import prepare, replay_case
from workbench.searches.variants import Sample, Variants, sample_of
from workbench.trace import NONSTREAM, Parse

MOST_TOKENS = 400  # the work grows with the square of the length
DELTA_SIZES = range(1, 9)
MISTAKE_ID = re.compile(r"(?P<whole>.+)\.mistake-(?P<name>[a-z0-9-]+)")
TRUNCATED_ID = re.compile(r"(?P<whole>.+)\.first-(?P<count>[0-9]{1,9})")


@dataclass(frozen=True)
class Point:
    """One outcome. `at` counts tokens: before a `cut`, in each delta of `every`, or left by `truncate`.

    The axis `nonstream` has one point, for the whole output. On the axis `mistake`, `at` only numbers the points.
    """

    axis: str
    at: int
    outcome: str
    message: str
    case: Case
    strategy: str  # the response that shows it best
    handed_out: bool = False  # an unfinished call came with arguments that a client can run
    false_finish: str | None = None  # the finish reason, where it hides that the output was cut

    @property
    def harm(self) -> Harm | None:
        if self.axis in ("truncate", "mistake"):
            return self.case.harm
        return self.case.harms.get(self.strategy)


def sweep(engine: Engine, sample: Sample) -> list[Point]:
    fixture, tokenization = sample
    count = len(tokenization.tokens)
    if count > MOST_TOKENS:
        raise InputError(f"{fixture.id} has {count} tokens, and a sweep takes {MOST_TOKENS} at most. Shrink it first.")
    places = {f"cuts:{at}": ("cut", at) for at in range(1, count)}
    places |= {f"every:{size}": ("every", size) for size in DELTA_SIZES}
    case = replay_case(engine, replace(fixture, strategies=()), list(filter(engine.can_stream, places)), tokenization)
    places[NONSTREAM] = (NONSTREAM, count)
    case.raise_for_error()
    if not case.parses:
        return [Point("every", 1, case.shown_status, str(case.reason), case, NONSTREAM)]
    points = []
    for strategy, (axis, at) in places.items():
        if strategy in case.parses:
            points.append(Point(axis, at, case.status_of(strategy), _message(case, strategy), case, strategy))
    shown = sample_of(case)  # with its keys masked, as the start of a key can no longer be told for one
    prefixes = list(filter(None, (truncated(shown, kept) for kept in range(1, count + 1))))
    malformed = list(with_mistakes(shown, engine.settings.hub).values())
    prepare(engine, [*prefixes, *malformed])
    with progress_bar(case.engine, len(prefixes) + len(malformed)) as advance:
        for number, variant in enumerate([*prefixes, *malformed], 1 - len(prefixes)):
            case = replay_case(engine, variant.fixture, ["token"], variant.tokenization)
            points.append(_mistake(case, number) if case.is_malformed else _truncation(case))
            advance()
    return points


def with_mistakes(sample: Sample, hub: Path | None) -> dict[str, Sample]:
    """The output with each mistake that a model may make in its last call, by their ids."""
    fixture = sample.fixture
    if fixture.is_malformed or fixture.truncated or fixture.expected is None:
        return {}
    samples = {}
    for name, made in Variants(fixture, hub).mistakes(message_of(fixture.expected), fixture.tools).items():
        id, (variant, tokens) = f"{fixture.id}.mistake-{name}", made()
        samples[id] = Sample(replace(variant, id=id), tokens)
    return samples


def _mistake(case: Case, number: int) -> Point:
    strategy = next(iter([*case.harmed_strategies, *case.parses]), NONSTREAM)
    return Point("mistake", number, case.shown_status, case.message if case.harm else case.verdict, case, strategy)


def truncated(sample: Sample, count: int) -> Sample | None:
    """The output as `max_tokens` would end it after `count` tokens. None where its meaning is unclear."""
    fixture, tokenization = sample
    variants = Variants(replace(fixture, id=f"{fixture.id}.first-{count}"), hub=None)
    return variants.spelled(replace(tokenization, tokens=tokenization.tokens[:count]), fixture.tools, truncated=True)


def _fault(case: Case, strategies: Collection[str]) -> Fault | None:
    """A point is one response, so how it differs from the others is left out."""
    return first_shown([fault for fault in case.faults if fault.finding.kind != "modes-disagree"], strategies)


def _message(case: Case, strategy: str) -> str:
    fault = _fault(case, [strategy])
    return fault.finding.message if fault else ""


def _truncation(case: Case) -> Point:
    assert case.fixture and case.tokenization
    count = len(case.tokenization.tokens)
    if not case.parses:
        return Point("truncate", count, case.shown_status, str(case.reason), case, NONSTREAM)
    finished_calls = len((case.fixture.expected or Parse()).tool_calls)
    handed_out, false_finish = False, None
    for response in case.responses.values():
        handed_out |= any(not not_an_object(call) for call in response.parse.tool_calls[finished_calls:])
        for finding in response.findings:
            if finding.kind == "wrong-finish-reason" and false_finish is None:
                false_finish = finding.text
    outcome = worst(cast(Status, case.status_of(strategy)) for strategy in case.responses)
    fault = _fault(case, [strategy for strategy in case.responses if case.status_of(strategy) == outcome])
    shown = fault.strategy if fault else next(iter(case.responses))
    return Point("truncate", count, outcome, _message(case, shown), case, shown, handed_out, false_finish)
