"""Checks of a response: how it arrived, how it ended, and whether its tokens are accounted for."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from workbench.diagnosis.capture import Capture
from workbench.diagnosis.rules.arguments import check_call
from workbench.diagnosis.rules.errors import check_errors, has_failed
from workbench.diagnosis.rules.leaks import check_leaks
from workbench.diagnosis.symptoms import Symptom
from workbench.judge.call_fragments import SentCall, why_unusable
from workbench.text import brief, utf8

_FRAME_TOKENS = 12  # that a template's own ending of an empty turn may take
_UNCOUNTED_REASONING = 64  # tokens, which a server may spend on hidden reasoning without counting them apart
_BYTES_A_TOKEN = 1.5  # text has about four, so output with fewer than this has lost some


def check_response(capture: Capture, sent: Sequence[SentCall]) -> Iterator[Symptom]:
    errors = list(check_errors(capture, sent))
    yield from errors
    if capture.protocol or not errors or not capture.pasted:  # an error is read however its paste is cut
        yield from (Symptom(*flaw) for flaw in capture.flaws)
    finish = capture.finish_reason
    is_cut = capture.streamed and not finish and capture.protocol != "excerpt" and not capture.envelope.closed
    is_explained = any(error.code != "error-unexplained" for error in errors) or (errors and not capture.protocol)
    if not is_explained and not capture.shows("paste-shortened", "paste-unreadable", "stream-cut", "capture-stopped"):
        yield from _check_wholeness(capture, is_cut)
    if not capture.protocol:
        return
    leaks = list(check_leaks(capture, sent))
    limits = list(_check_limit(capture, sent, in_call=bool(sent) or any(leak.is_error for leak in leaks)))
    yield from limits
    if not limits:
        yield from leaks
    is_unfinished = is_cut or bool(limits) or has_failed(capture)
    if capture.has_gaps and (capture.streamed or capture.shows("frame-corrupt")):
        return  # all the rest could follow from the lost text
    for call in sent[:-1] if is_unfinished else sent:
        yield from check_call(call, capture)
    if is_unfinished or capture.envelope.unread:
        return
    if not capture.has_gaps:
        yield from _check_finish(capture, sent)
        yield from _check_choice(capture, sent)
    if not sent and not any(leak.is_error for leak in leaks):
        yield from _check_output(capture)


def _last_step(capture: Capture) -> int | None:
    """The step with the finish reason, or else the last."""
    steps = capture.trace.steps
    for number in reversed(range(len(steps))):
        if any(delta.finish_reason for delta in steps[number].deltas):
            return number
    return len(steps) - 1 if steps else None


def _check_wholeness(capture: Capture, is_cut: bool) -> Iterator[Symptom]:
    if capture.protocol and is_cut:
        cut = Symptom("stream-cut", _last_step(capture), "The stream stops with no finish reason and no closing frame")
        if capture.pasted and not capture.envelope.opened and not capture.request:
            cut = Symptom("paste-shortened", cut.at, "The paste has neither the start nor the end of its stream")
        yield cut
    elif capture.protocol or capture.flaws or not capture.answered:
        return
    elif not capture.pasted:
        yield Symptom("stream-cut", _last_step(capture), "The response holds no message")
    elif capture.chunks:
        yield Symptom("paste-unreadable", 0, "The frames are in no protocol that is known")


def _check_limit(capture: Capture, sent: Sequence[SentCall], in_call: bool) -> Iterator[Symptom]:
    finish, count = capture.finish_reason, capture.envelope.token_count
    limit = capture.request.token_limit if capture.request else None
    if finish in ("length", "content_filter"):
        cause = "the token limit" if finish == "length" else "a content filter"
        symptom = Symptom("output-truncated", _last_step(capture), f"The output was stopped by {cause}")
        if in_call:
            yield symptom
        elif finish == "content_filter":  # a model's refusal has this finish reason too
            yield replace(symptom, severity="note", evidence="" if capture.envelope.has_other_output else "filtered")
        elif capture.functions and not (capture.trace.parse.content or "").strip():
            yield replace(symptom, severity="warning")
        else:
            yield replace(symptom, severity="note", evidence="text-came")
        return
    lacks_call = finish == "tool_calls" or not (capture.trace.parse.content or "").strip()
    if not ((in_call or lacks_call or not finish) and count and limit) or capture.other_choices:
        return
    # Some servers count hidden reasoning on top of the limit.
    is_broken = bool(sent) and why_unusable(sent[-1].call.arguments) is not None
    if count == limit or (count > limit and is_broken):
        step = _last_step(capture)
        seen = f"The output has {count} tokens and the limit is {limit}, so the limit stopped it"
        yield Symptom("output-truncated", step, seen)
        advice = "Compare the token count with the limit in the client, and report it to the provider."
        yield Symptom(
            "finish-reason-wrong",
            step,
            f"The finish reason is {finish or 'missing'}, and should be length",
            remedy=advice,
        )


def _check_finish(capture: Capture, sent: Sequence[SentCall]) -> Iterator[Symptom]:
    finish, request = capture.finish_reason, capture.request
    # OpenAI itself ends a forced call with `stop`, and the other protocols end every call so.
    should_tell = capture.protocol in ("chat", "messages") and (not request or request.choice[0] == "auto")
    if finish == "tool_calls" and not sent and not capture.envelope.has_other_output:
        yield Symptom("finish-reason-wrong", _last_step(capture), "The finish reason is tool_calls, but no call came")
    elif not finish and capture.streamed and capture.protocol != "excerpt":
        seen = "The stream closes with no finish reason"
        yield Symptom("finish-reason-wrong", _last_step(capture), seen, "error" if sent else "warning")
    elif sent and finish not in (None, "tool_calls", "pause_turn") and should_tell:
        seen = f"Calls came, but the finish reason is {brief(finish)}"
        yield Symptom("finish-reason-wrong", _last_step(capture), seen, "error" if request else "warning")


def _check_choice(capture: Capture, sent: Sequence[SentCall]) -> Iterator[Symptom]:
    request = capture.request
    if not request:
        return
    choice, name = request.choice
    names, allowed = [call.name for call in sent], request.allowed_names
    step = sent[0].step if sent else _last_step(capture)
    lacks_call = choice in ("required", "named") and not sent and not capture.envelope.has_other_output
    if lacks_call or (choice == "none" and sent) or (name and set(names) - {name}):
        seen = f"tool_choice is {brief(name) if name else choice}, and the calls are {brief(names)}"
        yield Symptom("tool-choice-ignored", step, seen)
    elif allowed and set(names) - set(allowed):
        yield Symptom(
            "tool-choice-ignored", step, f"Only {brief(allowed)} are allowed, and the calls are {brief(names)}"
        )
    if request.parallel_calls is False and len(sent) > 1:
        seen = f"parallel_tool_calls is false, and {len(sent)} calls came"
        yield Symptom("tool-choice-ignored", sent[1].step, seen, "warning")


def _holds_nothing(capture: Capture) -> bool:
    parse = capture.trace.parse
    return bool(capture.chunks) and not (capture.finish_reason or parse.content or parse.reasoning_content)


def _check_output(capture: Capture) -> Iterator[Symptom]:
    """A finished response with no call: did all that the model wrote come out?"""
    envelope, parse = capture.envelope, capture.trace.parse
    if not (capture.streamed or capture.has_gaps or envelope.has_other_output) and _holds_nothing(capture):
        yield Symptom("answer-empty", 0, f"The answer holds no message: {brief(capture.chunks[0].text)}")
    if envelope.has_other_output or capture.finish_reason not in ("stop", "tool_calls"):
        return
    content, reasoning = (parse.content or "").strip(), parse.reasoning_content or ""
    written = (envelope.token_count or 0) - envelope.reasoning_count
    shown = len(utf8(content if envelope.reasoning_count else content + reasoning))
    # Signed reasoning may be a summary, and the choices share one count.
    is_countable = not (envelope.signed and not envelope.reasoning_count) and not capture.other_choices
    lost = written - shown / _BYTES_A_TOKEN - _FRAME_TOKENS if is_countable else 0
    step = _last_step(capture)
    if not content and lost > 0:
        rest = "only reasoning" if reasoning else "no text, no reasoning"
        yield Symptom("output-swallowed", step, f"The model wrote {written} tokens, and {rest} and no call came out")
    elif not content:
        seen = (
            "The answer has reasoning, but no text and no call" if reasoning else "The answer has no text and no call"
        )
        symptom = Symptom("answer-empty", step, seen)
        # After a tool's result, a model may have nothing to add.
        last_messages = capture.request.messages[-2:] if capture.request else ()
        follows_result = any(message.role == "tool" for message in last_messages)
        yield replace(symptom, severity="note") if follows_result else symptom
    elif lost > _UNCOUNTED_REASONING and capture.functions != {}:
        seen = (
            f"No call came, and the text has {len(content)} characters, "
            f"so about {written - len(content) // 4} of the {written} tokens are not accounted for"
        )
        yield Symptom("output-swallowed", step, seen, "note", "text-came")
