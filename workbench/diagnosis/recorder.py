"""Builds a capture from a response's events, whether they come from a paste or from a server."""

import re
from contextlib import suppress
from dataclasses import replace
from typing import Any

from workbench.diagnosis.capture import Capture, Chunk
from workbench.diagnosis.fragments import join_surrogates
from workbench.diagnosis.symptoms import Symptom
from workbench.judge.compare import brief
from workbench.trace import NONSTREAM, Delta, Json, Step, Trace
from workbench.wire.chat import error_text, first_choice, is_whole, read_chunk, text_of
from workbench.wire.protocols import Reader, protocol_of, reader_for
from workbench.wire.responses import Contradiction

_WRONG_SHAPE = (AttributeError, TypeError, KeyError, IndexError, ValueError)
_STATUS_IN_WORDS = re.compile(r"(?i)(?:error|status)(?: code)?:? ([45]\d\d)\b")
_NOTHING = Delta()


def kind_of(event: object) -> str | None:
    """A protocol, `error`, or what people cut out of a chat completion: a `choice`, or an `excerpt` of one."""
    if not isinstance(event, dict):
        return None
    if protocol := protocol_of(event):
        return protocol
    if event.get("error") or "error" in (event.get("type"), event.get("object")):
        return "error"
    if "finish_reason" in event and event.keys() & {"delta", "message"}:
        return "choice"
    if "tool_calls" in event or event.get("role") == "assistant":
        return "excerpt"
    return None


class Recorder:
    def __init__(self, source: str, line: int = 0) -> None:
        self.source, self.line = source, line
        self.protocol: str | None = None
        self.status: int | None = None
        self.chunks: list[Chunk] = []
        self.remarks: list[Chunk] = []
        self.symptoms: list[Symptom] = []
        self.has_gaps = False
        self.finished = False  # a finish reason came
        self._read: Reader = read_chunk
        self._steps: list[Step] = []
        self._tokens: list[bytes] = []
        self._token_count: int | None = None
        self._names: dict[str, str] = {}  # the response's id, model and provider
        self._streamed = self._closed = False
        self._last_broken_frame: Symptom | None = None

    @property
    def begun(self) -> bool:
        return bool(self.chunks or self.status)

    def is_over_before(self, event: Any) -> bool:
        """Whether the event belongs to another response."""
        if not self.protocol:
            return False
        kind = kind_of(event)
        if kind in (None, "error"):
            return False
        if self._closed or not self._streamed or event.get("type") in ("message_start", "response.created"):
            return True
        has_new_id = bool(event.get("choices")) and event.get("id") != self._names.get("id")
        return self.finished and (kind == "ollama" or has_new_id)

    def event(self, chunk: Chunk, event: Any, framed: bool) -> None:
        kind, delta = kind_of(event), None
        self._streamed |= framed
        try:
            if kind == "error":
                delta = Delta(error=error_text(event.get("error") or event))
            elif kind:
                delta = self._checked(self._delta(kind, event))
            if isinstance(event, dict):
                self._note(event)
        except Contradiction as error:
            self._corrupt(chunk, str(error))
        except _WRONG_SHAPE:
            self._corrupt(chunk, "a field has the wrong type")
        if delta and delta.finish_reason:
            self.finished = True
        self._step(chunk, delta)

    def done(self, chunk: Chunk) -> None:
        self._closed = True
        self._steps.append(Step(len(self._steps)))
        self.chunks.append(chunk)

    def broken_frame(self, chunk: Chunk, cause: str) -> None:
        self._last_broken_frame = self._corrupt(chunk, cause)
        self._streamed = True
        self._step(chunk, None)

    def stray_frame(self, chunk: Chunk) -> None:
        self._corrupt(chunk, "it comes after the end")
        self._step(chunk, None)

    def damaged_paste(self, code: str, chunk: Chunk, cause: str) -> None:
        is_frame = chunk.text.startswith("{") and bool(self.chunks)
        at = len(self._steps) if is_frame else f"{self.source}:{chunk.line}"
        self.symptoms.append(Symptom(code, at, f"The paste is not as it was sent: {cause}"))
        self.has_gaps |= code != "paste-wrapped"
        if is_frame:
            self._streamed = True
            self._step(chunk, None)

    def _corrupt(self, chunk: Chunk, cause: str) -> Symptom:
        seen = f"A frame cannot be read, as {cause}: {brief(chunk.text)}"
        self.symptoms.append(Symptom("frame-corrupt", len(self._steps), seen))
        self.has_gaps = True
        return self.symptoms[-1]

    def _step(self, chunk: Chunk, delta: Delta | None) -> None:
        deltas = () if delta is None or delta == _NOTHING else (delta,)
        self._steps.append(Step(len(self._steps) + 1, deltas))
        self.chunks.append(chunk)

    def _delta(self, kind: str, event: Json) -> Delta | None:
        if kind == "excerpt":
            is_delta = self._streamed or all("index" in call for call in event.get("tool_calls") or ())
            event = {"choices": [{"delta" if is_delta else "message": event}]}
        elif kind == "choice":
            kind, event = "chat", {"choices": [event]}
        if not self.protocol:
            self.protocol, self._read = kind, reader_for(kind)
        if "choices" in event:
            self._streamed |= not is_whole(first_choice(event))
        else:
            self._streamed |= event.get("done") is False or event.get("type", "message") != "message"
        self._closed = event.get("type") in ("message_stop", "response.completed")
        return self._read(event)

    def _checked(self, delta: Delta | None) -> Delta | None:
        """Raises `TypeError` if a field is not of the type that the checks count on."""
        if delta is None:
            return None
        if any(isinstance(call.arguments, dict) for call in delta.calls):
            seen = "`arguments` is a JSON object, where clients expect a string that holds one"
            self.symptoms.append(Symptom("arguments-not-string", len(self._steps), seen))
            calls = tuple(replace(call, arguments=text_of(call.arguments)) for call in delta.calls)
            delta = replace(delta, calls=calls)
        texts: list[Any] = [delta.content, delta.reasoning, delta.finish_reason]
        for call in delta.calls:
            texts += [call.id, call.name, call.arguments]
            if call.index is not None and type(call.index) is not int:
                raise TypeError
        for text in texts:
            if text is not None and type(text) is not str:
                raise TypeError
        return delta

    def _note(self, event: Json) -> None:
        """Keep what an event tells besides its delta."""
        head = event
        if event.get("type") == "message_start":
            head = event["message"]
        elif "type" in event:
            head = event.get("response", event)
        for key in ("id", "model", "provider", "system_fingerprint"):
            if head.get(key) and isinstance(head[key], str):
                self._names[key] = head[key]
        count = event.get("eval_count") or (event.get("usage") or {}).get("completion_tokens")
        if isinstance(count, int):
            self._token_count = count
        with suppress(*_WRONG_SHAPE):  # logprobs come in many shapes, and none spoils a call
            logprobs = event.get("logprobs") or (first_choice(event).get("logprobs") or {}).get("content")
            for token in logprobs or ():
                self._tokens.append(bytes(list(token["bytes"])) if token.get("bytes") else token["token"].encode())

    def _provider(self, host: str | None) -> str | None:
        names = [name for name in (self._names.get("provider"), host) if name]
        if names:
            return " via ".join(names)
        if self.protocol == "ollama" or self._names.get("system_fingerprint") == "fp_ollama":
            return "ollama"
        return None

    def capture(self, host: str | None) -> Capture:
        symptoms, status = self.symptoms, self.status
        is_cut = not self.finished and not self._closed and self.protocol != "excerpt"
        if is_cut and self._last_broken_frame and self._last_broken_frame.at == len(self._steps) - 1:
            # The stream broke off inside this frame, which is one fault and not two.
            symptoms = [symptom for symptom in symptoms if symptom is not self._last_broken_frame]
        if not status and not self.protocol:
            told = _STATUS_IN_WORDS.search("\n".join(remark.text for remark in self.remarks))
            status = int(told[1]) if told else None
        return Capture(
            source=self.source,
            line=self.line,
            protocol=self.protocol,
            trace=Trace("capture" if self._streamed else NONSTREAM, join_surrogates(self._steps)),
            chunks=tuple(self.chunks),
            streamed=self._streamed,
            closed=self._closed,
            status=status,
            provider=self._provider(host),
            model=self._names.get("model"),
            symptoms=tuple(symptoms),
            has_gaps=self.has_gaps,
            remarks=tuple(self.remarks),
            tokens=tuple(self._tokens),
            token_count=self._token_count,
        )
