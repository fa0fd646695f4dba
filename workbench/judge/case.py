"""A case: one fixture on one engine, with all that was seen and judged."""

import codecs
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from itertools import pairwise

from workbench.corpus.fixture import Fixture
from workbench.corpus.strategies import chunk_ends, units
from workbench.corpus.tokens import APPROXIMATE, Tokenization
from workbench.engines.base import Engine
from workbench.judge import notes, unjudged
from workbench.judge.agreement import disagreement, merged
from workbench.judge.checks import AGREEMENT_CHECKS, Check, counts, without_ids
from workbench.judge.compare import Status
from workbench.judge.decimals import may_be_rounded
from workbench.judge.findings import Finding
from workbench.judge.harm import HARMS, Harm, harm_of, harm_of_indices, worst_harm
from workbench.judge.inspection import Inspection
from workbench.judge.response import Response, envelope_faults
from workbench.judge.truth import Truth
from workbench.trace import NONSTREAM, Json, Parse, Token, Trace


class Mode(StrEnum):
    """The ways of asking in which a harm shows."""

    EVERY = "in every mode"
    STREAMING = "only when streaming"
    MULTI_TOKEN = "only with multi-token deltas"
    NONSTREAM = "only without streaming"


@dataclass(frozen=True, eq=False, repr=False)
class Case:
    """One fixture on one engine. `harm` says what a client suffers, and `findings` say where it comes from."""

    engine: str  # the run's name, such as "ollama-0.24.0"
    fixture_id: str
    status: Status  # the spec's verdict
    reason: str | None = None  # why it is `unsupported`, or what the `error` was
    checks: tuple[Check, ...] = ()
    parses: dict[str, Parse] = field(default_factory=dict)
    config: Json = field(default_factory=dict)
    synthetic: tuple[str, ...] = ()  # strategies that the engine cannot produce
    skipped: dict[str, str] = field(default_factory=dict)
    # Results from other tools have none of what follows, unless their fixtures are given.
    fixture: Fixture | None = None
    tokenization: Tokenization | None = None
    traces: Mapping[str, Trace] = field(default_factory=dict)
    refused_token: int | None = None  # where the engine's grammar blocked the script
    refused: bool = False  # the engine turned the request down, in the words of `reason`
    finest_strategy: str | None = None  # of those that show a multi-token fault, the one with the smallest deltas
    replayer: Engine | None = None  # what replayed it in this process, so that a view can ask it again; never saved

    def __repr__(self) -> str:
        return f"Case({self.fixture_id!r} on {self.engine}: {self.verdict})"

    # The verdict

    @property
    def verdict(self) -> str:
        """The case in a word: its harm if it has one, and else its status."""
        return self.harm or self.shown_status

    @property
    def fails(self) -> bool:
        return self.shown_status == "fail" or self.harm is not None

    @property
    def shown_status(self) -> str:
        """The status, with the spec's `unsupported` told apart by its reason."""
        if self.blocked:
            return "blocked"
        if self.refused:
            return "refused"
        if self.status == "unsupported" and self.parses and self._format_problem:
            return self._format_problem.kind
        return self.status

    @property
    def blocked(self) -> bool:
        """Whether it is `unsupported` because the engine's grammar forbids the output."""
        return self.refused_token is not None

    def counts(self, strategy: str) -> bool:
        return counts(strategy, self.synthetic)

    @cached_property
    def faults(self) -> list[Check]:
        """The rows that count and did not pass."""
        return [check for check in self.checks if check.status != "pass" and self.counts(check.strategy)]

    # The harm

    @cached_property
    def harm(self) -> Harm | None:
        """The worst that a client gets in any mode. None if nothing is wrong, or if there is no evidence to tell."""
        harm = worst_harm(self.harms.values())
        if harm is None and self.harms and self.status == "fail":
            return "harmless"  # each response is acceptable, and the spec wants them alike too
        return harm

    @cached_property
    def harms(self) -> dict[str, Harm | None]:
        """For each strategy that counts, what its response does to a client. Empty without the fixture."""
        if self.fixture is None or not self.checks:
            return {}
        if isinstance(masked := self.config.get("masked"), dict):  # as they were before its keys were masked
            return {strategy: harm if harm in HARMS else None for strategy, harm in masked["harms"].items()}
        failed = {row.strategy for row in self.faults if row.status == "fail" and row.check not in AGREEMENT_CHECKS}
        harms: dict[str, Harm | None] = dict.fromkeys(filter(self.counts, self.parses))
        for strategy in failed & harms.keys():
            harm = harm_of(self.fixture, self.parses[strategy], self.finish_reason_of(strategy))
            harms[strategy] = harm or "harmless"
        if may_be_rounded(self.fixture.raw):  # which the spec cannot see, as it compares numbers as floats
            harms |= dict.fromkeys(filter(self._runs_a_changed_value, harms), "wrong-call")
        # Reading every stream of every passing case would be most of the cost of a report, so one stands for all.
        if failed or self._harm_of_indices("token") or "token" not in harms:
            harms = {name: worst_harm([harm, self._harm_of_indices(name)]) for name, harm in harms.items()}
        return harms

    def _harm_of_indices(self, strategy: str) -> Harm | None:
        is_a_chat_stream = self.api == "chat" and strategy != NONSTREAM and strategy in self.traces
        if is_a_chat_stream and self.parses[strategy].tool_calls and self.parses[strategy].exception is None:
            return harm_of_indices(self.traces[strategy])
        return None

    def _runs_a_changed_value(self, strategy: str) -> bool:
        is_changed = any(finding.kind == "changed-type" for finding in self.responses[strategy].findings)
        return is_changed and self.finish_reason_of(strategy) != "length"

    @cached_property
    def harmed_strategies(self) -> list[str]:
        """Those whose response does the case's harm, the most telling first."""
        harmed = [strategy for strategy, harm in self.harms.items() if harm and harm == self.harm]
        return sorted(harmed, key=_telling_order)

    @property
    def mode(self) -> Mode | None:
        """Where the harm shows. None if no single response is at fault."""
        harmed = self.harmed_strategies
        if not harmed:
            return None
        if harmed == [NONSTREAM] and len(self.harms) > 1:
            return Mode.NONSTREAM
        if NONSTREAM in harmed:
            return Mode.EVERY
        if "token" in self.harms and "token" not in harmed:
            return Mode.MULTI_TOKEN
        return Mode.STREAMING

    @property
    def smallest_delta(self) -> int | None:
        """For a multi-token fault, the fewest tokens in a delta that were found to show it."""
        return self.delta_size(self.finest_strategy) if self.finest_strategy else None

    @cached_property
    def harm_note(self) -> str | None:
        """What must be said beside the harm, so that it does not accuse the engine of more than is known."""
        if self.harm is None or not self.harmed_strategies:
            return None
        strategy = self.harmed_strategies[0]
        fits_schema = Check("arguments_schema", strategy, "pass") in self.checks
        return notes.harm_note(self.harm, self.responses[strategy], fits_schema)

    # The findings

    @cached_property
    def findings(self) -> list[Finding]:
        """Each fault once, however many of the strategies that count show it. Harmless ones come last."""
        found = [self._format_problem] if self._format_problem else []
        if not self._may_have_findings() or self.truth is None:
            return found
        if self.refused:
            return [*found, unjudged.refusal(self.truth, self.reason or "")]
        if self.refused_token is not None:
            return [*found, unjudged.block(self.truth, self.refused_token)]
        damage = merged(response for name, response in self.responses.items() if self.counts(name))
        between_modes = disagreement(self.truth, self.faults, self.parses, damage)
        return [*found, *damage, between_modes] if between_modes else [*found, *damage]

    def _may_have_findings(self) -> bool:
        """A quick test that spares most cases the reading of their output, which is most of the cost."""
        if self.blocked or self.refused or self.faults or self.harm:
            return True
        if self.fixture is None or not self.checks:
            return False
        return any(any(envelope_faults(trace, self.fixture.truncated, self.api)) for trace in self.traces.values())

    @property
    def model_fault(self) -> Finding | None:
        """Where pasted output leaves its format. That is the model's fault, whatever an engine makes of it."""
        problem = self._format_problem
        return problem if problem and problem.kind == "off-format" else None

    @cached_property
    def _format_problem(self) -> Finding | None:
        if self.fixture and unjudged.is_malformed_paste(self.fixture) and self.truth:
            return unjudged.format_problem(self.truth)
        return None

    @cached_property
    def truth(self) -> Truth | None:
        return Truth(self.fixture, self.tokens) if self.fixture else None

    @cached_property
    def responses(self) -> dict[str, Response]:
        """Each parse lined up with the raw output. The most telling comes first: one token a delta."""
        if self.truth is None:
            return {}
        inspections: dict[Parse, Inspection] = {}  # most strategies agree, and share one
        responses = {}
        for strategy in sorted(self.parses, key=_telling_order):
            parse, trace = self.parses[strategy], self.traces.get(strategy)
            message = without_ids(parse)
            if message not in inspections:
                inspections[message] = Inspection(self.truth, message)
            responses[strategy] = Response(strategy, inspections[message], parse, trace, self.api)
        return responses

    # What was seen

    @property
    def tokens(self) -> tuple[Token, ...]:
        return self.tokenization.tokens if self.tokenization else ()

    @property
    def trace(self) -> Trace | None:
        """The stream of one token a delta, or else the last that was made."""
        if "token" in self.traces:
            return self.traces["token"]
        return self.traces[list(self.traces)[-1]] if self.traces else None

    @property
    def finish_reason(self) -> str | None:
        """That of the response that does the harm, or else of the most telling one."""
        strategies = self.harmed_strategies or sorted(self.parses, key=_telling_order)
        return self.finish_reason_of(strategies[0]) if strategies else None

    def finish_reason_of(self, strategy: str) -> str | None:
        trace = self.traces.get(strategy)
        return trace.finish_reason if trace else None

    def fed_texts(self, strategy: str) -> list[str]:
        """For each step of a trace, the characters that it completed."""
        pieces = [piece.data for piece in units(strategy, self.tokens)]
        ends = [step.fed for step in self.traces[strategy].steps]
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        return [decoder.decode(b"".join(pieces[start:end])) for start, end in pairwise([0, *ends])]

    def delta_size(self, strategy: str) -> int:
        """The most tokens that this strategy puts in one delta."""
        ends = chunk_ends(strategy, self.tokens)
        return max((end - start for start, end in pairwise([0, *ends])), default=0)

    # The footing

    @property
    def family(self) -> str:
        return self.fixture_id.partition("/")[0]

    @property
    def api(self) -> str:
        """The endpoint that the replay went through."""
        return str(self.config.get("api", "chat"))

    @property
    def approximate(self) -> bool:
        return self.config.get("tokens") == APPROXIMATE

    @property
    def masked(self) -> bool:
        """Whether its output or request held a key, which the engine saw and the case does not show."""
        return bool(self.config.get("masked"))

    @property
    def ignored(self) -> list[str]:
        """The request's fields that had no effect on the replay."""
        return list(self.config.get("ignored", ()))

    @property
    def stand_in_template(self) -> bool:
        template = self.config.get("template")
        return isinstance(template, dict) and bool(template.get("stand_in"))


def _telling_order(strategy: str) -> tuple[bool, bool]:
    """One token a delta says most about where a fault is, and no stream says least."""
    return strategy != "token", strategy == NONSTREAM
