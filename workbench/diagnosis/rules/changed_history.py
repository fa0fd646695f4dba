"""Whether a request still starts with the one before it. If not, a server's cache of the prompt is lost."""

import json
from collections.abc import Iterator
from contextlib import suppress

from workbench.diagnosis.capture import Capture
from workbench.diagnosis.symptoms import Symptom
from workbench.text import brief
from workbench.trace import Call
from workbench.wire.chat import text_of
from workbench.wire.request import Message, Request


def check_history_kept(capture: Capture) -> Iterator[Symptom]:
    """Only the first change, as all that follows it is computed again anyway."""
    before, after = capture.request, capture.next_request
    if not (before and after) or after.continues_stored:
        return
    if (before.protocol, before.model) == (after.protocol, after.model):
        for path, seen in _changes(before, after, capture):
            yield Symptom("history-changed", after.where(path), seen)
            return


def _changes(before: Request, after: Request, capture: Capture) -> Iterator[tuple[str, str]]:
    old, new = before.functions, after.functions
    if old != new:
        yield "$.tools", "The client changed the tools since its last request"
    elif list(old) != list(new):
        yield "$.tools", "The client put the tools in another order than in its last request"
    elif json.dumps(old) != json.dumps(new):
        yield "$.tools", "The client put the keys of a tool's schema in another order than in its last request"
    for key in ("system", "instructions"):
        if text_of(before.body.get(key)) != text_of(after.body.get(key)):
            yield f"$.{key}", "The client changed the instructions since its last request"
    for sent, again in zip(before.messages, after.messages, strict=False):
        if words := _change_of(sent, again):
            yield again.path, f"The client {words} since its last request"
    for copy in after.messages[len(before.messages) :][:1]:
        for call, kept in zip(capture.trace.parse.tool_calls, copy.calls, strict=False):
            if _is_reordered(call, kept):
                yield copy.path, f"The client put the arguments of {brief(call.name)} in another order than the model"


def _change_of(sent: Message, again: Message) -> str | None:
    if (sent.role, sent.text) != (again.role, again.text):
        return "changed this message's text" if sent.role == again.role else "put another message here"
    if sent.reasoning != again.reasoning:
        return f"{'changed' if again.reasoning else 'dropped'} this message's reasoning"
    if any(map(_is_reordered, sent.calls, again.calls)):
        return "put the arguments of this call in another order"
    return "changed this message's calls" if list(map(_gist, sent.calls)) != list(map(_gist, again.calls)) else None


def _is_reordered(call: Call, other: Call) -> bool:
    return _gist(call) != _gist(other) and _gist(call, sort_keys=True) == _gist(other, sort_keys=True)


def _gist(call: Call, sort_keys: bool = False) -> tuple[str, str | None]:
    """Without the spacing of its arguments, which a template writes anew."""
    with suppress(ValueError, RecursionError):
        return call.name, json.dumps(json.loads(call.arguments or "{}"), sort_keys=sort_keys)
    return call.name, call.arguments
