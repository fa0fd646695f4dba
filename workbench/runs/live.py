"""An engine that stays warm between replays."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Self

from workbench.corpus.downloads import hub_folder
from workbench.corpus.fixture import Fixture
from workbench.corpus.pasted import pasted_fixture
from workbench.corpus.strategies import strategies_named
from workbench.engines.base import Engine, Settings
from workbench.engines.registry import create_engine
from workbench.errors import InputError
from workbench.judge.case import Case
from workbench.runs.replay import cores, describe, replay_case, run_fixtures
from workbench.runs.run import Run, run_name
from workbench.trace import Json

_PATHS = ("bin", "template", "python", "source")


class LiveEngine:
    """`with LiveEngine("ollama@0.24.0") as ollama: ...`. Keywords are the fields of `Settings`."""

    def __init__(self, spec: str | type, **settings: Any) -> None:
        given = {name: value for name, value in settings.items() if value is not None}
        for name in given.keys() & _PATHS:
            # Not resolved: a virtual environment's Python is a link, and is another Python once followed.
            given[name] = Path(given[name]).expanduser().absolute()
            if not given[name].exists():
                raise InputError(f"--{name} {given[name]} does not exist. Check the path.")
        given["hub"] = hub_folder(given.get("hub"))
        self._spec, self._settings = spec, Settings(**given)
        self._instances = [create_engine(spec, self._settings)]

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
        return run_name(describe(self.engine))

    def close(self) -> None:
        for instance in self._instances:
            instance.close()

    def reload(self) -> None:
        """Pick up edits to the engine's source."""
        self.close()
        self._instances = [create_engine(self._spec, self._settings)]

    def replay(
        self,
        output: str | Fixture,
        *,
        model: str = "",
        tools: list[Json] | None = None,
        expected: Json | None = None,
        thinking: bool | None = None,
        truncated: bool | None = None,
        strategies: Iterable[str] = (),
    ) -> Case:
        """Replay a fixture, or raw output of `model`. The case holds a trace for each chunking, and the findings."""
        if isinstance(output, str):
            output = pasted_fixture(output, model, [] if tools is None else tools, expected, thinking, truncated)
        return replay_case(self.engine, output, strategies_named(strategies))

    def run(
        self,
        fixtures: Sequence[Fixture],
        strategies: Iterable[str] = (),
        jobs: int | None = None,
        label: str | None = None,
    ) -> Run:
        strategies, jobs = strategies_named(strategies), min(jobs or cores(), len(fixtures))
        self._instances += [create_engine(self._spec, self._settings) for _ in range(jobs - len(self._instances))]
        return run_fixtures(self._instances[:jobs], fixtures, strategies, label)
