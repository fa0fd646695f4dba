"""Making a run: many fixtures on several instances of one engine."""

import platform
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from importlib.metadata import version
from itertools import groupby

from workbench.corpus.fixture import DATASET_TURN, LOGGED, Fixture
from workbench.corpus.record import digest
from workbench.corpus.strategies import DEFAULT_STRATEGIES, is_realistic
from workbench.engines.base import Engine, Replay
from workbench.formats.models import Model
from workbench.judge.case import Case
from workbench.judge.compare import NORMALIZATION
from workbench.prompts.check import PromptCheck
from workbench.prompts.survey import makes_prompts, survey
from workbench.runs.masking import without_quoted_conversation
from workbench.runs.progress import progress_bar
from workbench.runs.replay import Outcome, attempt, batch_of, describe, judged, prepare
from workbench.runs.run import OUR_TOOL, Run, RunInfo
from workbench.runs.sharing import Task, share
from workbench.runs.summary import packed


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
    making = _Making(engines[0], fixtures, strategies, label)

    def do(engine: Engine, task: Task) -> None:
        if making.replay(engine, task):
            advance()
            if with_prompts:
                making.check_prompt_if_due(engine, task.fixture.model)

    def on_stop() -> None:
        run = making.run_so_far()
        if rescue and run.cases:
            rescue(run.marked_partial(f"It was stopped after {len(run.cases)} of {len(fixtures)} fixtures."))

    with progress_bar(making.build.run_name, len(fixtures)) as advance:
        share(engines, list(making.batches.values()), _prepare, do, on_stop)
    return making.run_so_far()


class _Making:
    """What the jobs of one run have done so far. Each job calls it from its own thread."""

    def __init__(
        self, engine: Engine, fixtures: Sequence[Fixture], strategies: Sequence[str], label: str | None
    ) -> None:
        self.build = describe(engine, label)
        self._fixtures, self._strategies, self._multi_token = fixtures, strategies, engine.multi_token
        self._started = _now()
        # By model, so that tokenizers load once and an engine seldom changes its model.
        self.batches: dict[str, list[Task]] = {}
        for model, group in groupby(sorted(fixtures, key=_model_name), key=_model_name):
            self.batches[model] = [Task.of(fixture, tokens, strategies) for fixture, tokens in batch_of(group, engine)]
        self._parts: dict[str, list[Outcome]] = {}
        self._cases: dict[str, Case] = {}
        self._left = {model: len(tasks) for model, tasks in self.batches.items()}
        self._prompts: dict[str, PromptCheck | None] = {}
        self._lock = threading.Lock()

    def replay(self, engine: Engine, task: Task) -> bool:
        """Returns whether that was the last part of its fixture, which is then judged."""
        outcome, id = attempt(engine, task), task.fixture.id
        with self._lock:
            self._parts.setdefault(id, []).append(outcome)
            if len(self._parts[id]) < task.parts:
                return False
        whole = Task.of(task.fixture, task.tokenization, self._strategies)
        case = judged(engine, whole, _joined(self._parts.pop(id)), thorough=True)
        case = replace(without_quoted_conversation(case), engine=self.build.run_name, build=self.build, next_turn=None)
        if case.fixture and DATASET_TURN in case.tags:  # or a run would hold each row once for each of its turns
            case = replace(case, fixture=replace(case.fixture, request=case.fixture.request.without_conversation()))
        self._cases[id] = packed(case) if {LOGGED, DATASET_TURN} & set(case.tags) else case
        return True

    def check_prompt_if_due(self, engine: Engine, model: Model) -> None:
        """A model's prompt is checked after its last case, while an instance still has it loaded."""
        with self._lock:
            self._left[model.repo] -= 1
            if self._left[model.repo]:
                return
            was_served = any(self._cases[task.fixture.id].was_replayed for task in self.batches[model.repo])
            if not was_served or not makes_prompts(engine):
                return
        self._prompts[model.repo] = survey(engine, model)

    def run_so_far(self) -> Run:
        done = [fixture for fixture in self._fixtures if fixture.id in self._cases]
        return Run(
            self.build,
            _info(self._started, done, self._strategies, self._multi_token),
            tuple(self._cases[fixture.id] for fixture in done),
            f"{OUR_TOOL} {version(OUR_TOOL)}",
            digest_matches=True,
            prompts=tuple(filter(None, map(self._prompts.get, self.batches))),
        )


def run_of(engine: Engine, cases: Sequence[Case]) -> Run:
    """Cases that were replayed one by one, as a run that can be saved."""
    build, by_id = describe(engine), {case.fixture_id: case for case in cases}
    kept = tuple(replace(without_quoted_conversation(case), build=build, next_turn=None) for case in by_id.values())
    info = _info(_now(), [case.fixture for case in kept if case.fixture], DEFAULT_STRATEGIES, engine.multi_token)
    return Run(build, info, kept, f"{OUR_TOOL} {version(OUR_TOOL)}", digest_matches=True)


def _model_name(fixture: Fixture) -> str:
    return fixture.model.repo


def _prepare(engine: Engine, tasks: Sequence[Task]) -> None:
    prepare(engine, [(task.fixture, task.tokenization) for task in tasks])


def _joined(parts: Sequence[Outcome]) -> Outcome:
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
