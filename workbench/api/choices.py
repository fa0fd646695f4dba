"""Engines as the calls take them: by name, as a class, or warm."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import cast

from workbench.api.arguments import several
from workbench.engines.base import EngineOptions
from workbench.engines.registry import accepted_settings
from workbench.runs.live import LiveEngine

EngineChoice = str | type | LiveEngine  # a name, a parser class of your own, or a warm engine
EngineChoices = EngineChoice | Iterable[EngineChoice]


@contextmanager
def started(engine: EngineChoice, options: EngineOptions) -> Iterator[LiveEngine]:
    """The caller's warm engine, which stays so, or a new one for the while."""
    if isinstance(engine, LiveEngine):
        yield engine
    else:
        with LiveEngine(engine, **options) as live:
            yield live


@contextmanager
def all_started(engines: EngineChoices, options: EngineOptions) -> Iterator[list[LiveEngine]]:
    """Each engine with the options that it takes. All are checked first, so that no finished work is lost to one."""
    choices: list[EngineChoice] = several(engines)
    accepted = [() if isinstance(choice, LiveEngine) else accepted_settings(choice) for choice in choices]
    with ExitStack() as stack:
        lives = []
        for choice, own in zip(choices, accepted, strict=True):
            # An option that no engine takes is left in, to be refused.
            for_others = {name for names in accepted for name in names} - set(own)
            fitting = {name: value for name, value in options.items() if name not in for_others}
            lives.append(stack.enter_context(started(choice, cast(EngineOptions, fitting))))
        for live in lives:
            live.engine.check_settings()
        yield lives
