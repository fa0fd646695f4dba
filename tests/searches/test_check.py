"""`check`, on a coding agent's tools."""

import json
from dataclasses import replace

import pytest
from helpers import GLM, glm_call, workbench, write_lines
from helpers import WRITE as WRITE_TOOL

import workbench as wb
from workbench.corpus.own_tools import read_tools, scenarios_for
from workbench.errors import InputError

QWEN, GEMMA = "Qwen/Qwen3.8-27B", "google/gemma-4-31B-it"
STRING = {"type": "string"}
SGLANGS_OWN = {"tool_parser": "glm47", "reasoning_parser": "glm45"}  # which spares the search for others
NASTY = "<img src=x onerror=document.title=1>"


def tool(name, required=None, **properties):
    parameters = {"type": "object", "properties": properties, "required": [*properties][:required]}
    return {"type": "function", "function": {"name": name, "description": "Do it.", "parameters": parameters}}


def request_for(*tools):
    return {"model": "served-name", "messages": [{"role": "user", "content": "Go."}], "tools": list(tools)}


AGENT = request_for(
    tool("edit", 2, oldString=STRING, newString=STRING, replaceAll={"type": "boolean"}),
    tool("read", 1, path={"type": "string", "pattern": "^/[a-z]+$"}, offset={"type": "integer", "minimum": 0}),
    tool("plan", todos={"type": "array", "items": {"type": "object", "properties": {"text": STRING}}}),
)


@pytest.fixture(scope="module")
def engines():
    with wb.engine("sglang", **SGLANGS_OWN) as sglang, wb.engine("vllm") as vllm, wb.engine("ollama") as ollama:
        yield {live.name: live for live in (sglang, vllm, ollama)}


@pytest.fixture(scope="module")
def checked(engines, tmp_path_factory):
    return wb.check(GLM, list(engines.values()), request=AGENT, out=tmp_path_factory.mktemp("pages"))


def of(check, engine):
    [found] = [it for it in check.to_json()["engines"] if it["build"].startswith(engine)]
    return found


def named(entry):
    return {(risk["tool"], risk["argument"], risk["harm"], json.dumps(risk["example"])) for risk in entry["risks"]}


def test_each_argument_that_a_known_bug_damages_is_named_and_no_other(checked):
    strings = ("oldString", "newString")
    assert named(of(checked, "sglang")) == {
        *(("edit", key, "wrong-call", '"\\"hello\\""') for key in strings),
        ("edit", "oldString", "wrong-call", '"if a <"'),  # which takes in the next argument
        ("edit", "newString", "lost-call", '"if a <"'),
    }
    assert of(checked, "vllm")["risks"] == []
    ollama = named(of(checked, "ollama"))
    assert {
        ("read", "offset", "wrong-call", "9007199254740993"),
        ("edit", "newString", "wrong-call", '"null"'),
    } < ollama
    assert {("edit", key, "wrong-call", '"build/\\n"') for key in strings} < ollama
    assert not {"path", "replaceAll"} & {argument for _, argument, _, _ in ollama}


def test_each_example_does_its_harm_under_the_users_own_request(checked, engines):
    replayed = 0
    for entry in checked.to_json()["engines"]:
        for risk in entry["risks"]:
            case = engines[entry["build"]].replay(risk["raw"], model=GLM, request=AGENT)
            [call] = case.fixture.expected.tool_calls
            assert (case.harm, json.loads(call.arguments)[risk["argument"]]) == (risk["harm"], risk["example"])
            replayed += 1
    assert replayed > 15


def test_the_safest_engine_leads_with_the_command_that_fit_gives(checked):
    lines = repr(checked).split("\n")
    assert len(lines) <= 10 and lines[0].startswith(f"Serve {GLM} with vllm-")
    assert (
        lines[1].strip()
        == f"vllm serve {GLM} --enable-auto-tool-choice --tool-call-parser glm47 --reasoning-parser glm47"
    )
    assert [it["harms_calls"] for it in checked.to_json()["engines"]] == [False, True, True]
    assert checked.harms_calls and checked.is_complete
    assert len(checked.frame.query("engine.str.startswith('sglang')")) == 4


def ways(entry, words):
    [fault] = [it for it in entry["faults"] if words in it["message"]]
    return {way["kind"]: way["advice"] for way in fault["ways_out"]}


def test_a_way_out_is_given_only_where_it_works(checked):
    quoted, angle = (ways(of(checked, "sglang"), words) for words in ("text in quotes", "lost for text that ends in <"))
    assert (quoted["request"], angle["request"]) == ("Stream the response.", "Do not stream the response.")
    assert "made parser" in quoted and "list of lines" in quoted["schema"]
    ollama = of(checked, "ollama")
    assert ways(ollama, "ends in a newline").keys() == {"schema"}  # in every mode, and in the newer build too
    assert ways(ollama, "one token many times") == {}
    assert ways(of(checked, "vllm"), "grammar").keys() == {"made parser"}  # a looser grammar damages these instead


def test_what_was_not_tested_is_said(checked):
    gaps = " ".join(of(checked, "ollama")["not_tested"])
    assert all(words in gaps for words in ("No weights", "real output", "llamacpp", "Any endpoint but chat"))


@pytest.mark.parametrize(("width", "height"), [(1280, 720), (390, 844)])
def test_the_page_answers_on_its_first_screen(checked, browser, width, height):
    page = browser.new_page(viewport={"width": width, "height": height})
    page.goto(checked.page.as_uri())
    for words in ("vllm serve", "It damages 2 arguments"):
        assert page.get_by_text(words).first.bounding_box()["y"] < height
    page.evaluate("document.querySelectorAll('details').forEach(it => it.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.get_by_text('"if a <"').first.is_visible()


def test_the_same_answer_keeps_its_page_and_another_gets_a_new_one(checked):
    fewer = replace(checked, checks=dict(list(checked.checks.items())[:1]))
    folder = checked.page.parent
    assert [it.saved_in(folder).page.name for it in (checked, fewer)] == ["check-glm-4.7.html", "check-glm-4.7.2.html"]


def test_a_name_or_a_type_that_breaks_every_call_is_found_with_its_mend(engines):
    ollama = next(live for name, live in engines.items() if name.startswith("ollama"))
    tools = [tool("get", **{"issue-key": {"enum": ["a"]}, "n": {"enum": ["b"]}}), tool(NASTY)]
    found = wb.check(GEMMA, ollama, tools=tools, out=None)
    [entry] = found.to_json()["engines"]
    assert ("get", "issue-key", "lost-call", '"a"') in named(entry)
    assert "n" not in {risk["argument"] for risk in entry["risks"]}
    assert "letters, digits and underscores" in entry["risks"][0]["ways_out"][0]["advice"]
    assert any("get: not even its plainest call" in gap for gap in entry["not_tested"])
    assert NASTY not in found._repr_html_()


def test_a_bug_that_the_users_tools_cannot_meet_fails_no_gate():
    referring = tool("scale", by={"$ref": "#/$defs/factor"})
    referring["function"]["parameters"]["$defs"] = {"factor": {"type": "number"}}
    with wb.engine("vllm", tool_parser="qwen3_coder", reasoning_parser="qwen3") as vllm:
        plain = wb.check(QWEN, vllm, tools=[tool("scale", by={"type": "number"})], out=None)
        harmed = wb.check(QWEN, vllm, tools=[referring], out=None)
    assert (plain.harms_calls, harmed.harms_calls) == (False, True)
    [risk] = of(harmed, "vllm")["risks"]
    assert (risk["argument"], risk["example"]) == ("by", 2.5)
    assert 'Declare the argument with a plain "type": "number".' in [way["advice"] for way in risk["ways_out"]]


def test_the_command_runs_the_notebook_on_a_request_and_a_log(tmp_path):
    lines = [{"output": f"Go.</think>{glm_call(text)}"} for text in ("fine", "  indented")]
    write_lines(tmp_path / "log.jsonl", *lines)
    write_lines(tmp_path / "request.json", request_for(WRITE_TOOL))
    given = [
        "--request",
        "request.json",
        "--outputs",
        "log.jsonl",
        "--engine",
        "vllm@0.30.0",
        "--tool-parser",
        "glm47",
        "--reasoning-parser",
        "glm47",
    ]
    done = workbench("check", GLM, *given, "--json", cwd=tmp_path)
    answer = json.loads(done.stdout)
    assert (done.returncode, answer["page"], answer["engines"][0]["engine"]) == (
        1,
        "reports/check-glm-4.7.html",
        "vllm@0.30.0",
    )
    assert "Checking zai-org/GLM-4.7 on vllm-0.30.0" in done.stderr
    assert "100.0% intact" in (tmp_path / answer["page"]).read_text()
    faults = answer["engines"][0]["faults"]
    assert "Upgrade to vllm 0.36.0." in {way["advice"] for fault in faults for way in fault["ways_out"]}


def test_the_command_says_what_is_wrong_with_its_input(tmp_path):
    done = workbench("check", GLM, "--request", "missing.json", cwd=tmp_path)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1) and "missing.json" in done.stderr
    with pytest.raises(InputError, match="No engine"):
        wb.check(GLM, [])


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"type": "string", "minLength": 9}, '"hellllo"'),
        ({"type": "string", "pattern": "^[0-9.]+$"}, "3.10"),
        ({"type": ["boolean", "integer"]}, True),
        ({"anyOf": [STRING, {"type": "integer"}]}, 3),
        ({"enum": ["low", "2", "high"]}, "2"),
        ({"enum": ["auto", "none", "null"]}, "null"),
        ({"anyOf": [{"const": "auto"}, STRING]}, "if a <"),
        ({"anyOf": [STRING, {"type": "null"}]}, None),
        ({"oneOf": [{"properties": {key: STRING}, "additionalProperties": False} for key in "ab"]}, {"a": "null"}),
        ({"type": "object"}, {"key": "null"}),
        ({"properties": {"id": {"type": "string", "pattern": "^a$"}, "text": STRING}}, {"id": "a", "text": "if a <"}),
    ],
)
def test_a_trigger_goes_wherever_the_schema_has_room(schema, value):
    values = [call.arguments["it"] for call in scenarios_for(read_tools([tool("say", it=schema)]))]
    assert json.dumps(value) in map(json.dumps, values)


def test_run_shows_the_known_bugs_of_the_users_tools(engines):
    sglang = next(iter(engines.values()))
    harms = {
        case.fixture_id.partition("--")[2]: case.harm
        for case in wb.run(sglang, model=GLM, tools=AGENT, out=None, jobs=1).all_cases
    }
    harmed = {name: harm for name, harm in harms.items() if harm and "." not in name}
    assert harmed == {"edit-quoted": "wrong-call", "edit-angle": "wrong-call"}
    assert harms["edit-angle.1.2"] == "lost-call"  # with no flag after the strings


def test_a_grammar_that_wants_required_arguments_first_hides_no_bug():
    noting = tool("note", title=STRING, text=STRING)
    noting["function"]["parameters"]["required"] = ["text"]
    [entry] = wb.check(GLM, "llamacpp", tools=[noting], out=None).to_json()["engines"]
    assert {("note", key, "wrong-call", '"build/\\n"') for key in ("title", "text")} < named(entry)
    assert None in {risk["argument"] for risk in entry["blocked"]}  # the schema's own order


def test_a_parser_that_the_user_names_is_no_guess():
    found = wb.check(GLM, "sglang", tools=[WRITE_TOOL], out=None, tool_parser="glm47", reasoning_parser="qwen3")
    assert found.harms_calls and ("write", "text", "wrong-call", '"\\"hello\\""') in named(of(found, "sglang"))


def test_a_tool_that_was_not_tried_is_no_pass(tmp_path):
    tools = [tool("ping"), tool("edit", text={"type": "string", "minLength": 3, "maxLength": 2})]
    answer = {"role": "assistant", "tool_calls": [{"function": {"name": "ping", "arguments": "{}"}}]}
    write_lines(tmp_path / "data.jsonl", {"messages": [*AGENT["messages"], answer], "tools": tools[:1]})
    given = ["--request", "-", "--conversations", "data.jsonl", "--engine", "reference"]
    done = workbench("check", GLM, *given, cwd=tmp_path, input=json.dumps(request_for(*tools)))
    assert done.returncode == 3 and "no valid call could be written for them: edit" in done.stdout
    assert "Your dataset on reference" in done.stdout


def test_an_engine_that_refuses_a_tool_is_not_the_safest(engines):
    ollama = next(live for name, live in engines.items() if name.startswith("ollama"))
    found = wb.check("Qwen/Qwen3-0.6B", [ollama, "reference"], tools=[tool("any", value=True)], out=None)
    assert [it["harms_calls"] for it in found.to_json()["engines"]] == [False, True]
    assert "It refuses any" in repr(found)


def test_a_schema_that_refers_to_itself_gets_small_calls():
    tree = tool("tree", 0, text=STRING, **{f"k{at}": {"$ref": "#"} for at in range(8)})
    nested = tool("nest", it={"type": ["array", "integer"], "minItems": 1.0, "items": {"$ref": "#/properties/it"}})
    calls = scenarios_for([tree, nested])
    assert {call.function["name"] for call in calls} == {"tree", "nest"}
    assert max(len(json.dumps(call.arguments)) for call in calls) < 3000
