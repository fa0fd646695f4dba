import json
import subprocess
import sys
import tomllib

import pytest

from workbench.corpus.fixture_files import load_fixtures
from workbench.corpus.record import message_of, to_record
from workbench.corpus.render import render
from workbench.corpus.scenarios import THOUGHT, load_scenarios
from workbench.corpus.tokens import tokenize
from workbench.corpus.validate import validate_fixtures
from workbench.files import bundled
from workbench.formats.models import model_named, models
from workbench.formats.read import read
from workbench.judge.compare import parse_to_json
from workbench.models.templates import find_template

FOLDER = bundled("fixtures")
SCENARIOS = {scenario.name: scenario for scenario in load_scenarios(FOLDER / "scenarios.json")}
PLAN = {entry["repo"]: entry for entry in tomllib.loads((FOLDER / "models.toml").read_text("utf-8"))["models"]}


@pytest.fixture(scope="module")
def ours():
    """The sound generated fixtures, each with its scenario."""
    files = [FOLDER / model_named(repo).family / f"{entry['label']}.jsonl" for repo, entry in PLAN.items()]
    sound = [fixture for fixture in load_fixtures(files) if not fixture.is_malformed]
    return [(fixture, SCENARIOS[fixture.id.partition("--")[2]]) for fixture in sound]


def fits(wanted, got, markers):
    """Equality of JSON values and their types, in which a placeholder stands for any marker."""
    wanted, got = (json.dumps(value, sort_keys=True, ensure_ascii=False) for value in (wanted, got))
    for name in ("$CALL_OPEN", "$CALL_CLOSE", "$THINK_CLOSE"):
        wanted = wanted.replace(name, "§")
    for marker in markers if "§" in wanted else ():
        got = got.replace(marker, "§")
    return wanted == got


def test_every_scenario_is_rendered_or_skipped_with_a_reason(ours, public):
    skipped = json.loads((FOLDER / "skipped.json").read_text("utf-8"))
    planned = [
        f"{model_named(repo).family}/{entry['label']}--{name}"
        for repo, entry in PLAN.items()
        for name, scenario in SCENARIOS.items()
        if (scenario.core or entry.get("main") or entry.get("all_sound")) and not scenario.mistakes
    ]
    assert sorted([*skipped, *(fixture.id for fixture, _ in ours)]) == sorted(planned)
    assert all(skipped.values())
    assert len(ours) >= 400
    assert not public.keys() & set(planned)


def test_every_family_with_a_tokenizer_has_a_main_model_and_one_that_ollama_parses():
    main = [model_named(repo) for repo, entry in PLAN.items() if entry.get("main")]
    assert {model.family for model in main} == {model.family for model in models() if model.revision}
    parsed = {model.family for model in models() if "ollama" in model.engines and model.revision}
    assert {model.family for model in main if "ollama" in model.engines} == parsed


def test_expected_is_the_scenario_and_the_reading(ours):
    for fixture, scenario in ours:
        reading = read(fixture.raw, fixture.model, fixture.tools, fixture.generation_prompt)
        expected, message = to_record(fixture).get("expected"), dict(scenario.message)
        if fixture.model.always_reasons:
            message["reasoning_content"] = message["reasoning_content"] or THOUGHT
        assert reading.problem is None, fixture.id
        assert fixture.tools == scenario.tools
        assert f"x-scenario-{scenario.name}" in fixture.tags
        assert fixture.truncated == bool(scenario.cut)
        if expected is None:
            assert reading.unfinished and not reading.parse.tool_calls, fixture.id
            continue
        assert fits(expected, parse_to_json(reading.parse), ()), fixture.id
        if scenario.cut:
            assert expected["tool_calls"] == message["tool_calls"][:-1]
            for field in ("content", "reasoning_content"):
                assert (message[field] or "").startswith(expected[field] or ""), fixture.id
        else:
            assert fits(message, expected, fixture.markers), fixture.id


def test_raw_output_is_what_the_official_template_writes(ours):
    templates = {repo: find_template(model_named(repo)) for repo in PLAN}
    at_hand = [(fixture, scenario) for fixture, scenario in ours if templates[fixture.model.repo]]
    assert len(at_hand) >= 400
    for fixture, scenario in at_hand:
        message = scenario.message_for(fixture.model)
        rendered = render(message, fixture.tools, fixture.model, earlier_calls=len(scenario.earlier_calls))
        assert rendered.raw.startswith(fixture.raw) and (rendered.raw != fixture.raw) == fixture.truncated, fixture.id
        assert rendered.generation_prompt == fixture.generation_prompt
        assert templates[fixture.model.repo].sha256 == to_record(fixture)["provenance"]["template_sha256"]


def test_the_families_reach_many_parsers():
    assert len({model.family for model in map(model_named, PLAN)}) >= 25
    for engine, least in (("vllm", 35), ("sglang", 30)):
        assert len({model_named(repo).engines.get(engine, {}).get("tool") for repo in PLAN} - {None, ""}) >= least


def test_requests_force_calls_and_hold_a_second_turn(ours):
    requests = {fixture.id: fixture.request for fixture, _ in ours}
    assert requests["glm/glm47--forced-call"].choice == ("named", "read_file")
    assert requests["step35/flash--required-call"].choice == ("required", None)
    _, turn, result = requests["kimi/k26--second-turn-call"].messages
    assert turn.calls[0].id == result.reply_to == "functions.git_status:0"


def test_fixtures_carry_their_tokens(ours):
    for fixture, scenario in ours:
        tokenization = tokenize(fixture)
        assert tokenization.source == ("pieces" if fixture.model.revision else "approximate"), fixture.id
        markers = {token for token in tokenization.tokens if token.kind != "text"}
        assert markers <= set(fixture.model.tokens), fixture.id
        if scenario.name.startswith("split-characters"):
            assert any("\\x" in token.text for token in tokenization.tokens), fixture.id


def test_hunted_fixtures_are_the_templates_output_and_expect_the_reading():
    hunted = load_fixtures(FOLDER.glob("*/hunted.jsonl"))
    listed = (FOLDER.parent / "docs/found.md").read_text("utf-8")
    assert hunted
    for fixture in hunted:
        reading = read(fixture.raw, fixture.model, fixture.tools, fixture.generation_prompt)
        assert reading.problem is None and fits(message_of(fixture.expected), parse_to_json(reading.parse), ())
        assert fixture.model.template_sha256 == to_record(fixture)["provenance"]["template_sha256"]
        if find_template(fixture.model):
            assert render(message_of(fixture.expected), fixture.tools, fixture.model).raw == fixture.raw, fixture.id
        assert tokenize(fixture).source == "pieces" and fixture.id in listed, fixture.id


def test_both_validators_accept_the_corpus():
    assert validate_fixtures().problems == []
    done = subprocess.run([sys.executable, "-m", "canitoolcall", "validate", FOLDER], capture_output=True, text=True)
    assert (done.returncode, "0 issue(s)" in done.stdout + done.stderr) == (0, True), done.stdout


def test_a_template_that_an_engine_wrote_for_a_model_is_recorded_as_a_fallback(recorded):
    for fixture_id, is_stand_in in (("internlm2/7b--one-call", True), ("minimax-m2/m2--one-call", False)):
        case = recorded.case(fixture_id, "llamacpp")
        assert case.setup.template.is_fallback is case.fixture.model.pins_a_stand_in is is_stand_in
