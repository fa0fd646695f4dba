"""One response lined up with the raw output in time: when each fault became final, and where each token went."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from workbench.corpus.strategies import units
from workbench.judge.call_fragments import follow_calls
from workbench.judge.findings import Finding, Kind, finding_at
from workbench.judge.inspection import Inspection
from workbench.judge.source_map import SourceMap
from workbench.text import brief
from workbench.trace import Delta, Parse, Trace, offsets

_WITHOUT_IDS = ("ollama",)
_WITHOUT_A_REASON_FOR_CALLS = ("ollama", "responses")  # a response with calls ends as any other does


@dataclass(frozen=True)
class Destination:
    """Where a token went. `to` is a channel, `markup` for one rightly consumed, or `lost`."""

    to: str
    fed: int  # the step that fed it
    out: int | None  # the step in which the last of it came out


def emissions(trace: Trace) -> Iterator[tuple[int, str, str]]:
    """The step, channel and text of everything that a client appends."""
    indices: set[int] = set()
    for delta in trace.deltas:
        indices.update(call.index or 0 for call in delta.calls)
    places = {index: place for place, index in enumerate(sorted(indices))}
    for number, step in enumerate(trace.steps):
        for delta in step.deltas:
            yield from ((number, channel, text) for channel, text in _channels(delta, places) if text)


def _channels(delta: Delta, places: dict[int, int]) -> Iterator[tuple[str, str | None]]:
    yield "reasoning_content", delta.reasoning
    yield "content", delta.content
    for call in delta.calls:
        yield f"name:{places[call.index or 0]}", call.name
        yield f"arguments:{places[call.index or 0]}", call.arguments


def envelope_faults(trace: Trace, is_truncated: bool, api: str) -> Iterator[tuple[Kind, int, str]]:
    """The kind, step and message of each fault in what surrounds the message. None of the spec's checks sees these."""
    calls, violations = follow_calls(trace)
    for violation in violations:
        if violation.code != "id-repeated":  # which many servers do, and clients are used to
            yield violation.code, violation.step, f"{violation.seen}."
    for call in calls:
        if not call.id and api not in _WITHOUT_IDS:
            yield "id-missing", call.step, f"The call of {brief(call.name)} has no id, so no reply can refer to it."

    if is_truncated:
        right, why = "length", "the output was cut off"
    elif calls and api not in _WITHOUT_A_REASON_FOR_CALLS:
        right, why = "tool_calls", "calls were returned"
    elif calls:
        right, why = "stop", "the output was whole"
    else:
        right, why = "stop", "no call was returned"
    said = trace.finish_reason
    if said not in (None, right) and trace.parse.exception is None:
        yield "wrong-finish-reason", len(trace.steps) - 1, f'The finish reason is "{said}", though {why}.'


class Response:
    """One parse of a fixture, with its trace if there is one. `api` is the endpoint that it came from."""

    def __init__(self, strategy: str, inspection: Inspection, parse: Parse, trace: Trace | None, api: str) -> None:
        self.strategy, self.parse, self.trace = strategy, parse, trace
        self.source_map: SourceMap = inspection.source_map
        self._inspection, self._api = inspection, api

    @cached_property
    def findings(self) -> list[Finding]:
        found = list(self._inspection.findings)
        if self.trace:
            found = [self._timed(finding, self.trace) for finding in found]
            found += self._of_the_envelope(self.trace)
        return [replace(finding, strategy=self.strategy) for finding in found]

    def _timed(self, finding: Finding, trace: Trace) -> Finding:
        if finding.kind == "parser-error":
            return self._at_the_error(finding, trace)
        if finding.got:
            return replace(finding, step=self._step_of(finding.got.channel, finding.got.start))
        return replace(finding, step=len(trace.steps) - 1)

    def _at_the_error(self, finding: Finding, trace: Trace) -> Finding:
        """An error points at what was fed in the step that raised it, if that step fed a part of the output."""
        step = next(number for number, step in enumerate(trace.steps) if any(delta.error for delta in step.deltas))
        if step and self.fed_bytes[step - 1] < self.fed_bytes[step]:
            source = (
                self.source_map.character(self.fed_bytes[step - 1]),
                self.source_map.character(self.fed_bytes[step]),
            )
            finding = finding_at(self.source_map, source, finding.kind, finding.field, finding.text, finding.message)
        return replace(finding, step=step)

    def _of_the_envelope(self, trace: Trace) -> Iterator[Finding]:
        source_map = self.source_map
        for kind, step, message in envelope_faults(trace, source_map.fixture.truncated, self._api):
            if kind == "wrong-finish-reason":
                finding = finding_at(
                    source_map, source_map.end, kind, "finish_reason", trace.finish_reason or "", message
                )
            else:
                at = source_map.character(self.fed_bytes[step])
                finding = finding_at(source_map, (at, at), kind, "tool_calls", "", message)
            yield replace(finding, step=step)

    @cached_property
    def _growth(self) -> dict[str, tuple[list[int], list[int]]]:
        """For each channel, the steps that add to it and its length after each."""
        growth: dict[str, tuple[list[int], list[int]]] = {}
        for step, channel, text in emissions(self.trace) if self.trace else ():
            steps, lengths = growth.setdefault(channel, ([], []))
            steps.append(step)
            lengths.append(len(text) + (lengths[-1] if lengths else 0))
        return growth

    def _step_of(self, channel: str, at: int) -> int | None:
        """The step that sent this character. Where none did, only the end shows that none will."""
        steps, lengths = self._growth.get(channel, ([], []))
        place = bisect_right(lengths, at)
        if place < len(steps):
            return steps[place]
        return len(self.trace.steps) - 1 if self.trace else None

    @cached_property
    def fed_bytes(self) -> list[int]:
        """How much of the raw output has gone in after each step."""
        if self.trace is None:
            return []
        starts = offsets(units(self.strategy, self.source_map.tokens))
        return [starts[min(step.fed, len(starts) - 1)] for step in self.trace.steps]

    @cached_property
    def destinations(self) -> list[Destination]:
        """One for each token. Without a trace there are no steps, and every token counts as fed at once."""
        starts, destinations = offsets(self.source_map.tokens), []
        for token, (ends, is_markup) in enumerate(self._inspection.token_routes):
            fed = bisect_left(self.fed_bytes, starts[token + 1])
            if ends:
                step, channel = max((self._step_of(channel, end - 1) or 0, channel) for channel, end in ends.items())
                destinations.append(Destination(channel, fed, max(step, fed)))
            else:
                destinations.append(Destination("markup" if is_markup else "lost", fed, None))
        return destinations
