"""The prefix: whether the next prompt starts with the last prompt and the output, and what breaks it."""

import gzip
import json
from dataclasses import replace

import pytest
from helpers import GLM, WRITE, call, fixture_of, glm_call, saying
from invented import template

import workbench as wb
from workbench.corpus.identify import from_files
from workbench.corpus.pasted import pasted_fixture
from workbench.corpus.script import script_for
from workbench.corpus.tokens import tokenize
from workbench.engines.base import Settings
from workbench.engines.custom import CustomEngine
from workbench.engines.server import injection
from workbench.formats.models import Template
from workbench.judge.prefix import NextTurn
from workbench.models.model_files import ModelFiles
from workbench.models.official import official_prompt, own_template
from workbench.runs.changes import change_between
from workbench.runs.making import run_fixtures
from workbench.runs.next_turn import PrefixExperiment
from workbench.runs.replay import replay_case
from workbench.runs.store import save_run, traces_path
from workbench.trace import offsets
from workbench.views.payload import case_view
from workbench.views.terminal import case_to_json
from workbench.wire.request import plain_request, read_request
from workbench.wire.translate import body_for

QWEN = "Qwen/Qwen3-0.6B"
QWEN_CALL = '<tool_call>\n{"name": "write", "arguments": {"text": "milk"}}\n</tool_call>'


def engine_of(*outputs, edit=lambda prompt: prompt):
    class Templated(CustomEngine):
        def prompt(self, model, request):
            return edit(official_prompt(model, own_template(model, None), request))

    return Templated(saying(*outputs), Settings())


def replayed(raw, *outputs, edit=lambda prompt: prompt, **options):
    return replay_case(engine_of(*outputs, edit=edit), fixture_of(raw, **options), thorough=True)


def test_a_right_parse_keeps_the_prefix():
    document = case_to_json(replayed(glm_call("milk"), call("milk")))
    assert (document["prefix"], document["prefix_layer"], document["prefix_byte"]) == ("kept", None, None)


def test_each_layer_is_found_with_its_byte():
    raw = glm_call("é milk")
    parser = replayed(raw, call("é\nmilk"))
    renderer = replayed(raw, call("é milk"), edit=lambda prompt: prompt.replace("write<arg_key>", "write\n<arg_key>"))
    template = replayed(QWEN_CALL, call("milk"), model=QWEN)
    found = [
        (case.prefix_layer, case.setup.prefix.byte, case.setup.prefix.change) for case in (parser, renderer, template)
    ]
    assert found == [
        ("parser", raw.encode().index(b" milk"), 'has "↵" for "·"'),
        ("renderer", len("<tool_call>write"), 'adds "↵"'),
        ("template", -len("hink>\n\n</think>\n\n"), 'drops "<think>↵↵</think>↵↵"'),
    ]
    assert change_between(replayed(raw, call("é milk")), renderer).what.endswith("was kept, now broken")


def test_spaces_before_a_marker_are_not_taken_for_its_loss():
    turn = NextTurn("Hi.<|assistant|>    ", "Hello, you.", "Hi.    <|assistant|>Hello, you.")
    assert "drops" not in turn.prefix("template", fixture_of("Hi.").model, after_user=False).change


def test_a_parser_that_breaks_it_before_the_template_does_is_blamed():
    raw = "<think>\nHm.\n</think>\n\n" + QWEN_CALL.replace(": ", ":")
    assert replayed(raw, {"reasoning": "Hm."}, call("milk"), model=QWEN, thinking=True).prefix_layer == "template"
    assert replayed(raw, {"reasoning": "Hm"}, call("milk"), model=QWEN, thinking=True).prefix_layer == "parser"


def test_a_parser_that_replaces_the_id_that_the_model_wrote_is_blamed():
    text = template("<act>{{ c.id }}<name>{{ n }}<with>{{ a | tojson }}</act>")
    model = from_files(ModelFiles("invented", Template(text, "template file", True)))
    fixture = pasted_fixture('<act>mine<name>write<with>{"text": "milk"}</act>', model, plain_request([WRITE], False))
    assert replay_case(engine_of(call("milk")), fixture, thorough=True).prefix_layer == "parser"


def test_a_notebook_without_scripts_shows_a_broken_prefix():
    steppers = [wb.stepper(replayed(glm_call("milk"), call(text))) for text in ("milk", "silk")]
    assert ["prefix broken" in it.static_text(it.saved_state()) for it in steppers] == [False, True]


def test_reasoning_that_the_template_drops_when_the_user_speaks_is_a_note():
    case = replayed("<think>\nHm.\n</think>\n\nYes.", {"reasoning": "Hm."}, "Yes.", model=QWEN, thinking=True)
    assert (case.prefix, case.setup.prefix.is_fault, "on purpose" in case_view(case)["next_turn"]["message"]) == (
        "broken",
        False,
        True,
    )


@pytest.mark.parametrize(
    ("raw", "outputs", "truncated"),
    [(glm_call("a")[:-14], [], True), (glm_call("a")[11:], [call("a")], False), ("Hi", [ValueError("no")], False)],
)
def test_there_is_none_without_a_next_turn(raw, outputs, truncated):
    assert replayed(raw, *outputs, truncated=truncated).prefix is None


def test_a_live_case_shows_both_prompts_and_a_saved_one_only_its_output(tmp_path):
    question = {"messages": [{"role": "user", "content": "Private words."}], "tools": [WRITE], "think": False}
    fixture = replace(fixture_of(glm_call("milk")), request=read_request(question, protocol="chat"))
    engine = engine_of(call("milk"), edit=lambda prompt: prompt.replace("<arg_value>milk", "<arg_value>Template's"))
    live = case_view(replay_case(engine, fixture, thorough=True))["next_turn"]
    assert ("Private words." in live["shared"], live["was"][:4], live["now"][:10]) == (True, "milk", "Template's")
    path = save_run(run_fixtures([engine], [fixture]), tmp_path).path
    saved = case_view(wb.load_runs(path).all_cases[0])["next_turn"]
    assert (saved["shared"] + saved["was"], saved["now"], saved["state"]) == (fixture.raw, None, "broken")
    assert b"Template's" not in path.read_bytes() + gzip.decompress(traces_path(path).read_bytes())


@pytest.mark.parametrize(
    ("raw", "state"), [(glm_call("milk"), "kept"), (glm_call("milk").replace("write", "write\n"), "broken")]
)
def test_llamacpps_own_count_of_cached_tokens_agrees(raw, state):
    with wb.engine("llamacpp") as live:
        engine, fixture = live.engine, fixture_of(raw)
        case = live.replay(fixture)
        script = script_for(fixture, tokenize(fixture))
        turn = engine._turn(script, "chat", body_for(script.request, "chat"))  # the request with its injected prompt
        experiment = PrefixExperiment.on(
            engine, replace(case, fixture=replace(fixture, request=read_request(turn.body)))
        )
        following = injection.limited(experiment.request_after(case.parses["token"]).body, "chat", 1)
        first, second = (
            engine._host.http.post("/v1/chat/completions", json=body).json() for body in (turn.body, following)
        )
    kept = case.setup.prefix.byte if state == "broken" else len(raw)
    kept_tokens = sum(end <= kept for end in offsets(case.tokens)[1:])
    assert (case.prefix, second["timings"]["cache_n"]) == (state, first["usage"]["prompt_tokens"] + kept_tokens)


@pytest.mark.parametrize("name", ["ollama", "llamacpp"])
def test_a_request_of_a_megabyte_is_replayed_and_shown_whole(name):
    messages = [{"role": "user", "content": "Go."}]
    for turn in range(200):
        made = {"id": f"c{turn}", "type": "function", "function": {"name": "write", "arguments": '{"text": "a"}'}}
        result = {"role": "tool", "tool_call_id": f"c{turn}", "content": " ".join(map(str, range(turn, turn + 1200)))}
        messages += [{"role": "assistant", "content": "", "tool_calls": [made]}, result]
    body = {"model": GLM, "messages": messages, "tools": [WRITE], "reasoning_effort": "none"}
    assert len(json.dumps(body)) > 1_000_000
    with wb.engine(name) as live:
        case = live.replay(glm_call("milk"), request=body)
        assert (case.verdict, case.prefix, case.setup.abridged) == ("pass", "kept", True)
        assert all(message["content"] in case.next_turn.prompt for message in messages)
        messages[3]["tool_calls"][0]["function"]["arguments"] = "{"  # in a turn that the scripted model never reads
        assert live.replay(glm_call("milk"), request=body).verdict == "refused"
