"""What the matrix and a page's headline say, on runs that are made to differ in known ways."""

import re
from dataclasses import replace
from html import unescape
from threading import Event

import msgspec
import pytest
from helpers import call, fixture_of, glm_call, saying

import workbench as wb
from workbench.corpus.script import script_for
from workbench.corpus.tokens import tokenize
from workbench.engines.base import Build
from workbench.engines.serve_command import serve_command
from workbench.formats.models import known_model
from workbench.runs.ranking import scenarios_of
from workbench.searches.fit import advice_for
from workbench.views import sections
from workbench.views.columns import columns_of
from workbench.views.model_rows import model_rows
from workbench.views.runs import Runs

FIXTURE = fixture_of(glm_call("hi"))
OTHER = replace(fixture_of(glm_call("bye")), id="glm/other")
GLM, CODER = "zai-org/GLM-4.7", "Qwen/Qwen3-Coder-30B-A3B-Instruct"


def run_of(parser, name, version, fixtures=(FIXTURE,), **details):
    run = wb.engine(parser).run(list(fixtures), jobs=1)
    build = Build(version, details, name=name)
    cases = tuple(replace(case, engine=build.run_name, build=build) for case in run.cases)
    return replace(run, engine=build, cases=cases)


def flags(*runs):
    return set(re.findall(r" is-([\w-]+)", wb.matrix(Runs(runs)).body))


def rows_of(runs):
    columns = columns_of(Runs(runs).members)
    ranked, asides = ([column for column in columns if bool(column.aside) == apart] for apart in (False, True))
    return {row.model.repo: row for row in model_rows(ranked, asides)}


def broken(answers):
    return [(answer.column.name, answer.broken, len(answer.standing.compared)) for answer in answers]


@pytest.mark.parametrize(
    ("parsers", "expected"),
    [
        ({"a 2": saying(call("no")), "b 1": saying(call())}, {"wrong-call", "disagree", "only-a"}),
        ({"a 2": saying(call("no")), "b 1": saying()}, {"wrong-call", "lost-call"}),
        ({"a 2": saying(), "a 1": saying(call())}, {"lost-call", "regressed"}),
        ({"a 2": saying(call("no")), "a 1": saying(), "b 1": saying(call("no"))}, {"wrong-call", "regressed"}),
    ],
)
def test_the_filters_count_only_the_builds_shown(parsers, expected):
    assert flags(*(run_of(parser, *name.split()) for name, parser in parsers.items())) == {"any", *expected}


def test_a_partial_run_says_so_and_does_not_lead_its_engine():
    partial = run_of(saying(), "a", "2").marked_partial("It was interrupted.")
    leading, _, rest = wb.matrix(Runs([partial, run_of(saying(call()), "a", "1")])).body.partition("Older builds")
    assert ("a-1" in leading, "a-2" in leading, "It was interrupted." in rest) == (True, False, True)
    assert "It was interrupted." in sections.headline(Runs([partial])).body


def test_a_fault_of_an_older_build_alone_is_in_no_filter():
    assert flags(run_of(saying(call()), "a", "2"), run_of(saying(), "a", "1")) == set()


def test_engines_are_compared_on_the_fixtures_that_all_judge():
    shared = [FIXTURE, replace(FIXTURE, id="glm/again")]  # over half of what the other judges, or it is not ranked
    runs = [run_of(saying(call()), "a", "1", [*shared, OTHER]), run_of(saying(), "b", "1", shared)]
    assert "In other outputs, calls break on <b>a</b>." in wb.matrix(Runs(runs)).body
    row = rows_of(runs)[GLM]
    assert broken(row.answers) == [("a", 0, 2), ("b", 2, 2)]
    assert (row.answers[0].broken_elsewhere, len(row.answers[0].confirmed)) == (1, 1)


def test_partial_runs_do_not_push_each_other_out():
    older = fixture_of(glm_call("hi"), model="my-org/GLM-4.7-tuned")
    parts = [("1", FIXTURE), ("1", OTHER), ("2", replace(older, id="glm/older"))]
    rows = rows_of(run_of(saying(), "a", version, [it]).marked_partial("Narrowed.") for version, it in parts)
    assert [broken(row.answers) for row in rows.values()] == [[("a", 2, 2)], [("a", 1, 1)]]


def test_a_folder_leads_with_the_newer_run_of_a_build_and_points_it_out(tmp_path):
    for parser, day in ((saying(), "01"), (saying(call()), "02")):
        run = run_of(parser, "a", "1")
        run = replace(run, info=msgspec.structs.replace(run.info, finished_at=f"2027-01-{day}T00:00:00Z"))
        index = wb.report(Runs([run]), out=tmp_path).read_text()
    leading, _, older = index.partition("Older builds")
    assert 'Added last: <a href="a-1.2.html">' in leading and "No call breaks on a" in leading
    assert ('"a-1.html' in leading, '"a-1.html' in older) == (False, True)


def test_our_own_parsers_and_other_tools_are_labelled_and_take_no_engines_place():
    theirs = replace(run_of(saying(), "a", "9"), tool="0.1.0")
    made = run_of(saying(call()), "a", "1", [FIXTURE, OTHER], made_parser="mine")
    runs = [run_of(saying(call()), "a", "1"), theirs, made, run_of(saying(call()), "reference", "1")]
    row = rows_of(runs)[GLM]
    assert broken(row.answers) == [("a", 0, 1)]
    assert broken(row.asides) == [("a (canitoolcall 0.1.0)", 1, 1), ("a+mine", 0, 1), ("reference", 0, 1)]
    body = wb.matrix(Runs(runs)).body
    assert "Older builds" not in body and "With a made parser" in body and "Another tool" in body
    assert "another tool's run:</b> canitoolcall 0.1.0" in sections.headline(Runs([theirs])).body


def test_a_row_is_one_model_and_a_blocked_call_counts(recorded):
    rows = rows_of(recorded.members)
    cases = recorded["llamacpp"].only.cases
    for repo in (CODER, "Qwen/Qwen3.8-27B"):
        [answer] = [answer for answer in rows[repo].answers if answer.column.name == "llamacpp"]
        assert answer.cases == [case for case in cases if case.setup.model == repo]
        assert answer.broken == sum(case.blocked for case in answer.standing.compared) > 0


def test_a_command_has_its_parser_though_the_first_output_was_blocked(recorded):
    [answer] = rows_of(recorded["vllm"].members)["zai-org/GLM-4.5"].answers
    assert answer.judged[0].blocked and "--tool-call-parser glm45" in answer.command
    assert replace(answer, cases=[case for case in answer.cases if case.blocked]).command is None


def test_an_unconfirmed_setup_is_not_named_the_safest_beside_a_confirmed_one():
    doubted = run_of(saying(call()), "a", "1")
    doubted = replace(doubted, cases=tuple(replace(it, config={"documented": False}) for it in doubted.cases))
    runs = [doubted, run_of(saying(call()), "b", "1")]
    assert broken(rows_of(runs)[GLM].answers) == [("b", 0, 1), ("a", 0, 1)]
    assert "No call breaks on b</b>" in wb.matrix(Runs(runs)).body
    assert "took, in an unconfirmed setup." in wb.matrix(Runs([doubted])).body


def test_a_call_that_is_blocked_under_a_fallback_template_is_unconfirmed(recorded):
    runs = recorded["llamacpp"]
    [answer] = rows_of(runs.members)["mistralai/Ministral-3-14B-Reasoning-2512"].answers
    listed = [[verdict for verdict, _ in faults] for faults in (answer.confirmed, answer.unconfirmed)]
    assert (answer.setup_caveats, ["blocked" in it for it in listed]) == (["fallback-template"], [False, True])
    assert re.search(r"Ministral-3-14B-Reasoning-2512</span>.*</small>up to \d", wb.matrix(runs).body)


@pytest.mark.parametrize("name", ["~nobody-at-all/m", "--trust-remote-code", "a/b\x15ls\r", __file__, "a" * 300 + "/b"])
def test_a_strangers_model_name_and_flags_are_no_path_no_option_and_no_keystroke(name):
    run = run_of(saying(call()), "llamacpp", "1", engine_args=["--alias=\x15ls\r"])
    fixture = replace(FIXTURE, model=replace(FIXTURE.model, repo=name))
    body = wb.matrix(Runs([replace(run, cases=(replace(run.cases[0], fixture=fixture),))])).body
    serve, check = map(unescape, re.findall(r"<pre[^>]*>(.*?)</pre>", body, re.S))
    assert serve == r"llama-server --model MODEL.gguf --jinja '--alias=\x15ls\r'"
    assert re.fullmatch(r"workbench check (MODEL|a+/b) --request request.json", check)


def test_the_index_loads_no_trace_and_says_what_sets_each_fault_off():
    runs = wb.load_runs()
    body = wb.matrix(runs, links=True).body
    assert not any("parses" in vars(case) for case in runs.all_cases)
    assert len(body) < 900_000 and "A number, where the type is behind a $ref." in body


@pytest.mark.parametrize("name", ["vllm", "sglang"])
def test_the_command_is_the_one_that_fit_gives(recorded, name):
    rows = rows_of(recorded[name].members)
    repos = [CODER, GLM, "meta-llama/Llama-3.3-70B-Instruct", "mistralai/Ministral-3-14B-Reasoning-2512"]
    (stopped := Event()).set()  # the flags need no replay
    with wb.engine(name) as live:
        for model in map(known_model, repos):
            first = scenarios_of(model, live.engine)[0]
            parsers = live.engine.parsers_for(script_for(first, tokenize(first, None)))
            advice = advice_for(live.engine, parsers, "documented", [first], stopped, {})
            command = serve_command(name, model, advice.flags, model.repo)
            assert rows[model.repo].answers[0].command == re.sub(r"/\S+/(?=\S+\.jinja)", "examples/", command)


def test_a_results_caveats_are_in_its_stepper():
    config = {"ignored": ["tool_choice"], "template": {"stand_in": True}, "parser_choice": "the best fit"}
    case = wb.engine(saying(call())).replay(fixture_of(glm_call("hi"), model="my-org/GLM-4.7-tuned"))
    [view] = wb.stepper(replace(case, config=case.config | config)).data["views"]
    said = " ".join([*view["notes"], view["parser"]])
    assert [words for words in ("a guess", "a fallback", "tool_choice", "the best fit") if words not in said] == []
