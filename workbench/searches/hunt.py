"""Hunting: replay generated messages, and keep the smallest of each sort that does not come back as it went in."""

import hashlib
import json
import random
import re
import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec

from workbench.corpus.fixture import Fixture
from workbench.corpus.fixture_files import load_fixtures
from workbench.corpus.generate import fixtures_for
from workbench.corpus.saving import NameTaken, locked, save_fixture
from workbench.corpus.scenarios import Scenario
from workbench.engines.base import Engine
from workbench.formats.models import Model
from workbench.judge.case import Case
from workbench.judge.fault import Cause, Fault
from workbench.models.templates import find_template
from workbench.runs.replay import describe, prepare, replay_case
from workbench.runs.run import Run
from workbench.runs.sharing import on_each
from workbench.searches.generators import examples, plain_example
from workbench.searches.shrink import Shrunk, shrink, size
from workbench.searches.variants import Sample, sample_of, variants_of

_BATCH = 50  # examples that a server learns the tokens of in one restart
_MALFORMED_EVERY = 10  # examples
_SHRINKS = 3  # of failures that look alike, as they may still be different bugs
_SHRINK_SECONDS = 15
_SIGNS = re.compile("[^A-Za-z0-9]")
_ARGUMENT = re.compile(r"\.arguments(\.[^.\[]+)")


@dataclass(frozen=True)
class Plan:
    """What a hunt is asked to do."""

    models: Sequence[Model]
    calls: Sequence[Scenario]  # to the user's own tools; with none, tools are made up
    seed: int
    seconds: float  # which the models share
    limit: int | None  # of examples for each model
    folder: Path | None  # where the finds are saved


@dataclass(frozen=True)
class Find:
    cause: Cause
    argument: str | None  # `tool` or `tool.argument`, of the user's own
    new: bool | None  # None with no run of this build to compare with
    shrunk: Shrunk


@dataclass
class Hunt:
    engine: str
    compared_with: list[str]
    folder: Path | None
    finds: list[Find] = field(default_factory=list)  # one for each model and smallest case
    outcomes: Counter[str] = field(default_factory=Counter)  # of the examples, with `inexpressible` and `malformed`
    skipped: dict[str, str] = field(default_factory=dict)  # models, and why


def hunt(engines: Sequence[Engine], plan: Plan, known: Iterable[Run]) -> Hunt:
    """Hunt on instances of one engine."""
    build = describe(engines[0])
    runs = [run for run in known if (run.engine.subject, run.engine.version) == (build.subject, build.version)]
    causes = {case.cause for run in runs for case in run.cases} if runs else None
    result, end = Hunt(build.run_name, [run.name for run in runs], plan.folder), time.monotonic() + plan.seconds
    hub, models = engines[0].settings.hub, []
    for model in plan.models:
        if find_template(model, hub):
            models.append(model)
        else:
            result.skipped[model.repo] = "no chat template was found; see --hub"
    with suppress(KeyboardInterrupt):
        for place, model in enumerate(models):
            share = (end - time.monotonic()) / (len(models) - place)
            if share <= 0:
                result.skipped[model.repo] = "no time was left"
            else:
                _ModelHunt(model, hub, plan, result, causes).search(engines, share)
    return result


def adversarial(sample: Sample) -> list[str]:
    """Whole, by token, in small deltas, and cut once before and once after each marker."""
    tokens = sample.tokenization.tokens
    markers = [at for at, token in enumerate(tokens) if token.kind != "text"]
    before = [at for at in markers if at > 0]
    after = [at + 1 for at in markers if at + 1 < len(tokens)]
    at_markers = [f"cuts:{','.join(map(str, cuts))}" for cuts in (before, after) if cuts]
    return ["one", "token", "special", "every:2", "every:3", *at_markers]


class _ModelHunt:
    """The part of a hunt that is about one model. Each instance of the engine works on it in a thread."""

    def __init__(self, model: Model, hub: Path | None, plan: Plan, hunt: Hunt, known: set[Cause | None] | None) -> None:
        self._model, self._plan, self._hunt, self._known = model, plan, hunt, known
        scenarios = fixtures_for(model, hub=hub).fixtures
        self._variants = variants_of(scenarios, hub)
        self._label = scenarios[0].id.partition("/")[2].partition("--")[0]
        # Only those that the model's own outputs hold. Parsers do not look for the others.
        outputs = "".join(fixture.raw for fixture in scenarios)
        self._markers = [marker for marker in scenarios[0].markers if marker in outputs]
        self._lock, self._end, self._drawn = threading.Lock(), 0.0, 0
        self._seen = set[str]()
        self._shrinks = Counter[object]()
        self._found = set[object]()

    def search(self, engines: Sequence[Engine], seconds: float) -> None:
        self._end = time.monotonic() + seconds
        on_each(engines, self._work, self._stop)

    def _stop(self) -> None:
        self._end = 0

    def _has_time(self) -> bool:
        return time.monotonic() < self._end

    def _next_batch(self) -> list[Sample] | None:
        with self._lock:
            limit = self._plan.limit
            count = _BATCH if limit is None else min(_BATCH, limit - self._drawn)
            if count <= 0 or not self._has_time():
                return None
            seed = f"{self._plan.seed} {self._model.repo} {self._drawn}"
            self._drawn += count
            return list(self._samples(seed, count))

    def _samples(self, seed: str, count: int) -> Iterator[Sample]:
        source = random.Random(seed)
        for place, (message, tools) in enumerate(examples(self._markers, seed, count, self._plan.calls), 1):
            if place % _MALFORMED_EVERY == 0:
                mistakes = self._variants.mistakes(*plain_example(source, self._plan.calls))
                if mistakes:
                    yield source.choice(list(mistakes.values()))()
                    continue
            # Some formats have no place for reasoning, or for text beside a call.
            forms = (message, message | {"reasoning_content": None}, message | {"content": None})
            sample = next(filter(None, (self._variants.written(form, tools) for form in forms)), None)
            if sample is None or not sample.fixture.raw:
                self._hunt.outcomes["inexpressible"] += 1
                continue
            key = json.dumps([sample.fixture.raw, tools])
            if key not in self._seen:
                self._seen.add(key)
                yield sample

    def _work(self, engine: Engine) -> None:
        while (samples := self._next_batch()) is not None:
            prepare(engine, samples)
            cases = []
            for sample in samples:
                if self._has_time():
                    strategies = list(filter(engine.can_stream, adversarial(sample)))
                    cases.append(replay_case(engine, sample.fixture, strategies, sample.tokenization))
            with self._lock:
                self._hunt.outcomes.update("malformed" if case.is_malformed else case.shown_status for case in cases)
            if cases and len(cases) == len(samples) and not any(case.parses or case.blocked for case in cases):
                self._hunt.skipped[self._model.repo], self._end = str(cases[0].reason), 0
            for case in sorted((case for case in cases if case.cause), key=self._promise):
                self._pursue(engine, case)

    def _promise(self, case: Case) -> tuple[bool, bool, tuple[int, ...]]:
        """Sound output and new causes first, and small cases, which shrink soonest."""
        return case.is_malformed, case.cause in (self._known or ()), size(sample_of(case))

    def _argument(self, case: Case, fault: Fault) -> str | None:
        if not self._plan.calls or case.is_malformed:
            return None
        [tool] = sample_of(case).fixture.request.functions
        argument = _ARGUMENT.search(fault.finding.field)
        return tool + (argument[1] if argument else "")

    def _look(self, case: Case, fault: Fault) -> object:
        """What tells failures of one cause apart: the user's own argument, or else the signs in the damaged text."""
        if case.is_malformed:
            return fault.cause  # which names the mistake
        return fault.cause, self._argument(case, fault) or frozenset(_SIGNS.findall(fault.finding.text))

    def _pursue(self, engine: Engine, case: Case) -> None:
        assert case.cause
        with self._lock:
            look = self._look(case, case.faults[0])
            if look in self._found or self._shrinks[look] >= _SHRINKS:
                return
            self._shrinks[look] += 1
        end = time.monotonic() + _SHRINK_SECONDS
        shrunk = shrink(engine, case, lambda: min(end, self._end), keep_tools=bool(self._plan.calls))
        with self._lock:
            self._add(case.cause, shrunk)
        if not shrunk.finished and time.monotonic() < min(end, self._end) and not shrunk.case.masked:
            raise KeyboardInterrupt  # which the shrinker took, to hand over what it had

    def _add(self, cause: Cause, shrunk: Shrunk) -> None:
        argument = self._argument(shrunk.case, shrunk.fault)
        key = self._look(shrunk.case, shrunk.fault)
        if shrunk.finished and not argument and not shrunk.case.is_malformed:
            # The smallest case itself shows what the fault needs.
            key = cause, shrunk.fixture.raw, json.dumps(shrunk.fixture.tools)
        if key not in self._found:
            self._found.add(key)
            new = None if self._known is None else cause not in self._known
            self._hunt.finds.append(Find(cause, argument, new, shrunk.with_fixture(self._kept(shrunk, cause))))

    def _kept(self, shrunk: Shrunk, cause: Cause) -> Fixture:
        """Named by its content, so that a second hunt saves no copy."""
        fixture = shrunk.fixture
        content = json.dumps([fixture.generation_prompt, fixture.raw, fixture.tools, fixture.strategies])
        name = f"{self._label}--hunted-{hashlib.sha256(content.encode()).hexdigest()[:8]}"
        fixture = replace(
            fixture,
            id=f"{fixture.family}/{name}",
            provenance=msgspec.structs.replace(fixture.provenance, generator=__name__),
            tags=(*fixture.tags, "x-hunted"),
            notes=f"Found on {self._hunt.engine}. {cause.sentence}",
        )
        folder = self._plan.folder
        if folder is None:
            return fixture
        home = folder / fixture.family
        with locked(home):  # another hunt may be saving to the same folder
            try:
                return save_fixture(fixture, shrunk.case.tokenization, name, folder, "hunted")
            except NameTaken:
                return load_fixtures([home], ids=[fixture.id])[0]
