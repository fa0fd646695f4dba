"""The finder of calls in text, as the doctor, the loop and the reader use it."""

import pytest
from captures import OBAN, alarms, call, request, whole

from workbench.corpus.fixture_files import load_fixtures
from workbench.diagnosis.doctor import doctor
from workbench.formats import finder
from workbench.formats.finder import find_call
from workbench.formats.models import model_named
from workbench.formats.read import read
from workbench.loop import run_loop

MODELS = ["gpt-4o", "Qwen/Qwen3-8B", "zai-org/GLM-4.7", "openai/gpt-oss-20b", "deepseek-ai/DeepSeek-V3.1", "other"]
BARE = f'{{"name": "tides", "arguments": {OBAN}}}'
HERMES = f"<tool_call>\n{BARE}\n</tool_call>"
GLM = "<tool_call>tides<arg_key>harbour</arg_key><arg_value>Oban</arg_value></tool_call>"
SOUND_ANSWERS = [
    "analysisDate is the column.",
    'If you see "assistantfinal" in the text, the special tokens were removed.',
    "call:back{retries:3} is the syntax of that language.",
    'You can call it like this:\n\n```python\ntides(harbour="Oban")\n```',
    "tides(harbour) returns a list of times.",
    "tides {\n  color: blue;\n}",
    "[Point(x=1, y=2), Point(x=3, y=4)]",
    '{"name": "build", "parameters": {"os": "linux"}}',
    '{"name": "tides", "parameters": {"type": "object", "properties": {}}}',
    '{"tides": {"enabled": true}}',
    "Usage: cargo run [OPTIONS] [ARGS]",
    '<parameter name="browser" value="firefox"/>',
    '<function name="area">\n  <param name="r">radius</param>\n</function>',
    '<sequence>\n<invoke name="Bill" operation="bill"></invoke>\n</sequence>',
    "<role>admin</role>",
    "<s>old price</s>",
    "<tides>\n  <high>06:10</high>\n</tides>",
    '<template><think><set name="topic">tea</set></think>Tea it is.</template>',
    "Qwen wraps each call in <tool_call> and </tool_call>",
    "<tool_call> is the tag that opens a call.",
    "- <tool_call>: opens a call\n- </tool_call>: closes it",
    f"A call looks like this:\n\n```\n{HERMES}\n```",
    f"A call looks like this:\n\n{HERMES}\n\nThe server parses it.",
    f"GLM writes {GLM} when it wants the times.",
    f"For example:\n\n    {GLM}\n\nNote the missing newlines.",
    f"Llama would answer {BARE} and then stop.",
    'text = text.split("</think>")[-1]',
    "<think> opens the reasoning, and </think> closes it.",
    "思考内容在<think>和</think>之间。",
    "Remove the <think>...</think> block first.",
    "The stop token is <|im_end|>",
    "A prompt:\n\n<|im_start|>user\nBe brief.<|im_end|>\n\nThe model goes on from there.",
    "A call goes to the commentary channel, with to=functions.tides in its header.",
    "Kimi's ids look like functions.tides:0 and count upward.",
]


@pytest.mark.parametrize("content", SOUND_ANSWERS, ids=range(len(SOUND_ANSWERS)))
def test_an_answer_about_code_or_formats_raises_no_alarm(content):
    for model in MODELS:
        for tools in ({}, {"tools": []}):
            assert alarms(request(model=model, **tools), whole(content=content)) == set()
    answer = run_loop(lambda body: whole(content=content), request(model="gpt-4o"), {"tides": print})
    assert (answer.content, len(answer.messages)) == (content, 2)


@pytest.mark.parametrize(
    "content",
    [
        f"I will look it up.\n{HERMES}",
        f"Looking it up {GLM}",
        f"{HERMES}\nOne moment.",
        f"```json\n{BARE}\n{BARE}\n```",
        f"Sure. {BARE}",
        'tides(harbour="Oban")',
        f"functions.tides:0{OBAN}",
        "analysisEasy.assistantfinalAt six.",
        "<think>\nEasy.\n</think>\n\nAt six.",
        "Easy</think>At six.",
        "At six.<|im_end|>",
        "<think>用户想知道潮汐</think>六点。",
        "The user asks.</think>六点。",
        '{"name": "tides", "arguments": {"port": "Oban"}}',
        '{"name": "tides", "arguments": {"harbour": "Oban", "days": [' + '{"n": 1}, ' * 80 + "1]}}",
        f"I will call {BARE}",
        f"```json\n{BARE}\n```",
        "```tool_code\nprint(default_api.tides(harbour='Oban'))\n```",
        f"functions.tides({OBAN})",
        f"to=functions.tides\n{OBAN}",
        f"[Calling tool: tides({OBAN})]",
        "<tides>\n<harbour>Oban</harbour>\n</tides>",
        f"<tides>{OBAN}</tides>",
        f'<tool name="tides">{OBAN}</tool>',
        f"&lt;tool_call&gt;{BARE}&lt;/tool_call&gt;",
    ],
    ids=range(25),
)
def test_a_call_that_is_made_or_a_marker_that_is_left_is_an_error(content):
    assert [bool(doctor(request(model=model), whole(content=content)).errors) for model in MODELS] == [True] * 6


def test_a_sound_call_that_the_models_own_parser_left_amid_text_is_the_providers():
    diagnosis = doctor(request(model="zai-org/GLM-4.7"), whole(content=f"I will look.{GLM}One moment."))
    assert diagnosis.layer == "provider"


def test_nested_values_are_not_read_once_for_each_level(monkeypatch):
    read_at, characters = finder._read_at, []

    def counting(cursor, *place):
        found = read_at(cursor, *place)
        characters.append(cursor.at)
        return found

    def work(depth):
        characters.clear()
        find_call("tides arguments " + '{"a": [' * depth + "1, " * 500, {"tides": {}}, None)
        return sum(characters)

    monkeypatch.setattr(finder, "_read_at", counting)
    assert 0 < work(45) < 2 * work(5)


@pytest.mark.parametrize("content", [f"```\n{HERMES}\n```", f"Calling tides({OBAN})"], ids=["code", "sentence"])
def test_a_call_at_the_end_that_may_only_be_shown_is_in_doubt(content):
    diagnosis = doctor(request(model="qwen2.5"), whole(content=content))
    assert [finding.severity for finding in diagnosis.findings] == ["note"]
    assert diagnosis.layer == "unknown"


def test_a_call_that_may_be_an_example_is_in_doubt_for_the_doctor_and_the_reader():
    content, model = f"Like so:\n{BARE}\nThat is all.", model_named("qwen2.5")
    diagnosis = doctor(request(model="qwen2.5"), whole(content=content))
    assert (diagnosis.layer, [found.severity for found in diagnosis.findings]) == ("unknown", ["note"])
    assert read(content, model, request()["tools"], model.prompt).ambiguous


def test_a_plain_call_of_each_known_format_is_found_with_or_without_its_model():
    fixtures = [fixture for fixture in load_fixtures() if fixture.id.endswith("--one-call")]
    assert len(fixtures) > 30
    for fixture in fixtures:
        schemas = {tool["function"]["name"]: tool["function"]["parameters"] for tool in fixture.tools}
        own, anyones = (find_call(fixture.raw, schemas, model) for model in (fixture.model, None))
        assert (own.is_made, own.problem, fixture.model in own.models) == (True, None, True), fixture.id
        assert (anyones.is_made, anyones.name) == (True, fixture.expected.tool_calls[0].name), fixture.id


def test_a_tools_definition_in_a_damaged_request_is_no_call():
    assert find_call('{"name": "tides", "parameters": {"type": "object", curl "properties": {}}}', None, None) is None


@pytest.mark.parametrize("name", ["tides", "moon"])
def test_a_bare_call_beside_a_parsed_one_hides_no_leaked_marker(name):
    asked = request(model="Qwen/Qwen3-8B")
    asked["tools"] = [*asked["tools"], {"type": "function", "function": {"name": "moon", "parameters": {}}}]
    answer = whole(call(OBAN), content=f'Easy.</think>\n{{"name": "{name}", "arguments": {OBAN}}}')
    assert [symptom.code for symptom in doctor(asked, answer).errors] == ["marker-leaked"]
