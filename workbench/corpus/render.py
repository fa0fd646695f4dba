"""The raw output that would spell a message, as the model's own chat template writes it."""

import json
import re
from dataclasses import dataclass
from functools import cache
from typing import Any

from msgspec.structs import replace

from workbench.errors import InputError, WorkbenchError
from workbench.formats.models import Model, Template
from workbench.formats.past_turn import Writer, without_empty_thought
from workbench.formats.read import read
from workbench.formats.sandbox import TemplateRefused
from workbench.models.templates import find_template
from workbench.parser.escapes import SURROGATE
from workbench.parser.reading import Reading
from workbench.parser.turn import opens_reasoning
from workbench.trace import Json
from workbench.wire.request import Message, read_request

_PUT_BACK = (
    "The template drops the reasoning of a past turn, so it was put between the markers that the template names."
)


class Inexpressible(InputError):
    """The format or its template cannot say this message, for the reason given."""


@dataclass(frozen=True)
class Rendered:
    raw: str
    generation_prompt: str
    thinking: bool | None  # the request's flag; None for a model that cannot think
    changes: tuple[str, ...]  # how it differs from the past turn that the template wrote


def writer_for(model: Model, template: Template | None = None, earlier_calls: int = 0) -> Writer:
    template = template or _official(model)
    # A fallback only writes our fixtures, and may be one of llama.cpp's.
    history = model.history if template.official else replace(model.history, dialect="llama.cpp")
    return Writer(template.text, history, model.bos or "", model.stops[0], earlier_calls)


def read_messages(entries: list[Any], source: str, line: int = 1) -> tuple[Message, ...]:
    """Messages that people write, in which a call may be just its name and arguments."""

    def with_functions(entry: Any) -> Any:
        match entry:
            case {"tool_calls": list(calls)} if all(isinstance(call, dict) for call in calls):
                return entry | {
                    "tool_calls": [
                        call if "function" in call else {"id": call.get("id"), "function": call} for call in calls
                    ]
                }
            case {"function_call": dict(call)}:
                return entry | {"tool_calls": [{"function": call}]}
            case {"tool_calls": calls} if calls:
                raise InputError(f"{source}: `tool_calls` must be a list of calls.")
        return entry

    return read_request({"messages": list(map(with_functions, entries))}, source, line, protocol="chat").messages


def message_to_write(message: Message) -> Json:
    """In the form that `render` takes."""
    calls = []
    for call in message.calls:
        try:
            calls.append({"name": call.name, "arguments": {**json.loads(call.arguments or "{}")}})
        except (ValueError, TypeError, RecursionError):
            raise Inexpressible(f"the arguments at {message.path} are no JSON object") from None
    if not (message.text or message.reasoning or calls):
        raise Inexpressible(f"the message at {message.path} says nothing")
    return {"content": message.text or None, "reasoning_content": message.reasoning or None, "tool_calls": calls}


def render(
    message: Json, tools: list[Json], model: Model, template: Template | None = None, earlier_calls: int = 0
) -> Rendered:
    """Write `{content, reasoning_content, tool_calls: [{name, arguments}]}`, with thinking on if it has reasoning.

    The template defaults to the official one. It may lose part of the message: `express` checks that it does not.
    It is written as a first turn, but a format that numbers its calls may count on from the `earlier_calls`.
    """
    first = _render(message, tools, model, writer_for(model, template))
    if earlier_calls and any(read(first.raw, model, tools, first.generation_prompt).ids):
        return _render(message, tools, model, writer_for(model, template, earlier_calls))
    return first


def _render(message: Json, tools: list[Json], model: Model, writer: Writer) -> Rendered:
    reasoning, history = message["reasoning_content"], model.history
    if reasoning and model.thinking_prompt is None:
        raise Inexpressible("the model does not reason")
    thinking = None if model.thinking_prompt is None else bool(reasoning)
    prompt = model.generation_prompt(thinking)
    changes = []
    try:
        turn = _after_prompt(writer.turn(message, tools, thinking), prompt, model)
        if reasoning and history.header and opens_reasoning(prompt, model.format):
            other = writer.turn(message | {"reasoning_content": "Other " + reasoning}, tools, thinking)
            if _after_prompt(other, prompt, model) == turn:
                turn = reasoning + model.format.reasoning_close[0] + without_empty_thought(turn, model.format)
                changes.append(_PUT_BACK)
    except TemplateRefused as error:
        raise Inexpressible(f"the template refuses it ({error})") from None
    for stop in model.plain_stops:
        if turn.rstrip().endswith(stop):
            turn = turn.rpartition(stop)[0]
            break
    raw = re.sub(*history.rewrite, turn) if history.rewrite else turn
    if raw != turn:
        changes.append(history.note)
    return Rendered(raw, prompt, thinking, tuple(changes))


def _after_prompt(turn: str, prompt: str, model: Model) -> str:
    """The part of a past turn that the model itself would have written."""
    header, format = model.history.header, model.format
    if not header:
        # A prompt that turns thinking off may add an empty thought, which a past turn does not keep.
        for start in (prompt, model.generation_prompt(True)):
            if prompt.startswith(start) and start in turn:
                return turn.partition(start)[2]
        raise Inexpressible(f"the template does not write a past turn that starts with {prompt!r}")
    body, in_prompt = turn.partition(header)[2], prompt.partition(header)[2]
    if body.startswith(in_prompt):
        return body.removeprefix(in_prompt)
    if opens_reasoning(prompt, format):
        return body.lstrip().removeprefix((format.reasoning_open or "").strip()).lstrip("\n")
    return without_empty_thought(body, format)


def express(
    message: Json, tools: list[Json], model: Model, template: Template | None = None, earlier_calls: int = 0
) -> tuple[Rendered, Reading]:
    """Render a message and read it back. Raises `Inexpressible` unless the output says it, and nothing else."""
    rendered = render(message, tools, model, template, earlier_calls)
    reading = read(rendered.raw, model, tools, rendered.generation_prompt)
    if stop := model.early_stop(rendered.raw):
        raise Inexpressible(f"the output would stop at {stop}")
    if SURROGATE.search(rendered.raw):
        raise Inexpressible("it holds half of a surrogate pair, which is not text")
    if reading.problem:
        raise Inexpressible(f"the output is off format or ambiguous: {reading.problem[1]}")
    parse, wanted = reading.parse, message["tool_calls"]
    if len(parse.tool_calls) != len(wanted):
        raise Inexpressible(f"the template writes {len(parse.tool_calls)} of its {len(wanted)} calls")
    for field, got in (("content", parse.content), ("reasoning_content", parse.reasoning_content)):
        if got != (message[field] or None):
            raise Inexpressible(f"the template {'changes' if got else 'has no place for'} its {field}")
    for call, want in zip(parse.tool_calls, wanted, strict=True):
        got_text = json.dumps(json.loads(call.arguments or ""), sort_keys=True)
        wanted_text = json.dumps(want["arguments"], sort_keys=True)
        if (call.name, got_text) != (want["name"], wanted_text):
            raise Inexpressible(f"the template writes the call to {want['name']} so that it reads as another")
    return rendered, reading


def why_inexpressible(message: Json, tools: list[Json], model: Model, template: Template | None = None) -> str | None:
    try:
        express(message, tools, model, template)
    except Inexpressible as error:
        return str(error)
    return None


@cache
def _official(model: Model) -> Template:
    template = find_template(model)
    if template is None:
        raise WorkbenchError(f"No chat template was found for {model.repo}. Pass --hub DIR.")
    return template
