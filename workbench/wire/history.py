"""The messages of a request of any protocol, in one shape."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from workbench.trace import Call, Delta, Json
from workbench.wire import bedrock, gemini, messages, responses
from workbench.wire.chat import json_text, read_message, text_of

_REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_details", "thinking", "thinking_blocks", "tool_plan")
_REPLY_ITEMS = ("function_call_output", "custom_tool_call_output")


@dataclass(frozen=True, slots=True)
class Message:
    path: str  # where it is in the body
    role: str  # a tool's result is `tool` in every protocol
    text: str = ""
    reasoning: str = ""
    calls: tuple[Call, ...] = ()
    reply_to: str | None = None
    has_reasoning: bool = False  # in any form: it may be empty, or only a signature
    free_text_calls: frozenset[str] = frozenset()  # the ids of calls whose input is not JSON


def blocks_with(content: Any, key: str) -> list[Json]:
    if not isinstance(content, list):
        return []
    return [block for block in content if isinstance(block, dict) and key in block]


def _message(path: str, role: str, said: Delta) -> Message:
    calls = []
    for call in said.calls:
        arguments = call.arguments if isinstance(call.arguments, str | None) else json_text(call.arguments)
        calls.append(Call(text_of(call.name), arguments, text_of(call.id) or None))
    reasoning = text_of(said.reasoning)
    return Message(path, role, text_of(said.content), reasoning, tuple(calls), has_reasoning=bool(reasoning))


def _reply(path: str, content: Any, id: Any) -> Message:
    return Message(path, "tool", text_of(content), reply_to=text_of(id) or None)


def _with_replies(replies: list[Message], message: Message) -> list[Message]:
    """Where results are blocks of a user's message, they come first, and then whatever else it says."""
    if replies and not message.text and not message.calls:
        return replies
    return [*replies, message]


def read_entry(path: str, entry: Json) -> list[Message]:
    """One entry of `messages`, in Chat Completions, Ollama's protocol or Anthropic's."""
    role, content = text_of(entry["role"]), entry.get("content")
    results = [block for block in blocks_with(content, "type") if block["type"] == "tool_result"]
    replies = [_reply(path, result.get("content"), result.get("tool_use_id")) for result in results]
    if any(block["type"] == "tool_use" for block in blocks_with(content, "type")):
        said = messages.read_blocks(entry["content"])
    else:
        said = read_message({"reasoning": entry.get("thinking")} | entry)
    calls = entry.get("tool_calls") or ()
    has_reasoning = (
        any(entry.get(name) is not None for name in _REASONING_FIELDS)
        or any(block["type"] in messages.THINKING_BLOCKS for block in blocks_with(content, "type"))
        or any(call.get("extra_content") for call in calls)
    )
    message = replace(
        _message(path, role, said),
        reply_to=text_of(entry.get("tool_call_id")) or None,
        has_reasoning=has_reasoning,
        free_text_calls=frozenset(text_of(call.get("id")) for call in calls if call.get("custom")),
    )
    return _with_replies(replies, message)


def read_bedrock_entry(path: str, entry: Json) -> list[Message]:
    blocks, role = entry["content"], text_of(entry["role"])
    replies = []
    for block in blocks_with(blocks, "toolResult") if role == "user" else ():
        result = block["toolResult"]
        replies.append(_reply(path, json_text(result.get("content")), result.get("toolUseId")))
    message = _message(path, role, bedrock.read_blocks(blocks))
    return _with_replies(replies, replace(message, has_reasoning=bool(blocks_with(blocks, "reasoningContent"))))


def read_gemini_entry(path: str, entry: Json | str) -> list[Message]:
    if isinstance(entry, str):
        return [Message(path, "user", entry)]
    parts = gemini.listed(entry.get("parts"))
    replies = []
    for part in parts:
        if result := gemini.get(part, "functionResponse"):
            replies.append(_reply(path, json_text(result.get("response")), result.get("id")))
    message = _message(path, "assistant" if entry.get("role") == "model" else "user", gemini.read_parts(parts))
    return _with_replies(replies, replace(message, has_reasoning=gemini.is_signed(parts)))


def read_input(items: list[Json]) -> Iterator[Message]:
    """Responses spreads one turn of the model over several items."""
    turn: list[Json] = []
    for place, item in enumerate([*items, {}]):
        kind, path = item.get("type"), f"$.input[{place}]"
        if kind in (*responses.CALL_ITEMS, "reasoning") or item.get("role") == "assistant":
            turn.append(item)
            continue
        if turn and str(kind).endswith("_call"):  # of a tool that the server runs
            turn.append(item)
            continue
        if turn:
            yield _turn(f"$.input[{place - len(turn)}]", turn)
            turn = []
        if kind in _REPLY_ITEMS:
            yield _reply(path, item.get("output"), item.get("call_id"))
        elif "role" in item and kind in ("message", None):
            yield Message(path, text_of(item["role"]), text_of(item.get("content")))


def _turn(path: str, items: list[Json]) -> Message:
    custom = [item for item in items if item.get("type") == "custom_tool_call"]
    return replace(
        _message(path, "assistant", responses.read_items(items)),
        has_reasoning=any(item.get("type") == "reasoning" for item in items),
        free_text_calls=frozenset(text_of(item.get("call_id")) for item in custom),
    )
