"""Input off the usual path: keys in odd places, calls in another format, and awkward tools and model files."""

import gzip
import json
from dataclasses import replace

import pytest
from helpers import GLM, WRITE, call, case_of, fixture_of, glm_call, saying

import workbench as wb
from workbench.corpus.own_tools import read_tools, scenarios_for
from workbench.corpus.record import to_record
from workbench.errors import InputError
from workbench.redact import mask
from workbench.runs.changes import changes
from workbench.runs.live import LiveEngine
from workbench.runs.store import load_run, save_run
from workbench.schema import argument_problems
from workbench.trace import Delta, Step
from workbench.wire.translate import body_for

KEY = "sk-proj-" + "Zq8vB3nM1xK7" * 3
PLAIN_KEY = "9f8e7d6c5b4a3928" * 2  # only its place gives it away
TELLING = {"type": "function", "function": WRITE["function"] | {"description": f"Uses {KEY} or {PLAIN_KEY}."}}
REQUEST = {"model": GLM, "think": False, "messages": [{"role": "user", "content": "Go."}], "tools": [WRITE]}
TEMPLATE = """{%- for m in messages %}<|{{ m.role }}|>{{ (m.content or '').split('</mull>')[-1] }}
{%- for call in m.tool_calls %}<do {{ call.function.name }}>{{ call.function.arguments | tojson }}</do>{% endfor -%}
<|end|>{% endfor %}{% if add_generation_prompt %}<|assistant|>{% endif %}"""


def everything_in(folder):
    files = [path for path in folder.rglob("*") if path.is_file()]
    return b"".join(gzip.decompress(it.read_bytes()) if it.suffix == ".gz" else it.read_bytes() for it in files)


def test_no_key_reaches_a_saved_fixture(tmp_path):
    request = REQUEST | {"tools": [TELLING], "api_key": PLAIN_KEY}
    case = LiveEngine(saying(call(KEY))).replay(glm_call(KEY), request=request)
    wb.save_fixture(case, "keys", tmp_path)
    assert KEY[8:].encode() not in everything_in(tmp_path)
    assert PLAIN_KEY.encode() not in everything_in(tmp_path)
    [saved] = wb.load_fixtures(tmp_path)
    text = json.loads(saved.expected.tool_calls[0].arguments)["text"]
    assert (saved.raw, len(text)) == (glm_call(text), len(KEY))


def test_a_run_masks_the_keys_in_its_tools_and_that_is_no_edit(tmp_path):
    wb.save_fixture(case_of(glm_call("hi"), call()), "mine", tmp_path / "in")
    record = to_record(fixture_of(glm_call("hi"), tools=[TELLING]))
    (tmp_path / "in/glm/saved.jsonl").write_text(json.dumps(record))
    made = wb.run(saying(call()), tmp_path / "in", out=tmp_path / "out", jobs=1)
    assert KEY[8:].encode() not in everything_in(tmp_path / "out")
    assert changes(wb.load_runs(tmp_path / "out").all_cases, made.all_cases) == []


def test_what_only_looks_like_a_key_is_kept():
    schema = {"required": ["api_key", "region_v2"]}
    body = {"schema": schema, "reasoning_effort": "none", "headers": {"Authorization": "Bearer none"}}
    assert mask(body) == body | {"headers": {"Authorization": "Bearer ****"}}


def test_an_edited_request_is_not_the_engines_fix():
    before = LiveEngine(saying("No.")).replay(glm_call("hi"), request=REQUEST)
    after = LiveEngine(saying(call())).replay(glm_call("hi"), request=REQUEST | {"tool_choice": "required"})
    assert [change.change for change in changes([before], [after])] == ["fixture differs"]


@pytest.mark.parametrize(
    "raw",
    [
        'Sure.\n<function=write>{"text": "hi"}</function>',
        '<invoke name="write"><parameter name="text">hi</parameter></invoke>',
        '[write(text="hi")]',
        'write(text="hi")',
        'write{"text": "hi"}',
        'write[ARGS]{"text": "hi"}',
        "call:write{text:hi}",
        'assistantcommentary to=functions.write json{"text": "hi"}',
        "{'name': 'write', 'arguments': {'text': 'hi'}}",
        '{"id": "1", "name": "write", "arguments": {}}',
    ],
)
def test_a_call_in_another_format_is_no_pass(raw):
    assert (case_of(raw, raw).verdict, case_of(raw).verdict) == ("returned", "lost-call")
    about_no_tool = raw.replace("write", "other")
    assert case_of(about_no_tool, about_no_tool).verdict == "pass"


def test_prose_may_name_a_tool():
    prose = 'You can use write(text="hi") for that, or\n\n    write(text="ho")'
    assert case_of(prose, prose).verdict == "pass"


def test_a_marker_that_was_not_learned_accuses_nobody(tmp_path):
    (tmp_path / "mull.jinja").write_text(TEMPLATE)
    case = LiveEngine(saying("Yes.")).replay("Hm.</mull>Yes.", model=tmp_path / "mull.jinja", tools=[WRITE])
    assert case.verdict == "ambiguous"


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"tool_choice": "none"}, "forbids calls"),
        ({"parallel_tool_calls": False}, "only one call"),
        ({"tools": []}, "does not offer"),
        ({"stop": ["ho"]}, "stop text"),
        ({}, None),
    ],
)
def test_a_call_that_the_request_rules_out_is_noted(fields, words):
    case = LiveEngine(saying(call())).replay(glm_call("hi") + glm_call("ho"), request=REQUEST | fields)
    assert case.harm == "lost-call"
    assert words in case.harm_note if words else case.harm_note is None


SCHEMA = {"type": "object", "properties": {"text": {"type": "string"}}}


@pytest.mark.parametrize(
    "request_body",
    [
        {"contents": [{"parts": []}], "tools": [{"functionDeclarations": [{"name": "say", "parameters": SCHEMA}]}]},
        {"messages": [], "toolConfig": {"tools": [{"toolSpec": {"name": "say", "inputSchema": {"json": SCHEMA}}}]}},
        {
            "model": "m",
            "input": "Go.",
            "tools": [{"type": "namespace", "name": "all", "tools": [{"name": "say", "parameters": SCHEMA}]}],
        },
    ],
)
def test_own_tools_come_from_a_request_of_any_api(request_body):
    [tool] = read_tools(request_body)
    assert (tool["function"]["name"], tool["function"]["parameters"]) == ("say", SCHEMA)


def test_any_object_with_a_name_is_not_a_tool():
    with pytest.raises(InputError, match="holds no tools"):
        read_tools({"name": "my-package", "version": "1.0.0"})


@pytest.mark.parametrize(
    ("schema", "plain"),
    [
        ({"type": "integer", "exclusiveMinimum": 0, "multipleOf": 5}, 5),
        ({"type": "array", "items": {"type": "integer"}, "minItems": 2, "uniqueItems": True}, [3, 4]),
        ({"type": "array", "prefixItems": [{"type": "boolean"}, {"type": "integer"}], "minItems": 2}, [True, 3]),
        ({"type": "object", "additionalProperties": {"type": "string"}}, {"key": "sample"}),
        ({"type": "integer", "not": {"const": 3}, "examples": [8]}, 8),
    ],
)
def test_calls_are_made_up_for_strict_schemas(schema, plain):
    parameters = {"type": "object", "properties": {"it": schema}, "required": ["it"]}
    scenarios = scenarios_for(read_tools([{"name": "say", "parameters": parameters}]))
    arguments = [scenario.message["tool_calls"][0]["arguments"] for scenario in scenarios]
    assert arguments[0] == {"it": plain}
    assert not any(argument_problems(parameters, each) for each in arguments)


def test_a_config_under_another_name_gives_its_own_template(tmp_path):
    (tmp_path / "chat_template.jinja").write_text(TEMPLATE)
    (tmp_path / "new.json").write_text(json.dumps({"chat_template": TEMPLATE.replace("<do ", "<use ")}))
    assert wb.model(tmp_path / "new.json").format.calls[0].call == ("<use $NAME>$ARGUMENTS</do>",)


def test_a_template_that_always_fails_says_why(tmp_path):
    (tmp_path / "sad.jinja").write_text("{{ raise_exception('A system message must come first') }}")
    with pytest.raises(InputError, match="A system message must come first"):
        wb.model(tmp_path / "sad.jinja")


def test_runs_that_differ_only_in_a_finish_reason_do_not_replace_each_other(tmp_path):
    cut = fixture_of(glm_call("hi").removesuffix("</tool_call>"))
    run = LiveEngine(saying(call())).run([cut], ["token"], jobs=1)

    def ending_in(reason):
        [case] = run.cases
        traces = {}
        for strategy, trace in case.traces.items():
            last = Step(trace.steps[-1].fed, (Delta(finish_reason=reason),), 0.0)
            traces[strategy] = replace(trace, steps=(*trace.steps, last))
        return replace(run, cases=(replace(case, traces=traces),))

    saved = [save_run(ending_in(reason), tmp_path) for reason in ("length", "tool_calls")]
    assert [load_run(run.path).cases[0].harm for run in saved] == ["cut-call", "wrong-call"]


@pytest.mark.parametrize(
    "request_body",
    [
        {"contents": [{"parts": [{"text": "Go."}]}], "tools": [{"functionDeclarations": [WRITE["function"]]}]},
        REQUEST | {"tools": [{"type": "function", "function": WRITE["function"] | {"description": None}}]},
    ],
)
def test_the_tools_of_any_request_reach_the_engine_and_the_saved_fixture(request_body, tmp_path):
    case = LiveEngine(saying(call())).replay("Hm.</think>" + glm_call("hi"), model=GLM, request=request_body)
    wb.save_fixture(case, "mine", tmp_path)
    for fixture in (case.fixture, *wb.load_fixtures(tmp_path)):
        [tool] = body_for(fixture.request, "chat")["tools"]
        assert tool["function"].keys() == {"name", "parameters"}
        assert tool["function"]["parameters"]["required"] == ["text"]
