"""Replaying fixtures through an engine and judging what comes out."""

import os
import platform
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from importlib.metadata import version
from itertools import groupby

from workbench.corpus.fixture import Fixture
from workbench.corpus.record import digest
from workbench.corpus.script import script_for
from workbench.corpus.strategies import DEFAULT_STRATEGIES, is_realistic
from workbench.corpus.tokens import Tokenization, tokenize
from workbench.engines.base import Build, Engine, Replay
from workbench.errors import Blocked, Refused, ReplayError, Unsupported
from workbench.formats.models import Model
from workbench.judge.case import Case, Mode
from workbench.judge.checks import run_checks, status_of
from workbench.judge.compare import NORMALIZATION
from workbench.judge.harm import harm_of
from workbench.judge.unjudged import has_no_right_answer
from workbench.prompts.compare import PromptCheck
from workbench.prompts.survey import makes_prompts, survey
from workbench.runs.progress import progress_bar
from workbench.runs.run import OUR_TOOL, Run, RunInfo
from workbench.runs.sharing import Task, share
from workbench.trace import NONSTREAM, Json

_Outcome = Replay | Unsupported | ReplayError
_DELTA_SIZES = (range(2, 5), range(5, 9), range(9, 17), range(17, 33))  # in rounds, as most faults show early
_NO_RIGHT_ANSWER = "The output has no right parse to judge the engine by. Give the expected parse for a verdict."


def replay_case(
    engine: Engine, fixture: Fixture, strategies: Sequence[str] = DEFAULT_STRATEGIES, tokens: Tokenization | None = None
) -> Case:
    """One fixture on a warm engine. A crash or a hang becomes the case's status."""
    task = _task(fixture, tokens or tokenize(fixture, engine.settings.hub), strategies)
    return _judged(engine, task, _attempt(engine, task))


def _task(fixture: Fixture, tokens: Tokenization, strategies: Sequence[str]) -> Task:
    return Task(fixture, tokens, tuple(dict.fromkeys([*strategies, *fixture.strategies])))


def _attempt(engine: Engine, task: Task) -> _Outcome:
    try:
        script = script_for(task.fixture, task.tokenization)
        return engine.replay(script, list(filter(engine.can_stream, task.strategies)))
    except (Unsupported, ReplayError) as error:
        return error


def _judged(engine: Engine, task: Task, outcome: _Outcome) -> Case:
    fixture, tokens = task.fixture, task.tokenization
    config = _config(engine, fixture, tokens)
    name = describe(engine).run_name
    case = Case(name, fixture.id, "error", config=config, fixture=fixture, tokenization=tokens, replayer=engine)
    if isinstance(outcome, ReplayError):
        return replace(case, reason=str(outcome))
    if isinstance(outcome, Unsupported):
        token = outcome.token if isinstance(outcome, Blocked) else None
        is_refused = isinstance(outcome, Refused)
        return replace(case, status="unsupported", reason=str(outcome), refused_token=token, refused=is_refused)

    traces = {name: outcome.traces[name] for name in (NONSTREAM, *task.strategies) if name in outcome.traces}
    case = replace(
        case,
        parses={strategy: trace.parse for strategy, trace in traces.items()},
        config=config | outcome.config,
        synthetic=tuple(name for name in task.strategies if not is_realistic(name, engine.multi_token)),
        skipped={name: "the engine never streams like this" for name in task.strategies if name not in traces},
        traces=traces,
    )
    if has_no_right_answer(fixture):
        return replace(case, status="unsupported", reason=_NO_RIGHT_ANSWER)
    checks = tuple(run_checks(fixture, case.parses, case.synthetic))
    return replace(case, status=status_of(checks, case.synthetic), checks=checks)


def with_smallest_delta(engine: Engine, case: Case) -> Case:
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
            if harm_of(case.fixture, traces[strategy].parse, traces[strategy].finish_reason) == case.harm:
                return replace(case, finest_strategy=strategy)
    return replace(case, finest_strategy=finest)


def _config(engine: Engine, fixture: Fixture, tokens: Tokenization) -> Json:
    """What a result says of its own footing, before the engine adds how its parser was set up."""
    model = fixture.model
    config: Json = {"model": model.repo, "tokens": tokens.source}
    if model.base:
        config["format"] = {"of": model.base.repo, "basis": model.basis}
    api = engine.settings.api or fixture.request.protocol
    if api != "chat":
        config["api"] = api
    if ignored := engine.ignores(fixture.request):
        config["ignored"] = ignored
    return config


def describe(engine: Engine, label: str | None = None) -> Build:
    build = engine.build()
    details = build.details | engine.settings.details | {"tokens_per_step": "many" if engine.multi_token else "one"}
    if label:
        details["label"] = label
    return replace(build, name=engine.name, details=details)


def prepare(engine: Engine, work: Sequence[tuple[Fixture, Tokenization]]) -> None:
    scripts = []
    for fixture, tokens in work:
        with suppress(Unsupported):
            scripts.append(script_for(fixture, tokens))
    engine.prepare(scripts)


def batch_of(fixtures: Iterable[Fixture], engine: Engine) -> list[tuple[Fixture, Tokenization]]:
    """Long outputs last, as a server restarts when they need another puppet. Neighbours, which share tools, stay so."""
    batch = [(fixture, tokenize(fixture, engine.settings.hub)) for fixture in fixtures]
    return sorted(batch, key=lambda item: len(item[1].tokens) // 90)


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def run_fixtures(
    engines: Sequence[Engine],
    fixtures: Sequence[Fixture],
    strategies: Sequence[str] = DEFAULT_STRATEGIES,
    label: str | None = None,
    rescue: Callable[[Run], object] | None = None,
    with_prompts: bool = False,
) -> Run:
    """Share the fixtures among instances of one engine, which stay warm unless the run is cut short.

    If it is, by Ctrl-C or an error, `rescue` gets the cases that were finished, as a partial run.
    `with_prompts` also checks each model's prompt.
    """
    started, build = _now(), describe(engines[0], label)
    wholes: dict[str, Task] = {}
    batches = []
    # By model, so that tokenizers load once and an engine seldom changes its model.
    for _, group in groupby(sorted(fixtures, key=_model_name), key=_model_name):
        batches.append([_task(fixture, tokens, strategies) for fixture, tokens in batch_of(group, engines[0])])
        wholes |= {task.fixture.id: task for task in batches[-1]}
    outcomes: dict[str, list[_Outcome]] = {}
    cases: dict[str, Case] = {}
    prompts: list[PromptCheck] = []
    replayed: dict[str, list[bool]] = {}
    sizes = Counter(map(_model_name, fixtures))
    lock = threading.Lock()

    def do(engine: Engine, task: Task) -> None:
        outcome, id = _attempt(engine, task), task.fixture.id
        with lock:
            outcomes.setdefault(id, []).append(outcome)
            if len(outcomes[id]) < task.parts:
                return
        case = _judged(engine, wholes[id], _joined(outcomes.pop(id)))
        cases[id] = replace(with_smallest_delta(engine, case), engine=build.run_name)
        advance()
        if with_prompts and makes_prompts(engine):
            after_case(engine, task.fixture.model, bool(case.parses))

    def after_case(engine: Engine, model: Model, was_replayed: bool) -> None:
        """A model's prompt is checked after its last case, while an instance still has it loaded."""
        with lock:
            replayed.setdefault(model.repo, []).append(was_replayed)
            is_due = len(replayed[model.repo]) == sizes[model.repo] and any(replayed[model.repo])
        if is_due:
            prompts.append(survey(engine, model))

    def so_far() -> Run:
        done = [fixture for fixture in fixtures if fixture.id in cases]
        info = _info(started, done, strategies, engines[0].multi_token)
        tool = f"{OUR_TOOL} {version(OUR_TOOL)}"
        checks = tuple(sorted(prompts, key=lambda check: check.model))
        return Run(build, info, tuple(cases[fixture.id] for fixture in done), tool, digest_matches=True, prompts=checks)

    def on_stop() -> None:
        if rescue and cases:
            run = so_far()
            rescue(run.marked_partial(f"It was stopped after {len(run.cases)} of {len(fixtures)} fixtures."))

    with progress_bar(build.run_name, len(fixtures)) as advance:
        share(engines, batches, _prepare_tasks, do, on_stop)
    return so_far()


def _model_name(fixture: Fixture) -> str:
    return fixture.model.repo


def _prepare_tasks(engine: Engine, tasks: Sequence[Task]) -> None:
    prepare(engine, [(task.fixture, task.tokenization) for task in tasks])


def _joined(parts: Sequence[_Outcome]) -> _Outcome:
    """The outcome of a fixture whose strategies were replayed apart."""
    joined = Replay({}, {})
    for part in parts:
        if not isinstance(part, Replay):
            return part
        joined = Replay(part.traces | joined.traces, part.config)
    return joined


def _info(started: str, fixtures: Sequence[Fixture], strategies: Sequence[str], multi_token: bool) -> RunInfo:
    asked = dict.fromkeys(strategies)
    for fixture in fixtures:
        asked |= dict.fromkeys(fixture.strategies)
    return RunInfo(
        started_at=started,
        finished_at=_now(),
        platform=f"{platform.system().lower()}-{platform.machine()}",
        python=platform.python_version(),
        fixtures_digest=digest(fixtures),
        strategies=tuple(asked),
        synthetic_strategies=tuple(name for name in asked if not is_realistic(name, multi_token)),
        normalization=NORMALIZATION,
    )


def _now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
