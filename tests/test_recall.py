"""The records of benchmarks/recall.py, and the kinds of fault that its first draw showed us to miss."""

import json
import runpy
import tomllib
from pathlib import Path

import pytest

import workbench as wb
from workbench.corpus.pasted import pasted_fixture
from workbench.engines.python.recorded import read_trace
from workbench.formats.models import model_named
from workbench.judge.checks import run_checks
from workbench.wire.events import read_event
from workbench.wire.protocols import reader_for
from workbench.wire.request import plain_request, read_request

RECALL = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks/recall.py"))
TABLES = {path.stem: tomllib.loads(path.read_text()) for path in RECALL["FIXES"].glob("*.toml")}
QWEN_CALL = "<tool_call>\n<function=moor>\n<parameter=port>\nOban\n</parameter>\n</function>\n</tool_call>"


def fix(engine, number):
    return next(it for it in TABLES[engine]["fix"] if it["number"] == number)


@pytest.mark.parametrize("engine", TABLES)
def test_no_fix_was_passed_over(engine):
    table = TABLES[engine]
    RECALL["check_draw"](engine, table)
    assert sum(it["draw"] == 1 and "apart" not in it for it in table["fix"]) == 15
    with pytest.raises(SystemExit, match="not in the order of the draw"):
        RECALL["check_draw"](engine, table | {"fix": table["fix"][1:]})


def test_the_last_draw_has_twenty_fixes():
    assert sum(it["draw"] == 2 and "apart" not in it for table in TABLES.values() for it in table["fix"]) == 20


def test_a_fix_counts_only_if_it_fails_before_and_passes_after():
    known = fix("ollama", 14825) | {"first_good": "0.24.0"}  # a block's index is used twice on Messages
    assert RECALL["is_bracketed"](known, "ollama", known["command"], "client-error", [])
    assert not RECALL["is_bracketed"](known | {"first_good": "0.17.7"}, "ollama", known["command"], "client-error", [])
    assert not RECALL["is_bracketed"](known | {"last_bad": "0.24.0"}, "ollama", known["command"], "client-error", [])


@pytest.mark.parametrize(("opening", "is_error"), [([{"type": "message_start"}], True), ([], False)])
def test_a_block_that_takes_an_earlier_index_is_an_error_unless_the_streams_start_is_missing(opening, is_error):
    blocks = [{"type": "thinking"}, {"type": "tool_use", "id": "a", "name": "moor"}]
    events = [*opening, *({"type": "content_block_start", "index": 0, "content_block": it} for it in blocks)]
    read = reader_for("messages")
    assert bool([read_event(event, read) for event in events][-1].error) == is_error


def test_a_stream_that_fails_before_its_first_token_is_an_error_and_no_refusal():
    refusal = 'data: {"error": {"message": "No schema."}}\n\n'
    recorded = {"status": 200, "content_type": "text/event-stream", "steps": [], "refusal": refusal}
    trace = read_trace(recorded | {"raised": None, "traceback": None}, "chat", "token", [1])
    assert "No schema." in trace.parse.exception


def test_an_event_that_is_not_json_is_the_engines_error():
    steps = [{"sent": 'data: {"error": "line\none"}\n\n', "seconds": 0, "inside": None}]
    recorded = {"status": 200, "content_type": "text/event-stream", "steps": steps, "raised": None, "traceback": None}
    assert "an event is not JSON" in read_trace(recorded, "chat", "token", [1]).parse.exception


def test_a_paste_keeps_its_own_stop_token():
    model, raw = model_named("google/gemma-4-31B-it"), "<|tool_call>call:moor{}<tool_call|>"
    stops = [pasted_fixture(raw + end, model, plain_request([])).stop_token.text for end in ("", "<turn|>\n")]
    assert stops == ["<|tool_response>", "<turn|>"]


def test_a_type_that_json_schema_lacks_does_not_make_output_malformed():
    moor = {"name": "moor", "parameters": {"type": "object", "properties": {"port": {"type": "varchar"}}}}
    request = plain_request([{"type": "function", "function": moor}])
    fixture = pasted_fixture(QWEN_CALL, model_named("Qwen/Qwen3-Coder-30B-A3B-Instruct"), request)
    assert json.loads(fixture.expected.tool_calls[0].arguments) == {"port": "Oban"}
    assert {check.status for check in run_checks(fixture, {"nonstream": fixture.expected}, ())} == {"pass"}


def test_logprobs_are_among_the_fields_that_a_result_accounts_for():
    body = {"messages": [], "tools": []}
    assert [read_request(body | {"logprobs": on}).beyond_tools for on in (True, False)] == [["logprobs"], []]


def test_a_blank_text_is_compared_as_it_is():
    request = json.loads(fix("ollama", 15886)["files"]["request.json"])
    found = [wb.prompt(request, engine, hub=None).findings for engine in ("ollama@0.20.7", "ollama")]
    assert ["prompt-markers" in set(each["kind"]) for each in found] == [True, False]


def test_a_result_that_is_written_as_a_python_dict_is_a_finding():
    request = json.loads(fix("vllm", 39899)["files"]["request.json"])
    found = [wb.prompt(request, engine).findings for engine in ("vllm@0.14.0", "vllm")]
    assert [any("Python dict" in message for message in each["message"]) for each in found] == [True, False]


def test_a_mistral_model_gets_the_tokenizer_that_the_flags_ask_for():
    modes = [
        wb.explain("mistral/small32--one-call", "vllm", strategy="token", engine_args=flags).config["tokenizer_mode"]
        for flags in ([], ["--tokenizer-mode hf"])
    ]
    assert modes == ["mistral", "hf"]


def test_an_old_llama_server_is_not_blamed_for_what_it_does_not_show():
    case = wb.explain("qwen3-hermes/qwen3--reasoned-call", "llamacpp@7700", api="messages", strategy="token")
    assert (case.shown_status, case.reason[:28]) == ("unsupported", "a llama-server before build ")
