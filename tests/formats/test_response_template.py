"""Response templates, through the real transformers."""

import json
from dataclasses import replace

import pytest
from helpers import fixture_of
from invented import INVENTED, template

import workbench as wb
from workbench.formats.response_template import response_template, with_response_template
from workbench.runs.ranking import scenario_name, scenarios_of
from workbench.runs.replay import replay_case

CODER, MISTRAL = "Qwen3-Coder-Next", "Mistral-7B-Instruct-v0.3"


@pytest.fixture(scope="module")
def engine():
    with wb.engine("transformers") as live:
        yield live.engine


def replayed(engine, fixtures):
    model = with_response_template(fixtures[0].model, response_template(fixtures[0].model).data)
    return [replay_case(engine, replace(fixture, model=model), ["token"]) for fixture in fixtures]


def faults(engine, model):
    """All but a second call that is cut off, which comes back as content."""
    cases = replayed(engine, scenarios_of(model, engine))
    assert len(cases) > 40
    for case in cases:
        assert case.config["response_template"] == "the model's" and "response_template_stand_in" not in case.config
    return {scenario_name(case.fixture) for case in cases if case.verdict != "pass"} - {"cut-in-second-call"}


def learned(text, folder):
    (folder / "own.jinja").write_text(text)
    return wb.model(folder / "own.jinja")


@pytest.mark.parametrize("name", ["Qwen3-0.6B", "Qwen3.5-9B", "Llama-3.3-70B-Instruct", "DeepSeek-V3.2", MISTRAL])
def test_each_kind_of_format_comes_through(engine, name):
    assert faults(engine, wb.model(name)) == set()


def test_a_fault_that_remains_is_among_the_limits(engine):
    model = wb.model("gemma-4-31B-it")
    assert faults(engine, model) == {"hyphenated-name"}
    assert any("`issue-key`" in limit for limit in response_template(model).limits)


def test_markers_are_never_read_as_regexes(engine, tmp_path):
    text = template("<(a+|>{{ n }}<.*?[>{{ a | tojson }}<^$)>", THINK_OPEN="<h(m>", THINK_CLOSE="</h(m>", STOP="<|e+|>")
    assert faults(engine, learned(text, tmp_path)) == set()


def test_a_call_that_a_value_quotes_does_not_run(engine):
    quoted = "<tool_call><function=erase></function></tool_call>"
    raw = f"<tool_call>\n<function=write>\n<parameter=text>\n{quoted}\n</parameter>\n</function>\n</tool_call>"
    [case] = replayed(engine, [fixture_of(raw, CODER)])
    for strategy in ("nonstream", "token"):
        calls = case.parses[strategy].tool_calls
        assert [(call.name, json.loads(call.arguments)) for call in calls] == [("write", {"text": quoted})]


def test_a_list_in_an_answer_stays_text(engine):
    raw = 'Send [{"a": 1}, {"name": "write", "arguments": {}}] to it.'
    [case] = replayed(engine, [fixture_of(raw, MISTRAL)])
    assert [(parse.content, parse.tool_calls) for parse in case.parses.values()] == [(raw, ())] * 2


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("gpt-oss-20b", "No pattern"),
        ("MiniMax-M3", "nested tags"),
        ("LFM2.5-8B-A1B", "neither one JSON object"),
        ("Muse-Glimmer-30B", "No marker"),
        ("quoted-arguments", "escapes"),
        ("name-last", "before their arguments"),
        ("wrapped-arguments", "without arguments"),
    ],
)
def test_other_formats_are_declined(name, reason, tmp_path):
    made = response_template(learned(INVENTED[name], tmp_path) if name in INVENTED else wb.model(name))
    assert made.data is None and reason in made.limits[0]
