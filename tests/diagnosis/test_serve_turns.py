"""`serve` in a client's tests, and what is said of a client that changes its history."""

import copy
import json

import httpx
import pytest
from helpers import GLM, WRITE, call
from invented import template

import workbench as wb

ASK = {"role": "user", "content": "Write it."}
CALL = {"reasoning_content": "Hm.", "tool_calls": [call("milk", count=2)]}


@pytest.fixture(scope="module")
def vllm():
    with wb.engine("vllm") as warm:
        yield warm


def ask(server, messages, tools=(WRITE,)):
    body = {"model": "m", "messages": messages} | ({"tools": tools} if tools else {})
    return httpx.post(f"{server.url}/chat/completions", json=body, timeout=60).json()


def converse(vllm, tmp_path, change=lambda message: None):
    lines, say = [], [CALL, lambda body: {"content": f"It says {body['messages'][-1]['content']}."}]
    with wb.serve(vllm, model=GLM, say=say, out=tmp_path, show=lines.append) as server:
        title = ask(server, [{"role": "user", "content": "Name this chat."}], tools=None)["choices"][0]["message"]
        message = ask(server, [ASK])["choices"][0]["message"]
        change(message)
        ask(server, [{"role": "user", "content": "Name it again."}], tools=None)
        result = {"role": "tool", "tool_call_id": message["tool_calls"][0]["id"], "content": "ok"}
        answer = ask(server, [ASK, message, result])["choices"][0]["message"]
    assert (title["content"], answer["content"]) == ("Done.", "It says ok.")
    return server, "\n".join(lines)


def test_turns_are_messages_or_functions_and_a_title_request_uses_none(vllm, tmp_path):
    server, shown = converse(vllm, tmp_path)
    assert (server.diagnosis().findings, "prefix" in shown) == ((), False)
    assert wb.prompt(server.captures[-1], vllm, model=GLM).findings.empty
    assert wb.load_fixtures(model=GLM, tools=server.captures[-1])[0].tools[0]["function"]["name"] == "write"


def test_a_client_that_sorts_keys_breaks_the_prefix_and_gets_a_note(vllm, tmp_path):
    def sort_keys(message):
        function = message["tool_calls"][0]["function"]
        function["arguments"] = json.dumps(json.loads(function["arguments"]), sort_keys=True)

    server, shown = converse(vllm, tmp_path, sort_keys)
    [words] = server.prefix_breaks
    assert words.startswith("prefix broken [replay] after turn 1") and words in shown
    assert [(it.code, it.severity, it.layer) for it in server.diagnosis().findings] == [
        ("history-changed", "note", "replay")
    ]


def test_a_client_that_replaces_an_id_is_blamed_and_the_parser_is_not(tmp_path):
    markup = "<|tool_call_begin|>{{ c.id }}<|tool_call_argument_begin|>{{ a | tojson }}<|tool_call_end|>"
    section = {"OPEN": "<|tool_calls_section_begin|>", "CLOSE": "<|tool_calls_section_end|>"}
    (model := tmp_path / "model.jinja").write_text(template(markup, **section))
    say, layers = [{"tool_calls": [call("milk")]}] * 2, []
    with wb.engine("vllm", tool_parser="kimi_k2") as engine:
        for id in ("functions.write:0", "call_1"):
            with wb.serve(engine, model=model, say=say, out=tmp_path, show=len) as server:
                message = ask(server, [ASK])["choices"][0]["message"]
                message["tool_calls"][0]["id"] = id
                ask(server, [ASK, message, {"role": "tool", "tool_call_id": id, "content": "ok"}])
            layers.append([words.split()[2] for words in server.prefix_breaks])
    assert layers == [[], ["[replay]"]]


def test_a_break_is_held_against_the_last_turn(vllm, tmp_path):
    messages = [ASK]
    with wb.serve(vllm, model=GLM, say=[CALL] * 3, out=tmp_path, show=len) as server:
        for turn in range(3):
            if turn == 2:
                messages[2]["content"] = "[elided]"
            message = ask(server, messages)["choices"][0]["message"]
            messages += [message, {"role": "tool", "tool_call_id": message["tool_calls"][0]["id"], "content": "ok"}]
    assert [words.partition(":")[0] for words in server.prefix_breaks] == ["prefix broken [replay] after turn 2"]


def test_a_block_fails_if_a_turn_was_never_said_or_refused(vllm, tmp_path):
    with pytest.raises(AssertionError, match="said 0 of its 1 turn"), wb.serve(vllm, model=GLM, say=CALL, out=tmp_path):
        pass
    refused = pytest.raises(wb.WorkbenchError, match="turn 1 raised ZeroDivisionError")
    with refused, wb.serve(vllm, model=GLM, say=lambda body: 1 / 0, out=tmp_path) as server:
        ask(server, [ASK])
    refused = pytest.raises(AssertionError, match=r"Turn 1 was refused: .+ answered 400")
    with refused, wb.serve(vllm, model=GLM, say=CALL, out=tmp_path) as server:
        ask(server, [ASK, {"role": "tool", "content": {}, "tool_call_id": []}])
    with pytest.raises(KeyError), wb.serve(vllm, model=GLM, say=CALL, out=tmp_path):
        raise KeyError  # the test's own failure is not hidden


OTHER = {"type": "function", "function": {"name": "other", "parameters": {"type": "object"}}}


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda body: None, None),
        (lambda body: body["tools"].reverse(), "tools in another order"),
        (lambda body: body.update(tools=json.loads(json.dumps(body["tools"], sort_keys=True))), "keys of a tool's"),
        (lambda body: body["messages"][1].pop("reasoning_content"), "dropped this message's reasoning"),
        (lambda body: body["messages"][0].update(content="It is 10:01."), "changed this message's text"),
    ],
)
def test_the_doctor_names_what_a_client_changed(change, words):
    said = {"role": "assistant", "content": "Hello.", "reasoning_content": "Hm."}
    first = {"model": "m", "messages": [ASK, said, ASK], "tools": [WRITE, OTHER]}
    made = {"id": "call_a81b2c3d4", "type": "function", "function": {"name": "write", "arguments": '{"text": "a"}'}}
    message = {"role": "assistant", "content": None, "tool_calls": [made]}
    response = {"choices": [{"index": 0, "message": message, "finish_reason": "tool_calls"}]}
    second = json.loads(json.dumps(copy.deepcopy(first)))
    second["messages"] += [message, {"role": "tool", "tool_call_id": made["id"], "content": "ok"}]
    change(second)
    diagnosis = wb.doctor(first, response, second)
    assert [words in it.seen for it in diagnosis.findings] == [True] * bool(words)
    assert diagnosis.layer == "none"
