"""OpenAI Responses: events and whole responses."""

from dataclasses import dataclass, field, replace
from typing import Any

from workbench.text import NOT_JSON, json_value
from workbench.trace import CallDelta, Delta, Json
from workbench.wire.chat import error_text, text_of
from workbench.wire.envelope import Contradiction, ResponseEnvelope

CALL_ITEMS = ("function_call", "custom_tool_call")
_UNSOUND = ("incomplete", "failed", "cancelled")


def recognises(event: Json) -> bool:
    return str(event.get("type")).startswith("response.") or event.get("object") == "response"


def _arguments(item: Json) -> Any:
    return item.get("input" if item.get("type") == "custom_tool_call" else "arguments")


def read_items(items: list[Json]) -> Delta:
    content, reasoning = "", ""
    calls: list[CallDelta] = []
    for item in items:
        kind = item.get("type")
        if kind in CALL_ITEMS:
            calls.append(CallDelta(len(calls), item.get("call_id"), item.get("name"), _arguments(item)))
        elif kind == "reasoning":
            reasoning += text_of(item.get("content") or item.get("summary"))
        elif kind in ("message", None):
            content += text_of(item.get("content"))
    return Delta(content, reasoning, tuple(calls))


@dataclass
class _StreamedCall:
    index: int  # ours, which counts only calls
    id: str | None = None
    fragments: list[str] = field(default_factory=list)


class ResponsesReader:
    def __init__(self) -> None:
        self._calls: dict[Any, _StreamedCall] = {}  # by output index, or else by item id

    def __call__(self, event: Json) -> Delta | None:
        if event.get("object") == "response":
            return _ended(read_items(event.get("output") or []), event)
        item = event.get("item") or {}
        key = event.get("output_index")
        if key is None:  # llama.cpp sends none
            key = event.get("item_id") or item.get("id") or item.get("call_id")
        is_call = item.get("type") in CALL_ITEMS
        match str(event.get("type")).removeprefix("response."):
            case "output_text.delta":
                return Delta(event["delta"] or "")
            case "reasoning_text.delta" | "reasoning_summary_text.delta":
                return Delta(reasoning=event["delta"] or "")
            case "function_call_arguments.delta" | "custom_tool_call_input.delta":
                return self._fragment(key, {"arguments": event["delta"]})
            case "output_item.added" if is_call:
                if key in self._calls:  # the index is reused, which the fragments will show
                    self._calls[key].fragments.clear()
                return self._fragment(key, item)
            case "output_item.done" if is_call:
                return self._finished(key, item) if key in self._calls else self._fragment(key, item)
            case "completed" | "incomplete" | "failed" | "cancelled" as status:
                response = event["response"]
                if response.get("status") not in _UNSOUND:  # some servers close every stream with `completed`
                    response = response | {"status": status}
                return _ended(Delta(calls=self._final_ids(response.get("output") or [])), response)
        return None

    def _fragment(self, key: Any, item: Json) -> Delta:
        call = self._calls.setdefault(key, _StreamedCall(len(self._calls)))
        call.id = item.get("call_id") or call.id
        call.fragments.append(_arguments(item) or "")
        return Delta(calls=(CallDelta(call.index, item.get("call_id"), item.get("name"), call.fragments[-1]),))

    def _finished(self, key: Any, item: Json) -> Delta | None:
        """What the closing item of a call adds to its deltas."""
        call = self._calls[key]
        joined, news = "".join(call.fragments), {}
        if not joined:
            news["arguments"] = _arguments(item)
        elif joined != _arguments(item):
            raise Contradiction("the finished call's arguments are not what its deltas spelled")
        if item.get("call_id") not in (None, call.id):
            news["call_id"] = item["call_id"]
        return self._fragment(key, news) if news else None

    def _final_ids(self, output: list[Json]) -> tuple[CallDelta, ...]:
        """The ids that the last event gives anew. A client may take its calls from either place."""
        final = read_items(output).calls
        if len(final) != len(self._calls):
            return ()
        pairs = list(zip(self._calls.values(), final, strict=True))
        if any(_differ("".join(call.fragments), last.arguments) for call, last in pairs):
            raise Contradiction("the arguments in the last event are not what the call's deltas spelled")
        return tuple(CallDelta(call.index, last.id) for call, last in pairs if last.id and last.id != call.id)


def _differ(streamed: str, final: Any) -> bool:
    """As values, since a server may parse the output anew for its last event."""
    meant = json_value(streamed)
    return meant not in (None, NOT_JSON) and isinstance(final, str) and json_value(final) != meant


def _ended(delta: Delta, response: Json) -> Delta:
    if response.get("status") == "failed":
        return replace(delta, error=error_text(response.get("error") or "the response failed"))
    if response.get("status") == "cancelled":
        return replace(delta, finish_reason="cancelled")
    reason = (response.get("incomplete_details") or {}).get("reason")
    cut = "content_filter" if reason == "content_filter" else "length"
    return replace(delta, finish_reason=cut if response.get("status") == "incomplete" else "stop")


def note(event: Json, envelope: ResponseEnvelope) -> None:
    kind = event.get("type")
    response = event.get("response") or ({} if kind else event)
    envelope.name(response.get("id"), response.get("model"))
    envelope.streamed |= kind is not None
    envelope.opened |= kind == "response.created"
    envelope.closed = kind == "response.completed"
    if not kind and response.get("status") in ("queued", "in_progress"):
        envelope.unread = "the output of a response that was still running"
    usage = response.get("usage") or {}
    envelope.count(usage.get("output_tokens"), (usage.get("output_tokens_details") or {}).get("reasoning_tokens"))
    for item in [event["item"]] if event.get("item") else response.get("output") or ():
        if item.get("type") == "custom_tool_call":
            envelope.free_text_calls.add(item.get("call_id"))
        is_refusal = any(part.get("type") == "refusal" for part in item.get("content") or ())
        envelope.has_other_output |= is_refusal or item.get("type") not in ("message", "reasoning", *CALL_ITEMS)
