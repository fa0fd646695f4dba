"""Frames, tables, charts and widgets, without a browser."""

import inspect
import re
from pathlib import Path

import pytest
from helpers import call, case_of, glm_call, saying

import workbench as wb
from workbench.engines.base import EngineOptions
from workbench.runs.live import LiveEngine
from workbench.text import _KEYWORDS, for_python, visible
from workbench.views.frames import COLUMNS
from workbench.views.runs import Runs
from workbench.views.score import check_table

IDS = ["glm/glm47--answer", "glm/glm47--two-calls"]
NASTY = "<img src=x> $x$ \x1b[2J\x00  end\n"


@pytest.fixture(scope="module")
def runs():
    return wb.run(saying(NASTY), id=IDS, out=None)


def test_whitespace_and_control_characters_are_drawn():
    assert visible(" a b  c\t\r\n\x00\u00a0\u202e👩\u200d💻") == "·a b··c⇥␍↵␀‹U+00A0›‹U+202E›👩\u200d💻"


@pytest.mark.parametrize(
    ("advice", "in_python"),
    [
        ("Pass it with --model or --hub DIR.", "Pass it with `model=` or `hub=DIR`."),
        ("Enough for this harm: --strategy every:3", 'Enough for this harm: `strategy="every:3"`'),
        ("Check --engine-arg against its --help.", "Check `engine_args=` against its --help."),
        ("`workbench probe --request` measures it", "`wb.probe(request=…)` measures it"),
        ("Start vLLM with --tool-call-parser, as `vllm serve --model m` on glm--model", None),
    ],
)
def test_advice_names_our_flags_as_keywords_and_leaves_an_engines(advice, in_python):
    assert for_python(advice) == (in_python or advice)


def test_each_keyword_that_advice_names_is_taken_by_a_public_call():
    calls = [getattr(wb, name) for name in wb.__all__ if inspect.isfunction(getattr(wb, name))] + [LiveEngine.replay]
    taken = {name for each in calls for name in inspect.signature(each).parameters} | set(EngineOptions.__annotations__)
    assert {for_python(f"--{flag}").strip("`=") for flag in _KEYWORDS.split()} <= taken


@pytest.mark.parametrize("name", ["fixtures", "cases", "checks", "steps", "findings", "causes"])
def test_frames_have_their_declared_columns_even_when_empty(runs, name):
    for frame in (getattr(runs, name), getattr(Runs([]), name)):
        assert {column: str(kind) for column, kind in frame.dtypes.items()} == {
            c: k for c, (k, _) in COLUMNS[name].items()
        }
    assert len(getattr(runs, name))


def test_the_manual_lists_every_column():
    manual = (Path(__file__).parents[2] / "docs/frames.md").read_text()
    rows = {f"| `{column}` | {kind} | {text} |" for table in COLUMNS.values() for column, (kind, text) in table.items()}
    assert rows == {line for line in manual.splitlines() if line.startswith("| `")}


def test_a_frame_holds_the_text_as_it_is_and_shows_it_as_text(runs):
    sent = runs.steps.query("content != ''")[["content"]]
    assert sent.content.iloc[0] == NASTY
    assert "&lt;img src=x&gt; $x$ ␛[2J␀··end↵" in sent._repr_html_()
    assert ("mathjax_ignore" in sent._repr_html_(), "\x1b" in repr(sent)) == (True, False)


def test_steps_put_a_split_character_in_the_step_that_completes_it(recorded):
    case = recorded.case("glm/glm47--split-characters", "ollama")
    assert ("".join(case.fed_texts("token")), "" in case.fed_texts("token")[:-1]) == (case.fixture.raw, True)


def test_the_table_of_checks_counts_each_fixture_once(runs):
    table = {row.check: (row.counts["pass"], row.counts["fail"], row.rate) for row in check_table(runs.all_cases)}
    assert (table["expected_match"], table["parallel_order"], table["no_leakage"]) == (
        (0, 2, "0%"),
        (0, 1, "0%"),
        (2, 0, "100%"),
    )


def test_charts_draw_model_output_as_text():
    svg = wb.token_chart(case_of(glm_call("<b>$x$\x00\n"), call("<b>"))).svg
    assert ("<svg" in svg, "&lt;tool_call&gt;" in svg, "<b>" in svg, "\x00" in svg) == (True, True, False, False)


def test_a_capture_steps_chunk_by_chunk_and_its_raw_output_replays():
    chunks = [
        f'data: {{"model": "glm-4.7", "choices": [{{"delta": {{"content": "{text}"}}}}]}}'
        for text in ("Hi", glm_call("a"))
    ]
    end = 'data: {"choices": [{"delta": {}, "finish_reason": "stop"}]}\n\ndata: [DONE]\n'
    diagnosis = wb.doctor("\n\n".join([*chunks, end]))
    stepper = wb.stepper(diagnosis)
    assert (stepper.step, len(stepper.data["views"][0]["chips"])) == (1, 4)
    verdict = wb.replay_capture(diagnosis, [saying("Hi", call("a")), saying("Hi")]).verdict
    assert re.search("well formed.*Parsed rightly by Scripted.*Damaged by Scripted", verdict)
