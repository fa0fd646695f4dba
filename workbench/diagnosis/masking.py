"""What a diagnosis shows, with its keys masked. It runs after the judging, which sees everything as it was sent."""

from collections.abc import Sequence
from dataclasses import replace

from workbench.diagnosis.capture import Capture, CapturedChunk
from workbench.diagnosis.raw_output import RawOutput
from workbench.diagnosis.stream_masking import StreamMasker
from workbench.diagnosis.symptoms import Symptom
from workbench.redact import Redactor
from workbench.trace import Trace
from workbench.wire.request import Request

_BATCH = 2000  # chunks that are masked as one text: far faster than each alone, and with no copy of them all
WITHHELD = "(withheld: it holds part of a key)"


class CaptureRedactor(Redactor):
    """Those `found` have learned from the captures' text. Keys that are split over chunks are found here."""

    def __init__(self, captures: Sequence[Capture], *found: Redactor) -> None:
        super().__init__()
        for other in found:
            self.take_over(other)
        self.learn([request.body for request in {capture.request for capture in captures} if request])
        for capture in captures:
            self.learn([_spelled_by_logprobs(capture), *(trace.parse for trace in _traces(capture))])
        self._captures: dict[Capture, Capture] = {}
        self._requests: dict[Request | None, Request | None] = {}

    def symptom(self, symptom: Symptom) -> Symptom:
        capture = self.capture(symptom.capture) if symptom.capture else None
        return replace(symptom, at=self.message(symptom.at), seen=self.message(symptom.seen), capture=capture)

    def raw_output(self, raw: RawOutput) -> RawOutput:
        text, model, tools = self.value((raw.text, raw.model, raw.tools))
        return replace(raw, text=text, model=model, tools=tools, capture=self.capture(raw.capture))

    def capture(self, capture: Capture) -> Capture:
        if not self.found:
            return capture
        if capture not in self._captures:
            self._captures[capture] = self._masked(capture)
        return self._captures[capture]

    def _request(self, request: Request | None) -> Request | None:
        if request not in self._requests:
            self._requests[request] = self.value(request)
        return self._requests[request]

    def _masked(self, capture: Capture) -> Capture:
        tokens = self.pieces([token.decode("latin-1") for token in capture.envelope.tokens])
        envelope = replace(self.value(capture.envelope), tokens=[token.encode("latin-1") for token in tokens])
        parses = [trace.parse for trace in _traces(capture)]
        is_split = self.value(parses) is not parses or envelope.tokens != capture.envelope.tokens
        trace = self.trace(capture.trace)
        texts = self._joined_and_masked(capture, trace) if is_split else [chunk.text for chunk in capture.chunks]
        chunks: list[CapturedChunk] = []
        for start in range(0, len(texts), _BATCH):
            masked = self.each(texts[start : start + _BATCH])
            for chunk, text in zip(capture.chunks[start : start + _BATCH], masked, strict=True):
                chunks.append(chunk if text is chunk.text else CapturedChunk(chunk.line, text))
        source, provider, model, remarks = self.value(
            (capture.source, capture.provider, capture.model, capture.remarks)
        )
        return replace(
            capture,
            source=source,
            provider=provider,
            model=model,
            remarks=remarks,
            trace=trace,
            chunks=tuple(chunks),
            envelope=envelope,
            other_choices=(),
            flaws=(),  # the diagnosis lists them
            request=self._request(capture.request),
            next_request=self._request(capture.next_request),
        )

    def _joined_and_masked(self, capture: Capture, masked: Trace) -> list[str]:
        """A chunk that is not JSON, such as an SDK's printed object, is left out if it may hold a piece of a key."""
        masker = StreamMasker(self)
        events = [masker.add(chunk.text) for chunk in capture.chunks]
        masker.end()
        texts = []
        for event, before, after in zip(events, capture.trace.steps, masked.steps, strict=True):
            may_hold_a_piece = before != after or bool(capture.other_choices) or "logprobs" in event.text
            texts.append(WITHHELD if may_hold_a_piece and not event.is_json else event.masked)
        return texts


def _traces(capture: Capture) -> tuple[Trace, ...]:
    return capture.trace, *capture.other_choices


def _spelled_by_logprobs(capture: Capture) -> str:
    return b"".join(capture.envelope.tokens).decode("latin-1")
