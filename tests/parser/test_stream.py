"""The streaming parser: one result for every chunking, sent early, and safe on malformed output."""

import json
import re
from itertools import groupby, pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from invented import INVENTED

import workbench as wb
from workbench.corpus.fixture_files import load_fixtures
from workbench.corpus.identify import from_files
from workbench.corpus.render import Inexpressible, express, render
from workbench.formats.models import Template, model_named, models
from workbench.formats.read import schemas_of
from workbench.judge.harm import HARMS_TO_CALLS
from workbench.models.model_files import ModelFiles
from workbench.models.templates import find_template
from workbench.parser.cursor import Cursor
from workbench.parser.stream import Parser, ReasoningSplitter, parse
from workbench.parser.turn import opens_reasoning
from workbench.schema import schema_of

HERMES, CODER, GLM, LLAMA3, LLAMA4, GEMMA = "qwen2.5", "qwen3-coder", "glm-4.7", "llama3", "llama4", "gemma4"
TOOLS = {
    "write": {
        "properties": {"path": {"type": "string"}, "text": {"type": "string"}, "rows": {"$ref": "#/$defs/rows"}},
        "required": ["path"],
        "$defs": {"rows": {"anyOf": [{"type": "array"}, {"type": "null"}]}},
    }
}
JSON_CALL = '<tool_call>\n{{"name": "write", "arguments": {}}}\n</tool_call>'
XML_CALL = "<tool_call>\n<function=write>\n{}</function>\n</tool_call>"
PATH = "<parameter=path>\na\n</parameter>\n"
# These formats can write any string, so nothing may excuse a value that does not come back.
LOSSLESS = ("Qwen/Qwen3-0.6B", "meta-llama/Llama-3.3-70B-Instruct", "openai/gpt-oss-20b")

text = st.lists(st.sampled_from([*"ab <>/\\\"'{}[],:=&%|\n\t", "é", "😀", "\r\n", "12", "true", "</", "\\n"])).map(
    "".join
)
prose = text.map(lambda middle: f"So {middle}.")
scalars = text | st.booleans() | st.integers(-(10**30), 10**30) | st.floats(allow_nan=False, allow_infinity=False)
keys = st.sampled_from(["path", "text", "n", "name", "arguments", "max_size"])
values = st.recursive(scalars, lambda parts: st.lists(parts, max_size=3) | st.dictionaries(keys, parts, max_size=3))
messages = st.fixed_dictionaries(
    {
        "content": st.none() | st.none() | prose,
        "reasoning_content": st.none() | prose,
        "tool_calls": st.lists(st.dictionaries(keys, values, max_size=3), max_size=2).map(
            lambda each: [{"name": f"tool_{place}", "arguments": arguments} for place, arguments in enumerate(each)]
        ),
    }
)


def setup_of(name, in_reasoning=False, tools=TOOLS):
    model = model_named(name)
    return model.format, model.markers, tools, in_reasoning


def streamed(pieces, *setup):
    """What a client holds: each row of deltas of one kind, joined."""
    parser = Parser(*setup)
    deltas = [delta for piece in pieces for delta in parser.feed(piece)] + parser.finish()
    return [(kind, "".join(delta.text for delta in row)) for kind, row in groupby(deltas, lambda delta: delta.kind)]


def cut(raw, data):
    places = sorted(data.draw(st.sets(st.integers(0, len(raw)), max_size=8)))
    return [raw[start:end] for start, end in pairwise([0, *places, len(raw)])]


def calls_of(message):
    return [{"name": call.name, "arguments": json.loads(call.arguments)} for call in message.calls]


@pytest.fixture(scope="module")
def writers():
    """One model of each format whose template is at hand, shipped or invented."""
    shipped = {repr(model.format): model for model in models() if find_template(model)}
    invented = [from_files(ModelFiles(name, Template(it, "template file", True))) for name, it in INVENTED.items()]
    return [*shipped.values(), *invented]


@pytest.fixture(scope="module")
def corpus():
    return [fixture for fixture in load_fixtures() if len(fixture.raw) < 500]


def setup_for(fixture):
    format = fixture.model.format
    return format, fixture.model.markers, schemas_of(fixture.tools), opens_reasoning(fixture.generation_prompt, format)


def test_every_chunking_gives_the_message_that_was_rendered(writers):
    tried = []

    @settings(max_examples=900)
    @given(data=st.data(), message=messages)
    def check(data, message):
        model = data.draw(st.sampled_from(writers))
        functions = [{"name": it["name"], "parameters": schema_of(it["arguments"])} for it in message["tool_calls"]]
        tools = [{"type": "function", "function": function | {"description": ""}} for function in functions]
        try:
            rendered, _ = express(message, tools, model, find_template(model))
        except Inexpressible:
            return  # the template itself loses a part of it
        tried.append(model)
        raw, is_open = rendered.raw, opens_reasoning(rendered.generation_prompt, model.format)
        setup = model.format, model.markers, schemas_of(tools), is_open
        whole = parse(raw, *setup)
        got = {"content": whole.content or None, "reasoning_content": whole.reasoning or None}
        assert got | {"tool_calls": calls_of(whole)} == message
        assert streamed([raw], *setup) == streamed(raw, *setup) == streamed(cut(raw, data), *setup)

    check()
    assert len(tried) > 300
    assert len(set(tried)) > 0.8 * len(writers)


@settings(max_examples=150)
@given(repo=st.sampled_from(LOSSLESS), arguments=st.dictionaries(keys, values))
def test_any_arguments_come_back_from_a_format_that_can_write_them(repo, arguments):
    model, calls = model_named(repo), [{"name": "write", "arguments": arguments}]
    tools = [{"type": "function", "function": {"name": "write", "description": "", "parameters": schema_of({})}}]
    rendered = render(
        {"content": None, "reasoning_content": None, "tool_calls": calls}, tools, model, find_template(model)
    )
    assert calls_of(parse(rendered.raw, *setup_of(repo))) == calls


@settings(max_examples=500)
@given(data=st.data())
def test_damaged_output_gives_one_result_for_every_chunking(corpus, data):
    fixture = corpus[data.draw(st.integers(0, len(corpus) - 1))]
    parts = re.findall(r"<[^<>]*>|\[[A-Z_/]+\]|\w+|.", fixture.raw, re.DOTALL)
    noise = st.sampled_from([*fixture.markers, *parts, "", "", "\\", "\\ud83d", '"', "'", "{", "[", "\r\n", "\0"])
    for place, part in data.draw(st.lists(st.tuples(st.integers(0, len(parts) - 1), noise), max_size=3)):
        parts[place] = part
    raw, setup = "".join(parts), setup_for(fixture)
    assert streamed([raw], *setup) == streamed(raw, *setup) == streamed(cut(raw, data), *setup)
    json.dumps(calls_of(parse(raw, *setup)), ensure_ascii=False).encode()  # each call is JSON, and all of it text


def test_taking_the_reasoning_off_first_changes_nothing(corpus):
    for fixture in corpus[::3]:
        format, markers, tools, is_open = setup = setup_for(fixture)
        splitter = ReasoningSplitter(format, markers, is_open)
        steps = [*map(splitter.feed, fixture.raw), splitter.finish()]
        reasoning, rest = ("".join(texts) for texts in zip(*steps, strict=True))
        assert parse(rest, format, markers, tools, False)._replace(reasoning=reasoning) == parse(fixture.raw, *setup)


@pytest.mark.parametrize(
    ("name", "start", "sent"),
    [
        (HERMES, "Hello <", [("content", "Hello")]),
        (HERMES, "<think>\nSo far", [("reasoning", "So far")]),
        (HERMES, "<think>I could use <tool_call> here, or", [("reasoning", "I could use <tool_call> here, or")]),
        (HERMES, '<tool_call>{"name": "write", "arguments": {"path": "a\\n\\u00', '{"path": "a\\n'),
        (HERMES, '<tool_call>{"name": "write", "arguments": {"path": "a"}}', '{"path": "a"'),
        (CODER, "<tool_call><function=write><parameter=path>\n[1, 2\n</par", '{"path": "[1, 2'),
        (CODER, '<tool_call><function=write><parameter=rows>\n[1, "a', '{"rows": [1, "a'),
        (LLAMA4, "[write(path='a", '{"path": "a'),
        (LLAMA3, '{"answer": "lo', [("content", '{"answer": "lo')]),
        ("gpt-oss", '<|channel|>commentary to=functions.write<|message|>{"path": "a', '{"path": "a'),
    ],
)
def test_what_is_certain_is_sent_at_once(name, start, sent):
    deltas = [(delta.kind, delta.text) for delta in Parser(*setup_of(name)).feed(start)]
    assert deltas == ([("name", "write"), ("arguments", sent)] if isinstance(sent, str) else sent)


@pytest.mark.parametrize(
    ("name", "raw", "arguments"),
    [
        (HERMES, JSON_CALL.format("{'path': 'a\nb', 'rows': [True,],}"), {"path": "a\nb", "rows": [True]}),
        (HERMES, JSON_CALL.format('"{\\"path\\": \\"a\\"}"'), {"path": "a"}),
        (HERMES, JSON_CALL.format('{"path": "a", "path": "a"}'), {"path": "a"}),
        (HERMES, JSON_CALL.format('{"path": "a"'), {"path": "a"}),
        (HERMES, '<tool_call>{"name": "write", "arguments": {"path": "a"}', {"path": "a"}),
        (HERMES, "<think>Do it." + JSON_CALL.format('{"path": "a"}'), {"path": "a"}),
        (CODER, JSON_CALL.format('{"path": "a"}'), {"path": "a"}),
        (CODER, XML_CALL.format(PATH).removeprefix("<tool_call>"), {"path": "a"}),
        (CODER, XML_CALL.format(PATH + "</parameter>\n"), {"path": "a"}),
        (CODER, XML_CALL.format(PATH).replace("</function>", "</functio>"), {"path": "a"}),
        (CODER, XML_CALL.format("<parameter=text>\nb\n" + PATH), {"text": "b", "path": "a"}),
        (
            CODER,
            XML_CALL.format(PATH.replace("\na", "\n<parameter>a</parameter>")),
            {"path": "<parameter>a</parameter>"},
        ),
        (CODER, XML_CALL.format(PATH + "<parameter=rows>\n['x']\n</parameter>\n"), {"path": "a", "rows": ["x"]}),
        (CODER, XML_CALL.format(PATH.replace("\na", "\n<parameter=x>\nrewrite")), {"path": "<parameter=x>\nrewrite"}),
        (CODER, XML_CALL.format(PATH.replace("path", "file path")), {"file path": "a"}),
        (GEMMA, '<|tool_call>call:write{"path":"a"}<tool_call|>', {"path": "a"}),
        (LLAMA4, "[write(path='a' \"b\", rows=(+1, r'\\d'),)]", {"path": "ab", "rows": [1, "\\d"]}),
    ],
)
def test_a_slip_with_one_meaning_gives_the_call(name, raw, arguments):
    message = parse(raw, *setup_of(name))
    assert (calls_of(message), message.content) == ([{"name": "write", "arguments": arguments}], "")


@pytest.mark.parametrize(
    ("name", "raw"),
    [
        (HERMES, JSON_CALL.format('{"path": "a", "path": "b"}')),
        (HERMES, JSON_CALL.format('{"path": "C:\\dir"}')),
        (HERMES, JSON_CALL.format('{"path": "a"}, "text": "b"')),
        (HERMES, '<tool_call>{"name": "write", "arguments": {"path": "a"'),
        (HERMES, '{"name": "write", "arguments": {"path": "a"}}'),
        (HERMES, '<tool_call><tool_call>{"name": "write", "arguments": {"path": "a",'),
        (LLAMA4, "[write(path=" + "{" * 500),
        (
            CODER,
            f"<tool_call><function=write>{PATH}<parameter=rows>[]</parameter><parameter=text><parameter></parameter>",
        ),
        (GLM, "<tool_call> and </tool_call>"),
        (GLM, "<tool_call>write<arg_key>path</arg_key><arg_value>a</arg_value>"),
        (CODER, XML_CALL.format("<parameter=text>\nb\n</paramete>\n" + PATH)),
        (CODER, XML_CALL.format(PATH).removeprefix("<tool_call>\n") + " is how a call looks."),
        (CODER, XML_CALL.format("oops<parameter=text>\n" + XML_CALL.format(PATH) + "\n</parameter>\n")),
        (LLAMA3, '{"name": "Ada", "parameters": {"age": 36}}'),
    ],
)
def test_anything_else_comes_back_as_text_and_no_call_can_run(name, raw):
    assert parse(raw, *setup_of(name)) == ("", raw, [])
    for kind, sent in streamed(raw, *setup_of(name)):
        if kind == "arguments":
            with pytest.raises(json.JSONDecodeError):
                json.loads(sent)


@pytest.mark.parametrize("name", [HERMES, CODER])
def test_a_long_call_is_mended_too(name):
    code = 'if a < b:\n    print("a")\n' * 4000
    without_a_closer = {
        HERMES: JSON_CALL.format(json.dumps({"path": code})[:-1]),
        CODER: XML_CALL.format(f"<parameter=path>\n{code}pass\n"),
    }
    [call] = calls_of(parse(without_a_closer[name], *setup_of(name)))
    assert call["arguments"]["path"].removesuffix("pass") == code


def test_under_a_grammar_no_call_is_recovered_from_text_that_it_has_not_checked():
    call = XML_CALL.format(PATH)
    for raw, in_reasoning in ((call, True), (call.removeprefix("<tool_call>"), False)):
        assert parse(raw, *setup_of(CODER, in_reasoning)).calls
        assert not parse(raw, *setup_of(CODER, in_reasoning), is_constrained=True).calls


def test_a_call_keeps_its_id_only_where_that_tells_it_apart():
    call = "<|tool_call_begin|>functions.write:0<|tool_call_argument_begin|>{}<|tool_call_end|>"
    raw = f"<|tool_calls_section_begin|>{call}{call}<|tool_calls_section_end|>"
    assert [call.id for call in parse(raw, *setup_of("Kimi-K2.6")).calls] == ["functions.write:0", None]
    assert parse('<tool_call>{"id": "0", "name": "write", "arguments": {}}', *setup_of(HERMES)).calls[0].id is None


def test_a_drafted_call_stays_in_the_reasoning():
    thought = JSON_CALL.format('{"path": "a"}') + " or rather not"
    assert parse(thought, *setup_of(HERMES, in_reasoning=True)) == (thought, "", [])


@pytest.mark.parametrize("name", [HERMES, "gpt-oss"])
def test_without_tools_a_call_is_text(name):
    raw = JSON_CALL.format("{}") if name == HERMES else "<|channel|>commentary to=functions.write<|message|>{}"
    assert parse(raw, *setup_of(name, tools={})) == ("", raw, [])


@pytest.mark.parametrize(
    ("name", "start", "unit", "in_reasoning"),
    [
        (HERMES, '<tool_call>{"name": "write", "arguments": {"path": "', "a\\n", False),
        (HERMES, '<tool_call>{"name": "write", "arguments": {"rows": [', "1, ", False),
        (HERMES, "<tool_call>", " ", False),
        (HERMES, "a", "\n", False),
        (CODER, "<tool_call><function=write><parameter=path>", "</parameter>", False),
        (GLM, "", "<tool_call>write</tool_call>", True),
        (GLM, "", "<tool_call>write<arg_key>a</arg_key><arg_value>", True),
        (LLAMA4, "[write(rows=(", "1, ", False),
    ],
)
def test_the_work_grows_no_faster_than_the_text(name, start, unit, in_reasoning, monkeypatch):
    more, held = Cursor.more, []

    async def counting(cursor):
        held.append(1 + len(cursor.ahead))
        return await more(cursor)

    def work(count):
        held.clear()
        parser = Parser(*setup_of(name, in_reasoning))
        for piece in (start, *[unit] * count, "x"):
            parser.feed(piece)
        return sum(held)

    monkeypatch.setattr(Cursor, "more", counting)
    assert work(4000) < 2.2 * work(2000)


def test_the_reference_engine_harms_no_call_of_the_corpus():
    with wb.engine("reference") as reference:
        cases = [reference.replay(fixture, strategies=["token"]) for fixture in load_fixtures()]
    assert [case.fixture_id for case in cases if case.harm in HARMS_TO_CALLS or not case.parses] == []
    assert [case.fixture_id for case in cases if case.harm and not case.fixture.truncated] == []


def test_the_stepper_has_the_reference_beside_any_engine(recorded):
    stepper = wb.stepper(recorded, "glm/glm47--trailing-newline", "ollama@0.24.0", beside="reference")
    assert stepper.beside.startswith("reference ")
    assert stepper.data["reference"]["verdict"] == "pass"
    view = next(view for view in stepper.data["views"] if view["engine"] == stepper.engine)
    assert any("can be avoided" in note for note in view["notes"])
