"""`data/` holds today's corpus, and its engines still do today what it says that they did."""

import gzip
import json
import os
import random
import re
from pathlib import Path

import pytest
from canitoolcall.cli import main as canitoolcall

import workbench as wb
from workbench.corpus.record import to_record
from workbench.files import bundled
from workbench.judge.checks import without_ids
from workbench.models.templates import find_template
from workbench.runs.store import results_files

NAMES = [path.name.removesuffix(".json.gz") for path in results_files(bundled("data"))]
HARMS = Path(__file__).parents[1] / "saved" / "recorded-harms.tsv"
MODELS, CASES_OF_A_MODEL = 2, 4  # few models, as a server restarts for each


def needs_no_hub(case):
    """Whether the files that the case was recorded with are at hand without the Hub or a folder."""
    template = find_template(case.fixture.model)
    recorded_with = case.config.get("template", {}).get("sha256")
    if template:
        return recorded_with in (None, template.sha256) and case.config.get("response_template") != "the model's"
    return bool(case.parses) and recorded_with is None and "hub folder" not in json.dumps(case.config)


def sample_of(run):
    """Cases of a few models, with a failure among them where the run has one."""
    chance, by_model = random.Random(run.name), {}
    for case in run.cases:
        if (case.parses or case.blocked) and len(case.fixture.raw) < 1000 and needs_no_hub(case):
            by_model.setdefault(case.fixture.model.repo, []).append(case)
    sample = []
    for repo in chance.sample(sorted(by_model), min(MODELS, len(by_model))):
        cases = chance.sample(by_model[repo], len(by_model[repo]))
        faulty = [case for case in cases if case.status == "fail" or case.blocked]
        sample += dict.fromkeys([*faulty[: CASES_OF_A_MODEL // 2], *cases[: CASES_OF_A_MODEL // 2]])
    return sample


def engine_of(build):
    api = build.details.get("api")
    if "binary_sha256" not in build.details:
        return wb.engine(f"{build.name}@{build.version}", api=api)
    variable = f"WORKBENCH_TEST_{build.name.upper()}"
    if variable not in os.environ:
        pytest.skip(f"{build.run_name} is built from source, and {variable} does not name its binary")
    return wb.engine(build.name, bin=os.environ[variable], api=api)


def result_of(case):
    parses = {strategy: without_ids(parse) for strategy, parse in case.parses.items()}
    return case.fixture_id, case.status, case.harm, case.refused_token, parses


@pytest.mark.parametrize("name", NAMES)
def test_a_sample_of_the_run_replays_the_same(name, recorded):
    run = recorded[name].only
    sample = sample_of(run)
    assert len(sample) >= 2
    with engine_of(run.engine) as engine:
        for case in sample:
            [fixture] = wb.load_fixtures(id=case.fixture_id)
            assert result_of(engine.replay(fixture)) == result_of(case)


def test_the_runs_are_of_todays_corpus(recorded):
    corpus = {fixture.id: to_record(fixture) for fixture in wb.load_fixtures()}
    for run in recorded.members:
        records = {case.fixture_id: to_record(case.fixture) for case in run.cases}
        if "api" in run.engine.details:  # other endpoints get only the core scenarios
            assert records == {id: corpus[id] for id in records}
        else:
            assert records == corpus
        assert [case for case in run.cases if case.status == "error"] == []


def test_each_recorded_case_has_the_harm_that_is_written_down(recorded):
    """The results files hold no harm, so only this list shows that a change to the judge moved one."""
    written = {tuple(line.split("\t")) for line in HARMS.read_text().splitlines()}
    judged = {(run.name, case.fixture_id, case.harm) for run in recorded.members for case in run.cases if case.harm}
    assert judged == written


def test_the_files_are_small_and_hold_no_path():
    files = list(bundled("data").glob("*.gz"))
    assert sum(path.stat().st_size for path in files) < 12_000_000
    for path in files:
        assert not re.search(
            rb"/(root|work|opt)/|/tmp/workbench|home/\w+/\.|site-packages", gzip.decompress(path.read_bytes())
        )


def test_canitoolcall_renders_them(tmp_path):
    options = ["--results", bundled("data"), "--fixtures", bundled("fixtures"), "--out", tmp_path]
    assert canitoolcall(["matrix", *map(str, options)]) == 0
