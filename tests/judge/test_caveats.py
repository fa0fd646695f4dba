"""Each caveat, a case that has it, and one beside it that does not."""

import json
import re
from xml.etree import ElementTree

import pytest
from helpers import GLM, call, case_of, glm_call, workbench

import workbench as wb
from workbench.engines.build import Build
from workbench.formats.models import Template, like, model_from_json, model_to_json
from workbench.judge.caveats import caveats_of_setup
from workbench.judge.fault import Mode, mode_of
from workbench.judge.setup import Setup
from workbench.models.templates import find_template
from workbench.runs.junit import junit_suite
from workbench.views.score import score
from workbench.views.sections import cause_list, headline


@pytest.fixture(scope="module")
def vllm():
    with wb.engine("vllm") as live:
        yield live


@pytest.mark.parametrize(
    ("run", "id", "harm", "caveats"),
    [
        ("llamacpp", "internlm2/7b--one-call", "lost-call", ["fallback-template"]),
        ("vllm", "internlm2/7b--two-calls", "client-error", []),  # vLLM documents that very template
        ("sglang", "seed-oss/36b--one-call", "lost-call", ["undocumented-flags"]),
        ("ollama", "glm/glm53--trailing-newline", "wrong-call", ["undocumented-flags"]),
        ("ollama", "glm/glm47--trailing-newline", "wrong-call", []),
        ("vllm", "deepseek/v31--long-file", "lost-call", ["large-deltas"]),
        ("vllm", "deepseek/v31--big-integer", "lost-call", []),
        ("vllm", "qwen3-hermes/qwen3--call-markers-in-value", "lost-call", ["ambiguous-output"]),
        ("transformers", "qwen3-hermes/qwen3--cut-before-end", "wrong-call", ["ambiguous-output"]),
        ("transformers", "qwen3-xml/qwen38--cut-in-value", "wrong-call", []),
        ("sglang", "kimi/k26--hunted-colon-in-name", "lost-call", ["ambiguous-output"]),
        ("ollama@0.24.0", "qwen3-xml/qwen38--crlf", "wrong-call", ["undocumented-flags"]),  # older than the model
        ("ollama", "qwen3-xml/qwen38--crlf", "wrong-call", []),
        ("llamacpp", "deepseek/v31--answer", None, ["undocumented-flags"]),  # its template writes no tools
        ("vllm", "hunyuan3/hy3--reasoned-call", None, ["approximate-tokens"]),
        ("vllm", "hunyuan3/hy3--one-call", None, []),  # which holds none of the guessed markers
        ("vllm", "xlam/8b--one-call", "lost-call", ["approximate-tokens"]),  # only at some of the guessed cuts
    ],
)
def test_the_recorded_cases(recorded, run, id, harm, caveats):
    runs = recorded[run]
    [row] = runs.cases.query("fixture_id == @id").itertuples()
    assert (runs.case(id).harm, row.caveats) == (harm, caveats)


def test_a_bare_template_and_other_parsers_are_caveats(vllm, tmp_path):
    (path := tmp_path / "tune.jinja").write_text(find_template(wb.model("Qwen/Qwen3-0.6B")).text, "utf-8")
    assert wb.explain("one-call", vllm, model=path).caveats == ["approximate-tokens"]
    assert wb.explain("qwen3-xml/coder--one-call", "vllm", tool_parser="qwen3_xml").caveats == []
    arguments = ("explain", "qwen3-xml/coder--one-call", "--engine", "vllm", "--tool-parser", "hermes", "--json")
    assert json.loads(workbench(*arguments, cwd=tmp_path).stdout)["caveats"] == ["undocumented-flags"]


def test_a_run_of_the_last_release_gets_its_caveats_from_what_it_recorded():
    guessed = {"tokens": "approximate", "tool_parser": "hermes", "parser_choice": "best fit"}
    usual = {"tokens": "pieces", "tool_parser": "hermes", "parser_choice": "known flags"}
    found = [list(caveats_of_setup(Setup.of(config), None, Build("1"), True)) for config in (guessed, usual)]
    assert found == [["approximate-tokens", "undocumented-flags"], []]


def test_a_model_that_the_last_release_saved_keeps_its_real_tokens_and_documented_flags():
    saved = model_to_json(like(wb.model(GLM), "me/tune", "template", Template("{{ tools }}", "file", official=True)))
    del saved["token_facts"]
    saved |= {"engines": {"vllm": {"tool": "glm47"}}, "tokenizer_config": {"auto_map": {"AutoTokenizer": "a.B"}}}
    model = model_from_json(saved)
    assert model.token_facts and model.engines == wb.model(GLM).engines and model.tokenizer_config == {}


def test_only_a_harm_is_doubted_for_a_quoted_marker():
    raw = glm_call("a <think> b")
    assert case_of(raw, call("a <think> b")).caveats == []
    assert case_of(raw, call("a")).caveats == ["ambiguous-output"]
    assert case_of(glm_call("a b"), call("a")).caveats == []


def test_every_count_is_of_confirmed_harms_and_gives_the_others_apart(recorded):
    runs = recorded["sglang"]
    harmful = runs.cases[
        runs.cases["harm"].notna() & (runs.cases["harm"] != "harmless") & runs.cases["recovery"].isna()
    ]
    confirmed = sum(not caveats for caveats in harmful["caveats"])
    others, total = len(harmful) - confirmed, score(runs.only.cases)
    assert (total.harmed, total.unconfirmed) == (confirmed, others) and confirmed and others
    assert f"harmed in {confirmed} of" in headline(runs).body and f"In {others} more" in headline(runs).body
    assert f"{confirmed} harmful" in wb.matrix(runs).body and f"{others} unconfirmed" in repr(runs)
    before, _, after = cause_list(runs).body.partition("Unconfirmed causes")
    assert "seed-oss/36b--one-call" in after and "seed-oss/36b--one-call" not in before

    suite = ElementTree.fromstring(ElementTree.tostring(junit_suite(runs.only)))
    assert suite.find("testcase[@name='apertus/8b--one-call']/failure") is not None
    assert "undocumented-flags" in suite.find("testcase[@name='seed-oss/36b--one-call']/skipped").get("message")


def test_compare_gives_unconfirmed_changes_apart():
    comparison = wb.compare("llamacpp@9222", "llamacpp")
    fixed = [change for change in comparison.found if change.change == "fixed"]
    doubted = [change for change in fixed if change.is_unconfirmed]
    assert re.search(rf"{len(fixed)} fixed \(\d+ malformed, {len(doubted)} unconfirmed\)", repr(comparison))
    assert fixed[-len(doubted) :] == doubted and "(unconfirmed: " in doubted[0].what


def test_a_harm_that_spares_the_stream_by_token_is_not_in_every_mode():
    assert mode_of("lost-call", {"nonstream": "lost-call", "one": "lost-call", "token": None}) is Mode.NOT_BY_TOKEN
    assert mode_of("lost-call", {"nonstream": "lost-call", "one": None, "token": "lost-call"}) is Mode.EVERY


def test_a_strategy_that_was_not_run_is_no_pass(vllm):
    alone = vllm.replay("glm/glm47--one-call", strategies=["char:0"])
    assert alone.verdict == "unsupported" and "char:0" in alone.assumptions[0]
    beside = vllm.replay("glm/glm47--one-call", strategies=["char:0", "token"])
    assert beside.verdict == "unsupported" and "char:0" in beside.assumptions[0]
    assert vllm.replay("deepseek/v31--big-integer", strategies=["char:0", "every:2"]).harm == "lost-call"


def test_a_strategy_that_was_not_run_hides_no_harm_that_the_spec_passes():
    tool = {"type": "function", "function": {"name": "f", "parameters": {"properties": {"n": {"type": "number"}}}}}
    raw = "<tool_call>f<arg_key>n</arg_key><arg_value>0.12345678901234567890123</arg_value></tool_call>"
    with wb.engine("ollama") as ollama:
        case = ollama.replay(raw, model=GLM, tools=[tool], thinking=False, strategies=["token", "char:0"])
    assert (case.status, case.harm) == ("pass", "wrong-call") and "char:0" in case.assumptions[0]


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_a_stream_interval_is_applied(engine):
    case = wb.explain("glm/glm47--answer", engine, strategy="token", engine_args=["--stream-interval 4"])
    sent = [number for number, step in enumerate(case.trace.steps) if any(delta.content for delta in step.deltas)]
    assert case.verdict == "pass" and sent[:3] == [0, 4, 8]


def test_a_prompt_says_whose_template_it_shows():
    prompts = wb.prompt({"model": "zai-org/GLM-5.1", "messages": [{"role": "user", "content": "Hi"}]}, "sglang")
    assert "that of zai-org/GLM-5.3, so nothing is known" in prompts.to_json()["unchecked"]["sglang"]
    assert "the same as the template's" not in repr(prompts)


def test_a_search_asks_an_engine_only_for_streams_that_it_has():
    with wb.engine("transformers") as live:
        [hunt] = wb.hunt(live, model="Qwen/Qwen3-4B-Instruct-2507", examples=5, out=None).hunts
        sweep = wb.sweep("qwen3-hermes/instruct--no-arguments", live)
    assert "unsupported" not in hunt.outcomes and "unsupported" not in set(sweep.frame["outcome"])
    assert "it streams one token a delta" in repr(sweep) and "Not run" not in repr(sweep)
