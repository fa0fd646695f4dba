"""Sorts the pieces of a paste into requests and responses."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from workbench.diagnosis.capture import Capture, Chunk
from workbench.diagnosis.paste.pieces import Piece
from workbench.diagnosis.recorder import Recorder, kind_of
from workbench.wire.chat import json_text
from workbench.wire.request import Request, is_request, read_request


def read_exchanges(pieces: Iterable[Piece], source: str) -> Iterator[Request | Capture]:
    host, path = None, ""
    recorder = Recorder(source)
    for piece in _all_unpacked(pieces):
        asks = piece.kind == "value" and is_request(piece.value) and not kind_of(piece.value)
        if (asks and recorder.begun) or _starts_another(piece, recorder):
            if recorder.line:
                yield recorder.capture(host)
            recorder = Recorder(source)
        if asks:
            yield read_request(piece.value, source, piece.line, host, path)
        elif piece.kind == "url":
            with suppress(ValueError):
                url = urlsplit(piece.text if "://" in piece.text else f"//{piece.text}")
                host, path = url.netloc.rpartition("@")[2].lower() or None, url.path
        else:
            _record(piece, recorder)
    if recorder.line:
        yield recorder.capture(host)


def _all_unpacked(pieces: Iterable[Piece]) -> Iterator[Piece]:
    for piece in pieces:
        if piece.kind == "value":
            yield from _unpacked(piece)
        else:
            yield piece


def _unpacked(piece: Piece) -> Iterator[Piece]:
    """Lists of chunks or messages, and the records in which logs keep a request or a response."""
    value = piece.value
    inner: list[Any] = []
    if isinstance(value, list):
        is_history = any(isinstance(item, dict) and item.get("role") in ("user", "tool") for item in value)
        inner = [{"messages": value}] if is_history else value
    elif isinstance(value, dict) and not kind_of(value) and not is_request(value):
        inner = [value[key] for key in ("request", "json_data", "body", "response") if key in value]
    elif isinstance(value, dict):
        yield piece
    for item in inner:
        yield from _unpacked(piece._replace(text=json_text(item), value=item))


def _starts_another(piece: Piece, recorder: Recorder) -> bool:
    if piece.kind in ("url", "status"):  # `100 Continue` and a proxy's 200 come before the real status
        return bool(recorder.chunks) or (recorder.status or 0) >= 300
    return piece.kind in ("frame", "value") and recorder.is_over_before(piece.value)


def _record(piece: Piece, recorder: Recorder) -> None:
    recorder.line = recorder.line or piece.line
    chunk = Chunk(piece.line, piece.text)
    # Ollama's frames are bare lines, so a broken one among them is the server's.
    is_ollama_frame = piece.kind == "unreadable" and recorder.protocol == "ollama" and "\n" not in piece.text
    if piece.kind in ("frame", "value"):
        recorder.event(chunk, piece.value, framed=piece.kind == "frame")
    elif piece.kind == "status":
        recorder.status = int(piece.text)
    elif piece.kind == "remark":
        recorder.remarks.append(chunk)
    elif piece.kind == "done":
        recorder.done(chunk)
    elif piece.kind == "corrupt" or is_ollama_frame:
        recorder.broken_frame(chunk, piece.value)
    else:
        recorder.damaged_paste(f"paste-{piece.kind}", chunk, piece.value)
