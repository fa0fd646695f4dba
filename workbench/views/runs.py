"""Runs and fixtures as a notebook sees them. pandas loads only when a frame is asked for."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from workbench.corpus.fixture import Fixture
from workbench.corpus.fixture_files import unknown_id
from workbench.engines.build import is_named
from workbench.errors import InputError
from workbench.judge.case import Case
from workbench.judge.harm import HARMS
from workbench.runs.loading import by_precedence, told_apart
from workbench.runs.run import Run
from workbench.runs.store import collector_paused

if TYPE_CHECKING:
    from workbench.views.frames import Frame


class Runs:
    """One or more runs, with their frames. Add two to look at them together; index by engine to take one."""

    def __init__(self, members: Iterable[Run]) -> None:
        self.members = by_precedence(told_apart(members))

    def __iter__(self) -> Iterator["Runs"]:
        return (Runs([run]) for run in self.members)

    def __len__(self) -> int:
        return len(self.members)

    def __add__(self, other: "Runs") -> "Runs":
        return Runs([*self.members, *other.members])

    @collector_paused()
    def __repr__(self) -> str:
        return "\n".join(map(repr, self.members))

    def __getitem__(self, engine: str) -> "Runs":
        """The newest run of that engine."""
        engine = str(engine)  # a number is the commonest mistake
        named = [run for run in self.members if is_named(run.name, engine) or is_named(run.engine.run_name, engine)]
        if not named:
            raise InputError(f"No run is of {engine!r}. Use one of {', '.join(run.name for run in self.members)}.")
        return Runs([min(named, key=lambda run: run.name != engine)])

    @property
    def only(self) -> Run:
        """The record of the one run that this holds."""
        if len(self) != 1:
            raise InputError(f"This takes one run, not {len(self)}. Pick one, as in runs['ollama'].")
        return self.members[0]

    @property
    def name(self) -> str:
        return self.only.name

    @property
    def path(self) -> Path | None:
        return self.only.path

    @cached_property
    def by_fixture(self) -> dict[str, list[Case]]:
        found: dict[str, list[Case]] = {}
        for case in self.all_cases:
            found.setdefault(case.fixture_id, []).append(case)
        return found

    @property
    def all_cases(self) -> list[Case]:
        return list(chain.from_iterable(run.cases for run in self.members))

    def case(self, fixture_id: str, engine: str | None = None) -> Case:
        """One fixture on one engine. With no engine given, the one on which it does the most harm."""
        if fixture_id not in self.by_fixture:
            raise unknown_id(fixture_id, self.by_fixture)
        cases = self.by_fixture[fixture_id]
        if engine is None:
            return min(cases, key=_interest)
        builds = {run.name for run in self.members if is_named(run.engine.run_name, engine)}
        if named := [case for case in cases if case.engine in builds or is_named(case.engine, engine)]:
            return min(named, key=lambda case: case.engine != engine)
        raise InputError(f"{engine!r} did not run {fixture_id}. Use one of {', '.join(case.engine for case in cases)}.")

    @cached_property
    def fixtures(self) -> "Frame":
        by_id = {case.fixture_id: case.fixture for case in self.all_cases if case.fixture}
        return Fixtures(by_id.values()).frame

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

        return frame("causes", chain.from_iterable(cause_rows(run.cases) for run in self.members))


def _interest(case: Case) -> tuple[int, bool, bool]:
    harm = HARMS.index(case.harm) if case.harm else len(HARMS)
    return harm, case.status != "fail", not case.was_replayed


class Fixtures(list[Fixture]):
    """A list of fixtures, which shows as its `frame`."""

    @property
    def frame(self) -> "Frame":
        from workbench.views.frames import fixture_rows, frame

        return frame("fixtures", fixture_rows(self))

    def _repr_html_(self) -> str:
        return self.frame._repr_html_()
