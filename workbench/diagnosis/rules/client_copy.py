"""Checks of what a client kept: the calls of a response against the next request's copy of them."""

from collections.abc import Iterator, Sequence

from workbench.diagnosis.capture import Capture
from workbench.diagnosis.rules.dialects import dialect_for
from workbench.diagnosis.symptoms import Symptom
from workbench.judge.call_fragments import SentCall, why_unusable
from workbench.judge.compare import same_arguments
from workbench.text import brief
from workbench.trace import Call
from workbench.wire.request import Message, Request


def check_client(capture: Capture, sent: Sequence[SentCall]) -> Iterator[Symptom]:
    request = capture.next_request
    if not request or not sent:
        return
    ids = {call.id for call in sent} - {None}
    added = request.messages[len(capture.request.messages) if capture.request else 0 :]
    copy = _copy(request, added, ids)
    if not copy or not copy.calls:
        if not request.continues_stored and (copy or any(message.role == "tool" for message in added)):
            seen = f"The response made {len(sent)} calls, and the next request holds none of them"
            yield Symptom("call-flattened", request.where(copy.path if copy else "$.messages"), seen)
        return
    at, kept = request.where(copy.path), _kept_calls(request, copy, ids)
    if len(ids) == len(sent) and ids <= {call.id for call in kept}:  # a client may add calls of its own
        names = {call.name for call in sent}
        kept = [call for call in kept if call.id in ids or call.name in names or not call.name]
    if len(kept) != len(sent):
        yield Symptom("client-differs", at, f"The response made {len(sent)} calls, and the client kept {len(kept)}")
    else:
        by_id = {call.id: call for call in kept}
        if len(ids) == len(sent) and ids == by_id.keys():
            kept = [by_id[call.id] for call in sent]
        for call, its_copy in zip(sent, kept, strict=True):
            yield from _compare(call, its_copy, at, capture, request)
    yield from _check_reasoning(capture, request, copy)


def _copy(request: Request, added: Sequence[Message], ids: set[str | None]) -> Message | None:
    """The message that stands for the response: the first new one with calls, unless an older one has their ids."""
    fresh: list[Message] = []
    for message in added:
        if message.role == "assistant":
            fresh.append(message)
        elif fresh:
            break
    first = next((message for message in fresh if message.calls), fresh[0] if fresh else None)
    matching = [message for message in request.messages if any(call.id in ids for call in message.calls)]
    return matching[-1] if matching and first not in matching else first


def _kept_calls(request: Request, copy: Message, ids: set[str | None]) -> list[Call]:
    """A client may replay each call of a turn as a message of its own."""
    kept = list(copy.calls)
    for message in request.messages[request.messages.index(copy) + 1 :]:
        if message.role == "user":
            break
        missing = ids - {call.id for call in kept}
        kept += [call for call in message.calls if call.id in missing]
    return kept


def _compare(sent: SentCall, kept: Call, at: str, capture: Capture, request: Request) -> Iterator[Symptom]:
    call = sent.call
    if kept.name != call.name:
        yield Symptom("client-differs", at, f"The response named {brief(call.name)}, and the client {brief(kept.name)}")
        return
    if call.id and kept.id != call.id:
        yield from _check_new_id(call, kept, at, capture, request)
    if why_unusable(call.arguments) or same_arguments(call, kept):
        return
    text, fragments = kept.arguments or "", [fragment for _, fragment in sent.fragments]
    seen = f"The arguments were {brief(call.arguments)}, and the client kept {brief(kept.arguments)}"
    # These protocols open a call with an empty input, which a client keeps if it reads no fragment at all.
    if text == "{}" and capture.protocol in ("messages", "bedrock") and capture.streamed:
        advice = "Join the input fragments of each block, and parse them when the block stops."
        yield Symptom("client-differs", at, seen, remedy=advice)
        return
    is_part = text in ("", "{}", *fragments) or (call.arguments or "").startswith(text)
    yield Symptom("parsed-too-early" if is_part and capture.streamed else "client-differs", at, seen)


def _check_new_id(call: Call, kept: Call, at: str, capture: Capture, request: Request) -> Iterator[Symptom]:
    form = dialect_for("call-id-form", capture)
    if form and form.allows_id(kept.id or "", call.name):
        return  # the client mended it
    if kept.id is None and request.protocol in ("ollama", "gemini"):
        return  # these pair calls and replies in order
    seen = f"The response gave the id {brief(call.id)}, and the client {brief(kept.id)}"
    if kept.id and any(message.reply_to == kept.id for message in request.messages):
        advice = "That does no harm, unless the server or the model reads the id."
        yield Symptom(
            "client-differs", at, f"{seen}, in the call and in its reply", "warning", remedy=advice, refusable=True
        )
    else:
        yield Symptom("client-differs", at, seen)


def _check_reasoning(capture: Capture, request: Request, copy: Message) -> Iterator[Symptom]:
    place = request.messages.index(copy)
    before = request.messages[place - 1] if place else None
    turn = [before, copy] if before and before.role == "assistant" else [copy]
    at = request.where(copy.path)
    is_same_route = not capture.request or (capture.request.protocol, capture.request.model) == (
        request.protocol,
        request.model,
    )
    if not is_same_route or request.continues_stored:
        return  # reasoning does not carry over to another model
    if capture.envelope.signed:
        if not any(message.has_reasoning for message in turn):
            seen = "The response's signed reasoning is not replayed with its calls"
            advice = "Send thinking blocks and thought signatures back unchanged, in the message that holds the calls."
            yield Symptom("reasoning-dropped", at, seen, "error", remedy=advice, refusable=True)
        return
    reasoning = capture.trace.parse.reasoning_content
    if not reasoning or any(message.reasoning or reasoning.strip() in message.text for message in turn):
        return
    seen = "The response's reasoning is not replayed"
    if dialect := dialect_for("reasoning-dropped", capture):
        yield Symptom(dialect.code, at, f"{seen}, but {dialect.cited}", refusable=not dialect.silent)
    else:
        yield Symptom("reasoning-dropped", at, seen, "warning" if _template_reads_reasoning(capture) else "note")


def _template_reads_reasoning(capture: Capture) -> bool:
    """The templates of the thinking models that we know put a turn's reasoning back into the prompt."""
    model = capture.known_model
    return model is not None and model.thinking_prompt is not None
