"""From the bytes of a response to its events, and from an event to the error that it tells of."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

import httpx
from httpx_sse import EventSource

from workbench.text import NOT_JSON, json_value
from workbench.trace import Delta, Json
from workbench.wire.chat import error_text
from workbench.wire.envelope import Contradiction
from workbench.wire.protocols import Reader

DONE = "[DONE]"
_BARE_LINE = re.compile(rb"^(?:error: ?)?(\{.*)", re.MULTILINE)


class EventFrame(NamedTuple):
    """The text of one event."""

    text: str
    is_sse: bool


def frames(chunks: Iterable[bytes]) -> Iterator[EventFrame]:
    """Each as soon as it is whole: of SSE, JSON lines or one value. Servers mislabel these, so the text decides."""
    chunks, head = iter(chunks), bytearray()
    for chunk in chunks:
        added = chunk if head else chunk.lstrip()
        head += added
        if b"\n" in added:
            break
    body = chain([bytes(head)], chunks)
    first_line = head.partition(b"\n")[0].decode(errors="replace")
    if head.startswith(b"{") and b"\n" in head and json_value(first_line) is not NOT_JSON:
        yield from (EventFrame(_text(line), False) for line in _lines(body) if line.strip())
    elif head.startswith((b"{", b"[")):
        yield EventFrame(_text(b"".join(body)), False)
    else:
        yield from _sse_frames(body)


def _text(data: bytes) -> str:
    return data.decode(errors="replace").strip()


def _lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Split at line feeds alone. httpx would also split at U+0085, which JSON may hold."""
    unfinished: list[bytes] = []
    for chunk in chunks:
        *ended, rest = chunk.split(b"\n")
        for end in ended:
            yield b"".join([*unfinished, end])
            unfinished.clear()
        unfinished.append(rest)
    yield b"".join(unfinished)


def _sse_frames(chunks: Iterable[bytes]) -> Iterator[EventFrame]:
    bare: list[bytes] = []  # some servers break a stream with an error that is in no frame

    def watched() -> Iterator[bytes]:
        unfinished = b""
        for chunk in chain(chunks, [b"\n\n"]):  # which ends a last frame that the server left open
            lines, _, unfinished = (unfinished + chunk).rpartition(b"\n")
            bare.extend(_BARE_LINE.findall(lines))
            yield chunk

    response = httpx.Response(200, headers={"Content-Type": "text/event-stream"}, content=watched())
    for event in EventSource(response).iter_sse():
        if text := event.data.strip():
            yield EventFrame(text, True)
    yield from (EventFrame(_text(line), False) for line in bare)


def events(chunks: Iterable[bytes]) -> Iterator[Json]:
    """Those of an engine's own response. Raises `ValueError` for one that is not JSON."""
    return (json.loads(frame.text) for frame in frames(chunks) if frame.text != DONE)


def read_event(event: Json, read: Reader, status: int = 200) -> Delta | None:
    if error := error_in(event, status):
        return Delta(error=error)
    try:
        return read(event)
    except Contradiction as contradiction:  # the server's fault, which must not pass for ours
        return Delta(error=f"Contradiction: {contradiction}")


def error_in(event: Json, status: int = 200) -> str | None:
    if event.get("error"):
        return error_text(event["error"])
    if event.get("type") == "response.failed":
        return error_in(event["response"])
    if event.get("detail"):  # FastAPI's own
        return f"error: {event['detail']}"
    code = event.get("code")
    is_bare = isinstance(code, int) and code >= 400 and "message" in event  # from llama-server's Messages endpoint
    is_bedrocks = len(event) == 1 and next(iter(event)).endswith("Exception")
    if status >= 400 or is_bare or is_bedrocks or "error" in (event.get("object"), event.get("type")):
        return error_text(event)
    return None
