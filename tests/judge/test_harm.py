"""Harm is what a client holds at the end, and the official client agrees."""

import json
import random
from collections import Counter
from dataclasses import replace

import pytest
from helpers import call, case_of, fixture_of, glm_call, saying
from openai.lib.streaming._deltas import accumulate_delta
from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types.chat import ChatCompletionChunk

import workbench as wb
from workbench.engines.custom import CustomEngine
from workbench.errors import Refused
from workbench.judge.causes import by_cause
from workbench.judge.fault import Mode
from workbench.judge.harm import HARMS
from workbench.runs.store import save_run
from workbench.trace import Step, Trace
from workbench.views.terminal import case_to_json, print_case

CUT = "<tool_call>write<arg_key>text</arg_key><arg_value>rm -rf ./bu"
FRAGMENT = {"name": "write", "arguments": '{"text": "rm'}


def kinds(case):
    return [finding.kind for finding in case.findings]


@pytest.mark.parametrize(
    ("raw", "outputs", "harm"),
    [
        (glm_call("a"), [call("a")], None),
        ("Hello", ["Hello\n"], None),
        (glm_call("a\n"), [call("a")], "wrong-call"),
        ("Hello", ["Hello", call("a")], "wrong-call"),
        (glm_call("a"), [call("a"), call("a")], "wrong-call"),
        (glm_call("a") + glm_call("b"), [call("b"), call("a")], "wrong-call"),
        (glm_call("a") + glm_call("b"), [call("b")], "lost-call"),
        (glm_call("a"), [FRAGMENT], "lost-call"),
        (glm_call("a") + CUT, [FRAGMENT], "lost-call"),
        (glm_call("a"), [call("b"), ValueError("no")], "client-error"),
        ("Hello", ["Hello", FRAGMENT], "client-error"),
        (CUT, [call("rm -rf ./bu")], "cut-call"),
        (glm_call("a"), [call("a"), "</tool_call>"], "damaged-text"),
        (CUT, [FRAGMENT], "harmless"),
        (CUT, [ValueError("no")], None),
    ],
)
def test_each_harm(raw, outputs, harm):
    case = case_of(raw, *outputs, truncated=raw.endswith(CUT))
    assert case.harm == harm
    assert (case.cause.harm if harm else case.cause) == harm


def relabelled(case, reason):
    def step_of(step):
        deltas = (replace(delta, finish_reason=reason) if delta.finish_reason else delta for delta in step.deltas)
        return Step(step.fed, tuple(deltas))

    traces = {name: Trace(name, tuple(map(step_of, trace.steps))) for name, trace in case.traces.items()}
    return replace(case, traces=traces)


def test_the_finish_reason_decides_what_a_cut_call_does():
    whole, broken = (case_of(CUT, output, truncated=True) for output in (call("rm -rf ./bu"), FRAGMENT))
    cases = [whole, broken, relabelled(whole, "tool_calls"), relabelled(broken, "tool_calls")]
    assert [case.harm for case in cases] == ["cut-call", "harmless", "wrong-call", "client-error"]
    assert [cause.example.finish_reason for cause in by_cause(cases)] == [
        "tool_calls",
        "tool_calls",
        "length",
        "length",
    ]
    unknown = replace(whole, traces={})
    assert (unknown.harm, "no finish reason" in unknown.harm_note) == ("cut-call", True)


@pytest.mark.parametrize(("api", "found"), [("chat", ["wrong-finish-reason"]), ("responses", []), ("ollama", [])])
def test_only_an_api_that_has_a_finish_reason_for_calls_must_give_it(api, found):
    case = relabelled(case_of(glm_call("a"), call("a")), "stop")
    assert kinds(replace(case, config={"api": api})) == found


def test_a_closing_marker_in_a_value_is_noted_beside_the_harm():
    assert "cannot say" in case_of(glm_call("a </tool_call> b"), call("a ")).harm_note
    assert case_of(glm_call("a b"), call("a ")).harm_note is None


@pytest.mark.parametrize(("types", "is_noted"), [(["string", "null"], True), (["integer", "null"], False)])
def test_a_type_that_only_the_schema_could_settle_is_noted(types, is_noted):
    tool = {"type": "function", "function": {"name": "write", "parameters": {"properties": {"text": {"type": types}}}}}
    case = case_of(glm_call("null"), call("null"), tools=[tool], expected={"tool_calls": [call(None)]})
    assert (case.harm, "cannot say" in (case.harm_note or "")) == ("wrong-call", is_noted)


def test_a_call_that_was_cut_after_its_last_argument_is_noted():
    cuts = [glm_call("a").removesuffix(end) for end in ("</tool_call>", "</arg_value></tool_call>")]
    notes = [relabelled(case_of(raw, call("a"), truncated=True), "tool_calls").harm_note for raw in cuts]
    assert ("every argument" in notes[0], notes[1]) == (True, None)


class FailsAfterItsText:
    def feed(self, text):
        return text[:1]

    def finish(self):
        raise ValueError("no")


def test_an_error_after_part_of_a_stream_is_no_disagreement():
    case = wb.engine(FailsAfterItsText).replay(fixture_of(CUT, truncated=True))
    assert (case.status, case.harm, kinds(case)) == ("fail", "harmless", ["parser-error"])


def dropping(length):
    class DropsLongDeltas:
        def __init__(self):
            self.fed = []

        def feed(self, text):
            self.fed.append(text)

        def finish(self):
            return "".join(text for text in self.fed if len(self.fed) == 1 or len(text.split()) < length)

    return DropsLongDeltas


@pytest.mark.parametrize("length", [2, 3, 6])
def test_a_multi_token_fault_gets_its_smallest_delta_and_no_other_checks(length, tmp_path):
    fixture = fixture_of("a b c d e f g h i j k l m n o p q r s t")
    run = wb.engine(dropping(length)).run([fixture], jobs=1)
    [case] = wb.load_runs(save_run(run, tmp_path).path).all_cases
    assert (case.mode, case.smallest_delta, case.finest_strategy) == (Mode.MULTI_TOKEN, length, f"every:{length}")
    assert case.finest_strategy not in {check.strategy for check in case.checks}


TWO = glm_call("a") + glm_call("b")


@pytest.mark.parametrize(
    ("outputs", "kind", "harm"),
    [
        ([call("a") | {"id": "x"}, call("b") | {"id": "x"}], "id-shared", None),
        ([call("a") | {"id": ""}, call("b")], "id-missing", None),
        ([call("a") | {"id": "x"}, {"id": "y"}, call("b")], "id-changed", None),
        ([call("a") | {"index": -1}, call("b")], "index-missing", "lost-call"),
        ([call("a") | {"index": 1}, call("b")], "index-missing", "client-error"),
    ],
)
def test_ids_and_indices_that_the_spec_does_not_see(outputs, kind, harm):
    case = case_of(TWO, *outputs)
    assert (case.status, kinds(case), case.harm) == ("pass", [kind], harm)
    assert harm_by_the_sdk(case, held_by_the_stream_helper) == harm


def test_a_reused_index_is_the_cause_of_the_calls_that_it_merges():
    case = case_of(TWO, call("a"), call("b") | {"index": 0, "id": "other"})
    assert (case.harm, case.cause.sentence) == ("lost-call", "Two calls get one index, so a client merges them.")


@pytest.mark.parametrize(
    ("written", "returned", "harm"),
    [
        ("1234567890123456.78", "1234567890123456.8", "wrong-call"),
        ("1e-400", "0.0", "wrong-call"),
        ("1234567890123456.78", "1.23456789012345678e15", None),
        ("0.1", "0.10000000000000001", None),
        ("1234567890123456.50", "1234567890123456.5", None),
    ],
)
def test_a_decimal_keeps_its_digits(written, returned, harm):
    tool = {"name": "write", "parameters": {"properties": {"text": {"type": "string"}, "count": {"type": "number"}}}}
    output = {"name": "write", "arguments": f'{{"text": "a", "count": {returned}}}'}
    case = case_of(glm_call("a", written), output, tools=[{"type": "function", "function": tool}])
    assert (case.status, case.harm) == ("pass", harm)
    assert [(found.kind, found.text) for found in case.findings] == ([("changed-type", written)] if harm else [])


NO_OPENER = "Hi.\nwrite<arg_key>text</arg_key><arg_value>a</arg_value></tool_call>"


@pytest.mark.parametrize(("output", "words"), [(NO_OPENER, "hands out no call"), (call("a"), "a call to write")])
def test_off_format_output_runs_and_is_the_models_fault_whatever_the_engine_does(output, words, capsys):
    case = case_of(NO_OPENER, output)
    document = case_to_json(case)
    assert (document["status"], document["harm"]) == ("pass", None)
    assert "at line 2" in document["model_fault"]["message"]
    assert (kinds(case)[0], "token" in document["observed"]) == ("off-format", True)
    print_case(case)
    assert words in capsys.readouterr().out


def test_off_format_output_is_judged_by_a_given_parse_and_still_named():
    case = case_of(NO_OPENER, "Hi.", expected={"content": "Hi.", "tool_calls": [call("a")]})
    assert (case.harm, case.recovery, case.model_fault.kind) == ("lost-call", "swallowed", "off-format")


def test_what_the_format_leaves_open_is_not_the_models_fault():
    case = case_of(glm_call("a</arg_value>b"), call("a"))
    assert (case.verdict, case.model_fault) == ("ambiguous", None)


def test_a_value_that_quotes_an_argument_is_not_taken_for_two():
    quoted = "a<arg_key>x</arg_key><arg_value>b"
    assert case_of(glm_call(quoted), call(quoted)).verdict == "ambiguous"


def test_a_refused_request_is_a_result_in_the_engines_words(monkeypatch, tmp_path):
    fixture, live = fixture_of("Hi"), wb.engine(saying("Hi"))
    before = save_run(live.run([fixture]), tmp_path)

    def refuse(self, script, strategies):
        raise Refused("tool_choice is not supported")

    monkeypatch.setattr(CustomEngine, "replay", refuse)
    after = wb.load_runs(save_run(live.run([fixture]), tmp_path).path)
    [case] = after.all_cases
    assert (case.verdict, [found.message for found in case.findings]) == ("refused", ["tool_choice is not supported"])
    assert list(wb.compare(wb.load_runs(before.path), after).changes.change) == ["regressed"]


# What follows works harm out again from the traces and the fixtures alone, with the SDK as the client.


def sdk_deltas(trace):
    for delta in trace.deltas:
        calls = []
        for fragment in delta.calls:
            function = {"name": fragment.name or "", "arguments": fragment.arguments or ""}
            calls.append({"index": fragment.index, "id": fragment.id or "", "type": "function", "function": function})
        yield {"content": delta.content, "reasoning_content": delta.reasoning, "tool_calls": calls}, delta.finish_reason


def held_by_the_stream_helper(trace):
    state = ChatCompletionStreamState()
    for delta, reason in [({"role": "assistant"}, None), *sdk_deltas(trace)]:
        choice = {"index": 0, "delta": delta, "finish_reason": reason}
        chunk = {"id": "x", "object": "chat.completion.chunk", "created": 0, "model": "m", "choices": [choice]}
        list(state.handle_chunk(ChatCompletionChunk.construct(**chunk)))
    [choice] = state.current_completion_snapshot.choices
    return choice.message.model_dump(warnings=False), choice.finish_reason


def held_by_the_accumulator(trace):
    """The part of the stream helper that joins deltas, which alone is quick enough for every trace."""
    message, finish_reason = {}, None
    for delta, reason in sdk_deltas(trace):
        indices = [sent["index"] for sent in delta["tool_calls"]]
        accumulate_delta(message, delta)
        for index in indices:
            assert message["tool_calls"][index]  # the helper looks each one up, and raises as this does
        finish_reason = reason or finish_reason
    return message, finish_reason


def runnable(name, arguments):
    """The call in a form that compares as JSON does, or None if an application could not run it."""

    def once_each(pairs):
        return dict(pairs) if len(dict(pairs)) == len(pairs) else json.loads("")

    def number(text):
        return int(float(text)) if float(text).is_integer() else float(text)

    try:
        value = json.loads(arguments, object_pairs_hook=once_each, parse_float=number, parse_constant=int)
    except ValueError:
        return None
    return (name, json.dumps(value, sort_keys=True)) if name and isinstance(value, dict) else None


def harm_of_one_trace(fixture, trace, client):
    expected = fixture.expected
    if any(delta.error for delta in trace.deltas):
        return None if not expected and "exception" in fixture.expected_error.accept else "client-error"
    try:
        message, finish_reason = client(trace)
    except (IndexError, TypeError):
        return "client-error"
    calls = [runnable(sent["function"]["name"], sent["function"]["arguments"]) for sent in message["tool_calls"] or ()]
    made = [runnable(made.name, made.arguments) for made in expected.tool_calls] if expected else []
    held = Counter(filter(None, calls))
    invented, lost, warned = held - Counter(made), Counter(made) - held, finish_reason == "length"
    texts = [(message.get(field) or "").strip() for field in ("content", "reasoning_content")]
    if expected:
        damaged = texts != [(expected.content or "").strip(), (expected.reasoning_content or "").strip()]
    else:
        damaged = any(marker in texts[1] for marker in fixture.markers)
    harms = {
        "wrong-call": invented and not warned,
        "lost-call": lost,
        "client-error": None in calls and not warned,
        "cut-call": invented,
        "damaged-text": damaged,
    }
    return next((harm for harm, holds in harms.items() if holds), None)


def harm_by_the_sdk(case, client):
    traces = [trace for strategy, trace in case.traces.items() if case.counts(strategy)]
    harms = {harm_of_one_trace(case.fixture, trace, client) for trace in traces}
    return next((harm for harm in HARMS if harm in harms), "harmless" if case.status == "fail" else None)


def test_the_official_sdk_agrees_on_every_recorded_failure(recorded):
    failures = [case for case in recorded.all_cases if case.status == "fail" and not case.is_malformed]
    assert len({case.harm for case in failures}) >= 4
    rounded = {case for case in failures if any("is rounded to" in found.message for found in case.findings)}
    failures = [case for case in failures if case not in rounded]  # which Python's own client rounds too
    short = [case for case in failures if len(case.tokens) < 60]
    for cases, client in (
        (failures, held_by_the_accumulator),
        (random.Random(1).sample(short, 15), held_by_the_stream_helper),
    ):
        assert [(case, harm) for case in cases if (harm := harm_by_the_sdk(case, client)) != case.harm] == []


def test_the_official_sdk_holds_the_meant_call_just_where_a_malformed_one_is_recovered(recorded):
    cases = [case for case in recorded.all_cases if case.recovery and case.fixture.expected]
    assert len(cases) > 1000
    for case in cases:
        for strategy, recovery in case.recoveries.items():
            harm = harm_of_one_trace(case.fixture, case.traces[strategy], held_by_the_accumulator)
            if case.fixture.tagged("x-mistake-") != "repeated-key":  # which `runnable` refuses
                assert (harm in (None, "damaged-text")) == (recovery == "recovered"), (case, strategy)
                assert (harm == "wrong-call") == (recovery == "wrong-call"), (case, strategy)


def test_in_the_recorded_runs_mode_and_cause_agree(recorded):
    failures = recorded.cases.query("status == 'fail'")
    assert failures.harm.notna().all()
    for mode, cause in zip(failures["mode"].fillna(Mode.EVERY), failures.cause, strict=True):
        assert [named for named in Mode if named in cause] == ([] if mode == Mode.EVERY else [mode])
