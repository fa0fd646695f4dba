"""A run's summary answers as the judge would, and is never read for other files or other code."""

import gzip
import pickle
import shutil
import subprocess
import sys

import pandas as pd
import pytest
from helpers import call, fixture_of, glm_call, saying

import workbench as wb
from workbench.files import bundled
from workbench.runs import summary
from workbench.runs.store import copy_run, save_run

ONE_CALL = {"name": "write_file", "arguments": {"path": ".gitignore", "content": "build/"}}


@pytest.fixture
def saved(tmp_path):
    return wb.run(saying(ONE_CALL), id="glm/glm47--trailing-newline", out=tmp_path).path


def test_the_recorded_runs_have_summaries_of_todays_code(recorded):
    assert all(run.is_summarized for run in recorded.members), "Run scripts/summarize.py."


def test_a_summary_gives_the_frames_and_the_matrix_of_the_whole_run(recorded, tmp_path):
    for path in bundled("data").glob("*0.3[06].0*.gz"):
        shutil.copy(path, tmp_path)
    whole, summarized = wb.load_runs(tmp_path), wb.load_runs(sorted(bundled("data").glob("*0.3[06].0*.json.gz")))
    assert len(whole) == 4 and not any(run.is_summarized for run in whole.members)
    assert wb.matrix(summarized).body == wb.matrix(whole).body
    pd.testing.assert_frame_equal(summarized.cases, whole.cases)
    assert not any("parses" in vars(case) for case in summarized.all_cases), "neither needs a response"
    pd.testing.assert_frame_equal(summarized.findings, whole.findings)
    assert [run.identity for run in summarized.members] == [run.identity for run in whole.members]


def test_edited_results_are_judged_again(saved):
    assert wb.load_runs(saved).only.is_summarized
    saved.write_text(saved.read_text().replace('"status": "fail"', '"status": "pass"'))
    assert wb.load_runs(saved).cases["status"].tolist() == ["pass"]


def test_other_code_judges_again(saved, monkeypatch):
    monkeypatch.setattr(summary, "_CODE", b"a later release")
    runs = wb.load_runs(saved)
    assert (runs.only.is_summarized, runs.cases["harm"].tolist()) == (False, ["wrong-call"])


@pytest.mark.parametrize("content", [b"", b"not gzip", gzip.compress(b"[1]", mtime=0), gzip.compress(b"\xff", mtime=0)])
def test_a_damaged_summary_is_passed_over(saved, content):
    summary.summary_path(saved).write_bytes(content)
    assert wb.load_runs(saved).cases["harm"].tolist() == ["wrong-call"]


def test_the_key_covers_every_module_that_loading_and_judging_import():
    code = "import sys, workbench.runs.store\n"
    code += "print(*(it.__file__ for name, it in sys.modules.items() if name.startswith('workbench')))"
    imported = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert len(imported) > 40 and set(imported) <= set(map(str, summary.JUDGING_FILES))


def test_a_run_of_the_users_own_fixtures_leaves_no_summary_behind(tmp_path):
    save_run(wb.engine(saying(call("a"))).run([fixture_of(glm_call("a\n"))]), tmp_path)
    assert not (tmp_path / ".summaries").exists()


def test_a_run_is_saved_though_its_summary_cannot_be(tmp_path):
    (tmp_path / ".summaries").touch()
    assert wb.run(saying(), id="glm/glm47--one-call", out=tmp_path).path.exists()


def test_a_case_pickles_before_and_after_its_evidence_is_loaded(saved):
    [case] = wb.load_runs(saved).all_cases
    for _ in range(2):
        assert pickle.loads(pickle.dumps(case)).fixture.raw == case.fixture.raw


def test_a_loaded_run_outlives_its_files(saved):
    [case] = wb.load_runs(saved).all_cases
    shutil.rmtree(saved.parent)
    assert [finding.text for finding in case.findings] == ["\n"]


def test_a_copy_of_a_run_has_a_summary_too(saved, tmp_path):
    run = wb.load_runs(saved).only
    copied = wb.load_runs(copy_run(run, tmp_path / "copies/run.json.gz").path).only
    assert (copied.is_summarized, copied.identity, repr(copied)) == (True, run.identity, repr(run))
