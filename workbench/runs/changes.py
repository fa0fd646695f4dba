"""What changed between two runs of the same fixtures."""

from collections.abc import Iterable
from dataclasses import dataclass

from workbench.corpus.fixture import Fixture
from workbench.corpus.record import message_of
from workbench.judge.case import Case
from workbench.judge.checks import ALL_STREAMS
from workbench.judge.compare import compare

CHANGES = ("regressed", "fixed", "changed", "no longer judged", "newly judged")
_RANKS = {"pass": 0, "soft_pass": 1, "fail": 2}


@dataclass(frozen=True)
class Change:
    """`changed` is the same status with another parse. `fixture differs` says nothing about the engine."""

    change: str
    before: Case
    after: Case


def changes(before: Iterable[Case], after: Iterable[Case]) -> list[Change]:
    """For the fixtures that both ran, regressions first."""
    earlier = {case.fixture_id: case for case in before}
    pairs = ((earlier[case.fixture_id], case) for case in after if case.fixture_id in earlier)
    found = [Change(change, old, new) for old, new in pairs if (change := _change(old, new))]
    return sorted(found, key=lambda change: (*CHANGES, "fixture differs").index(change.change))


def _change(before: Case, after: Case) -> str | None:
    if before.fixture and after.fixture and _judged_by(before.fixture) != _judged_by(after.fixture):
        return "fixture differs"
    if after.shown_status == "blocked" and before.status in ("pass", "soft_pass"):
        return "regressed"
    if (before.status in _RANKS) != (after.status in _RANKS):
        return "newly judged" if after.status in _RANKS else "no longer judged"
    if before.status not in _RANKS:
        return None
    old, new = _rank(before, after), _rank(after, before)
    if old != new:
        return "regressed" if new > old else "fixed"
    shared = before.parses.keys() & after.parses.keys()
    differs = any(
        compare(before.parses[name], after.parses[name], "")[0] != "pass" for name in shared if after.counts(name)
    )
    return "changed" if differs else None


def _judged_by(fixture: Fixture) -> object:
    expected = message_of(fixture.expected) if fixture.expected else fixture.expected_error
    return fixture.raw, fixture.tools, expected


def _rank(case: Case, other: Case) -> int:
    """The status over the chunkings that both runs tried, so that trying more is not a regression."""
    tried, tried_by_other = (
        {check.strategy for check in each.checks if each.counts(check.strategy)} for each in (case, other)
    )
    shared = tried if tried <= tried_by_other else (tried & tried_by_other) - {ALL_STREAMS}
    return max(
        (_RANKS.get(check.status, 0) for check in case.checks if check.strategy in shared), default=_RANKS[case.status]
    )
