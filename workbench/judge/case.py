"""A case: one fixture on one engine, with all that was seen and judged."""

import codecs
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from itertools import pairwise

from workbench.corpus.fixture import MISTAKE, PASTED, Fixture
from workbench.corpus.strategies import DEFAULT_STRATEGIES, chunk_ends, units
from workbench.corpus.tokens import APPROXIMATE, Tokenization
from workbench.engines.build import Build
from workbench.errors import WorkbenchError
from workbench.formats.models import Model
from workbench.judge import notes, unjudged
from workbench.judge.agreement import disagreement, merged
from workbench.judge.caveats import CAVEAT_MEANINGS, ORDINARY_DELTA, Caveat, assumptions_of, caveats_of_setup
from workbench.judge.checks import AGREEMENT_CHECKS, Check, counts, without_ids
from workbench.judge.compare import Status, worst
from workbench.judge.decimals import may_be_rounded
from workbench.judge.fault import Cause, Fault, Mode, faults_of, mode_of, place_of
from workbench.judge.findings import Finding
from workbench.judge.harm import HARM_MEANINGS, HARMFUL, Harm, harm_of, harm_of_indices, worst_harm
from workbench.judge.inspection import Inspection
from workbench.judge.prefix import NextTurn, PrefixLayer
from workbench.judge.recovery import HARM_OF, RECOVERY_MEANINGS, Recovery, RecoveryVerdict, outcome_of, worst_recovery
from workbench.judge.response import Response, envelope_faults
from workbench.judge.setup import Setup
from workbench.judge.source_map import SourceMap
from workbench.trace import NONSTREAM, Json, Parse, Token, Trace


@dataclass(frozen=True, eq=False, repr=False)
class Case:
    """One fixture on one engine. `harm` says what a client suffers, and `findings` say where it comes from.

    Attributes:
        engine: The run's name, such as `ollama-0.24.0`.
        build: The engine's `name`, `version` and `flags`.
        fixture: The model, the request, the raw output and the right parse.
        verdict: The harm if there is one, else the recovery, and else the status.
        status: The spec's verdict.
        harm: The worst that a client gets in any mode, or None.
        recovery: For malformed output, the worst that a client gets of the call. Otherwise None.
        prefix: `kept` if the next prompt starts with this prompt and output, `broken` if not, or None.
        prefix_layer: What breaks it: `template`, `parser` or `renderer`.
        mode: The ways of asking in which the harm shows.
        cause: What it shares with failures of its sort. Its `sentence` says that in words.
        findings: Each piece of damage, with its bytes, token and step.
        caveats: Why the result may not hold for real users. A harm with none is confirmed.
        assumptions: What was skipped or substituted, in sentences.
        reason: Why it is `unsupported`, or what the `error` was.
        parses: What the client holds at the end, for `nonstream` and for each strategy.
        traces: What came out in each step, likewise.
        tokens: The output as the engine got it.
    """

    engine: str
    build: Build
    fixture_id: str
    status: Status
    reason: str | None = None
    checks: tuple[Check, ...] = ()
    parses: dict[str, Parse] = field(default_factory=dict)
    config: Json = field(default_factory=dict)  # as it is saved; `setup` reads it
    synthetic: tuple[str, ...] = ()  # strategies that the engine cannot produce
    skipped: dict[str, str] = field(default_factory=dict)
    # Results from other tools have none of what follows, unless their fixtures are given.
    fixture: Fixture | None = None
    tokenization: Tokenization | None = None
    traces: Mapping[str, Trace] = field(default_factory=dict)
    refused_token: int | None = None  # where the engine's grammar blocked the script
    refused: bool = False  # the engine turned the request down, in the words of `reason`
    finest_strategy: str | None = None  # of those that show a multi-token fault, the one with the smallest deltas
    next_turn: NextTurn | None = None  # both prompts, which a run does not keep

    def __repr__(self) -> str:
        return f"Case({self.fixture_id!r} on {self.engine}: {self.verdict})"

    # The verdict

    @property
    def verdict(self) -> str:
        return self.harm or (self.goes_by_recovery and self.recovery) or self.shown_status

    @property
    def fails(self) -> bool:
        return self.shown_status == "fail" or self.harm is not None

    @cached_property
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
    def failed_rows(self) -> list[Check]:
        """The checks that count and did not pass."""
        return [row for row in self.checks if row.status != "pass" and self.counts(row.strategy)]

    @cached_property
    def fails_uncounted(self) -> bool:
        """Whether it fails under a strategy that no user of the engine can meet."""
        return any(row.status == "fail" and not self.counts(row.strategy) for row in self.checks)

    @cached_property
    def statuses(self) -> dict[str, Status]:
        """For each strategy that counts, the worst of its checks."""
        return self._worst_by(lambda row: row.strategy)

    @cached_property
    def check_statuses(self) -> dict[str, Status]:
        """For each check, the worst over the strategies that count."""
        return self._worst_by(lambda row: row.check)

    def _worst_by(self, key: Callable[[Check], str]) -> dict[str, Status]:
        statuses: dict[str, Status] = {key(row): "pass" for row in self.checks if self.counts(row.strategy)}
        for row in self.failed_rows:
            statuses[key(row)] = worst([statuses[key(row)], row.status])
        return statuses

    def raise_for_error(self) -> None:
        if self.status == "error":
            raise WorkbenchError(f"The replay on {self.engine} did not work: {self.reason}. If it recurs, report it.")

    def status_of(self, strategy: str) -> str:
        """Of one response against the expected parse, whatever the other responses say."""
        if not self.checks:
            return self.shown_status
        rows = [row for row in self.checks if row.strategy == strategy and row.check not in AGREEMENT_CHECKS]
        return worst(row.status for row in rows)

    # The harm

    @cached_property
    def is_malformed(self) -> bool:
        """Headlines count such output apart."""
        return self.fixture is not None and self.fixture.is_malformed

    @property
    def goes_by_recovery(self) -> bool:
        """A malformed paste does, and a mistake of ours. Any other fixture says what it accepts, and is held to it."""
        return "malformed" in self.tags and any(tag.startswith((PASTED, MISTAKE)) for tag in self.tags)

    @cached_property
    def recovery(self) -> Recovery | None:
        """None for sound output, and where it cannot be told."""
        return None if self.status == "unsupported" else worst_recovery(self.recoveries.values())

    @cached_property
    def recoveries(self) -> dict[str, Recovery | None]:
        return {strategy: it.recovery for strategy, it in self.outcomes.items() if self.counts(strategy)}

    @cached_property
    def outcomes(self) -> dict[str, RecoveryVerdict]:
        """What each response makes of a malformed call."""
        if not self.is_malformed or self.source_map is None:
            return {}
        judge, outcomes = cache(partial(outcome_of, self.source_map)), {}
        for strategy, parse in self.parses.items():
            outcome = judge(without_ids(parse), self.finish_reason_of(strategy))
            if outcome.recovery == "recovered" and (harm := self._harm_of_indices(strategy)):
                outcome = RecoveryVerdict("error" if harm == "client-error" else "swallowed")
            outcomes[strategy] = outcome
        return outcomes

    @cached_property
    def harm(self) -> Harm | None:
        """None if nothing is wrong, or if there is no evidence to tell."""
        harm = worst_harm(self.harms.values())
        if harm is None and self.harms and self.status == "fail":
            return "harmless"  # each response is acceptable, and the spec wants them alike too
        return harm

    @cached_property
    def harms(self) -> dict[str, Harm | None]:
        """For each strategy that counts, what its response does to a client. Empty without the fixture."""
        if self.fixture is None or not self.checks:
            return {}
        if self.setup.masked:
            return self.setup.masked.harms
        own_rows = [row for row in self.failed_rows if row.check not in AGREEMENT_CHECKS]
        failed = {row.strategy for row in own_rows if row.status == "fail"}
        harms: dict[str, Harm | None] = dict.fromkeys(filter(self.counts, self.parses))
        if self.goes_by_recovery and any(self.recoveries.values()):
            return {strategy: HARM_OF.get(recovery) for strategy, recovery in self.recoveries.items()}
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
        return mode_of(self.harm, self.harms) if self.harm else None

    @cached_property
    def smallest_delta(self) -> int | None:
        """For a multi-token fault, the fewest tokens in a delta that were found to show it."""
        return self.delta_size(self.finest_strategy) if self.finest_strategy else None

    @property
    def meaning(self) -> str:
        """Of the verdict, for a harm or a recovery."""
        if self.recovery and self.goes_by_recovery and self.harm != "harmless":
            return RECOVERY_MEANINGS[self.recovery]
        return HARM_MEANINGS[self.harm] if self.harm else ""

    @cached_property
    def harm_note(self) -> str | None:
        """What must be said beside the harm, so that it does not accuse the engine of more than is known."""
        if self.harmed_strategies and self.fixture and self.fixture.truncated and not self.has_traces:
            return "These results hold no finish reason. The harm assumes that it was `length`."
        return self._doubt

    @cached_property
    def _doubt(self) -> str | None:
        if self.harm is None or not self.harmed_strategies:
            return None
        strategy = self.harmed_strategies[0]
        fits_schema = Check("arguments_schema", strategy, "pass") in self.checks
        return notes.doubt_of(self.harm, self.responses[strategy], fits_schema)

    # The next turn

    @property
    def prefix(self) -> str | None:
        return self.setup.prefix.state if self.setup.prefix else None

    @property
    def breaks_prefix(self) -> bool:
        """As headlines count it."""
        return self.setup.prefix is not None and self.setup.prefix.is_fault

    @property
    def prefix_layer(self) -> PrefixLayer | None:
        return self.setup.prefix.layer if self.setup.prefix else None

    # The findings

    @cached_property
    def findings(self) -> list[Finding]:
        """Each once, however many of the strategies that count show it. Harmless ones come last."""
        found = [self._format_problem] if self._format_problem else []
        if not self._may_have_findings() or self.source_map is None:
            return found
        if self.refused:
            return [*found, unjudged.refusal(self.source_map, self.reason or "")]
        if self.refused_token is not None:
            return [*found, unjudged.block(self.source_map, self.refused_token)]
        damage = merged(response for name, response in self.responses.items() if self.counts(name))
        between_modes = disagreement(self.source_map, self.failed_rows, self.parses, damage)
        return [*found, *damage, between_modes] if between_modes else [*found, *damage]

    def _may_have_findings(self) -> bool:
        """A quick test that spares most cases the reading of their output, which is most of the cost."""
        if self.blocked or self.refused or self.failed_rows or self.harm or self.recovery:
            return True
        if self.fixture is None or not self.checks:
            return False
        return any(any(envelope_faults(trace, self.fixture.truncated, self.api)) for trace in self.traces.values())

    @cached_property
    def faults(self) -> list[Fault]:
        """The findings by the harm that they do, the worst first."""
        return faults_of(self.source_map, self.findings, self.parses, self.harms, self.harm) if self.source_map else []

    @cached_property
    def cause(self) -> Cause | None:
        return self.faults[0].cause if self.harm and self.faults else None

    @cached_property
    def message(self) -> str:
        """What there is to say of it, if only one thing can be said."""
        return self.faults[0].finding.message if self.verdict != "pass" and self.faults else self.reason or ""

    @cached_property
    def leaks_and_drops(self) -> list[str]:
        """Of sound output that fails, each kind of damage to text with its place."""
        findings = self.findings if self.status == "fail" and not self.is_malformed else []
        findings = [finding for finding in findings if not finding.soft]
        return sorted({f"{finding.kind}: {place_of(finding)}" for finding in findings if place_of(finding)})

    @property
    def model_fault(self) -> Finding | None:
        """Where the output leaves its format. That is the model's fault, whatever an engine makes of it."""
        problem = self._format_problem
        return problem if problem and problem.kind == "off-format" else None

    @cached_property
    def _format_problem(self) -> Finding | None:
        if self.goes_by_recovery and self.source_map:
            return unjudged.format_problem(self.source_map)
        return None

    @cached_property
    def source_map(self) -> SourceMap | None:
        return SourceMap(self.fixture, self.tokens) if self.fixture else None

    @cached_property
    def responses(self) -> dict[str, Response]:
        """Each parse lined up with the raw output. The most telling comes first: one token a delta."""
        if self.source_map is None:
            return {}
        inspections: dict[object, Inspection] = {}  # most strategies agree, and share one
        responses = {}
        for strategy in sorted(self.parses, key=_telling_order):
            parse, trace = self.parses[strategy], self.traces.get(strategy)
            result = without_ids(parse), self.outcomes.get(strategy) if self.goes_by_recovery else None
            if result not in inspections:
                inspections[result] = Inspection(self.source_map, *result)
            responses[strategy] = Response(strategy, inspections[result], parse, trace, self.api)
        return responses

    # What was seen

    @cached_property
    def was_replayed(self) -> bool:
        """Whether the output reached a parser."""
        return bool(self.parses)

    @cached_property
    def has_traces(self) -> bool:
        return bool(self.traces)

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
    def telling_strategies(self) -> list[str]:
        """Those that count, the most telling first."""
        return sorted(filter(self.counts, self.parses), key=_telling_order)

    @cached_property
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

    # What it rests on

    @property
    def family(self) -> str:
        return self.fixture_id.partition("/")[0]

    @cached_property
    def tags(self) -> tuple[str, ...]:
        return self.fixture.tags if self.fixture else ()

    @cached_property
    def setup(self) -> Setup:
        return Setup.of(self.config)

    @property
    def _model(self) -> Model | None:
        return self.fixture.model if self.fixture else None

    @cached_property
    def caveats(self) -> list[Caveat]:
        streams = {name for name in self.harms if name != NONSTREAM}
        depends_on_cuts = self.harm is not None and self.harms.get(NONSTREAM) != self.harm
        depends_on_cuts &= not streams <= set(self.harmed_strategies)
        found = list(caveats_of_setup(self.setup, self._model, self.build, depends_on_cuts))
        if self.mode is Mode.MULTI_TOKEN or (self.mode is Mode.STREAMING and "token" not in streams):
            sizes = [self.smallest_delta or len(self.tokens), *map(self.delta_size, self.harmed_strategies)]
            if min(sizes) > ORDINARY_DELTA:
                found.append("large-deltas")
        if self.harm and self.source_map and (self._doubt or notes.quotes_a_marker(self.source_map)):
            found.append("ambiguous-output")
        return found

    @property
    def is_unconfirmed(self) -> bool:
        """Whether it harms a client here, and may not harm a real user's."""
        return self.harm in HARMFUL and bool(self.caveats)

    @property
    def counted_as(self) -> str:
        """The verdict, as headlines count it."""
        return "unconfirmed" if self.is_unconfirmed else self.verdict

    @cached_property
    def assumptions(self) -> list[str]:
        found = list(assumptions_of(self.setup, self._model, self.build))
        if ending := self.setup.other_ending:
            shown = "max_tokens cut it" if ending.finish == "stop" else "the model ended its turn"
            found.append(
                f"Nothing says how the output ended, so both endings were replayed. This is the worse, if {shown}. "
                f"With the finish reason {ending.finish} the verdict is {ending.verdict}."
            )
        has_usual_set = set(DEFAULT_STRATEGIES) <= {*self.parses, *self.skipped}
        if asked := [name for name in self.skipped if not (has_usual_set and name in DEFAULT_STRATEGIES)]:
            found.append(f"Not run, as this engine never streams like that: {', '.join(asked)}.")
        return found

    @property
    def footnotes(self) -> list[str]:
        """The caveats and the assumptions, in sentences."""
        return [*(f"{caveat}: {CAVEAT_MEANINGS[caveat]}" for caveat in self.caveats), *self.assumptions]

    @property
    def api(self) -> str:
        return self.setup.api

    @property
    def approximate(self) -> bool:
        return self.setup.tokens == APPROXIMATE

    @property
    def masked(self) -> bool:
        """Whether its output or request held a key, which the engine saw and the case does not show."""
        return self.setup.masked is not None

    @property
    def ignored(self) -> list[str]:
        return self.setup.ignored


def _telling_order(strategy: str) -> tuple[bool, bool]:
    """One token a delta says most about where a fault is, and no stream says least."""
    return strategy != "token", strategy == NONSTREAM
