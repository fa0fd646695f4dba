"""Checks of a response: how it arrived, how it ended, and its calls."""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

from workbench.diagnosis.capture import Capture
from workbench.diagnosis.rules.calls import SentCall, check_call, why_unusable
from workbench.diagnosis.rules.markers import check_markers
from workbench.diagnosis.symptoms import Symptom, read_data
from workbench.judge.compare import brief

_CONNECTION = re.compile(
    r"(?i)connection ?(failed|error|reset)|curl: \((7|18|28|52|56|92)\)|RemoteProtocolError|Timeout"
)
_CLIENT_PARSE = re.compile(r"(?i)JSONDecodeError|JSON ?pars|in JSON at position|end of JSON input|Unterminated string")


def check_response(capture: Capture, sent: Sequence[SentCall]) -> Iterator[Symptom]:
    finish, last = capture.trace.finish_reason, len(capture.chunks) - 1 if capture.chunks else None
    failures = list(_check_errors(capture, sent))
    lacks_end = capture.streamed and not finish and capture.protocol != "excerpt"
    is_cut = lacks_end and not capture.closed
    yield from failures
    yield from capture.symptoms
    is_damaged = capture.shows("paste-shortened", "paste-unreadable", "stream-cut")
    if not failures and not is_damaged and capture.answered:
        if is_cut:
            yield Symptom("stream-cut", last, "The stream stops with no finish reason and no closing frame")
        elif not capture.protocol and not capture.symptoms:
            yield Symptom("stream-cut", last, "The response holds no message")
    ended_at = next(
        (n for n, step in enumerate(capture.trace.steps) if any(d.finish_reason for d in step.deltas)), last
    )
    markers = list(check_markers(capture, sent))
    is_truncated = finish in ("length", "content_filter")
    if is_truncated:
        in_call = sent or any(symptom.severity != "note" for symptom in markers)
        seen = f"The output was stopped by {'the token limit' if finish == 'length' else 'a content filter'}"
        yield Symptom("output-truncated", ended_at, seen, "" if in_call else "note")
    else:
        yield from markers
    if capture.has_gaps:
        return  # all the rest could follow from the lost text
    is_unfinished = is_cut or is_truncated or capture.trace.parse.exception
    for call in sent[:-1] if is_unfinished else sent:
        yield from check_call(call, capture, capture.functions)
    if capture.protocol and not is_unfinished:
        yield from _check_ending(capture, sent, ended_at)


def _check_errors(capture: Capture, sent: Sequence[SentCall]) -> Iterator[Symptom]:
    status = capture.status or 200
    for number, step in enumerate(capture.trace.steps):
        for error in (delta.error for delta in step.deltas if delta.error):
            code = _known(capture.chunks[number].text) or _by_status(status, capture.chunks[number].text)
            yield Symptom(
                code, number, f"The server answered {f'{status} ' * (status > 200)}{brief(error, 300)}", "error"
            )
            return
    for line, text in capture.remarks:
        at, seen = f"{capture.source}:{line}", f"The error line says {brief(text, 300)}"
        if known := _known(text):
            yield Symptom(known, at, seen, "error")
            return
        if status < 300 and _CONNECTION.search(text) and not capture.trace.finish_reason:
            yield Symptom("stream-cut", len(capture.chunks) - 1 if capture.chunks else at, seen)
            return
        is_sound = capture.trace.finish_reason and not capture.has_gaps
        in_parts = any(len(call.fragments) > 1 for call in sent)
        if (
            _CLIENT_PARSE.search(text)
            and is_sound
            and in_parts
            and not any(why_unusable(c.call.arguments) for c in sent)
        ):
            yield Symptom("parsed-too-early", at, f"{seen}, yet the fragments join to valid JSON")
            return
    said = f" with {brief(capture.remarks[-1].text, 300)}" if capture.remarks else ""
    if status >= 300:
        yield Symptom(_by_status(status, ""), None, f"The server answered {status}{said}")
    elif capture.remarks and not capture.answered and not capture.symptoms:
        yield Symptom("error-unexplained", None, f"There is no response, only an error line{said}")


@cache
def read_errors() -> Any:
    return read_data("dialects")["errors"]


def _known(text: str) -> str | None:
    return next((error["code"] for error in read_errors() if re.search(error["pattern"], text)), None)


def _by_status(status: int, body: str) -> str:
    if status == 200 and (
        told := re.search(r"""["'](?:code|status)["']: ?["']?([45]\d\d)\b|(invalid_request)""", body)
    ):
        status = int(told[1] or 400)
    return "rate-limited" if status == 429 else "request-rejected" if 300 <= status < 500 else "server-error"


def _check_ending(capture: Capture, sent: Sequence[SentCall], step: int | None) -> Iterator[Symptom]:
    finish, request = capture.trace.finish_reason, capture.request
    choice, name = request.choice if request else ("auto", None)
    if finish == "tool_calls" and not sent:
        yield Symptom("finish-reason-wrong", step, "The finish reason is tool_calls, but no call came")
    elif not finish and capture.streamed and capture.protocol != "excerpt":
        yield Symptom("finish-reason-wrong", step, "The stream closes with no finish reason", "" if sent else "warning")
    # OpenAI itself ends a forced call with `stop`, and Ollama and Responses end every call so.
    elif sent and finish not in (None, "tool_calls") and choice == "auto" and capture.protocol in ("chat", "messages"):
        seen = f"Calls came, but the finish reason is {brief(finish)}"
        yield Symptom("finish-reason-wrong", step, seen, "" if request else "warning")
    names = [call.name for call in sent]
    if (choice == "none" and sent) or (choice == "required" and not sent) or (name and set(names) != {name}):
        seen = f"tool_choice is {brief(name) if name else choice}, and the calls are {brief(names)}"
        yield Symptom("tool-choice-ignored", sent[0].step if sent else step, seen)
    if request and request.body.get("parallel_tool_calls") is False and len(sent) > 1:
        yield Symptom(
            "tool-choice-ignored", sent[1].step, f"parallel_tool_calls is false, and {len(sent)} calls came", "warning"
        )
