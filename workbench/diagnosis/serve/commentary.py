"""What to say of each exchange as it ends, including whether the client replayed the turn before it."""

import json
from collections import deque
from dataclasses import dataclass, replace
from pathlib import Path

from workbench.diagnosis.capture import Capture
from workbench.diagnosis.doctor import Diagnosis, diagnose
from workbench.diagnosis.exchange import Exchange
from workbench.formats.models import Model
from workbench.redact import Redactor
from workbench.text import brief, printable
from workbench.wire.request import Request

# How many turns are remembered, and how many bytes of them.
_MOST_TURNS, _MOST_BYTES = 64, 8 << 20
_OF_THE_CLIENT = ("replay", "assembly")


@dataclass(frozen=True)
class _Turn:
    capture: Capture
    redactor: Redactor
    size: int
    told: frozenset[tuple[str, str]]  # the code and the place of each finding that has been printed

    @property
    def has_sound_calls(self) -> bool:
        """Of calls that were cut off, nobody can say that they came back whole."""
        trace = self.capture.trace
        return bool(trace.parse.tool_calls and trace.finish_reason) and not self.capture.has_gaps


class Commentary:
    def __init__(self, model: Model | None) -> None:
        """`model` overrides the name in the requests."""
        self._model = model
        self._turns: deque[_Turn] = deque(maxlen=_MOST_TURNS)

    def on(self, exchange: Exchange, path: Path) -> list[str]:
        capture, redactor = exchange.capture(str(path)), exchange.redactor()
        if self._model:
            capture = replace(capture, model=self._model.repo, stated_model=self._model)
        before = self._continued_by(capture.request) if capture.request else None
        if before:
            redactor.take_over(before.redactor)
            earlier = replace(before.capture, next_request=capture.request)
            diagnosis = diagnose([earlier, capture], redactors=[redactor])
        else:
            diagnosis = diagnose([capture], redactors=[redactor])
        found = [each for each in diagnosis.findings if not before or (each.code, each.where) not in before.told]

        lines = [f"{path}: {_summary(exchange, diagnosis)}"]
        for each in found:
            lines += [f"  {each.severity} {each.code} [{each.layer}] {each.where}", f"    {each.message}"]
        is_faulted = any(each.layer in _OF_THE_CLIENT and each.severity != "note" for each in found)
        if before and before.has_sound_calls and not is_faulted:
            name = Path(before.capture.source).name
            if capture.request and capture.request.continues_stored:
                lines.append(f"  The client answered the calls of {name}, which the server keeps.")
            else:
                lines.append(f"  The client replayed the calls of {name} as they were sent.")
        if any(each.is_error for each in found):
            lines.append(f"  {diagnosis.verdict}")

        # Turns without calls too, or a later answer to the same question would be taken for this one's replay.
        if capture.accepted:
            told = frozenset((each.code, each.where) for each in diagnosis.findings)
            size = len(exchange.body) + len(json.dumps(exchange.request))
            self._turns.append(_Turn(capture, redactor, size, told))
            while sum(turn.size for turn in self._turns) > _MOST_BYTES:
                self._turns.popleft()
        return [printable(line) for line in lines]

    def _continued_by(self, request: Request) -> _Turn | None:
        """The turn that the request replays last. Several clients may be talking at once, so a doubt means none."""
        replayed = [place for place, message in enumerate(request.messages) if message.role == "assistant"]
        # A client that lost the model's message still sends the results.
        replayed = replayed or [place for place, message in enumerate(request.messages) if message.role == "tool"][:1]
        if not replayed:
            return None
        history, rest = request.messages[: replayed[-1]], request.messages[replayed[-1] :]
        ids = {call.id for call in rest[0].calls} | {message.reply_to for message in rest}
        ids.discard(None)
        same_history = [
            turn for turn in self._turns if turn.capture.request and turn.capture.request.messages == history
        ]
        same_ids = [turn for turn in self._turns if any(call.id in ids for call in turn.capture.trace.parse.tool_calls)]
        both = [turn for turn in same_history if turn in same_ids]
        for candidates in (both, same_history):
            if len({turn.capture.trace.parse for turn in candidates}) == 1:
                return candidates[-1]
        # An id may be a counter that every conversation repeats, so alone it counts only if it is long.
        if len(same_ids) == 1 and any(len(id or "") >= 9 and ":" not in (id or "") for id in ids):
            return same_ids[0]
        return None


def _summary(exchange: Exchange, diagnosis: Diagnosis) -> str:
    capture = diagnosis.captures[-1]  # whose keys are masked
    parse = capture.trace.parse
    parts = [f"status {exchange.status}" if exchange.status else "no answer"]
    parts += [f"{call.name} {brief(call.arguments or '', 60)}" for call in parse.tool_calls[:3]]
    if len(parse.tool_calls) > 3:
        parts.append(f"{len(parse.tool_calls) - 3} more calls")
    if parse.content and not parse.tool_calls:
        parts.append(brief(parse.content, 60))
    return ", ".join(parts)
