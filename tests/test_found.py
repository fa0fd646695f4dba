"""Every bug that docs/found.md lists is replayed as the page says."""

import os
import re
import shlex
from pathlib import Path
from typing import NamedTuple

import pytest

import workbench as wb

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
