"""What the grader says of an answer."""

from dataclasses import dataclass

from workbench.diagnosis.doctor import Diagnosis
from workbench.judge.case import Case
from workbench.views.html import render
from workbench.views.prompts import Prompts
from workbench.views.stepper import stepper


@dataclass(frozen=True)
class Attempt:
    name: str
    problem: str | None
    evidence: Case | Diagnosis | Prompts
    strategy: str | None = None  # that shows the problem; by default the stepper finds one
    step: int | None = None  # that the problem speaks of
    tab: str = "step"

    def view(self) -> object:
        if isinstance(self.evidence, Prompts):
            return self.evidence
        shown = stepper(self.evidence, strategy=self.strategy, problem=self.problem)
        shown.tab = self.tab
        if self.step is not None:
            shown.step = self.step
        return shown


@dataclass(frozen=True, repr=False)
class Verdict:
    attempts: list[Attempt]

    @property
    def failures(self) -> list[Attempt]:
        return [attempt for attempt in self.attempts if attempt.problem]

    def __repr__(self) -> str:
        score = f"{len(self.attempts) - len(self.failures)} of {len(self.attempts)} cases are right."
        return f"{'Not yet' if self.failures else 'Passed'}: {score}"

    def _ipython_display_(self) -> None:
        from IPython.display import display

        views = [first.view() for first in self.failures[:1]]
        display(render("verdict", verdict=self), *views)  # type: ignore[no-untyped-call]
