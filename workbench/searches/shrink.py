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
from workbench.corpus.strategies import DEFAULT_STRATEGIES, chunk_ends, strategies_named
from workbench.corpus.tokens import APPROXIMATE, tokenize
from workbench.engines.base import Engine
from workbench.engines.server.engine import ServerEngine
from workbench.errors import InputError
from workbench.judge.case import Case
from workbench.judge.fault import Fault, first_shown
from workbench.runs.replay import prepare, replay_case, with_smallest_delta_found
from workbench.schema import BrokenSchema, argument_problems
from workbench.searches.smaller import empties, halves, smaller_messages, smaller_tools, token_runs
from workbench.searches.variants import Sample, Variants, plain_tools, sample_of
from workbench.trace import NONSTREAM, Json
from workbench.wire.request import plain_request

_BLOCK = 12  # candidates that a server learns the tokens of in one restart
_MOST_CUTS = 40  # two-way splits tried on a candidate

Edit = Callable[[], Sample | None]


@dataclass(frozen=True)
class Shrunk:
    case: Case  # the smallest
    fault: Fault  # in it, led by the simplest strategy that shows it
    original: Case
    replays: int
    finished: bool  # false if the budget or an interrupt ended it

    @property
    def fixture(self) -> Fixture:
        return sample_of(self.case).fixture

    def with_fixture(self, fixture: Fixture) -> "Shrunk":
        """The same result, under another record of the same output."""
        return replace(self, case=replace(self.case, fixture=fixture, fixture_id=fixture.id))


def fault_to_keep(case: Case, strategies: Collection[str] = ()) -> Fault:
    """The most harmful of those that the strategies show. If they do no harm, the most harmful of all."""
    case.raise_for_error()
    # The response without streaming is always replayed, and counts after those that were asked for.
    harmful = [fault for fault in case.faults if fault.cause]
    fault = first_shown(harmful, strategies) or first_shown(case.faults, [*(strategies or case.parses), NONSTREAM])
    if fault is None:
        raise InputError(
            f"{case.fixture_id} has no fault on {case.engine} ({case.reason or 'it passes'}). Take another."
        )
    return fault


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


def shrink_case(engine: Engine, case: Case, strategy: str | None = None, seconds: float = 60) -> Shrunk:
    """Keeps the fault that the strategy shows. If it does no harm, the case's most harmful fault."""
    wanted = [strategy] if strategy and case.harms.get(strategy) else []
    again = _replayed(engine, sample_of(case), list(case.parses))
    if case.masked and case.findings and not again.findings:
        raise needs_its_key(case)
    return shrink(engine, again, _in(seconds), wanted)


def shrink_sample(engine: Engine, sample: Sample, strategies: Sequence[str], seconds: float) -> Shrunk:
    """Keeps the most harmful fault that one of the strategies shows. The default is the usual set."""
    return shrink(engine, _replayed(engine, sample, strategies), _in(seconds), strategies)


def _replayed(engine: Engine, sample: Sample, strategies: Sequence[str]) -> Case:
    streams = strategies_named([name for name in strategies if name != NONSTREAM])
    # One token a delta tells whether the fault needs several.
    return replay_case(engine, sample.fixture, ["token", *streams], sample.tokenization)


def _in(seconds: float) -> Callable[[], float]:
    end = time.monotonic() + seconds
    return lambda: end


def shrink(
    engine: Engine,
    case: Case,
    deadline: Callable[[], float],
    strategies: Collection[str] = (),
    keep_tools: bool = False,
) -> Shrunk:
    """The case must hold the strategy `token`. The deadline is by `time.monotonic`, and may move meanwhile."""
    shrinker = _Shrinker(engine, case, fault_to_keep(case, strategies), deadline, keep_tools)
    shrinker.make_private()  # whatever the budget
    finished = False
    with suppress(KeyboardInterrupt, _OutOfTime):
        shrinker.shrink_output()
        shrinker.shrink_strategy()
        finished = True
    shrinker.drop_template()
    fixture, strategy = sample_of(shrinker.case).fixture, shrinker.fault.strategy
    shrunk = Shrunk(with_smallest_delta_found(engine, shrinker.case), shrinker.fault, case, shrinker.replays, finished)
    extra = () if strategy in (NONSTREAM, *DEFAULT_STRATEGIES) else (strategy,)
    return shrunk.with_fixture(replace(fixture, strategies=extra))


class _OutOfTime(Exception):
    pass


class _Shrinker:
    def __init__(
        self, engine: Engine, case: Case, fault: Fault, deadline: Callable[[], float], keep_tools: bool
    ) -> None:
        self._engine, self._wanted, self._deadline, self._keep_tools = engine, fault, deadline, keep_tools
        self._tried = set[str]()
        self.case, self.fault, self.replays = case, fault, 0  # the smallest so far
        # The harm must keep its modes, and one token a delta may not be among the streams that show them.
        harmed = [name for name, harm in case.harms.items() if harm == fault.harm and name != NONSTREAM]
        self._tries_cuts = fault.needs_cuts or (fault.harm is not None and bool(harmed) and "token" not in harmed)
        fixture, tokenization = sample_of(case)
        provenance = msgspec.structs.replace(fixture.provenance, generator=__name__)
        base = replace(fixture, id=f"{fixture.id}.shrunk", notes=f"Shrunk from {fixture.id}.", provenance=provenance)
        self._variants = Variants(base, engine.settings.hub)
        # Real tokens are never given up for approximate ones: with no tokenizer at hand, tokens are only taken out.
        has_tokens = self._variants.token_source != APPROXIMATE or tokenization.source == APPROXIMATE
        self._mistake = self._mistake_in(fixture) if has_tokens else None
        self._by_template = bool(self._mistake) or self._is_as_written(fixture)
        self._rewrites = self._by_template and has_tokens

    @property
    def _sample(self) -> Sample:
        return sample_of(self.case)

    def _mistake_in(self, fixture: Fixture) -> str | None:
        """The name of ours that gives this very output."""
        if not (fixture.is_malformed and fixture.expected):
            return None
        mistakes = self._variants.mistakes(message_of(fixture.expected), fixture.tools)
        return next((name for name, sample in mistakes.items() if sample().fixture.raw == fixture.raw), None)

    def _written(self, message: Json, tools: list[Json]) -> Sample | None:
        if self._mistake is None:
            return self._variants.written(message, tools)
        sample = self._variants.mistakes(message, tools).get(self._mistake)
        return sample() if sample else None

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
        if self.case.masked and tokenization.source == APPROXIMATE:
            tokenization = tokenize(fixture, self._variants.hub)
        requests = [fixture.request] if self.case.masked else []
        plain = plain_request(fixture.tools, fixture.request.thinking)
        if fixture.request.body != plain.body:
            requests[:0] = [plain, fixture.request.without_conversation()]
        for request in requests:
            if self._attempt(self._variants.sample(replace(fixture, request=request), tokenization)):
                break
        if self.case.masked:
            self._deadline = lambda: float("-inf")  # the fault needs the key, so no edit of the masked text can keep it
        self._variants.base = replace(self._variants.base, request=self._sample.fixture.request)

    def drop_template(self) -> None:
        """A model's own template may be private too. It goes last, as the edits need it."""
        fixture, strategy = self._sample.fixture, self.fault.strategy
        if fixture.model.without_template is not fixture.model:
            bare = self._sample._replace(fixture=replace(fixture, model=fixture.model.without_template))
            if self._shows(bare, [name for name in self.case.parses if name != NONSTREAM]):
                self._lead_with(strategy)

    def shrink_output(self) -> None:
        """Passes over the edits, until one changes nothing. After a success, a pass goes on where it was."""
        before = None
        while self.case is not before:
            before, at = self.case, 0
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
                yield partial(self._written, smaller, tools)
            return
        spelled = self._variants.still_malformed if fixture.is_malformed else self._variants.spelled
        for start, end in token_runs(len(tokens)):
            fewer = replace(tokenization, tokens=tokens[:start] + tokens[end:])
            yield partial(spelled, fewer, fixture.tools, fixture.truncated)

    def _is_fit(self, sample: Sample) -> bool:
        """Whether it is smaller, and still something that a model may rightly write with these tools."""
        new, old = sample.fixture, self._sample.fixture
        if not new.raw or size(sample) >= size(self._sample) or _departures(new) - _departures(old):
            return False
        if self._keep_tools and new.tools != old.tools:
            return False
        called = [name for name in old.request.functions if name in old.raw] if old.is_malformed else []
        if not self._mistake and not all(name in new.request.functions and name in new.raw for name in called[:1]):
            return False  # where the reader cannot tell, the name shows that it is still a call to that tool
        if new.raw == old.raw:
            before, after = (it.read() for it in (old, new))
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
        if self._tries_cuts:
            # A cut's place shifts with each edit, so many are tried.
            cuts = [_cut_at([at]) for at in range(1, len(sample.tokenization.tokens))]
            strategies += ["one", self.fault.strategy, "every:2", "every:3", *cuts[-_MOST_CUTS:]]
        return self._shows(sample, strategies)

    def _shows(self, sample: Sample, strategies: Sequence[str]) -> bool:
        self.replays += 1
        case = replay_case(self._engine, sample.fixture, strategies, sample.tokenization)
        fault = next(filter(self._wanted.recurs_as, case.faults), None)
        if fault is None or case.masked:  # what it shows would not be what was replayed
            return False
        self.case, self.fault = case, fault
        return True

    def _lead_with(self, strategy: str) -> None:
        self.fault = first_shown([self.fault], [strategy]) or self.fault

    def _check_time(self) -> None:
        if time.monotonic() > self._deadline():
            raise _OutOfTime

    def shrink_strategy(self) -> None:
        """Find the fewest cuts that show the fault. The case ends up with what a run would replay."""
        sample = self._sample._replace(fixture=replace(self._sample.fixture, strategies=()))
        if not self._wanted.needs_cuts:
            self._shows(sample, DEFAULT_STRATEGIES)
            return
        streams = [name for name in self.fault.strategies if name != NONSTREAM]
        cuts = min((chunk_ends(name, sample.tokenization.tokens)[:-1] for name in streams), key=len)
        while (fewer := self._fewer_cuts(sample, cuts)) is not None:
            cuts = fewer
        strategy = _cut_at(cuts)
        self._shows(sample, [*DEFAULT_STRATEGIES, strategy])
        self._lead_with(strategy)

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
    for span in fixture.read().spans:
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
