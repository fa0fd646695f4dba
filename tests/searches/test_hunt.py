import json
import subprocess
import sys
from pathlib import Path

import pytest
from wrong_parsers import MODEL, PLANTED, Right, RoundsIntegers, StripsValues

import workbench as wb
from workbench.corpus.record import message_of, to_record
from workbench.errors import InputError, WorkbenchError
from workbench.formats.read import read
from workbench.judge.compare import parse_to_json
from workbench.searches import hunt as hunting
from workbench.searches.generators import examples


def hunt(parser, examples=200, **options):
    return wb.hunt(parser, model=MODEL, examples=examples, seconds=600, **{"out": None} | options)


@pytest.mark.parametrize("parser", PLANTED)
def test_each_planted_fault_is_found_and_named(parser):
    found = hunt(parser)
    ending, needed = PLANTED[parser]
    assert any(row["cause"].endswith(ending) and needed in row["raw_output"] for row in found.rows()), found
    assert max(len(find.tokens) for find in found.finds) <= 60


class StringifiesArraysAndRounds(RoundsIntegers):
    def value(self, value):
        return json.dumps(value) if isinstance(value, list) else super().value(value)


def test_two_bugs_with_one_cause_are_both_found():
    outputs = " ".join(hunt(StringifiesArraysAndRounds).frame["raw_output"])
    assert '{"a": [' in outputs and "9007199254740993" in outputs


def test_nothing_is_found_in_a_right_parser():
    [done] = hunt(Right, 400).hunts
    assert not done.finds and not done.outcomes["fail"]
    assert done.outcomes["pass"] > 250 and done.outcomes["malformed"] == 40


class Swallows(Right):
    def unreadable(self, text):
        return None


def test_a_parser_that_swallows_malformed_calls_is_found_by_the_mistake(tmp_path):
    found = hunt(Swallows, 100, out=tmp_path)
    assert found.finds and f"({len(found.finds)} on malformed output)" in repr(found)
    assert all(row["cause"].startswith("When ") for row in found.rows())
    assert set(wb.run(Swallows, tmp_path, out=None).cases["recovery"]) == {"swallowed"}


def test_finds_are_saved_once_and_fail_again(tmp_path):
    first, second = (hunt(StripsValues, 100, out=tmp_path) for _ in range(2))
    saved = wb.load_fixtures(tmp_path)
    assert sorted(first.frame["fixture_id"]) == sorted(second.frame["fixture_id"]) == sorted(it.id for it in saved)
    assert wb.validate(tmp_path).problems == []
    assert set(wb.run(StripsValues, tmp_path, out=None).cases["status"]) == {"fail"}
    for fixture in saved:
        reading = read(fixture.raw, fixture.model, fixture.tools, fixture.generation_prompt)
        assert parse_to_json(reading.parse) == message_of(fixture.expected)
        assert to_record(fixture)["provenance"]["generator"] == "workbench.searches.hunt"
        assert "output_token_ids" not in to_record(fixture)  # approximate tokens have no ids to record


def test_a_cause_is_new_only_against_a_run_of_the_same_build(tmp_path):
    assert set(hunt(StripsValues, 100, out=tmp_path).frame["new"]) == {None}
    shown, silent = (
        wb.run(StripsValues, tmp_path, out=None),
        wb.run(StripsValues, id="qwen3-hermes/instruct--one-call", out=None),
    )
    assert set(hunt(StripsValues, 100, known=shown).frame["new"]) == {False}
    assert set(hunt(StripsValues, 100, known=wb.run(Right, tmp_path, out=None)).frame["new"]) == {None}
    found = hunt(StripsValues, 100, known=silent)
    assert (
        set(found.frame["new"]) == {True}
        and "wrong-call  new: Whitespace" in repr(found)
        and ">new<" in found._repr_html_()
    )
    assert json.loads(json.dumps(found.to_json()))["finds"][0]["fixture"]["id"] == found.finds[0].fixture.id


def test_a_seed_gives_the_same_examples_in_another_process(tmp_path):
    code = "from workbench.searches.generators import examples; print(ascii(examples(['<a>'], '1', 50)))"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=tmp_path)
    assert done.stdout.strip() == ascii(examples(["<a>"], "1", 50)) != ascii(examples(["<a>"], "2", 50))
    assert not list(tmp_path.iterdir())


def test_models_that_cannot_be_hunted_are_named():
    assert "Kimi-K3: no chat template" in repr(
        wb.hunt(Right, model=["moonshotai/Kimi-K3", MODEL], examples=5, out=None)
    )
    with pytest.raises(WorkbenchError, match="no time"):
        wb.hunt(Right, model=MODEL, seconds=0, out=None)
    with pytest.raises(WorkbenchError, match="no built-in parser"):
        wb.hunt("ollama", model="zai-org/GLM-4.5", examples=5, out=None)
    with pytest.raises(InputError, match="no family 'gml'"):
        wb.hunt(Right, "gml")


def test_both_of_ollamas_glm_faults_are_found(monkeypatch):
    monkeypatch.setattr(hunting, "_SHRINK_SECONDS", 0)
    found = wb.hunt("ollama@0.24.0", model="zai-org/GLM-4.7", examples=100, seconds=600, out=None)
    assert {"Text is dropped from an argument.", "Whitespace is dropped from an argument."} <= set(found.frame["cause"])


def test_two_hunts_into_one_folder_keep_all_their_finds(tmp_path):
    code = (
        "import sys, workbench as wb, wrong_parsers as w;"
        "found = wb.hunt([w.StripsValues, w.KeepsOneCall], model=w.MODEL, examples=50, seconds=600, out=sys.argv[1]);"
        "print(*found.frame['fixture_id'])"
    )
    command = [sys.executable, "-c", code, tmp_path]
    hunts = [
        subprocess.Popen(command, cwd=Path(__file__).parents[1], stdout=subprocess.PIPE, text=True) for _ in range(2)
    ]
    first, second = (set(process.communicate()[0].split()) for process in hunts)
    assert first and first == second == {fixture.id for fixture in wb.load_fixtures(tmp_path)}
    assert wb.validate(tmp_path).problems == []


def test_it_names_the_users_own_arguments_that_are_damaged():
    properties = {"mode": {"enum": ["a", "w"]}, "body": {"type": "string"}, "lines": {"type": "integer"}}
    schema = {"type": "object", "properties": properties, "required": ["mode", "body"]}
    found = hunt(StripsValues, 40, tools={"result": {"tools": [{"name": "save_note", "inputSchema": schema}]}})
    assert set(found.frame["argument"]) == {"save_note.body"} and "save_note.body" in repr(found)
    assert all(find.fixture.tools[0]["function"]["parameters"] == schema for find in found.finds)
    assert not hunt(Right, 40, tools=[{"name": "save_note", "inputSchema": schema}, {"name": "ping"}]).finds
