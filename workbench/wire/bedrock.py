"""Bedrock's Converse: whole responses, and a stream's events as its SDKs yield them."""

from dataclasses import replace
from typing import Any

from workbench.trace import CallDelta, Delta, Json
from workbench.wire.chat import json_text
from workbench.wire.envelope import ResponseEnvelope
from workbench.wire.messages import STOP_REASONS

_EVENTS = {"messageStart", "contentBlockStart", "contentBlockDelta", "contentBlockStop", "messageStop"}
_FINISH = STOP_REASONS | {"content_filtered": "content_filter", "guardrail_intervened": "content_filter"}


def recognises(event: Json) -> bool:
    if "output" in event and "stopReason" in event:
        return True
    if len(event) != 1:
        return False
    ((name, body),) = event.items()
    return isinstance(body, dict) and (name in _EVENTS or (name == "metadata" and "usage" in body))


def _is_clients(use: Json | None) -> bool:
    return use is not None and use.get("type") != "server_tool_use"


def read_blocks(blocks: list[Json]) -> Delta:
    content, reasoning = "", ""
    calls: list[CallDelta] = []
    for block in blocks:
        content += block.get("text") or ""
        reasoning += (block.get("reasoningContent") or {}).get("reasoningText", {}).get("text") or ""
        if _is_clients(block.get("toolUse")):
            use = block["toolUse"]
            calls.append(CallDelta(len(calls), use.get("toolUseId"), use.get("name"), json_text(use.get("input"))))
    return Delta(content, reasoning, tuple(calls))


class BedrockReader:
    def __init__(self) -> None:
        self._indexes: dict[Any, int] = {}  # blocks count text too, and our indexes count only calls
        self._without_input: set[Any] = set()  # a call with no arguments gets no fragment
        self._server_blocks: set[Any] = set()

    def __call__(self, event: Json) -> Delta | None:
        if "output" in event:
            return replace(read_blocks(event["output"]["message"]["content"]), finish_reason=_finish(event))
        ((name, body),) = event.items()
        block, delta = body.get("contentBlockIndex"), body.get("delta") or {}
        match name:
            case "contentBlockStart" if _is_clients(body["start"].get("toolUse")):
                use = body["start"]["toolUse"]
                self._without_input.add(block)
                return self._fragment(block, use.get("toolUseId"), use.get("name"), "")
            case "contentBlockStart":
                self._server_blocks.add(block)
            case "contentBlockDelta" if "toolUse" not in delta:
                return Delta(delta.get("text") or "", (delta.get("reasoningContent") or {}).get("text") or "")
            case "contentBlockDelta" if block not in self._server_blocks and delta["toolUse"].get("input"):
                self._without_input.discard(block)
                return self._fragment(block, None, None, delta["toolUse"]["input"])
            case "contentBlockStop" if block in self._without_input:
                self._without_input.discard(block)
                return self._fragment(block, None, None, "{}")
            case "messageStop":
                return Delta(finish_reason=_finish(body))
        return None

    def _fragment(self, block: Any, id: str | None, name: str | None, arguments: str) -> Delta:
        index = self._indexes.setdefault(block, len(self._indexes))
        return Delta(calls=(CallDelta(index, id, name, arguments),))


def _finish(holder: Json) -> str | None:
    reason: str = holder.get("stopReason") or ""
    return _FINISH.get(reason, reason) or None


def note(event: Json, envelope: ResponseEnvelope) -> None:
    if "output" in event:
        blocks = event["output"]["message"]["content"]
    else:
        envelope.streamed = True
        envelope.opened |= "messageStart" in event
        envelope.closed = "metadata" in event
        body = event.get("contentBlockStart") or event.get("contentBlockDelta") or {}
        blocks = [body.get("start") or body.get("delta") or {}]
    for block in blocks:
        thought = block.get("reasoningContent") or {}
        envelope.signed |= bool(thought.get("reasoningText", thought).get("signature") or "redactedContent" in thought)
        envelope.has_other_output |= bool(block.keys() & {"toolResult", "image", "citationsContent"})
    envelope.count((event.get("metadata", event).get("usage") or {}).get("outputTokens"))


def declarations(config: Any) -> list[Json]:
    """Each function of a `toolConfig` as `{name, description, parameters}`."""
    tools = config.get("tools") if isinstance(config, dict) else None
    found = []
    for tool in tools if isinstance(tools, list) else ():
        spec = tool.get("toolSpec") if isinstance(tool, dict) else None
        if isinstance(spec, dict):
            schema = spec.get("inputSchema")
            found.append(spec | {"parameters": schema.get("json") if isinstance(schema, dict) else schema})
    return found
