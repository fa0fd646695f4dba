"""Takes requests and responses out of what holds them: lists, log records, session logs and a browser's HAR."""

import base64
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from workbench.diagnosis.reading.pieces import PastePiece, read_pieces
from workbench.diagnosis.reading.recorder import kind_of
from workbench.trace import Json
from workbench.wire.chat import json_text, text_of
from workbench.wire.request import is_request

_REQUEST_FIELDS = ("request", "request_body", "requestBody", "requestBodyValues", "json_data", "payload")
_RESPONSE_FIELDS = ("body", "response", "response_body", "responseBody", "message", "data", "chunk", "stream")
# A result in which the client, and not the tool, turns the call down.
_REJECTS_CALL = re.compile(r'"<tool_use_error>(?:InputValidationError|Error: No such tool)')


def unpacked(pieces: Iterable[PastePiece], source: str) -> Iterator[PastePiece]:
    """A value in which we know nothing becomes a remark."""
    held: PastePiece | None = None  # a session log may go on with the same message in its next record
    for piece in pieces:
        for inner in _unpacked(piece, source) if piece.kind == "value" else (piece,):
            if held and _is_same_message(held.value, inner):
                merged = inner.value | {"content": held.value["content"] + inner.value["content"]}
                held = held._replace(text=json_text(merged), value=merged)
                continue
            if held:
                yield held
            held = inner if _is_message(inner) else None
            if not held:
                yield inner
    if held:
        yield held


def _is_message(piece: PastePiece) -> bool:
    return piece.kind == "value" and "stop_reason" in piece.value and isinstance(piece.value.get("content"), list)


def _is_same_message(message: Json, piece: PastePiece) -> bool:
    if not _is_message(piece) or not message.get("id") or piece.value.get("id") != message["id"]:
        return False
    return bool(piece.value["content"] != message["content"])


def _unpacked(piece: PastePiece, source: str) -> Iterator[PastePiece]:
    value = piece.value
    if _is_har(value):
        for entry in value["log"]["entries"]:
            yield from _har_entry(entry, piece.line, source)
        return
    if isinstance(value, dict) and _is_logged_error(value):
        yield piece._replace(kind="remark", value=None)
        return
    if isinstance(value, dict) and {"finishReason", "toolCalls"} <= value.keys():
        yield piece._replace(value=_as_completion(value))
        return
    if isinstance(value, dict) and (kind_of(value) or is_request(value)):
        yield piece
        return
    found: list[PastePiece] = []
    for item in _inside(value):
        if isinstance(item, str):
            found += _embedded(item, piece.line, source)
        else:
            found += _unpacked(piece._replace(text=json_text(item), value=item), source)
    if any(inner.kind != "remark" for inner in found):
        yield from (inner for inner in found if inner.kind != "remark")
    elif not _is_users_turn(value) or _REJECTS_CALL.search(piece.text):
        yield piece._replace(kind="remark", value=None)


def _as_completion(result: Json) -> Json:
    """The result of a step, as Vercel's AI SDK and the frameworks on top of it print it."""
    calls = []
    for entry in result["toolCalls"] if isinstance(result["toolCalls"], list) else ():
        call = entry.get("payload", entry) if isinstance(entry, dict) else None
        if isinstance(call, dict):
            function = {"name": call.get("toolName"), "arguments": text_of(call.get("input", call.get("args")))}
            calls.append({"id": call.get("toolCallId"), "function": function})
    usage = result["usage"] if isinstance(result.get("usage"), dict) else {}
    finish = text_of(result["finishReason"]).replace("-", "_")
    return {
        "choices": [{"message": {"content": result.get("text"), "tool_calls": calls}, "finish_reason": finish}],
        "usage": {
            "completion_tokens": usage.get("outputTokens", usage.get("output_tokens")),
            "reasoning_tokens": usage.get("reasoningTokens"),
        },
    }


def _inside(value: Any) -> list[Any]:
    if isinstance(value, list):
        is_history = any(isinstance(item, dict) and item.get("role") in ("user", "tool") for item in value)
        return [{"messages": value}] if is_history else value
    if isinstance(value, dict):
        return [value[name] for name in (*_REQUEST_FIELDS, *_RESPONSE_FIELDS) if name in value]
    return []


def _embedded(text: str, line: int, source: str) -> list[PastePiece]:
    """A body that a record keeps as a string."""
    if not text.lstrip().startswith(("{", "[", "data:", "event:", ":")):
        return []
    return [piece._replace(line=line) for piece in unpacked(read_pieces(text, source), source)]


def _is_logged_error(record: Json) -> bool:
    """Agents log a failed request as a message of the model's."""
    return bool(record.get("isApiErrorMessage") or record.get("errorMessage"))


def _is_users_turn(record: Any) -> bool:
    """What a user or a tool said, where an error is part of the conversation and no fault of the traffic."""
    message = record.get("message", record) if isinstance(record, dict) else None
    return isinstance(message, dict) and message.get("role") in ("user", "tool", "toolResult", "system")


def _is_har(value: Any) -> bool:
    log = value.get("log") if isinstance(value, dict) else None
    return isinstance(log, dict) and isinstance(log.get("entries"), list)


def _har_entry(entry: Any, line: int, source: str) -> list[PastePiece]:
    """Nothing for a page's other traffic."""
    with suppress(AttributeError, KeyError, TypeError, ValueError):
        request, response = entry["request"], entry["response"]
        content = response.get("content") or {}
        body = text_of(content.get("text"))
        if content.get("encoding") == "base64":
            body = base64.b64decode(body).decode(errors="replace")
        sent = _embedded(text_of((request.get("postData") or {}).get("text")), line, source)
        asked = [piece for piece in sent if piece.kind == "value" and is_request(piece.value)]
        answer = _embedded(body, line, source)
        has_answer = any(kind_of(piece.value) not in (None, "error") for piece in answer)
        if asked or has_answer:
            status = [PastePiece("status", line, str(int(response["status"])))] if response.get("status") else []
            return [
                PastePiece("url", line, text_of(request["url"])),
                *asked,
                *status,
                *(answer or [PastePiece("remark", line, body)]),
            ]
    return []
