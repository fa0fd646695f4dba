"""What `fit` returns."""

from dataclasses import dataclass

from workbench.engines.base import EngineOptions
from workbench.errors import InputError
from workbench.judge.case import Case
from workbench.judge.causes import caveats_among
from workbench.judge.compare import parse_to_json
from workbench.judge.fault import Mode
from workbench.judge.harm import HARMS
from workbench.runs.ranking import ParserTrial
from workbench.searches.fit import Fit, Match
from workbench.text import shortened, visible
from workbench.trace import Json
from workbench.views.html import render
from workbench.views.searches.rows import Rows

_MOST_SHOWN = 4  # of an engine's other fits, and of a format's models


@dataclass(frozen=True, repr=False)
class FitView(Rows):
    """`frame` has a row for each fit, the best first for each engine."""

    fits: list[Fit]
    columns = ("engine", "tool_parser", "reasoning_parser", "passed", "judged", "command")

    def rows(self) -> list[Json]:
        rows = []
        for fit in self.fits:
            for trial in fit.ranking.trials:
                row = {
                    "engine": fit.engine,
                    "tool_parser": trial.parsers.tool,
                    "reasoning_parser": trial.parsers.reasoning,
                    "passed": trial.passed,
                    "judged": len(trial.judged),
                    "command": fit.command(trial),
                    "breaks": {case.fixture_id: case.verdict for case in trial.broken},
                }
                rows.append(row)
        return rows

    def to_json(self) -> Json:
        engines = [
            {"engine": it.engine, "build": it.build, "tried": it.ranking.tried, "not_judged": it.ranking.not_judged}
            for it in self.fits
        ]
        return {"fits": self.rows(), "model": self.fits[0].model.repo, "engines": engines, "notes": self.notes}

    def _of(self, engine: str) -> Fit:
        for fit in self.fits:
            if fit.engine == engine.partition("@")[0]:
                return fit
        raise InputError(f"{engine} was not fitted. Use one of {', '.join(fit.engine for fit in self.fits)}.")

    def found(self, engine: str) -> bool:
        """Whether any parser of that engine fits."""
        return bool(self._of(engine).ranking.trials)

    def options(self, engine: str) -> EngineOptions:
        """The best fit as keywords of `wb.run` and the like. Empty where there is nothing to choose."""
        fit = self._of(engine)
        if not fit.has_flags or not fit.ranking.trials:
            return {}
        parsers = fit.ranking.trials[0].parsers
        return {"tool_parser": parsers.tool, "reasoning_parser": parsers.reasoning or ""}

    @property
    def notes(self) -> list[str]:
        return list(caveats_among(trial.cases[0] for fit in self.fits for trial in fit.ranking.trials))

    @staticmethod
    def headline(fit: Fit) -> str:
        if fit.ranking.trials:
            return f"{fit.build}: {_score(fit.ranking.trials[0])} scenarios reach the client unharmed."
        if fit.has_flags:
            why = f"Of {fit.ranking.tried} tool parsers, none returns a plain call both whole and streamed."
            return f"{fit.build}: None fits. {why}"
        return f"{fit.build}: None fits. The engine takes no parser flags, and did not return a plain call."

    @staticmethod
    def breaks(fit: Fit) -> list[tuple[Case, str, str]]:
        """What the best fit still breaks, the worst first: each case, its scenario and what happens."""
        order = (*HARMS, None)
        breaks = []
        for case in sorted(fit.ranking.trials[0].broken, key=lambda case: order.index(case.harm)):
            message = shortened(visible(case.message))
            if case.mode not in (None, Mode.EVERY):
                message += f" ({case.mode})"
            breaks.append((case, case.fixture_id.partition("--")[2], message))
        return breaks

    @staticmethod
    def others(fit: Fit) -> list[str]:
        """The runners-up, and always the choice that stood before."""
        lines = []
        for place, trial in enumerate(fit.ranking.trials[1:]):
            flags = f"{trial.parsers.tool} with {trial.parsers.reasoning or 'no reasoning parser'}"
            if fit.ranking.is_favourite(trial):
                lines.append(f"{_score(trial)}  {flags} (the usual choice)")
            elif place < _MOST_SHOWN:
                lines.append(f"{_score(trial)}  {flags}")
        return lines

    @staticmethod
    def remarks(fit: Fit) -> list[str]:
        ranking = fit.ranking
        if not ranking.trials:
            remarks = [f"{name} returns the call only without streaming." for name in sorted(ranking.only_whole)]
            for name, why in fit.obstacles.items():
                remarks.append(f"{name} was not judged: {shortened(visible(why))}")
            return remarks
        for trial in filter(ranking.is_favourite, ranking.trials[1:]):
            caution = "A parser that was written for another model may change with that model. The usual command is:"
            return [caution, str(fit.command(trial))]
        return []

    def __repr__(self) -> str:
        lines = [self.fits[0].model.repo]
        for fit in self.fits:
            lines += ["", self.headline(fit)]
            if fit.ranking.trials:
                command = fit.command(fit.ranking.trials[0])
                if command:
                    lines.append(f"  {command}")
                if self.breaks(fit):
                    lines.append("  Still breaks:")
                for case, scenario, message in self.breaks(fit):
                    lines.append(f"    {case.verdict:<13}{scenario}: {message}")
                if self.others(fit):
                    lines += ["  Other fits:", *(f"    {line}" for line in self.others(fit))]
            lines += [f"  {remark}" for remark in self.remarks(fit)]
        return "\n".join([*lines, "", *self.notes]).rstrip()

    def _repr_html_(self) -> str:
        return render("fit", view=self)._repr_html_()


def _score(trial: ParserTrial) -> str:
    return f"{trial.passed} of {len(trial.judged)}"


@dataclass(frozen=True, repr=False)
class FormatsView(Rows):
    """`frame` has a row for each known format that reads an output, the likeliest first."""

    matches: list[Match]
    columns = ("family", "models", "unfinished", "parse", "problem")

    def rows(self) -> list[Json]:
        return [
            {
                "family": match.models[0].family,
                "models": [model.repo for model in match.models],
                "unfinished": match.reading.unfinished,
                "parse": parse_to_json(match.reading.parse),
                "problem": match.reading.problem[1] if match.reading.problem else None,
            }
            for match in self.matches
        ]

    def to_json(self) -> Json:
        return {"formats": self.rows()}

    def __repr__(self) -> str:
        if not self.matches:
            return "No known format reads a call in this output. Give the model's chat template to `replay --model`."
        lines = []
        for match in self.matches:
            calls = "; ".join(f"{call.name} {call.arguments}" for call in match.reading.parse.tool_calls)
            if match.reading.problem:
                calls = f"It has these markers, and is off format: {match.reading.problem[1]}."
            elif match.reading.unfinished:
                calls = f"{calls} (the output ends inside a call)".strip()
            repos = ", ".join(model.repo for model in match.models[:_MOST_SHOWN])
            lines += [f"{match.models[0].family_name}: {repos}", f"  {shortened(visible(calls))}"]
        return "\n".join([*lines, "", "Give one of these models to `fit`, or to `replay --model`."])
