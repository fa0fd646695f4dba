"""Which parsers to serve a model with, and which known formats read an output."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from threading import Event
from typing import Literal

from workbench.corpus.fixture import Fixture
from workbench.corpus.script import script_for
from workbench.corpus.tokens import tokenize
from workbench.engines.base import Engine, EngineOptions
from workbench.engines.made_parser import OLDEST
from workbench.engines.python.engine import PythonEngine
from workbench.engines.python.parsers import Parsers
from workbench.engines.serve_command import serve_command
from workbench.errors import ReplayError, Unsupported
from workbench.formats.finder import call_writers, marker_owners
from workbench.formats.models import Model
from workbench.formats.read import read, without_stop
from workbench.judge.case import Case
from workbench.judge.harm import HARMS_TO_CALLS
from workbench.models.templates import template_flags
from workbench.parser.reading import Reading
from workbench.runs.ranking import ParserTrial, Ranking, WithParsers, likeness, rank_parsers
from workbench.runs.replay import describe, prepare, replay_case
from workbench.searches.safeguards import safeguards_of
from workbench.trace import Json
from workbench.wire.translate import with_question

Basis = Literal["documented", "the engine's own", "given", "remedy", "experiment"]
_TELLING_LIKENESS = 3  # letters in a row
_FINALISTS = 2


@dataclass(frozen=True)
class Advice:
    """One way to serve the model, as it did on every scenario."""

    trial: ParserTrial
    basis: Basis
    flags: tuple[str, ...]  # all that it was replayed with
    safeguards: dict[str, bool]
    shows_tools: bool | None  # in the prompt; None where no prompt could be made

    @property
    def confirmed_harms(self) -> set[str]:
        """The fixtures whose calls it harms."""
        return {case.fixture_id for case in self.trial.cases if case.harm in HARMS_TO_CALLS and not case.caveats}

    @property
    def broken(self) -> set[str]:
        return {case.fixture_id for case in self.trial.broken}


@dataclass(frozen=True)
class Fit:
    """What one engine can do for a model."""

    engine: str  # its name
    build: str  # with its version
    model: Model
    source: str  # the model as the user named it
    advice: list[Advice]  # what to follow comes first
    search: Ranking  # of the engine's parsers, if they had to be searched
    has_flags: bool  # false where the engine takes its parser from the model's files

    @property
    def working(self) -> list[Advice]:
        return [advice for advice in self.advice if advice.trial.returns_the_call]

    @property
    def chosen(self) -> Advice | None:
        """The first that returns a plain call, and shows the model its tools if any does."""
        return min(self.working, key=lambda advice: advice.shows_tools is False, default=None)

    @property
    def options(self) -> EngineOptions:
        """What sets an engine up with the chosen flags. Empty if there is nothing to choose."""
        if not self.has_flags or not (advice := self.chosen):
            return {}
        parsers = advice.trial.parsers
        options = EngineOptions(tool_parser=parsers.tool, reasoning_parser=parsers.reasoning or "")
        return options | EngineOptions(engine_args=[shlex.join(advice.flags)]) if parsers.flags else options

    @property
    def may_take_a_plugin(self) -> bool:
        return self.engine in OLDEST and not (self.engine == "vllm" and self.model.format.harmony)

    def command(self, advice: Advice) -> str | None:
        """The command that serves the model as it was replayed. None if the model would see no tools."""
        if advice.shows_tools is False:
            return None
        return serve_command(self.engine, self.model, advice.flags, self.source)

    @property
    def obstacles(self) -> dict[str, str]:
        """Of the parsers that gave no response, those that may have been meant for this model."""
        known = self.model.engines.get(self.engine, {}).get("tool")
        return {
            name: why
            for name, why in self.search.not_judged.items()
            if not self.has_flags or name == known or likeness(name, self.model.label) > _TELLING_LIKENESS
        }


def fit(engine: Engine, fixtures: Sequence[Fixture], source: str, stopping: Event) -> Fit:
    """`fixtures` are one model's sound scenarios, the plainest call first."""
    has_flags = "tool_parser" in engine.accepts
    if isinstance(engine, PythonEngine) and has_flags:
        advice, search = _Adviser(engine, fixtures, stopping).run()
    else:
        advice, search = _own_choice(engine, fixtures, stopping)
    return Fit(engine.name, describe(engine).run_name, fixtures[0].model, source, advice, search, has_flags)


class _Adviser:
    def __init__(self, engine: PythonEngine, fixtures: Sequence[Fixture], stopping: Event) -> None:
        self._engine, self._fixtures, self._stopping = engine, fixtures, stopping
        self._model = fixtures[0].model
        self._safeguards = cache(lambda parsers: safeguards_of(WithParsers(engine, parsers), fixtures))

    def run(self) -> tuple[list[Advice], Ranking]:
        usual = self._usual()
        advice = self._of_usual(usual) if usual else []
        working = [each for each in advice if each.trial.returns_the_call]
        if advice and advice[0].basis == "documented" and not advice[0].trial.judged:
            return advice, Ranking()  # what the workbench cannot replay is no reason to use other parsers
        if not working:
            search = rank_parsers(self._engine, self._fixtures, self._stopping, usual)
            return advice + [self._tried(trial.parsers, "experiment") for trial in search.trials[:1]], search
        if not working[-1].confirmed_harms:
            return advice, Ranking()
        experiments, search = self._better_than(working[-1])
        return advice + experiments, search

    def _usual(self) -> Parsers | None:
        """The user's choice, the flags that we know for the model, or else those that the engine would choose."""
        engine, fixture = self._engine, self._fixtures[0]
        fallback, engine.best_fit = engine.best_fit, None
        try:
            return engine.parsers_for(script_for(fixture, tokenize(fixture, engine.settings.hub)))
        except (Unsupported, ReplayError):
            return None
        finally:
            engine.best_fit = fallback

    def _of_usual(self, parsers: Parsers) -> list[Advice]:
        """The usual flags, and then those with each remedy that lifts a block or brings the tools into the prompt."""
        known = self._model.engines.get(self._engine.name, {})
        if parsers.are_documented(known):
            advice = [self._tried(parsers, "documented")]
        elif None not in self._engine.choice.given.values():
            advice = [self._tried(parsers, "given")]
        elif parsers.choice == "given":
            return []  # the other half of the pair is to be found
        else:
            advice = [self._tried(parsers, "the engine's own" if parsers.choice != "known flags" else "experiment")]
        for flags in self._engine.remedies if any(case.blocked for case in advice[0].trial.broken) else ():
            remedied = self._tried(replace(parsers, flags=flags), "remedy")
            if remedied.trial.passed > advice[0].trial.passed:
                advice.append(remedied)
        if advice[0].shows_tools is False and (flags := template_flags(known.get("chat_template"))):
            advice.append(self._tried(replace(parsers, flags=flags), "remedy"))
        return [each for each in advice if each.basis in ("documented", "given") or each.trial.returns_the_call]

    def _better_than(self, usual: Advice) -> tuple[list[Advice], Ranking]:
        """The best other parsers that mend a confirmed harm to calls, break nothing more, and keep every safeguard."""

        def keeps_safeguards(parsers: Parsers) -> bool:
            return all(self._safeguards(parsers)[name] for name, is_kept in usual.safeguards.items() if is_kept)

        search = rank_parsers(self._engine, self._fixtures, self._stopping, usual.trial.parsers, keeps_safeguards)
        for trial in search.trials[:_FINALISTS]:
            mended = usual.confirmed_harms - {case.fixture_id for case in trial.broken}
            if mended and trial.parsers != usual.trial.parsers:
                other = self._tried(trial.parsers, "experiment")
                covers_as_much = other.trial.passed > usual.trial.passed and other.broken <= usual.broken
                if covers_as_much and usual.confirmed_harms - other.broken:
                    return [other], search
        return [], search

    def _tried(self, parsers: Parsers, basis: Basis) -> Advice:
        return advice_for(self._engine, parsers, basis, self._fixtures, self._stopping, self._safeguards(parsers))


def advice_for(
    engine: PythonEngine,
    parsers: Parsers,
    basis: Basis,
    fixtures: Sequence[Fixture],
    stopping: Event,
    safeguards: dict[str, bool],
) -> Advice:
    replayer = WithParsers(engine, parsers)
    flags = ["--tool-call-parser", str(parsers.tool)]
    if parsers.reasoning:
        flags += ["--reasoning-parser", parsers.reasoning]
    flags += [*engine.choice.flags_for(fixtures[0].model, parsers), *engine.choice.own_flags]
    trial = ParserTrial(parsers, _replayed(replayer, fixtures, stopping))
    return Advice(trial, basis, tuple(flags), safeguards, _shows_tools(replayer, fixtures[0]))


def _own_choice(engine: Engine, fixtures: Sequence[Fixture], stopping: Event) -> tuple[list[Advice], Ranking]:
    prepare(engine, [(fixture, tokenize(fixture, engine.settings.hub)) for fixture in fixtures])
    first = replay_case(engine, fixtures[0])
    parsers = Parsers(first.setup.parser, None, "the engine's own")
    if not ParserTrial(parsers, (first,)).returns_the_call:
        return [], Ranking(tried=1, not_judged={"Its own parser": first.reason} if first.reason else {})
    trial = ParserTrial(parsers, _replayed(engine, fixtures, stopping))
    flags, shows_tools = tuple(engine.settings.flags), _shows_tools(engine, fixtures[0])
    return [Advice(trial, "the engine's own", flags, safeguards_of(engine, fixtures), shows_tools)], Ranking(tried=1)


def _replayed(engine: Engine, fixtures: Sequence[Fixture], stopping: Event) -> tuple[Case, ...]:
    """Just as a run would, so that a report lists nothing more."""
    return tuple(replay_case(engine, each, thorough=True) for each in fixtures if not stopping.is_set())


def _shows_tools(engine: Engine, fixture: Fixture) -> bool | None:
    try:
        prompt = engine.prompt(fixture.model, with_question(fixture.request))
    except (Unsupported, ReplayError):
        return None
    return not fixture.request.hides_tools_in(prompt)


@dataclass(frozen=True)
class Match:
    """A known format, and what it reads in an output."""

    models: tuple[Model, ...]  # that write it
    reading: Reading


def formats_reading(raw: str, tools: list[Json]) -> list[Match]:
    """The formats in which the output holds a call, the likeliest first.

    If there are none, those that own most of its markers and find it off format.
    """
    readings = {model: _best_reading(raw, model, tools) for model in call_writers(raw)}
    chosen = [model for model, reading in readings.items() if _holds_a_call(reading)]
    if not chosen:
        readings = {model: _best_reading(raw, model, tools) for model in marker_owners(raw)}
        chosen = [model for model, reading in readings.items() if reading.problem]
    alike: dict[object, list[Model]] = {}
    for model in sorted(chosen, key=lambda model: _left_over(readings[model])):
        alike.setdefault((model.family, readings[model].parse.tool_calls), []).append(model)
    return [Match(tuple(group), readings[group[0]]) for group in alike.values()]


def _best_reading(raw: str, model: Model, tools: list[Json]) -> Reading:
    """Nothing says whether thinking was on."""
    prompts = dict.fromkeys([model.generation_prompt(False), model.generation_prompt(True)])
    return min((read(without_stop(raw, model), model, tools, prompt) for prompt in prompts), key=_left_over)


def _holds_a_call(reading: Reading) -> bool:
    return not reading.problem and any(span.role == "name" for span in reading.spans)


def _left_over(reading: Reading) -> tuple[int, ...]:
    parse = reading.parse
    text = len(parse.content or "") + len(parse.reasoning_content or "")
    return not _holds_a_call(reading), not reading.problem, reading.unfinished, -len(parse.tool_calls), text
