"""What a client gets from a malformed call, and whose fault that is."""

import json
from dataclasses import replace

import pytest
from helpers import GLM, WRITE, call, case_of, fixture_of, glm_call, saying

import workbench as wb
from workbench.corpus.mistakes import KINDS
from workbench.corpus.pasted import pasted_fixture
from workbench.errors import InputError
from workbench.formats.models import model_named
from workbench.judge.case import Case
from workbench.judge.recovery import HARM_OF
from workbench.runs.changes import change_between
from workbench.runs.store import save_run
from workbench.views.payload import case_view
from workbench.views.terminal import case_to_json, print_case
from workbench.wire.request import read_request

NO_OPENER = "Hi.\nwrite<arg_key>text</arg_key><arg_value>milk</arg_value></tool_call>"
NO_CLOSER = glm_call("milk").removesuffix("</tool_call>")
NO_VALUE_OPENER = "<tool_call>write\n<arg_key>text</arg_key>\nmilk</arg_value></tool_call>"
LONG = glm_call("the quick brown fox jumps").removesuffix("</tool_call>")
# No small edit mends these two.
MISSPELT = glm_call("milk", 3).replace("<arg_value>3", "<arg_val>3")
ENDLESS = "<tool_call>write <no, let me think again"
TWICE = glm_call("milk").replace("</tool_call>", "<arg_key>text</arg_key><arg_value>eggs</arg_value></tool_call>")


@pytest.mark.parametrize(
    ("raw", "outputs", "recovery", "kind"),
    [
        (NO_OPENER, ["Hi.", call("milk")], "recovered", None),
        (NO_OPENER, [NO_OPENER], "returned", None),
        (NO_OPENER, ["Hi."], "swallowed", "missing-call"),
        (NO_OPENER, [ValueError("no")], "error", "parser-error"),
        (NO_OPENER, [{"name": "write", "arguments": '{"text": '}], "swallowed", "invalid-json"),
        (NO_CLOSER, [], "swallowed", "missing-call"),
        ("I will write milk as the text." + NO_CLOSER, ["I will write milk as the text."], "swallowed", "missing-call"),
        (glm_call("eggs") + NO_CLOSER, [call("eggs")], "swallowed", "missing-call"),
        (NO_VALUE_OPENER, [call("milk")], "recovered", None),
        (NO_VALUE_OPENER, [call("\nmilk")], "wrong-call", "added-text"),
        (MISSPELT, [call("milk", count=3)], "recovered", None),
        (MISSPELT, [MISSPELT], "returned", None),
        (MISSPELT, [], "swallowed", "missing-call"),
        (MISSPELT, [call("milk")], "wrong-call", "phantom-call"),
        (MISSPELT, [call("milk", count="<arg_val>3")], "wrong-call", "phantom-call"),
        (MISSPELT, [call("mil", count=3)], "wrong-call", "phantom-call"),
        (MISSPELT, [call("milk", count=-3)], None, None),
        (MISSPELT, [call("3", count="milk")], None, None),
        (MISSPELT, [call("milk", count=3)] * 2, None, None),
        (MISSPELT, [call("milk; rm", count=3)], "wrong-call", "phantom-call"),
        ("<tool_call></tool_call>", [{"name": "write", "arguments": {}}], "wrong-call", "phantom-call"),
        (glm_call("a") + LONG, [LONG], "swallowed", "missing-call"),
        (ENDLESS, [{"name": ENDLESS[11:], "arguments": {}}], "wrong-call", "phantom-call"),
        ("<tool_call>\n</tool_call>", [{"name": "write", "arguments": "<"}], "error", "phantom-call"),
        (glm_call("milk").replace("write", "read"), [], "swallowed", "missing-call"),
        (glm_call("milk").replace("write", "read"), [call("milk") | {"name": "read"}], "recovered", None),
        (TWICE, [call("eggs")], None, None),
        ("<tool_call>write<arg_key>text</arg_key><arg_value>rm -rf ./bu", [call("rm -rf ./bu")], None, None),
        ("Done.</arg_value>", ["Done."], None, None),
    ],
)
def test_each_recovery_has_its_harm_and_a_finding_beside_the_models_mistake(raw, outputs, recovery, kind):
    case = case_of(raw, *outputs, truncated=False)
    assert (case.recovery, case.harm) == (recovery, HARM_OF.get(recovery))
    assert case.verdict == (case.harm or recovery or "off-format")
    assert case.status == ("fail" if case.harm else "pass" if recovery else "unsupported")
    assert case.findings[0] is case.model_fault
    assert (case.cause and case.cause.kind) == kind
    assert not kind or case.faults[0].finding.step is not None


def test_sound_output_has_no_recovery():
    case = case_of(glm_call("a"), call("a"))
    assert (case.recovery, case.is_malformed, case_to_json(case)["recovery"]) == (None, False, None)


def test_a_mode_that_recovers_worse_is_a_finding():
    class OnlyWhole:
        chunks = 0

        def feed(self, text):
            self.chunks += 1

        def finish(self):
            if self.chunks == 1:
                yield call("milk")

    case = wb.engine(OnlyWhole).replay(fixture_of(NO_CLOSER, truncated=False), strategies=["token"])
    assert (case.recoveries, case.mode) == ({"nonstream": "recovered", "token": "swallowed"}, "only when streaming")
    assert "modes-disagree" in [finding.kind for finding in case.findings]


def test_an_unknown_ending_is_replayed_both_ways_and_the_worse_leads():
    silent, eager = case_of(NO_CLOSER), case_of(NO_CLOSER[:-14], call("mi"))
    assert (silent.verdict, case_to_json(silent)["other_ending"]) == (
        "lost-call",
        {"finish": "length", "verdict": "pass", "recovery": None},
    )
    assert (eager.verdict, eager.fixture.truncated) == ("cut-call", True)
    assert "both endings" in silent.assumptions[0]
    assert case_of(NO_CLOSER, truncated=True).verdict == "pass"
    assert case_of(NO_CLOSER + "<|observation|>").assumptions == []  # the stop token tells


@pytest.mark.parametrize(
    ("before", "after", "change"),
    [
        ([call("milk")], [call("\nmilk")], "regressed"),
        ([call("milk")], [NO_VALUE_OPENER], "regressed"),
        ([ValueError("no")], [], "regressed"),
        ([NO_VALUE_OPENER], [call("milk")], "fixed"),
    ],
)
def test_a_comparison_sees_the_recovery(before, after, change):
    assert change_between(case_of(NO_VALUE_OPENER, *before), case_of(NO_VALUE_OPENER, *after)).change == change


def test_runs_that_lead_with_different_endings_are_compared_on_the_same_one():
    returns, recovers = case_of(NO_CLOSER, NO_CLOSER), case_of(NO_CLOSER, call("milk"))
    assert (returns.verdict, recovers.verdict) == ("returned", "cut-call")
    pairs = (returns, recovers), (recovers, returns), (case_of(NO_CLOSER), recovers)
    assert [change_between(*pair).change for pair in pairs] == ["fixed", "regressed", "fixed"]


def test_a_value_that_keeps_the_quotes_of_another_notation_is_wrong():
    raw, model = '<|tool_call>call:write{text:"a, b"}<tool_call|>', "google/gemma-4-31B-it"
    verdicts = [case_of(raw, call(text), model=model).verdict for text in ("a, b", '"a, b"', '"a')]
    assert verdicts == ["recovered", "wrong-call", "wrong-call"]


XML = "<tool_call>\n<function=write>\n{}\n</function>\n</tool_call>"
CODER, GEMMA = "Qwen/Qwen3-Coder-30B-A3B-Instruct", "google/gemma-4-31B-it"
LFM = "LiquidAI/LFM2.5-8B-A1B"
EXTRA_BRACE = '<tool_call>\n{"name": "write", "arguments": {"text": "a", "count": 3}}}\n</tool_call>'


@pytest.mark.parametrize(
    ("model", "raw", "arguments", "verdict"),
    [
        (GEMMA, '<|tool_call>call:write{"text":<|"|>ls<|"|>}<tool_call|>', {"text": "ls"}, "recovered"),
        (GEMMA, '<|tool_call>call:write{"text":<|"|>ls<|"|>}<tool_call|>', {'"text"': "ls"}, "wrong-call"),
        (CODER, XML.format("<parameter=text\nls > out\n</parameter>"), {"text\nls ": " out"}, "wrong-call"),
        (CODER, XML.format("<parameter=text>\nls\n</text>"), {"text": "ls\n</text>"}, "wrong-call"),
        (CODER, XML.format("<parameter=text>\nls\n</param>"), {"text": "ls\n</param>"}, "wrong-call"),
        (CODER, XML.format("<parameter=text>\n<b>x</b>"), {"text": "<b>x</b>"}, "recovered"),
        (CODER, XML.format("<text>\nmilk\n</text>"), {}, "wrong-call"),
        (CODER, XML.format("<parameter=text>\nls\n</parameter>").replace("\n", "\r\n"), {"text": "ls"}, "ambiguous"),
        ("Qwen/Qwen3-0.6B", EXTRA_BRACE, {"count": 3, "text": "a"}, "recovered"),
        ("Qwen/Qwen3-0.6B", EXTRA_BRACE.replace("}}}", "}} Done."), {"text": "a", "count": 3}, "off-format"),
        (LFM, '<|tool_call_start|>[write("milk", count=3)]<|tool_call_end|>', {"count": 3}, "wrong-call"),
    ],
)
def test_slips_that_no_edit_of_ours_makes(model, raw, arguments, verdict):
    assert case_of(raw, {"name": "write", "arguments": arguments}, model=model, truncated=False).verdict == verdict


def test_a_fixture_that_says_what_it_accepts_is_held_to_that():
    theirs = replace(fixture_of(NO_CLOSER, truncated=False), tags=("malformed",))
    case = wb.engine(saying()).replay(theirs)
    assert (case.verdict, case.harm, case.recovery, case.findings) == ("pass", None, "swallowed", [])


@pytest.mark.parametrize("between", ["</arg_key>", "<arg_value>", "</arg_key><arg_valu>"])
def test_a_secret_in_a_malformed_call_is_masked(between):
    case = case_of(f"<tool_call>write<arg_key>password{between}hunter2hunter2</arg_value></tool_call>")
    assert "hunter2hunter2" not in case.fixture.raw


def test_a_format_that_cannot_write_a_newline_gets_mistakes_too():
    fixtures = wb.load_fixtures(model="LiquidAI/LFM2.5-8B-A1B")
    assert sum(fixture.is_malformed for fixture in fixtures) > 5


def test_a_grammar_that_prevents_a_mistake_is_no_regression():
    recovered, swallowed = case_of(NO_VALUE_OPENER, call("milk")), case_of(NO_VALUE_OPENER)
    blocked = replace(recovered, status="unsupported", checks=(), parses={}, traces={}, refused_token=3)
    pairs = (recovered, blocked), (swallowed, blocked), (blocked, swallowed)
    assert [change_between(*pair).change for pair in pairs] == ["changed", "fixed", "regressed"]


def test_bytes_that_are_not_utf8_reach_the_engine_and_are_saved(tmp_path):
    raw = b"A\xa0\xef\xbf\xbd" + glm_call("milk").encode()
    case = case_of(raw, "A", call("milk"))
    assert (case.recovery, case.model_fault.start) == ("recovered", 1)
    assert b"".join(token.data for token in case.tokens) == raw
    wb.save_fixture(case, "byte", tmp_path / "saved")
    run = wb.engine(saying()).run(wb.load_fixtures(tmp_path / "saved"))
    [again] = wb.load_runs(save_run(run, tmp_path).path).all_cases
    assert (b"".join(token.data for token in again.tokens), again.recovery) == (raw, "swallowed")
    with pytest.raises(InputError, match="UTF-16"):
        fixture_of(glm_call("milk").encode("utf-16"))


def test_a_history_that_teaches_the_mistake_is_named_but_not_on_a_page(capsys):
    past = {"id": "call_1", "type": "function", "function": {"name": "write", "arguments": "{}"}}
    turns = [{"role": "assistant", "tool_calls": [past]}, {"role": "tool", "tool_call_id": "call_1", "content": "ok"}]
    request = read_request({"messages": turns, "tools": [WRITE]})
    raw = "Hm.</think><|tool_calls_section_begin|><|tool_call_begin|>call_2"
    raw += "<|tool_call_argument_begin|>{}<|tool_call_end|>"
    case = wb.engine(saying()).replay(raw, model="moonshotai/Kimi-K2.6", request=request)
    print_case(case)
    shown = capsys.readouterr().out
    assert ("may have taught" in shown, "call_1" in shown, "the model's fault" in shown) == (True, True, False)
    assert case_to_json(case)["request_faults"][0]["code"] == "call-id-form"
    assert "call_1" not in json.dumps([case_view(case), wb.stepper(case).data])


def test_a_messages_request_with_only_server_tools_is_read_as_one():
    body = {"max_tokens": 9, "messages": [], "tools": [{"type": "web_search_20250305", "name": "web_search"}]}
    assert list(pasted_fixture("Hi", model_named(GLM), read_request(body)).request.functions) == ["web_search"]
    assert read_request(body).protocol == "messages"


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("+3", 3),
        ("1_000", 1000),
        ("0x1F", 31),
        (".5", 0.5),
        ("(1, 'a')", [1, "a"]),
        ("[1, 2,]", [1, 2]),
        ("'''a,\nb)'''", "a,\nb)"),
        (r"r'\d'", r"\d"),
        ("'a' 'b'", "ab"),
        ("'a',", "a"),
        ("1 + 2", None),
        ("{1, 2}", None),
    ],
)
def test_a_python_style_call_may_hold_any_literal_that_json_has(written, value):
    raw = f"<|tool_call_start|>[write(text={written})]<|tool_call_end|>"
    expected = fixture_of(raw, model="LiquidAI/LFM2.5-8B-A1B").expected
    assert (expected and json.loads(expected.tool_calls[0].arguments)["text"]) == value


def test_every_kind_of_mistake_is_in_the_corpus_and_every_main_family_on_every_build(recorded):
    malformed = [fixture for fixture in wb.load_fixtures() if fixture.is_malformed]
    assert {fixture.tagged("x-mistake-") for fixture in malformed} == set(KINDS)
    for run in recorded.members:
        families = {case.family for case in run.cases if case.is_malformed}
        assert len(families) == (0 if run.engine.api else 9), run.name


def test_a_paste_of_one_of_our_mistakes_is_never_judged_the_opposite_way(recorded):
    """We know what was meant there, and the paste does not. It may say that it cannot tell."""
    agreed = 0
    for case in [case for engine in ("vllm", "sglang", "ollama") for case in recorded[engine].all_cases]:
        if case.recovery:
            fixture = case.fixture
            paste = pasted_fixture(b"".join(fixture.encoded(fixture.raw)), fixture.model, fixture.request, None, False)
            told = Case(case.engine, case.build, "", "pass", parses=case.parses, fixture=paste, traces=case.traces)
            assert not told.recovery or (told.recovery in HARM_OF) == (case.recovery in HARM_OF), case
            agreed += told.recovery == case.recovery
    assert agreed > 500
