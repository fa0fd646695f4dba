"""A tool loop for applications that runs no call until every call of the turn has been checked."""

import inspect
import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from referencing.exceptions import Unresolvable

from workbench.diagnosis.capture import Capture
from workbench.diagnosis.doctor import examine
from workbench.diagnosis.endpoint import Endpoint
from workbench.diagnosis.exchange import Exchange, capture_of
from workbench.diagnosis.masking import CaptureRedactor
from workbench.diagnosis.next_turn import assistant_message
from workbench.diagnosis.reading.sources import as_text
from workbench.diagnosis.symptoms import Symptom
from workbench.errors import InputError, WorkbenchError
from workbench.judge.call_fragments import why_unusable
from workbench.judge.compare import decode_arguments, same_call, strings_in
from workbench.parser.escapes import SURROGATE
from workbench.redact import Redactor
from workbench.schema import BrokenSchema, argument_problems, check_tool_schema, unlisted_keys
from workbench.text import brief
from workbench.trace import Call, Json, Parse
from workbench.wire.chat import json_text
from workbench.wire.request import read_request

__all__ = ["Answer", "Endpoint", "LoopStopped", "run_loop"]

Functions = Mapping[str, Callable[..., object]]

# The calls are whole and certain in spite of these, as we do not join by index alone.
_HARMLESS = {"index-missing", "index-reused", "index-changed", "name-repeated", "id-changed", "arguments-not-string"}
# The server refused the model's output, and a repair turn can tell the model so.
_MENDABLE_REFUSALS = {"parser-failed", "tool-unknown", "arguments-schema"}
# No word to the model can mend these.
_FATAL = {
    "connection-failed",
    "stream-cut",
    "frame-corrupt",
    "server-error",
    "rate-limited",
    "request-rejected",
    "error-unexplained",
}
_REPAIR = "No tool was run. Send the call again, with valid JSON that matches the tool's schema, and nothing else."
_NOT_RUN_AGAIN = "This call was not run again, as it repeats the one before it. That one's result was: "
_REPLACEMENT = "\ufffd"  # what a decoder leaves of bytes that are not UTF-8


@dataclass(frozen=True)
class Answer:
    content: str
    messages: list[Json]  # the whole conversation, to go on from


class LoopStopped(WorkbenchError):
    """The loop failed closed. `messages` is the conversation so far, with the result of every tool that ran."""

    def __init__(self, reason: str, messages: list[Json]) -> None:
        super().__init__(reason)
        self.messages = messages


def run_loop(send: Callable[[Json], object], request: Json, functions: Functions, max_turns: int = 8) -> Answer:
    """Send a Chat Completions request, and run the tools that it calls until the model answers.

    Args:
        send: Takes a request body and returns the response or stream: an `Endpoint`, or a call of an SDK.
        request: The first request.
        functions: One for each tool, by name. It gets the arguments as keywords.
        max_turns: How many requests may be sent.
    """
    loop = _Loop(send, json.loads(as_text(request)), functions)
    is_repair = False
    for turn in range(1, max_turns + 1):
        capture = loop.ask(turn)
        parse, problems = loop.inspect(capture)
        if not problems and not parse.tool_calls:
            return Answer(parse.content or "", [*loop.messages, assistant_message(capture, parse)])
        if problems and is_repair:
            raise loop.stopped(f"The repair turn failed too, so no tool was run. {problems[0]}")
        if turn == max_turns:
            break  # no request is left to carry a result
        is_repair = bool(problems)
        if problems:
            loop.repair(capture, parse, problems)
        else:
            loop.run(capture, parse)
    raise loop.stopped(f"There is no answer after {max_turns} requests. Raise max_turns, or narrow the task.")


class _Loop:
    def __init__(self, send: Callable[[Json], object], body: Json, functions: Functions) -> None:
        self._send, self._body, self._functions = send, body, functions
        self._schemas = _schemas(body, functions)
        self.messages: list[Json] = body["messages"]
        self._repairs: list[Json] = []
        self._outcomes: list[list[tuple[Call, str]]] = []  # each turn's calls, with their results
        self._redactor = Redactor(body)

    def stopped(self, reason: str) -> LoopStopped:
        return LoopStopped(self._redactor.message(reason), self.messages)

    def ask(self, turn: int) -> Capture:
        # A marker that a repair turn quotes must not pass for one that the user asked for.
        asked = [message for message in self.messages if message not in self._repairs]
        request, source = read_request(self._body | {"messages": asked}), f"turn {turn}"
        try:
            answer = self._send(self._body | {"messages": list(self.messages)})
            if isinstance(answer, Exchange):
                capture = replace(answer.capture(source), request=request)
                self._redactor.take_over(answer.redactor())
            else:
                capture = capture_of(answer, request, source)
        except Exception as error:
            raise self.stopped(f"Request {turn} failed with {error!r}. No tool was run for it.") from error
        self._redactor = CaptureRedactor([capture], self._redactor)
        return capture

    def inspect(self, capture: Capture) -> tuple[Parse, list[str]]:
        """The message, and what the model must mend. Raises `LoopStopped` for what it cannot."""
        parse, symptoms = examine(replace(capture, other_choices=()))
        errors = [symptom for symptom in symptoms if symptom.is_error and symptom.code not in _HARMLESS]
        for symptom in filter(_is_fatal, errors):
            raise self.stopped(f"{symptom.code}: {symptom.message}")
        finish = capture.finish_reason
        # Snowflake gives a whole response no finish reason.
        is_whole = not (finish or capture.streamed) and bool(parse.content or parse.tool_calls)
        if capture.envelope.unread:
            raise self.stopped(f"The response holds {capture.envelope.unread}, which the loop does not read.")
        if not errors and (capture.protocol != "chat" or not (is_whole or finish in ("stop", "tool_calls"))):
            raise self.stopped(f"The response is not a finished chat completion (finish reason: {brief(finish)}).")
        if finish == "stop" and parse.tool_calls:  # many servers end whole calls so
            errors = [symptom for symptom in errors if symptom.code != "finish-reason-wrong"]
        problems = [f"{symptom.code}: {symptom.seen}." for symptom in errors]
        try:
            for call in () if problems else parse.tool_calls:
                problems += self._problems(call)
        except (BrokenSchema, Unresolvable, RecursionError) as error:
            raise self.stopped(f"A call cannot be checked, as {error}. Fix the tool's schema.") from None
        return parse, problems

    def _problems(self, call: Call) -> list[str]:
        """The last gate, which does not count on any symptom."""
        if call.name not in self._schemas or not call.id or why_unusable(call.arguments):
            return [f"The call of {brief(call.name)} is not a whole call of a tool on offer."]
        schema, arguments = self._schemas[call.name], decode_arguments(call.arguments)
        problems = [*self._damaged_values(arguments), *argument_problems(schema, arguments)]
        if not problems:
            problems = [f"{path} is not in the schema" for path in unlisted_keys(schema, arguments)]
        try:
            inspect.signature(self._functions[call.name]).bind(**arguments)
        except TypeError as error:
            problems.append(str(error))
        return [f"{call.name}: {problem}." for problem in problems]

    def _damaged_values(self, arguments: Json) -> Iterator[str]:
        try:
            json.dumps(arguments, allow_nan=False)
        except ValueError:
            yield "a number is too large"
        text = "".join(strings_in(arguments))
        if SURROGATE.search(text):
            yield "a string holds half of a character"
        if _REPLACEMENT in text:
            given = [message for message in self.messages if message.get("role") != "assistant"]
            if _REPLACEMENT not in json_text([message for message in given if message not in self._repairs]):
                yield "a string holds U+FFFD in place of a broken character"

    def repair(self, capture: Capture, parse: Parse, problems: list[str]) -> None:
        added = _repair_turn(capture, parse, problems)
        self._repairs += added
        self.messages += added

    def run(self, capture: Capture, parse: Parse) -> None:
        if self._is_stuck(parse.tool_calls):
            raise self.stopped("retry-loop: The model repeats calls that got the same replies twice. Change the task.")
        self.messages.append(assistant_message(capture, parse))
        outcome: list[tuple[Call, str]] = []
        for call in parse.tool_calls:
            # Only straight after the same call, as any call between them may have changed what it does.
            if outcome and same_call(outcome[-1][0], call):
                reply = _NOT_RUN_AGAIN + outcome[-1][1]
            else:
                reply = self._result(call)
                outcome.append((call, reply))
            self.messages.append({"role": "tool", "tool_call_id": call.id, "content": reply})
        self._outcomes.append(outcome)
        if self._body.get("tool_choice") not in (None, "auto"):
            self._body["tool_choice"] = _unforced(self._body["tool_choice"])

    def _is_stuck(self, calls: tuple[Call, ...]) -> bool:
        """Polling repeats a call too, but its replies change."""
        if len(self._outcomes) < 2:
            return False
        for call in calls:
            before, last = ({text for ran, text in turn if same_call(ran, call)} for turn in self._outcomes[-2:])
            if not last or before != last:
                return False
        return True

    def _result(self, call: Call) -> str:
        try:
            result = self._functions[call.name](**decode_arguments(call.arguments))
            return result if isinstance(result, str) else json.dumps(result, ensure_ascii=False, default=str)
        except Exception as error:
            raise self.stopped(f"The tool {call.name} raised {error!r} on a valid call. Fix it.") from error


def _schemas(body: Json, functions: Functions) -> dict[str, Json]:
    request = read_request(body)
    if not request.messages or "messages" not in body:
        raise InputError("The request has no `messages`. Give a Chat Completions request.")
    schemas = {}
    for name, function in request.functions.items():
        if not callable(functions.get(name)) or inspect.iscoroutinefunction(functions[name]):
            raise InputError(f"The tool {name!r} has no function that returns its result. Add a plain one.")
        schemas[name] = function.get("parameters") or {}
        if not isinstance(schemas[name], dict):
            raise InputError(f"The parameters of {name!r} are not an object. Fix the tool.")
        check_tool_schema(schemas[name])
    return schemas


def _is_fatal(symptom: Symptom) -> bool:
    return symptom.code in _FATAL or (symptom.told and symptom.code not in _MENDABLE_REFUSALS)


def _unforced(choice: Any) -> Any:
    """Under a forced choice the model could never answer. A narrowed list of tools stays narrow."""
    if isinstance(choice, dict) and isinstance(choice.get("allowed_tools"), dict):
        return choice | {"allowed_tools": choice["allowed_tools"] | {"mode": "auto"}}
    return "auto"


def _repair_turn(capture: Capture, parse: Parse, problems: list[str]) -> list[Json]:
    text = " ".join([*problems, _REPAIR])
    ids = {call.id for call in parse.tool_calls if call.id and call.name}
    if not ids or len(ids) < len(parse.tool_calls):
        # Some servers refuse a user message right after a tool's.
        return [{"role": "assistant", "content": "(an unusable call)"}, {"role": "user", "content": text}]
    # Servers refuse a history with broken JSON in it. The reply quotes what was sent.
    calls = tuple(replace(call, arguments="{}") if why_unusable(call.arguments) else call for call in parse.tool_calls)
    replies = [{"role": "tool", "tool_call_id": call.id, "content": text} for call in calls]
    return [assistant_message(capture, replace(parse, tool_calls=calls)), *replies]
