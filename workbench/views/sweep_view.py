"""What a sweep returns."""

from functools import cached_property

from workbench.engines.build import is_named
from workbench.errors import InputError
from workbench.views.searches.strips import Strips
from workbench.views.stepper import Stepper


class SweepView(Strips):
    """`frame` has a row for each point. `show` opens one in `stepper`, as a click does."""

    @cached_property
    def stepper(self) -> Stepper:
        """It holds the strips, under the tokens of the chosen point."""
        stepper = Stepper()
        stepper.buttons.show_sweep(self)
        return stepper

    def show(self, axis: str, at: int, engine: str = "") -> None:
        for number, point in enumerate(self.points):
            if (point.axis, point.at) == (axis, at) and (not engine or is_named(point.case.engine, engine)):
                self.stepper.buttons.open_point(number)
                return
        raise InputError(f"The sweep has no {axis} at {at}. Its `frame` lists every point.")

    def _ipython_display_(self) -> None:
        self.stepper._ipython_display_()
