"""Anthropic Messages: events and whole messages."""

from dataclasses import replace
from typing import Any

from workbench.trace import CallDelta, Delta, Json
from workbench.wire.chat import json_text, text_of
from workbench.wire.envelope import Contradiction, ResponseEnvelope

STOP_REASONS = {
    "tool_use": "tool_calls",
    "end_turn": "stop",
    "stop_sequence": "stop",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "content_filter",
}
THINKING_BLOCKS = ("thinking", "redacted_thinking")


def recognises(event: Json) -> bool:
    if str(event.get("type")).startswith(("message_", "content_block_")):
        return True
    return "stop_reason" in event and isinstance(event.get("content", ""), list | None)


def read_blocks(blocks: list[Json]) -> Delta:
    uses = enumerate(block for block in blocks if block.get("type") == "tool_use")
    calls = (CallDelta(place, use.get("id"), use.get("name"), json_text(use.get("input"))) for place, use in uses)
    return Delta(text_of(blocks), text_of(blocks, "thinking"), tuple(calls))


class AnthropicReader:
    def __init__(self) -> None:
        self._indexes: dict[Any, int] = {}  # blocks count text too, and our indexes count only calls
        self._inputs: dict[Any, str] = {}  # a block's opening input, which stands unless fragments follow
        self._server_blocks: set[Any] = set()
        self._started: int | None = None  # blocks, if the stream's start was seen

    def __call__(self, event: Json) -> Delta | None:
        block, delta = event.get("index"), event.get("delta") or {}
        match event.get("type") or "message":
            case "message":
                return replace(read_blocks(event["content"] or []), finish_reason=_finish(event))
            case "message_start":
                self._started = 0
            case "message_delta":
                return Delta(finish_reason=_finish(delta))
            case "content_block_start":
                self._count(block)
                said = read_blocks([event["content_block"]])
                for call in said.calls:
                    self._inputs[block] = call.arguments or ""
                    return self._fragment(block, call.id, call.name, "")
                self._server_blocks.add(block)
                return said
            case "content_block_delta" if not delta.get("partial_json"):
                return Delta(delta.get("text") or "", delta.get("thinking") or "")
            case "content_block_delta" if block in self._indexes or block not in self._server_blocks:
                self._inputs.pop(block, None)
                return self._fragment(block, None, None, delta["partial_json"])
            case "content_block_stop" if block in self._inputs:
                return self._fragment(block, None, None, self._inputs.pop(block))
        return None

    def _count(self, block: Any) -> None:
        """The official clients append each block to a list, and take an event's index as a place in it."""
        if self._started is not None:
            if isinstance(block, int) and block < self._started:
                raise Contradiction(f"a second block starts with the index {block}, so a client adds it to the first")
            self._started += 1

    def _fragment(self, block: Any, id: str | None, name: str | None, arguments: str) -> Delta:
        return Delta(calls=(CallDelta(self._indexes.setdefault(block, len(self._indexes)), id, name, arguments),))


def _finish(holder: Json) -> str | None:
    reason: str = holder.get("stop_reason") or ""
    return STOP_REASONS.get(reason, reason) or None


def note(event: Json, envelope: ResponseEnvelope) -> None:
    kind = event.get("type") or "message"
    message = event["message"] if kind == "message_start" else event
    envelope.name(message.get("id"), message.get("model"))
    envelope.streamed |= kind != "message"
    envelope.opened |= kind == "message_start"
    envelope.closed = kind == "message_stop"
    if kind != "message_start":
        envelope.count((event.get("usage") or {}).get("output_tokens"))
    envelope.has_other_output |= (event.get("delta") or event).get("stop_reason") == "refusal"
    envelope.signed |= bool((event.get("delta") or {}).get("signature"))
    for block in [event["content_block"]] if kind == "content_block_start" else event.get("content") or ():
        envelope.signed |= bool(block.get("signature")) or block.get("type") == "redacted_thinking"
        envelope.has_other_output |= block.get("type") not in ("text", "tool_use", *THINKING_BLOCKS)
