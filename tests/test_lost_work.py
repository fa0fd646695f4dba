"""What a user edited, saved or waited for is neither lost nor passed over in silence."""

import json
import os
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from captures import command
from helpers import GLM, WRITE, call, fixture_of, glm_call, saying, write_lines
from tokenizers import Tokenizer, models, pre_tokenizers

import workbench as wb
from workbench.corpus.record import to_record
from workbench.engines.base import Build, Settings
from workbench.engines.custom import CustomEngine
from workbench.errors import InputError
from workbench.views.runs import Runs

Right, Silent = saying(call()), saying()
FORCED = {"model": GLM, "tools": [WRITE], "tool_choice": "required", "messages": [{"role": "user", "content": "Go."}]}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def corpus(*names, path="corpus.jsonl"):
    fixtures = (replace(fixture_of(glm_call("hi")), id=f"glm/{name}") for name in names)
    return write_lines(Path(path), *map(to_record, fixtures))


def saved(request=FORCED, strategies=()):
    """Returns the file and its record."""
    case = wb.engine(Right).replay("</think>" + glm_call("hi"), request=request)
    fixture = wb.save_fixture(replace(case, fixture=replace(case.fixture, strategies=strategies)), "mine")
    return fixture.path, json.loads(fixture.path.read_text())


def test_an_edit_of_a_records_tools_counts_and_is_told(capsys):
    path, record = saved()
    assert wb.validate("my-fixtures").problems == []
    record["tools"][0]["function"]["description"] = "Edited."
    write_lines(path, record)
    [fixture] = wb.load_fixtures("my-fixtures")
    assert (fixture.tools, fixture.request.choice) == (record["tools"], ("required", None))
    assert "requests.json" in capsys.readouterr().err
    assert wb.validate("my-fixtures").problems == [
        f"{path}:1: its tools differ from those of its request in requests.json"
    ]


def test_an_edit_that_cannot_go_into_the_request_is_refused():
    path, record = saved()
    write_lines(path, record | {"thinking": False})
    with pytest.raises(InputError, match=r"saved.jsonl:1: its `thinking` differs .* requests.json"):
        wb.load_fixtures("my-fixtures")


def test_a_fixture_that_takes_a_deleted_ones_name_gets_nothing_of_it():
    path, _ = saved(strategies=("cuts:2",))
    path.write_text("")
    assert len(wb.validate("my-fixtures").problems) == 2
    saved({"model": GLM, "tools": [WRITE]})
    [fixture] = wb.load_fixtures("my-fixtures")
    assert (fixture.request.choice, fixture.strategies, wb.validate("my-fixtures").problems) == (("auto", None), (), [])


def test_nor_does_one_that_is_written_by_hand():
    path, _ = saved()
    write_lines(path, to_record(replace(fixture_of(glm_call("other"), thinking=None), id="glm/mine")))
    assert wb.load_fixtures("my-fixtures")[0].request.choice == ("auto", None)
    assert "an earlier fixture" in wb.validate("my-fixtures").problems[0]


@pytest.mark.parametrize("as_in_0_2_0", [False, True])
def test_saved_cuts_stay_at_their_bytes_when_a_tokenizer_turns_up(as_in_0_2_0):
    path, _ = saved(strategies=("cuts:3,6",))
    if as_in_0_2_0:
        write_lines(path.with_name("strategies.json"), {"format": 1, "strategies": {"glm/mine": ["cuts:3,6"]}})
    letters = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({letter: id for id, letter in enumerate(letters)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    Path("hub", GLM).mkdir(parents=True)
    tokenizer.save(f"hub/{GLM}/tokenizer.json")
    assert not wb.engine(Right, hub="hub").replay(glm_call("hi"), model=GLM, tools=[WRITE]).approximate
    without, with_hub = (wb.explain("glm/mine", Right, "my-fixtures", hub=hub) for hub in (None, "hub"))
    assert with_hub.fed_texts("cuts:3,6") == without.fed_texts("cuts:3,6")


@pytest.fixture
def run(monkeypatch, capsys):
    def run(parser, *words):
        monkeypatch.setattr("workbench.runs.live.create_engine", lambda *_: CustomEngine(parser, Settings()))
        return command(capsys, "run", "--engine", "ollama", *words)

    return run


def test_junit_replaces_only_junit(run):
    fixtures = corpus("one")
    baseline = wb.run(Right, fixtures, out="baseline").path
    before = baseline.read_bytes(), fixtures.read_bytes()
    for path in (baseline, fixtures, Path("runs", baseline.name)):
        status, _, errors = run(Right, "--fixtures", fixtures, "--baseline", baseline, "--junit", path)
        assert (status, "is not JUnit XML" in errors) == (2, True)
    assert ((baseline.read_bytes(), fixtures.read_bytes()), len(wb.load_runs("runs"))) == (before, 1)
    assert [run(Right, "--fixtures", fixtures, "--junit", "junit.xml")[0] for _ in range(2)] == [0, 0]


def test_a_baseline_names_the_failures_that_it_lacks(run):
    run(Silent, "--fixtures", corpus("one", "gone"), "--out", "baseline")
    status, out, _ = run(Silent, "--fixtures", corpus("one", "new"), "--baseline", "baseline")
    assert (status, "new failure: glm/new: lost-call" in out) == (0, True)
    assert "1 more ran only after, of which 1 fail; 1 ran only before" in out
    assert "glm/new" in wb.compare(wb.load_runs("baseline"), wb.load_runs("runs"))._repr_html_()


STALLS = """
import sys, time
from workbench import cli
from workbench.engines.base import Settings
from workbench.engines.custom import CustomEngine
from workbench.runs import live

class Stalls:
    def feed(self, text):
        if "stall" in text:
            print("stalling", flush=True)
            time.sleep(60)

    def finish(self):
        return None

live.create_engine = lambda *_: CustomEngine(Stalls, Settings())
cli.main()
"""


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGHUP])
def test_a_run_that_is_told_to_end_saves_its_finished_cases(ending):
    fixtures = (replace(fixture_of(glm_call(text)), id=f"glm/{text}") for text in ("done", "stall"))
    write_lines(Path("corpus.jsonl"), *map(to_record, fixtures))
    words = [sys.executable, "-c", STALLS, "run", "--engine", "ollama", "--fixtures", "corpus.jsonl", "--jobs", "1"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, process_group=0) as process:
        process.stdout.readline()
        os.killpg(process.pid, ending)
    [saved] = wb.load_runs("runs").members
    assert ([case.fixture_id for case in saved.cases], process.returncode) == (["glm/done"], 130)
    assert "stopped after 1 of 2" in saved.partial


def test_a_page_is_not_replaced_by_one_that_lacks_the_fixtures():
    fixtures = corpus("one")
    run = wb.run(Silent, fixtures)
    theirs = shutil.copy(run.path, "theirs.json")
    wb.report(theirs, fixtures=fixtures)
    page = Path("reports", f"{run.name}.html")
    full = page.read_text()
    index = wb.report(theirs)
    assert ("lost-call" in index.read_text(), page.read_text() == full) == (True, True)
    assert sorted(path.name for path in page.parent.glob("*.html")) == [page.name, "index.html"]


class Shuffles(Silent):
    def finish(self):
        pairs = [("text", "hi"), ("count", 1)]
        yield {"name": "write", "arguments": dict(pairs[:: -1 if os.environ.get("REVERSED") else 1])}


def test_another_order_of_keys_makes_no_other_run(monkeypatch):
    wb.report(engine=Shuffles, fixtures=corpus("one"))
    # As 0.2.0 left the folder, which worked identities out in another way.
    manifest = json.loads(Path("reports/.manifest.json").read_text())
    for page in manifest["pages"].values():
        page["identity"] = "0" * 64
        page.pop("fixtures_shown", None)
    write_lines(Path("reports/.manifest.json"), manifest)
    monkeypatch.setenv("REVERSED", "1")
    wb.report(engine=Shuffles, fixtures=corpus("one"))
    assert (len(wb.load_runs("runs")), len(list(Path("reports").glob("*.html")))) == (1, 2)


@pytest.mark.parametrize("version", ["1", "2", "3"])
def test_a_small_run_hides_no_regression(version):
    def run_of(parser, version, *names):
        [run] = wb.run(parser, corpus(*names), out=None).members
        build = Build(version, name="vllm")
        return replace(run, engine=build, cases=tuple(replace(case, engine=build.run_name) for case in run.cases))

    both = [run_of(Right, "1", "one", "two"), run_of(Silent, "2", "one", "two")]
    for runs in ([*both, run_of(Right, version, "own")], [run_of(Right, version, "own"), *both]):
        assert 'Regressed <span class="where">2<' in wb.matrix(Runs(runs)).body
