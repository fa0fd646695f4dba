"""Where in a parser a fault arises: the lines of the faulty step, set against the nearest replay that passes."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from pathlib import Path
from typing import NamedTuple

from workbench.corpus.fixture import Fixture
from workbench.corpus.generate import fixtures_for
from workbench.corpus.pasted import pasted_fixture
from workbench.engines.base import Engine
from workbench.engines.python.engine import PythonEngine
from workbench.errors import WorkbenchError
from workbench.judge.case import Case
from workbench.judge.fault import Fault
from workbench.judge.findings import Finding
from workbench.runs.replay import engine_behind, replay_case
from workbench.trace import NONSTREAM, Step, Trace

_TRIED = 8  # of the model's other fixtures, the most alike first


class ParserLine(NamedTuple):
    file: str
    line: int
    source: str
    function: str


@dataclass(frozen=True)
class CoverageDiff:
    """The step after which a response could no longer come out right. Lines are in the order that they first ran."""

    strategy: str
    step: int
    lines: list[ParserLine]  # all that ran in it
    passing: str | None  # the replay that it is compared with, in words
    only_here: list[ParserLine]  # of those, the ones that the passing replay never runs
    only_there: list[ParserLine]  # what the passing replay runs, and this one never does
    fresh: list[ParserLine]  # of this step's lines, the ones that the step before did not run
    fields: dict[str, list[str]]  # before and after
    traceback: str | None  # of an exception in the response, even one that the engine only logged
    package: Path | None  # the engine's source on this machine, which nothing that is saved may name

    @property
    def fork(self) -> ParserLine | None:
        """The first line that only the faulty replay runs, or else the first that it skips."""
        return next(iter([*self.only_here, *self.only_there]), None)


def coverage_diff(case: Case) -> CoverageDiff | None:
    """None unless the case has a fault at a step, and was just replayed with `inside`. It makes a few more replays."""
    engine = engine_behind(case.build)
    if engine is None or not engine.settings.inside:
        return None
    return _compared(engine, case, case.faults[0].finding) if case.faults else None


def coverage_diff_afresh(engine: PythonEngine, case: Case, fault: Fault) -> CoverageDiff | None:
    """The same for one fault of a case that was replayed without `inside`."""
    assert case.fixture
    settings, engine.settings = engine.settings, replace(engine.settings, inside=True)
    try:
        streams = dict.fromkeys(name for name in (fault.strategy, "token") if name != NONSTREAM)
        again = replay_case(engine, case.fixture, list(streams), case.tokenization)
        same = (other.finding for other in again.faults if other.finding.kind == fault.finding.kind)
        finding = next((finding for finding in same if fault.strategy in finding.strategies), None)
        return _compared(engine, again, finding) if finding else None
    finally:
        engine.settings = settings


def _compared(engine: Engine, case: Case, finding: Finding) -> CoverageDiff | None:
    if case.fixture is None or finding.step is None or finding.strategy is None:
        return None
    passing, good = next(_passing(case, case.fixture, finding, engine), (None, None))
    # Once more, so that the lines which fill the parser's caches do not pass for a difference.
    bad = _replayed(engine, case.fixture, finding.strategy, case).traces.get(finding.strategy)
    if bad is None:
        return None
    place = _working_step(bad, finding.step)
    step = bad.steps[place]
    lines = _lines([step])
    return CoverageDiff(
        strategy=finding.strategy,
        step=place,
        lines=lines,
        passing=passing,
        only_here=_without(lines, good.steps) if good else [],
        only_there=_without(_lines(good.steps), bad.steps) if good else [],
        fresh=_without(lines, bad.steps[max(place - 1, 0) : place]),
        fields=step.inside["fields"] if step.inside else {},
        traceback=bad.traceback,
        package=engine.package if isinstance(engine, PythonEngine) else None,
    )


def _working_step(trace: Trace, place: int) -> int:
    """A stream's ending may be a step of its own, whose work was done in the one before."""
    place = min(place, len(trace.steps) - 1)
    return place - 1 if place and trace.steps[place].inside is None else place


def _passing(case: Case, fixture: Fixture, finding: Finding, engine: Engine) -> Iterator[tuple[str, Trace]]:
    """Replays that pass, the nearest first."""
    strategy = str(finding.strategy)
    faulty = {name for found in case.findings for name in found.strategies}
    if strategy != NONSTREAM:  # a whole response takes another way through most parsers
        for name, trace in case.traces.items():
            if name != NONSTREAM and name not in faulty and not case.harms.get(name):
                yield f"the same output under the strategy {name}", trace
    for words, other in _neighbours(fixture, finding, engine):
        replayed = _replayed(engine, other, strategy)
        if replayed.status in ("pass", "soft_pass") and not replayed.harm:
            yield words, replayed.traces[strategy]


def _neighbours(fixture: Fixture, finding: Finding, engine: Engine) -> Iterator[tuple[str, Fixture]]:
    raw = b"".join(fixture.encoded(fixture.raw))
    if finding.start < finding.end:
        mended = (raw[: finding.start] + b"x" + raw[finding.end :]).decode(errors="ignore")
        plain = pasted_fixture(mended, fixture.model, fixture.request, None, None)
        if _count_of_calls(plain) == _count_of_calls(fixture):
            yield "the same output with x in place of the damaged text", plain
    try:
        others = fixtures_for(fixture.model, hub=engine.settings.hub).fixtures
    except WorkbenchError:  # nothing can write this model's scenarios
        return
    others.sort(key=lambda other: -SequenceMatcher(None, fixture.raw[:1000], other.raw[:1000]).ratio())
    for other in [other for other in others if other.id != fixture.id and not other.is_malformed][:_TRIED]:
        yield other.id, other


def _count_of_calls(fixture: Fixture) -> int | None:
    return len(fixture.expected.tool_calls) if fixture.expected else None


def _replayed(engine: Engine, fixture: Fixture, strategy: str, like: Case | None = None) -> Case:
    strategies = [] if strategy == NONSTREAM else [strategy]
    return replay_case(engine, fixture, strategies, like.tokenization if like else None)


def _lines(steps: Iterable[Step]) -> list[ParserLine]:
    found: dict[ParserLine, None] = {}
    for step in steps:
        if step.inside:
            found |= dict.fromkeys(ParserLine(*line) for line in step.inside["lines"])
    return list(found)


def _without(lines: list[ParserLine], steps: Iterable[Step]) -> list[ParserLine]:
    ran = {(line.file, line.line) for line in _lines(steps)}
    return [line for line in lines if (line.file, line.line) not in ran]
