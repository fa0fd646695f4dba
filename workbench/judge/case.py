"""A case: one fixture on one engine, with all that was seen and judged."""

import codecs
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise

from workbench.corpus.fixture import Fixture
from workbench.corpus.strategies import units
from workbench.corpus.tokens import APPROXIMATE, Tokenization
from workbench.judge.checks import Check, counts, without_ids
from workbench.judge.compare import Status
from workbench.judge.damage import Inspection
from workbench.judge.findings import Finding, Response, finish_damage
from workbench.judge.truth import Truth
from workbench.trace import NONSTREAM, Json, Parse, Trace, offsets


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

    def __repr__(self) -> str:
        return f"Case({self.fixture_id!r} on {self.engine}: {self.status})"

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
        order = sorted(self.parses, key=lambda strategy: (strategy != "token", strategy == NONSTREAM))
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
        return found + self._disagreement(found)

    def _refusal(self, truth: Truth, token: int) -> Finding:
        starts = offsets(truth.tokens)
        start, end = starts[token], starts[min(token + 1, len(truth.tokens))]
        text = truth.tokens[token].text if token < len(truth.tokens) else ""
        message = f"The engine's grammar does not let the model {f'write {text!r}' if text else 'stop'} here."
        return Finding("blocked-by-grammar", "raw_output", text, start, end, token, None, None, message)

    def _disagreement(self, found: list[Finding]) -> list[Finding]:
        rows = [row for row in self.faults if row.check in ("stream_equals_nonstream", "split_invariance")]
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
