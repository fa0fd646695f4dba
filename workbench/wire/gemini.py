"""Gemini's `generateContent`, as on Vertex AI too. A stream is a series of responses, each with its calls whole."""

import re
from functools import cache
from itertools import count
from typing import Any

from workbench.trace import CallDelta, Delta, Json
from workbench.wire.chat import json_text
from workbench.wire.envelope import ResponseEnvelope

_FILTERS = ("SAFETY", "RECITATION", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "LANGUAGE")
_FINISH = {"STOP": "stop", "MAX_TOKENS": "length"} | dict.fromkeys(_FILTERS, "content_filter")
_OTHER_OUTPUT = ("inlineData", "executableCode", "codeExecutionResult", "toolCall", "toolResponse")


def get(holder: Json, name: str) -> Any:
    """The API takes each name in camelCase or in snake_case, and its Python SDK prints the second."""
    return holder[name] if name in holder else holder.get(_snake_case(name))


@cache
def _snake_case(name: str) -> str:
    return re.sub("([A-Z])", r"_\1", name).lower()


def listed(value: Any) -> list[Any]:
    """The API takes one item in place of a list."""
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def recognises(event: Json) -> bool:
    return "candidates" in event or "promptFeedback" in event or "usageMetadata" in event


def read_parts(parts: list[Json]) -> Delta:
    content, reasoning = "", ""
    calls: list[CallDelta] = []
    for part in parts:
        if call := get(part, "functionCall"):
            calls.append(CallDelta(len(calls), call.get("id"), call.get("name"), json_text(call.get("args") or {})))
        elif part.get("thought"):
            reasoning += part.get("text") or ""
        else:
            content += part.get("text") or ""
    return Delta(content, reasoning, tuple(calls))


def is_signed(parts: list[Json]) -> bool:
    return any(get(part, "thoughtSignature") for part in parts)


def _candidate(event: Json) -> tuple[Json, list[Json]]:
    for candidate in event.get("candidates") or ():
        if not candidate.get("index"):
            return candidate, listed((candidate.get("content") or {}).get("parts"))
    return {}, []


class GeminiReader:
    def __init__(self) -> None:
        self._indexes = count()

    def __call__(self, event: Json) -> Delta:
        if reason := get(get(event, "promptFeedback") or {}, "blockReason"):
            return Delta(error=f"error: the prompt was blocked for {reason}")
        candidate, parts = _candidate(event)
        said = read_parts([part for part in parts if not _is_partial_call(part)])
        calls = tuple(CallDelta(next(self._indexes), call.id, call.name, call.arguments) for call in said.calls)
        finish = get(candidate, "finishReason")
        return Delta(said.content, said.reasoning, calls, _FINISH.get(finish, finish) or None)


def _is_partial_call(part: Json) -> bool:
    """Vertex AI can stream arguments path by path, which we do not join."""
    call = get(part, "functionCall")
    return call is not None and bool(get(call, "willContinue") or get(call, "partialArgs") or not call)


def note(event: Json, envelope: ResponseEnvelope) -> None:
    candidate, parts = _candidate(event)
    envelope.name(get(event, "responseId"), get(event, "modelVersion"))
    envelope.opened = True
    envelope.streamed |= bool(candidate) and not get(candidate, "finishReason")
    envelope.signed |= is_signed(parts)
    envelope.finish_detail = str(get(candidate, "finishMessage") or "")
    for part in parts:
        envelope.has_other_output |= any(get(part, name) for name in _OTHER_OUTPUT)
        if _is_partial_call(part):
            envelope.unread = "arguments that are streamed path by path"
    usage = get(event, "usageMetadata") or {}
    written, thought = get(usage, "candidatesTokenCount"), get(usage, "thoughtsTokenCount") or 0
    if written is not None:
        envelope.count(written + thought, thought)


def declarations(tools: Any) -> list[Json]:
    """Each function as `{name, description, parameters}`, with JSON Schema for its parameters."""
    found = []
    for tool in listed(tools):
        if not isinstance(tool, dict):
            continue
        for function in listed(get(tool, "functionDeclarations")):
            if isinstance(function, dict):
                schema = get(function, "parametersJsonSchema") or _json_schema(function.get("parameters"))
                found.append(function | {"parameters": schema})
    return found


def _json_schema(schema: Any) -> Any:
    """`parameters` is OpenAPI's dialect: types in capitals, `nullable`, and numbers that may be strings."""
    if not isinstance(schema, dict):
        return schema
    converted: Json = {key: schema[key] for key in ("description", "required") if schema.get(key)}
    kind = str(schema.get("type") or "").lower()
    if kind and kind != "type_unspecified":
        converted["type"] = [kind, "null"] if schema.get("nullable") else kind
    if schema.get("enum") and converted.get("type") == "string":
        converted["enum"] = schema["enum"]
    if isinstance(schema.get("properties"), dict):
        converted["properties"] = {name: _json_schema(inner) for name, inner in schema["properties"].items()}
    if schema.get("items"):
        converted["items"] = _json_schema(schema["items"])
    if branches := get(schema, "anyOf"):
        converted["anyOf"] = [_json_schema(branch) for branch in listed(branches)]
    return converted
