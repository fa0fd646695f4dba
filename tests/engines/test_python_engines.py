"""The installed vLLM, SGLang and transformers, each started once."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from workbench.corpus.fixture_files import load_fixtures
from workbench.corpus.pasted import pasted_fixture
from workbench.corpus.script import Script
from workbench.engines.base import Settings
from workbench.engines.python.model_directory import fallback_template
from workbench.engines.python.parsers import Parsers
from workbench.engines.registry import create_engine
from workbench.errors import Blocked, InputError, Refused, Unsupported, WorkbenchError
from workbench.formats.models import model_named
from workbench.models.templates import find_template
from workbench.runs.coverage_diff import coverage_diff
from workbench.runs.live import LiveEngine
from workbench.runs.replay import replay_case
from workbench.trace import Delta, Parse, Token, assemble
from workbench.views.parser_lines import coverage_diff_to_json, print_coverage_diff
from workbench.wire.chat import read_chunk
from workbench.wire.request import plain_request, read_request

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
QWEN, GLM, GEMMA, _, MINISTRAL, _ = CALLS
AT = {"type": "object", "properties": {"at": {"type": "string"}}}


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
    first, connection = engine.replay(script(QWEN), ["token"]), engine._host._connection
    assert engine.replay(script(QWEN, "Never¦ seen"), []).traces["nonstream"].parse.content == "Never seen"
    engine.replay(script(GEMMA), [])
    again = engine.replay(script(QWEN), ["token"])
    assert (untimed(again.traces), again.config) == (untimed(first.traces), first.config)
    assert engine._host._connection is connection


def test_inside_shows_the_engines_parser_and_no_path(engine):
    replay = engine.replay(script(GEMMA), ["token"])
    insides = [step.inside for trace in replay.traces.values() for step in trace.steps]
    assert {file.partition("/")[0] for inside in insides for file, *_ in inside["lines"]} == {engine.name}
    assert any("tide" in after for inside in insides for _, after in inside["fields"].values())
    everything = json.dumps([insides, replay.config, engine.build().details])
    assert "site-packages" not in everything
    assert str(engine._host._connection.process.scratch) not in everything


def test_kimi_k3_is_served_without_the_models_own_code(engine, public):
    fixture = next(
        each for each in public.values() if "K3" in each.model.repo and each.expected and each.expected.tool_calls
    )
    case = replay_case(engine, fixture, ["token"])
    if engine.name == "transformers":
        assert case.status == "unsupported"
    else:
        assert (case.status, case.config["template"]["stand_in"]) == ("pass", True)


def test_deepseek_v4_is_served_wherever_its_parser_is_installed(engine, public):
    case = replay_case(engine, public["deepseek/v4-single-call"], ["token"])
    needs_recipe = engine.name == "sglang" and engine.build().version != "0.5.20"
    if engine.name == "transformers":
        assert (case.status, "no response template" in case.reason) == ("unsupported", True)
    elif needs_recipe and not (engine.package.parent / "deepseek_recipe").exists():
        assert (case.status, "sgl-deepseek-recipe" in case.reason) == ("unsupported", True)
    else:
        assert case.status in ("pass", "soft_pass")
        assert [call.name for call in case.parses["token"].tool_calls] == ["get_weather"]


def asked(repo=QWEN, text=None, **fields):
    """A script that answers a whole request."""
    body = {"model": "mine", "messages": [{"role": "user", "content": "When is high water?"}], "tools": TOOLS}
    return replace(script(repo, text), request=read_request(body | script(repo).request.body | fields))


def through(engine, monkeypatch, **settings):
    monkeypatch.setattr(engine, "settings", replace(engine.settings, **settings))


def only(engine, *builds):
    if not any(f"{engine.name}@{engine.build().version}".startswith(build) for build in builds):
        pytest.skip(f"only {', '.join(builds)} does this")


def test_the_default_grammar_blocks_a_marker_in_a_value_at_its_token(engine):
    only(engine, "vllm@0.36", "sglang")
    tools = [{"type": "function", "function": {"name": "tide", "parameters": AT}}]
    sound = asked(GLM, tools=tools)
    assert engine.replay(sound, []).config["grammar"]
    with pytest.raises(Blocked, match=r"token 7, '</think>'") as blocked:
        engine.replay(asked(GLM, CALLS[GLM].replace("Uig", "U¦</think>¦ig"), tools=tools), [])
    assert blocked.value.token == 7
    # Neither the way that we cut the text nor our choice of a stop token is the grammar's business.
    in_one_piece = replace(
        sound, tokens=(Token(CALLS[GLM].replace("¦", "").encode()),), stop=sound.model.token("<|user|>")
    )
    assert engine.replay(in_one_piece, []).config["grammar"]


@pytest.mark.parametrize("repo", [GLM, MINISTRAL])
def test_a_required_call_forbids_a_plain_answer(engine, repo):
    only(engine, "vllm", "sglang")
    assert engine.replay(asked(repo, "Noon"), []).traces["nonstream"].parse.content == "Noon"
    with pytest.raises(Blocked):
        engine.replay(asked(repo, "Noon", tool_choice="required"), [])


def test_a_schema_that_only_the_fallback_grammar_takes_is_obeyed(engine):
    only(engine, "vllm")
    schema = {"type": "json_schema", "json_schema": {"name": "even", "schema": {"type": "integer", "multipleOf": 2}}}
    assert engine.replay(asked(text="4", tools=None, response_format=schema), []).traces["nonstream"].parse == Parse(
        "4"
    )
    with pytest.raises(Blocked):
        engine.replay(asked(text="3", tools=None, response_format=schema), [])


def test_a_refusal_is_in_the_engines_words(engine):
    named = {"type": "function", "function": {"name": "moon"}}
    fields, words = (
        ({"moon": 1}, "Unexpected fields") if engine.name == "transformers" else ({"tool_choice": named}, "tool")
    )
    with pytest.raises(Refused, match=rf"(?i){words}.*\(HTTP 4\d\d\)"):
        engine.replay(asked(**fields), [])


def test_a_fixture_without_tools_is_served(engine):
    said = replace(script(QWEN, "Noon"), request=plain_request([]))
    assert engine.replay(said, []).traces["nonstream"].parse == Parse("Noon")


def test_a_stop_string_ends_the_output(engine):
    for trace in engine.replay(asked(text="At¦ noon¦;¦ or¦ so", stop=[";"]), ["token"]).traces.values():
        kept = "At noon;" if engine.name == "transformers" else "At noon"
        assert (trace.parse.content, trace.finish_reason) == (kept, "stop")


def test_a_request_with_ollamas_options_is_judged_as_the_chat_request_that_was_sent(engine):
    request = asked(options={"num_ctx": 8192}).request
    case = replay_case(engine, pasted_fixture(CALLS[QWEN].replace("¦", ""), model_named(QWEN), request), ["token"])
    assert (request.protocol, engine.api_for(request), case.api) == ("ollama", "chat", "chat")
    assert (case.trace.finish_reason, list(case.findings)) == ("tool_calls", [])


def test_an_output_that_is_cut_by_a_stop_in_options_has_a_note_that_says_so(engine):
    request = asked(options={"stop": [";"]}).request
    case = replay_case(engine, pasted_fixture("At noon; or so", model_named(QWEN), request), ["token"])
    assert "or so" not in case.trace.parse.content
    assert "the request's stop text ';'" in case.harm_note


def test_ignored_fields_are_named(engine):
    ignored = engine.ignores(asked(tool_choice="required", stop=["x"], n=2, tool_stream=True).request)
    assert ignored == (["tool_choice"] if engine.name == "transformers" else []) + ["n", "tool_stream"]


def test_thinking_follows_a_switch_that_the_engine_does_not_read(engine):
    only(engine, "vllm")
    said = asked(GLM, "Noon", chat_template_kwargs=None, think=False)
    replay = engine.replay(replace(said, request=replace(said.request, protocol="chat")), [])
    assert (replay.traces["nonstream"].parse, "thinking" in replay.config) == (Parse("Noon"), True)


def test_the_prompt_is_the_engines_own(engine):
    model = model_named(QWEN)
    prompt = engine.prompt(model, asked().request)
    assert prompt.endswith("When is high water?<|im_end|>\n<|im_start|>assistant\n")
    assert '"name": "tide"' in prompt
    with pytest.raises(Unsupported, match="was not found"):
        engine.prompt(replace(model, template=fallback_template(model, model.prompt)), asked().request)


def test_a_picture_is_never_passed_on(engine):
    picture = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}]
    with pytest.raises(Unsupported, match="only text"):
        engine.replay(asked(messages=picture), [])


def test_every_endpoint_carries_a_call(engine, monkeypatch):
    for api in engine.apis:
        through(engine, monkeypatch, api=api)
        for trace in engine.replay(script(QWEN), ["token"]).traces.values():
            [call] = trace.parse.tool_calls
            assert (call.name, json.loads(call.arguments), trace.parse.exception) == ("tide", {"at": "Uig"}, None)


def test_an_exchange_gives_the_engines_bytes_and_survives_a_client_that_hangs_up(engine):
    said = asked(stream=True)
    body, path = json.dumps(said.request.body).encode(), "/v1/chat/completions?beta=true"
    engine.exchange(said, path, body, "token").chunks.close()
    ids = set()
    for _ in range(2):
        response = engine.exchange(said, path, body, "token")
        assert (response.status, response.content_type.partition(";")[0]) == (200, "text/event-stream")
        events = [json.loads(chunk[6:]) for chunk in response.chunks if chunk.startswith(b"data: {")]
        [call] = assemble(filter(None, map(read_chunk, events))).tool_calls
        assert json.loads(call.arguments) == {"at": "Uig"}
        ids.add(call.id)
    assert len(ids) == 2
    broken = engine.exchange(said, path, b"{", "token")
    assert broken.status in (400, 422)
    assert b"site-packages" not in b"".join(broken.chunks)


def test_the_result_says_who_chose_the_parser(engine, monkeypatch):
    only(engine, "vllm", "sglang")
    said = script(GLM)
    assert engine.replay(said, []).config["parser_choice"] == "known flags"
    model = replace(said.model, engines={}, architecture="NotYetForCausalLM", template=find_template(said.model))
    monkeypatch.setattr(engine, "best_fit", lambda _: Parsers("glm47", None, "best fit"))
    replay = engine.replay(replace(said, model=model), [])
    assert replay.config["parser_choice"] == ("the engine's own" if engine.name == "sglang" else "best fit")
    assert [call.name for call in replay.traces["nonstream"].parse.tool_calls] == ["tide"]
    monkeypatch.setitem(engine.choice.given, "tool", "hermes")
    assert engine.replay(script(QWEN), []).config["parser_choice"] == "given"


def test_a_response_template_is_a_fallback_unless_the_models_files_were_read(engine, monkeypatch, tmp_path):
    only(engine, "transformers")
    said = script(QWEN)
    for repo, is_at_hand in (("local/absent", False), ("local/present", True)):
        (tmp_path / "local/present").mkdir(parents=True, exist_ok=True)
        (tmp_path / "local/present/tokenizer_config.json").write_text("{}")
        through(engine, monkeypatch, hub=tmp_path)
        model = replace(said.model, repo=repo, basis="stated", template=find_template(said.model))
        config = engine.replay(replace(said, model=model), []).config
        assert config.get("response_template_stand_in", False) is not is_at_hand


def test_inside_names_the_line_at_which_a_fault_leaves_the_passing_path(engine, capsys):
    only(engine, "sglang@1.0.1")
    [fixture] = load_fixtures(ids=["qwen3-xml/qwen38--null-as-string"])
    found = coverage_diff(replay_case(engine, fixture, ["token"]))
    assert (found.fork.function, found.fork.source.strip()) == (
        "Qwen3CoderDetector._convert_param_value",
        "return None",
    )
    assert len(found.only_here) < 5 < len(found.lines)
    print_coverage_diff(found)
    source = Path(capsys.readouterr().out.rpartition("Source: ")[2].rpartition(":")[0])
    assert source.read_text().splitlines()[found.fork.line - 1] == found.fork.source
    assert str(engine.package) not in json.dumps(coverage_diff_to_json(found))


def test_a_servers_own_flags_go_through_its_own_argument_parser():
    glm45 = script("zai-org/GLM-4.5", "\n¦<tool_call>¦tide¦\n¦</tool_call>")
    flags = ["--tool-strict-level auto", "--api-key secret", "--tensor-parallel-size=8"]
    with LiveEngine("vllm", engine_args=flags) as live:
        replay = live.engine.replay(glm45, [])  # which its default grammar forbids
        assert ([call.name for call in replay.traces["nonstream"].parse.tool_calls], "grammar" in replay.config) == (
            ["tide"],
            False,
        )
    with (
        LiveEngine("sglang", engine_args=["--no-such-flag"]) as live,
        pytest.raises(InputError, match=r"unrecognized.*--no-such-flag"),
    ):
        live.engine.check_settings()


def test_on_macos_the_cause_is_the_system_and_not_the_network(monkeypatch):
    monkeypatch.setattr("sys.platform", "darwin")
    for spec in ("vllm", "sglang@latest"):
        with pytest.raises(WorkbenchError, match="needs Linux"):
            create_engine(spec, Settings()).build()


def test_a_wrong_setting_is_named(tmp_path):
    with pytest.raises(InputError, match="holds no vllm package"):
        create_engine("vllm", Settings(source=tmp_path))
    with pytest.raises(InputError, match=r"Leave out @0\.30\.0"):
        create_engine("vllm@0.30.0", Settings(python=tmp_path))
    with pytest.raises(InputError, match=r"has no vllm==0\.20\.0\.1"):
        create_engine("vllm@0.20.0.1", Settings()).build()
