"""Checks of the history's messages against the types that their API takes."""

from collections.abc import Iterator
from typing import Any

from workbench.diagnosis.symptoms import Symptom
from workbench.text import brief
from workbench.trace import Json
from workbench.wire.history import blocks_with
from workbench.wire.request import Request


def check_history_shape(request: Request) -> Iterator[Symptom]:
    key, problems_of = _CHECKS.get(request.protocol, ("", None))
    entries = request.body.get(key)
    if not problems_of or not isinstance(entries, list):
        return
    for place, entry in enumerate(entries):
        if not isinstance(entry, dict):
            continue
        at = request.where(f"$.{key}[{place}]")
        if str(entry.get("role")).startswith("assistantassistant"):
            seen = f"The role is {brief(entry['role'], 60)}: the client joined the role of each chunk"
            advice = "Set the role to assistant before you replay the message, or the template may drop it."
            yield Symptom("client-differs", at, seen, "warning", remedy=advice)
            continue
        for problem in problems_of(entry):
            yield Symptom("history-malformed", at, problem, refusable=True)


def _is_text(content: Any) -> bool:
    """A string, or a list of typed parts."""
    return isinstance(content, str) or (isinstance(content, list) and len(blocks_with(content, "type")) == len(content))


def _functions(entry: Json) -> list[Json]:
    calls = blocks_with(entry.get("tool_calls"), "function")
    return [call["function"] for call in calls if isinstance(call["function"], dict)]


def _in_chat(entry: Json) -> Iterator[str]:
    for function in _functions(entry):
        if not isinstance(function.get("arguments", ""), str | None):
            yield "Chat Completions takes a call's arguments as a string of JSON, and these are an object"
        if not function.get("name"):
            yield "A call has no name"
    if entry.get("role") == "tool" and not _is_text(entry.get("content")):
        yield "Chat Completions takes a tool's result as a string, so write this one as JSON text"
    if entry.get("tool_calls") and entry.get("role") != "assistant":
        yield "Only an assistant message may hold calls"


def _in_ollama(entry: Json) -> Iterator[str]:
    for function in _functions(entry):
        if isinstance(function.get("arguments"), str):
            yield "Ollama's /api/chat takes a call's arguments as an object, and these are a string"
    if not isinstance(entry.get("content"), str | None):
        yield "Ollama's /api/chat takes content as a string"


def _in_messages(entry: Json) -> Iterator[str]:
    if entry.get("role") == "tool" or entry.get("tool_calls"):
        yield "Messages takes calls and results as `tool_use` and `tool_result` blocks"
    blocks = blocks_with(entry.get("content"), "type")
    results = [block for block in blocks if block["type"] == "tool_result"]
    if results and entry.get("role") != "user":
        yield "A `tool_result` block belongs in a user message"
    elif blocks[: len(results)] != results:
        yield "Messages takes the `tool_result` blocks first in their message, and here another block comes before one"
    for block in blocks:
        if block["type"] == "tool_use" and not isinstance(block.get("input"), dict):
            yield "Messages takes a call's `input` as an object"
        if block["type"] == "tool_result" and not _is_text(block.get("content", "")):
            yield "Messages takes a result's `content` as a string or as a list of blocks"


def _in_responses(item: Json) -> Iterator[str]:
    if item.get("role") == "tool" or item.get("tool_calls"):
        yield "Responses takes calls and results as `function_call` and `function_call_output` items"
    if item.get("type") == "function_call" and not isinstance(item.get("arguments"), str):
        yield "Responses takes a call's arguments as a string of JSON"
    if item.get("type") == "function_call_output" and not _is_text(item.get("output", "")):
        yield "Responses takes a tool's output as a string, so write this one as JSON text"


_CHECKS = {
    "chat": ("messages", _in_chat),
    "ollama": ("messages", _in_ollama),
    "messages": ("messages", _in_messages),
    "responses": ("input", _in_responses),
}
