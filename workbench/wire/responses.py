"""OpenAI Responses: events and whole responses."""

from dataclasses import replace
from typing import Any

from workbench.trace import CallDelta, Delta, Json
from workbench.wire.chat import error_text, text_of


class Contradiction(ValueError):
    """A closing event says something else than the events before it."""


def read_items(items: list[Json]) -> Delta:
    uses = enumerate(item for item in items if item.get("type") == "function_call")
    thoughts = (item.get("content") or item.get("summary") for item in items if item.get("type") == "reasoning")
    return Delta(
        "".join(text_of(item.get("content")) for item in items if item.get("type") in ("message", None)),
        "".join(map(text_of, thoughts)),
        tuple(CallDelta(place, use.get("call_id"), use.get("name"), use.get("arguments")) for place, use in uses),
    )


class ResponsesReader:
    def __init__(self) -> None:
        self._calls: dict[Any, tuple[int, list[str]]] = {}  # by output index: our index, and the fragments so far

    def __call__(self, event: Json) -> Delta | None:
        if event.get("object") == "response":
            return _ended(read_items(event.get("output") or []), event)
        key, item = event.get("output_index"), event.get("item") or {}
        is_call = item.get("type") == "function_call"
        match str(event.get("type")).removeprefix("response."):
            case "output_text.delta":
                return Delta(event["delta"] or "")
            case "reasoning_text.delta" | "reasoning_summary_text.delta":
                return Delta(reasoning=event["delta"] or "")
            case "function_call_arguments.delta":
                return self._fragment(key, {"arguments": event["delta"]})
            case "output_item.added" if is_call:
                if key in self._calls:  # the index is reused, which the fragments will show
                    self._calls[key][1].clear()
                return self._fragment(key, item)
            case "output_item.done" if is_call and key not in self._calls:
                return self._fragment(key, item)
            case "output_item.done" if is_call:
                if not (joined := "".join(self._calls[key][1])):
                    return self._fragment(key, {"arguments": item.get("arguments")})
                if joined != item.get("arguments"):
                    raise Contradiction("the finished call's arguments are not what its deltas spelled")
            case "completed" | "incomplete" | "failed" as status:
                return _ended(Delta(), event["response"] | {"status": status})
        return None

    def _fragment(self, key: Any, item: Json) -> Delta:
        index, fragments = self._calls.setdefault(key, (len(self._calls), []))
        fragments.append(item.get("arguments") or "")
        return Delta(calls=(CallDelta(index, item.get("call_id"), item.get("name"), fragments[-1]),))


def _ended(delta: Delta, response: Json) -> Delta:
    if response.get("status") == "failed":
        return replace(delta, error=error_text(response.get("error") or "the response failed"))
    reason = (response.get("incomplete_details") or {}).get("reason")
    cut = "content_filter" if reason == "content_filter" else "length"
    return replace(delta, finish_reason=cut if response.get("status") == "incomplete" else "stop")
