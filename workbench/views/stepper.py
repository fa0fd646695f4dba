"""The stepper widget."""

import json
from typing import Any

import anywidget
import traitlets

from workbench.diagnosis.doctor import Diagnosis
from workbench.errors import InputError
from workbench.judge.case import Case
from workbench.trace import Json
from workbench.views.diagnosis.captures import captures_payload
from workbench.views.html import Html, asset, render
from workbench.views.payload import stepper_payload
from workbench.views.runs import Runs, is_named


class Stepper(anywidget.AnyWidget):
    """Read or set `step`, `engine`, `strategy` and `beside` ("ENGINE STRATEGY" of a second trace, or "")."""

    _esm = asset("stepper.js") + asset("widget.js")
    _css = asset("workbench.css")

    data = traitlets.Dict().tag(sync=True)
    step = traitlets.Int(-1).tag(sync=True)  # -1 has the page go to the first fault
    engine = traitlets.Unicode().tag(sync=True)
    strategy = traitlets.Unicode().tag(sync=True)
    beside = traitlets.Unicode().tag(sync=True)
    cuts = traitlets.List(traitlets.Int()).tag(sync=True)  # set by clicks between tokens, in the playground

    still: Html | None = None  # what shows where widgets do not

    def show(
        self, cases: list[Case], first: Case, strategy: str | None = None, beside: str = "", cuttable: bool = False
    ) -> None:
        """Load one fixture's cases, and open `first` on its first fault."""
        payload: Json = stepper_payload(cases) | {"cuttable": cuttable}
        traces = payload["views"][cases.index(first)]["traces"] or [{"strategy": "", "findings": [], "steps": []}]
        trace = next((trace for trace in traces if strategy in (None, trace["strategy"])), None)
        if trace is None:
            raise InputError(f"{first!r} has no trace {strategy!r}. Use one of {', '.join(first.parses)}.")
        start = {
            "engine": first.engine,
            "strategy": trace["strategy"],
            "beside": _beside(beside, cases, first, trace["strategy"]),
        }
        self.still = render("case", case=first, payload=payload | {"start": start, "cuttable": False})
        self.load(payload, step=-1 if beside else first_fault(trace), **start)

    def load(self, payload: Json, **position: Any) -> None:
        with self.hold_sync():
            # Half a surrogate pair, which an engine may send, would break the message to the page.
            self.data = json.loads(json.dumps(payload, ensure_ascii=False).encode(errors="replace"))
            for name, value in position.items():
                setattr(self, name, value)

    def _repr_mimebundle_(self, **options: Any) -> Any:
        bundle, metadata = super()._repr_mimebundle_(**options) or ({}, {})
        return bundle | ({"text/html": self.still._repr_html_()} if self.still else {}), metadata

    def __repr__(self) -> str:
        return (
            f"Stepper({self.data.get('title')!r}, engine={self.engine!r}, strategy={self.strategy!r}, step={self.step})"
        )


def first_fault(trace: Json) -> int:
    faults = sorted((finding["soft"], finding["step"]) for finding in trace["findings"])
    return int(faults[0][1]) if faults else max(len(trace["steps"]) - 1, 0)


def _beside(wanted: str, cases: list[Case], first: Case, strategy: str) -> str:
    """The key of a second trace, from an engine, a strategy, or both with a space between."""
    if not wanted:
        return ""
    engine, _, other = wanted.partition(" ")
    if wanted in first.parses:
        return f"{first.engine} {wanted}"
    for case in sorted(cases, key=lambda case: (case.engine != engine, case is first)):
        if is_named(case.engine, engine) and (
            choices := [s for s in ([other] if other else [strategy, *case.responses]) if s in case.parses]
        ):
            return f"{case.engine} {choices[0]}"
    raise InputError(f"There is no trace {wanted!r} to put beside it. Name another engine or chunking that ran.")


def stepper(
    source: Runs | Case | list[Case] | Diagnosis,
    fixture_id: str = "",
    engine: str | None = None,
    strategy: str | None = None,
    beside: str = "",
) -> Stepper:
    """Step through a fixture of some runs, cases at hand, or captures. `beside` names a second engine or chunking."""
    widget = Stepper()
    if isinstance(source, Diagnosis):
        payload = captures_payload(source)
        if views := payload["views"]:
            widget.still = render("capture", payload=payload)
            widget.load(payload, engine=views[0]["engine"], step=first_fault(views[0]["traces"][0]))
        return widget
    if isinstance(source, Case | list):
        cases = source if isinstance(source, list) else [source]
        first = next((case for case in cases if engine and is_named(case.engine, engine)), cases[0])
    else:
        first = source.case(fixture_id, engine)
        cases = source.by_fixture[fixture_id]
    widget.show(cases, first, strategy, beside)
    return widget
