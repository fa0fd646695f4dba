"""What the matrix and a page's headline say, on runs that are made to differ in known ways."""

import re
from dataclasses import replace

import pytest
from helpers import call, fixture_of, glm_call, saying

import workbench as wb
from workbench.engines.base import Build
from workbench.views import sections
from workbench.views.runs import Runs

FIXTURE = fixture_of(glm_call("hi"))


def run_of(parser, name, version, **details):
    run = wb.engine(parser).run([FIXTURE], jobs=1)
    build = Build(version, details, name=name)
    return replace(run, engine=build, cases=tuple(replace(case, engine=build.run_name) for case in run.cases))


def flags(*runs):
    return set(re.search(r'<tr class="(is-[^"]*)"', wb.matrix(Runs(runs)).body)[1].replace("is-", "").split())


@pytest.mark.parametrize(
    ("parsers", "expected"),
    [
        ({"a 2": saying(call("no")), "b 1": saying(call())}, {"wrong-call", "disagree", "only-a"}),
        ({"a 2": saying(call("no")), "b 1": saying()}, {"wrong-call", "lost-call"}),
        ({"a 2": saying(), "a 1": saying(call())}, {"lost-call", "regressed"}),
        ({"a 2": saying(call()), "a 1": saying(), "b 1": saying(call())}, {"lost-call"}),
    ],
)
def test_the_filters_compare_each_engines_newest_build(parsers, expected):
    assert flags(*(run_of(parser, *name.split()) for name, parser in parsers.items())) == {"any", *expected}


def test_a_partial_run_says_so_and_does_not_lead_its_engine():
    partial = run_of(saying(), "a", "2").marked_partial("It was interrupted.")
    leading, _, rest = wb.matrix(Runs([partial, run_of(saying(call()), "a", "1")])).body.partition("Older builds")
    assert ("a-1" in leading, "a-2" in leading, "It was interrupted." in rest) == (True, False, True)
    assert "It was interrupted." in sections.headline(Runs([partial])).body


def test_a_results_caveats_are_in_its_stepper():
    config = {"ignored": ["tool_choice"], "template": {"stand_in": True}, "parser_choice": "the best fit"}
    case = wb.engine(saying(call())).replay(fixture_of(glm_call("hi"), model="my-org/GLM-4.7-tuned"))
    [view] = wb.stepper(replace(case, config=case.config | config)).data["views"]
    said = " ".join([*view["notes"], view["parser"]])
    assert [words for words in ("a guess", "a fallback", "tool_choice", "the best fit") if words not in said] == []
