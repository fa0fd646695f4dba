"""Two runs side by side."""

from collections import Counter
from functools import cached_property
from typing import TYPE_CHECKING

from markupsafe import Markup

from workbench.errors import InputError
from workbench.judge.case import Case
from workbench.judge.compare import compare as compare_parses
from workbench.runs.changes import Change, changes
from workbench.runs.loading import renamed
from workbench.views.html import render
from workbench.views.payload import stepper_payload
from workbench.views.runs import Runs

if TYPE_CHECKING:
    from workbench.views.frames import Frame
    from workbench.views.stepper import Stepper


class Comparison:
    """What was fixed, what regressed and what changed from one run to another.

    Args:
        before: One run.
        after: A later run of the same fixtures.
    """

    def __init__(self, before: Runs, after: Runs) -> None:
        self.before, self.after = before.only, after.only
        if (name := self.before.name) == self.after.name:
            self.before, self.after = renamed(self.before, f"{name}-before"), renamed(self.after, f"{name}-after")
        self.found = changes(self.before.cases, self.after.cases)
        ids = [{case.fixture_id for case in run.cases} for run in (self.before, self.after)]
        self._shared, self._unshared = len(ids[0] & ids[1]), len(ids[0] ^ ids[1])
        if not self._shared:
            raise InputError(f"{self.before.name} and {self.after.name} share no fixture. Run both on one corpus.")

    def __repr__(self) -> str:
        counts = Counter(change.change for change in self.found)
        summary = ", ".join(f"{count} {name}" for name, count in counts.items()) or "no change"
        return f"{self.before.name} -> {self.after.name}: {summary} in {self._shared} fixtures"

    @cached_property
    def changes(self) -> "Frame":
        from workbench.views.frames import change_rows, frame

        return frame("changes", change_rows(self.found))

    def stepper(self, fixture_id: str | None = None) -> "Stepper":
        """Both traces on one cursor: of this fixture, or of the first change."""
        from workbench.views.stepper import stepper

        both = Runs([self.before, self.after])
        fixture_id = fixture_id or (self.found[0].after if self.found else self.after.cases[0]).fixture_id
        strategy = _telling_strategy(*(both.case(fixture_id, run.name) for run in (self.before, self.after)))
        return stepper(both, fixture_id, self.before.name, strategy, beside=self.after.name)

    def _repr_html_(self) -> str:
        values = {"changes": self.found, "shared": self._shared, "unshared": self._unshared, "stepper": _both_traces}
        return render("changes", before=self.before, after=self.after, **values)._repr_html_()


def _telling_strategy(before: Case, after: Case) -> str | None:
    shared = [strategy for strategy in after.responses if strategy in before.parses]
    return min(
        shared, key=lambda name: compare_parses(before.parses[name], after.parses[name], "")[0] == "pass", default=None
    )


def _both_traces(change: Change) -> Markup:
    cases, strategy = [change.before, change.after], _telling_strategy(change.before, change.after)
    shown = max(cases, key=lambda case: (bool(case.parses), case.status != "pass"))
    start = (
        {"engine": cases[0].engine, "strategy": strategy, "beside": f"{cases[1].engine} {strategy}"}
        if strategy
        else {"engine": shown.engine}
    )
    return Markup(render("case", case=shown, payload=stepper_payload(cases) | {"start": start}).body)


compare = Comparison
