"""What a probe found, and how much may be concluded from it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from math import comb
from pathlib import Path

from workbench.diagnosis.doctor import Diagnosis
from workbench.diagnosis.symptoms import Symptom
from workbench.trace import Json

SIGNIFICANCE = 0.05


@dataclass
class ProbeRow:
    """One trial on one route."""

    trial: str
    route: str
    answered: int = 0
    failed: int = 0  # of the answered
    with_calls: int = 0  # of the answered
    unanswered: int = 0  # a limit, a server error or a lost connection says nothing of tool calls
    codes: Counter[str] = field(default_factory=Counter)


@dataclass(frozen=True, repr=False)
class ProbeResult:
    rows: tuple[ProbeRow, ...]
    conclusion: str
    folder: Path  # has one capture for each request
    diagnosis: Diagnosis  # of those captures

    def __repr__(self) -> str:
        return f"ProbeResult({self.conclusion!r})"

    @property
    def first_of_each_code(self) -> list[Symptom]:
        firsts: dict[str, Symptom] = {}
        for symptom in self.diagnosis.findings:
            firsts.setdefault(symptom.code, symptom)
        return list(firsts.values())

    def to_json(self) -> Json:
        rows, findings = [vars(row) for row in self.rows], self.diagnosis.to_json()["findings"]
        return {"conclusion": self.conclusion, "rows": rows, "folder": str(self.folder), "findings": findings}


def conclude(rows: Sequence[ProbeRow], is_suite: bool) -> str:
    lost = sum(row.unanswered for row in rows)
    caveat = f" {lost} requests got no usable answer, and count neither way." if lost else ""
    if not any(row.answered for row in (rows if is_suite else rows[:1])):
        return f"Nothing can be concluded.{caveat}"
    return (_of_suite(rows) if is_suite else _of_changes(rows[0], rows[1:])) + caveat


def _of_suite(rows: Sequence[ProbeRow]) -> str:
    answered, routes = sum(row.answered for row in rows), {row.route for row in rows}
    failing = [f"{row.trial} at {row.route}" if len(routes) > 1 else row.trial for row in rows if row.failed]
    if failing:
        return f"{sum(row.failed for row in rows)} of {answered} answers were faulty: {'; '.join(failing)}."
    return f"All {answered} answers were sound. That does not rule out a rare fault, or one that your request causes."


def _of_changes(given: ProbeRow, changes: Sequence[ProbeRow]) -> str:
    start = f"As given, {given.failed} of {given.answered} answers were faulty"
    if not given.failed:
        bound = 1 - SIGNIFICANCE ** (1 / given.answered)
        others = "; ".join(_tally(row) for row in changes if row.failed)
        then = (
            f"Faults came only after a change: {others}."
            if others
            else "If yours fails more often, suspect the client."
        )
        return f"{start}, which still allows a failure rate of up to {bound:.0%}. {then}"
    # An answer without a call cannot have a broken one.
    better = [row for row in changes if row.with_calls and row.failed / row.answered < given.failed / given.answered]
    if proven := [row for row in better if _chance(given, row) * len(changes) <= SIGNIFICANCE]:
        return f"{start}. These changes help by more than chance explains: {'; '.join(map(_tally, proven))}."
    if better:
        return f"{start}. Chance could explain the lower counts of {'; '.join(map(_tally, better))}. Repeat more often."
    routes = {row.route for row in (given, *changes)}
    then = "suspect the model or the request" if len(routes) > 1 else "try a second route"
    return f"{start}, and no single change was seen to give sound calls more often. Next, {then}."


def _tally(row: ProbeRow) -> str:
    return f"{row.trial} ({row.failed} of {row.answered})"


def _chance(given: ProbeRow, changed: ProbeRow) -> float:
    """Fisher's exact test: how likely so few of the failures would fall to the change if it made no difference."""
    failed, total = given.failed + changed.failed, given.answered + changed.answered
    ways = sum(comb(changed.answered, few) * comb(given.answered, failed - few) for few in range(changed.failed + 1))
    return ways / comb(total, failed)
