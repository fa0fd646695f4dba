"""A case: one fixture on one engine, with all that was seen and judged."""

import codecs
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from itertools import pairwise

from workbench.corpus.fixture import Fixture
from workbench.corpus.strategies import chunk_ends, units
from workbench.corpus.tokens import APPROXIMATE, Tokenization
from workbench.judge.ambiguity import ambiguity
from workbench.judge.checks import Check, counts, without_ids
from workbench.judge.compare import Status, exception_type
from workbench.judge.damage import Inspection
from workbench.judge.findings import Finding, Response, finish_damage
from workbench.judge.harm import Harm, harm_of, worst_harm
from workbench.judge.truth import Truth
from workbench.trace import NONSTREAM, Json, Parse, Trace, offsets

_AGREEMENT_CHECKS = ("stream_equals_nonstream", "split_invariance")


class Mode(StrEnum):
    """The ways of asking in which a harm shows."""

    EVERY = "in every mode"
    STREAMING = "only when streaming"
    MULTI_TOKEN = "only with multi-token deltas"
    NONSTREAM = "only without streaming"


@dataclass(frozen=True, eq=False, repr=False)
class Case:
    engine: str  # the run's name, such as "ollama-0.24.0"
    fixture_id: str
    status: Status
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
    finest_strategy: str | None = None  # of those tried for a multi-token fault, the one with the smallest deltas

    def __repr__(self) -> str:
        return f"Case({self.fixture_id!r} on {self.engine}: {self.verdict})"

    @property
    def family(self) -> str:
        return self.fixture_id.partition("/")[0]

    @property
    def blocked(self) -> bool:
        """Whether it is `unsupported` because the engine's grammar forbids the output."""
        return self.refused_token is not None

    @property
    def shown_status(self) -> str:
        return "blocked" if self.blocked else self.status

    @property
    def verdict(self) -> str:
        """The case in a word: its harm if it has one, and else its status."""
        return self.harm or self.shown_status

    @cached_property
    def finish_reasons(self) -> dict[str, str | None]:
        return {strategy: trace.finish_reason for strategy, trace in self.traces.items()}

    @property
    def finish_reason(self) -> str | None:
        """That of the response that does the harm, or else of the stream of one token a delta."""
        if self.harmed_strategies:
            return self.finish_reasons.get(self.harmed_strategies[0])
        return self.finish_reasons.get("token", self.finish_reasons.get(NONSTREAM))

    @cached_property
    def harms(self) -> dict[str, Harm | None]:
        """For each strategy that counts, what its response does to a client. Empty without the fixture."""
        if self.fixture is None:
            return {}
        failed = {row.strategy for row in self.faults if row.status == "fail" and row.check not in _AGREEMENT_CHECKS}
        harms: dict[str, Harm | None] = dict.fromkeys(filter(self.counts, self.parses))
        for strategy in failed & harms.keys():
            harm = harm_of(self.fixture, self.parses[strategy], self.finish_reasons.get(strategy))
            harms[strategy] = harm or "harmless"
        return harms

    @cached_property
    def harm(self) -> Harm | None:
        """The worst that a client gets in any mode. None if nothing is wrong, or if there is no evidence to tell."""
        harm = worst_harm(self.harms.values())
        if harm is None and self.harms and self.status == "fail":
            return "harmless"  # each response is acceptable, and the spec wants them alike too
        return harm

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
        if NONSTREAM in harmed:
            return Mode.NONSTREAM if len(harmed) == 1 and len(self.harms) > 1 else Mode.EVERY
        return Mode.MULTI_TOKEN if "token" in self.harms and "token" not in harmed else Mode.STREAMING

    @property
    def smallest_delta(self) -> int | None:
        """For a multi-token fault, the fewest tokens in a delta that were found to show it."""
        return self.delta_size(self.finest_strategy) if self.finest_strategy else None

    def delta_size(self, strategy: str) -> int:
        """The most tokens that this strategy puts in one delta."""
        ends = chunk_ends(strategy, self.tokenization.tokens if self.tokenization else ())
        return max((end - start for start, end in pairwise([0, *ends])), default=0)

    @cached_property
    def harm_note(self) -> str | None:
        """What must be said beside the harm, so that it does not accuse the engine of more than is known."""
        if self.harm is None or self.truth is None:
            return None
        if self.truth.fixture.truncated and not self.traces:
            return "These results hold no finish reason. The harm assumes that it was `length`."
        return ambiguity(self.truth)

    @property
    def approximate(self) -> bool:
        return self.config.get("tokens") == APPROXIMATE

    @property
    def ignored(self) -> list[str]:
        """The request's fields that had no effect on the replay."""
        return list(self.config.get("ignored", ()))

    @property
    def stand_in_template(self) -> bool:
        return isinstance(template := self.config.get("template"), dict) and bool(template.get("stand_in"))

    @property
    def trace(self) -> Trace | None:
        """The stream of one token a delta, or else the last that was made."""
        return self.traces.get("token") or (self.traces[list(self.traces)[-1]] if self.traces else None)

    def fed_texts(self, strategy: str) -> list[str]:
        """For each step of a trace, the characters that it completed."""
        pieces = units(strategy, self.tokenization.tokens if self.tokenization else ())
        decoder, ends = (
            codecs.getincrementaldecoder("utf-8")("replace"),
            (step.fed for step in self.traces[strategy].steps),
        )
        return [decoder.decode(b"".join(piece.data for piece in pieces[a:b])) for a, b in pairwise([0, *ends])]

    def counts(self, strategy: str) -> bool:
        return counts(strategy, self.synthetic)

    @property
    def faults(self) -> list[Check]:
        """The rows that count and did not pass."""
        return [check for check in self.checks if check.status != "pass" and self.counts(check.strategy)]

    @cached_property
    def truth(self) -> Truth | None:
        tokens = self.tokenization.tokens if self.tokenization else ()
        return Truth(self.fixture, tokens) if self.fixture else None

    @cached_property
    def responses(self) -> dict[str, Response]:
        """Each parse lined up with the raw output. The most telling comes first: one token a delta."""
        if not (truth := self.truth):
            return {}
        inspections = {parse: Inspection(truth, parse) for parse in set(map(without_ids, self.parses.values()))}
        order = sorted(self.parses, key=_telling_order)
        return {
            name: Response(
                truth, name, inspections[without_ids(self.parses[name])], self.parses[name], self.traces.get(name)
            )
            for name in order
        }

    @cached_property
    def findings(self) -> list[Finding]:
        """Each fault once, however many of the strategies that count show it. Harmless ones come last."""
        if self.refused_token is not None and self.truth:
            return [self._refusal(self.truth, self.refused_token)]
        if not self.faults and not any(finish_damage(self.fixture, t) for t in self.traces.values() if self.fixture):
            return []  # most cases, and so most of the cost
        alike: dict[tuple[object, ...], list[Finding]] = {}
        for strategy, response in self.responses.items():
            for finding in response.findings if self.counts(strategy) else ():
                place = None if finding.kind == "parser-error" else (finding.start, finding.text)
                alike.setdefault((finding.kind, finding.field, place), []).append(finding)
        found = [replace(group[0], strategies=tuple({str(f.strategy): 0 for f in group})) for group in alike.values()]
        found.sort(key=lambda finding: (finding.soft, finding.kind == "wrong-finish-reason", finding.start))
        found += self._disagreement(found)
        if self.status == "fail" and self.truth and all(finding.soft for finding in found):
            found += self._text_before_error(self.truth)
        return found

    def _text_before_error(self, truth: Truth) -> list[Finding]:
        """The spec fails a stream that has sent text before an accepted error, as the whole response holds none."""
        strategies = tuple(strategy for strategy in self.responses if self.parses[strategy].exception)
        if not strategies:
            return []
        error, end = self.parses[strategies[0]].exception or "", truth.byte(len(truth.raw))
        message = (
            "Every mode ends in an error, which is accepted here. The spec objects to the text streamed before it."
        )
        token = truth.token(len(truth.raw))
        return [
            Finding(
                "parser-error", "exception", error, end, end, token, None, strategies[0], message, False, strategies
            )
        ]

    def _refusal(self, truth: Truth, token: int) -> Finding:
        starts = offsets(truth.tokens)
        start, end = starts[token], starts[min(token + 1, len(truth.tokens))]
        text = truth.tokens[token].text if token < len(truth.tokens) else ""
        message = f"The engine's grammar does not let the model {f'write {text!r}' if text else 'stop'} here."
        return Finding("blocked-by-grammar", "raw_output", text, start, end, token, None, None, message)

    def _is_same_error(self, row: Check) -> bool:
        """Whether the responses that a row compares all end in one error. What a stream sent before it is no result."""
        compared = [NONSTREAM, row.strategy] if row.strategy in self.parses else self.parses.keys() - {NONSTREAM}
        errors = {exception_type(self.parses[strategy]) for strategy in compared if strategy in self.parses}
        return len(errors) == 1 and None not in errors

    def _disagreement(self, found: list[Finding]) -> list[Finding]:
        rows = [row for row in self.faults if row.check in _AGREEMENT_CHECKS and not self._is_same_error(row)]
        if not rows or not self.truth:
            return []
        row = min(
            rows, key=lambda row: (row.status != "fail", row.strategy not in self.parses, row.strategy != "token")
        )
        partial = (f for f in found if (row.strategy in f.strategies) != (NONSTREAM in f.strategies))
        end = self.truth.byte(len(self.truth.raw))
        at = next(partial, None) or Finding(
            "", "message", "", end, end, self.truth.token(len(self.truth.raw)), None, None, ""
        )
        modes = f"Streaming ({row.strategy}) and not streaming" if row.strategy in self.parses else "Chunkings"
        message = f"{modes} give different results: {row.detail}."
        strategies = tuple(row.strategy for row in rows if row.strategy in self.parses)
        step = at.step if at.strategy == row.strategy else None
        soft = row.status == "soft_pass"
        return [
            Finding(
                "modes-disagree",
                at.field,
                at.text,
                at.start,
                at.end,
                at.token,
                step,
                row.strategy,
                message,
                soft,
                strategies,
            )
        ]


def _telling_order(strategy: str) -> tuple[bool, bool]:
    """One token a delta says most about where a fault is, and no stream says least."""
    return strategy != "token", strategy == NONSTREAM
