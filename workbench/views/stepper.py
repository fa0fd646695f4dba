"""The stepper: a response on show, and the buttons that lead from it to a bug report."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import traitlets

from workbench.errors import InputError
from workbench.judge.case import Case
from workbench.trace import Json
from workbench.views.actions import Actions
from workbench.views.payload import with_reference
from workbench.views.runs import Runs
from workbench.views.stepper_state import StepperState

if TYPE_CHECKING:
    from workbench.diagnosis.doctor import Diagnosis


class Stepper(StepperState):
    """Steps through a response. A name that fits no trace raises an error, which lists those that do.

    Attributes:
        step: The step on show, counted from 0. It can be set, as can the next three.
        engine: The run on show. `vllm` and `vllm@0.30.0` name one too.
        strategy: The chunking on show.
        beside: A second trace: an engine, a chunking, both with a space between, or "" for none.
        case: The case on show. After a sweep or a shrink, it is the one that they led to.
    """

    def __init__(self, folder: str | Path = "my-fixtures") -> None:
        self.buttons = Actions(self, Path(folder))
        super().__init__()

    def show(self, case: Case, strategy: str | None = None, among: Sequence[Case] = (), cuttable: bool = False) -> None:
        """Begin anew on a case's first fault. `among` are all the engines' cases of its fixture."""
        with self.hold_sync():
            self.buttons.forget()
            self.cases = among or [case]
            self.load(with_reference(self.cases) | {"cuttable": cuttable}, case.engine, strategy)

    def load(self, payload: Json, engine: str = "", strategy: str | None = None, beside: str = "") -> None:
        with self.hold_sync():
            super().load(payload, engine, strategy, beside)
            self.actions = self.buttons.on_offer()

    def clear(self) -> None:
        self.cases = ()
        self.buttons.forget()
        self.load({})

    def requests(self) -> dict[str, Callable[..., object]]:
        return self.buttons.by_name()

    @traitlets.observe("tab", "engine")
    def _look_inside(self, change: traitlets.Bunch) -> None:
        """Only once the tab is open, as it takes a few more replays."""
        if (
            self.tab == "inside"
            and self.case
            and self.coverage_diff.get("engine") != self.engine
            and not self._is_placing
        ):
            self.buttons.coverage_diff()


def stepper(
    source: "Runs | Case | list[Case] | Diagnosis",
    fixture_id: str = "",
    engine: str | None = None,
    strategy: str | None = None,
    beside: str = "",
    *,
    problem: str | None = None,
    folder: str | Path = "my-fixtures",
) -> Stepper:
    """Step through a response token by token. It opens on the first fault.

    Args:
        source: Runs, a case, one fixture's cases, or a diagnosis with its captures.
        fixture_id: Which fixture of the runs.
        engine: The run to open on. The default is the first that fails.
        strategy: The chunking to open on. The default is one that shows the harm.
        beside: A second engine or chunking, to step with the same cursor.
        problem: What is wrong though the response is right. It is shown in place of "pass".
        folder: Where the Save button keeps fixtures.
    """
    widget = Stepper(folder)
    if isinstance(source, Runs):
        engine = source.case(fixture_id, engine).engine
        source = source.by_fixture[fixture_id]
    if isinstance(source, Case | list):
        widget.cases = cases = source if isinstance(source, list) else [source]
        if not cases:
            raise InputError("There is no case to step through. Give at least one.")
        widget.load(with_reference(cases) | {"problem": problem}, engine or "", strategy, beside)
    else:
        from workbench.views.capture_payload import captures_payload

        if problem is None and source.errors:
            problem = source.verdict
        widget.load(captures_payload(source) | {"problem": problem}, engine or "")
    return widget
