"""Errors that a capture holds: the server's, in its answer, and any program's, in the text around it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from workbench.diagnosis.capture import Capture
from workbench.diagnosis.reading.errors import ErrorText, Quote
from workbench.diagnosis.reading.wordings import Wording, implied_status, wordings
from workbench.diagnosis.rules.leaks import leak_in_remarks
from workbench.diagnosis.symptoms import Symptom
from workbench.judge.call_fragments import SentCall, why_unusable
from workbench.text import brief

# Any other finish reason may stand for a failure. `length` and `content_filter` have a rule of their own.
_KNOWN_FINISHES = {"stop", "tool_calls", "length", "content_filter", "pause_turn"}
_KNOWN_FINISHES |= {"eos", "eos_token", "end_turn", "stop_sequence", "tool_use"}  # gateways pass these on
_MOST_ANSWERS = 50


class _Report(NamedTuple):
    text: ErrorText
    source: str
    line: int
    step: int | None = None  # where it is part of the answer
    is_finish: bool = False  # it is only a finish reason


def has_failed(capture: Capture) -> bool:
    """Whether the answer itself says that it may not be whole."""
    return bool(capture.trace.parse.exception) or not _is_known(capture.finish_reason)


def check_errors(capture: Capture, sent: Sequence[SentCall]) -> Iterator[Symptom]:
    """At most one symptom, as a log repeats an error in the words of each program that it passed through."""
    answers = list(_in_answer(capture))
    reports = answers + [_Report(ErrorText(text), source, line) for source, line, text in capture.remarks]
    status = capture.status if (capture.status or 200) >= 300 else None
    is_servers = bool(answers or status)
    if not (reports or status):
        return
    status = status or next(filter(None, (report.text.status for report in reports)), None)
    likely_status = status or next(filter(None, (implied_status(each.text.all_words) for each in reports)), None)
    matches = [
        (wording, report, quote)
        for report in reports
        for wording, quote in report.text.matches()
        if _applies(wording, capture, sent, likely_status, is_servers)
    ]
    if matches:
        wording, report, quote = min(matches, key=lambda match: wordings().index(match[0]))
        symptom = _quoting(wording.code, report, quote, status)
        yield replace(symptom, evidence=wording.evidence, remedy=wording.advice, told=wording.only in ("", "refusal"))
    elif not (is_servers or capture.protocol) and (leak := leak_in_remarks(capture)):
        yield leak
    elif unknown := _in_unknown_words(capture, reports, status, likely_status):
        yield unknown


def _is_known(finish: str | None) -> bool:
    return not finish or finish.lower() in _KNOWN_FINISHES


def _in_answer(capture: Capture) -> Iterator[_Report]:
    detail = capture.envelope.finish_detail
    if not has_failed(capture) and _is_known(detail):
        return
    deltas = ((number, delta) for number, step in enumerate(capture.trace.steps) for delta in step.deltas)
    endings = ((number, delta) for number, delta in deltas if delta.error or delta.finish_reason)
    for number, delta in islice(endings, _MOST_ANSWERS):
        chunk = capture.chunks[number]
        if delta.error:
            # A failed response repeats its tools and its output, which are no part of the error.
            is_response = '"choices"' in chunk.text or '"output"' in chunk.text
            text = ErrorText(delta.error if is_response else chunk.text)
            yield _Report(text, capture.source, chunk.line, number)
        else:
            text = ErrorText(f"finish reason {delta.finish_reason} {detail}")
            yield _Report(text, capture.source, chunk.line, number, is_finish=True)


def _applies(
    wording: Wording, capture: Capture, sent: Sequence[SentCall], status: int | None, is_servers: bool
) -> bool:
    if wording.code == "history-invalid-json" and capture.request:
        # A JSON parser's words do not say what it was parsing, but the request shows it.
        return any(why_unusable(call.arguments) for call in capture.request.calls)
    if wording.only == "refusal":
        return status in (400, 404, 422)
    if wording.only == "failure":
        return status >= 500 if status else bool(capture.trace.parse.exception) and bool(capture.protocol)
    if wording.only != "client":
        return True
    if is_servers or status:
        return False
    # A client's own complaint counts only where the capture does not contradict it.
    if wording.code == "parsed-too-early":
        return _joins_soundly(capture, sent)
    if wording.code == "stream-cut":
        return not capture.finish_reason
    return not capture.answered


def _joins_soundly(capture: Capture, sent: Sequence[SentCall]) -> bool:
    if not capture.finish_reason or capture.has_gaps or any(why_unusable(each.call.arguments) for each in sent):
        return False
    return any(len(each.fragments) > 1 for each in sent)


def _quoting(code: str, report: _Report, quote: Quote, status: int | None) -> Symptom:
    if report.step is None:
        at: int | str = f"{report.source}:{report.line + quote.line}"
        start = f"The error, with status {status}, says" if status else "The error says"
    else:
        at, start = report.step, f"The server answered {status}:" if status else "The server answered"
    return Symptom(code, at, f"{start} “{quote.words}”", "error")


def _in_unknown_words(
    capture: Capture, reports: list[_Report], status: int | None, likely_status: int | None
) -> Symptom | None:
    """Only the status is left to go by."""
    errors = [report for report in reports if not report.is_finish]
    if not (errors or status):
        seen = f"The answer ends with the finish reason {brief(capture.finish_reason)}"
        return None if _is_known(capture.finish_reason) else Symptom("finish-reason-unknown", reports[0].step, seen)
    is_in_answer = bool(errors) and errors[0].step is not None
    if likely_status == 429:
        code = "rate-limited"
    elif likely_status:
        code = "server-error" if likely_status >= 500 else "request-rejected"
    else:
        code = "server-error" if is_in_answer and (capture.protocol or capture.status) else "error-unexplained"
    symptom = Symptom(code, None, f"The server answered {status}")
    if errors:
        report = errors[0] if is_in_answer else errors[-1]
        symptom = _quoting(code, report, report.text.quote, status)
    if likely_status in (400, 422):
        return replace(symptom, evidence="no-reason-given")
    if likely_status == 404 and not capture.status and not is_in_answer:
        return replace(symptom, evidence="bare-404")
    return symptom
