"""What a long argument costs: time against length, and how long its text is held back."""

import time
from dataclasses import dataclass

import numpy as np

from workbench.corpus.generate import fixtures_for
from workbench.engines.base import Engine
from workbench.engines.server.engine import ServerEngine
from workbench.engines.server.scripted_model import DELAYS
from workbench.errors import InputError, WorkbenchError
from workbench.formats.models import Model
from workbench.judge.case import Case
from workbench.runs.replay import prepare, replay_case
from workbench.searches.variants import Sample, Variants, plain_tools, variants_of

_LINE = "total = add(total, item) # keep the sum\n"
_LENGTHS = 5
_FITTED = 0.23  # of the longest; fixed costs bend the curve below that
# All on one scripted model, since the step to a larger one would pass for the engine's own growth.
_ON_A_SERVER = 1.1 * DELAYS[2], 0.92 * DELAYS[3]
_REPEATS, _PATIENCE = 3, 2.0  # replays of one length, for no more than these seconds


@dataclass(frozen=True)
class Measure:
    tokens: int
    seconds: float  # for the stream, one token a delta
    held: int  # the most steps that a token waited


@dataclass(frozen=True)
class Curve:
    engine: str
    model: str
    carrier: str  # the same text as an `argument` of a call, or as plain `content`
    measures: list[Measure]

    @property
    def exponent(self) -> float:
        """Of total time against length: 1 is linear and 2 is quadratic."""
        fitted = [(it.tokens, it.seconds) for it in self.measures if it.tokens > _FITTED * self.measures[-1].tokens]
        tokens, seconds = zip(*fitted, strict=True)
        return float(np.polyfit(np.log(tokens), np.log(seconds), 1)[0])


def cost(engine: Engine, model: Model, longest: int) -> list[Curve]:
    """The curve of content is the control: what both curves share is not the tool parser's."""
    if longest < 400:
        raise InputError(f"{longest} tokens are too few to fit a curve. Ask for 400 or more.")
    hub, curves = engine.settings.hub, []
    variants = variants_of(fixtures_for(model, hub=hub).fixtures, hub)
    short, long = (len(_sample(variants, "argument", lines).tokenization.tokens) for lines in (1, 2))
    served = isinstance(engine, ServerEngine)
    first, last = _ON_A_SERVER if served else (longest / 16, longest)
    counts = [round(length / (long - short)) for length in np.geomspace(first, last, _LENGTHS)]
    for carrier in ("argument", "content"):
        samples = [_sample(variants, carrier, lines) for lines in counts]
        prepare(engine, samples)
        cases = [_replays(engine, sample) for sample in samples]
        curves.append(Curve(cases[0][0].engine, model.repo, carrier, [_measure(it, served) for it in cases]))
    return curves


def _sample(variants: Variants, carrier: str, lines: int) -> Sample:
    text = (_LINE * lines).rstrip()
    call = {"name": "write_file", "arguments": {"path": "sum.py", "content": text}}
    said = {"content": None, "tool_calls": [call]} if carrier == "argument" else {"content": text, "tool_calls": []}
    if sample := variants.written(said | {"reasoning_content": None}, plain_tools([call])):
        return sample
    raise WorkbenchError(f"No chat template was found for {variants.model.repo}. Pass --hub DIR, or another model.")


def _replays(engine: Engine, sample: Sample) -> list[Case]:
    cases: list[Case] = []
    end = time.monotonic() + _PATIENCE
    while len(cases) < _REPEATS and time.monotonic() < end:
        case = replay_case(engine, sample.fixture, ["token"], sample.tokenization)
        cases.append(case)
        problem = case.reason or case.parses["token"].exception
        if problem:
            raise WorkbenchError(
                f"{case.engine} cannot be timed on {sample.fixture.model.repo}: {problem}. Try another model."
            )
    return cases


def _measure(cases: list[Case], served: bool) -> Measure:
    # Whatever else the machine does can only add time, so each step counts at its quickest.
    # A server's steps arrive in bursts, and only their total means anything.
    steps = np.array([[step.seconds for step in case.traces["token"].steps] for case in cases])
    seconds = steps.sum(axis=1).min() if served else steps.min(axis=0).sum()
    destinations = cases[0].responses["token"].destinations
    waits = [destination.out - destination.fed for destination in destinations if destination.out is not None]
    return Measure(len(destinations), float(seconds), max(waits, default=0))
