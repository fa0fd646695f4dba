"""The explorer: filter cases, and click one to step through it."""

from collections.abc import Callable, Iterable

import ipywidgets as widgets

from workbench.errors import InputError
from workbench.judge.case import Case
from workbench.judge.findings import KINDS
from workbench.views.runs import Runs
from workbench.views.stepper import Stepper

ANY = "any"
_FACETS: dict[str, Callable[[Case], Iterable[str]]] = {
    "engine": lambda case: [case.engine],
    "family": lambda case: [case.family],
    "status": lambda case: [case.shown_status],
    "tag": lambda case: case.fixture.tags if case.fixture else [],
    "kind": lambda case: [finding.kind for finding in case.findings],
}


class Explorer(widgets.VBox):  # type: ignore[misc]
    """`filters` holds the dropdowns by name, `case` is the chosen case, and `stepper` shows it."""

    def __init__(self, runs: Runs, **chosen: str) -> None:
        self._runs = runs
        cases = self._runs.all_cases
        # Kinds come from a fixed list: finding them in every case would make the first view slow.
        options = {
            name: KINDS if name == "kind" else sorted({v for case in cases for v in facet(case)})
            for name, facet in _FACETS.items()
        }
        chosen = ({"status": "fail"} if "fail" in options["status"] else {}) | chosen
        if "engine" in chosen:
            chosen["engine"] = self._runs[chosen["engine"]].name
        for name, value in chosen.items():
            if value not in (ANY, *options.get(name, ())):
                raise InputError(
                    f"No case has {name} {value!r}. Filter by {', '.join(_FACETS)}, with a value that occurs."
                )
        layout, style = (
            {"width": "auto", "flex": "1 1 170px", "margin": "2px 12px 2px 2px"},
            {"description_width": "initial"},
        )
        self.filters = {
            name: widgets.Dropdown(
                options=[ANY, *values], value=chosen.get(name, ANY), description=name, layout=layout, style=style
            )
            for name, values in options.items()
        }
        self._list, self._count = widgets.Select(rows=7, layout={"width": "auto"}), widgets.Label()
        self.stepper = Stepper()
        super().__init__(
            [
                widgets.HBox(list(self.filters.values()), layout={"flex_flow": "row wrap"}),
                self._list,
                self._count,
                self.stepper,
            ]
        )
        for dropdown in self.filters.values():
            dropdown.observe(self._filter, "value")
        self._list.observe(self._open, "value")
        self._filter()

    def __repr__(self) -> str:
        return f"Explorer({self._count.value})"

    @property
    def case(self) -> Case | None:
        chosen: Case | None = self._list.value
        return chosen

    def _filter(self, change: object = None) -> None:
        cases = self._runs.all_cases
        for name, dropdown in self.filters.items():
            cases = (
                cases if dropdown.value == ANY else [case for case in cases if dropdown.value in _FACETS[name](case)]
            )
        self._list.options = [(f"{case.fixture_id}  ·  {case.engine}  ·  {case.shown_status}", case) for case in cases]
        self._list.index = 0 if cases else None
        self._count.value = f"{len(cases)} cases"
        self._open()

    def _open(self, change: object = None) -> None:
        if case := self.case:
            self.stepper.show(self._runs.by_fixture[case.fixture_id], case)
        else:
            self.stepper.load({})


explorer = Explorer
