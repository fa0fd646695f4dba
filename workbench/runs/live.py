"""An engine that stays warm between replays."""

import re
import weakref
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Self, Unpack

from workbench.corpus.fixture import Fixture
from workbench.corpus.fixture_files import load_fixtures
from workbench.corpus.identify import ModelSource, identify, load_model
from workbench.corpus.pasted import pasted_fixture
from workbench.corpus.strategies import strategies_named
from workbench.engines.base import Engine, EngineOptions, Settings
from workbench.engines.python.engine import PythonEngine
from workbench.engines.registry import create_engine
from workbench.errors import InputError
from workbench.formats.models import Model
from workbench.judge.case import Case
from workbench.models.downloads import hub_folder
from workbench.runs.making import run_fixtures
from workbench.runs.ranking import best_fit
from workbench.runs.replay import cores, describe, replay_case
from workbench.runs.run import Run
from workbench.trace import Json
from workbench.wire.request import Request, plain_request, read_request

_FIXTURE_ID = re.compile(r"[\w.-]+/[\w.-]+")
_PATHS = ("bin", "template", "python", "source", "parser")


def _settings(options: EngineOptions) -> Settings:
    given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    for name in given.keys() - EngineOptions.__annotations__.keys():
        raise InputError(f"There is no option `{name}`. An engine takes {', '.join(EngineOptions.__annotations__)}.")
    for name in given.keys() & _PATHS:
        # Not resolved: a virtual environment's Python is a link, and is another Python once followed.
        given[name] = Path(given[name]).expanduser().absolute()
        if not given[name].exists():
            raise InputError(f"--{name} {given[name]} does not exist. Check the path.")
    given["hub"] = hub_folder(given.get("hub"))
    return Settings(**given)


class LiveEngine:
    """An engine that stays warm until it is closed: `with wb.engine("ollama") as ollama: ...`.

    Args:
        spec: `NAME`, `NAME@VERSION` or `NAME@latest`, or a parser class of your own.
        options: How to set the engine up.
    """

    def __init__(self, spec: str | type, **options: Unpack[EngineOptions]) -> None:
        self._spec, self._settings = spec, _settings(options)
        self._instances = [self._new_instance()]

    def _new_instance(self) -> Engine:
        engine = create_engine(self._spec, self._settings)
        if isinstance(engine, PythonEngine):
            engine.best_fit = partial(best_fit, weakref.proxy(engine))  # a cycle would keep a dropped engine running
        return engine

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"LiveEngine({self._spec!r})"

    @property
    def engine(self) -> Engine:
        return self._instances[0]

    @property
    def name(self) -> str:
        return describe(self.engine).run_name

    def close(self) -> None:
        for instance in self._instances:
            instance.close()

    def reload(self) -> None:
        """Pick up edits to the engine's source."""
        self.close()
        self._instances = [self._new_instance()]

    def replay(
        self,
        output: str | bytes | Fixture,
        *,
        model: ModelSource | None = None,
        request: Request | Json | None = None,
        tools: list[Json] | None = None,
        expected: Json | None = None,
        thinking: bool | None = None,
        truncated: bool | None = None,
        strategies: Iterable[str] = (),
    ) -> Case:
        """Replay one output. The case holds a trace for each strategy, and the findings.

        Args:
            output: A fixture, the id of one of ours, or the raw text or bytes that a model wrote.
            model: Whose raw text it is, given as `wb.model` takes it. The default is the request's model.
            request: The body of the request that the raw text answered.
            tools: The tools on offer, where there is no request.
            expected: The right parse. The default is what the format's reader reads.
            thinking: Whether thinking was on, where there is no request.
            truncated: Whether `max_tokens` ended the text. If unknown and it ends inside a call, both are replayed.
            strategies: How to cut the stream into deltas. The default is the usual set.
        """
        if isinstance(output, Fixture):
            fixture = output
        elif model is None and request is None and isinstance(output, str) and _FIXTURE_ID.fullmatch(output):
            [fixture] = load_fixtures(ids=[output])
        else:
            asked = _request(request, tools, thinking)
            fixture = pasted_fixture(output, self.model(model, asked), asked, expected, truncated)
        return replay_case(self.engine, fixture, strategies_named(strategies), thorough=True)

    def model(self, source: ModelSource | None, request: Request) -> Model:
        """The model that the user gives, or else the one that the request names."""
        if source:
            return load_model(source, self._settings.hub)
        if not request.model:
            raise InputError("Raw output needs its model. Give `model`, or a request that names one.")
        return identify(request.model, self._settings.hub)

    def run(
        self,
        fixtures: Sequence[Fixture],
        strategies: Iterable[str] = (),
        jobs: int | None = None,
        label: str | None = None,
        rescue: Callable[[Run], object] | None = None,
        with_prompts: bool = False,
    ) -> Run:
        """Replay many fixtures and save nothing. `wb.run` is the call for users, and documents the arguments."""
        instances = self.instances(min(jobs or cores(), len(fixtures)))
        return run_fixtures(instances, fixtures, strategies_named(strategies), label, rescue, with_prompts)

    def instances(self, count: int) -> list[Engine]:
        """One for each job. An instance starts nothing until it is used."""
        self._instances += [self._new_instance() for _ in range(count - len(self._instances))]
        return self._instances[:count]


def _request(request: Request | Json | None, tools: list[Json] | None, thinking: bool | None) -> Request:
    if request is None:
        return plain_request([] if tools is None else tools, thinking)
    if tools is not None or thinking is not None:
        raise InputError("A request has its own tools and thinking switch. Give either it or them.")
    return request if isinstance(request, Request) else read_request(request)
