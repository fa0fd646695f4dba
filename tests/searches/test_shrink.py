import json
import subprocess
import sys

import pytest
from wrong_parsers import (
    MODEL,
    ClosesCutCalls,
    EndsAtFirstCloser,
    KeepsOneCall,
    LosesTextBesideOpener,
    Right,
    StripsValues,
)

import workbench as wb
from workbench.corpus.record import to_record
from workbench.corpus.render import render
from workbench.errors import InputError
from workbench.formats.models import model_named
from workbench.formats.read import read
from workbench.judge.compare import parse_to_json
from workbench.searches.variants import plain_tools

PROSE = "Some words of no weight, and then more of them."
OTHER = {"name": "list_files", "arguments": {"folder": "src/app", "depth": 3}}


def replayed(parser, value=PROSE, calls=(OTHER,), **options):
    arguments = {"path": "notes.txt", "options": {"mode": 420, "lines": [PROSE, value]}}
    message = {"content": PROSE, "reasoning_content": None}
    message["tool_calls"] = [*calls, {"name": "write_file", "arguments": arguments}]
    tools = plain_tools([*message["tool_calls"], {"name": "unused", "arguments": {}}])
    raw = render(message, tools, model_named(MODEL)).raw
    return wb.engine(parser).replay(raw[: options.pop("end", None)], model=MODEL, tools=tools, **options)


def call(value):
    return f'<tool_call>\n{{"name": "f", "arguments": {{"a": {json.dumps(value)}}}}}\n</tool_call>'


@pytest.mark.parametrize(
    ("parser", "value", "smallest"),
    [
        (StripsValues, "line-1,line-2\t", call("\t")),
        (EndsAtFirstCloser, f"{PROSE} </tool_call> {PROSE}", call("</tool_call>")),
    ],
)
def test_it_reaches_the_smallest_case(parser, value, smallest):
    shrunk = wb.shrink(replayed(parser, value), parser)
    assert shrunk.fixture.raw == smallest
    assert [tool["function"]["name"] for tool in shrunk.fixture.tools] == ["f"]
    assert shrunk.shrunk.finished and shrunk.shrunk.replays < 60 and shrunk.chunking == "one"
    assert wb.shrink(shrunk.fixture, parser).fixture.raw == smallest


def test_a_fault_that_needs_two_calls_keeps_two():
    calls = wb.shrink(replayed(KeepsOneCall, calls=[OTHER] * 3), KeepsOneCall).fixture.expected.tool_calls
    assert [list(json.loads(it.arguments)) for it in calls] == [["a"], ["a"]]


def test_it_finds_the_fewest_cuts():
    shrunk = wb.shrink(replayed(LosesTextBesideOpener, strategies=["token", "every:7"]), LosesTextBesideOpener)
    assert shrunk.fixture.raw == f"a\n{call('a')}"
    assert shrunk.chunking.startswith("cuts:") and "," not in shrunk.chunking
    assert shrunk.fixture.strategies == (shrunk.chunking,)
    assert wb.engine(LosesTextBesideOpener).replay(shrunk.fixture, strategies=["token"]).status == "fail"


def test_every_candidate_is_well_formed_and_calls_its_own_tools():
    seen = []

    class Watched(StripsValues):
        def __init__(self, tools):
            super().__init__()
            self.tools = tools

        def finish(self):
            seen.append((self.text, self.tools))
            return super().finish()

    wb.shrink("qwen3-hermes/instruct--trailing-newline", Watched)
    wb.shrink(replayed(StripsValues, "x "), Watched)
    assert len({raw for raw, _ in seen}) > 10
    for raw, tools in seen:
        reading = read(raw, model_named(MODEL), tools, "")
        assert not reading.problem and not reading.unfinished
        assert {it.name for it in reading.parse.tool_calls} <= {tool["function"]["name"] for tool in tools}


def test_without_a_tokenizer_real_tokens_stay_real():
    [original] = wb.load_fixtures(id="qwen3-hermes/instruct--call-markers-in-value")
    shrunk = wb.shrink(original, EndsAtFirstCloser)
    record, before = to_record(shrunk.fixture), to_record(original)["output_token_ids"]
    assert not shrunk.case.approximate and set(record["output_token_ids"]) < set(before)
    assert record["expected"] == parse_to_json(read(record["raw_output"], original.model, original.tools, "").parse)
    assert render(record["expected"], record["tools"], original.model).raw == record["raw_output"]


def test_a_truncated_output_stays_truncated():
    case = replayed(ClosesCutCalls, calls=(), end=-len("\n</tool_call>"))
    shrunk = wb.shrink(case, ClosesCutCalls)
    assert shrunk.fixture.truncated and shrunk.shrunk.fault.finding.kind == "phantom-call"
    assert len(shrunk.tokens) < len(case.tokenization.tokens) / 2


def test_it_returns_its_best_when_stopped():
    case, replays = replayed(StripsValues, "x "), []

    class Interrupted(StripsValues):
        def finish(self):
            replays.append(self.text)
            if len(set(replays)) > 4:
                raise KeyboardInterrupt
            return super().finish()

    stopped, idle = wb.shrink(case, Interrupted), wb.shrink(case, StripsValues, seconds=0)
    assert len(stopped.fixture.raw) < len(idle.fixture.raw) == len(case.fixture.raw)
    for shrunk in (stopped, idle):
        assert shrunk.case.status == "fail" and "Stopped early" in repr(shrunk)


def test_a_passing_case_is_refused():
    with pytest.raises(InputError, match="has no fault"):
        wb.shrink(replayed(Right), Right)


def test_the_command_keeps_ollamas_leak_and_does_not_slip_to_its_other_bug(tmp_path):
    words = ["shrink", "glm/glm47-marker-in-arguments", "--fixtures", "public", "--engine", "ollama@0.24.0", "--json"]
    done = subprocess.run([sys.executable, "-m", "workbench", *words], capture_output=True, text=True, cwd=tmp_path)
    shrunk = json.loads(done.stdout)
    assert len(shrunk["tokens"]) <= 14 and "".join(shrunk["tokens"]) == shrunk["fixture"]["raw_output"]
    assert "leaked-marker" in shrunk["findings"] and shrunk["chunking"] == "token"


@pytest.mark.parametrize("strategy", [(), "token"])
def test_a_fault_without_streaming_is_kept_where_the_streams_have_none(strategy):
    class RaisesWhenWhole(Right):
        def feed(self, text):
            if "<tool_call>" in text and "</tool_call>" in text:
                raise ValueError
            return super().feed(text)

    case = replayed(RaisesWhenWhole, calls=(), strategies=["token"])
    shrunk = wb.shrink(case, RaisesWhenWhole, strategy=strategy, seconds=0)
    assert (shrunk.harm, shrunk.chunking) == ("client-error", "nonstream")
