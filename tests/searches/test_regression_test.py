"""`bug-report --test`: the file fails on the engine alone, and passes once the parser is mended."""

import ast
import json
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import fixture_of, workbench

import workbench as wb
from workbench.engines import python
from workbench.errors import InputError
from workbench.searches.variants import plain_tools

# Our environments have neither torch nor pytest, so this stands in for both. The workbench cannot be imported there.
RUNNER = """
import importlib.util, runpy, sys
sys.path[0] = sys.argv[1]
from engines.python.worker.stubs import stub_absent_packages
del sys.path[0]
assert not importlib.util.find_spec("workbench")
stub_absent_packages("vllm", "torch")
for mend in (None, sys.argv[3]):
    if mend:
        spec = importlib.util.spec_from_file_location("mended", mend)
        spec.loader.exec_module(mended := importlib.util.module_from_spec(spec))
        from vllm.tool_parsers import ToolParserManager
        ToolParserManager.register_module("hermes", module=mended.Hermes2ProToolParser)
    for name, test in runpy.run_path(sys.argv[2]).items():
        if name.startswith("test_"):
            try:
                test()
            except AssertionError:
                print("RESULT", name, "fails")
            else:
                print("RESULT", name, "passes")
"""


@pytest.fixture(scope="module")
def vllm():
    with wb.engine("vllm") as warm:
        yield warm


def test_it_fails_on_the_engine_alone_and_passes_on_a_mended_parser(vllm, tmp_path):
    path = tmp_path / "test_cut.py"
    wb.bug_report("qwen3-hermes/qwen3--cut-in-second-call", vllm, seconds=0, test=path)
    copy = Path(shutil.copy(vllm.engine.package / "tool_parsers/hermes_tool_parser.py", tmp_path))
    found = "self.tool_call_regex.findall(model_output)"
    copy.write_text(copy.read_text().replace(found, f"[call for call in {found} if call[0]]"))
    interpreter = next(parent for parent in vllm.engine.package.parents if (parent / "bin").is_dir()) / "bin/python"
    command = [interpreter, "-E", "-c", RUNNER, Path(python.__file__).parents[2], path, copy]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    results = [line.split()[1:] for line in done.stdout.splitlines() if line.startswith("RESULT")]
    name = "test_non_streaming"
    assert results == [[name, "fails"], [name, "passes"]], done.stderr


@pytest.fixture(scope="module")
def sglang():
    with wb.engine("sglang") as warm:
        yield warm


def test_a_lost_call_is_lost_for_the_reported_reason_alone(sglang, tmp_path):
    # gpt-oss's parser needs the stop token. A test without it would lose any call, and look just as right.
    wb.bug_report("gpt-oss/20b--dotted-name", sglang, seconds=0, test=tmp_path / "t.py")
    without_the_dot = (tmp_path / "t.py").read_text().replace("repo.list", "repo_list").replace("'.list'", "'_list'")
    assert not sglang.engine.run_test(without_the_dot, "parse_stream")["fails"]


def test_sglang_gets_a_test_with_the_deltas_that_show_the_fault(sglang, tmp_path):
    wb.bug_report("qwen3-hermes/qwen3--text-with-call", sglang, strategy="one", seconds=0, test=tmp_path / "t.py")
    text = (tmp_path / "t.py").read_text()
    deltas = next(node.value for node in ast.parse(text).body if ast.unparse(node).startswith("DELTAS"))
    assert len(ast.literal_eval(deltas)) == 1 and "EXPECTED_CONTENT = 'I will read the file first.'" in text


def test_model_output_stays_data(vllm, tmp_path):
    text = "'''\"\"\"\\\nimport os; os.abort() # {{ 1 / 0 }} \u2028\x1b <"
    tools = plain_tools([{"name": "f", "arguments": {text: 1}}])
    wb.bug_report(fixture_of(text, "Qwen/Qwen3-0.6B", tools), vllm, seconds=0, test=tmp_path / "t.py")
    source = (tmp_path / "t.py").read_text()
    nodes = list(ast.walk(ast.parse(source)))
    assert any(isinstance(node, ast.Constant) and node.value == text for node in nodes)
    assert not any(isinstance(node, ast.Name) and node.id == "os" for node in nodes)
    assert "\x1b" not in source and "workbench" not in source


def test_no_test_is_written_that_would_not_show_the_fault(vllm, tmp_path, monkeypatch):
    def attempt(engine=vllm, name="t.py"):
        wb.bug_report("qwen3-hermes/qwen3--answer-ends-in-angle", engine, seconds=0, test=tmp_path / name)

    (tmp_path / "mine.py").write_text("my work")
    with pytest.raises(InputError, match="exists"):
        attempt(name="mine.py")
    with pytest.raises(InputError, match="for vllm, sglang or ollama"):
        attempt("llamacpp")
    with pytest.raises(InputError, match=r"ends in _test\.go"):
        attempt("ollama")
    monkeypatch.setattr(
        vllm.engine, "run_test", lambda *_: {"parsed": ["", "Else.", []], "raised": None, "fails": True}
    )
    with pytest.raises(InputError, match="do not give this result"):
        attempt()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["my work"]


def test_retest_fails_on_the_engine_and_passes_on_a_mended_checkout(sglang, tmp_path):
    wb.bug_report("gpt-oss/20b--dotted-name", sglang, seconds=0, test=tmp_path / "t.py")
    broken = workbench("retest", "t.py", "--engine", "sglang", cwd=tmp_path)
    assert broken.returncode == 1 and "fail  streaming: " in broken.stdout
    shutil.copytree(sglang.engine.package, tmp_path / "sglang", copy_function=os.symlink)
    detector = tmp_path / "sglang/srt/function_call/gpt_oss_detector.py"
    text = detector.read_text().replace('.split(".")[-1]', '.removeprefix("functions.")')
    detector.unlink()
    detector.write_text(text)
    mended = workbench("retest", "t.py", "--engine", "sglang", "--source", tmp_path, cwd=tmp_path)
    assert (mended.returncode, mended.stdout) == (0, "pass  without streaming\npass  streaming\n"), mended.stderr
    for engine in ("vllm", "ollama"):
        with pytest.raises(InputError, match="no Python test"):
            wb.retest(tmp_path / "t.py", engine)


@pytest.mark.parametrize(("expected", "passes"), [("False", True), ("0", False), ("0.0", False)])
def test_false_is_not_zero(sglang, tmp_path, expected, passes):
    wb.bug_report("qwen3-xml/qwen38--hunted-boolean-or-integer", sglang, seconds=0, test=(path := tmp_path / "t.py"))
    path.write_text(path.read_text().replace("{'item': 12}", f"{{'item': {expected}}}"))
    assert (wb.retest(path, sglang)["streaming"] is None) == passes


def test_one_is_neither_true_nor_a_float(sglang, tmp_path):
    wb.bug_report("qwen3-xml/qwen38--hunted-boolean-or-integer", sglang, seconds=0, test=(path := tmp_path / "t.py"))
    source = path.read_text().replace("{'item': 12}", "{'item': 1}")
    for got, fails in (("1", False), ("1.0", True), ("true", True)):
        parser = f"""\ndef given(): return "", "", [("run", '{{"item": {got}}}')]"""
        assert sglang.engine.run_test(source + parser, "given")["fails"] == fails


def test_each_follows_its_engines_conventions(vllm, sglang, tmp_path):
    wb.bug_report("qwen3-hermes/qwen3--cut-in-second-call", vllm, seconds=0, test=tmp_path / "vllm_test.py")
    assert (tmp_path / "vllm_test.py").read_text().startswith("# SPDX-License-Identifier: Apache-2.0\n")
    wb.bug_report("mistral/7b--two-calls", sglang, seconds=0, test=tmp_path / "sglang_test.py")
    ci = runpy.run_path(sglang.engine.package / "test/ci/ci_register.py")
    [registered], has_main = ci["ut_parse_one_file"](tmp_path / "sglang_test.py")
    assert has_main and registered.backend.name == "CPU"
    if ruff := shutil.which("ruff", path=Path(sys.executable).parent):
        for check in (["format", "--check"], ["check", "--select", "F,B,SIM,UP,ISC001", "--ignore", "B905"]):
            subprocess.run([ruff, *check, "--isolated", "--no-cache", tmp_path], check=True)


def test_a_saved_output_gets_a_printed_report_whose_go_test_keeps_its_tabs(tmp_path):
    (tmp_path / "raw.txt").write_text(
        "Hm.</think><tool_call>note<arg_key>text</arg_key><arg_value>a\n</arg_value></tool_call>"
    )
    note = {"name": "note", "parameters": {"type": "object", "properties": {"text": {"type": "string"}}}}
    request = {"model": "zai-org/GLM-4.7", "messages": [], "tools": [{"type": "function", "function": note}]}
    (tmp_path / "request.json").write_text(json.dumps(request))
    saved = workbench("replay", "raw.txt", "--request=request.json", "--engine=ollama", "--save=mine", cwd=tmp_path)
    words = saved.stderr.partition("take it as: ")[2].splitlines()[0].split()
    report = workbench("bug-report", *words, "--engine=ollama", "--seconds=0", "--test=a_test.go", cwd=tmp_path)
    assert "\n\t" in report.stdout and (tmp_path / "a_test.go").read_text() in report.stdout
