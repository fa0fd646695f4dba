"""Findings: each fault of a response, tied to its bytes, its token and the step that made it final."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

from workbench.corpus.fixture import Fixture
from workbench.corpus.strategies import units
from workbench.judge.damage import Inspection
from workbench.judge.text_damage import Damage, Mark
from workbench.judge.truth import Truth
from workbench.trace import Delta, Parse, Trace, offsets

KINDS = (
    "leaked-marker",
    "dropped-whitespace",
    "dropped-text",
    "added-text",
    "misrouted-text",
    "changed-type",
    "missing-call",
    "phantom-call",
    "invalid-json",
    "parser-error",
    "wrong-finish-reason",
    "blocked-by-grammar",
    "modes-disagree",
)
PUBLIC_FIELDS = ("kind", "field", "text", "start", "end", "token", "step", "strategy", "message")


@dataclass(frozen=True)
class Finding:
    kind: str
    field: str
    text: str
    start: int  # bytes of the raw output
    end: int
    token: int | None  # the one that holds `start`
    step: int | None  # after which the response could no longer come out right; None without a trace
    strategy: str | None
    message: str
    soft: bool = False  # only whitespace around a text field
    strategies: tuple[str, ...] = ()  # in a case's findings, all that show this fault
    got: Mark | None = None
    wanted: Mark | None = None


@dataclass(frozen=True)
class Fate:
    """Where a token went. `to` is a channel, `markup` for one rightly consumed, or `lost`."""

    to: str
    fed: int  # the step that fed it
    out: int | None  # the step in which the last of it came out


def emissions(trace: Trace) -> Iterator[tuple[int, str, str]]:
    """The step, channel and text of everything that a client appends."""
    indices = sorted({call.index or 0 for delta in trace.deltas for call in delta.calls})
    places = {index: place for place, index in enumerate(indices)}
    for number, step in enumerate(trace.steps):
        for delta in step.deltas:
            yield from ((number, channel, text) for channel, text in _channels(delta, places) if text)


def _channels(delta: Delta, places: dict[int, int]) -> Iterator[tuple[str, str | None]]:
    yield "reasoning_content", delta.reasoning
    yield "content", delta.content
    for call in delta.calls:
        yield f"name:{places[call.index or 0]}", call.name
        yield f"arguments:{places[call.index or 0]}", call.arguments


def finish_damage(fixture: Fixture, trace: Trace) -> Damage | None:
    deltas = trace.deltas
    right = "length" if fixture.truncated else "tool_calls" if any(delta.calls for delta in deltas) else "stop"
    if (said := trace.finish_reason or right) == right or any(delta.error for delta in deltas):
        return None
    why = {"length": "the output was cut off", "tool_calls": "calls were returned", "stop": "no call was returned"}
    message, end = f'The finish reason is "{said}", though {why[right]}.', len(fixture.raw)
    return Damage("wrong-finish-reason", "finish_reason", said, (end, end), message)


class Response:
    """One parse of a fixture, with its trace if there is one."""

    def __init__(self, truth: Truth, strategy: str, inspection: Inspection, parse: Parse, trace: Trace | None) -> None:
        self.truth, self.strategy, self.parse, self.trace = truth, strategy, parse, trace
        self._inspection = inspection

    @cached_property
    def _growth(self) -> dict[str, tuple[list[int], list[int]]]:
        """For each channel, the steps that add to it and its length after each."""
        added: dict[str, list[tuple[int, int]]] = {}
        for step, channel, text in emissions(self.trace) if self.trace else ():
            added.setdefault(channel, []).append((step, len(text)))
        return {
            name: ([step for step, _ in rows], list(accumulate(n for _, n in rows))) for name, rows in added.items()
        }

    def _step_of(self, channel: str, at: int) -> int | None:
        """The step that sent this character. Where none did, only the end shows that none will."""
        steps, lengths = self._growth.get(channel, ([], []))
        if (place := bisect_right(lengths, at)) < len(steps):
            return steps[place]
        return len(self.trace.steps) - 1 if self.trace else None

    @cached_property
    def fed_bytes(self) -> list[int]:
        """How much of the raw output has gone in after each step."""
        starts = offsets(units(self.strategy, self.truth.tokens))
        return [starts[min(step.fed, len(starts) - 1)] for step in self.trace.steps] if self.trace else []

    @cached_property
    def findings(self) -> list[Finding]:
        at_the_end = finish_damage(self.truth.fixture, self.trace) if self.trace else None
        return [self._locate(damage) for damage in (*self._inspection.damage, at_the_end) if damage]

    def _locate(self, damage: Damage) -> Finding:
        truth, (start, end) = self.truth, damage.source
        step = self._step_of(*damage.got[:2]) if damage.got else self._step_of("", 0)
        if damage.kind == "parser-error" and self.trace:
            step = next(at for at, step in enumerate(self.trace.steps) if any(delta.error for delta in step.deltas))
            if step and self.fed_bytes[step - 1] < self.fed_bytes[step]:
                start, end = truth.character(self.fed_bytes[step - 1]), truth.character(self.fed_bytes[step])
        where = truth.byte(start), truth.byte(end), truth.token(start), step, self.strategy
        return Finding(
            damage.kind, damage.field, damage.text, *where, damage.message, damage.soft, (), damage.got, damage.wanted
        )

    @cached_property
    def fates(self) -> list[Fate]:
        """One for each token. Without a trace there are no steps, and every token counts as fed at once."""
        truth, starts = self.truth, offsets(self.truth.tokens)
        went: dict[int, tuple[int, str]] = {}
        for (start, end), mark in self._inspection.routes():
            step = self._step_of(mark.channel, max(mark.end - 1, 0)) or 0
            for token in range(bisect_right(starts, truth.byte(start)) - 1, bisect_left(starts, truth.byte(end))):
                went[token] = max(went.get(token, (0, "")), (step, mark.channel))
        fates = []
        for token in range(len(truth.tokens)):
            fed = bisect_left(self.fed_bytes, starts[token + 1])
            spans = truth.spans(truth.character(starts[token]), truth.character(starts[token + 1] - 1) + 1)
            if token in went:
                fates.append(Fate(went[token][1], fed, max(went[token][0], fed)))
            else:
                fates.append(Fate("markup" if all(span.role == "markup" for span in spans) else "lost", fed, None))
        return fates
