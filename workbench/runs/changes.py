"""What changed between two runs of the same fixtures."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from enum import StrEnum

from workbench.corpus.fixture import ENDING_UNKNOWN, Fixture
from workbench.corpus.record import message_of, request_to_json
from workbench.judge.case import Case
from workbench.judge.checks import ALL_STREAMS
from workbench.judge.compare import compare
from workbench.judge.harm import HARMS, worst_harm
from workbench.judge.recovery import RECOVERIES
from workbench.wire.request import Request

_STATUS_RANKS = {"pass": 0, "soft_pass": 1, "fail": 2}


class ChangeKind(StrEnum):
    """In the order in which changes are listed."""

    REGRESSED = "regressed"  # a worse status, harm or recovery
    FIXED = "fixed"
    CHANGED = "changed"  # the same status with another response
    NO_LONGER_JUDGED = "no longer judged"
    NEWLY_JUDGED = "newly judged"
    FIXTURE_DIFFERS = "fixture differs"  # which says nothing about the engine


@dataclass(frozen=True)
class Change:
    change: ChangeKind
    before: Case
    after: Case

    @property
    def _worse(self) -> Case:
        return self.before if self.change is ChangeKind.FIXED else self.after

    @property
    def is_unconfirmed(self) -> bool:
        return self._worse.is_unconfirmed

    @property
    def what(self) -> str:
        """The change in a line: of the verdict if that moved, and else of the response."""
        before, after = self.before.verdict, self.after.verdict
        if before != after:
            text = f"{before} → {after}"
        elif difference := _difference(self.before, self.after):
            text = f"still {after}; {difference}"
        else:
            text = f"still {after}"
        if _was_edited(self.before, self.after):
            text += " (the fixture was edited too)"
        if self.is_unconfirmed:
            text += f" (unconfirmed: {', '.join(self._worse.caveats)})"
        return text


def changes(before: Iterable[Case], after: Iterable[Case]) -> list[Change]:
    """For the fixtures that both ran: regressions first, and of those the confirmed and most harmful."""
    earlier = {case.fixture_id: case for case in before}
    found = []
    for new in after:
        old = earlier.get(new.fixture_id)
        if old and (change := change_between(old, new)):
            found.append(change)
    return sorted(found, key=_order)


def _order(change: Change) -> tuple[int, ...]:
    harm = worst_harm([change.before.harm, change.after.harm])
    return list(ChangeKind).index(change.change), change.is_unconfirmed, HARMS.index(harm) if harm else len(HARMS)


def change_between(before: Case, after: Case) -> Change | None:
    """The one answer to whether a fixture's result changed, for `compare`, `bisect`, JUnit and the matrix."""
    kind = _kind(before, after)
    # An edit may excuse the engine, but it must never hide that things got worse.
    if kind not in (ChangeKind.REGRESSED, ChangeKind.NO_LONGER_JUDGED) and _was_edited(before, after):
        kind = ChangeKind.FIXTURE_DIFFERS
    return Change(kind, before, after) if kind else None


def has_regressed(before: Case, after: Case) -> bool:
    """The part of that answer which needs no response."""
    if _recovers_worse(after, before):
        return True
    if after.refused or (after.blocked and not after.is_malformed):
        return before.status in ("pass", "soft_pass")
    if before.status not in _STATUS_RANKS or after.status not in _STATUS_RANKS:
        return False
    if (before.recovery and after.recovery) or _recovers_worse(before, after):
        return False  # a better recovery may make the modes differ, or let the other ending lead, which is no loss
    return _status_rank(after, before) > _status_rank(before, after) or _harms_more(after, before)


def _kind(before: Case, after: Case) -> ChangeKind | None:
    was_judged, is_judged = before.status in _STATUS_RANKS, after.status in _STATUS_RANKS
    if has_regressed(before, after):
        return ChangeKind.REGRESSED
    if _recovers_worse(before, after):
        return ChangeKind.FIXED
    if after.is_malformed and before.blocked != after.blocked and (was_judged or is_judged):
        return ChangeKind.CHANGED  # to a grammar that prevents the mistake, or to a parser that recovers from it
    if was_judged != is_judged:
        return ChangeKind.NEWLY_JUDGED if is_judged else ChangeKind.NO_LONGER_JUDGED
    if not is_judged:
        return None
    if _status_rank(after, before) < _status_rank(before, after):
        return ChangeKind.FIXED
    return ChangeKind.CHANGED if _difference(before, after) else None


def _recovers_worse(case: Case, other: Case) -> bool:
    """In any response that both have. A mistake that a grammar prevents is as good as one that is recovered."""
    pairs = [(_recovery_of_either_ending(case), _recovery_of_either_ending(other))]
    if case.is_malformed and other.is_malformed:
        its = dict.fromkeys(case.recoveries, RECOVERIES[0]) if other.blocked else other.recoveries
        pairs = [(recovery, its.get(strategy)) for strategy, recovery in case.recoveries.items()]
    return any(this and that and RECOVERIES.index(this) > RECOVERIES.index(that) for this, that in pairs)


def _recovery_of_either_ending(case: Case) -> str | None:
    """Where the ending is unknown, each run leads with its own worse one, and the cut one has no recovery."""
    return (case.recovery or ending.recovery) if (ending := case.setup.other_ending) else None


def _status_rank(case: Case, other: Case) -> int:
    """The status over the strategies that both runs tried, so that trying more is not a regression."""
    shared = set(case.statuses)
    if not shared <= other.statuses.keys():
        shared = (shared & other.statuses.keys()) - {ALL_STREAMS}
    ranks = [_STATUS_RANKS.get(case.statuses[strategy], 0) for strategy in shared]
    return max(ranks, default=_STATUS_RANKS[case.status])


def _harms_more(case: Case, other: Case) -> bool:
    if not (case.has_traces and other.has_traces):
        return False  # without both finish reasons, the harms are not of the same evidence
    shared = case.harms.keys() & other.harms.keys()
    return _harm_rank(case, shared) < _harm_rank(other, shared)


def _harm_rank(case: Case, strategies: Collection[str]) -> int:
    return HARMS.index(worst_harm(case.harms[strategy] for strategy in strategies) or "harmless")


def _difference(before: Case, after: Case) -> str | None:
    """How the responses differ, in the first strategy in which they do."""
    for strategy, parse in after.parses.items():
        if strategy not in before.parses or not after.counts(strategy):
            continue
        _, words = compare(before.parses[strategy], parse, "was", "now")
        old, new = before.finish_reason_of(strategy), after.finish_reason_of(strategy)
        if not words and old and new and old != new:
            words = f"finish_reason: was {old!r}, now {new!r}"
        if words:
            return f"{words} ({strategy})"
    if before.prefix and after.prefix and before.prefix != after.prefix:
        return f"prefix: was {before.prefix}, now {after.prefix}"
    return None


def _was_edited(before: Case, after: Case) -> bool:
    if before.fixture is None or after.fixture is None:
        return False
    if not _is_same_request(before.fixture.request, after.fixture.request):
        return True
    return _judged_by(before.fixture) != _judged_by(after.fixture)


def _judged_by(fixture: Fixture) -> object:
    if ENDING_UNKNOWN in fixture.tags:  # so the worse ending may be another one in each run
        return fixture.raw, fixture.generation_prompt
    expected = message_of(fixture.expected) if fixture.expected else fixture.expected_error
    return fixture.raw, fixture.generation_prompt, fixture.truncated, expected


def _is_same_request(before: Request, after: Request) -> bool:
    if before.body == after.body:
        return True
    return before.tools == after.tools and request_to_json(before) == request_to_json(after)
