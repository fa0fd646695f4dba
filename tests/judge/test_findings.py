"""Findings point at the right bytes, token and step."""

import json

import pytest
from helpers import call, case_of, fixture_of, glm_call
from hypothesis import given
from hypothesis import strategies as st

import workbench as wb
from workbench.judge.align import JsonText, align
from workbench.judge.causes import by_cause

QWEN = "Qwen/Qwen3-4B-Instruct-2507"


def pointed(case):
    raw = case.fixture.raw.encode()
    return [(found.kind, found.field, raw[found.start : found.end].decode()) for found in case.findings]


TEXT = "tool_calls[0].arguments.text"


@pytest.mark.parametrize(
    ("raw", "outputs", "wanted"),
    [
        (glm_call("é a\n"), [call("é a")], [("dropped-whitespace", TEXT, "\n")]),
        (glm_call("a\r\nb\r\n"), [call("a\nb\n")], [("dropped-whitespace", TEXT, "\r")] * 2),
        (glm_call("one two three"), [call("one three")], [("dropped-text", TEXT, "two ")]),
        (glm_call("a"), [call("a"), "</tool_call>"], [("leaked-marker", "content", "</tool_call>")]),
        (glm_call("a"), [call("a"), "Surprise"], [("added-text", "content", "")]),
        (glm_call("007"), [call(7)], [("changed-type", TEXT, "007")]),
        (glm_call("a", 3), [call("a", count="3")], [("changed-type", "tool_calls[0].arguments.count", "3")]),
        (glm_call("a") + glm_call("b"), [call("b")], [("missing-call", "tool_calls[0]", glm_call("a"))]),
        (
            glm_call("a"),
            [{"name": "write", "arguments": '{"text": "a"'}],
            [("invalid-json", "tool_calls[0].arguments", "</arg_value></tool_call>")],
        ),
        (glm_call("a"), [ValueError("no")], [("parser-error", "exception", "")]),
        (
            "<tool_call>write<arg_key>te",
            [{"name": "write", "arguments": {}}],
            [("phantom-call", "tool_calls[0]", "<tool_call>write<arg_key>te")],
        ),
        ("It is <", ["It is "], [("dropped-text", "content", "<")]),
        ("< is it", [" is it"], [("dropped-text", "content", "<")]),
        ("It is\n", ["It is\n</tool_call>"], [("leaked-marker", "content", "")]),
        ("Let me see.", [{"reasoning": "Let me see."}], [("misrouted-text", "reasoning_content", "Let me see.")]),
    ],
)
def test_each_kind_points_at_its_bytes(raw, outputs, wanted):
    assert pointed(case_of(raw, *outputs)) == wanted


def test_bytes_are_found_through_json_escapes():
    raw = '<tool_call>\n{"name": "write", "arguments": {"text": "\\u00e9\\ud83d\\ude00\\"\\n"}}\n</tool_call>'
    case = case_of(raw, call('é😀"'), model=QWEN)
    assert (pointed(case), case.findings[0].text) == ([("dropped-whitespace", TEXT, "\\n")], "\n")


def test_a_marker_that_the_value_really_holds_is_data():
    assert case_of(glm_call("see <arg_key>"), call("see <arg_key>")).findings == []


def test_whitespace_around_text_is_soft():
    case = case_of("Hello", "Hello\n")
    assert (case.status, [(found.kind, found.soft) for found in case.findings]) == ("soft_pass", [("added-text", True)])


class Echo:
    def feed(self, text):
        return text

    def finish(self):
        return None


def test_a_leak_is_final_in_the_step_that_sends_it():
    case = wb.engine(Echo).replay(fixture_of("Hi " + glm_call("a")))
    leak = next(found for found in case.findings if found.kind == "leaked-marker")
    assert case.tokenization.tokens[leak.token].text == leak.text == "<tool_call>"
    assert (leak.strategy, leak.step) == ("token", leak.token)
    lost = next(found for found in case.findings if found.kind == "missing-call")
    assert lost.step == len(case.trace.steps) - 1


class FirstChunkOnly(Echo):
    seen = False

    def feed(self, text):
        self.seen, text = True, None if self.seen else text
        return text


def test_modes_disagree_belongs_to_the_case():
    case = wb.engine(FirstChunkOnly).replay(fixture_of("one two three"))
    assert [found.kind for found in case.findings].count("modes-disagree") == 1
    assert all(found.kind != "modes-disagree" for response in case.responses.values() for found in response.findings)
    assert case.cause.sentence == "Text is dropped from the content, only when streaming."


def test_fates_say_where_tokens_went_and_how_long_they_were_held():
    case = case_of(glm_call("ab\n"), call("ab"))
    destinations = {
        token.text: destination
        for token, destination in zip(case.tokenization.tokens, case.responses["token"].destinations, strict=True)
    }
    assert (destinations["<tool_call>"].to, destinations["\n"].to, destinations["ab"].to) == (
        "markup",
        "lost",
        "arguments:0",
    )
    assert destinations["ab"].out - destinations["ab"].fed == 4


def test_causes_put_a_wrong_call_first_and_show_the_shortest_example():
    cases = [
        case_of("Hello", "Bye"),
        case_of("Hi", "Bye"),
        case_of(glm_call("long\n"), call("long")),
        case_of(glm_call("a\n"), call("a")),
    ]
    first, second = by_cause(cases)
    assert first.cause.sentence == "Whitespace is dropped from an argument."
    assert (first.example, second.example) == (cases[3], cases[1])


def test_in_the_recorded_runs_every_failure_has_a_finding_and_no_pass_has_one(recorded):
    kinds = set()
    for case in recorded.all_cases:
        kinds |= {found.kind for found in case.findings}
        if case.status == "fail":
            assert case.cause, case
        if case.status == "pass":
            damage = [
                found for found in case.findings if found is not case.model_fault and not (found.soft and case.recovery)
            ]
            assert {found.kind for found in damage} <= {"wrong-finish-reason"}, case
    assert {"wrong-finish-reason", "blocked-by-grammar"} <= kinds


words = st.lists(st.sampled_from(["a", "bc", " ", "  ", "\n", "<m>", "é", "."]), max_size=25).map("".join)


@given(words, words)
def test_alignment_covers_both_texts(left, right):
    blocks = list(align(left, right, ["<m>"]))
    assert "".join(left[block.start : block.end] for block in blocks) == left
    assert "".join(right[block.other_start : block.other_end] for block in blocks) == right
    assert all(left[b.start : b.end] == right[b.other_start : b.other_end] for b in blocks if b.same)


values = st.recursive(
    st.none() | st.integers() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)


@given(st.dictionaries(st.text(), values, max_size=3), st.booleans())
def test_json_text_locates_every_value(value, ascii_only):
    located = JsonText(text := json.dumps(value, ensure_ascii=ascii_only, indent=1))
    for path, (start, end) in located.values.items():
        part = value
        for key in path:
            part = part[key]
        assert json.loads(text[start:end]) == part
        if isinstance(part, str):
            assert located.character((start, end), len(part)) == end - 1


@given(words, words, st.text(max_size=20) | values.map(json.dumps), st.integers(0, 90))
def test_any_parse_is_explained(content, reasoning, arguments, cut):
    raw = ("Hi " + glm_call("a é\n", 3))[: 20 + cut]
    case = case_of(raw, content, {"reasoning": reasoning}, {"name": "write", "arguments": arguments})
    assert (case.status == "fail") <= any(not found.soft for found in case.findings)
    assert all(0 <= found.start <= found.end <= len(raw.encode()) for found in case.findings)


def test_a_stray_space_is_not_traced_to_some_other_space():
    case = case_of(glm_call("one two </tool_call> three"), call("one two"), " three")
    assert pointed(case)[1:] == [("misrouted-text", "content", " three")]
    [stray] = case_of(glm_call("one two"), call("one two"), " ").findings
    assert stray.start == stray.end
