"""The stepper's buttons, which lead from a case to a bug report: sweep, shrink, save and report."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from workbench.corpus.fixture import Fixture
from workbench.corpus.saving import save_fixture
from workbench.corpus.strategies import DEFAULT_STRATEGIES
from workbench.corpus.tokens import Tokenization
from workbench.engines.base import Engine
from workbench.engines.registry import BUILT_IN
from workbench.errors import InputError
from workbench.judge.case import Case
from workbench.runs.coverage_diff import coverage_diff
from workbench.runs.replay import describe, engine_behind
from workbench.runs.warm import borrow, can_replay, engine_of
from workbench.searches.shrink import shrink_case
from workbench.searches.sweep import sweep
from workbench.searches.variants import sample_of
from workbench.trace import NONSTREAM, Json
from workbench.views.html import without_assets
from workbench.views.searches.shrunk import ShrinkView
from workbench.views.searches.strips import Strips
from workbench.views.stepper_state import StepperState

_ENGINE_TAG = "x-seen-on-"


class _Origin(NamedTuple):
    """Where a stepper was before a button led it to another case."""

    cases: Sequence[Case]
    payload: Json
    engine: str
    strategy: str


class Actions:
    def __init__(self, stepper: StepperState, folder: Path) -> None:
        self._stepper, self._folder = stepper, folder
        self._origin: _Origin | None = None
        self._swept: Strips | None = None
        self._shrunk: ShrinkView | None = None

    def by_name(self) -> dict[str, Callable[..., object]]:
        return {
            "back": self.back,
            "sweep": self.sweep,
            "open_point": self.open_point,
            "shrink": self.shrink,
            "save": self.save,
            "report": self.report,
        }

    def on_offer(self) -> list[str]:
        cases = [case for case in self._stepper.cases if case.fixture]
        if not cases:
            return []
        names = ["save"]
        if any(map(can_replay, cases)):
            names = ["sweep", "shrink", "save", "report"]
        return ["back", *names] if self._origin else names

    def forget(self) -> None:
        self._origin = self._swept = self._shrunk = None
        self._stepper.sweep = ""
        self._stepper.news = {}
        if self._stepper.tab in ("inside", "sweep", "report"):
            self._stepper.tab = "step"

    def back(self) -> None:
        stepper, origin = self._stepper, self._origin
        if origin:
            with stepper.hold_sync():
                stepper.cases = origin.cases
                stepper.load(origin.payload, origin.engine, origin.strategy)
                stepper.tab, stepper.news, stepper.point = "step", {}, -1

    def sweep(self) -> None:
        engine, remark = self._start("Sweeping")
        swept = Strips(sweep(engine, sample_of(self._case)))
        self._remember_origin()
        self.show_sweep(swept)
        self._stepper.say(f"Click a cell to step through it, and then Shrink or Bug report. {remark}".strip())

    def show_sweep(self, swept: Strips) -> None:
        self._swept = swept
        with self._stepper.hold_sync():
            self._stepper.sweep, self._stepper.tab = without_assets(swept._repr_html_()), "sweep"
            self.open_point(swept.points.index(swept.worst))

    def open_point(self, number: int) -> None:
        assert self._swept
        point = self._swept.points[number]
        with self._stepper.hold_sync():
            self._stepper.point, self._stepper.news = number, {}
            self._stepper.turn_to(point.case, point.strategy if point.case.parses else None)

    def shrink(self) -> ShrinkView:
        if self._shrunk and self._shrunk.case is self._case:
            return self._shrunk
        engine, remark = self._start("Shrinking")
        self._shrunk = shrunk = ShrinkView(shrink_case(engine, self._case, self._stepper.strategy))
        self._remember_origin()
        with self._stepper.hold_sync():
            self._stepper.turn_to(shrunk.case, shrunk.chunking)
            self._stepper.tab = "step"
            self._stepper.say(f"Shrunk {shrunk.summary} {remark}".strip(), "done")
        return shrunk

    def report(self) -> None:
        markdown = self.shrink().bug_report().markdown
        with self._stepper.hold_sync():
            self._stepper.report, self._stepper.tab = markdown, "report"

    def coverage_diff(self) -> None:
        """Set the faulty step's lines against those of a replay that passes."""
        case = self._case
        if engine := engine_behind(case.build):
            borrow(engine)
        if found := coverage_diff(case):
            fields = ("strategy", "step", "passing", "only_here", "only_there")
            self._stepper.coverage_diff = {name: getattr(found, name) for name in fields} | {"engine": case.engine}

    def save(self, name: str) -> Fixture:
        case, strategy = self._case, self._stepper.strategy
        assert case.fixture
        fixture = case.fixture
        if strategy not in ("", NONSTREAM, *DEFAULT_STRATEGIES, *fixture.strategies):
            fixture = replace(fixture, strategies=(*fixture.strategies, strategy))
        saved, message = save_as_seen(fixture, case.tokenization, name, self._folder, case.build.name)
        self._stepper.say(message, "done")
        return saved

    @property
    def _case(self) -> Case:
        case = self._stepper.case
        if case is None or case.fixture is None:
            raise InputError("This case's fixture was not loaded. Load its run with `fixtures=`.")
        return case

    def _start(self, doing: str) -> tuple[Engine, str]:
        """The case's engine, and a remark if it is not quite the one that made the case."""
        case = self._case
        engine = engine_of(case)
        self._stepper.say(f"{doing} on {engine.name}. If it is not yet installed, that comes first.", "busy")
        if engine_behind(case.build) or (case.build.is_installable and not case.build.go_template):
            return engine, ""
        return engine, f"This ran on the usual {describe(engine).run_name}, as {case.engine} needs files of your own."

    def _remember_origin(self) -> None:
        stepper = self._stepper
        if self._origin is None:
            self._origin = _Origin(stepper.cases, stepper.data, stepper.engine, stepper.strategy)


def save_as_seen(
    fixture: Fixture, tokens: Tokenization | None, name: str, folder: Path, engine: str
) -> tuple[Fixture, str]:
    """Save a fixture, tagged with the engine that showed it. The message holds from any working directory."""
    if not name.strip():
        raise InputError("Give the fixture a name, such as lost-newline.")
    engine = engine.partition("@")[0]
    tags = [tag for tag in fixture.tags if not tag.startswith(_ENGINE_TAG)]
    if engine in BUILT_IN:
        tags.append(_ENGINE_TAG + engine)
    saved = save_fixture(replace(fixture, tags=tuple(tags)), tokens, name.strip(), folder)
    remark = ", with its keys masked" if (saved.raw, saved.request.body) != (fixture.raw, fixture.request.body) else ""
    return saved, f"Saved {saved.id}{remark}. To load it: wb.load_fixtures({str(folder.resolve())!r})"


def engine_seen_on(fixture: Fixture) -> str | None:
    names = (tag.removeprefix(_ENGINE_TAG) for tag in fixture.tags if tag.startswith(_ENGINE_TAG))
    return next((name for name in names if name in BUILT_IN), None)
