"""The lesson on prompts: a small template of our own, and the reader's renderer held against it."""

import copy
import json
from collections.abc import Callable, Iterator
from typing import Any

from workbench.course.examples import example
from workbench.course.grade_sheet import Attempt
from workbench.errors import InputError, Refused
from workbench.prompts.sample import sample_request
from workbench.prompts.side_by_side import compare_renderers
from workbench.trace import Json
from workbench.views.prompts import Prompts, blocks_of
from workbench.wire.chat import json_text
from workbench.wire.request import Request, read_request

Renderer = Callable[[Json], Any]
_NAME = "your renderer"


class _Graded(dict[str, Any]):
    """A request that the template refuses, as an answer that only calls the template would always match it."""


def request() -> Json:
    """The request that the recorded engines were asked to render."""
    return copy.deepcopy(sample_request(example("glm/glm47--answer").model).body)


def template(body: Json) -> str:
    """What the lesson's model was trained on. It has GLM's markers, in a simpler layout."""
    if isinstance(body, _Graded):
        raise InputError("A renderer does not run the template. Mend the three methods of MyRenderer.")
    lines = ["<|system|>", *(json_text(tool["function"]) for tool in body.get("tools", ()))]
    for message in body["messages"]:
        lines.append("<|observation|>" if message["role"] == "tool" else f"<|{message['role']}|>")
        if message.get("reasoning_content"):
            lines.append(f"<think>{message['reasoning_content']}</think>")
        if message.get("content"):
            lines.append(message["content"])
        for call in message.get("tool_calls", ()):
            arguments = json_text(json.loads(call["function"]["arguments"]))
            lines.append(f"<tool_call>{call['function']['name']} {arguments}</tool_call>")
    return "\n".join([*lines, "<|assistant|>"])


def prompt(renderer: Renderer, body: Json) -> Prompts:
    """The reader's prompt for a request, beside the template's."""

    def theirs(asked: Request) -> str:
        try:
            text = renderer(copy.deepcopy(asked.body))
        except Exception as error:
            raise Refused(f"Your renderer raised {error!r}.") from None
        if not isinstance(text, str):
            raise Refused(f"Your renderer returned {text!r:.80}, which is no string.")
        return text

    def ours(asked: Request) -> str:
        try:
            return template(asked.body)
        except KeyError as error:  # an experiment took out what every request has
            raise Refused(f"it lacks {error}") from None

    model = example("glm/glm47--answer").model
    return Prompts(model, {_NAME: compare_renderers(model, read_request(body), theirs, ours)}, {_NAME: _NAME})


def try_renderer(renderer: Renderer) -> list[Attempt]:
    return [_judged(name, prompt(lambda asked: renderer(_Graded(asked)), body)) for name, body in _requests()]


def _judged(name: str, prompts: Prompts) -> Attempt:
    made = prompts.by_engine[_NAME]
    if made.check.findings:
        first = made.check.findings[0]
        return Attempt(name, first.message, prompts)
    # Printing the whole request loses nothing either, but the model was trained on one layout.
    if any(block.relation == "different" for block in blocks_of(made, prompts.model)):
        return Attempt(name, "Your prompt differs from the template's in the marked lines.", prompts)
    return Attempt(name, None, prompts)


def _requests() -> Iterator[tuple[str, Json]]:
    yield "the-example", request()
    tags = {"type": "array", "items": {"type": "string", "maxLength": 12}, "uniqueItems": True, "x-order": 7}
    yield "other-keywords", _changed(properties={"tags": tags, "fare": {"oneOf": [{"const": 5}, {"const": 9}]}})
    yield "zero-and-false", _changed(properties={"cars": {"type": "integer", "minimum": 0}, "pets": {"default": False}})
    yield "decimals", _changed(arguments={"fare": 12.5, "seats": 3, "paid": True, "note": None})
    yield "a-nested-long-number", _changed(arguments={"others": [{"booking": 98765432109876543210}]})
    yield "an-indented-result", _changed(result="    Deck A\n    Deck B\n")

    body = request()
    *_, past, result = body["messages"]
    call = past["tool_calls"][0]
    calls = [call | {"id": id, "function": call["function"] | {"arguments": json_text({"deck": id})}} for id in "ab"]
    again = {"role": "assistant", "content": "Two more.", "reasoning_content": "Both decks.", "tool_calls": calls}
    body["messages"] += [again, *(result | {"tool_call_id": id, "content": f"Deck {id}."} for id in "ab")]
    body["messages"] += [{"role": "assistant", "content": "Done."}, {"role": "user", "content": "Thank you."}]
    # With the keys that the lesson's renderer fills in, so that an answer may go on filling them in.
    schema = {"type": "object", "properties": {}, "required": [], "additionalProperties": False}
    cancel = {"name": "cancel", "description": "Give up.", "parameters": schema, "strict": True}
    body["tools"].append({"type": "function", "function": cancel})
    yield "more-turns-and-tools", body


def _changed(properties: Json | None = None, arguments: Json | None = None, result: str | None = None) -> Json:
    body = request()
    body["tools"][0]["function"]["parameters"]["properties"] |= properties or {}
    if arguments:
        body["messages"][2]["tool_calls"][0]["function"]["arguments"] = json_text(arguments)
    if result:
        body["messages"][3]["content"] = result
    return body
