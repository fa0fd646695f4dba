"""Sorts the pieces of a paste into requests and responses."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

from workbench.diagnosis.capture import Capture, Chunk, Flaw
from workbench.diagnosis.paste.pieces import Piece
from workbench.trace import NONSTREAM, CallDelta, Delta, Json, Step, Trace
from workbench.wire.chat import error_text, first_choice, is_whole, json_text, read_chunk, text_of
from workbench.wire.messages import AnthropicReader
from workbench.wire.ollama_chat import OllamaReader
from workbench.wire.request import Request, is_request, read_request
from workbench.wire.responses import ResponsesReader

_READERS: dict[str, Callable[[], Callable[[Json], Delta | None]]] = {
    "messages": AnthropicReader,
    "ollama": OllamaReader,
    "responses": ResponsesReader,
}
_WRONG_SHAPE = (AttributeError, TypeError, KeyError, IndexError)


def read_exchanges(pieces: Iterable[Piece], source: str) -> Iterator[Request | Capture]:
    host, path = None, ""
    response = _Response(source)
    for piece in (inner for outer in pieces for inner in _unpacked(outer)):
        value = piece.value if piece.kind in ("frame", "value") and isinstance(piece.value, dict) else {}
        asks = piece.kind == "value" and is_request(value) and not _protocol(value)
        if (asks and response.begun) or response.is_over(piece, value):
            yield from response.finish(host)
            response = _Response(source)
        if asks:
            yield read_request(value, source, piece.line, host, path)
        elif piece.kind == "url":
            with suppress(ValueError):
                url = urlsplit(piece.text if "://" in piece.text else f"//{piece.text}")
                host, path = url.netloc.rpartition("@")[2].lower() or None, url.path
        else:
            response.add(piece, value)
    yield from response.finish(host)


def _unpacked(piece: Piece) -> Iterator[Piece]:
    """Lists of chunks or messages, and the records in which logs keep a request or a response."""
    value = piece.value
    inner: list[Any] = []
    if piece.kind == "value" and isinstance(value, list):
        is_history = any(isinstance(item, dict) and item.get("role") in ("user", "tool") for item in value)
        inner = [{"messages": value}] if is_history else value
    elif piece.kind == "value" and isinstance(value, dict) and not _protocol(value) and not is_request(value):
        inner = [value[key] for key in ("request", "json_data", "body", "response") if key in value]
    else:
        yield piece
    for item in inner:
        yield from _unpacked(piece._replace(text=json_text(item), value=item))


def _protocol(value: Json) -> str | None:
    kind = str(value.get("type"))
    if "choices" in value:
        return "chat"
    if kind.startswith("response.") or value.get("object") == "response":
        return "responses"
    if kind.startswith(("message", "content_block_")):
        return "messages"
    if "done" in value and "message" in value:
        return "ollama"
    if value.get("error") or "error" in (kind, value.get("object")):
        return "error"
    if "finish_reason" in value and value.keys() & {"delta", "message"}:
        return "choice"
    return "excerpt" if "tool_calls" in value or value.get("role") == "assistant" else None


class _Response:
    def __init__(self, source: str) -> None:
        self.source, self.line = source, 0
        self.protocol: str | None = None
        self.read: Callable[[Json], Delta | None] = read_chunk
        self.steps: list[Step] = []
        self.chunks: list[Chunk] = []
        self.flaws: list[Flaw] = []
        self.remarks: list[Chunk] = []
        self.tokens: list[bytes] = []
        self.facts: Json = {}
        self.status: int | None = None
        self.streamed = self.closed = self.finished = False

    @property
    def begun(self) -> bool:
        return bool(self.chunks or self.status)

    def is_over(self, piece: Piece, value: Json) -> bool:
        """Whether the piece belongs to the next exchange."""
        if piece.kind in ("url", "status"):  # `100 Continue` and a proxy's 200 come before the real status
            return bool(self.chunks) or (self.status or 0) >= 300
        if not self.protocol or (protocol := _protocol(value)) in (None, "error"):
            return False
        if self.closed or not self.streamed or value.get("type") in ("message_start", "response.created"):
            return True
        has_new_id = bool(value.get("choices")) and value.get("id") != self.facts.get("id")
        return self.finished and (protocol == "ollama" or has_new_id)

    def add(self, piece: Piece, value: Json) -> None:
        self.line = self.line or piece.line
        if piece.kind == "status":
            self.status = int(piece.text)
        elif piece.kind == "remark":
            self.remarks.append(Chunk(piece.line, piece.text))
        elif piece.kind == "done":
            self.closed = True
            self._step(piece, None)
        elif piece.kind in ("frame", "value"):
            self._read(piece, value)
        else:
            # Ollama's frames are bare lines, so a broken one among them is the server's.
            is_frame = piece.kind == "unreadable" and self.protocol == "ollama" and "\n" not in piece.text
            is_step = piece.kind == "corrupt" or (piece.text.startswith("{") and bool(self.chunks))
            self._flaw("corrupt" if is_frame else piece.kind, piece, piece.value, is_step)
            if is_step:
                self.streamed = True
                self._step(piece, None)

    def _flaw(self, kind: str, piece: Piece, detail: str, is_step: bool = True) -> None:
        self.flaws.append(Flaw(kind, piece.line, len(self.steps) if is_step else None, detail))

    def _step(self, piece: Piece, delta: Delta | None) -> None:
        fed = len(self.steps) + (piece.kind != "done")
        self.steps.append(Step(fed, (delta,) if delta and delta != Delta() else ()))
        self.chunks.append(Chunk(piece.line, piece.text))

    def _read(self, piece: Piece, value: Json) -> None:
        protocol, delta = _protocol(value), None
        self.streamed |= piece.kind == "frame"
        try:
            if protocol == "error":
                delta = Delta(error=error_text(value.get("error") or value))
            elif protocol:
                delta = self._checked(piece, self._delta(protocol, value))
            self._note(value)
        except (*_WRONG_SHAPE, ValueError) as error:
            self._flaw("corrupt", piece, str(error) if type(error) is ValueError else "a field has the wrong type")
        self.finished |= bool(delta and delta.finish_reason)
        self._step(piece, delta)

    def _delta(self, protocol: str, value: Json) -> Delta | None:
        if protocol == "excerpt":
            is_delta = self.streamed or all("index" in call for call in value.get("tool_calls") or ())
            value = {"choices": [{"delta" if is_delta else "message": value}]}
        elif protocol == "choice":
            protocol, value = "chat", {"choices": [value]}
        if not self.protocol:
            self.protocol, self.read = protocol, _READERS[protocol]() if protocol in _READERS else read_chunk
        if "choices" in value:
            self.streamed |= not is_whole(first_choice(value))
        else:
            self.streamed |= value.get("done") is False or value.get("type", "message") != "message"
        self.closed = value.get("type") in ("message_stop", "response.completed")
        return self.read(value)

    def _checked(self, piece: Piece, delta: Delta | None) -> Delta | None:
        if delta is None:
            return None
        if any(isinstance(call.arguments, dict) for call in delta.calls):
            self._flaw("object", piece, "`arguments` is a JSON object, where clients expect a string that holds one")
            delta = replace(
                delta, calls=tuple(replace(call, arguments=text_of(call.arguments)) for call in delta.calls)
            )
        texts: list[Any] = [delta.content, delta.reasoning, delta.finish_reason]
        texts += [text for call in delta.calls for text in (call.id, call.name, call.arguments)]
        if not all(text is None or type(text) is str for text in texts) or not all(map(_has_index, delta.calls)):
            raise TypeError
        return delta

    def _note(self, value: Json) -> None:
        """Keep what a chunk tells besides its delta."""
        kind = value.get("type")
        inner = value["message"] if kind == "message_start" else value.get("response", value) if kind else value
        for key in ("id", "model", "provider", "system_fingerprint"):
            if inner.get(key) and isinstance(inner[key], str):
                self.facts[key] = inner[key]
        if isinstance(count := value.get("eval_count") or (value.get("usage") or {}).get("completion_tokens"), int):
            self.facts["count"] = count
        with suppress(*_WRONG_SHAPE, ValueError):  # logprobs come in many shapes, and none spoils a call
            logprobs = value.get("logprobs") or (first_choice(value).get("logprobs") or {}).get("content")
            for token in logprobs or ():
                self.tokens.append(bytes(list(token["bytes"])) if token.get("bytes") else token["token"].encode())

    def finish(self, host: str | None) -> Iterator[Capture]:
        if not self.line:
            return
        facts, is_ollama = self.facts, self.protocol == "ollama" or self.facts.get("system_fingerprint") == "fp_ollama"
        provider = " via ".join(name for name in (facts.get("provider"), host) if name) or is_ollama * "ollama" or None
        coded = re.search(r"(?i)(?:error|status)(?: code)?:? ([45]\d\d)\b", "\n".join(text for _, text in self.remarks))
        yield Capture(
            self.source,
            self.line,
            self.protocol,
            Trace("capture" if self.streamed else NONSTREAM, tuple(self.steps)),
            tuple(self.chunks),
            self.streamed,
            self.closed,
            self.status or (int(coded[1]) if coded and not self.protocol else None),
            provider,
            facts.get("model"),
            tuple(self.flaws),
            tuple(self.remarks),
            tuple(self.tokens),
            facts.get("count"),
        )


def _has_index(call: CallDelta) -> bool:
    return call.index is None or type(call.index) is int
