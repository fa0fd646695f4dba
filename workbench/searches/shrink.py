"""Shrinking a failing case to the smallest that has the same fault."""

import json
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import msgspec

from workbench.corpus.fixture import Fixture
from workbench.corpus.json_schema import BrokenSchema, argument_problems
from workbench.corpus.record import message_of, to_record
from workbench.corpus.strategies import DEFAULT_STRATEGIES, chunk_ends
from workbench.corpus.tokens import APPROXIMATE
from workbench.engines.base import Build, Engine
from workbench.engines.server import PuppetServer
from workbench.errors import InputError, WorkbenchError
from workbench.formats.read import read
from workbench.judge.case import Case
from workbench.judge.causes import main_finding
from workbench.judge.compare import exception_type
from workbench.judge.findings import Finding
from workbench.runs.replay import describe, prepare, replay_case
from workbench.searches.smaller import empties, halves, smaller_messages, smaller_tools, token_runs
from workbench.searches.variants import Sample, Variants, plain_tools
from workbench.trace import NONSTREAM, Json

_BLOCK = 12  # candidates that a server learns the tokens of in one restart
_MOST_CUTS = 40  # two-way splits tried on a candidate


@dataclass(frozen=True)
class Shrunk:
    case: Case
    finding: Finding  # the one that was kept
    chunking: str  # the simplest that shows it, or `nonstream`
    original: Case
    replays: int
    finished: bool  # false if the budget or an interrupt ended it
    engine: Build

    @property
    def fixture(self) -> Fixture:
        return sample_of(self.case).fixture


def fault_of(case: Case) -> Finding:
    if case.status == "error":
        raise WorkbenchError(f"The replay on {case.engine} did not work: {case.reason}. Try again.")
    if not (finding := main_finding(case) or next(iter(case.findings), None)):
        raise InputError(
            f"{case.fixture_id} has no fault on {case.engine} ({case.reason or 'it passes'}). Take another."
        )
    return finding


def sample_of(case: Case) -> Sample:
    assert case.fixture and case.tokenization
    return Sample(case.fixture, case.tokenization)


def size(sample: Sample) -> tuple[int, ...]:
    """The one meaning of smaller. After length come less punctuation, and then the plainest tools."""
    raw, tools = sample.fixture.raw, sample.fixture.tools
    of_tools = 0 if tools == plain_tools(_calls(sample.fixture)) else len(json.dumps(tools))
    return len(sample.tokenization.tokens), len(raw.encode()), sum(not char.isalpha() for char in raw), of_tools


def shrink(engine: Engine, case: Case, deadline: Callable[[], float]) -> Shrunk:
    """Keeps the most harmful finding. The deadline is by `time.monotonic`, and may move while it runs."""
    finding = fault_of(case)
    shrinker, finished = _Shrinker(engine, case, finding, deadline), False
    with suppress(KeyboardInterrupt, _OutOfTime):
        shrinker.shrink_output()
        shrinker.shrink_chunking()
        finished = True
    best, kept = shrinker.best, shrinker.kept
    chunking = next(
        (name for name in (shrinker.chunking, "one", *kept.strategies) if name in kept.strategies), NONSTREAM
    )
    extra = () if chunking in (NONSTREAM, *DEFAULT_STRATEGIES) else (chunking,)
    best = replace(best, fixture=replace(sample_of(best).fixture, strategies=extra))
    return Shrunk(best, kept, chunking, case, shrinker.replays, finished, describe(engine))


class _OutOfTime(Exception):
    pass


def _fault(case: Case, finding: Finding) -> tuple[object, ...]:
    """What must stay the same, or shrinking would slip to another bug."""
    raised = exception_type(case.parses[finding.strategy or ""]) if finding.kind == "parser-error" else None
    modes = NONSTREAM in finding.strategies, "token" in finding.strategies
    field = re.sub(r"\[\d+\]|(?<=arguments).*", "", finding.field, flags=re.DOTALL)  # whichever call and argument
    return case.status, finding.kind, field, finding.soft, raised, modes


def _signs(case: Case, finding: Finding) -> set[str]:
    """The kinds of fault on the same bytes. They are one bug seen from several sides."""
    near = (other for other in case.findings if other.start < finding.end and finding.start < other.end)
    return {other.kind for other in near if not other.soft and set(finding.strategies) <= set(other.strategies)}


class _Shrinker:
    def __init__(self, engine: Engine, case: Case, finding: Finding, deadline: Callable[[], float]) -> None:
        self._engine, self._deadline, self._fault = engine, deadline, _fault(case, finding)
        self.best, self.kept, self.chunking, self.replays = case, finding, "", 0
        self._needs_chunks = bool(finding.strategies) and not {NONSTREAM, "token"} & set(finding.strategies)
        self._signs, self._tried = _signs(case, finding), set[str]()
        fixture, tokenization = sample_of(case)
        provenance = msgspec.structs.replace(fixture.provenance, generator=__name__)
        base = replace(fixture, id=f"{fixture.id}.shrunk", notes=f"Shrunk from {fixture.id}.", provenance=provenance)
        self._variants = Variants(base, engine.settings.hub)
        written = self._as_written(fixture)
        self._by_template = written is not None
        # Real tokens are never given up for approximate ones: with no tokenizer at hand, tokens are only taken out.
        self._rewrites = written and (self._variants.token_source != APPROXIMATE or tokenization.source == APPROXIMATE)

    def _as_written(self, fixture: Fixture) -> Sample | None:
        """The template's own output for the fixture's message, if it is the fixture's."""
        if fixture.truncated or fixture.expected is None:
            return None
        written = self._variants.written(message_of(fixture.expected), fixture.tools)
        same = written and written.fixture.generation_prompt == fixture.generation_prompt
        return written if written and same and written.fixture.raw == fixture.raw else None

    def shrink_output(self) -> None:
        """Passes over the edits, until one changes nothing. After a success, a pass goes on where it was."""
        before = None
        while self.best is not before:
            before, at = self.best, 0
            while (tried := self._first_success(islice(self._edits(), at, None))) is not None:
                at += tried

    def _first_success(self, edits: Iterator[Callable[[], Sample | None]]) -> int | None:
        passed = 0
        while block := list(islice(edits, _BLOCK if isinstance(self._engine, PuppetServer) else 1)):
            self._check_time()
            samples = {at: sample for at, edit in enumerate(block, passed) if (sample := edit()) and self._fit(sample)}
            prepare(self._engine, list(samples.values()))
            if (won := next((at for at, sample in samples.items() if self._attempt(sample)), None)) is not None:
                return won
            passed += len(block)
        return None

    def _edits(self) -> Iterator[Callable[[], Sample | None]]:
        fixture, tokenization = sample_of(self.best)
        base, tokens = self._variants.base, tokenization.tokens
        plain = plain_tools(_calls(fixture))
        for tools in filter(None, [plain, *smaller_tools(fixture.tools)]):
            retooled = replace(fixture, id=base.id, notes=base.notes, provenance=base.provenance)
            retooled = replace(retooled, request=fixture.request.with_tools(tools))
            yield partial(self._variants.sample, retooled, tokenization)
        if self._rewrites and fixture.expected:
            for smaller in smaller_messages(message_of(fixture.expected), fixture.markers):
                tools = plain_tools(smaller["tool_calls"]) if plain == fixture.tools else []
                yield partial(self._variants.written, smaller, tools or fixture.tools)
            return
        for start, end in token_runs(len(tokens)):
            fewer = replace(tokenization, tokens=tokens[:start] + tokens[end:])
            yield partial(self._variants.spelled, fewer, fixture.tools, fixture.truncated)

    def _fit(self, sample: Sample) -> bool:
        """Whether it is smaller, and still something that a model may rightly write with these tools."""
        new, old = sample.fixture, sample_of(self.best).fixture
        if not new.raw or size(sample) >= size(sample_of(self.best)) or _flaws(new) - _flaws(old):
            return False
        if new.raw == old.raw:
            readings = (read(it.raw, self._variants.model, it.tools, it.generation_prompt) for it in (old, new))
            return len({(reading.parse, reading.problem) for reading in readings}) == 1
        # Parsers treat what is empty apart, so a new empty value would be a new trigger.
        if sum(map(empties, _calls(new))) > sum(map(empties, _calls(old))):
            return False
        return bool(self._rewrites or not self._by_template or self._as_written(new))

    def _attempt(self, sample: Sample) -> bool:
        if (key := json.dumps(to_record(sample.fixture))) in self._tried:
            return False
        self._tried.add(key)
        # A cut's place shifts with each edit, so where chunks matter, many are tried.
        cuts = [f"cuts:{at}" for at in range(1, len(sample.tokenization.tokens))][-_MOST_CUTS:]
        chunked = [*dict.fromkeys(["one", *self.kept.strategies[:3], "every:2", "every:3", *cuts])]
        return self._shows(sample, ["token", *chunked * self._needs_chunks])

    def _shows(self, sample: Sample, strategies: Sequence[str]) -> bool:
        self._check_time()
        self.replays += 1
        case = replay_case(self._engine, sample.fixture, strategies, sample.tokenization)
        same = (finding for finding in case.findings if _fault(case, finding) == self._fault)
        if kept := next((finding for finding in same if self._signs <= _signs(case, finding)), None):
            self.best, self.kept = case, kept
        return kept is not None

    def _check_time(self) -> None:
        if time.monotonic() > self._deadline():
            raise _OutOfTime

    def shrink_chunking(self) -> None:
        """Find the fewest cuts that show the fault. The case ends up with what a run would replay."""
        sample = sample_of(self.best)
        sample = sample._replace(fixture=replace(sample.fixture, strategies=()))
        if self._needs_chunks:
            ends = (chunk_ends(name, sample.tokenization.tokens)[:-1] for name in self.kept.strategies)
            cuts: list[int] | None = min(ends, key=len)
            while cuts is not None:
                self.chunking = _named(cuts)
                fewer = (
                    [cuts[:start] + cuts[end:] for start, end in halves(len(cuts))] if cuts[1:] else [[]] * len(cuts)
                )
                cuts = next((rest for rest in fewer if self._shows(sample, ["token", _named(rest)])), None)
        self._shows(sample, [*DEFAULT_STRATEGIES, *filter(None, [self.chunking])])


def _named(cuts: list[int]) -> str:
    return f"cuts:{','.join(map(str, cuts))}" if cuts else "one"


def _calls(fixture: Fixture) -> list[Json]:
    return list(message_of(fixture.expected)["tool_calls"]) if fixture.expected else []


def _flaws(fixture: Fixture) -> set[str]:
    """How the output departs from its tools: a name or a key that they lack, or a value that they forbid."""
    schemas = {tool["function"]["name"]: tool["function"].get("parameters") for tool in fixture.tools}
    spans = read(fixture.raw, fixture.model, fixture.tools, fixture.generation_prompt).spans
    words = {span.text for span in spans if span.role == "name"}
    words |= {str(span.path[0]) for span in spans if span.role == "key" and len(span.path) == 1}
    offered = json.dumps(schemas)
    flaws = {word for word in words if json.dumps(word)[:-1] + '"' * (not fixture.truncated) not in offered}
    for call in _calls(fixture):
        flaws |= call["arguments"].keys() - (schemas.get(call["name"]) or {}).get("properties", {})
        with suppress(BrokenSchema):
            flaws.update(argument_problems(schemas.get(call["name"]), call["arguments"]))
    return flaws
