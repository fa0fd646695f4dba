"""The installed vLLM, SGLang and transformers, each started once."""

import json
from dataclasses import replace

import pytest

from workbench.corpus.script import Script
from workbench.engines.base import Settings
from workbench.engines.registry import create_engine
from workbench.errors import InputError, Unsupported, WorkbenchError
from workbench.formats.models import model_named
from workbench.runs.live import LiveEngine
from workbench.runs.replay import replay_case
from workbench.trace import Delta, Token
from workbench.wire.request import plain_request

TOOLS = [{"type": "function", "function": {"name": "tide", "parameters": {"type": "object", "properties": {}}}}]
# One output for each way of building a tokenizer or a prompt. Bars divide tokens.
CALLS = {
    "Qwen/Qwen3-4B-Instruct-2507": '<tool_call>¦\n¦{"name":¦ "¦tide¦",¦ "arguments":¦ {"at":¦ "¦Uig¦"}}\n¦</tool_call>',
    "zai-org/GLM-4.7": "<tool_call>¦tide¦<arg_key>¦at¦</arg_key>¦<arg_value>¦Uig¦</arg_value>¦</tool_call>",
    "google/gemma-4-31B-it": '<|tool_call>¦call¦:¦tide¦{¦at¦:¦<|"|>¦Uig¦<|"|>¦}¦<tool_call|>',
    "openai/gpt-oss-20b": "<|channel|>¦analysis¦<|message|>¦Hm¦<|end|>¦<|start|>¦assistant¦<|channel|>¦commentary¦"
    ' to¦=functions¦.tide¦ ¦<|constrain|>¦json¦<|message|>¦{"¦at¦":"¦Uig¦"}',
    "mistralai/Ministral-3-14B-Instruct-2512": '[TOOL_CALLS]¦tide¦[ARGS]¦{"¦at¦":¦ "¦Uig¦"}',
    "meta-llama/Llama-3.3-70B-Instruct": '{"¦name¦":¦ "¦tide¦",¦ "¦parameters¦":¦ {"¦at¦":¦ "¦Uig¦"}}',
}
QWEN, GLM, GEMMA, *_ = CALLS


def script(repo, text=None):
    model = model_named(repo)
    markers = {token.text: token for token in model.tokens}
    pieces = (CALLS[repo] if text is None else text).split("¦")
    tokens = tuple(markers.get(piece) or Token(piece.encode(errors="surrogateescape")) for piece in pieces if piece)
    stop = model.token(model.call_stop or model.stops[0])
    return Script(model, plain_request(TOOLS, False), tokens, "approximate", stop, model.generation_prompt(False))


def untimed(traces):
    return {name: [replace(step, seconds=0) for step in trace.steps] for name, trace in traces.items()}


@pytest.fixture(
    scope="module", params=["vllm@0.30.0", "vllm", "sglang@0.5.20", "sglang", "transformers@5.17.0", "transformers"]
)
def engine(request):
    with LiveEngine(request.param, inside=True) as live:
        yield live.engine


@pytest.mark.parametrize("repo", CALLS)
def test_a_plain_call_comes_through(engine, repo):
    if engine.name == "transformers" and repo not in (QWEN, GEMMA):
        with pytest.raises(Unsupported, match="no response template"):
            engine.replay(script(repo), [])
        return
    for trace in engine.replay(script(repo), ["token"]).traces.values():
        assert [(call.name, json.loads(call.arguments)) for call in trace.parse.tool_calls] == [("tide", {"at": "Uig"})]
        assert (trace.finish_reason, trace.parse.exception) == ("tool_calls", None)


@pytest.mark.parametrize("repo", [QWEN, GEMMA])
def test_a_split_character_waits_for_its_last_byte(engine, repo):
    said = script(repo, "a¦\udcc3¦\udca9¦ b")
    steps = engine.replay(said, ["token"]).traces["token"].steps
    assert [step.fed for step in steps] == [1, 2, 3, 4, 4]
    assert ["".join(delta.content for delta in step.deltas) for step in steps] == ["a", "", "é", " b", ""]
    assert steps[-1].deltas[-1].finish_reason == "stop"


def test_the_length_limit_is_met_by_the_last_token_and_shown_in_a_step_of_its_own(engine):
    whole, stream = engine.replay(replace(script(QWEN, "Good¦ day"), stop=None), ["token"]).traces.values()
    assert (whole.parse.content, whole.finish_reason) == ("Good day", "length")
    assert [(step.fed, step.deltas) for step in stream.steps[1:]] == [
        (2, (Delta(" day"),)),
        (2, (Delta(finish_reason="length"),)),
    ]
    with pytest.raises(Unsupported, match="before its first token"):
        engine.replay(replace(script(QWEN, ""), stop=None), [])


def test_new_tokens_need_no_restart_and_leave_no_mark(engine):
    first, connection = engine.replay(script(QWEN), ["token"]), engine._connection
    assert engine.replay(script(QWEN, "Never¦ seen"), []).traces["nonstream"].parse.content == "Never seen"
    engine.replay(script(GEMMA), [])
    again = engine.replay(script(QWEN), ["token"])
    assert (untimed(again.traces), again.config) == (untimed(first.traces), first.config)
    assert engine._connection is connection


def test_inside_shows_the_engines_parser_and_no_path(engine):
    replay = engine.replay(script(GEMMA), ["token"])
    insides = [step.inside for trace in replay.traces.values() for step in trace.steps]
    assert {file.partition("/")[0] for inside in insides for file, *_ in inside["lines"]} == {engine.name}
    assert any("tide" in after for inside in insides for _, after in inside["fields"].values())
    everything = json.dumps([insides, replay.config, engine.build().details])
    assert "site-packages" not in everything
    assert str(engine._connection.process.scratch) not in everything


def test_kimi_k3_is_served_without_the_models_own_code(engine, public):
    fixture = next(
        each for each in public.values() if "K3" in each.model.repo and each.expected and each.expected.tool_calls
    )
    case = replay_case(engine, fixture, ["token"])
    if engine.name == "transformers":
        assert case.status == "unsupported"
    else:
        assert (case.status, case.config["template"]["stand_in"]) == ("pass", True)


def test_deepseek_v4_is_served_or_the_missing_package_is_named(engine, public):
    case = replay_case(engine, public["deepseek/v4-single-call"], ["token"])
    reasons = {"transformers": "no response template", "sglang": "sgl-deepseek-recipe"}
    assert case.status in ("pass", "soft_pass") or reasons[engine.name] in case.reason


def test_a_wrong_setting_is_named(tmp_path):
    with pytest.raises(InputError, match="holds no vllm package"):
        create_engine("vllm", Settings(source=tmp_path))
    with pytest.raises(InputError, match=r"Leave out @0\.30\.0"):
        create_engine("vllm@0.30.0", Settings(python=tmp_path))
    with pytest.raises(WorkbenchError, match=r"Could not install vllm 0\.0\.0\.1"):
        create_engine("vllm@0.0.0.1", Settings()).build()
