"""Errors that a capture holds: the server's, in its answer, and anyone's, in the text around it."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from workbench.diagnosis.capture import Capture
from workbench.diagnosis.error_text import ErrorText, Quote, Wording
from workbench.diagnosis.rules.leaks import leak_in_remarks
from workbench.diagnosis.symptoms import Symptom
from workbench.judge.call_fragments import SentCall, why_unusable
from workbench.text import brief

_FAILED_FINISH = re.compile(r"(?i)error|malformed|unexpected|too_many|missing|failed|timeout|abort")
_CONNECTION = re.compile(
    r"connection ?(?:failed|error|reset|closed)|curl: \((?:18|28|52|56|92)\)|remoteprotocolerror"
    r"|(?:read|connect|api)timeout|timed out|econnreset|socket hang up|premature close|incomplete chunked"
)
_NOT_JSON = re.compile(
    r"jsondecodeerror|json ?pars|in json at position|end of json input|unterminated string|after json|not valid json"
    r"|invalid json|line \d+ column \d+|(?:pars|decod|unmarshal)\w* (?:\w+ ){0,3}(?:arguments|args|input)"
)
_ABOUT_CALLS = re.compile(r"tool|function.?call|argument")
_TWO_VALUES = re.compile(r"extra data|non-whitespace character after json|trailing characters|after top-level value")
_QUOTED_OBJECT = re.compile(r"""(?i:arguments|args|input|got|raw|text|value|json)\W{1,12}?(?=\{\s*+["'}])""")
# A tool has connections and statuses of its own, which say nothing of the model's server.
_OF_A_TOOL = re.compile(r"mcp ?error|(?:executing|execute|running|calling|invoking) (?:\w+ )?tool|tool ?execution")
# Pydantic's and Zod's words, which do not say what was being checked.
_MISFIT = re.compile(r"\[type=(?:missing|\w+_type|extra_forbidden)|expected \w+, received \w+")
_IF_ARGUMENTS = (
    "If this is about a call's arguments, send it back as a repair turn, and flatten the schema if it recurs. "
    "The response as it came shows who spoiled them."
)
_MOST_QUOTES = 50


class _Found(NamedTuple):
    """Text that may hold an error."""

    text: ErrorText
    step: int | None  # where it is part of the answer
    line: int


def has_failed(capture: Capture) -> bool:
    """Whether the answer itself says that it is not whole."""
    return bool(capture.trace.parse.exception) or _finish_failure(capture) is not None


def remarks_show_fault(capture: Capture, on_their_own: bool) -> bool:
    """Beside traffic, or in a damaged value, a mere hint of trouble does not count."""
    symptom = next(check_errors(capture, ()), None)
    if not symptom:
        return False
    if symptom.told or symptom.code != "error-unexplained" or (on_their_own and not capture.symptoms):
        return True
    return any(text.has_error_line for _, text in capture.remark_texts)


def check_reports(capture: Capture) -> Iterator[Symptom]:
    """Words that tell of a failure and prove none. Beside them, sound traffic is no reason to say that all is well."""
    request = capture.request
    for line, text in capture.remark_texts:
        # Whatever stands in place of the answer is no answer.
        is_answer = request and not capture.protocol and (line > request.line or capture.source != request.source)
        if quote := text.statement() if is_answer else text.complaint():
            at = f"{capture.source}:{line + quote.line}"
            yield Symptom("failure-reported", at, f"The paste says “{quote.words}”")
            return
    if request and request.messages and not capture.answered:
        last = request.messages[-1]
        if last.role == "tool" and ErrorText(last.text[:200]).has_error_line:
            yield Symptom("failure-reported", request.where(last.path), f"The last result is {brief(last.text)}")


def check_errors(capture: Capture, sent: Sequence[SentCall]) -> Iterator[Symptom]:
    """At most one symptom, as a log repeats an error in the words of each program that it passed through."""
    answers = list(_in_answer(capture))
    remarks = [_Found(text, None, line) for line, text in capture.remark_texts]
    if not answers and not remarks and (capture.status or 200) < 300:
        return
    status = _status(capture, answers, [found for found in remarks if not _is_of_a_tool(found)])
    symptom = _by_wording(capture, [*answers, *remarks], status)
    if not symptom and not answers and (capture.status or 200) < 300:
        symptom = _of_client(capture, remarks, sent, status)
    symptom = symptom or _by_status(capture, answers, remarks, status)
    if symptom:
        yield symptom


def _finish_failure(capture: Capture) -> str | None:
    words = f"{capture.finish_reason or ''} {capture.envelope.finish_detail}"
    return words.strip() if _FAILED_FINISH.search(words[:80]) else None


def _in_answer(capture: Capture) -> Iterator[_Found]:
    failure = _finish_failure(capture)
    if not failure and not capture.trace.parse.exception:
        return
    for number, step in enumerate(capture.trace.steps):
        for delta in step.deltas:
            chunk = capture.chunks[number]
            if delta.error:
                # A failed response quotes its tools and its output too, which are not the error.
                is_bare = len(chunk.text) < 4 * len(delta.error) or not re.search('"(?:output|choices)"', chunk.text)
                yield _Found(ErrorText(chunk.text if is_bare else delta.error), number, chunk.line)
            elif delta.finish_reason and failure:
                yield _Found(ErrorText(f"finish reason {failure}"), number, chunk.line)
            else:
                continue
            if number > _MOST_QUOTES and not capture.protocol:
                return


def _status(capture: Capture, answers: list[_Found], remarks: list[_Found]) -> int | None:
    if capture.status and capture.status >= 300:
        return capture.status
    texts = [found.text for found in answers] + [found.text for found in remarks if _counts(capture, found)]
    return next(filter(None, (text.status for text in texts)), None)


def _is_of_a_tool(remark: _Found) -> bool:
    return bool(_OF_A_TOOL.search(remark.text.quote().words.lower()))


def _counts(capture: Capture, remark: _Found) -> bool:
    """Beside a response, a sentence about a failure is only the user's account of it."""
    text = remark.text
    if text.has_error_line or capture.protocol:
        return text.has_error_line
    return text.hints_at_trouble or bool(re.search(r"\btool|function.?call", text.lowered) and text.complaint())


def _symptom(code: str, capture: Capture, found: _Found, quote: Quote, status: int | None) -> Symptom:
    if found.step is None:
        at: int | str = f"{capture.source}:{found.line + quote.line}"
        start = f"The error, with status {status}, says" if status else "The error says"
    else:
        at, start = found.step, f"The server answered {status}:" if status else "The server answered"
    return Symptom(code, at, f"{start} “{quote.words}”", "error")


def _by_wording(capture: Capture, texts: list[_Found], status: int | None) -> Symptom | None:
    matches: list[tuple[Wording, Quote, _Found]] = []
    for found in texts:
        for wording, quote in found.text.matches():
            if _applies(wording, capture, found.text, status):
                matches.append((wording, quote, found))
                break
    if not matches:
        return None
    wording, quote, found = min(matches, key=lambda match: match[0].rank)
    symptom = _symptom(wording.code, capture, found, quote, status)
    return replace(symptom, layer=wording.layer or symptom.layer, advice=wording.advice or symptom.advice, told=True)


def _applies(wording: Wording, capture: Capture, text: ErrorText, status: int | None) -> bool:
    if wording.code == "history-invalid-json" and capture.request:
        # A JSON parser's words do not say what it was parsing, but the request shows it.
        return any(why_unusable(call.arguments) for call in capture.request.calls)
    if not wording.refusal or status in (400, 404, 422):
        return True
    return status is None and text.reads_as_refusal


def _of_client(capture: Capture, remarks: list[_Found], sent: Sequence[SentCall], status: int | None) -> Symptom | None:
    """What a client's own error tells, where the server's answer holds none."""
    if not capture.protocol and (leak := leak_in_remarks(capture)):
        return leak
    for found in remarks:
        text = found.text
        if not capture.protocol and (symptom := _of_quoted_arguments(capture, found)):
            return symptom
        if status or not _counts(capture, found):
            continue
        if _CONNECTION.search(text.lowered) and not capture.finish_reason and not _is_of_a_tool(found):
            symptom = _symptom("stream-cut", capture, found, text.quote(), None)
            return replace(symptom, at=len(capture.chunks) - 1) if capture.chunks else symptom
        if not capture.protocol and _MISFIT.search(text.lowered):
            return replace(_symptom("error-unexplained", capture, found, text.quote(), None), advice=_IF_ARGUMENTS)
        if not _NOT_JSON.search(text.lowered):
            continue
        if _joins_soundly(capture, sent):
            symptom = _symptom("parsed-too-early", capture, found, text.quote(), None)
            return replace(symptom, seen=f"{symptom.seen}, yet the fragments join to valid JSON")
        if not capture.protocol and _ABOUT_CALLS.search(text.lowered):
            is_two = _TWO_VALUES.search(text.lowered)
            symptom = _symptom(
                "arguments-merged" if is_two else "arguments-invalid-json", capture, found, text.quote(), None
            )
            return symptom if is_two else _of_unknown_origin(symptom)
    return None


def _joins_soundly(capture: Capture, sent: Sequence[SentCall]) -> bool:
    if not capture.finish_reason or capture.has_gaps or any(why_unusable(each.call.arguments) for each in sent):
        return False
    return any(len(each.fragments) > 1 for each in sent)


def _of_unknown_origin(symptom: Symptom) -> Symptom:
    advice = (
        "Do not run the call; send a repair turn, and raise max_tokens if the text is cut. "
        "The response as it came shows whether the token limit, the provider or the client broke it."
    )
    return replace(symptom, layer="unknown", advice=advice)


def _quoted_arguments(text: ErrorText) -> tuple[int, str] | None:
    """The first arguments that a log quotes and that are two objects in a row, with their line."""
    if not _ABOUT_CALLS.search(text.lowered):
        return None
    for number, opening in enumerate(_QUOTED_OBJECT.finditer(text.text)):
        quoted = text.text[opening.end() :].partition("\n")[0]
        if number > _MOST_QUOTES:
            break
        try:
            end = json.JSONDecoder().raw_decode(quoted)[1]
        except (ValueError, RecursionError):
            continue  # with its escapes undone, sound JSON may look broken too
        if quoted[end:].lstrip().startswith("{"):
            return text.text.count("\n", 0, opening.end()), quoted
    return None


def _of_quoted_arguments(capture: Capture, found: _Found) -> Symptom | None:
    quoted = _quoted_arguments(found.text)
    if not quoted:
        return None
    line, arguments = quoted
    seen = f"The log quotes arguments that are one whole object and the start of another: {brief(arguments)}"
    return Symptom("arguments-merged", f"{capture.source}:{found.line + line}", seen)


def _by_status(capture: Capture, answers: list[_Found], remarks: list[_Found], status: int | None) -> Symptom | None:
    """An error in words that we do not know."""
    is_refusal = (capture.status or 200) >= 300
    counted = [found for found in remarks if _counts(capture, found)]
    found = next(iter(answers or counted[::-1] or (remarks if is_refusal else ())), None)
    if not found and not is_refusal:
        return None
    if status == 429:
        code = "rate-limited"
    elif status:
        code = "server-error" if status >= 500 else "request-rejected"
    else:
        code = "server-error" if answers and (capture.protocol or capture.status) else "error-unexplained"
    if found:
        symptom = _symptom(code, capture, found, found.text.quote(), status)
    else:
        symptom = Symptom(code, None, f"The server answered {status}")
    if status in (400, 422):
        advice = (
            "Do what the server says. If it is unclear, cut the tools and the history down until the request passes."
        )
        return replace(symptom, layer="unknown", advice=advice)
    if status == 404 and not capture.status and not answers:
        advice = "Check the URL and the model's name. An aggregator also answers 404 if no route takes tools."
        return replace(symptom, layer="unknown", advice=advice)
    if code == "server-error" and found and _ABOUT_CALLS.search(found.text.quote().words.lower()):
        # Servers answer 500 to a history that they cannot read and to a call that the model botched, too.
        return replace(
            symptom, layer="unknown", advice="Retry once. If it recurs, send a shorter history and fewer tools."
        )
    return symptom
