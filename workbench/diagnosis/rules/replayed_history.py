"""Checks of what a client replays: the history by itself, and against the response that it came from."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise

from workbench.diagnosis.capture import Capture
from workbench.diagnosis.rules.calls import SentCall, why_unusable
from workbench.diagnosis.rules.markers import spells_call
from workbench.diagnosis.symptoms import Symptom, dialect_for
from workbench.judge.compare import brief, same_arguments
from workbench.trace import Call
from workbench.wire.request import Message, Request

RETRIES = 3
_RESULT = re.compile(r"""\W*(?:(?:tool|function)[ _-]?(?:call[ _])?(?:result|response|output)|observation:)""", re.I)
Turn = tuple[Message, list[Message], Message | None]  # a message, the tool replies after it, and what comes then


def check_history(request: Request, capture: Capture, issued: set[str]) -> Iterator[Symptom]:
    """`issued` are the ids that the server is known to have sent itself."""
    messages = (Message("$", "start"), *request.messages)
    heads = [place for place, message in enumerate(messages) if message.role != "tool"]
    turns: list[Turn] = [
        (messages[start], list(messages[start + 1 : end]), messages[end] if end < len(messages) else None)
        for start, end in pairwise([*heads, len(messages)])
    ]
    form = dialect_for("call-id-form", capture)
    for turn in turns:
        yield from _check_replies(request, capture, turn)
        at = request.where(turn[0].path)
        for call in turn[0].calls:
            if problem := why_unusable(call.arguments):
                yield Symptom("history-invalid-json", at, f"The arguments of {brief(call.name)} are {problem}")
            if form and call.id and not form.allows_id(call.id, call.name):
                seen = f"The id is {brief(call.id)}{', as the server sent it' * (call.id in issued)}, but {form.cited}"
                yield Symptom("call-id-form", at, seen, "note" if call.id in issued else "")
    yield from _check_retries(request, turns)
    if (rule := dialect_for("reasoning-dropped", capture)) and rule.thinks and _thinks(request):
        asked = max((place for place, message in enumerate(messages) if message.role == "user"), default=0)
        for message in messages[asked:]:
            if message.calls and not message.reasoning and not any(call.id in issued for call in message.calls):
                yield Symptom(rule.code, request.where(message.path), f"There is no reasoning, but {rule.cited}")


def _thinks(request: Request) -> bool:
    return request.protocol == "chat" and request.thinking is not False


def _check_replies(request: Request, capture: Capture, turn: Turn) -> Iterator[Symptom]:
    head, replies, then = turn
    if head.role == "start" and request.body.keys() & {"previous_response_id", "conversation"}:
        return  # the server keeps the calls
    is_answered = replies or (then and then.role == "user" and _RESULT.match(then.text))
    if head.role == "assistant" and not head.calls and spells_call(head.text, request.functions, capture.model):
        seen = f"The assistant message holds a call as text: {brief(head.text)}"
        yield Symptom("call-flattened", request.where(head.path), seen, "" if is_answered else "warning")
    if request.protocol == "ollama":  # its replies carry no id
        unknown, waiting = replies[len(head.calls) :], list(head.calls[len(replies) :])
    else:
        ids, answered = {call.id for call in head.calls} - {None}, {reply.reply_to for reply in replies}
        unknown = [reply for reply in replies if reply.reply_to not in ids]
        waiting = [call for call in head.calls if call.id not in answered]
    calls = brief([call.id for call in head.calls]) if head.calls else "no calls"
    for reply in unknown:
        seen = f"The reply is to {brief(reply.reply_to)}" if reply.reply_to else "The reply has no id"
        yield Symptom(
            "tool-reply-unknown-id", request.where(reply.path), f"{seen}, and the message before it has {calls}"
        )
    if len(waiting) <= len(unknown):
        return
    seen = f"The call of {brief(waiting[0].name)} with id {brief(waiting[0].id)}"
    # Anything but a new question, right after a call, is most likely its result.
    if (
        then
        and then.role == "user"
        and (then.reply_to or _RESULT.match(then.text) or not (replies or "?" in then.text))
    ):
        yield Symptom("tool-reply-as-user", request.where(then.path), f"{seen} is followed by a user message")
    yield Symptom("tool-reply-missing", request.where(head.path), f"{seen} has no reply")


def _check_retries(request: Request, turns: list[Turn]) -> Iterator[Symptom]:
    def outcome(turn: Turn) -> object:
        if any(why_unusable(call.arguments) for call in turn[0].calls):
            return "broken"
        # Polling repeats a call too, but its replies change.
        return [(call.name, call.arguments) for call in turn[0].calls], [reply.text for reply in turn[1]]

    for kind, group in groupby((turn for turn in turns if turn[0].role == "assistant"), outcome):
        heads = [turn[0] for turn in group]
        if len(heads) >= RETRIES and heads[0].calls:
            what = "broken arguments" if kind == "broken" else "the same call and the same reply"
            yield Symptom("retry-loop", request.where(heads[0].path), f"{len(heads)} turns in a row have {what}")


def check_client(capture: Capture, sent: Sequence[SentCall]) -> Iterator[Symptom]:
    """The calls of a response against the next request's copy of them."""
    request, own = capture.next_request, capture.request
    if not request or not sent:
        return
    ids = {call.id for call in sent} - {None}
    fresh = [message for message in request.messages[len(own.messages) if own else 0 :] if message.role == "assistant"]
    matching = [message for message in request.messages if any(call.id in ids for call in message.calls)]
    head = fresh[0] if fresh and (not matching or fresh[0] in matching) else matching[-1] if matching else None
    if head is None or not head.calls:
        if head or any(message.role == "tool" for message in request.messages[len(own.messages) if own else 0 :]):
            seen = f"The response made {len(sent)} calls, and the next request holds none of them"
            yield Symptom("call-flattened", request.where(head.path if head else "$.messages"), seen)
        return
    at, kept = request.where(head.path), head.calls
    if len(kept) != len(sent):
        yield Symptom("client-differs", at, f"The response made {len(sent)} calls, and the client kept {len(kept)}")
    else:
        by_id = {call.id: call for call in kept}
        for call, copy in zip(sent, kept, strict=True):
            yield from _compare(
                call, by_id[call.id] if len(ids) == len(sent) and ids == by_id.keys() else copy, at, capture
            )
    if capture.trace.parse.reasoning_content and not head.reasoning and request.protocol == "chat":
        rule = dialect_for("reasoning-dropped", capture)
        seen = "The response's reasoning is not replayed" + (f", but {rule.cited}" if rule else "")
        yield Symptom("reasoning-dropped", at, seen, "" if rule else "note")


def _compare(sent: SentCall, kept: Call, at: str, capture: Capture) -> Iterator[Symptom]:
    call, form = sent.call, dialect_for("call-id-form", capture)
    is_mended = form and form.allows_id(kept.id or "", call.name)
    if kept.name != call.name:
        yield Symptom("client-differs", at, f"The response named {brief(call.name)}, and the client {brief(kept.name)}")
    elif call.id and kept.id != call.id and not is_mended:
        yield Symptom(
            "client-differs", at, f"The response gave the id {brief(call.id)}, and the client {brief(kept.id)}"
        )
    elif not why_unusable(call.arguments) and not same_arguments(call, kept):
        text, fragments = kept.arguments or "", [fragment for _, fragment in sent.fragments]
        is_part = text in ("", "{}", *fragments) or (call.arguments or "").startswith(text)
        seen = f"The arguments were {brief(call.arguments)}, and the client kept {brief(kept.arguments)}"
        yield Symptom("parsed-too-early" if is_part and capture.streamed else "client-differs", at, seen)
