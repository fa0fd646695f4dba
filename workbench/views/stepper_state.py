"""What a stepper shows and where its cursor is. `assets/stepper.js` draws it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import traitlets
from markupsafe import Markup

from workbench.engines.build import is_named
from workbench.errors import InputError
from workbench.judge.case import Case
from workbench.text import for_python
from workbench.trace import Json
from workbench.views.html import fragment
from workbench.views.payload import with_reference
from workbench.views.widget import Widget

_FIRST_FAULT = -1  # as a step, it has the page find the first fault of the traces on show
_CHIPS_KEPT_EACH_STEP = 3000


class StepperState(Widget):
    data = traitlets.Dict().tag(shared=True)
    step = traitlets.Int(_FIRST_FAULT).tag(shared=True)
    engine = traitlets.Unicode().tag(shared=True)
    strategy = traitlets.Unicode().tag(shared=True)
    beside = traitlets.Unicode().tag(shared=True)
    tab = traitlets.Unicode("step").tag(shared=True)
    # For the playground: the places of clicks between tokens, and whether the text has changed since.
    cuts = traitlets.List(traitlets.Int()).tag(shared=True)
    stale = traitlets.Bool().tag(shared=True)
    # For `Actions`: the buttons on offer, a sweep and its chosen point, a bug report, and a parser's telling lines.
    actions = traitlets.List(traitlets.Unicode()).tag(shared=True)
    sweep = traitlets.Unicode().tag(shared=True)
    point = traitlets.Int(-1).tag(shared=True)
    report = traitlets.Unicode().tag(shared=True)
    coverage_diff = traitlets.Dict().tag(shared=True)

    def __init__(self) -> None:
        self.cases: Sequence[Case] = ()
        self._is_placing = False
        self._kept: Json | None = None
        super().__init__("stepper")

    def __repr__(self) -> str:
        position = f"engine={self.engine!r}, strategy={self.strategy!r}, step={self.step}"
        return f"Stepper({self.data.get('title')!r}, {position})"

    @property
    def case(self) -> Case | None:
        return next((case for case in self.cases if case.engine == self.engine), None)

    def turn_to(self, case: Case, strategy: str | None) -> None:
        """As `show`, but a sweep and the way back are kept."""
        self.cases = [case]
        self.load(with_reference([case]), case.engine, strategy)

    def load(self, payload: Json, engine: str = "", strategy: str | None = None, beside: str = "") -> None:
        for view in payload.get("views", ()):
            view["notes"] = [for_python(note) for note in view.get("notes", ())]
            view["reason"] = view.get("reason") and for_python(view["reason"])
        with self.hold_sync(), self._placing():
            self.data, self.stale, self.coverage_diff, self.report = payload, False, {}, ""
            if self._views:
                self.engine = self._engine_named(engine) if engine else self._views[0]["engine"]
                self.strategy = self._opening_strategy() if strategy is None else self._strategy_named(strategy)
                self.beside = self._trace_named(beside)
                self.step = self._first_fault()

    def greet(self, lacks_state: bool = False) -> None:
        self._kept = None  # this page may have loaded an older file
        super().greet(lacks_state)

    def keep(self, by_page: bool = False) -> None:
        """A long capture takes seconds to save again, which a mere step is not worth."""
        is_long = sum(len(view["chips"]) for view in self._views) > _CHIPS_KEPT_EACH_STEP
        if not (is_long and self._kept is self.data):
            self._kept = self.data
            super().keep(by_page)

    def static_text(self, state: Json) -> Markup:
        if not self._views:
            return Markup()
        shown = {"view": self._view, "trace": self._trace, "case": self.case, "sweep": self.sweep}
        return fragment("static_stepper", title=self.data["title"], problem=self.data.get("problem"), **shown)

    @property
    def _views(self) -> list[Json]:
        return list(self.data.get("views", ()))

    @property
    def _view(self) -> Json:
        return next((view for view in self._views if view["engine"] == self.engine), self._views[0])

    @property
    def _trace(self) -> Json:
        traces: list[Json] = self._view["traces"]
        return next((trace for trace in traces if trace["strategy"] == self.strategy), traces[0])

    @contextmanager
    def _placing(self) -> Iterator[None]:
        """While all of a position is set, so that its parts are not checked against those that they replace."""
        self._is_placing = True
        try:
            yield
        finally:
            self._is_placing = False

    @property
    def _is_user_setting(self) -> bool:
        return bool(self._views) and not self._is_placing and not self._is_page_setting

    @traitlets.validate("engine", "strategy", "beside")
    def _resolve(self, proposal: traitlets.Bunch) -> str:
        resolvers = {"engine": self._engine_named, "strategy": self._strategy_named, "beside": self._trace_named}
        name: str = proposal.value
        return resolvers[proposal.trait.name](name) if self._is_user_setting else name

    @traitlets.observe("engine", "strategy", "beside")
    def _follow(self, change: traitlets.Bunch) -> None:
        """Another trace has other steps, so the cursor goes to its first fault."""
        if self._is_user_setting:
            with self.hold_sync(), self._placing():
                if change.name == "engine":
                    self.strategy = self._opening_strategy()
                if self.beside == f"{self.engine} {self.strategy}":
                    self.beside = ""
                self.step = self._first_fault()

    def _engine_named(self, name: str) -> str:
        engines = [view["engine"] for view in self._views]
        for engine in sorted(engines, key=lambda engine: engine != name.replace("@", "-")):
            if is_named(engine, name):
                return str(engine)
        raise InputError(f"{name!r} did not run {self.data['title']}. Use one of {', '.join(engines)}.")

    def _opening_strategy(self) -> str:
        return str(self._view.get("opens", ""))

    def _strategy_named(self, name: str) -> str:
        strategies = _strategies(self._view)
        if name not in strategies and name != self._opening_strategy():
            known = ", ".join(strategies) or "none"
            raise InputError(f"{self.data['title']} on {self.engine} has no trace {name!r}. Its traces: {known}.")
        return name

    def _trace_named(self, name: str) -> str:
        """The page's key of a second trace: "ENGINE STRATEGY"."""
        if not name:
            return ""
        if name in _strategies(self._view):
            name = f"{self.engine} {name}"
        engine, _, strategy = name.partition(" ")
        views = [*self._views, *filter(None, [self.data.get("reference")])]
        for view in sorted(views, key=lambda view: view["engine"] != engine.replace("@", "-")):
            for choice in [strategy] if strategy else [self.strategy, *_strategies(view)]:
                is_other = (view["engine"], choice) != (self.engine, self.strategy)
                if is_other and is_named(view["engine"], engine) and choice in _strategies(view):
                    return f"{view['engine']} {choice}"
        engines = ", ".join(view["engine"] for view in views if _strategies(view))
        raise InputError(f"There is no other trace {name!r} to put beside it. Name a chunking, or one of {engines}.")

    def _first_fault(self) -> int:
        if self.beside:
            return _FIRST_FAULT
        faults = sorted((finding["soft"], finding["step"]) for finding in self._trace["findings"])
        return int(faults[0][1]) if faults else max(len(self._trace["steps"]) - 1, 0)


def _strategies(view: Json) -> list[str]:
    return [trace["strategy"] for trace in view["traces"] if trace["steps"]]
