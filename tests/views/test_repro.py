"""The commands on a page or in a bug report, run by someone who has only them."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import workbench as wb
from workbench.engines.base import Build
from workbench.views.repro import prompt_command, repro

NEWLINE = "glm/glm47--trailing-newline"


def shell(script, folder):
    path = f"{Path(sys.executable).parent}:/usr/bin:/bin"
    return subprocess.run(["sh", "-ec", script], cwd=folder, env=os.environ | {"PATH": path}, capture_output=True)


def test_a_command_is_plain_and_shows_the_fault(tmp_path, recorded):
    command = repro(recorded.case(NEWLINE, "ollama@0.24.0")).command
    assert command.startswith("workbench explain ")
    done = shell(command + " --json", tmp_path)
    [found] = json.loads(done.stdout)["findings"]
    assert (done.returncode, found["kind"], found["text"]) == (0, "dropped-whitespace", "\n")
    assert list(found)[:9] == ["kind", "field", "text", "start", "end", "token", "step", "strategy", "message"]


def test_a_copied_fixture_keeps_its_tokens_and_cuts_and_is_valid(tmp_path, recorded):
    case = recorded.case("qwen3-hermes/qwen3--hunted-run-of-zeros")
    writing, _, command = repro(case, standalone=True).command.rpartition("\n")
    script = f'{writing}\nworkbench validate "$fixtures" && cp -r "$fixtures" copy'
    assert shell(script, tmp_path).returncode == 0
    again = wb.explain(
        case.fixture_id, type("Silent", (), {"feed": lambda *_: None, "finish": lambda _: None}), tmp_path / "copy"
    )
    assert (again.tokenization.tokens, again.fixture.strategies) == (case.tokenization.tokens, case.fixture.strategies)
    assert command.endswith('--fixtures "$fixtures"')


def test_a_command_names_what_was_unusual(recorded):
    case = recorded.case(NEWLINE, "vllm@0.36.0")
    assert repro(case).command.endswith(f"explain {NEWLINE} --engine vllm@0.36.0")
    other = replace(case, config=case.config | {"tool_parser": "a;b"})
    build = Build("0.36.0", {"source_sha256": "0", "api": "messages"}, name="vllm")
    command, advice = repro(replace(other, build=build), "every:2")
    assert command.endswith("vllm --source PATH_TO_vllm-0.36.0 --api messages --tool-parser 'a;b' --strategy every:2")
    assert "--source" in advice[1]


def test_a_source_builds_command_never_runs_a_release_in_its_place(tmp_path, recorded):
    case = recorded.case(NEWLINE, "ollama@0.33.0")
    command, advice = repro(case)
    assert command.endswith(f"--engine ollama --bin PATH_TO_{case.engine}") and case.build.commit in advice[1]
    assert f"--bin PATH_TO_{case.engine}" in prompt_command(case.build, "a/b")
    done = shell(command, tmp_path)
    assert (done.returncode, done.stdout, b"PATH_TO_ollama" in done.stderr) == (2, b"", True)
