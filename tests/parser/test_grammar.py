"""The grammar for `tool_choice` and strict tools, matched by the engines' own xgrammar."""

import json
import subprocess
from collections import defaultdict
from pathlib import Path

import pytest
from invented import INVENTED

from workbench.corpus.fixture_files import load_fixtures
from workbench.corpus.identify import from_files
from workbench.corpus.render import render
from workbench.engines.python.install import install
from workbench.engines.sglang.engine import Sglang
from workbench.engines.vllm.engine import Vllm
from workbench.formats.models import Template, model_named, models
from workbench.formats.read import without_stop
from workbench.models.model_files import ModelFiles
from workbench.parser.description import Calls, Format
from workbench.parser.grammar import Tool, Unenforceable, call_grammar
from workbench.parser.turn import opens_reasoning

SCHEMA = {
    "type": "object",
    "properties": {
        "city": {"type": "string"},
        "days": {"type": "integer", "minimum": 1},
        "hours": {"type": "array", "items": {"type": "integer"}, "maxItems": 2},
        "note": {"anyOf": [{"type": "boolean"}, {"type": "null"}]},
        "place": {"$ref": "#/$defs/place"},
        "unit": {"enum": ["C", "F"]},
        "zip": {"type": "string", "pattern": "^[0-9]{3}x$"},
    },
    "required": ["city", "days"],
    "$defs": {"place": {"type": "object", "properties": {"lat": {"type": "number"}}, "required": ["lat"]}},
}
LEAST = {"city": "Oslo", "days": 2}
MOST = LEAST | {"hours": [6, 18], "note": True, "place": {"lat": 59.9}, "unit": "C", "zip": "015x"}
WRONG = {
    "missing key": {"city": "Oslo"},
    "no arguments": {},
    "unknown key": LEAST | {"force": "yes"},
    "type": LEAST | {"days": "two"},
    "minimum": LEAST | {"days": 0},
    "item": LEAST | {"hours": ["six"]},
    "count": LEAST | {"hours": [1, 2, 3]},
    "nullable": LEAST | {"note": 3},
    "reference": LEAST | {"place": {"lat": "north"}},
    "nested key": LEAST | {"place": {"lat": 1, "lon": 2}},
    "enum": LEAST | {"unit": "K"},
    "pattern": LEAST | {"zip": "01"},
}
TREE = {"type": "object", "properties": {"left": {"$ref": "#"}, "right": {"$ref": "#"}, "size": {"type": "integer"}}}
# One of each notation whose template comes with a package, and invented ones for those that do not.
KNOWN = ["Qwen3-0.6B", "Qwen3.8-27B", "GLM-4.7", "gemma-4-31B-it", "gpt-oss-20b"]
LEARNED = ["typed", "python-dict", "quoted-arguments", "headers", "lisp", "other-keys"]


def xgrammar_of(engine, version):
    command = [install(engine.distribution, version), "-B", Path(__file__).with_name("matcher.py")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def admitted(tag, texts):
            """The names of the texts that the tag admits."""
            print(json.dumps([tag, list(texts.values())]), file=process.stdin, flush=True)
            return {name for name, fits in zip(texts, json.loads(process.stdout.readline()), strict=True) if fits}

        yield admitted


@pytest.fixture(scope="module")
def admitted():
    """By the oldest xgrammar that a made parser is served with."""
    yield from xgrammar_of(Sglang, "0.5.20")


@pytest.fixture(scope="module")
def admitted_by_newest():
    yield from xgrammar_of(Vllm, Vllm.tested[-1])


@pytest.fixture(scope="module")
def sound():
    """Fixtures that offer tools and that read in one way only."""
    whole = [
        it for it in load_fixtures() if it.expected and it.tools and not it.truncated and "malformed" not in it.tags
    ]
    return [fixture for fixture in whole if not fixture.read().problem]


@pytest.fixture(scope="module", params=[*KNOWN, *LEARNED])
def model(request):
    if request.param in KNOWN:
        return model_named(request.param)
    return from_files(ModelFiles(request.param, Template(INVENTED[request.param], "template file", True)))


def grammar(model, tools, prompt="", required=True, parallel=True):
    facts = {"in_reasoning": opens_reasoning(prompt, model.format), "stops": model.closing_stops}
    return call_grammar(model.format, model.markers, tools, required=required, parallel=parallel, **facts)


def tools_of(fixture, strict):
    return [Tool(tool["function"]["name"], tool["function"].get("parameters"), strict) for tool in fixture.tools]


def nesting(value):
    parts = value.values() if isinstance(value, dict) else value
    return 1 + max(map(nesting, parts), default=0) if isinstance(value, dict | list) else 0


@pytest.mark.parametrize(("required", "strict"), [(True, False), (False, True)])
def test_sound_output_is_admitted(admitted, sound, required, strict):
    alike = defaultdict(dict)
    for fixture in sound:
        if not required or (fixture.expected.tool_calls and not fixture.expected.content):
            tag = grammar(fixture.model, tools_of(fixture, strict), fixture.generation_prompt, required)
            alike[json.dumps(tag)][fixture.id] = without_stop(fixture.raw, fixture.model)
    refused = {id for tag, texts in alike.items() for id in texts.keys() - admitted(json.loads(tag), texts)}
    assert sum(map(len, alike.values())) > 800
    # A strict tool's keys come in the schema's order, and Inkling's template sorts them.
    refused = {id for id in refused if not (strict and ("out-of-order" in id or id.startswith("inkling2/")))}
    assert refused == (set() if required else {"llama/llama33--answer-with-json"})  # which starts as a call does


@pytest.mark.parametrize(
    ("name", "raw"),
    [
        ("Mistral-7B-Instruct-v0.3", '[TOOL_CALLS][{"name": "f", "arguments": {}}]'),
        ("DeepSeek-V3.1", "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>f<｜tool▁sep｜>{}<｜tool▁call▁end｜>"),
        ("gpt-oss", " to=functions.f<|channel|>commentary <|constrain|> json<|message|>{}"),
    ],
)
def test_what_a_siblings_template_writes_is_admitted(admitted, name, raw):
    assert admitted(grammar(model_named(name), [Tool("f", {}, False)]), {name: raw}) == {name}


def test_every_format_is_held_to_the_tool_choice(admitted, sound):
    tried = set()
    for fixture in sound:
        model, calls, prompt = fixture.model, fixture.expected.tool_calls, fixture.generation_prompt
        if not calls or fixture.expected.content or (repr(model.format), len(calls) > 1) in tried:
            continue
        tried.add((repr(model.format), len(calls) > 1))
        raw, reading = without_stop(fixture.raw, model), fixture.read()
        first_name = next(span.start for span in reading.spans if span.role == "name")
        texts = {
            "whole": raw,
            "unknown name": raw.replace(calls[0].name, "other"),
            "cut": raw[: first_name + len(calls[0].name)],
            "blanks": raw[:first_name] + " " * 200 + raw[first_name:],
        }
        tools = tools_of(fixture, strict=False)
        assert admitted(grammar(model, tools, prompt, required=False), texts) == {"whole"}, fixture.id
        texts |= {"nothing": "", "text": "No.", "text after": raw + "Done.", "blanks after": raw + "\n" * 200}
        assert admitted(grammar(model, tools, prompt), texts) == {"whole"}, fixture.id
        for required in (True, False):
            single = grammar(model, tools, prompt, required, parallel=False)
            assert bool(admitted(single, {"whole": raw})) == (len(calls) == 1), fixture.id
        assert nesting(grammar(model, [*tools, Tool("weather", SCHEMA, True)], prompt, False)) <= 80  # vLLM's limit
    assert {format for format, _ in tried} == {repr(model.format) for model in models()}


def written(model, arguments):
    message = {"content": None, "reasoning_content": None, "tool_calls": [{"name": "weather", "arguments": arguments}]}
    tool = {"type": "function", "function": {"name": "weather", "description": "", "parameters": {"properties": {}}}}
    return render(message, [tool], model).raw


@pytest.mark.parametrize("required", [True, False])
def test_only_a_strict_tool_is_held_to_its_schema(admitted, admitted_by_newest, model, required):
    schema, right, wrong = SCHEMA, {"least": LEAST, "most": MOST, "null": LEAST | {"note": None}}, WRONG
    if model.format.quoted_arguments:  # it has no way to hold a pattern
        schema = SCHEMA | {"properties": SCHEMA["properties"] | {"zip": {"enum": ["015x"]}}}
    texts = {name: written(model, arguments) for name, arguments in (right | wrong).items()}
    for strict, wanted in ((True, right), (False, texts)):
        tools = [Tool("clock", None, False), Tool("weather", schema, strict)]
        tag = grammar(model, tools, model.prompt, required)
        assert admitted(tag, texts) == admitted_by_newest(tag, texts) == wanted.keys()


STRING, INTEGER = {"type": "string"}, {"type": "integer"}


def of_a(schema):
    return {"type": "object", "properties": {"a": schema}, "additionalProperties": False}


def kind(name):
    return {"properties": {"kind": {"const": name}}, "required": ["kind"]}


def assert_held(admitted, name, schema, right, wrong):
    model = model_named(name)
    texts = {json.dumps(arguments): written(model, arguments) for arguments in (*right, *wrong)}
    assert admitted(grammar(model, [Tool("weather", schema, True)], model.prompt), texts) == set(map(json.dumps, right))


@pytest.mark.parametrize("name", KNOWN[:4])
@pytest.mark.parametrize(
    ("schema", "right", "wrong"),
    [
        (STRING | {"maxLength": 100}, ["", "<b>1 < 2</b>", "é" * 100], ["x" * 101]),
        (STRING | {"minLength": 1}, ["x", "<b>x</b>"], [""]),
        (STRING | {"minLength": 2, "maxLength": 6}, ["xy", "<b>", "x" * 6], ["x", "x" * 7, "<b>xxxx"]),
        (STRING | {"pattern": "^[a-z/]+$"}, ["a/b"], ["A"]),
        ({"allOf": [STRING, {"maxLength": 3}]}, ["a"], ["abcd"]),
        (STRING | {"enum": ["x", 1], "title": "A", "default": "x", "x-order": 1}, ["x"], [1]),
        (INTEGER | {"nullable": True, "format": "int32"}, [1, None], ["x"]),
        (INTEGER | {"anyOf": [{"maximum": 1}, {"minimum": 5}]}, [1, 5], [3, "x"]),
        ({"minimum": 3}, [3], [1]),
        ({"type": "array", "items": INTEGER, "uniqueItems": False}, [[1, 1]], [["x"]]),
        ({"required": ["b"], "additionalProperties": INTEGER}, [{"b": 1}], [{}, {"b": "x"}]),
        ({"oneOf": [kind("x"), kind("y"), INTEGER]}, [{"kind": "y"}, 1], [{"kind": "z"}]),
    ],
)
def test_a_value_is_held_to_all_of_its_schema(admitted_by_newest, name, schema, right, wrong):
    wrong = [{"a": right[0], "evil": "y"}, *({"a": value} for value in wrong)]
    assert_held(admitted_by_newest, name, of_a(schema), [{"a": value} for value in right], wrong)


def test_the_oldest_xgrammar_keeps_the_closer_out_of_a_string_with_a_length(admitted):
    schema = of_a(STRING | {"minLength": 1, "maxLength": 100})
    assert_held(admitted, "Qwen3.8-27B", schema, [{"a": "<b>x</b>"}], [{"a": "x", "evil": "y"}, {"a": ""}])


@pytest.mark.parametrize("name", KNOWN[:4])
def test_an_option_adds_to_the_schema_around_it(admitted, name):
    options = [{"required": ["b"], "properties": {"a": {"minimum": 10}}}, {"required": ["c"]}]
    schema = {"properties": dict.fromkeys("abc", INTEGER), "required": ["a"], "anyOf": options}
    wrong = [{"b": 1}, {"a": 10}, {"a": 1, "b": 1}, {"a": 10, "b": "x"}]
    assert_held(admitted, name, schema, [{"a": 10, "b": 1}, {"a": 1, "c": 1}], wrong)


@pytest.mark.parametrize("name", KNOWN[:4])
@pytest.mark.parametrize(
    ("schema", "message"),
    [
        (STRING | {"pattern": "^a+$", "maxLength": 3}, "`pattern` together with `maxLength`"),
        (STRING | {"enum": ["abcd"], "maxLength": 3}, "`enum` together with `maxLength`"),
        (STRING | {"not": {"const": "x"}}, "`not`"),
        (STRING | {"format": "path"}, "`format`"),
        (INTEGER | {"multipleOf": 5}, "`multipleOf`"),
        ({"type": "array", "uniqueItems": True}, "`uniqueItems`"),
        ({"items": {"properties": {"b": {"dependentRequired": {"c": ["d"]}}}}}, "`dependentRequired`"),
        ({"allOf": [{"maxLength": 1}, {"maxLength": 2}]}, "two values of `maxLength`"),
        ({"allOf": [of_a(STRING), kind("x")]}, "`additionalProperties`"),
        ({"oneOf": [INTEGER, {"type": "number"}]}, "`oneOf`"),
        (of_a(STRING) | {"required": ["b"]}, "admits nothing|no valid JSON Schema"),
    ],
)
def test_no_constraint_is_ignored(name, schema, message):
    with pytest.raises(Unenforceable, match=message):
        grammar(model_named(name), [Tool("weather", of_a(schema), True)])


def test_free_arguments_are_well_formed(admitted, model):
    raw = written(model, {"hours": [6, 18], "unit": "C"})
    texts = {
        "whole": raw,
        "broken": raw.replace("18]", "18") if not model.format.arguments else raw.replace("unit", "\n"),
    }
    assert admitted(grammar(model, [Tool("weather", SCHEMA, False)], model.prompt), texts) == {"whole"}


def test_a_strict_tool_with_no_keys_takes_none(admitted, model):
    tag = grammar(model, [Tool("weather", {"type": "object", "properties": {}}, True)], model.prompt)
    assert admitted(tag, {"none": written(model, {}), "some": written(model, LEAST)}) == {"none"}


@pytest.mark.parametrize("name", ["Qwen3.8-27B", "GLM-4.7"])
def test_a_value_cannot_run_on_into_the_next_argument(admitted, name):
    model = model_named(name)
    raw, closer = written(model, LEAST), model.format.arguments[0].pattern.partition("$VALUE")[2]
    texts = {"whole": raw, "runs on": raw.replace(closer, "", 1)}
    assert admitted(grammar(model, [Tool("weather", None, False)]), texts) == {"whole"}


def test_reasoning_must_end_before_a_required_call(admitted):
    model, tools = model_named("Qwen3-0.6B"), [Tool("weather", None, False)]
    call = written(model, LEAST)
    texts = {"closed": f"Hm.</think>\n\n{call}", "opened": f"<think>Hm.</think>{call}", "call": call, "open": "Hm."}
    assert admitted(grammar(model, tools, "<think>"), texts) == {"closed", "opened"}
    assert admitted(grammar(model, tools), texts) == {"opened", "call"}


@pytest.mark.parametrize("required", [True, False])
def test_the_grammar_may_end_before_a_closer_that_is_a_stop_token(admitted, required):
    call = '<|tools_prefix|>[{"weather": {}}]'
    texts = {"before": call, "with": call + "<|tools_suffix|>", "text": call + "Done.", "open": call[:-1]}
    tag = grammar(model_named("Apertus-8B-Instruct-2509"), [Tool("weather", None, False)], required=required)
    assert admitted(tag, texts) == {"before", "with"}


def test_what_only_json_can_hold_is_written_as_json(admitted):
    texts = {size: f'<|tool_call_start|>[grow(left={{"left": {{"size": {size}}}}})]<|tool_call_end|>' for size in "3x"}
    texts["string"] = texts["3"].replace("3", '"3"')
    assert admitted(grammar(model_named("LFM2.5-8B-A1B"), [Tool("grow", TREE, True)]), texts) == {"3"}


@pytest.mark.parametrize(
    ("name", "schema", "message"),
    [
        ("gemma-4-31B-it", TREE, "contains itself"),
        ("MiniMax-M3", TREE, "contains itself"),
        ("gemma-4-31B-it", {"properties": {"pair": {"prefixItems": [{}, {}]}}}, "`prefixItems`"),
        ("GLM-4.7", {"properties": {"day": {"type": "string", "format": "date"}}}, '`format`.*"grow"'),
        ("GLM-4.7", {"properties": {"day": {"$ref": "#/$defs/gone"}}}, "no valid JSON Schema"),
        ("Qwen3.8-27B", of_a(STRING | {"pattern": "^.+$"}), "may match the markup"),
        ("gemma-4-31B-it", of_a(STRING | {"pattern": "^[^ ]+$"}), "may match the markup"),
        ("GLM-4.7", {"enum": [{"a": 1}]}, "on a whole list or object"),
        ("GLM-4.7", of_a(STRING) | {"nullable": True}, "on a whole list or object"),
        ("GLM-4.7", {"properties": 3}, "no valid JSON Schema"),
    ],
)
def test_a_schema_that_cannot_be_enforced_is_refused(name, schema, message):
    with pytest.raises(Unenforceable, match=message):
        grammar(model_named(name), [Tool("grow", schema, True)])
    assert grammar(model_named(name), [Tool("grow", schema, False)])["type"] == "structural_tag"


def test_calls_that_start_as_any_text_can_only_be_required(admitted):
    format, tools = Format(calls=(Calls(("$NAME $ARGUMENTS",), bare=True),)), [Tool("clock", None, True)]
    tag = call_grammar(format, [], tools, required=True, parallel=False)
    assert admitted(tag, {"call": "clock {}", "text": "clocks"}) == {"call"}
    with pytest.raises(Unenforceable, match="Set `tool_choice` to `required`"):
        call_grammar(format, [], tools, required=False, parallel=False)
