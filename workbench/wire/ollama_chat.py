"""Ollama's own `/api/chat`: one JSON object a line, with each call whole."""

from itertools import count

from workbench.trace import CallDelta, Delta, Json
from workbench.wire.chat import json_text, read_message
from workbench.wire.envelope import ResponseEnvelope


def recognises(chunk: Json) -> bool:
    return "done" in chunk and "message" in chunk


class OllamaReader:
    def __init__(self) -> None:
        self._indexes = count()  # its clients append calls, whatever index they carry

    def __call__(self, chunk: Json) -> Delta:
        message = chunk.get("message") or {}
        said = read_message(message)
        calls = [CallDelta(next(self._indexes), call.id, call.name, json_text(call.arguments)) for call in said.calls]
        finish = (chunk.get("done_reason") or "stop") if chunk.get("done") else None
        return Delta(said.content, message.get("thinking") or "", tuple(calls), finish)


def note(chunk: Json, envelope: ResponseEnvelope) -> None:
    envelope.name(model=chunk.get("model"), provider="ollama")
    envelope.streamed |= chunk["done"] is False
    envelope.opened = True
    envelope.count(chunk.get("eval_count"))
    envelope.keep_logprobs(chunk.get("logprobs"))
