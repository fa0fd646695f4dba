"""A request keeps its meaning in each API, and has the shape that the API's own SDK declares."""

import itertools
import json

import ollama
import pytest
from anthropic.types.message_create_params import MessageCreateParamsBase
from openai.types.chat.completion_create_params import CompletionCreateParamsBase
from openai.types.responses.response_create_params import ResponseCreateParamsBase
from pydantic import TypeAdapter

from workbench.errors import Unsupported
from workbench.wire.protocols import PATHS
from workbench.wire.request import plain_request, read_request
from workbench.wire.translate import QUESTION, body_for, unsayable

SCHEMA = {"type": "object", "properties": {"id": {"type": "integer", "minimum": 1}}}
TOOL = {"type": "function", "function": {"name": "find", "description": "Find it.", "parameters": SCHEMA}}


def call(id, arguments='{"id": 12345678901234567890}'):
    return {"id": id, "type": "function", "function": {"name": "find", "arguments": arguments}}


CHAT = {
    "model": "m",
    "messages": [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Find both."},
        {"role": "assistant", "content": "Sure.", "reasoning_content": "Two.", "tool_calls": [call("a"), call("b")]},
        {"role": "tool", "tool_call_id": "a", "content": "one"},
        {"role": "tool", "tool_call_id": "b", "content": "two"},
    ],
    "tools": [TOOL],
    "tool_choice": {"type": "function", "function": {"name": "find"}},
    "parallel_tool_calls": False,
    "response_format": {"type": "json_schema", "json_schema": {"name": "answer", "schema": SCHEMA}},
    "stop": ["END"],
    "chat_template_kwargs": {"enable_thinking": True},
}


def translated(body, *apis):
    request = read_request(body)
    for api in apis:
        request = read_request(body_for(request, api), path=PATHS[api])
    return request


def read_through(value):
    """Pydantic checks an `Iterable` only as it is read."""
    if isinstance(value, dict):
        value = value.values()
    if hasattr(value, "__iter__") and not isinstance(value, str):
        for part in value:
            read_through(part)


@pytest.mark.parametrize(
    ("api", "shape"), [("messages", MessageCreateParamsBase), ("chat", CompletionCreateParamsBase)]
)
def test_the_body_has_the_shape_that_the_sdk_declares(api, shape):
    adapter = TypeAdapter(shape)
    read_through(adapter.validate_python(translated(CHAT, "responses", api).body))


def test_a_responses_body_has_the_shape_that_the_sdk_declares():
    adapter = TypeAdapter(ResponseCreateParamsBase)
    read_through(adapter.validate_python(translated(CHAT, "responses").body))


def test_an_ollama_body_has_the_shape_that_the_sdk_declares():
    parsed = ollama._types.ChatRequest.model_validate(translated(CHAT, "ollama").body)
    assert (parsed.think, parsed.format, parsed.messages[3]["tool_name"]) == (True, SCHEMA, "find")


@pytest.mark.parametrize("apis", list(itertools.permutations(["messages", "responses", "ollama"], 2)))
def test_a_request_comes_back_whole_through_any_two_apis(apis):
    before, after = read_request(CHAT), translated(CHAT, *apis, "chat")
    said = [[(m.role, m.text, m.reasoning, m.calls, m.reply_to) for m in each.messages] for each in (before, after)]
    assert said[0] == said[1]
    assert (after.functions, after.thinking) == (before.functions, True)
    lost = {name for api in apis for name in unsayable(before, api)}
    for name in ("tool_choice", "parallel_tool_calls", "response_format", "stop"):
        assert after.body.get(name) == (None if name in lost else CHAT[name])


def test_a_body_in_its_own_protocol_goes_as_it_was_sent():
    assert body_for(read_request(CHAT), "chat") is CHAT


@pytest.mark.parametrize("api", PATHS)
def test_a_request_without_messages_gets_one_question(api):
    request = read_request(body_for(plain_request([TOOL], False), api), path=PATHS[api])
    assert [(message.role, message.text) for message in request.messages] == [("user", QUESTION)]
    assert request.thinking is False


def test_ollamas_results_answer_its_calls_in_order():
    calls = [{"function": {"name": "find", "arguments": {"id": number}}} for number in (1, 2)]
    results = [{"role": "tool", "content": text} for text in ("one", "two")]
    asked, *answers = translated({"messages": [{"role": "assistant", "tool_calls": calls}, *results]}, "chat").messages
    assert [answer.reply_to for answer in answers] == [made.id for made in asked.calls]
    assert [json.loads(made.arguments) for made in asked.calls] == [{"id": 1}, {"id": 2}]


def test_arguments_that_are_no_object_cannot_go_to_messages():
    with pytest.raises(Unsupported, match=r"\$\.messages\[0\]"):
        translated({"messages": [{"role": "assistant", "tool_calls": [call("a", '{"id": ')]}]}, "messages")
