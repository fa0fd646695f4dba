"""The command line: its output, its errors and its exit statuses."""

import json
import re
import subprocess
import sys

import pytest
from helpers import GLM, WRITE, fixture_of, glm_call, saying, workbench, write_lines

import workbench as wb
from workbench.corpus.record import to_record
from workbench.views.notebooks import copy_notebooks

NEWLINE = "glm/glm47--trailing-newline"


def test_help_and_import_load_neither_pandas_nor_altair():
    code = "import sys, workbench.cli; workbench.cli.app(['--help'], standalone_mode=False); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "workbench.cli" in loaded
    assert not {"pandas", "altair", "numpy", "httpx"} & set(loaded)


def test_every_public_name_exists():
    assert all(callable(getattr(wb, name)) for name in dir(wb))


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("run --engine olama", "There is no engine 'olama'. Use one of ollama"),
        ("run --engine ollama@../x", "is not a version"),
        ("run --engine ollama --python .", "takes no `python`"),
        ("run --engine ollama --strategy tokens", "Unknown chunking strategy"),
        ("run --engine ollama --fixtures broken.jsonl", "broken.jsonl:1: not valid JSON"),
        ("explain glm/nothing --engine ollama", "No fixture has the id 'glm/nothing'"),
        ("report missing.json", "missing.json: No such file"),
        ("engines remove ollama@0.0.1", "is not installed"),
    ],
)
def test_bad_input_gets_one_line(tmp_path, command, words):
    (tmp_path / "broken.jsonl").write_text('{"id": ')
    done = workbench(*command.split(), cwd=tmp_path)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert words in done.stderr


def test_an_output_folder_that_cannot_be_written_stops_the_run_before_it_starts(tmp_path, offline):
    (tmp_path / "file").touch()
    done = workbench("run", "--engine", "ollama", "--out", "file/runs", cwd=tmp_path, env=offline)
    assert (done.returncode, done.stderr.startswith("error: Cannot write file/runs")) == (3, True)


def test_validate_exits_1_on_a_problem(tmp_path):
    done = workbench("validate", write_lines(tmp_path / "a.jsonl", {"id": "a"}), cwd=tmp_path)
    assert (done.returncode, "a.jsonl:1: $: 'family' is a required property" in done.stdout) == (1, True)


def test_replay_draws_whitespace_and_obeys_no_escape_code(tmp_path):
    (tmp_path / "raw.txt").write_bytes(glm_call("[red]\x1b[2J é\n").encode())
    request = {"model": GLM, "tools": [WRITE], "chat_template_kwargs": {"enable_thinking": False}}
    write_lines(tmp_path / "request.json", request)
    done = workbench(
        "replay", "raw.txt", "--request", "request.json", "--engine", "llamacpp", "--engine", "ollama", cwd=tmp_path
    )
    assert (done.returncode, "\x1b" in done.stdout, "[red]" in done.stdout) == (0, False, True)
    assert re.search(r"on llamacpp-9222.*on ollama-0\.24\.0", done.stdout, re.DOTALL)
    write_lines(tmp_path / "right.json", {"content": "else"})
    (tmp_path / "raw.txt").write_text("Hi\n")
    done = workbench(
        "replay",
        "raw.txt",
        "--request",
        "request.json",
        "--engine",
        "ollama",
        "--expected",
        "right.json",
        "--json",
        cwd=tmp_path,
    )
    assert json.loads(done.stdout)["expected"] == {"content": "else", "reasoning_content": None, "tool_calls": []}


def test_a_regression_against_a_baseline_exits_1_and_spares_the_baseline(tmp_path):
    fixture = fixture_of(glm_call("a\n"))
    write_lines(tmp_path / "a.jsonl", to_record(fixture))
    right = saying({"name": "write", "arguments": {"text": "a\n"}})
    baseline = wb.run(right, tmp_path / "a.jsonl", out=tmp_path).only
    command = ("run", "--engine", "ollama", "--fixtures", "a.jsonl", "--baseline")
    done = workbench(*command, baseline.path, cwd=tmp_path)
    assert (done.returncode, "regressed: glm/pasted (pass -> fail)" in done.stdout) == (1, True)
    before = (own := tmp_path / "runs/ollama-0.24.0.json").read_bytes()
    assert (workbench(*command, own, cwd=tmp_path).returncode, own.read_bytes()) == (0, before)


def test_lab_never_replaces_a_users_notebook(tmp_path):
    mine = copy_notebooks(tmp_path) / "investigate.ipynb"
    mine.write_text("mine")
    (tmp_path / "notebooks/matrix.ipynb").unlink()
    copy_notebooks(tmp_path)
    assert (mine.read_text(), (tmp_path / "notebooks/matrix.ipynb").exists()) == ("mine", True)


def test_with_no_network_report_shows_the_recorded_runs_and_says_so(tmp_path, offline, recorded):
    done = workbench("report", cwd=tmp_path, env=offline)
    assert (done.returncode, done.stdout) == (0, "Open reports/index.html\n")
    assert "only the recorded runs" in done.stderr
    assert "only the recorded runs" in (tmp_path / "reports/index.html").read_text()
    for run in recorded.members:
        page = (tmp_path / f"reports/{run.name}.html").read_bytes()
        assert (b"The fixtures shown here match the run" in page, len(page) < 5_000_000) == (True, True)
        assert (tmp_path / f"reports/{run.name}.ipynb").exists()
