"""The searches that start from a case on show."""

import time
from collections.abc import Sequence

from workbench.corpus.strategies import strategies_named
from workbench.engines.base import Engine
from workbench.judge.case import Case
from workbench.runs.replay import replay_case
from workbench.searches.shrink import needs_its_key, sample_of, shrink
from workbench.searches.sweep import sweep
from workbench.searches.variants import Sample
from workbench.trace import NONSTREAM
from workbench.views.searches.shrunk import ShrinkView
from workbench.views.searches.strips import SweepView


def sweep_case(engine: Engine, case: Case) -> SweepView:
    return SweepView(sweep(engine, sample_of(case)))


def shrink_case(engine: Engine, case: Case, strategy: str | None, seconds: float = 60) -> ShrinkView:
    """Keeps the fault that the strategy shows. If it shows none, the case's most harmful one."""
    if case.masked and case.findings:
        fixture, tokens = sample_of(case)
        if not replay_case(engine, fixture, [name for name in case.parses if name != NONSTREAM], tokens).findings:
            raise needs_its_key(case)
    if strategy and case.harms.get(strategy):
        return shrink_sample(engine, sample_of(case), [strategy], seconds)
    return _shrink(engine, sample_of(case), list(case.parses), (), seconds)


def shrink_sample(engine: Engine, sample: Sample, strategies: Sequence[str], seconds: float) -> ShrinkView:
    """Keeps the most harmful fault that one of the strategies shows. The default is the usual set."""
    return _shrink(engine, sample, strategies, strategies, seconds)


def _shrink(
    engine: Engine, sample: Sample, replayed: Sequence[str], wanted: Sequence[str], seconds: float
) -> ShrinkView:
    streams = strategies_named([name for name in replayed if name != NONSTREAM])
    # One token a delta tells whether the fault needs several.
    case = replay_case(engine, sample.fixture, ["token", *streams], sample.tokenization)
    end = time.monotonic() + seconds
    return ShrinkView(shrink(engine, case, lambda: end, wanted))
