"""Checks of the history that a client replays: whether its calls and replies pair up, and what they hold."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import groupby

from workbench.diagnosis.capture import Capture
from workbench.diagnosis.rules.dialects import dialect_for
from workbench.diagnosis.rules.history_shape import check_history_shape
from workbench.diagnosis.symptoms import Symptom
from workbench.formats.finder import find_call
from workbench.judge.call_fragments import why_unusable
from workbench.text import brief
from workbench.trace import Call
from workbench.wire.history import blocks_with
from workbench.wire.request import Message, Request

RETRIES = 3
_RESULT = re.compile(r"""\W*(?:(?:tool|function)[ _-]?(?:call[ _])?(?:result|response|output)|observation:)""", re.I)
_JOINS_TURNS = ("messages", "bedrock", "gemini")  # these APIs read consecutive messages of one role as one


@dataclass
class _Turn:
    head: Message
    replies: list[Message] = field(default_factory=list)  # the tool messages right after it
    then: Message | None = None


def check_history(request: Request, capture: Capture, issued: set[str]) -> Iterator[Symptom]:
    """`issued` are the ids that the server is known to have sent itself."""
    turns = _turns(request)
    pairing = _Pairing(request)
    yield from check_history_shape(request)
    for turn in turns:
        yield from _check_flattened(request, capture, turn)
        yield from pairing.check(turn)
        yield from _check_calls(request, capture, turn.head, issued)
    yield from _check_retries(request, turns)
    yield from _check_reasoning(request, capture, turns, issued)


def _turns(request: Request) -> list[_Turn]:
    turns = [_Turn(Message("$", "start"))]
    for message in request.messages:
        last = turns[-1]
        if message.role == "tool":
            last.replies.append(message)
        elif request.protocol in _JOINS_TURNS and message.role == last.head.role == "assistant" and not last.replies:
            has_reasoning = last.head.has_reasoning or message.has_reasoning
            last.head = replace(last.head, calls=last.head.calls + message.calls, has_reasoning=has_reasoning)
        else:
            last.then = message
            turns.append(_Turn(message))
    return turns


def _check_flattened(request: Request, capture: Capture, turn: _Turn) -> Iterator[Symptom]:
    head, then = turn.head, turn.then
    if head.role != "assistant" or head.calls:
        return
    call = find_call(head.text, capture.schemas, capture.known_model)
    is_answered = turn.replies or (then and then.role == "user" and _RESULT.match(then.text))
    if not call or not (call.is_made or is_answered):
        return
    seen = f"The assistant message holds a call as text: {brief(head.text)}"
    symptom = Symptom("call-flattened", request.where(head.path), seen)
    yield symptom if is_answered else replace(symptom, severity="warning", refusable=True)


class _Pairing:
    def __init__(self, request: Request) -> None:
        self.request = request
        # Responses has other items that open a call, such as a search for tools.
        items = blocks_with(request.body.get("input"), "call_id")
        opening = [item for item in items if not str(item.get("type")).endswith("_output")]
        self.called: set[str | None] = {call.id for call in request.calls} | {str(item["call_id"]) for item in opening}
        self.answered = {message.reply_to for message in request.messages if message.role == "tool"}

    def check(self, turn: _Turn) -> Iterator[Symptom]:
        calls, replies = turn.head.calls, turn.replies
        has_ids = all(call.id for call in calls) and all(reply.reply_to for reply in replies)
        if self.request.protocol == "ollama" or (self.request.protocol == "gemini" and not has_ids):
            unknown, waiting = replies[len(calls) :], list(calls[len(replies) :])  # these pair up in order
        else:
            ids, answered = {call.id for call in calls} - {None}, {reply.reply_to for reply in replies}
            unknown = [reply for reply in replies if reply.reply_to not in ids]
            waiting = [call for call in calls if call.id not in answered]
            yield from self._repeated(turn)
        if not self.request.continues_stored:  # or the server may hold the calls
            yield from self._unknown(turn, unknown)
        if len(waiting) > len(unknown):
            yield from self._missing(turn, waiting[0])

    def _repeated(self, turn: _Turn) -> Iterator[Symptom]:
        ids = [call.id for call in turn.head.calls if call.id]
        if len(set(ids)) < len(ids):
            seen = f"Calls of one message share an id: {brief(ids)}"
            yield Symptom("history-malformed", self.request.where(turn.head.path), seen, refusable=True)
            return
        answered: set[str | None] = set()
        for reply in turn.replies:
            if reply.reply_to and reply.reply_to in answered:
                seen = f"The call with id {brief(reply.reply_to)} is answered a second time"
                yield Symptom("tool-reply-repeated", self.request.where(reply.path), seen, refusable=True)
            answered.add(reply.reply_to)

    def _unknown(self, turn: _Turn, replies: list[Message]) -> Iterator[Symptom]:
        calls = brief([call.id for call in turn.head.calls]) if turn.head.calls else "no calls"
        for reply in replies:
            is_apart = reply.reply_to is not None and reply.reply_to in self.called
            if is_apart and self.request.protocol == "responses":
                continue  # which does not ask that a reply come right after its call
            start = f"The reply is to {brief(reply.reply_to)}" if reply.reply_to else "The reply has no id"
            seen = f"{start}, and the message before it has {calls}"
            yield Symptom("tool-reply-unknown-id", self.request.where(reply.path), seen, refusable=is_apart)

    def _missing(self, turn: _Turn, call: Call) -> Iterator[Symptom]:
        then, start = turn.then, f"The call of {brief(call.name)} with id {brief(call.id)}"
        is_apart = call.id is not None and call.id in self.answered
        if is_apart and self.request.protocol == "responses":
            return
        if then and then.role == "user" and not is_apart and (then.reply_to or _RESULT.match(then.text)):
            seen = f"{start} is followed by a user message"
            yield Symptom("tool-reply-as-user", self.request.where(then.path), seen)
        seen = f"{start} has no reply right after it" if is_apart else f"{start} has no reply"
        is_last = not then and not turn.replies
        yield Symptom("tool-reply-missing", self.request.where(turn.head.path), seen, refusable=is_apart or is_last)


def _json_calls(message: Message) -> list[Call]:
    return [call for call in message.calls if call.id not in message.free_text_calls]


def _check_calls(request: Request, capture: Capture, message: Message, issued: set[str]) -> Iterator[Symptom]:
    at = request.where(message.path)
    for call in _json_calls(message):
        if problem := why_unusable(call.arguments):
            seen = f"The arguments of {brief(call.name)} are {problem}"
            # Many servers take no arguments at all for {}.
            yield Symptom("history-invalid-json", at, seen, refusable=call.arguments in (None, "", "null"))
    form = dialect_for("call-id-form", capture) if message.calls else None
    for call in message.calls:
        if not form or not call.id or form.allows_id(call.id, call.name):
            continue
        if call.id in issued:
            yield Symptom(form.code, at, f"The id is {brief(call.id)}, as the server sent it, but {form.cited}", "note")
        else:
            yield Symptom(form.code, at, f"The id is {brief(call.id)}, but {form.cited}", refusable=not form.silent)


def _check_retries(request: Request, turns: list[_Turn]) -> Iterator[Symptom]:
    def outcome(turn: _Turn) -> object:
        if any(why_unusable(call.arguments) for call in _json_calls(turn.head)):
            return None
        # Polling repeats a call too, but its replies change.
        return [(call.name, call.arguments) for call in turn.head.calls], [reply.text for reply in turn.replies]

    for same, group in groupby((turn for turn in turns if turn.head.role == "assistant"), outcome):
        heads = [turn.head for turn in group]
        if len(heads) >= RETRIES and heads[0].calls:
            what = "the same call and the same reply" if same else "broken arguments"
            yield Symptom("retry-loop", request.where(heads[0].path), f"{len(heads)} turns in a row have {what}")


def _check_reasoning(request: Request, capture: Capture, turns: list[_Turn], issued: set[str]) -> Iterator[Symptom]:
    """Calls since the user's last question, for APIs that want their reasoning back."""
    asked = [place for place, turn in enumerate(turns) if turn.head.role == "user" and not turns[place - 1].replies]
    calling = [turn.head for turn in turns[max(asked, default=0) :] if turn.head.calls]
    dialect = dialect_for("reasoning-dropped", capture)
    setting = request.body.get("thinking")
    if request.protocol == "messages" and isinstance(setting, dict) and setting.get("type") == "enabled":
        severity, says = "error", "with thinking on, Messages wants the turn to start with its thinking block"
        calling = calling[:1]
    elif dialect and dialect.thinks and request.thinking is not False:
        severity, says = "warning", dialect.cited
    else:
        return
    for message in calling:
        # Where we have the response, it tells whether there was any reasoning to keep.
        if not message.has_reasoning and not any(call.id in issued for call in message.calls):
            seen = f"There is no reasoning, but {says}"
            yield Symptom("reasoning-dropped", request.where(message.path), seen, severity, refusable=True)
