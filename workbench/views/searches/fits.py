"""What `fit` returns."""

import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

from workbench.engines.base import EngineOptions
from workbench.errors import InputError
from workbench.judge.case import Case
from workbench.judge.causes import footnotes_among
from workbench.judge.compare import parse_to_json
from workbench.judge.fault import Mode
from workbench.searches.fit import Advice, Basis, Fit, Match
from workbench.text import counted, shortened, visible
from workbench.trace import Json
from workbench.views.html import render
from workbench.views.score import severity
from workbench.views.searches.rows import Rows

_MOST_SHOWN = 4  # of a format's models, and of blocked scenarios
TITLES: dict[Basis, str] = {
    "documented": "With the documented flags",
    "the engine's own": "With the engine's own choice of parser",
    "given": "With your parsers",
    "remedy": "With a remedy from the engine's manual",
    "experiment": "As an experiment, with parsers that nobody documents for this model",
}


@dataclass(frozen=True, repr=False)
class FitView(Rows):
    """`frame` has a row for each way to serve the model. For each engine, the one to follow comes first."""

    fits: list[Fit]
    columns = ("engine", "tool_parser", "reasoning_parser", "passed", "judged", "command", "basis")

    def rows(self) -> list[Json]:
        return [
            {
                "engine": fit.engine,
                "tool_parser": advice.trial.parsers.tool,
                "reasoning_parser": advice.trial.parsers.reasoning,
                "passed": advice.trial.passed,
                "judged": len(advice.trial.judged),
                "command": fit.command(advice),
                "basis": advice.basis,
                "breaks": {case.fixture_id: case.verdict for case in advice.trial.broken},
                "caveats": {case.fixture_id: case.caveats for case in advice.trial.broken if case.caveats},
                "safeguards": advice.safeguards,
            }
            for fit in self.fits
            for advice in fit.advice
        ]

    def to_json(self) -> Json:
        engines = [
            {"engine": it.engine, "build": it.build, "tried": it.search.tried, "not_judged": it.search.not_judged}
            for it in self.fits
        ]
        about = {"model": self.fits[0].model.repo, "engines": engines, "notes": self.notes, "offer": self.offer}
        return {"fits": self.rows(), **about}

    def _of(self, engine: str) -> Fit:
        for fit in self.fits:
            if fit.engine == engine.partition("@")[0]:
                return fit
        raise InputError(f"{engine} was not fitted. Use one of {', '.join(fit.engine for fit in self.fits)}.")

    def found(self, engine: str) -> bool:
        """Whether any parser of that engine returns a plain call."""
        return bool(self._of(engine).working)

    def options(self, engine: str) -> EngineOptions:
        """The first flags that return a plain call, as keywords of `wb.run`. Empty if there is nothing to choose."""
        return self._of(engine).options

    @property
    def notes(self) -> list[str]:
        """What the results rest on, and what each caveat means."""
        shown = [(fit.advice[0].trial.cases[0], *fit.advice[0].trial.broken) for fit in self.fits if fit.advice]
        return list(footnotes_among(chain(*shown)))

    @staticmethod
    def headline(advice: Advice) -> str:
        if not advice.trial.judged:
            return f"{TITLES[advice.basis]}, nothing was tested: {shortened(visible(advice.trial.cases[0].message))}"
        score = f"{advice.trial.passed} of {len(advice.trial.judged)} scenarios reach the client unharmed"
        if advice.shows_tools is False:
            return f"{TITLES[advice.basis]}, the tools never reach the prompt. If the model called one, {score}."
        return f"{TITLES[advice.basis]}, {score}."

    @staticmethod
    def breaks(fit: Fit, advice: Advice) -> list[tuple[list[Case], str]]:
        """What still breaks, the confirmed and worst first: the cases that break alike, and what happens."""
        if advice.basis == "experiment" and advice is not fit.working[0]:
            return []  # nothing but what the flags before it break
        alike: dict[object, list[Case]] = {}
        for case in sorted(advice.trial.broken, key=severity):
            alike.setdefault((case.verdict, case.cause, *case.caveats), []).append(case)
        breaks = []
        for first, *others in alike.values():
            message = first.cause.sentence if first.cause and others else shortened(visible(first.message))
            if not others and first.mode not in (None, Mode.EVERY):
                message += f" ({first.mode})"
            if first.is_unconfirmed:
                message += f" [unconfirmed: {', '.join(first.caveats)}]"
            shown = others[:_MOST_SHOWN] if first.blocked else others  # one rule of a grammar may block them all
            more = f" and {len(others) - len(shown)} more" if shown != others else ""
            breaks.append(([first, *others], f"{_names(case.fixture_id for case in (first, *shown))}{more}: {message}"))
        return breaks

    @staticmethod
    def remarks(fit: Fit, advice: Advice) -> Iterator[str]:
        if advice.basis == "documented":
            yield f"Source: {fit.model.engines[fit.engine]['source']}."
        if not advice.trial.judged:
            return
        if advice.shows_tools is False:
            yield "No command is given. Use a template that writes the tools, or on Ollama a RENDERER."
        elif advice.shows_tools is None:
            yield "No real prompt could be made, so it was not checked that the tools reach it."
        if "--chat-template" in advice.trial.parsers.flags:
            yield "This template takes the place of yours, so copy your changes into it."
        elif advice.basis == "remedy":
            yield "With less of a grammar, the model is also free to write malformed calls."
        if advice.basis == "experiment":
            yield "A parser that was written for another model may change with that model. Try it on real output first."
        if advice.basis == "experiment" and (earlier := [it for it in fit.working if it.basis != "experiment"]):
            yield f"It mends {_names(sorted(earlier[-1].broken - advice.broken))}."
        if lacking := [
            name for name, is_kept in advice.safeguards.items() if not is_kept and name.startswith("enforce")
        ]:
            yield f"It does not enforce: {'; '.join(rule.removeprefix('enforce ') for rule in lacking)}."

    @staticmethod
    def none_fits(fit: Fit) -> list[str]:
        if fit.working or not fit.search.tried:
            return []
        lines = ["None fits. The engine takes no parser flags, and did not return a plain call."]
        if fit.has_flags:
            tried = counted(fit.search.tried, "tool parser")
            lines = [f"None fits. Of {tried}, none returns a plain call, whole and streamed."]
        lines += [f"{name} returns the call only without streaming." for name in sorted(fit.search.only_whole)]
        return lines + [f"{name} was not judged: {shortened(visible(why))}" for name, why in fit.obstacles.items()]

    @property
    def offer(self) -> str | None:
        """To make a parser, for the engines that could load one and have none that serves every call."""
        wanting = [fit for fit in self.fits if all(advice.confirmed_harms for advice in fit.working)]
        if not (engines := [fit.engine for fit in wanting if fit.may_take_a_plugin]):
            return None
        command = shlex.join(
            ["workbench", "make-parser", self.fits[0].source, "--out", f"{self.fits[0].model.label}-parser"]
        )
        return f"A parser made from the model's template may serve it better on {' and '.join(engines)}: {command}"

    def __repr__(self) -> str:
        lines = [self.fits[0].model.repo]
        for fit in self.fits:
            for advice in fit.advice:
                lines += ["", f"{fit.build}: {self.headline(advice)}"]
                lines += [f"  {line}" for line in (fit.command(advice), *self.remarks(fit, advice)) if line]
                if breaks := self.breaks(fit, advice):
                    lines += ["  Still breaks:", *(f"    {cases[0].verdict:<13}{words}" for cases, words in breaks)]
            if why := self.none_fits(fit):
                lines += ["", f"{fit.build}: {why[0]}", *(f"  {line}" for line in why[1:])]
        return "\n".join([*lines, *(["", self.offer] if self.offer else []), "", *self.notes]).rstrip()

    def _repr_html_(self) -> str:
        return render("fit", view=self)._repr_html_()


def _names(fixture_ids: Iterable[str]) -> str:
    return ", ".join(id.partition("--")[2] for id in fixture_ids)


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
