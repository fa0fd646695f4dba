"""A server's response in any protocol, read as events with their times."""

import json
import time
from dataclasses import dataclass

import httpx

from workbench.text import utf8
from workbench.trace import Delta, Json
from workbench.wire.events import events, read_event
from workbench.wire.protocols import PATHS, reader_for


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
    read, timed = reader_for(api), []
    start = time.perf_counter()
    with http.stream("POST", PATHS[api], content=encoded(body)) as response:
        for data in events(response.iter_bytes()):
            seconds = time.perf_counter() - start
            timed.append(Event(data, read_event(data, read, response.status_code), seconds))
    return Reply(response.status_code, timed)


def encoded(body: Json) -> bytes:
    return utf8(json.dumps(body, ensure_ascii=False))


def logprobs(chunk: Json) -> list[Json]:
    """Those of a chunk or a response, in Chat Completions or Ollama's own protocol."""
    if chunk.get("choices"):
        return (chunk["choices"][0].get("logprobs") or {}).get("content") or []
    return chunk.get("logprobs") or []
