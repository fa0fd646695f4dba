"""The record of one run."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from pathlib import Path

import msgspec

from workbench.corpus.record import request_to_json
from workbench.engines.build import Build
from workbench.judge.case import Case
from workbench.judge.checks import without_ids
from workbench.judge.compare import STATUSES, arguments_or_text
from workbench.judge.harm import HARMS
from workbench.prompts.check import PromptCheck
from workbench.trace import Parse

OUR_TOOL = "toolcall-workbench"


class RunInfo(msgspec.Struct, frozen=True, kw_only=True):
    """The spec's `run`: when and where it ran, and on what."""

    started_at: str
    finished_at: str
    platform: str
    python: str
    fixtures_digest: str
    strategies: tuple[str, ...]
    synthetic_strategies: tuple[str, ...] = ()  # that the engine cannot produce
    normalization: str


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """What a results file and its traces hold. Users meet runs only as `Runs`, which adds the frames."""

    engine: Build
    info: RunInfo
    cases: tuple[Case, ...]
    tool: str  # what made it
    path: Path | None = None
    digest_matches: bool | None = None  # whether the fixtures at hand are those that ran; None with none at hand
    is_as_saved: bool = True  # false if its file holds keys, which were masked on loading
    is_summarized: bool = False  # so this very code has masked and judged it, and its cases load on demand
    alias: str | None = None  # its name among other runs of the same build
    prompts: tuple[PromptCheck, ...] = ()  # what each model's prompt lacked, where that was checked

    def __repr__(self) -> str:
        return f"Run({self.name}: {summary(self.cases)})"

    @property
    def name(self) -> str:
        return self.alias or self.engine.run_name

    @property
    def partial(self) -> str | None:
        return self.engine.partial

    def marked_partial(self, why: str) -> "Run":
        # In the engine's details, as the spec's results have no other place for what they do not define.
        said = f"{self.partial or 'This run is partial.'} {why}"
        return replace(self, engine=replace(self.engine, details=self.engine.details | {"partial": said}))

    @cached_property
    def identity(self) -> str:
        """The same for two runs of the same thing with the same outcome, so that one may take the other's place."""
        setup = self.engine.run_name, self.engine.commit, self.info.fixtures_digest, self.info.strategies
        total = hashlib.sha256(_canonical([setup, self.engine.details, self.tool.startswith(OUR_TOOL)]))
        for case in self.cases:
            parses = {strategy: _in_any_order(without_ids(parse)) for strategy, parse in case.parses.items()}
            # The digest is the spec's, and covers only the tools of a request.
            asked = request_to_json(case.fixture.request) if case.fixture else None
            harm = case.harm if case.traces else None  # a finish reason can change it, and no parse shows that
            total.update(_canonical([case.fixture_id, case.status, harm, case.config, parses, asked]))
        return total.hexdigest()


def _in_any_order(parse: Parse) -> object:
    """Ollama orders the keys of arguments at random, which makes no other run."""
    return replace(parse, tool_calls=()), [(call.name, arguments_or_text(call)) for call in parse.tool_calls]


def _canonical(value: object) -> bytes:
    return json.dumps(msgspec.to_builtins(value), sort_keys=True).encode()


def renamed(run: Run, name: str) -> Run:
    if name == run.name:
        return run
    cases = tuple(map(copy, run.cases))  # which keeps what was judged, and loads nothing
    for case in cases:
        vars(case)["engine"] = name
    return replace(run, alias=name, cases=cases)


def numbered(name: str) -> Iterator[str]:
    """The names that runs of one build take in turn."""
    yield name
    yield from (f"{name}.{number}" for number in count(2))


def totals(cases: Iterable[Case]) -> dict[str, int]:
    found = Counter(case.status for case in cases)
    return {status: found[status] for status in STATUSES}


def summary(cases: Sequence[Case]) -> str:
    """Sound output first, and then malformed."""
    sound = _of_sound([case for case in cases if not case.is_malformed])
    found = Counter(case.counted_as for case in cases if case.is_malformed)
    order = dict.fromkeys([*HARMS, "unconfirmed", "returned", "recovered", *found])
    verdicts = ", ".join(f"{found[verdict]} {verdict}" for verdict in order if found[verdict])
    return "; ".join(filter(None, [sound, verdicts and f"of {found.total()} malformed, {verdicts}"]))


def _of_sound(cases: Sequence[Case]) -> str:
    """The confirmed harms, the worst first, then the others, and then the spec's statuses."""
    statuses = ", ".join(f"{number} {status.replace('_', ' ')}" for status, number in totals(cases).items() if number)
    shown = Counter(case.shown_status for case in cases)
    if turned_down := [f"{shown[status]} {status}" for status in ("blocked", "refused") if shown[status]]:
        statuses += f" ({', '.join(turned_down)})"
    found = Counter(case.counted_as for case in cases)
    harms = ", ".join(f"{found[harm]} {harm}" for harm in (*HARMS, "unconfirmed") if found[harm])
    return f"{harms}; by the spec, {statuses}" if harms else statuses
