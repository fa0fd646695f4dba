"""Two runs side by side."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, TypedDict

from markupsafe import Markup

from workbench.errors import InputError
from workbench.judge.case import Case
from workbench.judge.compare import compare as compare_parses
from workbench.runs.changes import Change, changes
from workbench.runs.run import renamed
from workbench.text import counted
from workbench.views.case_details import fitted
from workbench.views.html import Html, fragment, render
from workbench.views.payload import stepper_payload
from workbench.views.runs import Runs
from workbench.views.score import score, severity
from workbench.views.sections import age

if TYPE_CHECKING:
    from workbench.views.frames import Frame
    from workbench.views.stepper import Stepper


class Comparison:
    """Two runs. `found` lists what changed, regressions first, and `changes` is the same as a frame.

    `new_failures` are the failing cases whose fixtures the earlier run lacks.
    """

    def __init__(self, before: Runs, after: Runs) -> None:
        self.before, self.after = before.only, after.only
        if (name := self.before.name) == self.after.name:
            self.before, self.after = renamed(self.before, f"{name}-before"), renamed(self.after, f"{name}-after")
        self.found = changes(self.before.cases, self.after.cases)
        earlier = {case.fixture_id: case for case in self.before.cases}
        self._shared = [(earlier[case.fixture_id], case) for case in self.after.cases if case.fixture_id in earlier]
        self._added = [case for case in self.after.cases if case.fixture_id not in earlier]
        self._dropped = len(earlier) - len(self._shared)
        self.new_failures = sorted((case for case in self._added if case.fails), key=severity)
        if not self._shared:
            raise InputError(f"{self.before.name} and {self.after.name} share no fixture. Run both on one corpus.")

    def __repr__(self) -> str:
        summary = ", ".join(self._tallies.values()) or "no change"
        text = f"{self.before.name} -> {self.after.name}: {summary} in {counted(len(self._shared), 'fixture')}"
        if self._added:
            text += f"; {len(self._added)} more ran only after, of which {len(self.new_failures)} fail"
            if malformed := sum(case.is_malformed for case in self.new_failures):
                text += f" ({malformed} malformed)"
        if self._dropped:
            text += f"; {self._dropped} ran only before"
        return text

    @property
    def _tallies(self) -> dict[str, str]:
        tallies = {}
        for kind, count in Counter(change.change for change in self.found).items():
            alike = [change for change in self.found if change.change is kind]
            parts = {"malformed": sum(it.after.is_malformed for it in alike)}
            parts["unconfirmed"] = sum(it.is_unconfirmed for it in alike)
            apart = ", ".join(f"{number} {what}" for what, number in parts.items() if number)
            tallies[kind.value] = f"{count} {kind}" + (f" ({apart})" if apart else "")
        return tallies

    @cached_property
    def changes(self) -> "Frame":
        from workbench.views.frames import change_rows, frame

        return frame("changes", change_rows(self.found))

    def stepper(self, fixture_id: str | None = None) -> "Stepper":
        """Both traces on one cursor.

        Args:
            fixture_id: The fixture to step through. The default is the first that changed.
        """
        from workbench.views.stepper import stepper

        if fixture_id is None:
            fixture_id = (self.found[0].after if self.found else self._shared[0][1]).fixture_id
        both = Runs([self.before, self.after])
        before, after = both.case(fixture_id, self.before.name), both.case(fixture_id, self.after.name)
        return stepper([before, after], **_start(before, after))

    def _repr_html_(self) -> str:
        return self.html()._repr_html_()

    def html(self, pages: Sequence[str | None] = (), index: str | None = None) -> Html:
        """`pages` names the page of each run, and `index` the file of the index, where they are beside this one."""
        details = fitted({change.after.fixture_id: _both_traces(change) for change in self.found})
        return render(
            "changes",
            runs=[self.before, self.after],
            scores=[score([pair[side] for pair in self._shared]) for side in (0, 1)],
            ages=[age(self.before.engine), age(self.after.engine)],
            changes=self.found,
            counts=Counter(change.change.value for change in self.found),
            tallies=self._tallies,
            shared=len(self._shared),
            unshared=len(self._added) + self._dropped,
            new_failures=self.new_failures,
            details=details,
            pages=pages or [None, None],
            is_a_page=bool(pages),
            index=index,
        )


class _Start(TypedDict, total=False):
    engine: str
    strategy: str
    beside: str


def _start(before: Case, after: Case) -> _Start:
    """A chunking that both ran, and in which they differ if there is one. Failing that, the worse side."""

    def is_alike(strategy: str) -> bool:
        return compare_parses(before.parses[strategy], after.parses[strategy], "")[0] == "pass"

    shared = [strategy for strategy in after.responses if strategy in before.responses]
    if not shared:
        return {"engine": min(before, after, key=severity).engine}
    strategy = min(shared, key=is_alike)
    return {"engine": before.engine, "strategy": strategy, "beside": f"{after.engine} {strategy}"}


def _both_traces(change: Change) -> Markup:
    cases = [change.before, change.after]
    state = {"data": stepper_payload(cases), **_start(*cases)}
    return fragment("case", case=min(cases, key=severity), state=state)
