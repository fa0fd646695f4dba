"""`prompt`: what it finds in an engine that is wrong on purpose, and that it accuses no engine that is not."""

import copy
import gzip
import itertools
import json
import re

import pytest
from helpers import workbench
from hypothesis import given, settings
from hypothesis import strategies as st

import workbench as wb
from workbench.engines.base import Build, Engine, Settings
from workbench.errors import InputError, Refused
from workbench.formats.models import model_named
from workbench.models.official import official_prompt
from workbench.models.templates import find_template
from workbench.prompts import experiments
from workbench.prompts.sample import sample_request
from workbench.prompts.side_by_side import compare_prompt
from workbench.runs.store import traces_path
from workbench.views.prompts import Prompts, blocks_of, prompt_section, terminal_lines
from workbench.wire.protocols import PATHS
from workbench.wire.request import read_request
from workbench.wire.translate import body_for

GLM, QWEN = model_named("zai-org/GLM-4.7"), model_named("Qwen/Qwen3-0.6B")
SCHEMA = "$.tools[0].function.parameters"
BOOKING = "$.messages[2].tool_calls[0].function.arguments.booking"


class Tampering(Engine):
    """The official template, with `before` changing the request and `after` the prompt."""

    name = "tampering"

    def __init__(self, before=lambda body: None, after=lambda text: text):
        super().__init__(Settings())
        self.before, self.after = before, after

    def build(self):
        return Build("1")

    def replay(self, script, strategies):
        raise NotImplementedError

    def prompt(self, model, request):
        body = copy.deepcopy(body_for(request, "chat"))
        self.before(body)
        return self.after(official_prompt(model, find_template(model), read_request(body)))


def sample(model=GLM):
    return copy.deepcopy(sample_request(model).body)


def found(engine, body=None, model=GLM):
    check = compare_prompt(engine, model, read_request(body or sample(model))).check
    assert check.unchecked is None
    return [(each.kind.removeprefix("prompt-"), each.path) for each in check.findings]


def objects(value):
    if isinstance(value, dict):
        yield value
    if isinstance(value, dict | list):
        for item in list(value.values() if isinstance(value, dict) else value):
            yield from objects(item)


def without(*keys):
    def drop(body):
        for holder in objects(body):
            for key in keys:
                holder.pop(key, None)

    return Tampering(drop)


def sort_keys(body):
    body["tools"] = json.loads(json.dumps(body["tools"], sort_keys=True))


def test_a_faithful_engine_is_identical():
    assert compare_prompt(Tampering(), GLM, sample_request(GLM)).check.identical


def test_dropped_keywords_are_found_each_at_its_place_and_a_whole_object_once():
    assert found(without("minimum", "const", "$ref", "$defs", "enum")) == [
        ("dropped", f"{SCHEMA}.properties.seats.minimum"),
        ("dropped", f"{SCHEMA}.properties.deck.enum"),
        ("dropped", f"{SCHEMA}.properties.currency.const"),
        ("dropped", f"{SCHEMA}.properties.stop.$ref"),
        ("dropped", f"{SCHEMA}.$defs"),
    ]


def test_of_two_equal_keywords_only_the_dropped_one_is_named():
    body = sample()
    properties = body["tools"][0]["function"]["parameters"]["properties"]
    properties["booking"]["minimum"] = 1
    engine = Tampering(lambda body: body["tools"][0]["function"]["parameters"]["properties"]["seats"].pop("minimum", 0))
    assert found(engine, body) == [("dropped", f"{SCHEMA}.properties.seats.minimum")]


def test_a_type_that_the_engine_writes_by_itself_is_not_dropped():
    def always_an_object(body):
        without("$defs").before(body)
        body["tools"][0]["function"]["parameters"]["type"] = "object"

    assert found(Tampering(always_an_object)) == [("dropped", f"{SCHEMA}.$defs")]


def test_a_zero_that_is_taken_for_absent_is_dropped():
    body = sample()
    body["tools"][0]["function"]["parameters"]["properties"]["seats"]["minimum"] = 0
    engine = Tampering(after=lambda text: text.replace('"minimum": 0, ', ""))
    assert found(engine, body) == [("dropped", f"{SCHEMA}.properties.seats.minimum")]


def test_a_rounded_integer_is_changed_and_both_spellings_are_given():
    engine = Tampering(after=lambda text: text.replace("67890<", "67000<"))
    prompt = compare_prompt(engine, GLM, sample_request(GLM))
    [finding] = prompt.check.findings
    assert (finding.kind, finding.path) == ("prompt-changed", BOOKING)
    assert re.findall(r"\d{20}", finding.message) == ["12345678901234567000", "12345678901234567890"]
    assert prompt.text[slice(*finding.engine_spans[0])] == "12345678901234567000"


def test_an_engine_that_shuffles_keys_each_time_hides_nothing():
    orders = itertools.cycle([True, False, False])

    def shuffle(body):
        without("minimum").before(body)
        if next(orders):
            sort_keys(body)

    engine = Tampering(shuffle, lambda text: text.replace("67890<", "67000<"))
    assert found(engine) == [("dropped", f"{SCHEMA}.properties.seats.minimum"), ("changed", BOOKING)]


def test_space_that_a_tools_result_loses_is_a_change_and_space_around_prose_is_not():
    def trim(body):
        for message in body["messages"]:
            message["content"] = message["content"].strip()

    body = sample()
    body["messages"][1]["content"] = "  A question. "
    body["messages"][3]["content"] = "    return 1\n"
    assert found(Tampering(trim), body) == [("changed", "$.messages[3].content")]


def test_reasoning_is_dropped_only_where_the_template_would_write_it():
    engine, body = without("reasoning_content"), sample()
    assert found(engine, body) == [("dropped", "$.messages[2].reasoning_content")]
    body["messages"].append({"role": "user", "content": "And back?"})  # GLM's template clears it now
    assert found(Tampering(engine.before, lambda text: text + " "), body) == []


def test_a_field_that_arrives_by_way_of_its_twin_is_not_dropped():
    body = sample()
    body["messages"][2]["reasoning"] = body["messages"][2]["reasoning_content"]
    assert found(Tampering(without("reasoning_content").before, lambda text: text + " "), body) == []


@pytest.mark.parametrize(
    ("api", "path"),
    [
        ("messages", "$.tools[0].input_schema.properties.seats.minimum"),
        ("responses", "$.tools[0].parameters.properties.seats.minimum"),
        ("ollama", f"{SCHEMA}.properties.seats.minimum"),
    ],
)
def test_a_path_points_into_the_request_as_it_was_sent(api, path):
    request = read_request(body_for(sample_request(GLM), api), path=PATHS[api])
    assert [each.path for each in compare_prompt(without("minimum"), GLM, request).check.findings] == [path]


TEXTS = st.text(st.sampled_from('ab1 <>&"\\\né漢{}'), max_size=8)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXTS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXTS, inner, max_size=2),
    max_leaves=4,
)


@settings(max_examples=40)
@given(VALUES, VALUES, TEXTS, st.sampled_from([GLM, QWEN]))
def test_key_order_spacing_escapes_and_added_words_accuse_nobody(default, argument, text, model):
    def respell(prompt):
        lines = prompt.split("\n")
        for number, line in enumerate(lines):
            if line.startswith(('{"function"', '{"name": "change')):
                lines[number] = json.dumps(json.loads(line), separators=(",", ":")).replace("<", "\\u003c")
        return "Today is a Monday.\n" + "\n".join(lines)

    body = sample(model)
    body["tools"][0]["function"]["parameters"]["properties"]["stop"] |= {"default": default, "description": text}
    body["messages"][2]["tool_calls"][0]["function"]["arguments"] = json.dumps({"stop": argument})
    body["messages"][3]["content"] = text
    assert found(Tampering(sort_keys, respell), body, model) == []


def test_a_refusal_has_the_engines_words_and_the_part_that_causes_it():
    def refuse(body):
        if any("pattern" in holder for holder in objects(body)):
            raise Refused("Patterns are not for me")

    [finding] = compare_prompt(Tampering(refuse), GLM, sample_request(GLM)).check.findings
    assert (finding.kind, finding.path) == ("prompt-refused", f"{SCHEMA}.properties.route.pattern")
    assert "Patterns are not for me" in finding.message


def test_an_inquiry_that_runs_out_of_experiments_says_so(monkeypatch):
    monkeypatch.setattr(experiments, "MOST_EXPERIMENTS", 3)
    assert "did not cover" in compare_prompt(without("const"), GLM, sample_request(GLM)).check.unchecked


def test_without_a_template_the_prompt_is_still_held_against_the_request():
    class Plain(Tampering):
        def prompt(self, model, request):
            return "Hello."

    model = model_named("deepseek-ai/DeepSeek-V3.2")
    prompt = compare_prompt(Plain(), model, sample_request(model))
    assert [found.path for found in prompt.check.findings] == ["$.tools", "$.messages"]
    assert "No chat template" in prompt.check.unchecked


def test_the_view_folds_harmless_lines_marks_findings_and_keeps_text_as_text():
    body = sample()
    body["messages"][1]["content"] = "<script>alert(1)</script>\x1b[2J"
    prompt = compare_prompt(
        Tampering(sort_keys, lambda text: text.replace("67890<", "67000<")), GLM, read_request(body)
    )
    assert [block.relation for block in blocks_of(prompt, GLM)] == ["same", "harmless", "same", "different", "same"]
    prompts = Prompts(GLM, {"mine": prompt}, {"mine": "mine-1"})
    html = prompts._repr_html_()
    assert '<mark class="wrong">12345678901234567000</mark>' in html
    assert "<script>" not in html and "\x1b" not in html + "".join(terminal_lines(prompts))
    assert prompts.findings[["engine", "path"]].values.tolist() == [["mine", BOOKING]]


def test_mistaken_calls_get_a_message(tmp_path):
    (tmp_path / "response.json").write_text('{"choices": []}')
    for request, message in [(tmp_path / "response.json", "not a request"), ({"messages": []}, "Give --model")]:
        with pytest.raises(InputError, match=message):
            wb.prompt(request, "ollama")


@pytest.fixture(scope="module")
def ollama():
    with wb.engine("ollama") as live:
        yield live


def test_ollamas_dropped_keywords_and_rounded_integer_are_found(ollama):
    rows = wb.prompt(sample(), ollama).to_json()["findings"]
    dropped = {row["path"].rpartition(".")[2] for row in rows if row["kind"] == "prompt-dropped"}
    assert dropped == {"minimum", "default", "pattern", "const", "$ref", "reasoning_content"}
    [changed] = [row for row in rows if row["kind"] == "prompt-changed"]
    assert changed["path"] == BOOKING and "12345678901234567000" in changed["message"]


def test_ollama_is_not_accused_of_a_request_that_it_renders_whole(ollama):
    body = sample()
    schema = body["tools"][0]["function"]["parameters"]
    schema["properties"] = {"deck": {"description": "Upper <or> lower, é.", "enum": ["a"], "type": "string"}}
    body["messages"][2]["reasoning"] = body["messages"][2].pop("reasoning_content")
    body["messages"][2]["tool_calls"][0]["function"]["arguments"] = '{"deck":"a","seats":3}'
    [prompt] = wb.prompt(body, ollama).by_engine.values()
    assert prompt.text != prompt.official
    assert (prompt.check.findings, prompt.check.unchecked) == ((), None)


def test_a_saved_run_shows_its_findings_with_no_engine_and_holds_no_template(ollama, tmp_path):
    saved = wb.save_fixture(ollama.replay("glm/glm47--one-call"), "mine", tmp_path / "fixtures")
    run = wb.run(ollama, saved.path, out=tmp_path / "runs", jobs=1)
    assert "seats.minimum" in prompt_section(wb.load_runs(run.path)).body.replace("<wbr>", "")
    words = "You may call one or more functions"
    assert words in find_template(GLM).text
    assert words.encode() not in run.path.read_bytes() + gzip.decompress(traces_path(run.path).read_bytes())


def test_the_command_prints_json_with_each_engine_as_it_was_named(tmp_path):
    body = sample()
    body["messages"][2]["tool_calls"][0]["function"]["arguments"] = '{"booking": 7}'
    (tmp_path / "request.json").write_text(json.dumps(body))
    done = workbench("prompt", "--request", "request.json", "--engine", "llamacpp", "--json", cwd=tmp_path)
    document = json.loads(done.stdout)
    assert (done.returncode, document["prompts"], document["findings"]) == (0, {"llamacpp": document["official"]}, [])
    assert "My aunt is coming too.<|assistant|>" in document["official"]


def test_hundreds_of_dropped_keywords_take_few_experiments(monkeypatch):
    monkeypatch.setattr("workbench.prompts.losses._MOST_MARKED", 5)
    monkeypatch.setattr(experiments, "MOST_EXPERIMENTS", 30)
    body = sample()
    properties = {f"p{number}": {"type": "integer", "minimum": number, "readOnly": True} for number in range(150)}
    body["tools"][0]["function"]["parameters"] = {"type": "object", "properties": properties}
    assert len(found(without("minimum", "readOnly"), body)) == 300


def test_a_request_of_an_api_that_no_engine_has_is_refused():
    gemini = {"contents": [{"role": "user", "parts": [{"text": "Hi"}]}], "tools": [{"functionDeclarations": []}]}
    with pytest.raises(wb.WorkbenchError, match="no engine has the gemini API"):
        wb.prompt(gemini, "ollama", model="zai-org/GLM-4.7")
