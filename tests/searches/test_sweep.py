import pytest
from helpers import fixture_of, saying
from wrong_parsers import MODEL, ClosesCutCalls, LosesTextBesideOpener, Right

import workbench as wb
from workbench.errors import InputError
from workbench.searches.variants import plain_tools

TOOLS = plain_tools([{"name": "f", "arguments": {"a": ""}}])


def fixture(value="one two"):
    return fixture_of(
        f'Sure.\n<tool_call>\n{{"name": "f", "arguments": {{"a": "{value}"}}}}\n</tool_call>', MODEL, TOOLS
    )


def test_a_right_parser_passes_at_every_point():
    swept = wb.sweep(fixture(), Right)
    frame, count = swept.frame, len(swept.tokens)
    assert frame.groupby("axis")["at"].apply(list).to_dict() == {
        "cut": list(range(1, count)),
        "every": list(range(1, 9)),
        "mistake": list(range(1, 18)),
        "nonstream": [count],
        "truncate": list(range(1, count + 1)),
    }
    assert "fail" not in set(frame["outcome"]) and not frame["handed_out"].any() and frame["false_finish"].isna().all()


def test_only_the_cuts_that_show_a_fault_fail():
    swept = wb.sweep(fixture(), LosesTextBesideOpener)
    failing = swept.frame.query("axis == 'cut' and outcome == 'fail'")["at"]
    assert list(failing) == list(range(swept.tokens.index("<tool_call>") + 1, len(swept.tokens)))


def test_it_shows_where_an_unfinished_call_is_handed_out():
    swept = wb.sweep(fixture(), [Right, ClosesCutCalls])
    handed = swept.frame.query("handed_out")
    assert all(engine.startswith("ClosesCutCalls") for engine in handed["engine"])
    assert swept.tokens.index("one") + 1 in set(handed["at"]) and len(swept.tokens) not in set(handed["at"])
    assert "!" in repr(swept).partition("truncate\n")[2].rpartition("\n\n")[0]


def test_the_strips_open_the_stepper():
    swept = wb.sweep(fixture(), LosesTextBesideOpener)
    swept.show("cut", 6)
    assert swept.stepper.strategy == "cuts:6"
    swept.show("truncate", 5)
    assert swept.stepper.data["title"].endswith("first-5")
    assert {"text/html", "application/vnd.jupyter.widget-view+json"} <= swept.stepper._repr_mimebundle_()[0].keys()
    with pytest.raises(InputError, match="no cut at 99"):
        swept.show("cut", 99)


def test_model_text_stays_text():
    assert "<img" not in wb.sweep(fixture("<img src=x>"), LosesTextBesideOpener)._repr_html_()


def test_a_long_output_is_refused():
    with pytest.raises(InputError, match="Shrink it first"):
        wb.sweep(fixture("a " * 500), Right)


def test_ollama_has_no_cuts_and_hides_a_cut_after_a_call():
    with wb.engine("ollama@0.24.0") as ollama:
        swept, refused = wb.sweep("glm/glm47--one-call", ollama), wb.sweep("glm/glm45--one-call", ollama)
    assert list(swept.frame.query("axis not in ('truncate', 'mistake')")["axis"]) == ["every", "nonstream"]
    assert swept.frame.dropna(subset="false_finish")[["at", "false_finish"]].to_numpy().tolist() == [[12, "tool_calls"]]
    assert "no built-in parser" in repr(refused) and "no built-in parser" in refused._repr_html_()


@pytest.mark.parametrize(("parser", "axis"), [(ClosesCutCalls, "truncate"), (LosesTextBesideOpener, "cut")])
def test_a_red_cell_can_be_shrunk_by_what_it_shows(parser, axis):
    swept = wb.sweep("qwen3-hermes/instruct--text-with-call", parser)
    cell = swept.frame.query("axis == @axis and harm.notna() and harm != 'harmless'").iloc[-1]
    shrunk = wb.shrink(cell["fixture_id"], parser, strategy=cell["strategy"])
    assert shrunk.harm == cell["harm"] and len(shrunk.tokens) < len(shrunk.shrunk.original.tokenization.tokens)
    assert f"{swept.worst.case.fixture_id} --strategy {swept.worst.strategy}" in repr(swept)


def test_a_mistake_of_a_sweep_can_be_shrunk_and_reported_by_its_id():
    class Swallows(Right):
        def unreadable(self, text):
            return None

    id = "qwen3-hermes/instruct--text-with-call.mistake-trailing-comma"
    assert id in repr(wb.sweep(id.partition(".")[0], Swallows))
    shrunk = wb.shrink(id, Swallows)
    assert (shrunk.case.recovery, ",}" in shrunk.fixture.raw, shrunk.fixture.raw[0]) == ("swallowed", True, "<")
    assert "the call that the model meant, or else its text" in wb.bug_report(id, Swallows).markdown
    with pytest.raises(InputError, match="cannot be made"):
        wb.shrink("qwen3-hermes/qwen3--answer.mistake-trailing-comma", Swallows)


def test_a_marker_that_the_reasoning_quotes_is_no_leak_in_a_cut_output():
    thought = "I should write <arg_key> now."
    raw = f"{thought}</think><tool_call>write<arg_key>text"
    parser = saying({"reasoning": thought})
    with wb.engine(parser) as engine:
        assert engine.replay(fixture_of(raw, thinking=True, truncated=True)).harm is None
    whole = fixture_of(f"{raw}</arg_key><arg_value>a</arg_value></tool_call>", thinking=True)
    last_cut = wb.sweep(whole, parser)
    last_cut = [point for point in last_cut.points if point.axis == "truncate"][-2]
    assert (last_cut.axis, last_cut.outcome) == ("truncate", "pass")
