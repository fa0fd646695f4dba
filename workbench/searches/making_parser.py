"""Trying a made parser, and a made response template, before either is handed out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from threading import Event

from workbench.corpus.fixture import Fixture
from workbench.corpus.script import script_for
from workbench.corpus.tokens import tokenize
from workbench.engines.base import Engine
from workbench.engines.python.engine import PythonEngine
from workbench.errors import Unsupported
from workbench.formats.response_template import ResponseTemplate, response_template, with_response_template
from workbench.judge.case import Case
from workbench.runs.ranking import ParserTrial, Ranking, WithParsers, by_default, scenario_name, sound_among
from workbench.runs.replay import describe, replay_case
from workbench.searches.fit import Advice, Fit, advice_for
from workbench.searches.safeguards import safeguards_of

_PLAIN = ("one-call", "two-calls", "no-arguments", "text-with-call", "reasoned-call", "numbers-and-booleans", "answer")


@dataclass(frozen=True)
class Served:
    """Every scenario through one engine, with one choice of parsers."""

    fit: Fit
    malformed: tuple[Case, ...] = ()
    obstacle: str = ""  # why there is no advice

    @property
    def advice(self) -> Advice | None:
        return next(iter(self.fit.advice), None)


def served(engine: Engine, fixtures: Sequence[Fixture], source: str, stopping: Event) -> Served:
    """With the made parser that the engine was given, or else with the parsers that a run would use."""
    assert isinstance(engine, PythonEngine)
    sound = sound_among(fixtures)
    nothing = Fit(engine.name, describe(engine).run_name, sound[0].model, source, [], Ranking(), True)
    try:
        parsers = engine.parsers_for(script_for(sound[0], tokenize(sound[0], engine.settings.hub)))
    except Unsupported as error:
        return Served(nothing, obstacle=str(error))
    replayer = WithParsers(engine, parsers)
    first = replay_case(replayer, sound[0])
    if not ParserTrial(parsers, (first,)).returns_the_call:
        return Served(nothing, obstacle=first.reason or f"it does not return a plain call. {first.message}")
    safeguards = safeguards_of(replayer, sound)
    advice = advice_for(engine, parsers, "given", [*sound, *by_default(sound)], stopping, safeguards)
    malformed = tuple(replay_case(replayer, it) for it in fixtures if it.is_malformed and not stopping.is_set())
    return Served(replace(nothing, advice=[advice]), malformed)


def tried_template(engine: Engine, fixtures: Sequence[Fixture]) -> tuple[ResponseTemplate, list[Case]]:
    """The model's response template through transformers. It has no data unless every plain scenario is served."""
    template = response_template(fixtures[0].model)
    if template.data is None:
        return template, []
    model = with_response_template(fixtures[0].model, template.data)
    cases = [replay_case(engine, replace(fixture, model=model), ["token"]) for fixture in fixtures]
    for fixture, case in zip(fixtures, cases, strict=True):
        if scenario_name(fixture) in _PLAIN and case.verdict not in ("pass", "soft_pass"):
            why = f"It fails {scenario_name(fixture)} on {case.engine}: {case.reason or case.message}"
            return replace(template, data=None, limits=[why]), []
    return template, cases
