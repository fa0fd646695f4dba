"""Made parsers: their folder, and how real vLLM and SGLang serve with them."""

import ast
import json
import sys
import tomllib
from dataclasses import replace

import pytest

import workbench as wb
from workbench.engines.made_parser import MadeParser, load_parser, write_parser
from workbench.engines.sglang.engine import Sglang
from workbench.engines.vllm.engine import Vllm
from workbench.errors import InputError
from workbench.formats.models import model_named
from workbench.models.downloads import run_uv
from workbench.parser.served import ServedModel
from workbench.runs.warm import engine_of
from workbench.views.repro import repro

QWEN = model_named("Qwen3-0.6B")  # opens its reasoning by itself
THINKER = model_named("Qwen3-4B-Thinking-2507")  # has the same format, and its prompt opens the reasoning
SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"], "additionalProperties": False}
JSON = {"response_format": {"type": "json_schema", "json_schema": {"name": "count", "schema": SCHEMA}}}
NAMED = {"tool_choice": {"type": "function", "function": {"name": "add"}}}


def tools(strict=False):
    functions = [{"name": name, "description": "", "parameters": SCHEMA, "strict": strict} for name in ("add", "sub")]
    return {"tools": [{"type": "function", "function": function} for function in functions]}


def call(name="add", n=1):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': {'n': n}})}\n</tool_call>"


def replay(live, output, fields, model=QWEN):
    request = {"messages": [{"role": "user", "content": "Count."}], **fields}
    return live.replay(output, model=model, request=request, truncated=False, strategies=["token", "every:7"])


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    return write_parser(QWEN, tmp_path_factory.mktemp("made"))


@pytest.fixture(scope="module", params=["vllm", "sglang"])
def live(request, made):
    with wb.engine(request.param, parser=made.folder) as engine:
        yield engine


def test_a_template_and_a_name_are_only_data(tmp_path):
    hostile = '"""\n$(touch x)\'; import os #'
    model = replace(QWEN, repo=f"a/b{hostile}", format=replace(QWEN.format, reasoning_open=hostile), prompt=hostile)
    parser = write_parser(model, tmp_path)
    assert load_parser(tmp_path).format == model.format
    assert tomllib.loads((tmp_path / "pyproject.toml").read_text())["project"]["name"] == parser.name
    assert parser.name.isidentifier()
    assert [path.name for path in tmp_path.rglob("*.*") if "$(touch" in path.read_text()] == ["model.json"]


def test_the_package_needs_only_the_standard_library_and_its_engines(made):
    for path in (made.folder / made.name).glob("*.py"):
        nodes = list(ast.walk(ast.parse(path.read_text(), feature_version=(3, 10))))
        modules = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
        modules += [node.module for node in nodes if isinstance(node, ast.ImportFrom) and not node.level]
        foreign = {module.partition(".")[0] for module in modules} - sys.stdlib_module_names
        assert foreign <= {path.stem.removesuffix("_plugin")}, path.name


def test_another_folder_is_no_made_parser(tmp_path):
    (tmp_path / "pyproject.toml").write_text("mine")
    with pytest.raises(InputError, match="made parser"):
        load_parser(tmp_path)


@pytest.mark.parametrize(
    ("fields", "sound", "broken"),
    [
        (tools() | {"tool_choice": "required"}, call(), "No."),
        (tools() | NAMED, call(), call("sub")),
        (tools(strict=True), call(), call(n="one")),
        (tools() | {"parallel_tool_calls": False}, call(), f"{call()}\n{call()}"),
        (JSON, '{"n": 1}', '{"n": "one"}'),
    ],
    ids=["required", "named", "strict", "parallel", "response_format"],
)
@pytest.mark.parametrize(
    ("model", "thought"),
    [(QWEN, ""), (QWEN, "<think>\nSo.\n</think>\n\n"), (THINKER, "So.\n</think>")],
    ids=["skipped", "opened by the model", "opened by the prompt"],
)
def test_a_request_is_enforced_whatever_the_reasoning(live, model, thought, fields, sound, broken):
    assert replay(live, thought + sound, fields, model).status == "pass"
    assert replay(live, thought + broken, fields, model).blocked


@pytest.mark.parametrize(
    ("fields", "output"),
    [
        (tools() | NAMED, f"So.\n{call('sub')}"),
        (tools(strict=True), f"So.\n{call(n='one')}"),
        (tools(strict=True), f"So.</think>{call(n='one').removeprefix('<tool_call>')}"),
        (tools() | {"parallel_tool_calls": False}, f"So.\n{call()}\n{call()}"),
    ],
)
def test_no_call_is_recovered_behind_the_grammars_back(live, fields, output):
    assert all(parse.tool_calls for parse in replay(live, output, tools(), THINKER).parses.values())
    case = replay(live, output, fields, THINKER)
    assert case.parses and not any(parse.tool_calls for parse in case.parses.values())


def test_a_prefill_may_end_inside_the_reasoning(made):
    model = ServedModel.load(made.folder / made.name)
    earlier = "<|im_start|>user\nWhat is <think>?<|im_end|>\n<|im_start|>assistant\n"
    turns = {"": "optional", "<think>\nLet me": "open", "<think>\nSo.\n</think>\n\nIt is": "closed"}
    assert {turn: model.reasoning_after(earlier + turn) for turn in turns} == turns


def test_what_cannot_be_enforced_is_refused(live):
    case = replay(live, call(), tools() | NAMED | JSON)
    assert case.refused
    assert "cannot be enforced together" in case.reason


def test_tool_choice_none_gives_the_call_as_text(live):
    for parse in replay(live, call(), tools() | {"tool_choice": "none"}).parses.values():
        assert (parse.content, parse.tool_calls) == (call(), ())


def test_a_call_that_is_cut_short_does_not_break_a_stream_of_responses(live, monkeypatch):
    monkeypatch.setattr(live.engine, "settings", replace(live.engine.settings, api="responses"))
    case = live.replay("qwen3-hermes/qwen3--cut-in-second-call")
    assert case.parses
    assert not any(parse.exception for parse in case.parses.values())


def test_a_result_is_never_taken_for_the_engines_own(live, made):
    case = live.replay("qwen3-hermes/qwen3--reasoned-call")
    assert case.status == "pass"
    assert case.engine.endswith(made.name)
    assert not case.build.is_plain
    assert case.setup.is_documented
    assert "--parser PARSER_DIR" in repro(case).command
    with pytest.raises(InputError, match="made parser"):
        engine_of(replace(case, build=replace(case.build)))  # as from a saved run
    other = live.replay("glm/glm47--one-call")
    assert other.status == "unsupported"
    assert "another format" in other.reason


def test_harmony_is_unsupported_where_no_plugin_is_asked(tmp_path):
    with wb.engine("vllm", parser=write_parser(model_named("gpt-oss-20b"), tmp_path).folder) as vllm:
        case = vllm.replay("<|channel|>final<|message|>Hi.", model="gpt-oss-20b")
    assert case.status == "unsupported"
    assert "never asks a plugin" in case.reason


def test_an_edit_reaches_a_warm_engine(tmp_path):
    package = tmp_path / write_parser(QWEN, tmp_path).name
    with wb.engine("sglang", parser=tmp_path) as sglang:
        assert replay(sglang, call(), tools()).status == "pass"
        (package / "model.json").write_text((package / "model.json").read_text().replace("tool_call>", "other>"))
        case = replay(sglang, call(), tools())
        assert case.harm == "lost-call"
        assert "undocumented-flags" not in case.caveats
        (package / "stream.py").write_text("raise OSError('a slip')")
        with pytest.raises(InputError, match=r"cannot load the parser.*a slip"):
            replay(sglang, call(), tools())


def test_an_older_release_is_refused(made):
    with pytest.raises(InputError, match=r"from 0\.30\.0 on"):
        wb.run("vllm@0.29.0", id="glm/glm47--one-call", parser=made.folder, out=None)


@pytest.fixture(scope="module")
def thinker(tmp_path_factory):
    return write_parser(THINKER, tmp_path_factory.mktemp("thinker"))


@pytest.fixture(scope="module")
def site(made, thinker, tmp_path_factory):
    """Two made parsers as uv installs them, beside a `workbench` that cannot be imported."""
    site = tmp_path_factory.mktemp("site")
    run_uv("pip", "install", made.folder, thinker.folder, "--python", sys.executable, "--target", site, doing="install")
    (site / "workbench.py").write_text("raise SystemExit('the workbench was imported')")
    return site


@pytest.mark.parametrize("spec", [f"{engine.name}@{it}" for engine in (Vllm, Sglang) for it in engine.tested])
def test_the_installed_package_serves_without_the_workbench(spec, thinker, site, monkeypatch):
    monkeypatch.setattr(MadeParser, "installed", lambda _: site)
    with wb.engine(spec, parser=thinker.folder) as live:
        for api in ("chat", "messages", "responses"):
            live.engine.settings = replace(live.engine.settings, api=api)
            forced = tools() | {"tool_choice": "required"}
            assert replay(live, f"So.\n</think>\n\n{call()}", forced, THINKER).status == "pass"
            assert replay(live, "So.\n</think>\n\nNo.", forced, THINKER).blocked
