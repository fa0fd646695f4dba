"""Replaying a fixture through an engine and judging what comes out."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from weakref import WeakKeyDictionary

from workbench.corpus.fixture import ENDING_UNKNOWN, Fixture
from workbench.corpus.pasted import with_ending
from workbench.corpus.script import script_for
from workbench.corpus.strategies import DEFAULT_STRATEGIES, is_realistic, units
from workbench.corpus.tokens import Tokenization, tokenize
from workbench.engines.base import Engine, Replay
from workbench.engines.build import Build
from workbench.errors import Blocked, Refused, ReplayError, Unsupported
from workbench.formats.models import Model
from workbench.judge.case import Case
from workbench.judge.checks import run_checks, status_of
from workbench.judge.fault import Mode
from workbench.judge.harm import HARMFUL, harm_of
from workbench.judge.recovery import HARM_OF, outcome_of, recovery_checks
from workbench.redact import mask
from workbench.runs.masking import masked_case
from workbench.runs.next_turn import with_prefix
from workbench.runs.sharing import Task
from workbench.trace import NONSTREAM, Json, Trace

Outcome = Replay | Unsupported | ReplayError
_DELTA_SIZES = (range(2, 5), range(5, 9), range(9, 17), range(17, 33))  # in rounds, as most faults show early
_CANNOT_TELL = "The workbench cannot tell whether this is what the model meant. Give the expected parse for a verdict."
_NOT_ALL_TRIED = "A strategy that was asked for could not be run, so this is no pass. The rest shows no fault."
_engines = WeakKeyDictionary[Build, Engine]()


def replay_case(
    engine: Engine,
    fixture: Fixture,
    strategies: Sequence[str] = DEFAULT_STRATEGIES,
    tokens: Tokenization | None = None,
    thorough: bool = False,
) -> Case:
    """One fixture on a warm engine. A crash or a hang becomes the case's status.

    A `thorough` replay also finds the smallest delta that shows a fault, and tries the next turn.
    """
    task = Task.of(fixture, tokens or tokenize(fixture, engine.settings.hub), strategies)
    return judged(engine, task, attempt(engine, task), thorough)


def attempt(engine: Engine, task: Task) -> Outcome:
    try:
        script = script_for(task.fixture, task.tokenization)
        return engine.replay(script, list(filter(engine.can_stream, task.strategies)))
    except (Unsupported, ReplayError) as error:
        return error


def judged(engine: Engine, task: Task, outcome: Outcome, thorough: bool) -> Case:
    """Every case is made here, so none holds a key."""
    case = with_worse_ending(engine, task, _judged(engine, task, outcome))
    return masked_case(with_prefix(engine, with_smallest_delta_found(engine, case)) if thorough else case)


def _judged(engine: Engine, task: Task, outcome: Outcome) -> Case:
    fixture, tokens = task.fixture, task.tokenization
    config = _config(engine, fixture, tokens)
    build = describe(engine)
    case = Case(build.run_name, build, fixture.id, "error", config=config, fixture=fixture, tokenization=tokens)
    if not isinstance(outcome, Replay):
        reason = engine.settings.masked(str(outcome))
        if isinstance(outcome, ReplayError):
            return replace(case, reason=reason)
        token = outcome.token if isinstance(outcome, Blocked) else None
        is_refused = isinstance(outcome, Refused)
        return replace(case, status="unsupported", reason=reason, refused_token=token, refused=is_refused)

    ran = [name for name in (NONSTREAM, *task.strategies) if name in outcome.traces]
    traces = {name: _with_all_fed(outcome.traces[name], tokens, fixture.model) for name in ran}
    case = replace(
        case,
        parses={strategy: trace.parse for strategy, trace in traces.items()},
        config=config | outcome.config,
        synthetic=tuple(name for name in task.strategies if not is_realistic(name, engine.multi_token)),
        skipped={name: "the engine never streams like this" for name in task.strategies if name not in traces},
        traces=traces,
    )
    if not (case.is_malformed and case.goes_by_recovery):
        checks = tuple(run_checks(fixture, case.parses, case.synthetic))
    elif case.recovery:
        checks = tuple(recovery_checks({strategy: it.recovery for strategy, it in case.outcomes.items()}))
    else:
        return replace(case, status="unsupported", reason=_CANNOT_TELL)
    checked = replace(case, status=status_of(checks, case.synthetic), checks=checks)
    asked_in_vain = case.skipped.keys() - {*DEFAULT_STRATEGIES, *fixture.strategies}
    if (asked_in_vain or (case.skipped and ran == [NONSTREAM])) and not checked.fails:
        return replace(case, status="unsupported", reason=_NOT_ALL_TRIED)
    return checked


def with_worse_ending(engine: Engine, task: Task, case: Case) -> Case:
    """Where nothing says how the output ended, replay the other ending too. The case says what that one gives."""
    if ENDING_UNKNOWN not in task.fixture.tags:
        return case
    task = replace(task, fixture=with_ending(task.fixture, not task.fixture.truncated))
    worse, other = sorted([case, _judged(engine, task, attempt(engine, task))], key=_gravity)
    finish = "length" if other.fixture and other.fixture.truncated else "stop"
    ending = {"finish": finish, "verdict": other.verdict, "recovery": other.recovery}
    return replace(worse, config=worse.config | {"other_ending": ending})


def _gravity(case: Case) -> tuple[object, ...]:
    """A pass comes last but for an ending that the grammar rules out."""
    harm = HARMFUL.index(case.harm) if case.harm in HARMFUL else len(HARMFUL)
    is_cut = case.fixture is not None and case.fixture.truncated
    return case.blocked, case.status != "error", case.harm not in HARMFUL, case.is_unconfirmed, harm, is_cut


def _with_all_fed(trace: Trace, tokens: Tokenization, model: Model) -> Trace:
    """A call's last marker may have been said as the stop token, which an engine does not count."""
    if not tokens.tokens or tokens.tokens[-1].text not in model.closing_stops:
        return trace
    count = len(units(trace.strategy, tokens.tokens))
    if not trace.steps or trace.steps[-1].fed != count - 1:
        return trace
    return replace(trace, steps=(*trace.steps[:-1], replace(trace.steps[-1], fed=count)))


def with_smallest_delta_found(engine: Engine, case: Case) -> Case:
    """For a multi-token fault, look for the smallest deltas that show it. These replays decide no status."""
    if case.mode is not Mode.MULTI_TOKEN or case.fixture is None or case.tokenization is None:
        return case
    finest = min(case.harmed_strategies, key=case.delta_size)
    limit, script = case.delta_size(finest), script_for(case.fixture, case.tokenization)
    for sizes in _DELTA_SIZES:
        strategies = [f"every:{size}" for size in sizes if size <= limit]
        if not strategies:
            break
        try:
            traces = engine.replay(script, strategies).traces
        except (Unsupported, ReplayError):
            return case
        for strategy in strategies:
            parse, finish_reason = traces[strategy].parse, traces[strategy].finish_reason
            harm = harm_of(case.fixture, parse, finish_reason)
            if case.goes_by_recovery and case.recovery and case.source_map:
                harm = HARM_OF.get(outcome_of(case.source_map, parse, finish_reason).recovery)
            if harm == case.harm:
                return replace(case, finest_strategy=strategy)
    return replace(case, finest_strategy=finest)


def _config(engine: Engine, fixture: Fixture, tokens: Tokenization) -> Json:
    """What a result says of its own footing, before the engine adds how its parser was set up."""
    model = fixture.model
    config: Json = {"model": model.repo, "tokens": tokens.source}
    config["token_facts"] = "" if any(marker in fixture.raw for marker in model.guessed_markers) else model.token_facts
    if model.base:
        config["format"] = {"of": model.base.repo, "basis": model.basis}
    api = engine.api_for(fixture.request)
    if api != "chat":
        config["api"] = api
    if ignored := engine.ignores(fixture.request):
        config["ignored"] = ignored
    return config


def describe(engine: Engine, label: str | None = None) -> Build:
    build = engine.build()
    details = build.details | engine.settings.details | {"tokens_per_step": "many" if engine.multi_token else "one"}
    if label:
        details["label"] = mask(label)
    described = replace(build, name=engine.name, details=details)
    _engines[described] = engine
    return described


def engine_behind(build: Build) -> Engine | None:
    """The engine of a build that was described in this process. A case is a value, and holds none itself."""
    return _engines.get(build)


def prepare(engine: Engine, work: Sequence[tuple[Fixture, Tokenization]]) -> None:
    scripts = []
    for fixture, tokens in work:
        with suppress(Unsupported):
            scripts.append(script_for(fixture, tokens))
    engine.prepare(scripts)


def batch_of(fixtures: Iterable[Fixture], engine: Engine) -> list[tuple[Fixture, Tokenization]]:
    """Long outputs last, as a server restarts to generate them. Neighbours, which share tools, stay together."""
    batch = [(fixture, tokenize(fixture, engine.settings.hub)) for fixture in fixtures]
    return sorted(batch, key=lambda item: len(item[1].tokens) // 90)


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
