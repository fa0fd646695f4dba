"""Every bug that docs/found.md lists is replayed as the page says."""

import os
import re
import shlex
from pathlib import Path
from typing import NamedTuple

import pytest

import workbench as wb
from workbench.corpus.generate import Built, author_for
from workbench.corpus.triggers import PLAIN
from workbench.errors import InputError
from workbench.judge.harm import HARMS_TO_CALLS
from workbench.searches.brief import Brief
from workbench.searches.check import ABOUT_VALUES, Replayer

DOCS = Path(__file__).parents[1] / "docs"


class Bug(NamedTuple):
    engine: str
    harm: str
    subject: str  # a fixture's id, or a request's file
    options: dict
    is_counted: bool


def listed():
    engine = None
    for line in (DOCS / "found.md").read_text().splitlines():
        if line.startswith("| Harm"):
            engine = re.search(r"--engine ([\w-]+)", line)
        elif re.match(r"\| `[a-z-]+` ", line):  # a row that starts with a harm
            harm, _, _, repro, *_ = (cell.strip(" `") for cell in line.split("|")[1:-1])
            subject, *words = shlex.split(re.sub(r"\[.*\]\((.*)\)", r"\1", repro))
            options = dict(zip(words[::2], words[1::2], strict=True))
            yield Bug(options.get("--engine") or engine[1], harm, subject, options, "--engine" not in options)


BUGS = list(listed())


@pytest.fixture(scope="module")
def warm():
    lives = {}

    def get(name, api):
        binary = None
        if name in ("ollama", "llamacpp"):
            variable = f"WORKBENCH_TEST_{name.upper()}"
            binary = os.environ.get(variable) or pytest.skip(f"{variable} names no build from source")
        if (name, api) not in lives:
            lives[name, api] = wb.engine(name, bin=binary, api=api)
        return lives[name, api]

    yield get
    for live in lives.values():
        live.close()


def test_the_page_counts_its_rows():
    counted = [bug for bug in BUGS if bug.is_counted]
    assert f"These {len(counted)} bugs" in (DOCS / "found.md").read_text()
    assert len({(bug.engine, bug.subject) for bug in BUGS}) == len(BUGS)


def test_only_confirmed_harms_are_counted(recorded):
    for bug in BUGS:
        if bug.harm != "blocked" and not bug.subject.endswith(".json"):
            api = bug.options.get("--api")
            run = recorded[f"{recorded[bug.engine].name}-{api}" if api else bug.engine]
            assert bug.is_counted == (not run.case(bug.subject).caveats), bug


@pytest.mark.parametrize("bug", BUGS, ids=lambda bug: f"{bug.engine} {bug.subject}")
def test_the_bug_is_still_there(bug, warm):
    engine = warm(bug.engine, bug.options.get("--api"))
    if bug.subject.endswith(".json"):
        assert set(wb.prompt(DOCS / bug.subject, engine).findings["kind"]) == {bug.harm}
    else:
        case = wb.explain(bug.subject, engine, strategy=bug.options.get("--strategy", ()))
        if "--hub" in (case.reason or ""):
            pytest.skip(case.reason)
        assert case.verdict == bug.harm
        assert case.harm_note is None  # which would say that the format leaves the meaning open


IN_VALUES = [bug for bug in BUGS if bug.harm in HARMS_TO_CALLS and bug.subject.partition("--")[2] in ABOUT_VALUES]


@pytest.mark.parametrize("bug", IN_VALUES, ids=lambda bug: f"{bug.engine} {bug.subject}")
def test_the_triggers_find_the_bug_from_its_tool_alone(bug, warm, recorded):
    """`check` leaves these scenarios out where it has the user's tools, so its triggers must stand for them."""
    [fixture] = wb.load_fixtures(id=bug.subject)
    try:
        author = author_for(fixture.model)
    except InputError as error:
        pytest.skip(str(error))
    brief, scenario = Brief(author, "", Built([], {}), fixture.tools), bug.subject.partition("--")[2]
    vars(brief)["calls"] = [it for it in brief.calls if it.trigger is PLAIN or scenario in it.trigger.scenarios]
    risks = Replayer(warm(bug.engine, None).engine, brief).try_tools(len).risks
    fields = {finding.field for finding in recorded[bug.engine].case(bug.subject).findings}
    damaged = {re.split(r"[.\[]", field.partition(".arguments.")[2])[0] for field in fields} - {""}
    named = {risk.argument for risk in risks if risk.harm == bug.harm}
    assert named and damaged <= named
