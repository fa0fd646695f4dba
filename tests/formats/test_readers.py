import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from workbench.corpus.record import to_record
from workbench.formats.models import model_named, models
from workbench.formats.read import read
from workbench.judge.compare import compare, decode_arguments, parse_to_json

# The public fixtures that are well formed, but that the readers read otherwise.
EXCEPTIONS = {
    # It wants the space before the call trimmed. gemma4/sglang-text-before-call wants the same space kept.
    "gemma4/vllm-text-before-call",
    # Its reasoning spells out <|call|> in ordinary tokens, which text alone cannot tell from the marker.
    "gpt-oss/harmony-marker-in-reasoning",
}
VARIANTS = list({(model.family, model.variant): model for model in models()}.values())
GLM, CODER, QWEN, LLAMA3, LLAMA4 = "glm-4.7", "qwen3-coder", "qwen2.5", "llama3", "llama4"


def reading_of(raw, name, schema=None, thinking=False):
    model = model_named(name)
    parameters = {"properties": {"x": schema}, "$defs": {"n": {"type": "integer"}, "loop": {"$ref": "#/$defs/loop"}}}
    tools = [{"type": "function", "function": {"name": "f", "parameters": parameters}}]
    return read(raw, model, tools, model.generation_prompt(thinking))


def glm_call(value):
    return f"<tool_call>f<arg_key>x</arg_key><arg_value>{value}</arg_value></tool_call>"


def leaves(value, path=()):
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(item, (*path, key))
    else:
        yield path, value


def check_spans(raw, reading):
    """What every reading promises, whatever the text."""
    assert [span.start for span in reading.spans] + [len(raw)] == [0] + [span.end for span in reading.spans]
    joined = {}
    for span in reading.spans:
        piece = raw[span.start : span.end]
        assert piece
        assert span.text == "" if span.role == "markup" else span.text == piece or piece[0] in "\\&"
        assert span.role == "markup" or (span.call is None) == (span.role in ("content", "reasoning"))
        place = span.role, span.call, span.path
        joined[place] = joined.get(place, "") + span.text
    assert joined.get(("content", None, ())) == reading.parse.content
    assert joined.get(("reasoning", None, ())) == reading.parse.reasoning_content
    assert reading.problem is None or 0 <= reading.problem[0] <= len(raw)
    for number, call in enumerate(reading.parse.tool_calls):
        assert joined.get(("name", number, ()), "") == call.name
        for path, value in leaves(decode_arguments(call.arguments)) if not reading.problem else ():
            text = joined.get(("value", number, path), "")
            assert value == (text if isinstance(value, str) else json.loads(text.lower().replace("none", "null")))
            assert isinstance(path[-1], int) or joined.get(("key", number, path), "") == path[-1]


def test_public_corpus(public):
    differing = set()
    for fixture in public.values():
        reading = read(fixture.raw, fixture.model, fixture.tools, fixture.generation_prompt)
        check_spans(fixture.raw, reading)
        if fixture.expected:
            matches = compare(fixture.expected, reading.parse, "expected")[0] == "pass"
        else:
            matches = not reading.parse.tool_calls and "no_tool_calls" in to_record(fixture)["expected_error"]["accept"]
        if "malformed" in fixture.tags:
            assert matches or reading.problem, fixture.id
        elif not matches:
            differing.add(fixture.id)
    assert differing == EXCEPTIONS


def test_a_cut_never_finishes_a_call(public):
    for fixture in public.values():
        if len(fixture.raw) > 300 or "parallel-calls" not in fixture.tags:
            continue
        whole = read(fixture.raw, fixture.model, fixture.tools, fixture.generation_prompt)
        ends = {span.call: span.end for span in whole.spans if span.call is not None}
        for size in range(len(fixture.raw)):
            cut = read(fixture.raw[:size], fixture.model, fixture.tools, fixture.generation_prompt)
            check_spans(fixture.raw[:size], cut)
            if fixture.family != "gpt-oss":  # whose calls are whole before their end marker, the stop token
                count = sum(end <= size for end in ends.values())
                assert cut.parse.tool_calls == whole.parse.tool_calls[:count], (fixture.id, size)


@settings(max_examples=800)
@given(data=st.data())
def test_damaged_output_is_still_covered(public, data):
    fixture = data.draw(st.sampled_from([fixture for fixture in public.values() if len(fixture.raw) < 400]))
    parts = re.findall(r"<[^<>]*>|\[[A-Z_/]+\]|\w+|.", fixture.raw, re.DOTALL)
    noise = st.sampled_from([*fixture.markers, *parts, "", "\\", "\\ud83d", '"', "{", "[", "\r\n", "\0"])
    for place, part in data.draw(st.lists(st.tuples(st.integers(0, len(parts) - 1), noise), max_size=4)):
        parts[place] = part
    raw = "".join(parts)
    check_spans(raw, read(raw, fixture.model, fixture.tools, fixture.generation_prompt))


@pytest.mark.parametrize("model", VARIANTS, ids=lambda model: f"{model.family}-{model.variant}")
def test_runs_of_markers_and_odd_tools(model):
    for raw in ("", "plain", *(marker * 50 for marker in model.markers)):
        check_spans(raw, read(raw, model, [{}, {"function": None}, {"function": {"name": []}}], model.prompt))


@pytest.mark.parametrize(
    ("text", "schema", "value"),
    [
        ("007", {"type": "string"}, "007"),
        ("true", {"type": "string"}, "true"),
        ('{"a": 1}', {"type": "string"}, '{"a": 1}'),
        ('"a"', {"type": "string"}, '"a"'),
        ("7041_2280", None, "7041_2280"),
        ("null", {"type": ["string", "null"]}, None),
        ("null", {"type": "string", "nullable": True}, None),
        ("12", {"anyOf": [{"type": "string"}, {"type": "null"}]}, "12"),
        ("12", {"enum": ["12", "13"]}, "12"),
        ("12", {"$ref": "#/$defs/n"}, 12),
        ("a", {"$ref": "#/$defs/loop"}, "a"),
        ("9007199254740993", {"type": "integer"}, 9007199254740993),
    ],
)
def test_the_schema_types_a_tagged_value(text, schema, value):
    reading = reading_of(glm_call(text), GLM, schema)
    assert (reading.parse.tool_calls[0].arguments, reading.problem) == (json.dumps({"x": value}), None)


def test_numbers_stay_as_written():
    number = "9" * 5000 + "e999"
    assert reading_of(glm_call(number), GLM, {"type": "number"}).parse.tool_calls[0].arguments == f'{{"x": {number}}}'


@pytest.mark.parametrize(
    ("model", "marked", "schema", "words"),
    [
        (GLM, glm_call("^12"), None, "does not say"),
        (GLM, glm_call("^12"), {"type": ["string", "integer"]}, "does not say"),
        (GLM, glm_call("^twelve"), {"type": "integer"}, "should not be a string"),
        (GLM, glm_call("a^</arg_value>b"), None, "may end the value"),
        (GLM, glm_call("a<arg_key>y^</arg_key><arg_value>b"), None, "may be missing"),
        (GLM, glm_call("a</arg_value><arg_key>^x</arg_key><arg_value>b"), None, "repeated"),
        (GLM, "<tool_call>f<arg_key>^x<arg_value>1</arg_value><arg_key>y</arg_key>", None, "runs on"),
        (GLM, "Done.^</think>", None, "in the content"),
        (CODER, "<tool_call><function=f><parameter=x>^\r\na\r\n</parameter></function></tool_call>", None, "CRLF"),
        (QWEN, '<tool_call>{"name": "f", "arguments": {"x": "^\\q"}}</tool_call>', None, "cannot stand"),
        (QWEN, '<tool_call>{"name": "f", "arguments": {"x": "^\\ud83d"}}</tool_call>', None, "surrogate"),
        (QWEN, '<tool_call>{"name": "f", "arguments": {"x": ^NaN}}</tool_call>', None, "expected a value"),
        (QWEN, '<tool_call>{"name": "f", "arguments": {"x": ' + "[" * 100 + "^" + "[" * 9000, None, "nested"),
        (LLAMA3, 'Sure. ^{"name": "f", "parameters": {}}', None, "must come first"),
        (LLAMA4, "Sure. ^[f(x=1)]", None, "may be text"),
        ("gemma4", '<|tool_call>call:f{x:^Oban, North<|"|>}<tool_call|>', None, "expected a value"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_problem_says_where(model, marked, schema, words):
    offset, description = reading_of(marked.replace("^", ""), model, schema).problem
    assert offset == marked.index("^")
    assert words in description


def test_escapes_are_spans_of_their_own():
    raw = '{"name": "f", "parameters": {"x": [{"y": "a\\n\\ud83d\\ude00"}]}}'
    values = [span for span in reading_of(raw, LLAMA3).spans if span.role == "value"]
    assert [(raw[span.start : span.end], span.text) for span in values] == [
        ("a", "a"),
        ("\\n", "\n"),
        ("\\ud83d\\ude00", "😀"),
    ]
    assert {span.path for span in values} == {("x", 0, "y")}


def test_calls_are_numbered_by_their_place_in_the_parse():
    raw = "<tool_call>broken <b></tool_call><tool_call>whole</tool_call><tool_call>cut<arg_key>x"
    reading = reading_of(raw, GLM)
    assert {span.text: span.call for span in reading.spans if span.role == "name"} == {
        "whole": 0,
        "broken": 1,
        "cut": 2,
    }
    assert [call.name for call in reading.parse.tool_calls] == ["whole"]
    assert reading.unfinished


def test_only_the_outer_edges_of_content_are_padding():
    reading = reading_of("\nHm.\n</think>\n\nBefore. <tool_call>f</tool_call> After.\n", GLM, thinking=True)
    assert (reading.parse.reasoning_content, reading.parse.content) == ("Hm.", "Before.  After.\n")


def test_a_pasted_stop_token_is_markup():
    raw = glm_call("a") + "<|observation|>\n"
    reading = reading_of(raw, GLM)
    check_spans(raw, reading)
    assert parse_to_json(reading.parse) == parse_to_json(reading_of(glm_call("a"), GLM).parse)
    assert reading.problem is None


def test_a_bare_line_break_in_a_python_string_is_off_format():
    model = model_named("meta-llama/Llama-4-Scout-17B-16E-Instruct")
    assert read('[f(a="x\n")]', model, [], model.prompt).problem[0] == 7


def test_a_last_call_needs_no_separator_after_it():
    invoke = '<atem:invoke name="f">\n</atem:invoke>'
    raw = f" to=f<|message|><atem:function_calls>\n{invoke}\n</atem:function_calls>"
    assert reading_of(raw, "meta-models/Muse-Glimmer-30B").is_sound
    assert not reading_of(raw + "<|eom|>", "meta-models/Muse-Glimmer-30B").is_sound
