"""Shrinking a failing case to the smallest that has the same fault."""

import json
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import msgspec

from workbench.corpus.fixture import Fixture
from workbench.corpus.record import message_of, to_record
from workbench.corpus.strategies import DEFAULT_STRATEGIES, chunk_ends
from workbench.corpus.tokens import APPROXIMATE, tokenize
from workbench.engines.base import Build, Engine
from workbench.engines.server.engine import ServerEngine
from workbench.errors import InputError
from workbench.formats.read import read
from workbench.judge.case import Case, Mode
from workbench.runs.replay import describe, prepare, replay_case
from workbench.schema import BrokenSchema, argument_problems
from workbench.searches.fault import Fault, fault_of
from workbench.searches.smaller import empties, halves, smaller_messages, smaller_tools, token_runs
from workbench.searches.variants import Sample, Variants, plain_tools
from workbench.trace import NONSTREAM, Json
from workbench.wire.request import plain_request

_BLOCK = 12  # candidates that a server learns the tokens of in one restart
_MOST_CUTS = 40  # two-way splits tried on a candidate

Edit = Callable[[], Sample | None]


@dataclass(frozen=True)
class Shrunk:
    fault: Fault  # in the smallest case, with the simplest strategy that shows it
    original: Case
    replays: int
    finished: bool  # false if the budget or an interrupt ended it
    engine: Build

    @property
    def case(self) -> Case:
        return self.fault.case

    @property
    def fixture(self) -> Fixture:
        return sample_of(self.case).fixture

    def with_fixture(self, fixture: Fixture) -> "Shrunk":
        """The same result, under another record of the same output."""
        case = replace(self.case, fixture=fixture, fixture_id=fixture.id)
        same = case.findings[self.case.findings.index(self.fault.finding)]
        return replace(self, fault=Fault(case, same, self.fault.strategy))


def sample_of(case: Case) -> Sample:
    assert case.fixture and case.tokenization
    return Sample(case.fixture, case.tokenization)


def needs_its_key(case: Case) -> InputError:
    return InputError(
        f"{case.fixture_id} holds a key, and the fault goes away when that is masked. "
        "Replace the key with other text that shows the fault, and try again."
    )


def size(sample: Sample) -> tuple[int, ...]:
    """The one meaning of smaller. After length come less punctuation, and then the plainest tools."""
    raw, tools = sample.fixture.raw, sample.fixture.tools
    of_tools = 0 if tools == plain_tools(_calls(sample.fixture)) else len(json.dumps(tools))
    return len(sample.tokenization.tokens), len(raw.encode()), sum(not char.isalpha() for char in raw), of_tools


def shrink(
    engine: Engine,
    case: Case,
    deadline: Callable[[], float],
    strategies: Collection[str] = (),
    keep_tools: bool = False,
) -> Shrunk:
    """Keeps the most harmful fault, or that of the given strategies. The case must hold the strategy `token`.

    The deadline is by `time.monotonic`, and may move while it runs.
    """
    shrinker = _Shrinker(engine, fault_of(case, strategies), deadline, keep_tools)
    shrinker.make_private()  # whatever the budget
    finished = False
    with suppress(KeyboardInterrupt, _OutOfTime):
        shrinker.shrink_output()
        shrinker.shrink_strategy()
        finished = True
    shrinker.drop_template()
    shrunk = Shrunk(shrinker.best, case, shrinker.replays, finished, describe(engine))
    strategy = shrunk.fault.strategy
    extra = () if strategy in (NONSTREAM, *DEFAULT_STRATEGIES) else (strategy,)
    return shrunk.with_fixture(replace(shrunk.fixture, strategies=extra))


class _OutOfTime(Exception):
    pass


class _Shrinker:
    def __init__(self, engine: Engine, fault: Fault, deadline: Callable[[], float], keep_tools: bool) -> None:
        self._engine, self._wanted, self._deadline, self._keep_tools = engine, fault, deadline, keep_tools
        self._tried = set[str]()
        self.best, self.replays = fault, 0
        fixture, tokenization = sample_of(fault.case)
        provenance = msgspec.structs.replace(fixture.provenance, generator=__name__)
        base = replace(fixture, id=f"{fixture.id}.shrunk", notes=f"Shrunk from {fixture.id}.", provenance=provenance)
        self._variants = Variants(base, engine.settings.hub)
        self._by_template = self._is_as_written(fixture)
        # Real tokens are never given up for approximate ones: with no tokenizer at hand, tokens are only taken out.
        self._rewrites = self._by_template and (
            self._variants.token_source != APPROXIMATE or tokenization.source == APPROXIMATE
        )

    @property
    def _sample(self) -> Sample:
        return sample_of(self.best.case)

    def _is_as_written(self, fixture: Fixture) -> bool:
        """Whether the template writes the fixture's message just so."""
        if fixture.truncated or fixture.expected is None:
            return False
        written = self._variants.written(message_of(fixture.expected), fixture.tools)
        if written is None:
            return False
        return (written.fixture.raw, written.fixture.generation_prompt) == (fixture.raw, fixture.generation_prompt)

    def make_private(self) -> None:
        """Each step stands only if the fault does."""
        fixture, tokenization = self._sample
        if self.best.case.masked and tokenization.source == APPROXIMATE:
            tokenization = tokenize(fixture, self._variants.hub)
        requests = [fixture.request] if self.best.case.masked else []
        plain = plain_request(fixture.tools, fixture.request.thinking)
        if fixture.request.body != plain.body:
            requests[:0] = [plain, fixture.request.without_conversation()]
        for request in requests:
            if self._attempt(self._variants.sample(replace(fixture, request=request), tokenization)):
                break
        if self.best.case.masked:
            self._deadline = lambda: float("-inf")  # the fault needs the key, so no edit of the masked text can keep it
        self._variants.base = replace(self._variants.base, request=self._sample.fixture.request)

    def drop_template(self) -> None:
        """A model's own template may be private too. It goes last, as the edits need it."""
        fixture, strategy = self._sample.fixture, self.best.strategy
        if fixture.model.template:
            bare = self._sample._replace(fixture=replace(fixture, model=fixture.model.without_template))
            if self._shows(bare, [name for name in self.best.case.parses if name != NONSTREAM]):
                self.best = replace(self.best, strategy=strategy)

    def shrink_output(self) -> None:
        """Passes over the edits, until one changes nothing. After a success, a pass goes on where it was."""
        before = None
        while self.best is not before:
            before, at = self.best, 0
            while (passed := self._first_success(islice(self._edits(), at, None))) is not None:
                at += passed

    def _first_success(self, edits: Iterator[Edit]) -> int | None:
        """How many edits came before the first that kept the fault."""
        block_size = _BLOCK if isinstance(self._engine, ServerEngine) else 1
        numbered = enumerate(edits)
        while block := list(islice(numbered, block_size)):
            self._check_time()
            candidates = {}
            for at, edit in block:
                sample = edit()
                if sample and self._is_fit(sample):
                    candidates[at] = sample
            prepare(self._engine, list(candidates.values()))
            for at, sample in candidates.items():
                self._check_time()
                if self._attempt(sample):
                    return at
        return None

    def _edits(self) -> Iterator[Edit]:
        fixture, tokenization = self._sample
        base, tokens = self._variants.base, tokenization.tokens
        plain = plain_tools(_calls(fixture))
        renamed = replace(fixture, id=base.id, notes=base.notes, provenance=base.provenance)
        for tools in filter(None, [plain, *smaller_tools(fixture.tools)]):
            retooled = replace(renamed, request=fixture.request.with_tools(tools))
            yield partial(self._variants.sample, retooled, tokenization)
        if self._rewrites and fixture.expected:
            for smaller in smaller_messages(message_of(fixture.expected), fixture.markers):
                follows_calls = plain == fixture.tools and smaller["tool_calls"] and not self._keep_tools
                tools = plain_tools(smaller["tool_calls"]) if follows_calls else fixture.tools
                yield partial(self._variants.written, smaller, tools)
            return
        for start, end in token_runs(len(tokens)):
            fewer = replace(tokenization, tokens=tokens[:start] + tokens[end:])
            yield partial(self._variants.spelled, fewer, fixture.tools, fixture.truncated)

    def _is_fit(self, sample: Sample) -> bool:
        """Whether it is smaller, and still something that a model may rightly write with these tools."""
        new, old = sample.fixture, self._sample.fixture
        if not new.raw or size(sample) >= size(self._sample) or _departures(new) - _departures(old):
            return False
        if self._keep_tools and new.tools != old.tools:
            return False
        if new.raw == old.raw:
            before, after = (read(it.raw, it.model, it.tools, it.generation_prompt) for it in (old, new))
            return (before.parse, before.problem) == (after.parse, after.problem)
        # Parsers treat what is empty apart, so a new empty value would be a new trigger.
        if sum(map(empties, _calls(new))) > sum(map(empties, _calls(old))):
            return False
        if self._by_template and not self._rewrites:
            return self._is_as_written(new)
        return True

    def _attempt(self, sample: Sample) -> bool:
        key = json.dumps([to_record(sample.fixture), sample.fixture.request.body])
        if key in self._tried:
            return False
        self._tried.add(key)
        strategies = ["token"]
        if self._wanted.mode is Mode.MULTI_TOKEN:
            # A cut's place shifts with each edit, so many are tried.
            cuts = [_cut_at([at]) for at in range(1, len(sample.tokenization.tokens))]
            strategies += ["one", self.best.strategy, "every:2", "every:3", *cuts[-_MOST_CUTS:]]
        return self._shows(sample, strategies)

    def _shows(self, sample: Sample, strategies: Sequence[str]) -> bool:
        self.replays += 1
        found = self._wanted.found_in(replay_case(self._engine, sample.fixture, strategies, sample.tokenization))
        if found is None or found.case.masked:  # what it shows would not be what was replayed
            return False
        self.best = found
        return True

    def _check_time(self) -> None:
        if time.monotonic() > self._deadline():
            raise _OutOfTime

    def shrink_strategy(self) -> None:
        """Find the fewest cuts that show the fault. The case ends up with what a run would replay."""
        sample = self._sample._replace(fixture=replace(self._sample.fixture, strategies=()))
        if self._wanted.mode is not Mode.MULTI_TOKEN:
            self._shows(sample, DEFAULT_STRATEGIES)
            return
        alike = [name for name in self.best.finding.strategies if self.best.case.harms.get(name) == self.best.harm]
        cuts = min((chunk_ends(name, sample.tokenization.tokens)[:-1] for name in alike), key=len)
        while (fewer := self._fewer_cuts(sample, cuts)) is not None:
            cuts = fewer
        strategy = _cut_at(cuts)
        self._shows(sample, [*DEFAULT_STRATEGIES, strategy])
        if strategy in self.best.finding.strategies:
            self.best = replace(self.best, strategy=strategy)

    def _fewer_cuts(self, sample: Sample, cuts: list[int]) -> list[int] | None:
        if not cuts:
            return None
        for start, end in [(0, len(cuts)), *halves(len(cuts))]:
            self._check_time()
            rest = cuts[:start] + cuts[end:]
            if self._shows(sample, ["token", _cut_at(rest)]):
                return rest
        return None


def _cut_at(cuts: list[int]) -> str:
    return f"cuts:{','.join(map(str, cuts))}" if cuts else "one"


def _calls(fixture: Fixture) -> list[Json]:
    return list(message_of(fixture.expected)["tool_calls"]) if fixture.expected else []


def _departures(fixture: Fixture) -> set[str]:
    """How the output departs from its tools: a name or a key that they lack, or a value that they forbid."""
    schemas = {name: function.get("parameters") for name, function in fixture.request.functions.items()}
    offered, departures = json.dumps(schemas), set()
    for span in read(fixture.raw, fixture.model, fixture.tools, fixture.generation_prompt).spans:
        if span.role == "name":
            word = span.text
        elif span.role == "key" and len(span.path) == 1:
            word = str(span.path[0])
        else:
            continue
        quoted = json.dumps(word)
        if fixture.truncated:
            quoted = quoted[:-1]  # the word may be only the start of one
        if quoted not in offered:
            departures.add(word)
    for call in _calls(fixture):
        schema = schemas.get(call["name"]) or {}
        departures |= call["arguments"].keys() - schema.get("properties", {})
        with suppress(BrokenSchema):
            departures.update(argument_problems(schema, call["arguments"]))
    return departures
