"""What users bring: their request, their model's name, their fine-tune and their options."""

import json

import pytest
from helpers import GLM, WRITE, call, glm_call, saying, workbench

import workbench as wb
from workbench.corpus.identify import identify
from workbench.errors import InputError
from workbench.formats.models import find_model, model_named, models
from workbench.models.templates import find_template
from workbench.wire.request import read_request

QUESTION = [{"role": "user", "content": "Write hi."}]
REQUEST = {"model": GLM, "messages": QUESTION, "tools": [WRITE], "think": False}
HERMES = "Qwen/Qwen3-4B-Instruct-2507"


def hub_with(tmp_path, repo, template_of):
    (tmp_path / repo).mkdir(parents=True)
    text = "{# tuned #}" + find_template(model_named(template_of)).text
    (tmp_path / repo / "chat_template.jinja").write_text(text, "utf-8")
    return tmp_path


@pytest.mark.parametrize(
    ("fields", "thinking"),
    [
        ({}, None),
        ({"think": False}, False),
        ({"think": "high"}, True),
        ({"enable_thinking": False}, False),
        ({"chat_template_kwargs": {"enable_thinking": False}, "reasoning_effort": "low"}, False),
        ({"reasoning_effort": "none"}, False),
        ({"reasoning": {"effort": "none"}}, False),
        ({"reasoning": {"effort": "low"}}, True),
        ({"reasoning": {"enabled": False}}, False),
        ({"reasoning": {"summary": "auto"}}, None),
        ({"thinking": {"type": "enabled"}}, True),
        ({"thinking": {"type": "disabled"}}, False),
    ],
)
def test_a_request_has_one_answer_to_whether_the_model_thinks(fields, thinking):
    assert read_request({"model": GLM} | fields).thinking is thinking


def test_a_responses_request_gives_its_tools_and_its_effort():
    body = {"model": GLM, "input": "Hi", "tools": [{"type": "function"} | WRITE["function"]]}
    case = wb.engine(saying(call())).replay(glm_call("hi"), request=body | {"reasoning": {"effort": "none"}})
    assert (case.status, case.fixture.tools) == ("pass", [WRITE])


def test_a_result_names_the_fields_that_had_no_effect():
    body = REQUEST | {"tool_choice": "required", "parallel_tool_calls": False, "temperature": 1}
    case = wb.engine(saying(call())).replay(glm_call("hi"), request=body)
    assert case.ignored == ["messages", "tool_choice", "parallel_tool_calls"]
    assert "messages, tool_choice, parallel_tool_calls" in " ".join(case.footnotes)


def test_a_saved_case_keeps_its_whole_request(tmp_path):
    body = REQUEST | {"tool_choice": "required"}
    wb.save_fixture(wb.engine(saying(call())).replay(glm_call("hi"), request=body), "mine", tmp_path / "saved")
    wb.run(saying(call()), tmp_path / "saved", out=tmp_path / "runs")
    assert wb.load_runs(tmp_path / "runs").all_cases[0].fixture.request.body == body
    assert wb.validate(tmp_path / "saved").problems == []


@pytest.mark.parametrize(
    "name", ["NousResearch/Hermes-3-Llama-3.1-8B", "medgemma-4b", "llama-405b", "gemma-4b", "Llama-3-Groq-8B-Tool-Use"]
)
def test_a_doubtful_name_is_refused_with_the_next_step(name):
    with pytest.raises(InputError, match=r"name does not settle it.*chat template"):
        model_named(name)


@pytest.mark.parametrize(
    ("name", "family"),
    [("z-ai/glm-5", "glm"), ("qwen3:8b", "qwen3-hermes"), ("meta-llama/Meta-Llama-3.1-8B-Instruct", "llama")],
)
def test_a_plain_name_is_a_guess(name, family):
    assert (find_model(name).family, find_model(name).basis) == (family, "guess")
    assert all(find_model(model.repo) is model for model in models())


def test_a_guess_is_shown_as_one_after_saving_too(tmp_path):
    case = wb.engine(saying(call())).replay(glm_call("hi"), request=REQUEST | {"model": "glm-4.7-flash:q4"})
    wb.save_fixture(case, "mine", tmp_path)
    for shown in (case, wb.explain("glm/mine", saying(call()), tmp_path)):
        assert "those of zai-org/GLM-4.7, by a guess" in " ".join(shown.footnotes)
    assert wb.validate(tmp_path).problems == []


@pytest.mark.parametrize("repo", ["NousResearch/Hermes-3-Llama-3.1-8B", "me/GLM-4.7-tuned"])
def test_a_template_at_hand_decides_whatever_the_name_says(repo, tmp_path):
    model = identify(repo, hub_with(tmp_path, repo, HERMES))
    assert (model.repo, model.family, model.basis) == (repo, "qwen3-hermes", "template")


def test_a_fine_tune_is_judged_with_its_own_template_or_says_that_it_is_not(tmp_path):
    repo = "me/GLM-4.7-tuned"
    with wb.engine("llamacpp", hub=hub_with(tmp_path, repo, GLM)) as engine:
        own, lent = (
            engine.replay(glm_call("hi"), model=name, tools=[WRITE], thinking=False)
            for name in (repo, "me/GLM-4.7-other")
        )
    assert (own.config["model"], own.config["template"]["source"], own.setup.template.is_fallback) == (
        repo,
        "hub folder",
        False,
    )
    assert lent.setup.template.is_fallback
    assert own.config["template"]["sha256"] != lent.config["template"]["sha256"]


def test_an_empty_reasoning_parser_turns_it_off():
    case = wb.explain("glm/glm47--one-call", "vllm", strategy="one", reasoning_parser="")
    assert (case.config["tool_parser"], case.config["reasoning_parser"]) == ("glm47", None)


def test_an_option_goes_to_the_engines_that_take_it(tmp_path):
    runs = wb.run([saying(call()), "vllm"], id="glm/glm47--one-call", strategy="one", out=None, tool_parser="glm45")
    assert runs.case("glm/glm47--one-call", "vllm").config["tool_parser"] == "glm45"
    with pytest.raises(InputError, match="takes no `tool_parser`"):
        wb.run(saying(), id="glm/glm47--one-call", out=None, tool_parser="glm45")


def test_a_wrong_option_is_refused_before_any_work(tmp_path):
    with pytest.raises(InputError, match="has no tool parser 'nonesuch'"):
        wb.run([saying(), "vllm"], id="glm/glm47--one-call", out=tmp_path, tool_parser="nonesuch")
    assert not list(tmp_path.iterdir())


def test_a_warm_engine_takes_a_fixtures_id():
    engine = wb.engine(saying())
    assert engine.replay("glm/glm47--one-call").fixture_id == "glm/glm47--one-call"
    with pytest.raises(InputError, match="Did you mean glm/glm47--one-call"):
        engine.replay("glm/glm47--one-cal")
    with pytest.raises(InputError, match="needs its model"):
        engine.replay("Hello")


def test_the_command_replays_a_request_file(tmp_path):
    (tmp_path / "raw.txt").write_text(glm_call("hi"))
    (tmp_path / "request.json").write_text(json.dumps(REQUEST | {"tool_choice": "required"}))
    done = workbench("replay", "raw.txt", "--request", "request.json", "--engine", "ollama", "--json", cwd=tmp_path)
    assert json.loads(done.stdout)["status"] == "pass"
    assert "tool_choice" in json.loads(done.stdout)["ignored"]


def test_frames_are_what_every_run_and_corpus_gives(recorded):
    assert set(recorded["ollama"].cases["engine"]) == {recorded["ollama"].name}
    assert wb.load_fixtures(family="glm").frame["family"].unique().tolist() == ["glm"]
