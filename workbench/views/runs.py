"""Runs as a notebook sees them. pandas loads only when a frame is asked for."""

import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING

from workbench.corpus.fixture_files import unknown_id
from workbench.errors import InputError
from workbench.judge.case import Case
from workbench.runs.loading import told_apart
from workbench.runs.run import Run

if TYPE_CHECKING:
    from workbench.views.frames import Frame


def is_named(run_name: str, engine: str) -> bool:
    """Whether `ollama`, `ollama@0.24.0` or a run's whole name means this run."""
    return f"{run_name}-".startswith(engine.replace("@", "-") + "-")


class Runs:
    """One or more runs. Add two to look at them together; index by engine to take one."""

    def __init__(self, runs: Iterable[Run]) -> None:
        self._runs = sorted(told_apart(runs), key=_newest_first)

    def __iter__(self) -> Iterator[Run]:
        return iter(self._runs)

    def __len__(self) -> int:
        return len(self._runs)

    def __add__(self, other: "Runs | Run") -> "Runs":
        return Runs([*self, *as_runs(other)])

    def __repr__(self) -> str:
        return "\n".join(map(repr, self))

    def __getitem__(self, engine: str) -> Run:
        """The newest run of that engine."""
        if named := sorted((run for run in self if is_named(run.name, engine)), key=lambda run: run.name != engine):
            return named[0]
        raise InputError(f"No run is of {engine!r}. Use one of {', '.join(run.name for run in self)}.")

    @cached_property
    def by_fixture(self) -> dict[str, list[Case]]:
        found: dict[str, list[Case]] = {}
        for case in self.all_cases:
            found.setdefault(case.fixture_id, []).append(case)
        return found

    @property
    def all_cases(self) -> list[Case]:
        return [case for run in self for case in run.cases]

    def case(self, fixture_id: str, engine: str | None = None) -> Case:
        """With no engine given, the first that fails the fixture."""
        if fixture_id not in self.by_fixture:
            raise unknown_id(fixture_id, self.by_fixture)
        cases = self.by_fixture[fixture_id]
        if engine is None:
            return min(cases, key=lambda case: (case.status != "fail", not case.parses))
        if named := [case for case in cases if is_named(case.engine, engine)]:
            return min(named, key=lambda case: case.engine != engine)
        raise InputError(f"{engine!r} did not run {fixture_id}. Use one of {', '.join(case.engine for case in cases)}.")

    @cached_property
    def fixtures(self) -> "Frame":
        from workbench.views.frames import fixture_rows, frame

        return frame("fixtures", fixture_rows({c.fixture_id: c.fixture for c in self.all_cases if c.fixture}.values()))

    @cached_property
    def cases(self) -> "Frame":
        from workbench.views.frames import case_rows, frame

        return frame("cases", case_rows(self.all_cases))

    @cached_property
    def checks(self) -> "Frame":
        from workbench.views.frames import check_rows, frame

        return frame("checks", check_rows(self.all_cases))

    @cached_property
    def steps(self) -> "Frame":
        from workbench.views.frames import frame, step_rows

        return frame("steps", step_rows(self.all_cases))

    @cached_property
    def findings(self) -> "Frame":
        from workbench.views.frames import finding_rows, frame

        return frame("findings", finding_rows(self.all_cases))

    @cached_property
    def causes(self) -> "Frame":
        from workbench.views.frames import cause_rows, frame

        return frame("causes", (row for run in self for row in cause_rows(run.cases)))


def _newest_first(run: Run) -> tuple[str, list[int]]:
    return run.engine["name"], [-int(number) for number in re.findall(r"\d{1,9}", run.engine["version"])]


def as_runs(runs: Runs | Run) -> Runs:
    return runs if isinstance(runs, Runs) else Runs([runs])
