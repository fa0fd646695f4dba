"""Checks of a response: how it arrived, how it ended, and its calls."""

import re
from collections.abc import Iterator, Sequence

from workbench.diagnosis.capture import Capture
from workbench.diagnosis.rules.calls import SentCall, check_call, why_unusable
from workbench.diagnosis.rules.markers import check_markers
from workbench.diagnosis.symptoms import Sign, data
from workbench.judge.compare import brief

_CONNECTION = re.compile(
    r"(?i)connection ?(failed|error|reset)|curl: \((7|18|28|52|56|92)\)|RemoteProtocolError|Timeout"
)
_CLIENT_PARSE = re.compile(r"(?i)JSONDecodeError|JSON ?pars|in JSON at position|end of JSON input|Unterminated string")


def check_response(capture: Capture, sent: Sequence[SentCall]) -> Iterator[Sign]:
    finish, last = capture.trace.finish_reason, len(capture.chunks) - 1 if capture.chunks else None
    failures = list(_check_errors(capture, sent))
    lacks_end = capture.streamed and not finish and capture.protocol != "excerpt"
    is_cut = lacks_end and not capture.closed
    yield from failures
    yield from _check_flaws(capture, is_cut)
    is_damaged = any(flaw.kind in ("shortened", "unreadable") for flaw in capture.flaws) and capture.pasted
    if not failures and not is_damaged and capture.answered:
        if is_cut:
            yield Sign("stream-cut", last, "The stream stops with no finish reason and no closing frame")
        elif not capture.protocol and not capture.flaws:
            yield Sign("stream-cut", last, "The response holds no message")
    ended_at = next(
        (n for n, step in enumerate(capture.trace.steps) if any(d.finish_reason for d in step.deltas)), last
    )
    markers = list(check_markers(capture, sent))
    is_truncated = finish in ("length", "content_filter")
    if is_truncated:
        in_call = sent or any(sign.severity is None for sign in markers)
        seen = f"The output was stopped by {'the token limit' if finish == 'length' else 'a content filter'}"
        yield Sign("output-truncated", ended_at, seen, None if in_call else "note")
    else:
        yield from markers
    if capture.has_gaps:
        return  # all the rest could follow from the lost text
    is_unfinished = is_cut or is_truncated or capture.trace.parse.exception
    for call in sent[:-1] if is_unfinished else sent:
        yield from check_call(call, capture, capture.functions)
    if capture.protocol and not is_unfinished:
        yield from _check_ending(capture, sent, ended_at)


def _check_flaws(capture: Capture, is_cut: bool) -> Iterator[Sign]:
    for kind, line, step, detail in capture.flaws:
        at = f"{capture.source}:{line}" if step is None else step
        if kind == "object":
            yield Sign("arguments-not-string", at, detail)
        elif kind != "corrupt" and capture.pasted:
            yield Sign(f"paste-{kind}", at, f"The paste is not as it was sent: {detail}")
        elif not (is_cut and step == len(capture.chunks) - 1 and detail.startswith("it is not JSON")):
            text = "" if step is None else f": {brief(capture.chunks[step].text)}"
            yield Sign("frame-corrupt", at, f"A frame cannot be read, as {detail}{text}")


def _check_errors(capture: Capture, sent: Sequence[SentCall]) -> Iterator[Sign]:
    status = capture.status or 200
    for number, step in enumerate(capture.trace.steps):
        for error in (delta.error for delta in step.deltas if delta.error):
            code = _known(capture.chunks[number].text) or _by_status(status, capture.chunks[number].text)
            yield Sign(code, number, f"The server answered {f'{status} ' * (status > 200)}{brief(error, 300)}", "error")
            return
    for line, text in capture.remarks:
        at, seen = f"{capture.source}:{line}", f"The error line says {brief(text, 300)}"
        if known := _known(text):
            yield Sign(known, at, seen, "error")
            return
        if status < 300 and _CONNECTION.search(text) and not capture.trace.finish_reason:
            yield Sign("stream-cut", len(capture.chunks) - 1 if capture.chunks else at, seen)
            return
        is_sound = capture.trace.finish_reason and not capture.has_gaps
        in_parts = any(len(call.fragments) > 1 for call in sent)
        if (
            _CLIENT_PARSE.search(text)
            and is_sound
            and in_parts
            and not any(why_unusable(c.call.arguments) for c in sent)
        ):
            yield Sign("parsed-too-early", at, f"{seen}, yet the fragments join to valid JSON")
            return
    said = f" with {brief(capture.remarks[-1].text, 300)}" if capture.remarks else ""
    if status >= 300:
        yield Sign(_by_status(status, ""), None, f"The server answered {status}{said}")
    elif capture.remarks and not capture.answered and not capture.flaws:
        yield Sign("error-unexplained", None, f"There is no response, only an error line{said}")


def _known(text: str) -> str | None:
    return next((error["code"] for error in data("dialects")["errors"] if re.search(error["pattern"], text)), None)


def _by_status(status: int, body: str) -> str:
    if status == 200 and (
        told := re.search(r"""["'](?:code|status)["']: ?["']?([45]\d\d)\b|(invalid_request)""", body)
    ):
        status = int(told[1] or 400)
    return "rate-limited" if status == 429 else "request-rejected" if 300 <= status < 500 else "server-error"


def _check_ending(capture: Capture, sent: Sequence[SentCall], step: int | None) -> Iterator[Sign]:
    finish, request = capture.trace.finish_reason, capture.request
    choice, name = request.choice if request else ("auto", None)
    if finish == "tool_calls" and not sent:
        yield Sign("finish-reason-wrong", step, "The finish reason is tool_calls, but no call came")
    elif not finish and capture.streamed and capture.protocol != "excerpt":
        yield Sign("finish-reason-wrong", step, "The stream closes with no finish reason", None if sent else "warning")
    # OpenAI itself ends a forced call with `stop`, and Ollama and Responses end every call so.
    elif sent and finish not in (None, "tool_calls") and choice == "auto" and capture.protocol in ("chat", "messages"):
        seen = f"Calls came, but the finish reason is {brief(finish)}"
        yield Sign("finish-reason-wrong", step, seen, None if request else "warning")
    names = [call.name for call in sent]
    if (choice == "none" and sent) or (choice == "required" and not sent) or (name and set(names) != {name}):
        seen = f"tool_choice is {brief(name) if name else choice}, and the calls are {brief(names)}"
        yield Sign("tool-choice-ignored", sent[0].step if sent else step, seen)
    if request and request.body.get("parallel_tool_calls") is False and len(sent) > 1:
        yield Sign(
            "tool-choice-ignored", sent[1].step, f"parallel_tool_calls is false, and {len(sent)} calls came", "warning"
        )
