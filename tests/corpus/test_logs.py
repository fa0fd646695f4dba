"""A log of raw outputs, as a source of fixtures."""

import json

import pytest
from helpers import GLM, WRITE, call, glm_call, saying, write_lines

import workbench as wb
from workbench.corpus.logs import read_log
from workbench.errors import InputError
from workbench.formats.models import model_named
from workbench.judge.call_counts import count_calls
from workbench.views import sections

RAW = "Hm.</think>" + glm_call("milk")
CUT = RAW.removesuffix("</tool_call>")


def log_of(tmp_path, *lines, tools=(WRITE,)):
    return read_log(write_lines(tmp_path / "log.jsonl", *lines), model_named(GLM), tools and list(tools), None)


@pytest.mark.parametrize(
    ("line", "ending"),
    [
        (CUT, "x-ending-unknown"),
        ({"output": CUT, "finish_reason": "stop", "tools": [WRITE]}, "malformed"),
        ({"output": CUT, "finish_reason": "length", "request": {"tools": [WRITE]}}, "truncated"),
        ({"choices": [{"text": CUT, "finish_reason": "length"}]}, "truncated"),
        ({"response": {"body": {"choices": [{"text": CUT, "finish_reason": "length"}]}}}, "truncated"),
        ({"prompt": "Hi", "outputs": [{"text": CUT, "finish_reason": "length"}]}, "truncated"),
        ({"generated_texts": [CUT]}, "x-ending-unknown"),
        ({"text": CUT, "meta_info": {"finish_reason": {"type": "length"}}}, "truncated"),
        (
            {"obj": {"text": "Hi"}, "out": {"text": CUT, "meta_info": {"finish_reason": {"type": "length"}}}},
            "truncated",
        ),
        ({"step": 1, "prompt": "Hi", "completion": CUT}, "x-ending-unknown"),
        ({"prompt": [], "completion": [{"role": "assistant", "content": CUT}]}, "x-ending-unknown"),
    ],
)
def test_each_tools_own_field_names_are_read(line, ending, tmp_path):
    [fixture] = log_of(tmp_path, line).fixtures
    assert (fixture.raw, ending in fixture.tags, list(fixture.request.functions)) == (CUT, True, ["write"])


def test_a_bad_line_is_named_skipped_and_counted(tmp_path, capsys):
    good = json.dumps(RAW).encode()
    bad = [b"{oops", b"7", b'""', b'"\xff"', b'{"choices": [{"message": {}}]}', b'{"output": "a", "tools": 3}']
    (tmp_path / "log.jsonl").write_bytes(
        b"\r\n".join([b"\xef\xbb\xbf" + good, *bad, b"", b"[2026-10-01 12:00:00] " + good])
    )
    run = wb.run(saying(), outputs=tmp_path / "log.jsonl", model=GLM, out=tmp_path / "runs").only
    assert [case.fixture_id for case in run.cases] == ["glm/log--line-1", "glm/log--line-9"]
    assert "6 bad lines of the file: 2, 3, 4, 5, 6, 7." in run.partial
    assert "log.jsonl:2: skipped: not valid JSON" in capsys.readouterr().err
    with pytest.raises(InputError, match=r"log\.jsonl:1: it does not name its model"):
        wb.run(saying(), outputs=tmp_path / "log.jsonl", out=None)


def test_a_line_is_taken_whole_by_its_own_fields_or_not_at_all(tmp_path):
    question = {"messages": [{"role": "user", "content": "Hi"}]}
    good = [{"output": RAW, "choices": ["A"], "request": question}, {"completion": RAW, "choices": ["A"]}]
    log = log_of(tmp_path, *good, {"output": None, "text": "the prompt"}, {"outputs": []}, [RAW, 7])
    assert [(fixture.raw, fixture.tools) for fixture in log.fixtures] == [(RAW, [WRITE])] * 2
    assert list(log.skipped) == [3, 4, 5]
    assert log_of(tmp_path, glm_call("a", "9" * 5000), tools=None).fixtures


def test_what_a_log_leaves_out_comes_from_its_outputs(tmp_path):
    first, _, broken = log_of(tmp_path, glm_call("a"), glm_call("b"), glm_call("c")[11:], tools=None).fixtures
    assert (first.thinking, first.is_malformed, list(broken.request.functions)) == (False, False, ["write"])
    *_, unclosed = log_of(tmp_path, *[RAW] * 9, glm_call("a")).fixtures
    assert unclosed.is_malformed  # one such line is the model's mistake, and no other setting


def test_each_call_has_one_result_before_and_after_saving(tmp_path):
    lines = [RAW, RAW + glm_call("eggs"), RAW.replace("milk", "milk\n"), {"output": CUT, "finish_reason": "stop"}]
    runs = wb.run(saying(call("milk")), outputs=write_lines(tmp_path / "log", *lines), model=GLM, out=tmp_path / "runs")
    for shown in (runs, wb.load_runs(runs.path)):
        assert count_calls(shown.all_cases) == {"intact": 2, "recovered": 1, "damaged": 1, "lost": 1}
        assert "40.0%" in sections.headline(shown).body
        assert shown.case("glm/log--line-3").trace.steps


def test_an_interrupt_keeps_the_lines_that_are_done(tmp_path):
    class Stopping:
        def feed(self, text):
            if "eggs" in text:
                raise KeyboardInterrupt

        def finish(self):
            pass

    log = write_lines(tmp_path / "log", RAW, RAW, RAW.replace("milk", "eggs"), RAW)
    with pytest.raises(KeyboardInterrupt):
        wb.run(Stopping, outputs=log, model=GLM, out=tmp_path / "runs", jobs=1)
    assert "after 2 of 4" in wb.load_runs(tmp_path / "runs").only.partial
