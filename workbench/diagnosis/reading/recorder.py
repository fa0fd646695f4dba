"""Builds a capture from a response's events, whether they come from a paste or from a server."""

from dataclasses import replace
from typing import Any

from workbench.diagnosis.capture import Capture, CapturedChunk, Flaw, Remark
from workbench.fragments import join_surrogates
from workbench.text import brief
from workbench.trace import NONSTREAM, Delta, Json, Step, Trace
from workbench.wire.chat import read_chunk, says_something, text_of
from workbench.wire.envelope import Contradiction, ResponseEnvelope
from workbench.wire.events import error_in
from workbench.wire.protocols import PROTOCOLS, protocol_of

_WRONG_SHAPE = (AttributeError, TypeError, KeyError, IndexError, ValueError)
_MOST_CHOICES = 8
_MOST_QUOTED = 500  # corrupt frames: only the first few are ever shown, and a capture may have a million


def kind_of(event: object) -> str | None:
    """A protocol, `error`, or what people cut out of a chat completion: a `choice`, or an `excerpt` of one."""
    if not isinstance(event, dict):
        return None
    if protocol := protocol_of(event):
        return protocol
    if error_in(event):
        return "error"
    if "finish_reason" in event and event.keys() & {"delta", "message"}:
        return "choice"
    if "tool_calls" in event or (event.get("role") == "assistant" and "content" in event):
        return "excerpt"
    return None


class Recorder:
    def __init__(self, source: str, line: int = 0) -> None:
        self.source, self.line = source, line
        self.protocol: str | None = None
        self.status: int | None = None
        self.chunks: list[CapturedChunk] = []
        self.remarks: list[Remark] = []
        self.flaws: list[Flaw] = []
        self.has_gaps = False
        self.finished = False  # a finish reason came
        self._wire = PROTOCOLS["chat"]
        self._read = self._wire.new_reader()
        self._steps: list[Step] = []
        self._envelope = ResponseEnvelope()
        self._other_choices: dict[Any, dict[int, Delta]] = {}  # the deltas of each, by step
        self._may_hold_surrogates = False
        self._last_broken_frame: Flaw | None = None

    @property
    def begun(self) -> bool:
        return bool(self.chunks or self.status)

    def is_over_before(self, event: Any) -> bool:
        """Whether the event belongs to another response."""
        envelope = self._envelope
        if self.protocol == "chat" and envelope.streamed and not (self.finished or envelope.closed):
            return False
        kind = kind_of(event) if self.protocol else None
        if kind is None:
            return False
        if envelope.closed or not envelope.streamed:
            return True
        if event.get("type") in ("message_start", "message-start", "response.created") or "messageStart" in event:
            return True
        if not self.finished or kind == "error":
            return False
        has_new_id = bool(event.get("choices")) and event.get("id") != envelope.id
        return has_new_id or kind == "ollama" or bool(event.get("candidates"))

    def event(self, chunk: CapturedChunk, event: Any, framed: bool) -> None:
        kind, delta = kind_of(event), None
        self._envelope.streamed |= framed
        self._may_hold_surrogates |= "\\u" in chunk.text or not chunk.text.isascii()
        try:
            if kind == "error":
                delta = Delta(error=error_in(event))
            elif kind:
                delta = self._checked(self._delta(kind, event))
            elif self.protocol == "chat" and isinstance(event, dict):
                self._wire.note(event, self._envelope)  # some servers send the usage on its own
        except Contradiction as error:
            self._corrupt(chunk, str(error))
        except _WRONG_SHAPE:
            self._corrupt(chunk, "a field has the wrong type")
        if delta and delta.finish_reason:
            self.finished = True
        self._step(chunk, delta)

    def done(self, chunk: CapturedChunk) -> None:
        self._envelope.closed = True
        self._steps.append(Step(len(self._steps)))
        self.chunks.append(chunk)

    def broken_frame(self, chunk: CapturedChunk, cause: str) -> None:
        self._last_broken_frame = self._corrupt(chunk, cause)
        self._envelope.streamed = True
        self._step(chunk, None)

    def stray_frame(self, chunk: CapturedChunk) -> None:
        self._corrupt(chunk, "it comes after the end")
        self._step(chunk, None)

    def damaged_paste(self, code: str, chunk: CapturedChunk, cause: str) -> None:
        is_frame = chunk.text.startswith("{") and bool(self.chunks)
        at = len(self._steps) if is_frame else f"{self.source}:{chunk.line}"
        self.flaws.append(Flaw(code, at, f"The paste is not as it was sent: {cause}"))
        self.has_gaps |= code != "paste-wrapped"
        if is_frame:
            self._envelope.streamed = True
            self._step(chunk, None)

    def stopped(self, cause: str) -> None:
        """The capture ends early for a reason that is not the server's."""
        if self.finished:
            return
        if self._last_broken_frame and self._last_broken_frame.at == len(self._steps) - 1:
            self.flaws.remove(self._last_broken_frame)
        self.flaws.append(Flaw("capture-stopped", None, f"The capture ends before the answer did, as {cause}"))
        self.has_gaps = True

    def _corrupt(self, chunk: CapturedChunk, cause: str) -> Flaw:
        quoted = brief(chunk.text) if len(self.flaws) < _MOST_QUOTED else "…"
        self.flaws.append(Flaw("frame-corrupt", len(self._steps), f"A frame cannot be read, as {cause}: {quoted}"))
        self.has_gaps = True
        return self.flaws[-1]

    def _step(self, chunk: CapturedChunk, delta: Delta | None) -> None:
        deltas = (delta,) if delta and says_something(delta) else ()
        self._steps.append(Step(len(self._steps) + 1, deltas))
        self.chunks.append(chunk)

    def _delta(self, kind: str, event: Json) -> Delta | None:
        if kind == "excerpt":
            event = self._as_completion(event)
        elif kind == "choice":
            kind, event = "chat", {"choices": [event]}
        if not self.protocol:
            self.protocol, self._wire = kind, PROTOCOLS.get(kind, self._wire)
            self._read = self._wire.new_reader()
        self._wire.note(event, self._envelope)
        self._keep_other_choices(event)
        return self._read(event)

    def _as_completion(self, message: Json) -> Json:
        calls = message.get("tool_calls") or ()
        is_delta = self._envelope.streamed or all("index" in call for call in calls)
        return {"choices": [{"delta" if is_delta else "message": message}]}

    def _keep_other_choices(self, event: Json) -> None:
        if self.protocol == "gemini" and len(event.get("candidates") or ()) > 1:
            self._envelope.unread = "every candidate but the first"
        for choice in event.get("choices") or ():
            index = choice.get("index")
            if index in (0, "0", None):
                continue
            if index not in self._other_choices and len(self._other_choices) + 1 >= _MOST_CHOICES:
                self._envelope.unread = f"every choice past the first {_MOST_CHOICES}"
            elif delta := self._checked(read_chunk({"choices": [choice | {"index": 0}]})):
                self._other_choices.setdefault(index, {})[len(self._steps)] = delta

    def _checked(self, delta: Delta | None) -> Delta | None:
        """Raises `TypeError` if a field is not of the type that the checks count on."""
        if delta is None:
            return None
        texts: list[Any] = [delta.content, delta.reasoning, delta.finish_reason]
        for call in delta.calls:
            if isinstance(call.arguments, dict):
                return self._checked(self._with_arguments_as_text(delta))
            texts += [call.id, call.name, call.arguments]
            if call.index is not None and type(call.index) is not int:
                raise TypeError
        for text in texts:
            if text is not None and type(text) is not str:
                raise TypeError
        return delta

    def _with_arguments_as_text(self, delta: Delta) -> Delta:
        if self.protocol != "excerpt":  # which may be from Ollama, where that is right
            seen = "`arguments` is a JSON object, where clients expect a string that holds one"
            self.flaws.append(Flaw("arguments-not-string", len(self._steps), seen))
        return replace(delta, calls=tuple(replace(call, arguments=text_of(call.arguments)) for call in delta.calls))

    def _trace(self, steps: list[Step]) -> Trace:
        joined = join_surrogates(steps) if self._may_hold_surrogates else tuple(steps)
        return Trace("capture" if self._envelope.streamed else NONSTREAM, joined)

    def _other_trace(self, deltas: dict[int, Delta]) -> Trace:
        return self._trace([Step(step.fed, (deltas[n],) if n in deltas else ()) for n, step in enumerate(self._steps)])

    def capture(self, host: str | None) -> Capture:
        envelope, flaws = self._envelope, self.flaws
        is_cut = not self.finished and not envelope.closed and self.protocol != "excerpt"
        if is_cut and self._last_broken_frame and self._last_broken_frame.at == len(self._steps) - 1:
            # The stream broke off inside this frame, which is one fault and not two.
            flaws = [flaw for flaw in flaws if flaw is not self._last_broken_frame]
        providers = [name for name in (envelope.provider, host) if name]
        if host and envelope.provider == "ollama":  # which is then the server itself, and not behind an aggregator
            providers = [host]
        return Capture(
            source=self.source,
            line=self.line or self.remarks[0].line,
            protocol=self.protocol,
            trace=self._trace(self._steps),
            chunks=tuple(self.chunks),
            envelope=envelope,
            other_choices=tuple(map(self._other_trace, self._other_choices.values())),
            streamed=envelope.streamed,
            status=self.status,
            provider=" via ".join(providers) or None,
            model=envelope.model,
            flaws=tuple(flaws),
            has_gaps=self.has_gaps,
            remarks=tuple(self.remarks),
        )
