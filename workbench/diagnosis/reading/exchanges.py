"""Sorts the pieces of a paste into requests and responses."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from urllib.parse import urlsplit

from workbench.diagnosis.capture import Capture, CapturedChunk, Remark
from workbench.diagnosis.reading.errors import ERROR_LINE
from workbench.diagnosis.reading.pieces import PastePiece
from workbench.diagnosis.reading.recorder import Recorder, kind_of
from workbench.diagnosis.reading.records import unpacked
from workbench.wire.request import Request, is_request, read_request

_TRAFFIC_FIELD = re.compile(
    r"""\b(?:choices|candidates|messages|contents|delta|tool_calls|done_reason|stop_reason)["']? ?[:=]"""
)


def read_exchanges(pieces: Iterable[PastePiece], source: str) -> Iterator[Request | Capture]:
    host, path = None, ""
    recorder = Recorder(source)
    for piece in _with_remarks_joined(unpacked(pieces, source)):
        asks = piece.kind == "value" and is_request(piece.value) and not kind_of(piece.value)
        if (asks and recorder.begun) or _starts_another(piece, recorder):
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
    if recorder.line or recorder.remarks:
        yield recorder.capture(host)


def _with_remarks_joined(pieces: Iterable[PastePiece]) -> Iterator[PastePiece]:
    """One error may be spread over text, values that we do not know, and values that cannot be read."""
    parts: list[str] = []
    first = last = 0  # the lines of the remark so far
    for piece in pieces:
        is_damage = piece.kind in ("shortened", "unreadable", "wrapped")
        if piece.kind == "remark" or (is_damage and piece.text.startswith(("{", "[")) and not _is_traffic(piece.text)):
            if not parts:
                first = last = piece.line
            parts += ["\n" * (piece.line - last), piece.text]
            last = max(last, piece.line) + piece.text.count("\n")
        elif parts and not is_damage:
            text = "".join(parts)
            is_log_prefix = first == piece.line and piece.kind in ("frame", "value")
            if not is_log_prefix or kind_of(piece.value) == "error" or ERROR_LINE.search(text):
                yield PastePiece("remark", first, text)
            parts = []
        if piece.kind != "remark":
            yield piece
    if parts:
        yield PastePiece("remark", first, "".join(parts))


def _is_traffic(text: str) -> bool:
    """Whether a damaged value was a request or a response, whose own words must not be taken for an error's."""
    return bool(_TRAFFIC_FIELD.search(text, 0, 2000)) and not ERROR_LINE.search(text, 0, 200)


def _starts_another(piece: PastePiece, recorder: Recorder) -> bool:
    if piece.kind in ("url", "status"):  # `100 Continue` and a proxy's 200 come before the real status
        return bool(recorder.chunks) or (recorder.status or 0) >= 300
    return piece.kind in ("frame", "value") and recorder.is_over_before(piece.value)


def _record(piece: PastePiece, recorder: Recorder) -> None:
    chunk = CapturedChunk(piece.line, piece.text)
    if piece.kind == "remark":
        recorder.remarks.append(Remark(recorder.source, piece.line, piece.text))
        return
    recorder.line = recorder.line or piece.line
    if piece.kind in ("frame", "value"):
        recorder.event(chunk, piece.value, framed=piece.kind == "frame")
    elif piece.kind == "status":
        recorder.status = int(piece.text)
    elif piece.kind == "done":
        recorder.done(chunk)
    elif piece.kind == "stopped":
        recorder.stopped(piece.text)
    elif piece.kind == "corrupt" or _is_ollama_frame(piece, recorder):
        recorder.broken_frame(chunk, piece.value)
    else:
        recorder.damaged_paste(f"paste-{piece.kind}", chunk, piece.value)


def _is_ollama_frame(piece: PastePiece, recorder: Recorder) -> bool:
    """Ollama's frames are bare lines, so a broken one among them is the server's."""
    return piece.kind == "unreadable" and recorder.protocol == "ollama" and "\n" not in piece.text
