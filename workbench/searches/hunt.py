"""Hunting: replay generated messages, and keep the smallest of each cause that does not come back as it went in."""

import hashlib
import itertools
import json
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec

from workbench.corpus.fixture import Fixture
from workbench.corpus.fixture_files import load_fixtures
from workbench.corpus.saving import save_fixture
from workbench.engines.base import Engine
from workbench.judge.case import Case
from workbench.judge.causes import Signature, signature
from workbench.runs.replay import describe, prepare, replay_case
from workbench.runs.run import Run
from workbench.searches.oddities import examples
from workbench.searches.shrink import Shrunk, sample_of, shrink, size
from workbench.searches.variants import Sample, corpus_of, corpus_plan, variants_for

_BATCH = 50  # examples that a server learns the tokens of in one restart
_SHRINKS = 3  # for failures that look alike, until one of them keeps that look
_SHRINK_SECONDS = 15


@dataclass(frozen=True)
class Find:
    cause: Signature
    new: bool | None  # None with no run of this build to compare with
    shrunk: Shrunk


@dataclass
class Hunt:
    engine: str
    compared_with: list[str]
    folder: Path | None  # where the finds are saved
    finds: list[Find] = field(default_factory=list)  # one for each cause and model
    outcomes: Counter[str] = field(default_factory=Counter)  # of the examples, with `inexpressible`
    skipped: dict[str, str] = field(default_factory=dict)  # models, and why


def hunt(
    engines: Sequence[Engine],
    repos: Sequence[str],
    known: Iterable[Run],
    seed: int,
    seconds: float,
    limit: int | None,
    out: Path | None,
) -> Hunt:
    """Hunt on instances of one engine. The models share the time, and each gets at most `limit` examples."""
    build = describe(engines[0])
    runs = [run for run in known if (run.engine.name, run.engine.version) == (build.name, build.version)]
    causes = {signature(case) for run in runs for case in run.cases} if runs else None
    result, end = Hunt(build.run_name, [run.name for run in runs], out), time.monotonic() + seconds
    with suppress(KeyboardInterrupt):
        for place, repo in enumerate(repos):
            share = (end - time.monotonic()) / (len(repos) - place)
            _Ground(repo, engines[0].settings.hub, result, causes, share).search(engines, seed, limit)
    return result


def adversarial(sample: Sample) -> list[str]:
    """Whole, by token, in small deltas, and cut once before and once after each marker."""
    tokens = sample.tokenization.tokens
    edges = [at for at, token in enumerate(tokens) if token.kind != "text"]
    sides = ([at + side for at in edges if 0 < at + side < len(tokens)] for side in (0, 1))
    return ["one", "token", "special", "every:2", "every:3", *(f"cuts:{','.join(map(str, s))}" for s in sides if s)]


class _Ground:
    """The part of a hunt that is about one model."""

    def __init__(
        self, repo: str, hub: Path | None, hunt: Hunt, known: set[Signature | None] | None, seconds: float
    ) -> None:
        self._repo, self._hunt, self._known = repo, hunt, known
        self._end = time.monotonic() + seconds
        self._variants, corpus = variants_for(repo, hub), corpus_of(repo)
        # Only those that the model's own outputs hold. Parsers do not look for the others.
        self._markers = [marker for marker in corpus[0].markers if any(marker in fixture.raw for fixture in corpus)]
        self._lock, self._seen = threading.Lock(), set[str]()
        self._shrinks, self._found = Counter[Signature](), set[Signature]()

    def search(self, engines: Sequence[Engine], seed: int, limit: int | None) -> None:
        if not (template := self._variants.template):
            self._hunt.skipped[self._repo] = "no chat template is at hand; see --hub"
            return
        if time.monotonic() >= self._end:
            self._hunt.skipped[self._repo] = "no time was left"
        self._sha256 = template.sha256
        starts = itertools.count(0, _BATCH) if limit is None else iter(range(0, limit, _BATCH))

        def batch() -> list[Sample] | None:
            with self._lock:
                if time.monotonic() >= self._end or (start := next(starts, None)) is None:
                    return None
                return list(self._samples(f"{seed} {self._repo} {start}", min(_BATCH, (limit or 1 << 62) - start)))

        with ThreadPoolExecutor(len(engines)) as pool:
            try:
                for future in as_completed([pool.submit(self._work, engine, batch) for engine in engines]):
                    future.result()
            finally:
                self._end = 0

    def _samples(self, seed: str, count: int) -> Iterator[Sample]:
        for message, tools in examples(self._markers, seed, count):
            # Some formats have no place for reasoning, or for text beside a call.
            lesser = (message | dict.fromkeys(fields) for fields in ((), ["reasoning_content"], ["content"]))
            sample = next(filter(None, (self._variants.written(it, tools) for it in lesser)), None)
            if not (sample and sample.fixture.raw):
                self._hunt.outcomes["inexpressible"] += 1
            elif (key := json.dumps([sample.fixture.raw, tools])) not in self._seen:
                self._seen.add(key)
                yield sample

    def _work(self, engine: Engine, batch: Callable[[], list[Sample] | None]) -> None:
        while (samples := batch()) is not None:
            prepare(engine, samples)
            failed, refused = [], []
            for sample in itertools.takewhile(lambda _: time.monotonic() < self._end, samples):
                case = replay_case(engine, sample.fixture, adversarial(sample), sample.tokenization)
                with self._lock:
                    self._hunt.outcomes[case.shown_status] += 1
                failed += [case] * (case.status == "fail")
                refused += [str(case.reason)] * (case.shown_status in ("unsupported", "error"))
            if samples and len(refused) == len(samples):
                self._hunt.skipped[self._repo], self._end = refused[0], 0
            for case in sorted(
                failed, key=lambda case: (signature(case) in (self._known or ()), size(sample_of(case)))
            ):
                self._pursue(engine, case)

    def _pursue(self, engine: Engine, case: Case) -> None:
        with self._lock:
            if not (looks := signature(case)) or looks in self._found or self._shrinks[looks] >= _SHRINKS:
                return
            self._shrinks[looks] += 1
        end = time.monotonic() + _SHRINK_SECONDS
        shrunk = shrink(engine, case, lambda: min(end, self._end))
        with self._lock:
            cause = shrunk.fault.cause
            if cause and cause not in self._found:
                self._found.add(cause)
                shrunk = shrunk.with_fixture(self._kept(shrunk, cause))
                self._hunt.finds.append(Find(cause, None if self._known is None else cause not in self._known, shrunk))

    def _kept(self, shrunk: Shrunk, cause: Signature) -> Fixture:
        """Named by its content, so that a second hunt saves no twin."""
        fixture, plan = shrunk.fixture, corpus_plan()[self._repo]
        content = json.dumps([fixture.generation_prompt, fixture.raw, fixture.tools, fixture.strategies])
        name = f"{plan['label']}--hunted-{hashlib.sha256(content.encode()).hexdigest()[:8]}"
        fixture = replace(
            fixture,
            id=f"{fixture.family}/{name}",
            provenance=msgspec.structs.replace(fixture.provenance, generator=__name__, template_sha256=self._sha256),
            tags=(*fixture.tags, "x-hunted"),
            notes=f"Found on {self._hunt.engine}. {cause.sentence} {plan['notes']}".strip(),
        )
        if (out := self._hunt.folder) is None:
            return fixture
        home = out / fixture.family
        saved = load_fixtures([home]) if any(home.glob("*.jsonl")) else []
        twin = next((other for other in saved if other.id == fixture.id), None)
        return twin or save_fixture(fixture, shrunk.case.tokenization, name, out, "hunted")
