import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import GLM, WRITE, fixture_of, glm_call
from markdown_it import MarkdownIt
from wrong_parsers import MODEL, Right, StripsValues

import workbench as wb
from workbench.errors import InputError
from workbench.judge.caveats import CAVEAT_MEANINGS
from workbench.judge.findings import KINDS
from workbench.judge.harm import HARMS
from workbench.searches.variants import plain_tools

HOSTILE = ["```\n@octocat <img src=x> #1\n````", "` @octocat `` <img src=x> `", "\nEOF\n@octocat $(false)\x1b[2J"]


@pytest.mark.parametrize("text", HOSTILE)
def test_model_text_and_errors_stay_inside_code(text):
    class Raises(Right):
        def finish(self):
            raise ValueError(self.text)

    fixture = fixture_of(text, MODEL, plain_tools([{"name": "f", "arguments": {text: 1}}]))
    report = wb.bug_report(fixture, Raises, seconds=0)
    blocks = MarkdownIt().parse(report.markdown)
    nodes = [node for block in blocks for node in block.children or [block]]
    assert {node.type for node in nodes if "octocat" in node.content} == {"fence", "code_inline"}
    assert not any(node.type.startswith("html") for node in nodes)
    assert "\x1b" not in report.markdown and "<img" not in report._repr_html_()
    script = blocks[-1].content
    assert script.split("\n").count("EOF") == script.count("<<'EOF'")


def test_the_report_has_the_facts_and_its_commands_work(tmp_path):
    report = wb.bug_report("glm/glm47--trailing-newline", "ollama@0.24.0").markdown
    assert report.startswith("# `zai-org/GLM-4.7` with parser `glm-4.7`: Whitespace is dropped from an argument\n")
    assert "- Engine: `ollama 0.24.0`" in report and "`model/parsers/glm46.go`" in report and "↵" in report
    assert "```go\npackage parsers" in report and "has not been run" in report and "pip install ." in report
    expected, observed = (report.partition(f"## {name}")[2].partition("##")[0] for name in ("Expected", "Observed"))
    assert '\\n"' in expected and '\\n"' not in observed.partition("```")[2]
    printed = follow(report, tmp_path)
    assert "dropped-whitespace" in printed and "approximate" not in printed


def follow(report, folder):
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "TMPDIR": str(folder)}
    script = MarkdownIt().parse(report)[-1].content
    return subprocess.run(["sh", "-ec", script], capture_output=True, text=True, env=env).stdout


KEY = "sk-proj-Zq81mXv0Tt5LwB7nKd3Ya9Rc"


def keyed(value=f"export KEY={KEY} ", key="a", description=""):
    tools = plain_tools([{"name": "f", "arguments": {key: ""}}])
    tools[0]["function"]["description"] = description
    raw = f'<tool_call>\n{{"name": "f", "arguments": {json.dumps({key: value, "b": " "})}}}\n</tool_call>'
    return raw, tools


@pytest.mark.parametrize("seconds", [0, 0.05, 60])
@pytest.mark.parametrize(
    ("raw", "tools"), [keyed(), keyed(KEY[8:], "api_key"), keyed("x", description=f"Bearer {KEY[8:]}")]
)
def test_no_part_of_a_key_is_reported_however_short_the_shrinking(raw, tools, seconds):
    case = wb.engine(StripsValues).replay(raw, model=MODEL, tools=tools)
    text = wb.bug_report(case, StripsValues, seconds=seconds).markdown.replace("│", "")
    assert "Whitespace is dropped" in text
    assert not any(KEY[at : at + 5] in text for at in range(8, len(KEY) - 4))


def test_the_conversation_is_left_out():
    raw, tools = keyed("x")
    request = {"model": MODEL, "messages": [{"role": "user", "content": "My salary is 100."}], "tools": tools}
    case = wb.engine(StripsValues).replay(raw, request=request)
    assert "salary" not in wb.bug_report(case, StripsValues, seconds=0).markdown


def test_a_fault_that_needs_the_key_is_not_reported():
    class TripsOnKey(Right):
        def finish(self):
            if KEY[:12] in self.text:
                raise ValueError
            return super().finish()

    raw, tools = keyed()
    with pytest.raises(InputError, match="holds a key"):
        wb.bug_report(wb.engine(TripsOnKey).replay(raw, model=MODEL, tools=tools), TripsOnKey)


def test_the_title_and_the_command_are_of_one_finding(tmp_path):
    # In deltas of 8 the arguments are lost, and in one delta the whole call is.
    report = wb.bug_report("deepseek/v31--one-call", "vllm", strategy="every:8").markdown
    assert "arguments are not valid JSON" in report.partition("\n")[0] and "call is lost" not in report
    printed = follow(report, tmp_path)
    assert "invalid-json" in printed and "missing-call" not in printed


def test_a_fault_of_one_endpoint_keeps_its_request_and_loses_the_conversation():
    request = {"model": GLM, "instructions": "My salary is 100.", "input": "Raise my salary."}
    request["tools"] = [{"type": "function", **WRITE["function"]}]
    with wb.engine("ollama@0.24.0") as ollama:
        case = ollama.replay("Hmm.</think>Sure." + glm_call("hi"), request=request)
        report = wb.bug_report(case, ollama, seconds=0).markdown
    assert "dropped from the content" in report and "`/v1/responses`" in report and "salary" not in report
    assert "## Test" not in report and "model/parsers" not in report  # the parser is not to blame


@pytest.fixture(scope="module")
def sglang():
    with wb.engine("sglang") as warm:
        yield warm


@pytest.mark.parametrize(
    "id", ["qwen3-xml/qwen38--null-as-string", "mistral/7b--two-calls", "qwen3-xml/qwen38--malformed-left-out-function"]
)
def test_a_maintainer_meets_none_of_our_words(sglang, id):
    report = wb.bug_report(id, sglang, seconds=0).markdown.partition("```sh")[0]
    ours = [*KINDS, *HARMS, *CAVEAT_MEANINGS, "stand_in", "stand-in", "nonstream", "rand:", "every:", "fixture"]
    assert [word for word in ours if word in report] == []
    assert "```python" in report and "fails on `sglang-1.0.1`" in report


def test_the_named_line_is_the_engines_own(sglang):
    small = wb.shrink("qwen3-xml/qwen38--null-as-string", sglang, seconds=0)
    report = small.bug_report().markdown
    file, number = re.search(r"_convert_param_value` in `(.*?)`: line (\d+)", report).groups()
    assert (sglang.engine.package.parent / file).read_text().split("\n")[int(number) - 1].strip() == "return None"
    assert "the cause may lie elsewhere" in report and str(sglang.engine.package) not in report
    assert not sglang.engine.settings.inside


def test_an_exception_comes_with_its_traceback():
    report = wb.bug_report("internlm2/7b--two-calls", "vllm", seconds=0).markdown
    assert re.search(r'File "vllm/tool_parsers/internlm2_tool_parser.py", line \d+', report)


def test_output_that_a_grammar_forbids_has_a_report_and_no_test():
    report = wb.bug_report("glm/glm45--one-call", "vllm", seconds=0).markdown
    assert "grammar" in report.partition("\n")[0] and "## Test" not in report
