"""Sweeping one fixture: a cut at every token, every small delta size, and an end at every token."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from workbench.corpus.fixture import Fixture
from workbench.corpus.tokens import tokenize
from workbench.engines.base import Engine
from workbench.errors import InputError, WorkbenchError
from workbench.judge.case import Case
from workbench.judge.checks import not_an_object
from workbench.judge.compare import worst
from workbench.runs.progress import progress_bar
from workbench.runs.replay import prepare, replay_case
from workbench.searches.variants import Sample, Variants
from workbench.trace import NONSTREAM, Parse

MOST_TOKENS = 400  # the work grows with the square of the length
DELTA_SIZES = range(1, 9)


@dataclass(frozen=True)
class Point:
    """One outcome. `at` counts tokens: before a `cut`, in each delta of `every`, or left by `truncate`."""

    axis: str
    at: int
    outcome: str
    message: str
    case: Case
    strategy: str  # the response that shows it best
    handed_out: bool = False  # an unfinished call came with arguments that a client can run
    false_finish: str | None = None  # the finish reason, where it hides that the output was cut


def sweep(engine: Engine, fixture: Fixture) -> list[Point]:
    tokenization = tokenize(fixture, engine.settings.hub)
    if (count := len(tokenization.tokens)) > MOST_TOKENS:
        raise InputError(f"{fixture.id} has {count} tokens, and a sweep takes {MOST_TOKENS} at most. Shrink it first.")
    chunkings = {f"cuts:{at}": ("cut", at) for at in range(1, count)}
    chunkings |= {f"every:{size}": ("every", size) for size in DELTA_SIZES}
    case = replay_case(engine, replace(fixture, strategies=()), list(chunkings), tokenization)
    if case.status == "error":
        raise WorkbenchError(f"The replay on {case.engine} did not work: {case.reason}. Try again.")
    if not case.parses:
        return [Point("every", 1, case.shown_status, str(case.reason), case, NONSTREAM)]
    points = [
        Point(*place, *_verdict(case, name), case, name) for name, place in chunkings.items() if name in case.parses
    ]
    prefixes = list(_prefixes(Sample(fixture, tokenization), engine))
    prepare(engine, prefixes)
    with progress_bar(case.engine, len(prefixes)) as advance:
        for prefix in prefixes:
            points.append(_truncated(replay_case(engine, prefix.fixture, ["token"], prefix.tokenization)))
            advance()
    return points


def _prefixes(sample: Sample, engine: Engine) -> Iterator[Sample]:
    """Those whose meaning is clear."""
    variants, tokens = Variants(sample.fixture, engine.settings.hub), sample.tokenization.tokens
    for count in range(1, len(tokens) + 1):
        variants.base = replace(sample.fixture, id=f"{sample.fixture.id}.first-{count}")
        if prefix := variants.spelled(replace(sample.tokenization, tokens=tokens[:count]), sample.fixture.tools, True):
            yield prefix


def _verdict(case: Case, strategy: str) -> tuple[str, str]:
    """Of one response against the expected parse, whatever the other responses say."""
    rows = [row for row in case.faults if row.strategy == strategy and row.check != "stream_equals_nonstream"]
    findings = sorted(case.responses[strategy].findings, key=lambda finding: finding.soft)
    return worst(row.status for row in rows), findings[0].message if findings else ""


def _truncated(case: Case) -> Point:
    assert case.fixture and case.tokenization
    count = len(case.tokenization.tokens)
    if not case.parses:
        return Point("truncate", count, case.shown_status, str(case.reason), case, NONSTREAM)
    whole = len((case.fixture.expected or Parse()).tool_calls)
    runnable = [name for name, it in case.parses.items() if any(not not_an_object(c) for c in it.tool_calls[whole:])]
    findings = (finding for response in case.responses.values() for finding in response.findings)
    lies = [finding for finding in findings if finding.kind == "wrong-finish-reason"]
    verdicts = {name: _verdict(case, name) for name in case.responses}
    outcome = worst(status for status, _ in verdicts.values())  # type: ignore[misc]
    shown = [*runnable, *(name for name, verdict in verdicts.items() if verdict[0] == outcome)][0]
    return Point(
        "truncate", count, outcome, verdicts[shown][1], case, shown, bool(runnable), lies[0].text if lies else None
    )
