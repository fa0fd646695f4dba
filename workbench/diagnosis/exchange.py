"""A live exchange with a server: read into a capture, and saved with its keys masked."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import httpx

from workbench.diagnosis.capture import Capture, CapturedChunk, Flaw, Remark
from workbench.diagnosis.reading.literals import MAX_NESTING, is_too_deep
from workbench.diagnosis.reading.pieces import STOPPED
from workbench.diagnosis.reading.recorder import Recorder
from workbench.diagnosis.stream_masking import masked_body
from workbench.errors import InputError
from workbench.files import write_atomically
from workbench.redact import Redactor
from workbench.text import brief, utf8
from workbench.trace import Json
from workbench.wire.chat import json_text
from workbench.wire.events import DONE, frames
from workbench.wire.request import Request, read_request

_REQUEST_LINE, _STATUS_LINE, _BODY_LINE = 3, 5, 7  # in a saved exchange


@dataclass(frozen=True, repr=False)
class Exchange:
    """One request and its answer, byte for byte. Nothing in it is masked."""

    url: str
    request: Json
    status: int | None  # None if no answer came
    body: bytes = b""
    failure: httpx.HTTPError | None = None  # that ended the answer early
    retry_after: str | None = None  # the header
    keys: tuple[str, ...] = ()  # that went with the request, and that a server may echo
    stopped: str | None = None  # why it ended early through no fault of the server, as in "the client hung up"

    def __repr__(self) -> str:
        return f"Exchange(status {self.status}, {len(self.body)} bytes)"

    def redactor(self) -> Redactor:
        """It knows the keys that were sent, and those that the text gives away. Pass it to `diagnose`."""
        return Redactor(self.url, self.request, self.body.decode(errors="replace"), keys=self.keys)

    def capture(self, source: str) -> Capture:
        """`source` names it in symptoms. Their lines are those of the file that `save` writes."""
        url = httpx.URL(self.url)
        request = read_request(self.request, source, _REQUEST_LINE, url.netloc.decode(), url.path)
        recorder = Recorder(source, _STATUS_LINE)
        recorder.status = self.status
        _record_body(recorder, self.body)
        if self.stopped:
            recorder.stopped(self.stopped)
        return _finished(recorder, request, self.failure)

    def save(self, path: Path) -> None:
        """Write it as a file that `doctor` reads."""
        redactor = self.redactor()
        known = len(redactor.keys)
        body = masked_body(self.body, redactor)
        if len(redactor.keys) > known:  # a key that was split over events may stand earlier too
            body = masked_body(self.body, redactor)
        write_atomically(path, self.request_text(redactor) + self.status_text() + body + self.ending_text(redactor))

    def request_text(self, redactor: Redactor) -> str:
        return f"POST {redactor.text(self.url)}\n\n{json.dumps(redactor.value(self.request))}\n\n"

    def status_text(self) -> str:
        return f"HTTP/1.1 {self.status}\n\n" if self.status else "\n\n"

    def ending_text(self, redactor: Redactor) -> str:
        text = "\n"
        if self.failure:
            text += f"\nError: connection failed: {type(self.failure).__name__}: {self.failure}\n"
        if self.stopped:
            text += f"\n{STOPPED}{self.stopped}\n"
        return redactor.text(text)


def capture_of(answer: object, request: Request, source: str) -> Capture:
    """What an SDK or an HTTP client returned: a response or a stream, as objects, dictionaries, lines or bytes."""
    recorder = Recorder(source, 1)
    is_stream = isinstance(answer, Iterable) and not isinstance(answer, str | bytes | dict)
    is_stream &= not hasattr(answer, "model_dump")
    parts: list[Any] = []
    failure = None
    try:
        for part in answer if is_stream else [answer]:  # type: ignore[attr-defined]
            parts.append(part)
    except Exception as error:  # an SDK's stream raises where it breaks, and what came before is the evidence
        failure = error
    if all(isinstance(part, str | bytes) for part in parts):
        data = [part if isinstance(part, bytes) else utf8(part) for part in parts]
        are_lines = not any(b"\n" in part for part in data) and is_stream
        _record_body(recorder, (b"\n\n" if are_lines else b"").join(data))
    else:
        for line, part in enumerate(parts, 1):
            _record_event(recorder, CapturedChunk(line, _as_json(part)), framed=is_stream)
    return _finished(recorder, request, failure)


def _as_json(part: object) -> str:
    try:
        return json.dumps(part, ensure_ascii=False, default=lambda item: item.model_dump(exclude_unset=True))
    except (AttributeError, TypeError, ValueError, RecursionError):
        raise InputError(f"This {type(part).__name__} is not a response. Return the response or its stream.") from None


def _finished(recorder: Recorder, request: Request, failure: Exception | None) -> Capture:
    if failure and not recorder.finished and (recorder.status or 200) < 300:
        step = len(recorder.chunks) - 1 if recorder.chunks else None
        cause = f"{type(failure).__name__}: {brief(str(failure), 300)}"
        if isinstance(failure, httpx.ConnectError | httpx.ConnectTimeout):
            recorder.flaws.append(Flaw("connection-failed", step, f"The connection failed with {cause}"))
        else:
            recorder.flaws.append(Flaw("stream-cut", step, f"The answer broke off with {cause}"))
    capture = recorder.capture(request.host)
    streamed = capture.streamed if capture.protocol else request.is_streamed
    return replace(capture, request=request, model=request.model or capture.model, streamed=streamed, pasted=False)


def _record_body(recorder: Recorder, body: bytes) -> None:
    try:
        text = body.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        text = body.decode("utf-8-sig", "replace")
        if error.end < len(body):  # at the very end, it is where the answer was cut
            seen = f"The answer is not UTF-8 text at byte {error.start}"
            recorder.flaws.append(Flaw("frame-corrupt", None, seen))
            recorder.has_gaps = True
    line, counted = _BODY_LINE, 0
    for data, framed in frames([utf8(text)]):
        start = max(text.find(data.partition("\n")[0], counted), counted)
        line, counted = line + text.count("\n", counted, start), start + 1
        _record_event(recorder, CapturedChunk(line, data), framed)
    if text.strip() and not recorder.chunks:
        recorder.remarks.append(Remark(recorder.source, _BODY_LINE, text))


def _record_event(recorder: Recorder, chunk: CapturedChunk, framed: bool) -> None:
    if chunk.text == DONE:
        recorder.done(chunk)
        return
    if is_too_deep(chunk.text):
        recorder.broken_frame(chunk, f"it is nested deeper than the limit of {MAX_NESTING}")
        return
    try:
        value = json.loads(chunk.text)
    except ValueError as error:
        recorder.broken_frame(chunk, f"it is not JSON ({error})")
        return
    for event in value if isinstance(value, list) else [value]:
        if recorder.is_over_before(event):
            recorder.stray_frame(chunk)
        else:
            recorder.event(chunk if event is value else CapturedChunk(chunk.line, json_text(event)), event, framed)
