"""A tool loop for applications that runs no call until every call of the turn has been checked."""

import inspect
import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from workbench.corpus.json_schema import BrokenSchema, argument_problems, check_tool_schema
from workbench.diagnosis.capture import Capture
from workbench.diagnosis.doctor import examine
from workbench.diagnosis.endpoint import Endpoint
from workbench.diagnosis.exchange import Exchange, capture_of
from workbench.diagnosis.masking import Masker
from workbench.diagnosis.next_turn import assistant_message
from workbench.diagnosis.paste.sources import as_text
from workbench.diagnosis.rules.calls import why_unusable
from workbench.errors import InputError, WorkbenchError
from workbench.judge.compare import brief, decode_arguments
from workbench.trace import Json, Parse
from workbench.wire.keys import mask
from workbench.wire.request import read_request

__all__ = ["Answer", "Endpoint", "LoopStopped", "run_loop"]

# The calls are whole and certain in spite of these, as we do not join by index alone.
_HARMLESS = {"index-missing", "index-reused", "index-changed", "name-repeated", "id-changed", "arguments-not-string"}
# No word to the model can mend these.
_FATAL = {"stream-cut", "frame-corrupt", "server-error", "rate-limited", "request-rejected", "tools-unsupported"}
_OPEN_SCHEMA = {"additionalProperties", "patternProperties", "allOf", "anyOf", "oneOf", "$ref", "if"}
_REPAIR = "No tool was run. Send the call again, with valid JSON that matches the tool's schema, and nothing else."


@dataclass(frozen=True)
class Answer:
    content: str
    messages: list[Json]  # the whole conversation, to go on from


class LoopStopped(WorkbenchError):
    """The loop failed closed. `messages` is the conversation so far, with the result of every tool that ran."""

    def __init__(self, reason: str, messages: list[Json]) -> None:
        super().__init__(mask(reason))
        self.messages = messages


def run_loop(
    send: Callable[[Json], object], request: Json, functions: Mapping[str, Callable[..., object]], max_turns: int = 8
) -> Answer:
    """Send a Chat Completions request, and run the tools that it calls until the model answers.

    `send` takes a request body and returns the response or stream: an `Endpoint`, or a call of an SDK.
    `functions` has one for each tool, which gets the arguments as keywords. At most `max_turns` requests are sent.
    """
    body: Json = json.loads(as_text(request))
    schemas = _schemas(body, functions)
    messages: list[Json] = body["messages"]
    is_repair = False
    repairs: list[Json] = []
    for turn in range(1, max_turns + 1):
        capture, masker = _ask(send, body | {"messages": list(messages)}, turn, repairs)
        try:
            parse, problems = _inspect(capture, schemas, functions, messages)
        except LoopStopped as stop:
            raise LoopStopped(masker.message(str(stop)), messages) from None
        if not problems and not parse.tool_calls:
            return Answer(parse.content or "", [*messages, assistant_message(capture, parse)])
        if problems and is_repair:
            raise LoopStopped(
                f"The repair turn failed too, so no tool was run. {masker.message(problems[0])}", messages
            )
        if turn == max_turns:
            break  # no request is left to carry a result
        if is_repair := bool(problems):
            repair = _repair(capture, parse, problems)
            repairs += repair
            messages += repair
            continue
        messages.append(assistant_message(capture, parse))
        for call in parse.tool_calls:
            try:
                result = functions[call.name](**decode_arguments(call.arguments))
                text = result if isinstance(result, str) else json.dumps(result, ensure_ascii=False, default=str)
            except Exception as error:
                raise LoopStopped(
                    f"The tool {call.name} raised {error!r} on a valid call. Mend it.", messages
                ) from error
            messages.append({"role": "tool", "tool_call_id": call.id, "content": text})
        if body.get("tool_choice") not in (None, "auto"):
            body["tool_choice"] = "auto"  # or the model could never answer
    raise LoopStopped(f"There is no answer after {max_turns} requests. Raise max_turns, or narrow the task.", messages)


def _schemas(body: Json, functions: Mapping[str, Callable[..., object]]) -> dict[str, Json]:
    request = read_request(body, "request", 1)
    if not request.messages or "messages" not in body:
        raise InputError("The request has no `messages`. Give a Chat Completions request.")
    schemas = {}
    for name, function in request.functions.items():
        if not callable(functions.get(name)) or inspect.iscoroutinefunction(functions[name]):
            raise InputError(f"The tool {name!r} has no function that returns its result. Add a plain one.")
        if not isinstance(schema := function.get("parameters") or {}, dict):
            raise InputError(f"The parameters of {name!r} are not an object. Mend the tool.")
        check_tool_schema(schema)
        # An invented key must not reach a parameter of the function that the tool does not offer.
        schemas[name] = schema if schema.keys() & _OPEN_SCHEMA else schema | {"additionalProperties": False}
    return schemas


def _ask(send: Callable[[Json], object], body: Json, turn: int, repairs: list[Json]) -> tuple[Capture, Masker]:
    # A marker that a repair turn quotes must not pass for one that the user asked for.
    asked = [message for message in body["messages"] if message not in repairs]
    try:
        answer, request = send(body), read_request(body | {"messages": asked})
        if isinstance(answer, Exchange):
            capture = replace(answer.capture(f"turn {turn}"), request=request)
            return capture, Masker([capture], answer.all_keys())
        capture = capture_of(answer, request, f"turn {turn}")
        return capture, Masker([capture], ())
    except Exception as error:
        raise LoopStopped(f"Request {turn} failed with {error!r}. No tool was run for it.", body["messages"]) from error


def _inspect(
    capture: Capture, schemas: dict[str, Json], functions: Mapping[str, Callable[..., object]], messages: list[Json]
) -> tuple[Parse, list[str]]:
    """The message, and what the model must mend. Raises `LoopStopped` for what it cannot."""
    parse, findings = examine(capture)
    errors = [found for found in findings if found.severity == "error" and found.code not in _HARMLESS]
    for found in errors:
        if found.code in _FATAL or found.layer == "replay" or found.code.startswith("tool-spec"):
            raise LoopStopped(f"{found.code}: {found.message}", messages)
    finish = capture.trace.finish_reason
    if not errors and (capture.protocol != "chat" or finish not in ("stop", "tool_calls")):
        raise LoopStopped(f"The response is no finished chat completion (finish reason: {brief(finish)}).", messages)
    if finish == "stop" and parse.tool_calls:  # many servers end whole calls so
        errors = [found for found in errors if found.code != "finish-reason-wrong"]
    problems = [f"{found.code}: {found.seen}." for found in errors]
    try:
        return parse, problems or list(_call_problems(parse, schemas, functions))
    except BrokenSchema as error:
        raise LoopStopped(f"A call cannot be checked, as {error}. Mend the tool's schema.", messages) from None


def _call_problems(parse: Parse, schemas: dict[str, Json], functions: Mapping[str, Any]) -> Iterator[str]:
    """The last gate, which does not count on any finding."""
    for call in parse.tool_calls:
        if call.name not in schemas or not call.id or why_unusable(call.arguments):
            yield f"The call of {brief(call.name)} is not a whole call of a tool on offer."
            continue
        arguments = decode_arguments(call.arguments)
        yield from (f"{call.name}: {problem}." for problem in argument_problems(schemas[call.name], arguments))
        try:
            inspect.signature(functions[call.name]).bind(**arguments)
        except TypeError as error:
            yield f"{call.name}: {error}."


def _repair(capture: Capture, parse: Parse, problems: list[str]) -> list[Json]:
    text, ids = " ".join([*problems, _REPAIR]), {call.id for call in parse.tool_calls if call.id and call.name}
    if not ids or len(ids) < len(parse.tool_calls):
        # Some servers refuse a user message right after a tool's.
        return [{"role": "assistant", "content": "(an unusable call)"}, {"role": "user", "content": text}]
    # Servers refuse a history with broken JSON in it. The reply quotes what was sent.
    calls = tuple(replace(call, arguments="{}") if why_unusable(call.arguments) else call for call in parse.tool_calls)
    replies = [{"role": "tool", "tool_call_id": call.id, "content": text} for call in calls]
    return [assistant_message(capture, replace(parse, tool_calls=calls)), *replies]
