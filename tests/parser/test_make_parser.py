"""`make-parser`, from a template that no engine has a parser for to the command that serves it."""

import json
import shlex

import pytest
from helpers import workbench
from invented import template

import workbench as wb
from workbench.api import making_parser
from workbench.errors import InputError, WorkbenchError

# Its markers would end a string in Python, TOML or a shell.
HOSTILE = "<|\"'''$(touch owned)|>"
CALL = "{% raw %}" + HOSTILE + "{% endraw %}{{ n }}<|with|>{{ a | tojson }}<|used|>"
TEMPLATE = "{% for tool in tools or [] %}{{ tool | tojson }}{% endfor %}" + template(CALL)


@pytest.fixture
def source(tmp_path):
    (path := tmp_path / "my 'model.jinja").write_text(TEMPLATE)
    return path


def test_it_writes_a_parser_that_it_has_tried(source, tmp_path):
    arguments = ("--out", "my parser", "--engine", "vllm", "--tool-parser", "hermes", "--json")
    done = workbench("make-parser", source, *arguments, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    result, folder = json.loads(done.stdout), tmp_path / "my parser"
    made, built_in = result["engines"]
    assert made["sound"] > 50 and made["recovered"] > 10 and (made["harmed_calls"], made["mishandled"]) == (0, 0)
    assert set(made["enforces"].values()) == {True}
    assert built_in["parser"] is None and "plain call" in built_in["obstacle"]
    command = shlex.split(made["command"])
    assert command[command.index("--tool-call-parser") + 1] == result["name"] and command[-1] == str(source)
    assert "No weights were run" in (folder / "README.txt").read_text()
    assert json.loads((folder / result["response_template"]["file"]).read_text())
    assert {path.suffix for path in folder.rglob("*.*") if "touch owned" in path.read_text()} <= {".json", ".txt"}
    assert not list(tmp_path.rglob("owned"))


def test_a_parser_that_harms_calls_is_said_to(tmp_path, monkeypatch):
    write_parser = making_parser.write_parser

    def write_a_faulty_one(model, folder):
        made = write_parser(model, folder)
        values = folder / made.name / "values.py"
        values.write_text(values.read_text().replace("as_json(part)", "as_json(part.replace('\\t', ' '))"))
        return made

    monkeypatch.setattr(making_parser, "write_parser", write_a_faulty_one)
    made = wb.make_parser("Qwen/Qwen3-4B-Instruct-2507", tmp_path / "parser", "sglang")
    assert made.harms_calls and made.rows()[0]["harmed_calls"] > 0
    assert "indented-code" in repr(made) and "built-in qwen" in made._repr_html_()


@pytest.mark.parametrize(
    ("model", "engine", "error", "words"),
    [
        ("qwen2.5", "vllm@0.29.0", InputError, "needs hooks"),
        ("qwen2.5", "ollama", InputError, "vllm and sglang"),
        ("gpt-oss", "vllm", WorkbenchError, "never asks a plugin"),
    ],
)
def test_nothing_is_written_where_no_engine_takes_it(model, engine, error, words, tmp_path):
    with pytest.raises(error, match=words):
        wb.make_parser(model, tmp_path / "parser", engine)
    assert not (tmp_path / "parser").exists()


def test_another_folder_is_left_alone(source, tmp_path):
    with pytest.raises(InputError, match="new or empty folder"):
        wb.make_parser(source, tmp_path)
