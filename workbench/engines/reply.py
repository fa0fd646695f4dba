"""A server's response in any protocol, read as events with their times."""

import json
import time
from collections.abc import Iterator
from dataclasses import dataclass

import httpx
from httpx_sse import EventSource

from workbench.trace import Delta, Json
from workbench.wire.chat import error_text
from workbench.wire.protocols import PATHS, Reader, reader_for
from workbench.wire.responses import Contradiction


@dataclass(frozen=True)
class Event:
    data: Json
    delta: Delta | None
    seconds: float  # since the request


@dataclass(frozen=True)
class Reply:
    status: int
    events: list[Event]  # one, for a response that is not streamed

    @property
    def last(self) -> Event:
        return self.events[-1]

    @property
    def deltas(self) -> list[Delta]:
        return [event.delta for event in self.events if event.delta]

    @property
    def error(self) -> str | None:
        return next((delta.error for delta in self.deltas if delta.error), None)

    @property
    def finish_reason(self) -> str | None:
        return next((delta.finish_reason for delta in self.deltas if delta.finish_reason), None)


def ask(http: httpx.Client, api: str, body: Json) -> Reply:
    read, events = reader_for(api), []
    start = time.perf_counter()
    with http.stream("POST", PATHS[api], content=encoded(body)) as response:
        for data in _objects(response):
            seconds = time.perf_counter() - start
            events.append(Event(data, read_event(data, read, response.status_code), seconds))
    return Reply(response.status_code, events)


def encoded(body: Json) -> bytes:
    """In ASCII, since a client's JSON may hold half a surrogate pair, which UTF-8 cannot."""
    return json.dumps(body).encode()


def read_event(data: Json, read: Reader, status: int = 200) -> Delta | None:
    if error := error_in(data, status):
        return Delta(error=error)
    try:
        return read(data)
    except Contradiction as contradiction:  # the server's fault, which must not pass for ours
        return Delta(error=f"Contradiction: {contradiction}")


def error_in(data: Json, status: int = 200) -> str | None:
    if data.get("error"):
        return error_text(data["error"])
    if data.get("type") == "response.failed":
        return error_in(data["response"])
    if "detail" in data:  # FastAPI's own
        return f"error: {data['detail']}"
    is_bare = "code" in data and "message" in data  # as llama-server's Messages endpoint sends it
    if status >= 400 or is_bare or "error" in (data.get("object"), data.get("type")):
        return error_text(data)
    return None


def _objects(response: httpx.Response) -> Iterator[Json]:
    kind = response.headers.get("content-type", "")
    if response.is_success and "event-stream" in kind:
        for event in EventSource(response).iter_sse():
            if event.data not in ("", "[DONE]"):
                yield event.json()
    elif "ndjson" in kind:
        rest = b""  # `iter_lines` would also split at U+0085, which JSON may hold
        for data in response.iter_bytes():
            *lines, rest = (rest + data).split(b"\n")
            yield from map(json.loads, lines)
    else:
        yield json.loads(response.read())
