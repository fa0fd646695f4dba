"""The explorer: filter and sort cases, and click one to step through it. `assets/explorer.js` draws its table."""

from collections.abc import Callable, Iterable

import traitlets
from IPython.display import display
from markupsafe import Markup

from workbench.errors import InputError
from workbench.judge.case import Case
from workbench.judge.findings import KINDS
from workbench.judge.harm import HARMS
from workbench.text import shortened
from workbench.trace import Json
from workbench.views.html import fragment
from workbench.views.runs import Runs
from workbench.views.score import severity
from workbench.views.stepper import Stepper
from workbench.views.widget import Widget

ANY = "any"
_LONGEST_FINDING = 200
# The cheap ones come first, since only the cases that they leave need their findings.
_FACETS: dict[str, Callable[[Case], Iterable[str | None]]] = {
    "engine": lambda case: [case.engine],
    "family": lambda case: [case.family],
    "status": lambda case: [case.shown_status],
    "tag": lambda case: case.tags,
    "harm": lambda case: [case.harm],
    "output": lambda case: ["malformed" if case.is_malformed else "sound"],
    "prefix": lambda case: [case.prefix],
    "kind": lambda case: [finding.kind for finding in case.findings],
}


class Explorer(Widget):
    """A table of cases, over a stepper.

    Attributes:
        filters: Each filter's value, by name. Assign another dict to change them.
        case: The chosen case.
        stepper: The stepper that shows it.
    """

    options = traitlets.Dict().tag(shared=True)
    filters = traitlets.Dict().tag(shared=True)
    rows = traitlets.List(traitlets.Dict()).tag(shared=True)
    chosen = traitlets.Int(-1).tag(shared=True)  # a place in `runs.all_cases`

    def __init__(self, runs: Runs, filters: dict[str, str]) -> None:
        self._runs, self._cases = runs, runs.all_cases
        self.stepper = Stepper()
        super().__init__("explorer")
        self.options = {name: [ANY, *_values(name, self._cases)] for name in _FACETS}
        self.filters = filters

    def __repr__(self) -> str:
        return f"Explorer({len(self.rows)} cases)"

    @property
    def case(self) -> Case | None:
        return self._cases[self.chosen] if self.chosen >= 0 else None

    def static_text(self, state: Json) -> Markup:
        return fragment("static_explorer", rows=self.rows)

    @traitlets.validate("filters")
    def _complete(self, proposal: traitlets.Bunch) -> dict[str, str]:
        filters: dict[str, str] = dict.fromkeys(_FACETS, ANY) | proposal.value
        if filters["engine"] != ANY:
            filters["engine"] = self._runs[filters["engine"]].name
        for name, value in filters.items():
            if name not in _FACETS:
                raise InputError(f"There is no filter {name!r}. Use one of {', '.join(_FACETS)}.")
            if value not in self.options[name]:
                raise InputError(f"No case has the {name} {value!r}. Use one of {', '.join(self.options[name])}.")
        return filters

    @traitlets.observe("filters")
    def _filter(self, change: object) -> None:
        numbers = list(range(len(self._cases)))
        for name, facet in _FACETS.items():
            if self.filters[name] != ANY:
                numbers = [number for number in numbers if self.filters[name] in facet(self._cases[number])]
        numbers.sort(key=lambda number: severity(self._cases[number]))
        with self.hold_sync():
            self.rows = [_row(number, self._cases[number]) for number in numbers]
            if self.chosen not in numbers:
                self.chosen = numbers[0] if numbers else -1

    @traitlets.observe("chosen")
    def _open(self, change: object) -> None:
        if case := self.case:
            self.stepper.show(case, among=self._runs.by_fixture[case.fixture_id])
        else:
            self.stepper.clear()

    def _ipython_display_(self) -> None:
        super()._ipython_display_()
        display(self.stepper)  # type: ignore[no-untyped-call]


def _values(name: str, cases: list[Case]) -> list[str]:
    if name in ("harm", "kind"):
        return list(HARMS if name == "harm" else KINDS)
    values: set[str | None] = set()
    for case in cases:
        values.update(_FACETS[name](case))
    return sorted(filter(None, values))


def _row(number: int, case: Case) -> Json:
    return {
        "number": number,
        "rank": severity(case),
        "verdict": case.verdict,
        "unconfirmed": case.is_unconfirmed,
        "fixture": case.fixture_id,
        "engine": case.engine,
        "status": case.shown_status,
        "prefix": case.prefix_layer or case.prefix or "",
        "finding": shortened(case.message, _LONGEST_FINDING),
    }


def explorer(
    runs: Runs,
    *,
    harm: str = ANY,
    engine: str = ANY,
    family: str = ANY,
    status: str | None = None,
    kind: str = ANY,
    tag: str = ANY,
    output: str = ANY,
    prefix: str = ANY,
) -> Explorer:
    """A sortable table of cases, the most harmful first. A click on one opens it in a stepper.

    Args:
        runs: The runs whose cases to list. The other arguments are the filters' first values.
        harm: Such as `wrong-call`.
        engine: A run's name, or an engine's for its newest run.
        family: A model family, such as `glm`.
        status: The spec's verdict, `blocked` or `any`. The default is `fail`, unless nothing fails, or a harm or
            a prefix is given.
        kind: A kind of finding, such as `dropped-whitespace`.
        tag: A tag of the fixture, such as `truncated`.
        output: `sound` or `malformed`.
        prefix: `kept` or `broken`.
    """
    if status is None:
        has_failures = any(case.shown_status == "fail" for case in runs.all_cases)
        status = "fail" if has_failures and harm == prefix == ANY else ANY
    filters = {"harm": harm, "engine": engine, "family": family, "status": status, "kind": kind, "tag": tag}
    return Explorer(runs, filters | {"output": output, "prefix": prefix})
