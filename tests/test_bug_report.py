import os
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import fixture_of
from markdown_it import MarkdownIt
from wrong_parsers import MODEL, Right

import workbench as wb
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
    assert blocks[-1].content.split("\n").count("EOF") == 1


def test_the_report_has_the_facts_and_its_commands_work(tmp_path):
    report = wb.bug_report("glm/glm47--trailing-newline", "ollama@0.24.0").markdown
    assert "- engine: `ollama-0.24.0`" in report and "- parser: `glm-4.7`" in report and "↵" in report
    expected, observed = (report.partition(f"## {name}")[2].partition("##")[0] for name in ("Expected", "Observed"))
    assert '\\n"' in expected and '\\n"' not in observed.partition("```")[2]
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "TMPDIR": str(tmp_path)}
    script = MarkdownIt().parse(report)[-1].content
    done = subprocess.run(["sh", "-ec", script], capture_output=True, text=True, env=env)
    assert done.stdout.startswith("fail") and "dropped-whitespace" in done.stdout and "approximate" not in done.stdout
