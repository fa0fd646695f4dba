"""The exercise in which the reader writes a client."""

import copy
import json
from collections.abc import Callable, Iterator
from itertools import chain, zip_longest
from typing import Any

from workbench.course.examples import stream
from workbench.course.grade_sheet import Attempt
from workbench.diagnosis.doctor import doctor
from workbench.text import brief
from workbench.trace import Json, Parse, assemble
from workbench.wire.chat import read_chunk

_RUN, _MODEL = "vllm-0.36.0", "glm/glm47"
_WHOLE = ("two-calls", "one-call", "three-tools", "reasoning-text-and-calls", "answer", "reasoned-answer")
_CUT = ("cut-in-value", "cut-in-second-call", "cut-in-answer", "cut-in-reasoning")


def try_client(client: Callable[..., Any]) -> list[Attempt]:
    return [_tried(client, name, request, chunks) for name, request, chunks in _streams()]


def _streams() -> Iterator[tuple[str, Json, list[Json]]]:
    """Recorded streams, and then some of them changed in ways that the API allows and other servers use."""
    for name in (*_WHOLE, *_CUT):
        yield name, *stream(_RUN, f"{_MODEL}--{name}")
    yield "all-in-one-chunk", *stream(_RUN, f"{_MODEL}--reasoning-text-and-calls", "one")
    request, chunks = stream(_RUN, f"{_MODEL}--two-calls")
    yield "interleaved-calls", request, _interleaved(chunks)
    yield "cut-with-valid-json", request, _ending_in("length", chunks)
    yield "calls-that-end-in-stop", request, _ending_in("stop", chunks)


def _interleaved(chunks: list[Json]) -> list[Json]:
    """The calls' fragments take turns, so that only `index` tells them apart."""
    by_index: dict[int, list[Json]] = {}
    for chunk in chunks:
        for part in chunk["choices"][0]["delta"].get("tool_calls", ()):
            by_index.setdefault(part["index"], []).append(_chunk({"tool_calls": [part]}, None))
    turns = chain.from_iterable(zip_longest(*by_index.values()))
    return [*filter(None, turns), _chunk({}, "tool_calls")]


def _ending_in(reason: str, chunks: list[Json]) -> list[Json]:
    """The last fragment carries the reason, in place of the empty chunk after it."""
    *before, last, _ = chunks
    return [*before, _chunk(last["choices"][0]["delta"], reason)]


def _chunk(delta: Json, finish_reason: str | None) -> Json:
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}


def _tried(client: Callable[..., Any], name: str, request: Json, chunks: list[Json]) -> Attempt:
    diagnosis = doctor(request, chunks)
    ran: list[str] = []

    def run_tool(name: str, arguments: Json) -> str:
        ran.append(_result(name, arguments))
        return ran[-1]

    try:
        messages = client(copy.deepcopy(chunks), run_tool)
    except Exception as error:
        return Attempt(name, f"Your function raised {error!r}.", diagnosis)
    if not isinstance(messages, list) or not all(isinstance(message, dict) for message in messages):
        return Attempt(name, f"Your function returned {messages!r:.80}. Return a list of messages.", diagnosis)
    if chunks[-1]["choices"][0]["finish_reason"] == "length":
        problem = "The finish reason is `length`, so run no tool and return []." if ran or messages else None
        return Attempt(name, problem, diagnosis)
    sent = assemble(filter(None, map(read_chunk, chunks)))
    problems = chain(_message_problems(sent, messages), _reply_problems(sent, messages[1:], ran))
    return Attempt(name, next(problems, None), diagnosis)


def _result(tool: str, arguments: object) -> str:
    return f"{tool}({json.dumps(arguments, sort_keys=True)})"


def _message_problems(sent: Parse, messages: list[Json]) -> Iterator[str]:
    """Only the first problem is read, so each check may count on those before it."""
    if not messages or messages[0].get("role") != "assistant":
        yield "The list should start with the assistant's message."
    for field, text in (("content", sent.content), ("reasoning_content", sent.reasoning_content)):
        if (kept := messages[0].get(field) or None) != text:
            yield f"The stream's {field} was {brief(text)}, and the assistant's message has {brief(kept)}."
    calls = messages[0].get("tool_calls") or []
    if not isinstance(calls, list) or not all(_is_call(call) for call in calls):
        yield '`tool_calls` should be a list of {"id": ..., "type": "function", "function": {"name", "arguments"}}.'
    if len(calls) != len(sent.tool_calls):
        yield f"The stream has {len(sent.tool_calls)} calls, and the assistant's message has {len(calls)}."
    for number, (call, wanted) in enumerate(zip(calls, sent.tool_calls, strict=True)):
        name, arguments = call["function"].get("name"), call["function"].get("arguments")
        if not isinstance(arguments, str):
            yield "In the history, a call's arguments are JSON text, as in the stream. Yours are not a string."
        if (call.get("id"), name) != (wanted.id, wanted.name):
            yield f"Call {number} is {wanted.name} with the id {wanted.id}. You have {name} with {call.get('id')}."
        if _value_of(arguments) != _value_of(wanted.arguments or ""):
            yield f"Call {number} has the arguments {brief(wanted.arguments)}. You have {brief(arguments)}."


def _is_call(call: object) -> bool:
    return isinstance(call, dict) and call.get("type") == "function" and isinstance(call.get("function"), dict)


def _value_of(arguments: str) -> object:
    try:
        return json.loads(arguments)
    except ValueError:
        return None


def _reply_problems(sent: Parse, replies: list[Json], ran: list[str]) -> Iterator[str]:
    results = {call.id: _result(call.name, _value_of(call.arguments or "")) for call in sent.tool_calls}
    if sorted(ran) != sorted(results.values()):
        yield f"Each call should run once, with its arguments as a dict. These ran: {', '.join(ran) or 'none'}."
    if any(reply.get("role") != "tool" for reply in replies):
        yield "After the assistant's message come only the replies, each with the role `tool`."
    if len(replies) != len(results):
        yield f"Each call needs exactly one reply. There are {len(results)} calls and {len(replies)} replies."
    if results != {str(reply.get("tool_call_id")): reply.get("content") for reply in replies}:
        yield "Each reply needs its call's id as `tool_call_id`, and that call's own result as the content."
