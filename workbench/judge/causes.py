"""Many cases at once: grouped by their cause, and counted by their footnotes."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from workbench.judge.case import Case
from workbench.judge.caveats import Caveat
from workbench.judge.fault import Cause
from workbench.judge.harm import HARMS


@dataclass(frozen=True)
class CauseGroup:
    cause: Cause
    cases: tuple[Case, ...]  # the shortest output first

    @property
    def example(self) -> Case:
        return self.cases[0]

    @property
    def caveats(self) -> list[Caveat]:
        """Any that its cases have. Empty for a group of confirmed ones."""
        return sorted({caveat for case in self.cases if case.is_unconfirmed for caveat in case.caveats})

    @property
    def smallest_delta(self) -> int | None:
        """For a cause that needs multi-token deltas, the fewest tokens in one that show it in any of its cases."""
        return min((case.smallest_delta for case in self.cases if case.smallest_delta), default=None)


def by_cause(cases: Iterable[Case]) -> list[CauseGroup]:
    """Sound output first, then the confirmed, the most harmful and the most common."""
    alike: dict[tuple[Cause, bool], list[Case]] = {}
    for case in cases:
        if case.cause:
            alike.setdefault((case.cause, case.is_unconfirmed), []).append(case)
    groups = [CauseGroup(cause, tuple(sorted(group, key=_size))) for (cause, _), group in alike.items()]
    return sorted(
        groups,
        key=lambda group: (
            group.example.is_malformed,
            bool(group.caveats),
            HARMS.index(group.cause.harm),
            -len(group.cases),
        ),
    )


def footnotes_among(cases: Iterable[Case]) -> Counter[str]:
    """Of the cases that reached a parser."""
    return Counter(note for case in cases if case.was_replayed for note in case.footnotes)


def _size(case: Case) -> tuple[int, str]:
    return len(case.fixture.raw) if case.fixture else 0, case.fixture_id
