import json

import pytest
from formats.test_readers import check_spans
from hypothesis import given, settings
from hypothesis import strategies as st

from workbench.corpus.record import to_record
from workbench.corpus.render import render, why_inexpressible
from workbench.errors import InputError, WorkbenchError
from workbench.formats.models import Template, model_named, models
from workbench.formats.read import read
from workbench.judge.compare import parse_to_json

# trl carries every pinned template but Kimi's.
OFFICIAL = [model for model in models() if model.template_sha256 and model.revision and model.family != "kimi"]
TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}

awkward = st.sampled_from(
    [*"<>/\\\"'{}[]:,&= \n\t", "\r\n", "007", "true", "null", "1e3", "```", "\\n", "é", "🫠", "\0"]
)
texts = st.lists(awkward | st.text("ab", max_size=3) | st.characters(codec="utf-8"), max_size=8).map("".join)
prose = texts.map(lambda text: f"So{text}.")  # templates trim the edges of text
keys = st.from_regex(r"[a-z_][a-z0-9_-]{0,5}", fullmatch=True) | st.sampled_from(["items", "type", "name"])
scalars = texts | st.booleans() | st.none() | st.integers() | st.floats(allow_nan=False, allow_infinity=False)
values = st.recursive(
    scalars, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3), max_leaves=5
)
names = st.sampled_from(["f", "read_file", "repo.list", "get-issue"])
calls = st.fixed_dictionaries({"name": names, "arguments": st.dictionaries(keys, values, max_size=3)})


def tool_for(call):
    properties = {key: {"type": TYPES.get(type(value), "null")} for key, value in call["arguments"].items()}
    parameters = {"type": "object", "properties": properties}
    return {"type": "function", "function": {"name": call["name"], "description": "", "parameters": parameters}}


def message_of(*calls, content=None, reasoning=None):
    return {"content": content, "reasoning_content": reasoning, "tool_calls": list(calls)}


@st.composite
def messages(draw, model):
    """Only what the template has a place for, decided without the reader's help."""
    most = 1 if model.variant in ("harmony", "json") else 3
    chosen = draw(st.lists(calls, max_size=most, unique_by=lambda call: call["name"]))
    text_beside_calls = (model.family, model.variant) not in [
        ("gpt-oss", "harmony"),
        ("llama", "json"),
        ("mistral", "v3"),
    ]
    reasons = model.thinking_prompt is not None and model.variant != "v31"
    content = draw(prose if not chosen else st.none() | prose if text_beside_calls else st.none())
    return message_of(*chosen, content=content, reasoning=draw(st.none() | prose) if reasons else None)


@pytest.mark.parametrize("model", OFFICIAL, ids=lambda model: model.repo)
@settings(max_examples=35)
@given(data=st.data())
def test_messages_round_trip_through_the_official_template(model, data):
    message = data.draw(messages(model))
    tools = [tool_for(call) for call in message["tool_calls"]]
    rendered = render(message, tools, model)
    reading = read(rendered.raw, model, tools, rendered.generation_prompt)
    assert json.dumps(parse_to_json(reading.parse), sort_keys=True) == json.dumps(message, sort_keys=True)
    assert (reading.problem, reading.unfinished) == (None, False)
    check_spans(rendered.raw, reading)


def test_public_renders_come_out_the_same(public):
    """Those were written by transformers and by the makers' encoders. Harmony's keep the header of a past turn."""
    compared = 0
    for fixture in public.values():
        whole = to_record(fixture)["provenance"]["kind"] == "template_render" and not {"truncated", "malformed"} & {
            *fixture.tags
        }
        if whole and fixture.model in OFFICIAL and fixture.family != "gpt-oss":
            rendered = render(to_record(fixture)["expected"], fixture.tools, fixture.model)
            if rendered.generation_prompt == fixture.generation_prompt:
                assert rendered.raw == fixture.raw, fixture.id
                compared += 1
    assert compared > 150


def test_harmony_is_written_as_it_is_generated():
    call = {"name": "f", "arguments": {}}
    rendered = render(message_of(call, reasoning="Hm."), [tool_for(call)], model_named("gpt-oss"))
    assert rendered.raw.endswith("assistant<|channel|>commentary to=functions.f <|constrain|>json<|message|>{}")
    assert rendered.changes


def call_with(value):
    return {"name": "f", "arguments": {"x": value}}


@pytest.mark.parametrize(
    ("model", "message", "words"),
    [
        ("llama3", message_of(call_with(1), call_with(2)), "refuses"),
        ("llama3", message_of(content="Hi", reasoning="Hm."), "does not reason"),
        ("llama3", message_of(call_with(1), content="Hi"), "no place for its content"),
        ("gpt-oss", message_of(call_with(1), call_with(2)), "1 of its 2"),
        ("glm-4.7", message_of(content=" Hi"), "changes its content"),
        ("glm-4.7", message_of(call_with("a</arg_value>b")), "ambiguous"),
        ("glm-4.7", message_of(call_with("1"), call_with(1)), "reads as another"),
        ("glm-4.7", message_of(call_with("<|user|>")), "would stop"),
        ("deepseek-v3.1", message_of(content="Hi", reasoning="Hm."), "past turn"),
    ],
)
def test_why_a_format_cannot_say_it(model, message, words):
    tools = [tool_for(call) for call in message["tool_calls"][:1]]
    assert words in why_inexpressible(message, tools, model_named(model))
    assert why_inexpressible(message_of(call_with("a")), [tool_for(call_with("a"))], model_named(model)) is None


def test_templates_run_in_a_sandbox():
    model, message = model_named("qwen2.5"), message_of(content="Hi")
    start = "{{ messages[0].content }}<|im_start|>assistant\n"
    marked = Template(start + "{% generation %}{{ messages[1].content }}{% endgeneration %}", "test", False)
    assert render(message, [], model, marked).raw == "Hi"
    assert "unsafe" in why_inexpressible(message, [], model, Template("{{ messages.__class__.mro() }}", "test", False))
    with pytest.raises(InputError, match="cannot run: line 2"):
        why_inexpressible(message, [], model, Template(start + "{% if %}", "test", False))


def test_a_missing_template_is_not_the_format_s_fault():
    with pytest.raises(WorkbenchError, match="No chat template"):
        why_inexpressible(message_of(content="Hi"), [], model_named("kimi-k3"))
