"""Replaying fixtures through an engine and judging what comes out."""

import os
import platform
import threading
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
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
from workbench.engines.base import Build, Engine
from workbench.errors import Blocked, Refused, ReplayError, Unsupported
from workbench.judge.case import Case, Mode
from workbench.judge.checks import run_checks, status_of
from workbench.judge.compare import NORMALIZATION
from workbench.judge.harm import harm_of
from workbench.judge.unjudged import has_no_right_answer
from workbench.runs.progress import progress_bar
from workbench.runs.run import Run, RunInfo
from workbench.trace import Json

_DELTA_SIZES = (range(2, 5), range(5, 9), range(9, 17), range(17, 33))  # in rounds, as most faults show early
_WORTH_JOINING = 12  # fixtures left; fewer are done before another engine has loaded their model


def replay_case(
    engine: Engine, fixture: Fixture, strategies: Sequence[str] = DEFAULT_STRATEGIES, tokens: Tokenization | None = None
) -> Case:
    """One fixture on a warm engine. A crash or a hang becomes the case's status."""
    tokens = tokens or tokenize(fixture, engine.settings.hub)
    strategies = list(dict.fromkeys([*strategies, *fixture.strategies]))
    synthetic = tuple(strategy for strategy in strategies if not is_realistic(strategy, engine.multi_token))
    config = _config(engine, fixture, tokens)
    case = Case(describe(engine).run_name, fixture.id, "error", config=config, fixture=fixture, tokenization=tokens)
    try:
        replay = engine.replay(script_for(fixture, tokens), [name for name in strategies if engine.can_stream(name)])
    except Unsupported as reason:
        token = reason.token if isinstance(reason, Blocked) else None
        is_refused = isinstance(reason, Refused)
        return replace(case, status="unsupported", reason=str(reason), refused_token=token, refused=is_refused)
    except ReplayError as error:
        return replace(case, reason=str(error))
    parses = {strategy: trace.parse for strategy, trace in replay.traces.items()}
    case = replace(
        case,
        parses=parses,
        config=config | replay.config,
        synthetic=synthetic,
        skipped={name: "the engine never streams like this" for name in strategies if name not in parses},
        traces=replay.traces,
    )
    if has_no_right_answer(fixture):
        reason = "The output has no right parse to judge the engine by. Give the expected parse for a verdict."
        return replace(case, status="unsupported", reason=reason)
    checks = tuple(run_checks(fixture, parses, synthetic))
    return replace(case, status=status_of(checks, synthetic), checks=checks)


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
        except ReplayError:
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
) -> Run:
    """Share the fixtures among instances of one engine, which stay warm unless the run is cut short."""
    started, description = _now(), describe(engines[0], label)
    name = description.run_name
    # By model, so that tokenizers load once and an engine seldom changes its model.
    by_model = groupby(sorted(fixtures, key=lambda fixture: fixture.model.repo), key=lambda fixture: fixture.model.repo)
    batches = [batch_of(group, engines[0]) for _, group in by_model]
    cases: dict[str, Case] = {}
    with progress_bar(name, len(fixtures)) as advance:

        def replay(engine: Engine, fixture: Fixture, tokens: Tokenization) -> None:
            cases[fixture.id] = replace(
                with_smallest_delta(engine, replay_case(engine, fixture, strategies, tokens)), engine=name
            )
            advance()

        _share(engines, batches, replay)
    asked = list(dict.fromkeys([*strategies, *(extra for fixture in fixtures for extra in fixture.strategies)]))
    info = RunInfo(
        started_at=started,
        finished_at=_now(),
        platform=f"{platform.system().lower()}-{platform.machine()}",
        python=platform.python_version(),
        fixtures_digest=digest(fixtures),
        strategies=tuple(asked),
        synthetic_strategies=tuple(name for name in asked if not is_realistic(name, engines[0].multi_token)),
        normalization=NORMALIZATION,
    )
    tool = f"toolcall-workbench {version('toolcall-workbench')}"
    return Run(description, info, tuple(cases[fixture.id] for fixture in fixtures), tool, digest_matches=True)


def _share(
    engines: Sequence[Engine],
    batches: list[list[tuple[Fixture, Tokenization]]],
    replay: Callable[[Engine, Fixture, Tokenization], None],
) -> None:
    """Each engine takes whole batches, largest first, and at the end helps with those that others began."""
    queues = [(batch, deque(batch)) for batch in sorted(batches, key=_tokens_in, reverse=True)]
    untaken, stopping = deque(queues), threading.Event()

    def work(engine: Engine) -> None:
        while not stopping.is_set():
            try:
                batch, queue = untaken.popleft()
            except IndexError:
                batch, queue = max(queues, key=lambda entry: len(entry[1]))
                if len(queue) < _WORTH_JOINING:
                    return
            prepare(engine, batch)
            while not stopping.is_set():
                try:
                    item = queue.popleft()
                except IndexError:
                    break
                replay(engine, *item)

    if len(engines) == 1:
        return work(engines[0])
    with ThreadPoolExecutor(len(engines)) as pool:
        try:
            for future in as_completed([pool.submit(work, engine) for engine in engines]):
                future.result()
        except BaseException:
            stopping.set()
            for engine in engines:
                engine.close()
            raise
    return None


def _tokens_in(batch: list[tuple[Fixture, Tokenization]]) -> int:
    return sum(len(tokenization.tokens) for _, tokenization in batch)


def _now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
