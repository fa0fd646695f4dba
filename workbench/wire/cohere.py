"""Cohere's `/v2/chat`. It takes Chat Completions requests, and answers in a shape of its own."""

from dataclasses import replace

from workbench.trace import CallDelta, Delta, Json
from workbench.wire.chat import read_message
from workbench.wire.envelope import ResponseEnvelope

_FINISH = {"COMPLETE": "stop", "STOP_SEQUENCE": "stop", "TOOL_CALL": "tool_calls", "MAX_TOKENS": "length"}
_EVENTS = ("message-", "content-", "tool-plan-", "tool-call-", "citation-")


def recognises(event: Json) -> bool:
    if str(event.get("type")).startswith(_EVENTS):
        return "delta" in event or "index" in event
    return isinstance(event.get("message"), dict) and str(event.get("finish_reason")).isupper()


def read_event(event: Json) -> Delta | None:
    holder = event.get("delta") or event
    message, reason = holder.get("message") or {}, holder.get("finish_reason") or ""
    finish = _FINISH.get(reason, reason) or None
    match event.get("type"):
        case None:
            said = read_message(message, finish_reason=finish)
            return replace(said, reasoning=said.reasoning or message.get("tool_plan") or "")
        case "content-start" | "content-delta":
            content = message.get("content") or {}
            return Delta(content.get("text") or "", content.get("thinking") or "")
        case "tool-plan-delta":
            return Delta(reasoning=message.get("tool_plan") or "")
        case "tool-call-start" | "tool-call-delta":
            call = message["tool_calls"]
            function = call.get("function") or {}
            fragment = CallDelta(event.get("index"), call.get("id"), function.get("name"), function.get("arguments"))
            return Delta(calls=(fragment,))
        case "message-end":
            return Delta(finish_reason=finish)
    return None


def note(event: Json, envelope: ResponseEnvelope) -> None:
    holder = event.get("delta") or event
    envelope.name(event.get("id"))
    envelope.streamed |= "type" in event
    envelope.opened |= event.get("type") == "message-start"
    envelope.closed = event.get("type") == "message-end"
    envelope.finish_detail = str(holder.get("error") or "")
    # Its other count includes the markup, and so would always look like lost output.
    envelope.count(((holder.get("usage") or {}).get("billed_units") or {}).get("output_tokens"))
