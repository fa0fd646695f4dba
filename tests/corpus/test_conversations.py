"""A training set, as a source of fixtures."""

import gzip

import pytest
from helpers import WRITE, call, saying, write_lines
from invented import template

import workbench as wb
from workbench.errors import InputError
from workbench.runs.store import traces_path
from workbench.views import sections
from workbench.views.shares import dataset_lines

QWEN = "Qwen/Qwen3-0.6B"
ASK = {"role": "user", "content": "Private question."}


def row(text="milk", *later, **fields):
    turn = {"role": "assistant", "tool_calls": [{"type": "function", "function": call(text)}]} | fields
    return {"messages": [ASK, turn, {"role": "tool", "content": {"ok": True}}, *later], "tools": [WRITE]}


def test_each_turn_is_a_fixture_and_each_fault_has_its_lines(tmp_path, capsys):
    answer = {"role": "assistant", "content": "Done."}
    rows = [
        row(),
        row("a </tool_call> b"),
        row("milk", answer, ASK, answer, content="<think>\nHm.\n</think>\n\n"),
        row(content="\nLook."),
        {"text": "no messages"},
        row(tool_calls=[{"function": {"name": "write", "arguments": "{"}}]),
    ]
    runs = wb.run(saying(call("milk")), conversations=write_lines(tmp_path / "data", *rows), model=QWEN, out=tmp_path)
    run = wb.load_runs(runs.path).only
    assert [case.fixture_id.partition("--")[2] for case in run.cases][2:5] == [f"line-3-turn-{n}" for n in (1, 2, 3)]
    assert run.cases[2].fixture.raw.startswith("<think>\nHm.\n</think>\n\n<tool_call>")
    assert [line.rpartition(": ")[2] for line in dataset_lines(run)[1:4]] == ["line 2", "line 4", "line 3"]
    assert ("data:5: skipped" in capsys.readouterr().err, "2 bad lines" in run.partial) == (True, True)
    assert "line-2-turn-1" in sections.headline(wb.load_runs(runs.path)).body
    assert b"Private" not in runs.path.read_bytes() + gzip.decompress(traces_path(runs.path).read_bytes())


def test_a_rows_own_faults_are_seen_and_are_not_the_parsers(tmp_path):
    thought = {"role": "assistant", "content": "Done.", "reasoning_content": "Hm."}
    quoting = row("milk", thought)
    quoting["messages"][2]["content"] = "<|im_end|>"
    rows = [row(tool_calls=[call("milk")]), quoting, {"messages": [ASK, thought, ASK, thought]}, row() | {"tools": []}]
    run = wb.run(saying(call("milk")), conversations=write_lines(tmp_path / "data", *rows), model=QWEN, out=None).only
    faults = [[tag[10:] for tag in case.tags if tag.startswith("x-dataset-")] for case in run.cases]
    assert faults == [[], [], ["marker"], ["reasoning-lost"], []]
    assert (run.cases[0].verdict, "line of the file: 4" in run.partial) == ("pass", True)


def test_it_needs_a_model_and_the_doctor_sends_it_on(tmp_path):
    data = write_lines(tmp_path / "data.jsonl", row("milk", {"role": "assistant", "content": "Done."}))
    with pytest.raises(InputError, match="--model"):
        wb.run(saying(), conversations=data, out=None)
    with pytest.raises(InputError, match="run --conversations"):
        wb.doctor(data)


def test_a_format_that_numbers_its_calls_counts_on_from_the_turns_before(tmp_path):
    data = write_lines(tmp_path / "data", row("milk", *row("eggs")["messages"][1:]))
    runs = wb.run(saying(call("milk")), conversations=data, model="CohereForAI/c4ai-command-r7b-12-2024", out=None)
    assert [f'"tool_call_id": "{at}"' in case.fixture.raw for at, case in enumerate(runs.only.cases)] == [True, True]
    assert "functions.read_file:1" in wb.load_fixtures(id="kimi/k26--second-turn-call")[0].raw


def test_a_row_is_written_with_its_own_ids(tmp_path):
    call_markup = "<act>{{ c.id }}<with>{{ a | tojson }}</act>"  # only the id names the tool, as with Kimi
    (model := tmp_path / "model.jinja").write_text(template(call_markup))
    rows = [row(tool_calls=[{"id": id, "function": call("milk")}]) for id in ("functions.write:7", "call_abc")]
    run = wb.run(saying(call("milk")), conversations=write_lines(tmp_path / "data", *rows), model=model, out=None).only
    assert [case.fixture.raw.partition("<with>")[0] for case in run.cases] == [
        "<act>functions.write:7",
        "<act>call_abc",
    ]
    assert ["x-dataset-changed" in case.tags for case in run.cases] == [False, True]
