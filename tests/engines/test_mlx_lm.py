"""The installed mlx-lm, through its own server."""

import json
import shutil
from dataclasses import replace

import psutil
import pytest
from test_python_engines import GEMMA, GLM, QWEN, TOOLS, asked, script, untimed

import workbench as wb
from workbench.engines.python.model_directory import fallback_template
from workbench.errors import InputError, Refused, ReplayError, Unsupported
from workbench.formats.models import model_named
from workbench.models.templates import find_template
from workbench.runs.live import LiveEngine
from workbench.trace import Delta, Parse, assemble
from workbench.wire.chat import read_chunk

# Added to the end of a copy of `tokenizer_utils.py`.
MISCHIEF = """
def _add_token(self, token, add=BPEStreamingDetokenizer.add_token):
    if self.tokenmap[token] == "RAISE":
        raise KeyError("in the detokenizer")
    if self.tokenmap[token] == "MISSING":
        import a_package_that_was_not_installed
    add(self, token)

BPEStreamingDetokenizer.add_token = _add_token
"""


@pytest.fixture(scope="module")
def live():
    with wb.engine("mlx-lm", inside=True) as started:
        yield started


@pytest.fixture
def engine(live):
    return live.engine


def contents(trace):
    return ["".join(delta.content for delta in step.deltas) for step in trace.steps]


@pytest.mark.parametrize(("repo", "parser"), [(QWEN, "json_tools"), (GLM, "glm47"), (GEMMA, "gemma4")])
def test_a_call_comes_with_its_closing_marker_through_the_parser_that_it_chose(engine, repo, parser):
    said = script(repo)
    replay = engine.replay(said, ["token"])
    assert replay.config["parser"] == parser
    for trace in replay.traces.values():
        assert [(call.name, json.loads(call.arguments)) for call in trace.parse.tool_calls] == [("tide", {"at": "Uig"})]
        assert (trace.finish_reason, trace.parse.exception) == ("tool_calls", None)
    steps = replay.traces["token"].steps
    assert [step.fed for step in steps if any(delta.calls for delta in step.deltas)] == [len(said.tokens)]
    ran = {file for step in steps for file, *_ in step.inside["lines"]}
    assert f"mlx_lm/tool_parsers/{parser}.py" in ran


@pytest.mark.parametrize("fields", [{}, {"seed": 1}], ids=["batched", "single"])
@pytest.mark.parametrize("repo", [QWEN, GEMMA])
def test_each_step_holds_what_its_token_caused(engine, repo, fields):
    trace = engine.replay(asked(repo, "a¦\udcc3¦\udca9¦ b", **fields), ["token"]).traces["token"]
    assert [step.fed for step in trace.steps] == [1, 2, 3, 4, 4]
    assert (contents(trace), trace.finish_reason) == (["a", "", "é", " b", ""], "stop")


def test_the_script_decides_where_the_output_ends(engine):
    said = asked(text="Good¦ day", max_tokens=1)
    assert engine.replay(said, []).traces["nonstream"].finish_reason == "stop"
    whole, stream = engine.replay(replace(said, stop=None), ["token"]).traces.values()
    assert (whole.parse.content, whole.finish_reason) == ("Good day", "length")
    assert [step.deltas for step in stream.steps[1:]] == [(Delta(" day"),), (Delta(finish_reason="length"),)]


@pytest.mark.parametrize(("stop", "kept"), [(";", "At noon"), (" noon;", "At"), ("noo", "At n; or so")])
def test_a_stop_string_ends_the_output_only_if_whole_tokens_spell_it(engine, stop, kept):
    for trace in engine.replay(asked(text="At¦ noon¦;¦ or¦ so", stop=[stop]), ["token"]).traces.values():
        assert (trace.parse.content, trace.finish_reason) == (kept, "stop")


def test_reasoning_that_the_prompt_opens_is_found_though_its_marker_has_several_tokens(engine):
    model = model_named(GEMMA)
    template = find_template(model)
    opening = replace(template, text=template.text + "{{ '<|channel>thought\n' }}")
    said = replace(script(GEMMA, "thought¦ so¦<channel|>¦Noon"), model=replace(model, template=opening))
    parse = engine.replay(said, []).traces["nonstream"].parse
    assert (parse.reasoning_content, parse.content) == ("thought so", "Noon")


def test_traces_repeat_and_no_port_is_open(engine):
    first = engine.replay(script(QWEN), ["token"])
    engine.replay(script(QWEN, "Never¦ seen"), [])
    assert untimed(engine.replay(script(QWEN), ["token"]).traces) == untimed(first.traces)
    [worker] = psutil.Process(engine._host._connection.process._guardian.pid).children()
    assert worker.net_connections("inet") == []


def test_a_model_without_a_parser_or_without_its_template_is_not_judged(engine):
    with pytest.raises(Unsupported, match="finds no tool parser"):
        engine.replay(script("openai/gpt-oss-20b"), [])
    said = script(QWEN)
    ours = fallback_template(said.model, "<arg_key>" + said.model.prompt)  # by which it would choose GLM's parser
    with pytest.raises(Unsupported, match="chooses its parser by the chat template"):
        engine.replay(replace(said, model=replace(said.model, template=ours)), [])


def test_a_changed_generation_prompt_keeps_the_parser_of_the_models_own_template(engine):
    said = script(QWEN)
    replay = engine.replay(replace(said, generation_prompt="<arg_key>" + said.generation_prompt), [])
    assert (replay.config["parser"], replay.config["template"]["stand_in"]) == ("json_tools", True)


def test_a_converted_model_names_its_own_parser(live, tmp_path):
    config = {"chat_template": find_template(model_named(QWEN)).text, "tool_parser_type": "glm47"}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    assert live.replay("Noon", model=tmp_path, tools=TOOLS).config["parser"] == "glm47"


def test_a_model_type_that_it_lacks_is_named(engine):
    said = script(QWEN)
    assert "stand_in_architecture" not in engine.replay(said, []).config
    assert "stand_in_architecture" in engine.replay(replace(said, model=replace(said.model, model_type="x")), []).config


def test_the_request_goes_through_its_own_handler(engine):
    request = asked(tool_choice="required", stop=["x"]).request
    assert engine.ignores(request) == ["tool_choice"]
    assert engine.prompt(model_named(QWEN), request).endswith("When is high water?<|im_end|>\n<|im_start|>assistant\n")
    with pytest.raises(Refused, match=r"top_p must be at most 1 \(HTTP 400\)"):
        engine.replay(asked(top_p=2), [])


def test_an_exchange_gives_its_bytes(engine):
    said = asked(stream=True)
    body = json.dumps(said.request.body).encode()
    response = engine.exchange(said, "/v1/chat/completions", body, "token")
    assert (response.status, response.content_type) == (200, "text/event-stream")
    events = [json.loads(chunk[6:]) for chunk in response.chunks if chunk.startswith(b"data: {")]
    assert [call.name for call in assemble(filter(None, map(read_chunk, events))).tool_calls] == ["tide"]
    missing = engine.exchange(said, "/v1/messages", body, "token")
    assert (missing.status, b"".join(missing.chunks)) == (404, b"Not Found")


def test_flags_go_through_its_own_argument_parser():
    flags = ["""--chat-template-args '{"enable_thinking": false}'""", "--draft-model other"]
    with LiveEngine("mlx-lm", engine_args=flags) as live:
        request = asked(chat_template_kwargs=None).request
        assert live.engine.prompt(model_named("Qwen/Qwen3-0.6B"), request).endswith("</think>\n\n")
    for flag, words in (("--moon", "unrecognized arguments: --moon"), ("--tool-call-parser glm47", "no flag for a")):
        with pytest.raises(InputError, match=words), LiveEngine("mlx-lm", engine_args=[flag]) as live:
            live.engine.replay(script(QWEN), [])


def test_a_checkout_whose_generation_loop_dies_costs_one_case(engine, tmp_path):
    shutil.copytree(engine.package, tmp_path / "mlx_lm", ignore=shutil.ignore_patterns("__pycache__"))
    with (tmp_path / "mlx_lm/tokenizer_utils.py").open("a") as file:
        file.write(MISCHIEF)
    with LiveEngine("mlx-lm", source=tmp_path) as live:
        assert "source_sha256" in live.engine.build().details
        trace = live.engine.replay(script(QWEN, "Good¦RAISE¦ day"), ["token"]).traces["token"]
        assert (contents(trace), trace.parse.exception) == (["Good", ""], "RuntimeError: generation thread died")
        assert "KeyError: 'in the detokenizer'" in trace.traceback
        assert "in _serve_single" not in trace.traceback  # a default request is batched
        seeded = live.engine.replay(asked(text="RAISE", seed=1), []).traces["nonstream"]
        assert "in _serve_single" in seeded.traceback
        with pytest.raises(ReplayError, match="driver does not fit"):
            live.engine.replay(script(QWEN, "MISSING"), [])
        assert live.engine.replay(script(QWEN, "Good"), []).traces["nonstream"].parse == Parse("Good")
