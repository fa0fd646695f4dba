"""`serve --engine`: the official clients hold a streamed tool conversation with each real engine."""

import json
from contextlib import closing

import anthropic
import httpx
import ollama
import openai
import pytest
from helpers import GLM
from upstreams import ASK, SCHEMA, TOOL

import workbench as wb

CALL = "I should look.</think><tool_call>weather<arg_key>city</arg_key><arg_value>Uig</arg_value></tool_call>"
ANSWER = "It says rain.</think>Take a coat."
QUESTION = {"role": "user", "content": "Weather in Uig?"}
KEY, NAME = "not-a-real-key-41", "my-model"


def chat_client(url, run, change=lambda message, reply: None):
    messages = [QUESTION]
    with openai.OpenAI(base_url=url, api_key=KEY, max_retries=0) as client:
        for _ in range(2):
            with client.chat.completions.stream(model=NAME, messages=messages, tools=[TOOL]) as stream:
                message = stream.get_final_completion().choices[0].message
            # Not the SDK's `role`: Ollama repeats it in each chunk, and the SDK joins them all into one word.
            messages.append({"role": "assistant", "content": message.content, **message.model_extra})
            for call in message.tool_calls or ():
                function = {"name": call.function.name, "arguments": call.function.arguments}
                messages[-1]["tool_calls"] = [{"id": call.id, "type": "function", "function": function}]
                result = run(call.function.name, json.loads(call.function.arguments))
                messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
                change(*messages[-2:])
    return message.content


def responses_client(url, run):
    items, tools = [QUESTION], [{"type": "function", "strict": False, **TOOL["function"]}]
    with openai.OpenAI(base_url=url, api_key=KEY, max_retries=0) as client:
        for _ in range(2):
            events = list(client.responses.create(model=NAME, input=items, tools=tools, stream=True))
            response = events[-1].response
            items += [item.to_dict(warnings=False) for item in response.output]
            for call in (item for item in response.output if item.type == "function_call"):
                result = run(call.name, json.loads(call.arguments))
                items.append({"type": "function_call_output", "call_id": call.call_id, "output": result})
    return response.output_text


def messages_client(url, run):
    messages, tools = [QUESTION], [{"name": "weather", "description": "The weather.", "input_schema": SCHEMA}]
    with anthropic.Anthropic(base_url=url, api_key=KEY, max_retries=0) as client:
        for _ in range(2):
            with client.messages.stream(model=NAME, max_tokens=2000, messages=messages, tools=tools) as stream:
                message = stream.get_final_message()
            messages.append({"role": "assistant", "content": message.content})
            for use in (block for block in message.content if block.type == "tool_use"):
                result = {"type": "tool_result", "tool_use_id": use.id, "content": run(use.name, use.input)}
                messages.append({"role": "user", "content": [result]})
    return "".join(block.text for block in message.content if block.type == "text")


def ollama_client(url, run):
    messages, client = [QUESTION], ollama.Client(url)
    for _ in range(2):
        parts = [chunk.message for chunk in client.chat(NAME, messages, tools=[TOOL], stream=True)]
        message = {
            field: "".join(part[field] or "" for part in parts if field in part) for field in ("content", "thinking")
        }
        calls = [call for part in parts for call in part.tool_calls or ()]
        messages.append(message | {"role": "assistant", "tool_calls": calls})
        for call in calls:
            result = run(call.function.name, call.function.arguments)
            messages.append({"role": "tool", "tool_name": call.function.name, "content": result})
    return message["content"]


def agent(url, run):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    def weather(city: str) -> str:
        return run("weather", {"city": city})

    async def listen(context, events):  # which makes the agent stream
        async for _ in events:
            pass

    model = OpenAIChatModel(NAME, provider=OpenAIProvider(base_url=url, api_key=KEY))
    return Agent(model, tools=[weather]).run_sync(QUESTION["content"], event_stream_handler=listen).output


@pytest.fixture(scope="module")
def live(request):
    with wb.engine(request.param) as engine:
        yield engine


def converse(live, client, out, **options):
    ran, lines = [], []

    def run(name, arguments):
        ran.append((name, arguments))
        return "Rain."

    with wb.serve(live, model=GLM, say=[wb.Said(CALL), wb.Said(ANSWER)], out=out, show=lines.append) as server:
        answer = client(server.url, run, **options)
    assert (ran, answer.strip()) == ([("weather", {"city": "Uig"})], "Take a coat.")
    assert [capture.streamed for capture in server.diagnosis().captures] == [True, True]
    return server.diagnosis(), "\n".join(lines)


def on(*engines):
    return pytest.mark.parametrize("live", engines, indirect=True)


@on("ollama", "llamacpp", "vllm", "sglang")
@pytest.mark.parametrize("client", [chat_client, responses_client, messages_client])
def test_an_official_client_finishes_two_turns(live, client, tmp_path):
    diagnosis, printed = converse(live, client, tmp_path)
    assert diagnosis.findings == (), printed
    assert "replayed the calls of 0001.txt as they were sent" in printed


@on("mlx-lm")
def test_openais_client_finishes_two_turns_on_an_engine_that_has_only_chat(live, tmp_path):
    diagnosis, printed = converse(live, chat_client, tmp_path)
    assert diagnosis.findings == (), printed


@on("ollama")
@pytest.mark.parametrize("client", [ollama_client, agent])
def test_ollamas_client_and_an_agent_framework_finish_two_turns(live, client, tmp_path):
    diagnosis, printed = converse(live, client, tmp_path)
    assert [found.code for found in diagnosis.findings if found.severity != "note"] == []
    assert "replayed the calls of 0001.txt as they were sent" in printed


def parse_early(message, reply):
    message["tool_calls"][0]["function"]["arguments"] = "{}"


def drop_reasoning(message, reply):
    del message["reasoning"]


def rewrite_the_replys_id(message, reply):
    reply["tool_call_id"] = "call_of_my_own"


@on("ollama")
@pytest.mark.parametrize(
    ("change", "code", "layer"),
    [
        (parse_early, "parsed-too-early", "assembly"),
        (drop_reasoning, "reasoning-dropped", "replay"),
        (rewrite_the_replys_id, "tool-reply-unknown-id", "replay"),
    ],
)
def test_a_client_that_is_wrong_on_purpose_is_named_with_its_layer(live, change, code, layer, tmp_path):
    diagnosis, printed = converse(live, chat_client, tmp_path, change=change)
    assert diagnosis.layer == layer
    assert f"{code} [{layer}]" in printed and "as they were sent" not in printed


@on("ollama")
def test_a_refused_request_spends_no_line_and_a_script_that_runs_out_says_so(live, tmp_path):
    (tmp_path / "turn.txt").write_text("Hm.</think>Rain.")
    says = ["glm/glm47--reasoning-text-and-calls", tmp_path / "turn.txt"]
    with (
        wb.serve(live, say=says, out=tmp_path / "out") as server,
        openai.OpenAI(base_url=server.url, api_key=KEY) as client,  # which would retry, if the status invited that
    ):
        ask = ASK | {"stream": False}
        assert [model.id for model in client.models.list()] == [GLM]
        assert httpx.post(f"{server.url}/chat/completions", content="{", trust_env=False).status_code == 400
        assert httpx.post(f"{server.url}/embeddings", json={}, trust_env=False).status_code == 404
        assert client.chat.completions.create(**ask).choices[0].message.tool_calls
        assert client.chat.completions.create(**ask).choices[0].message.content == "Rain."
        with pytest.raises(openai.APIStatusError, match="The script ran out"):
            client.chat.completions.create(**ask)
    assert len(server.captures) == 4
    assert "The script ran out" in server.captures[-1].read_text()
    assert wb.doctor(server.captures[-1]).errors == []


@on("ollama")
def test_a_fixture_is_fitted_to_whether_the_request_thinks(live, tmp_path):
    with wb.serve(live, say=["glm/glm47--one-call", "glm/glm47--reasoned-call"], out=tmp_path) as server:
        for switch in ({}, {"reasoning_effort": "none"}):
            httpx.post(f"{server.url}/chat/completions", json=ASK | switch, trust_env=False, timeout=120)
    parses = [capture.trace.parse for capture in server.diagnosis().captures]
    assert [(parse.content, parse.reasoning_content, len(parse.tool_calls)) for parse in parses] == [
        (None, None, 1)
    ] * 2


@on("vllm")
def test_the_strategy_sets_the_chunks_that_the_client_gets(live, tmp_path):
    def pieces(strategy):
        with wb.serve(live, say=wb.Said("</think>It will rain in Uig."), strategy=strategy, out=tmp_path) as server:
            httpx.post(f"{server.url}/chat/completions", json=ASK, trust_env=False, timeout=120)
        return [delta.content for delta in server.diagnosis().captures[0].trace.deltas if delta.content]

    assert pieces("one") == ["It will rain in Uig."]
    assert len(pieces("token")) > 4


@on("llamacpp")
def test_a_line_that_the_grammar_forbids_is_an_error_that_says_so(live, tmp_path):
    with closing(wb.serve(live, say=wb.Said(CALL.replace("weather", "no_such_tool")), out=tmp_path)) as server:
        response = httpx.post(f"{server.url}/chat/completions", json=ASK, trust_env=False, timeout=120)
    assert (response.status_code, response.json()["error"]["code"]) == (422, "blocked_by_grammar")
