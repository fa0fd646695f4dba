"""Runs on disk: other tools read them, we read theirs, and nothing destroys one."""

import errno
import gzip
import json
import os
import threading
from importlib.resources import files
from pathlib import Path

import jsonschema
import pytest
from helpers import saying

import workbench as wb
from workbench.errors import InputError, WorkbenchError
from workbench.files import cached
from workbench.runs.store import traces_path

IDS = ["glm/glm47--answer", "glm/glm47--split-characters"]
Wrong = saying("half a pair: \ud83d", {"name": "f", "arguments": "{"}, ValueError("no"))


def run_into(folder, **options):
    return wb.run(Wrong, **{"id": IDS, "out": folder} | options).only


def untimed(case):
    return {name: [(step.fed, step.deltas) for step in trace.steps] for name, trace in case.traces.items()}


def test_a_run_comes_back_whole_and_is_valid_for_the_spec(tmp_path):
    run = run_into(tmp_path)
    schema = json.loads((files("canitoolcall") / "_data/spec/results.schema.json").read_text())
    jsonschema.validate(json.loads(run.path.read_text()), schema)
    loaded = wb.load_runs(tmp_path).only
    assert loaded.digest_matches
    for ours, read in zip(run.cases, loaded.cases, strict=True):
        assert (untimed(read), read.checks, read.findings) == (untimed(ours), ours.checks, ours.findings)


def test_format_1_still_opens():
    """These files were saved by the first release. Never regenerate them."""
    run = wb.load_runs(Path(__file__).parents[1] / "saved/format-1").only
    [case] = run.cases
    assert [(found.kind, found.text) for found in case.findings] == [("dropped-whitespace", "\n")]
    assert case.trace.finish_reason == "tool_calls"


def test_a_saved_model_and_request_of_the_users_own_open():
    """These files hold models 1 and requests 1. Never regenerate them."""
    folder = Path(__file__).parents[1] / "saved/own-model"
    case = wb.load_runs(folder / "runs").case("tune/mine")
    assert (case.harm, case.findings[0].kind) == ("lost-call", "missing-call")
    for fixture in (case.fixture, *wb.load_fixtures(folder / "fixtures")):
        assert fixture.request.body["tool_choice"] == "required"
        assert fixture.model.format.calls[0].call == ("<do $NAME>$ARGUMENTS</do>",)


def test_results_without_traces_get_findings_without_steps(tmp_path):
    run = run_into(tmp_path)
    (bare := tmp_path / "other.json.gz").write_bytes(gzip.compress(run.path.read_bytes()))
    loaded = wb.load_runs(bare).only
    assert loaded.digest_matches
    assert {found.step for found in loaded.cases[0].findings} == {None}
    assert [found.kind for found in loaded.cases[0].findings] == [found.kind for found in run.cases[0].findings]
    assert wb.load_runs(bare, fixtures="public").only.digest_matches is None


def test_a_file_saved_again_by_an_editor_keeps_its_traces(tmp_path):
    path = run_into(tmp_path).path
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert wb.load_runs(path).all_cases[0].traces


def test_only_the_same_run_is_replaced(tmp_path):
    first = run_into(tmp_path).path
    assert run_into(tmp_path).path == first
    others = [
        run_into(tmp_path, **change).path
        for change in ({"id": IDS[0]}, {"strategy": "one"}, {"label": "../x"}, {"keep": [first]})
    ]
    assert len({first, *others}) == 5
    assert {path.parent for path in others} == {tmp_path}
    assert len(set(wb.load_runs(tmp_path).cases.engine)) == 5


@pytest.mark.parametrize("renames", [0, 1, 2])
def test_a_save_that_dies_at_any_point_leaves_one_whole_run(tmp_path, monkeypatch, renames):
    before, replace, done = run_into(tmp_path), Path.replace, []

    def dying(path, target):
        if len(done) == renames:
            raise KeyboardInterrupt
        done.append(replace(path, target))

    monkeypatch.setattr("workbench.runs.making._now", lambda: "2030-01-01T00:00:00Z")
    monkeypatch.setattr(Path, "replace", dying)
    with pytest.raises(KeyboardInterrupt):
        run_into(tmp_path)
    after = wb.load_runs(tmp_path).only
    assert untimed(after.cases[0]) == untimed(before.cases[0])
    assert (after.info == before.info) == (renames < 2)


def test_a_full_disk_is_named_and_loses_nothing(tmp_path, monkeypatch):
    run_into(tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}

    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(WorkbenchError, match="No space left"):
        run_into(tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_files_that_are_not_ours_to_read_are_refused(tmp_path):
    path = run_into(tmp_path).path
    traces_path(path).write_bytes(gzip.compress(b'{"format": 2}\n'))
    with pytest.raises(InputError, match="Upgrade the workbench"):
        wb.load_runs(path)
    (other := tmp_path / "other.json").write_text('{"cases": []}')
    with pytest.raises(InputError, match="not a valid results file"):
        wb.load_runs(other)


def test_the_cache_builds_once_and_forgets_an_interrupted_build(tmp_path, monkeypatch):
    monkeypatch.setenv("WORKBENCH_CACHE", str(tmp_path))
    (tmp_path / "thing").mkdir()
    (tmp_path / "thing/half-written").touch()
    builds = []
    threads = [threading.Thread(target=cached, args=("thing", lambda f: builds.append(f.mkdir()))) for _ in range(4)]
    for action in (threading.Thread.start, threading.Thread.join):
        list(map(action, threads))
    assert (len(builds), [path.name for path in (tmp_path / "thing").iterdir()]) == (1, [".complete"])


def test_a_comparison_tells_regressions_from_fixes_and_from_more_chunkings():
    [fixture] = wb.load_fixtures(id=IDS[0])

    class WholeOnly:
        def feed(self, text):
            return text if text == fixture.raw else None

        def finish(self):
            return None

    def run(parser, **options):
        return wb.run(parser, id=IDS[0], out=None, **options)

    right, wrong = run(saying(fixture.raw)), run(saying("a"))
    pairs = [
        (right, wrong),
        (wrong, right),
        (wrong, run(saying("b"))),
        (right, right),
        (run(WholeOnly, strategy="one"), run(WholeOnly)),
    ]
    assert [list(wb.compare(*pair).changes.change) for pair in pairs] == [["regressed"], ["fixed"], ["changed"], [], []]
