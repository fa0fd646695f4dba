"""Nothing is lost, replaced or mixed up: report folders, run names, baselines and interrupted runs."""

import gzip
import importlib
import json
import signal
import subprocess
import sys
import threading
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from helpers import WRITE, call, fixture_of, glm_call, saying, write_lines
from typer.testing import CliRunner

import workbench as wb
from workbench.cli import app
from workbench.corpus.record import to_record
from workbench.engines.base import Settings
from workbench.engines.custom import CustomEngine
from workbench.runs.making import run_fixtures

Silent = saying()


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """The command line in this process, where `--engine ollama` is the parser given to `cli.use`."""
    monkeypatch.chdir(tmp_path)

    def invoke(*arguments):
        return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)

    def use(parser):
        monkeypatch.setattr(
            "workbench.runs.live.create_engine", lambda spec, settings: CustomEngine(parser, Settings())
        )

    invoke.use = use
    return invoke


@pytest.fixture
def corpus(tmp_path):
    def write(description="Writes."):
        tool = WRITE | {"function": WRITE["function"] | {"description": description}}
        texts = {"one": glm_call("a"), "two": glm_call("b\x1b")}
        fixtures = (replace(fixture_of(raw, tools=[tool]), id=f"glm/{name}") for name, raw in texts.items())
        return write_lines(tmp_path / "corpus.jsonl", *map(to_record, fixtures))

    return write


def test_a_report_folder_keeps_and_lists_every_different_run(tmp_path, corpus):
    out, fixtures = tmp_path / "reports", corpus()
    out.mkdir()
    (mine := out / "index.html").write_text("mine")
    whole = wb.run(Silent, fixtures, out=tmp_path / "first")
    part = wb.run(Silent, fixtures, id="glm/one", out=tmp_path / "second")
    theirs = json.loads(whole.path.read_text()) | {"canitoolcall_version": "0.1.1"}
    (other := tmp_path / f"{whole.name}.json.gz").write_bytes(gzip.compress(json.dumps(theirs).encode()))

    wb.report(whole, out=out)
    page, notebook = out / f"{whole.name}.html", out / f"{whole.name}.ipynb"
    first = page.read_bytes()
    whole.path.unlink()
    index = wb.report([part.path, other], out=out, fixtures=fixtures)
    assert (mine.read_text(), page.read_bytes()) == ("mine", first)
    names = [whole.name, f"{whole.name}.2", f"{whole.name}.3"]
    assert all(f"{name}.html" in index.read_text() for name in names)
    assert sorted("is partial" in (out / f"{name}.html").read_text() for name in names) == [False, False, True]

    notebook.write_text("my notes")
    assert wb.report(wb.run(Silent, fixtures, out=None), out=out) == index
    assert (len(list(out.glob("*.ipynb"))), notebook.read_text()) == (3, "my notes")


def test_a_run_is_named_by_its_file(tmp_path, corpus):
    whole = wb.run(Silent, corpus(), out=tmp_path / "runs")
    for id in ("glm/one", "glm/two"):
        wb.run(Silent, corpus(), id=id, out=tmp_path / "runs")
    loaded = wb.load_runs(tmp_path / "runs")
    assert [f"{run.name}.json" for run in loaded] == [run.path.name for run in loaded]
    assert loaded["Scripted"].path == loaded[whole.name].path == whole.path
    assert wb.load_runs(tmp_path / f"runs/{whole.name}.3.json").case("glm/two", "Scripted").engine == f"{whole.name}.3"


@pytest.mark.parametrize("selections", [[("--id", "glm/two"), ()], [(), ("--id", "glm/two")]])
def test_of_a_folder_the_baseline_is_the_run_with_these_fixtures(cli, corpus, selections):
    run = ("run", "--engine", "ollama", "--fixtures", corpus())
    cli.use(saying(call("a")))
    for selection in selections:
        cli(*run, *selection)
    cli.use(Silent)
    done = cli(*run, "--baseline", "runs", "--out", "later")
    assert (done.exit_code, "regressed: glm/one (pass -> fail)" in done.stdout) == (1, True)


def test_an_edited_fixture_does_not_hide_a_regression(cli, corpus):
    run = ("run", "--engine", "ollama", "--fixtures")
    cli.use(saying(call("a")))
    cli(*run, corpus(), "--out", "before")
    assert cli(*run, corpus("Writes. "), "--baseline", "before").exit_code == 0
    cli.use(Silent)
    done = cli(*run, corpus("Writes. "), "--baseline", "before")
    assert (done.exit_code, "pass → lost-call (the fixture was edited too)" in done.stdout) == (1, True)


def test_changes_say_what_changed_and_a_worse_harm_is_a_regression(corpus):
    lost, wrong, other = (
        wb.run(saying(*said), corpus(), id="glm/one", out=None) for said in ([], [call()], [call("")])
    )
    rows = [wb.compare(*pair).changes.iloc[0] for pair in ((lost, wrong), (wrong, lost), (wrong, other))]
    assert [(row.change, row.what) for row in rows] == [
        ("regressed", "lost-call → wrong-call"),
        ("changed", "wrong-call → lost-call"),
        ("changed", 'still wrong-call; tool_calls[0].arguments: was {"text": "hi"}, now {"text": ""} (nonstream)'),
    ]


def test_compare_prints_the_changes_and_writes_a_page(cli, corpus, tmp_path):
    before, after = (wb.run(parser, corpus()).path for parser in (saying(call("a")), Silent))
    done = cli("compare", before, after)
    assert (done.exit_code, "regressed: glm/one (pass -> fail): pass → lost-call" in done.stdout) == (0, True)
    assert "glm/one" in (tmp_path / done.stdout.split()[-1]).read_text()
    with pytest.raises(wb.WorkbenchError, match="holds 2 runs"):
        cli("compare", "runs", after)


def test_junit_is_red_only_for_what_the_baseline_lacks(cli, corpus, tmp_path):
    def outcomes(*more):
        cli("run", "--engine", "ollama", "--fixtures", corpus(), "--junit", "out/junit.xml", *more)
        root = ElementTree.parse(tmp_path / "out/junit.xml").getroot()
        assert root.get("failures") == str(len(root.findall(".//failure")))
        return {test.get("name"): [part.tag for part in test] for test in root.iter("testcase")}

    cli.use(saying(call("a")))
    assert outcomes("--out", "before") == {"glm/one": [], "glm/two": ["failure"]}
    cli.use(Silent)
    assert outcomes("--baseline", "before") == {"glm/one": ["failure"], "glm/two": ["skipped"]}


PARSER = """
import helping
from helping import clean, TABLE, cached, tool

class Parser:
    def feed(self, text):
        return clean(text), helping.by_module(text), cached(text), tool.use(text), TABLE[text]
    def finish(self): ...
"""
HELPING = """
import functools
TABLE = dict.fromkeys(range(100)) | {100: "table"}
def inner(text): return "inner"
def clean(text): return inner(text)
def by_module(text): return "module"
@functools.cache
def cached(text): return "cached"
class Tool:
    def __init__(self, mark): self.mark = mark
    def use(self, text): return "method"
tool = Tool("state")
"""


def test_a_classs_version_covers_the_files_that_its_methods_use(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def version(edit=""):
        files = {"parsing": PARSER, "helping": HELPING}
        for name, source in files.items():
            (tmp_path / f"{name}.py").write_text(source.replace(f'"{edit}"', '"edited"'))
            monkeypatch.delitem(sys.modules, name, raising=False)
        importlib.invalidate_caches()
        return wb.engine(importlib.import_module("parsing").Parser).name

    edits = ["table", "inner", "module", "cached", "method", "state"]
    assert version() == version()
    assert len({version(), *map(version, edits)}) == len(edits) + 1


def test_a_run_with_another_outcome_never_replaces_one(tmp_path, corpus):
    said = tmp_path / "said.txt"

    class ReadsAFile:
        def feed(self, text):
            return None

        def finish(self):
            return said.read_text()

    paths = []
    for text in ("a", "a", "b"):
        said.write_text(text)
        paths.append(wb.run(ReadsAFile, corpus(), out=tmp_path / "runs").path)
    assert paths[0] == paths[1] != paths[2]


INTERRUPTED = """
import sys, time, workbench as wb
class Stalls:
    def feed(self, text):
        if "\\x1b" in text and not hasattr(sys, "stalled"):
            sys.stalled = print(flush=True)
            time.sleep(3)
    def finish(self): ...
wb.run(Stalls, sys.argv[1], jobs=1)
"""


def test_ctrl_c_saves_the_finished_cases_as_a_partial_run(tmp_path, corpus):
    command = [sys.executable, "-c", f"import signal; signal.signal(2, signal.default_int_handler)\n{INTERRUPTED}"]
    with subprocess.Popen([*command, corpus()], cwd=tmp_path, stdout=-1, stderr=-1, text=True) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert "stopped after 1 of 2 fixtures" in process.stderr.read()
    run = wb.load_runs(tmp_path / "runs").only
    assert ([case.fixture_id for case in run.cases], run.digest_matches) == (["glm/one"], True)
    assert (process.returncode != 0, "stopped after 1 of 2" in run.partial) == (True, True)


class Shared(CustomEngine):
    """Holds the first replay until another instance has begun one too."""

    def __init__(self, meeting, asked):
        super().__init__(Silent, Settings())
        self.meeting, self.asked = meeting, asked

    def replay(self, script, strategies):
        self.asked.append((self, len(script.tokens), *strategies))
        if len(self.asked) <= 2:
            self.meeting.wait(10)
        return super().replay(script, strategies)


def test_a_long_fixtures_strategies_are_shared_and_go_first():
    fixtures = [replace(fixture_of("word " * count), id=f"glm/n{count}") for count in (3, 500)]
    meeting, asked = threading.Barrier(2), []
    shared = run_fixtures([Shared(meeting, asked), Shared(meeting, asked)], fixtures)
    first, second = asked[:2]
    assert (first[0] is not second[0], min(first[1], second[1]) >= 500, "token" in first + second) == (True,) * 3
    assert shared.identity == run_fixtures([CustomEngine(Silent, Settings())], fixtures).identity
    assert list(shared.cases[1].traces) == list(shared.cases[0].traces)


def test_an_error_in_one_job_keeps_the_others_cases():
    class Breaks(CustomEngine):
        def replay(self, script, strategies):
            if len(script.tokens) > 100:
                raise wb.WorkbenchError("the disk is full")
            return super().replay(script, strategies)

    fixtures = [replace(fixture_of("word " * count), id=f"glm/n{count}") for count in (3, 200)]
    rescued = []
    with pytest.raises(wb.WorkbenchError, match="disk"):
        run_fixtures([Breaks(Silent, Settings()) for _ in range(2)], fixtures, rescue=rescued.append)
    assert [case.fixture_id for case in rescued[0].cases] == ["glm/n3"]


@pytest.mark.parametrize(
    ("manifest", "words"),
    [
        ({"format": 2}, "Upgrade the workbench"),
        ({"format": 1, "pages": []}, "is damaged"),
        ({"format": 1, "pages": {"../mine": {"identity": "x"}}}, "outside its folder"),
    ],
)
def test_a_manifest_that_cannot_be_trusted_stops_the_report(tmp_path, corpus, manifest, words):
    write_lines(tmp_path / "reports/.manifest.json", manifest)
    with pytest.raises(wb.WorkbenchError, match=words):
        wb.report(wb.run(Silent, corpus(), out=None), out=tmp_path / "reports")
