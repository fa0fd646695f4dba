"""Sharing work among several engines, and a run's replays among the instances of one."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field
from typing import TypeVar

from workbench.corpus.fixture import Fixture
from workbench.corpus.strategies import chunk_ends
from workbench.corpus.tokens import Tokenization
from workbench.engines.base import Engine

Result = TypeVar("Result")
_LONG = 400  # tokens; some parsers read all of the output again in each step, and then take many seconds
_WORTH_JOINING = 12  # tasks left; fewer are done before another instance has loaded their model


@dataclass(frozen=True)
class Task:
    """Some or all of the strategies of one fixture."""

    fixture: Fixture
    tokenization: Tokenization
    strategies: tuple[str, ...]
    parts: int = 1  # how many tasks the fixture was split into

    @classmethod
    def of(cls, fixture: Fixture, tokenization: Tokenization, strategies: Sequence[str]) -> "Task":
        """The whole of a fixture, which may add strategies of its own."""
        return cls(fixture, tokenization, tuple(dict.fromkeys([*strategies, *fixture.strategies])))

    @property
    def cost(self) -> int:
        """At the worst: each step reads the whole output."""
        tokens = self.tokenization.tokens
        return len(tokens) * sum(len(chunk_ends(strategy, tokens)) for strategy in self.strategies)

    def split(self) -> list["Task"]:
        if len(self.tokenization.tokens) < _LONG or len(self.strategies) < 2:
            return [self]
        return [Task(self.fixture, self.tokenization, (name,), len(self.strategies)) for name in self.strategies]


@dataclass
class _Batch:
    """The tasks of one model, which an instance prepares for together."""

    whole: Sequence[Task]
    waiting: deque[Task] = field(default_factory=deque)

    @property
    def worth_joining(self) -> int:
        """How many tasks are left, where a part of a long fixture counts as enough on its own."""
        return sum(_WORTH_JOINING if task.parts > 1 else 1 for task in self.waiting)


class _Plan:
    """An instance takes a batch of its own, the costliest first. When none is left, it helps with another's."""

    def __init__(self, batches: Sequence[Sequence[Task]], may_split: bool) -> None:
        self._batches = []
        for tasks in sorted(batches, key=lambda tasks: sum(task.cost for task in tasks), reverse=True):
            waiting = _longest_first(tasks) if may_split else tasks
            self._batches.append(_Batch(tasks, deque(waiting)))
        self._untaken = deque(self._batches)
        self._lock = threading.Lock()

    def next_batch(self) -> _Batch | None:
        with self._lock:
            if self._untaken:
                return self._untaken.popleft()
            batch = max(self._batches, key=lambda batch: batch.worth_joining)
            return batch if batch.worth_joining >= _WORTH_JOINING else None

    def next_task(self, batch: _Batch) -> Task | None:
        with self._lock:
            return batch.waiting.popleft() if batch.waiting else None

    def cancel(self) -> None:
        with self._lock:
            self._untaken.clear()
            for batch in self._batches:
                batch.waiting.clear()


def _longest_first(tasks: Sequence[Task]) -> list[Task]:
    """The parts of long fixtures lead, so that none is left to hold up the end. The rest keep their order."""
    parts: list[Task] = []
    for task in tasks:
        parts += task.split()
    return sorted(parts, key=lambda task: -task.cost if task.parts > 1 else 0)


def share(
    engines: Sequence[Engine],
    batches: Sequence[Sequence[Task]],
    prepare: Callable[[Engine, Sequence[Task]], None],
    do: Callable[[Engine, Task], None],
    on_stop: Callable[[], None],
) -> None:
    """Do every task. If that is cut short, `on_stop` is called before the engines are closed under their work."""
    plan = _Plan(batches, may_split=len(engines) > 1 and engines[0].multi_token)

    def work(engine: Engine) -> None:
        while batch := plan.next_batch():
            prepare(engine, batch.whole)
            while task := plan.next_task(batch):
                do(engine, task)

    def stop() -> None:
        plan.cancel()
        try:
            on_stop()
        finally:
            for engine in engines:
                engine.close()

    on_each(engines, work, stop)


def on_each(engines: Sequence[Engine], work: Callable[[Engine], Result], stop: Callable[[], None]) -> list[Result]:
    """Work on each engine at once. After an interrupt or an error, `stop` must make the others end soon."""
    with ThreadPoolExecutor(len(engines)) as pool:
        try:
            if len(engines) == 1:
                return [work(engines[0])]  # in this thread, where a debugger and a notebook's interrupt can reach it
            futures = [pool.submit(work, engine) for engine in engines]
            for future in as_completed(futures):
                future.result()
        except BaseException:
            stop()
            raise
    return [future.result() for future in futures]
