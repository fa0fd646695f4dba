"""What `check` returns: the answer in ten lines, as a page, and as JSON."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from importlib.metadata import version
from itertools import chain
from pathlib import Path

from markupsafe import Markup

from workbench.diagnosis.symptoms import Symptom
from workbench.engines.reference import REFERENCE
from workbench.engines.registry import BUILT_IN
from workbench.formats.models import Model
from workbench.judge.case import Case
from workbench.judge.causes import footnotes_among
from workbench.judge.compare import arguments_or_text
from workbench.judge.fault import Mode
from workbench.judge.harm import HARM_TITLES, HARMFUL, HARMS_TO_CALLS
from workbench.redact import Redactor
from workbench.runs.ranking import scenario_name
from workbench.runs.run import OUR_TOOL, numbered
from workbench.runs.standing import CAVEATS_OF_THE_OUTPUT, Standing, is_judged, standings
from workbench.searches.brief import Brief
from workbench.searches.check import EngineCheck, Problem
from workbench.searches.risks import Risk
from workbench.searches.ways_out import MOST_RETRIED
from workbench.text import counted, shortened, utf8, visible
from workbench.trace import Json
from workbench.views.html import page, render
from workbench.views.next_turn import prefix_tally
from workbench.views.notebooks import CHECK_TYPE
from workbench.views.prompts import headline
from workbench.views.report_folder import report_folder
from workbench.views.runs import Runs
from workbench.views.score import VERDICTS, score
from workbench.views.searches.fits import TITLES, FitView
from workbench.views.searches.rows import Rows
from workbench.views.shares import dataset_faults, lines_of, shares_of

_MOST_NAMED, _MOST_LINES = 3, 10
_GATING = ("tools", "log", "dataset", "scenarios")
_TITLES = HARM_TITLES | {"blocked": "The engine's grammar forbids the call", "refused": "The engine refuses the tool"}


@dataclass(frozen=True, repr=False)
class CheckView(Rows):
    """`frame` has a row for each argument and value that an engine damages. The safest engine comes first."""

    brief: Brief
    checks: dict[str, EngineCheck]  # by the engine's name as it was given
    request_faults: Sequence[Symptom] = ()
    page: Path | None = None
    columns = ("engine", "tool", "argument", "harm", "example", "caveats")

    @cached_property
    def ranked(self) -> list[tuple[Standing, EngineCheck]]:
        """An engine that cannot serve the request at all follows those that can."""
        pairs = [(it, self.checks[it.name]) for it in standings({name: it.sound for name, it in self.checks.items()})]
        return sorted(pairs, key=lambda pair: self._inability(pair[1]))

    def _inability(self, check: EngineCheck) -> tuple[bool, int]:
        return self.obstacle(check) is not None, len(check.refused_tools)

    @property
    def model(self) -> Model:
        return self.brief.author.model

    @cached_property
    def runs(self) -> Runs:
        """The scenarios and the calls to your tools, for `wb.explorer` and `wb.report`."""
        return Runs(check.run for _, check in self.ranked if check.run)

    @property
    def harms_calls(self) -> bool:
        """Whether any engine does a confirmed harm to a call, or refuses the request."""
        return any(check.harms_calls for check in self.checks.values())

    @property
    def is_complete(self) -> bool:
        """False if a replay went wrong, a tool could not be tried, or no engine serves the model."""
        has_errors = any(case.status == "error" for check in self.checks.values() for case in _all_cases(check))
        return not (has_errors or self.brief.tools_left_out or self.obstacle(self.ranked[0][1]))

    @staticmethod
    def obstacle(check: EngineCheck) -> str | None:
        if check.advice is None and check.has_users_parser and not check.fit.advice:
            return "the tool parser that you named returns no plain call. Leave it out to have one chosen"
        if check.advice is None:
            return "no parser of it could be tried" if check.fit.advice else "no parser of it fits this model"
        if check.refuses_request:
            return "it refuses your request"
        if check.advice.shows_tools is False:
            return "the tools never reach the prompt"
        return None if check.advice.trial.returns_the_call else "not even a plain call arrives"

    @property
    def answer(self) -> str:
        check, model = self.ranked[0][1], self.model.repo
        if self.obstacle(check):
            return f"Nothing that was tried serves {model}."
        verdict = "No harm to calls was found"
        if check.harms_calls or _doubts(check):
            verdict = "Some calls are harmed" if check.harms_calls else "Some calls may be harmed"
        if len(self.ranked) == 1:
            return f"{verdict} for {model} on {check.build}."
        ranks = [(self._inability(it), standing.risk) for standing, it in self.ranked]
        level = [it.build for (_, it), rank in zip(self.ranked, ranks, strict=True) if rank == ranks[0]][1:]
        tie = f" {' and '.join(level)} did as well." if level else ""
        return f"Serve {model} with {check.build}, the safest of the {len(ranks)} that were tried.{tie} {verdict}."

    def summary(self, check: EngineCheck) -> str:
        """Of its harms to calls."""
        if why := self.obstacle(check):
            return f"{why[0].upper()}{why[1:]}."
        words = [*self._harms_in_words(check)] or ["No harm to calls was found."]
        sound = [it for it in check.problems if it.source != "malformed"]
        if blocked := sum(len(it.cases) for it in sound if it.verdict == "blocked"):
            words.append(f"Its grammar forbids {counted(blocked, 'sound output')}.")
        if untried := sum(not (is_judged(case) or case.blocked or case.refused) for case in check.sound):
            words.append(f"{untried} of {counted(len(check.sound), 'output')} could not be tried.")
        return " ".join(words)

    def _harms_in_words(self, check: EngineCheck) -> Iterator[str]:
        confirmed = [it for it in self.problems_of(check, *_GATING) if it.is_confirmed_harm_to_calls]
        risks = [risk for it in confirmed if it.source == "tools" and it.verdict != "refused" for risk in it.risks]
        if arguments := list(dict.fromkeys(map(self.name_of, risks))):
            names = f" ({', '.join(arguments)})" if len(arguments) <= _MOST_NAMED else ""
            values = _some(list(dict.fromkeys(risk.call.trigger.about for risk in risks if risk.call)), "; ")
            yield f"It damages {counted(len(arguments), 'argument')}{names}. The values at risk: {values}."
        if check.refused_tools:
            yield f"It refuses {_some(check.refused_tools)}."
        if others := [it for it in confirmed if it.source != "tools"]:
            where = _some(self.places(others[0])[:1]) if others[0].source == "scenarios" else f"your {others[0].source}"
            more = f" It has {counted(len(others) - 1, 'more fault')} with calls." if others[1:] else ""
            yield f"In {where}: {self.sentence(others[0])}{more}"
        if doubts := _doubts(check):
            caveats = ", ".join(dict.fromkeys(caveat for it in doubts for caveat in it.caveats))
            yield f"It shows {counted(len(doubts), 'fault')} with calls that cannot be confirmed ({caveats})."

    def of_own_data(self, check: EngineCheck) -> str:
        parts = []
        for name, run in check.own_data.items():
            shares = [f"{share.percent} of calls {share.result}" for share in shares_of(run)]
            faults = {words: len(cases) for words, cases in dataset_faults(run).items() if cases}
            shares += [f"{count} of {len(run.cases)} turns {words}" for words, count in faults.items()]
            parts.append(f"Your {name} on {check.build}: {', '.join(shares) or 'no fault'}.")
            parts += filter(None, [self.brief.own_data[name].gaps])
        return " ".join(parts)

    @property
    def warning(self) -> str | None:
        if not self.brief.calls:
            return "Your own tools were not tried. Give a request that has them."
        left_out = self.brief.tools_left_out
        return f"Not tried, as no valid call could be written for them: {_some(left_out)}." if left_out else None

    def __repr__(self) -> str:
        best, first, last = self.ranked[0][1], [self.answer], []
        if not self.obstacle(best):
            first += [f"  {best.command}"] if best.command else []
            sides = "Prompt: {}. Malformed calls: {}. Prefix: {}.".format(headline(best.prompt), *self.in_short(best))
            last.append(f"More on {best.build}. {sides} {self.of_own_data(best)}".rstrip())
        last += filter(None, [self.warning, f"Open {self.page}" if self.page else None])
        engines = [f"{check.build}: {self.summary(check)}" for _, check in self.ranked]
        if len(engines) > (room := _MOST_LINES - len(first) - len(last)):
            engines[room - 1 :] = [f"Less safe: {', '.join(check.build for _, check in self.ranked[room - 1 :])}."]
        return "\n".join(self._masked([*first, *engines, *last]))

    # The page

    def _repr_html_(self) -> str:
        helpers = {
            "headline": headline,
            "fits": FitView,
            "most_retried": MOST_RETRIED,
            "lines_of": lines_of,
            "nothing": ...,
        }
        return render("check", view=self, shares_of=shares_of, dataset_faults=dataset_faults, **helpers)._repr_html_()

    def _repr_mimebundle_(self, **_: object) -> Json:
        """Which the `check` command reads from the notebook. JupyterLab would show plain JSON in place of the page."""
        return {CHECK_TYPE: self.to_json()}

    def saved_in(self, out: Path) -> "CheckView":
        """A page that says something else never takes the place of an earlier one."""
        body, source = self._repr_html_(), self.brief.request and Path(self.brief.request.source).name
        made = f"Checked on {date.today()} by {OUR_TOOL} {version(OUR_TOOL)}{f', with {source}' if source else ''}."
        content = page(f"Serving {self.model.repo}", body, Markup('<p class="note">{}</p>').format(visible(made)))
        with report_folder(out) as folder:
            name = folder.name_for(numbered(f"check-{self.model.label}"), hashlib.sha256(utf8(body)).hexdigest())
            return replace(self, page=folder.write(f"{name}.html", content))

    @property
    def sample(self) -> str | None:
        return next((it.raw for it in self.brief.scenarios.fixtures if scenario_name(it) == "one-call"), None)

    @staticmethod
    def name_of(risk: Risk) -> str:
        return risk.tool if risk.argument is None else f"{risk.tool}.{risk.argument}"

    @staticmethod
    def shown(value: object) -> str:
        return shortened(json.dumps(value, ensure_ascii=False), 70)

    @property
    def alike_arguments(self) -> list[tuple[list[str], dict[str, list[Risk]]]]:
        """Arguments that every engine treats alike share a row."""
        rows: dict[str, tuple[list[str], dict[str, list[Risk]]]] = {}
        for name, by_engine in self.by_argument.items():
            key = [
                (engine, it.harm, it.example, it.case.caveats) for engine, risks in by_engine.items() for it in risks
            ]
            rows.setdefault(repr(key), ([], by_engine))[0].append(name)
        return list(rows.values())

    @staticmethod
    def was_tried(check: EngineCheck, names: Sequence[str]) -> bool:
        return bool(check.tools.whole_calls) and not any(
            f"{name}.".startswith(f"{gap}.") for name in names for gap in check.tools.untried
        )

    @cached_property
    def by_argument(self) -> dict[str, dict[str, list[Risk]]]:
        """For each argument that any engine damages, in the order of the tools, each engine's risks."""
        found: dict[str, dict[str, list[Risk]]] = {}
        for name, check in self.checks.items():
            for risk in check.tools.risks:
                found.setdefault(self.name_of(risk), {}).setdefault(name, []).append(risk)
        order = {f"{call.function['name']}.{key}": None for call in self.brief.calls for key in call.others}
        places = {name: place for place, name in enumerate(order)}
        return dict(sorted(found.items(), key=lambda item: places.get(item[0], -1)))

    @cached_property
    def arguments_tried(self) -> int:
        return len(
            {
                (call.function["name"], key)
                for call in self.brief.calls
                if self.brief.fixture_of(call)
                for key in call.tried
            }
        )

    @staticmethod
    def problems_of(check: EngineCheck, *sources: str) -> list[Problem]:
        """The confirmed and the worst first."""
        own = [it for it in check.problems if it.source in sources]
        ranks = {verdict: rank for rank, verdict in enumerate(VERDICTS)}
        return sorted(own, key=lambda it: (bool(it.caveats), ranks.get(it.verdict, 0), -len(it.cases)))

    @staticmethod
    def sentence(problem: Problem) -> str:
        case = problem.cases[0]
        if problem.source == "prefix" and case.setup.prefix:
            return f"The next prompt {case.setup.prefix.change}, through the {case.setup.prefix.layer}."
        words = case.cause.sentence if case.cause else shortened(visible(case.message))
        if problem.source == "tools" and (call := problem.risks[0].call):
            mode = f", {case.mode}" if case.mode not in (None, Mode.EVERY) and case.harm == problem.verdict else ""
            words = f"{_TITLES[problem.verdict]} for {call.trigger.about}{mode}."
        others = [harm for harm in HARMFUL if harm != problem.verdict and harm in case.harms.values()]
        return f"{words} Otherwise the harm is {others[0]}." if others else words

    def places(self, problem: Problem) -> list[str]:
        if problem.source == "tools":
            return list(dict.fromkeys(map(self.name_of, problem.risks)))
        return [case.fixture_id.partition("--")[2] or case.fixture_id for case in problem.cases]

    @staticmethod
    def received(risk: Risk) -> object:
        """What the client gets in place of the example, or `...` if it gets no value."""
        calls = risk.case.parses[risk.strategy].tool_calls if risk.strategy else ()
        got = arguments_or_text(calls[0]) if calls else None
        return got.get(risk.argument, ...) if isinstance(got, dict) else ...

    @staticmethod
    def malformed_tally(check: EngineCheck) -> str | None:
        judged = [case for case in check.malformed if case.was_replayed or case.blocked]
        counts = ", ".join(
            f"{count} {verdict}" for verdict, count in (score(judged).malformed or score([])).verdicts.items()
        )
        return f"Of {counted(len(judged), 'malformed call')}: {counts}." if judged else None

    @staticmethod
    def in_short(check: EngineCheck) -> list[str]:
        """What becomes of malformed calls, and of the prefix."""
        malformed = [case.harm in HARMFUL for case in check.malformed if case.was_replayed or case.blocked]
        turns = [case.breaks_prefix for case in check.next_turns]
        return [
            "not tested" if not found else bad.format(sum(found), len(found)) if any(found) else good
            for found, bad, good in (
                (malformed, "{} of {} do harm", "no harm"),
                (turns, "breaks in {} of {} turns", "holds"),
            )
        ]

    @staticmethod
    def basis(check: EngineCheck) -> str:
        if check.advice and check.advice.trial.parsers.choice == "made parser":
            return "With your made parser. First `pip install` its folder in the engine's environment."
        return f"{TITLES[check.advice.basis]}." if check.advice else ""

    @staticmethod
    def prefix_tally(check: EngineCheck) -> str | None:
        return prefix_tally(check.next_turns)

    # What was not tested

    @cached_property
    def not_tested_anywhere(self) -> list[str]:
        brief, request = self.brief, self.brief.request
        gaps = ["No weights were run. The outputs are those that the template writes, and a model may write others."]
        gaps += filter(None, [self.warning])
        if brief.calls:
            gaps.append("Values beyond the triggers of known bugs. `hunt --tools` tries many more.")
        if request is None:
            gaps.append("Your own prompt. A sample request stood in for it.")
        elif fields := [name for name in request.beyond_tools if name not in ("messages", "input", "system")]:
            gaps.append(
                f"What these fields of your request do to a call: {', '.join(fields)}. Only its prompt had them."
            )
        if "log" not in brief.own_data:
            gaps.append("The model's real output. Give a log of it.")
        gaps += [f"Part of your {name}. {log.gaps}" for name, log in brief.own_data.items() if log.gaps]
        if skipped := [id.partition("--")[2] for id in brief.scenarios.skipped]:
            gaps.append(f"Scenarios that the model's format cannot write: {', '.join(skipped)}.")
        tried = {check.fit.engine for check in self.checks.values()}
        if others := [name for name in BUILT_IN if name not in (*tried, REFERENCE)]:
            gaps.append(f"The engines {', '.join(others)}, and any other version.")
        return self._masked(gaps)

    def not_tested(self, check: EngineCheck) -> list[str]:
        """On this engine in particular."""
        return self._masked(list(self._gaps_of(check)))

    def _gaps_of(self, check: EngineCheck) -> Iterator[str]:
        if check.advice is None:
            yield "Anything, as no parser could be tried."
            yield from (*FitView.none_fits(check.fit), *map(FitView.headline, check.fit.advice))
            return
        api, request = check.advice.trial.cases[0].api, self.brief.request
        yours = f", though your request is for {request.protocol}" if request and request.protocol != api else ""
        yield f"Any endpoint but {api}{yours}."
        if check.prompt.unchecked:
            yield f"The prompt, in whole or in part. {check.prompt.unchecked}"
        if not self.prefix_tally(check):
            yield "Whether the prefix holds."
        yield from (f"{name}: {why}" for name, why in check.tools.untried.items())
        yield from check.untried_ways
        reasons: dict[str, list[str]] = {}
        for case in _all_cases(check):
            if not (is_judged(case) or case.refused or (case.blocked and case.is_malformed)):
                reasons.setdefault(shortened(visible(case.message)), []).append(case.fixture_id.partition("--")[2])
        yield from (f"{_some(names)}: {why}" for why, names in reasons.items())

    @staticmethod
    def footnotes(check: EngineCheck) -> list[str]:
        return list(footnotes_among(_all_cases(check)))

    def _masked(self, lines: list[str]) -> list[str]:
        return Redactor(self.brief.tools, self.brief.request and self.brief.request.body).value(lines)

    # As data

    def rows(self) -> list[Json]:
        engines = self.to_json()["engines"]
        return [{"engine": it["engine"]} | risk for it in engines for risk in (*it["risks"], *it["blocked"])]

    def to_json(self) -> Json:
        about = {
            "page": self.page and str(self.page),
            "model": self.model.repo,
            "harms_calls": self.harms_calls,
            "is_complete": self.is_complete,
        }
        return about | {"engines": [self._engine_json(standing.name, check) for standing, check in self.ranked]}

    def _engine_json(self, name: str, check: EngineCheck) -> Json:
        risks = [
            _risk_json(risk, problem)
            for problem in self.problems_of(check, "tools", "scenarios")
            for risk in problem.risks
        ]
        return {
            "engine": name,
            "build": check.build,
            "command": check.command,
            "obstacle": self.obstacle(check),
            "harms_calls": check.harms_calls,
            "risks": [risk for risk in risks if risk["harm"] != "blocked"],
            "blocked": [risk for risk in risks if risk["harm"] == "blocked"],
            "faults": [self._problem_json(problem) for problem in check.problems],
            "prompt": [
                {key: getattr(it, key) for key in ("kind", "path", "message", "layer")} for it in check.prompt.findings
            ],
            "not_tested": [*self.not_tested(check), *self.not_tested_anywhere],
        }

    def _problem_json(self, problem: Problem) -> Json:
        return {
            "source": problem.source,
            "verdict": problem.verdict,
            "message": self.sentence(problem),
            "where": self.places(problem),
            "caveats": list(problem.caveats),
            "ways_out": [way._asdict() for way in problem.ways_out],
        }


def _risk_json(risk: Risk, problem: Problem) -> Json:
    return {
        "tool": risk.tool,
        "argument": risk.argument,
        "harm": risk.harm,
        "example": risk.example,
        "arguments": risk.arguments,
        "raw": risk.case.fixture and risk.case.fixture.raw,
        "strategy": risk.strategy,
        "caveats": list(problem.caveats),
        "ways_out": [way._asdict() for way in problem.ways_out],
    }


def _all_cases(check: EngineCheck) -> list[Case]:
    own = (run.cases for run in check.own_data.values())
    return [*check.tools.whole_calls, *check.tools.errors, *check.scenarios, *check.malformed, *chain(*own)]


def _doubts(check: EngineCheck) -> list[Problem]:
    """The harms to calls that are unconfirmed, other than in output that is odd itself."""
    unconfirmed = (it for it in check.problems if it.caveats and CAVEATS_OF_THE_OUTPUT.isdisjoint(it.caveats))
    return [it for it in unconfirmed if it.source in _GATING and it.verdict in HARMS_TO_CALLS]


def _some(names: Sequence[str], between: str = ", ") -> str:
    more = f"{between}and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return between.join(names[:_MOST_NAMED]) + more
