"""Edited copies of the engines: a maintainer's round trip, and parsers that print, raise, hang and crash."""

import shutil
import sys
from pathlib import Path

import pytest
from test_python_engines import QWEN, script, untimed

from workbench.errors import InputError, ReplayError, WorkbenchError
from workbench.runs.live import LiveEngine

MISCHIEF = """

_feed = ResponseParser.feed


def feed(self, text):
    import os, time
    events = _feed(self, text)
    print("data: {}", flush=True)
    if "RAISE" in self._buffer:
        raise KeyError(__file__)
    if "MISSING" in self._buffer:
        import a_package_left_out
    if "HANG" in self._buffer:
        time.sleep(600)
    if "CRASH" in self._buffer:
        print("farewell", flush=True)
        os._exit(1)
    return events


ResponseParser.feed = feed
"""


def installed(name):
    return next(LiveEngine(name).engine._host.python().parents[1].glob(f"lib/*/site-packages/{name}"))


def test_a_broken_line_shows_as_a_regression_until_it_is_undone(tmp_path, public):
    (package := tmp_path / "vllm").mkdir()
    shutil.copy(installed("vllm") / "__init__.py", package)  # the rest is found in the install
    shutil.copytree(installed("vllm") / "parser", package / "parser", ignore=shutil.ignore_patterns("__pycache__"))
    parser, right, wrong = package / "parser/glm47_moe.py", "params[key.strip()] = value", "params[key.upper()] = value"
    parser.write_text((good := parser.read_text()).replace(right, wrong))
    fixtures = [public["glm/glm47-single-call"]]
    with LiveEngine("vllm", source=tmp_path, inside=True) as live:
        broken = live.run(fixtures, ["token"])
        parser.write_text(good)
        live.reload()
        mended = live.run(fixtures, ["token"])
    assert [run.cases[0].status for run in (broken, mended)] == ["fail", "pass"]
    ran = {
        (file, text.strip())
        for step in broken.cases[0].traces["token"].steps
        for file, _, text, _ in step.inside["lines"]
    }
    assert ("vllm/parser/glm47_moe.py", wrong) in ran
    assert broken.engine.details["source_sha256"] != mended.engine.details["source_sha256"]
    assert not list(tmp_path.rglob("__pycache__"))


@pytest.fixture(scope="module")
def mischievous(tmp_path_factory):
    package = tmp_path_factory.mktemp("checkout") / "src/transformers"
    shutil.copytree(installed("transformers"), package, ignore=shutil.ignore_patterns("__pycache__"))
    with (package / "utils/chat_parsing/response_parser.py").open("a") as file:
        file.write(MISCHIEF)
    with LiveEngine("transformers", source=package.parents[1]) as live:
        live.engine.build()
        yield live.engine


def test_an_exception_is_the_parsers_outcome(mischievous):
    for trace in mischievous.replay(script(QWEN, "Good¦RAISE¦ day"), ["token"]).traces.values():
        assert trace.parse.exception == "KeyError: 'transformers/utils/chat_parsing/response_parser.py'"
        assert 'File "transformers/utils/chat_parsing/response_parser.py"' in trace.traceback
        assert "raise KeyError(__file__)" in trace.traceback
        assert '"/' not in trace.traceback
    assert (trace.parse.content, [step.fed for step in trace.steps]) == ("Good", [1, 2])


@pytest.mark.parametrize(
    ("word", "message"),
    [("MISSING", "driver does not fit"), ("HANG", "no answer in 3 s"), ("CRASH", "ended after printing 'farewell'")],
)
def test_a_fault_that_is_no_parse_costs_one_case(mischievous, monkeypatch, word, message):
    with monkeypatch.context() as patch, pytest.raises(ReplayError, match=message):
        patch.setattr(mischievous._host, "patience", 3 if word == "HANG" else 60)
        mischievous.replay(script(QWEN, word), [])
    assert mischievous.replay(script(QWEN, "Good"), []).traces["nonstream"].parse.content == "Good"


def test_a_build_that_cannot_be_driven_is_one_message(tmp_path, public):
    (tmp_path / "transformers").mkdir()
    (tmp_path / "transformers/__init__.py").write_text("def (")
    for settings, cause in (({"source": tmp_path}, "SyntaxError"), ({"python": Path(sys.executable)}, "not installed")):
        with pytest.raises(WorkbenchError, match=f"Cannot drive transformers .*{cause}.*tested version"):
            LiveEngine("transformers", **settings).run(list(public.values())[:1])


def test_parser_names_can_be_overridden():
    with LiveEngine("sglang", tool_parser="mistral") as live:
        replay = live.engine.replay(script(QWEN), [])
        assert (replay.config["tool_parser"], replay.traces["nonstream"].parse.tool_calls) == ("mistral", ())
        live.engine.choice.given["tool"] = "mistrel"
        with pytest.raises(InputError, match="closest are mistral"):
            live.engine.replay(script(QWEN), [])


def test_two_jobs_give_what_one_gives(public):
    fixtures = [fixture for fixture in public.values() if fixture.family == "qwen3-hermes"][::4]
    with LiveEngine("transformers") as live:
        one, two = (live.run(fixtures, jobs=jobs) for jobs in (1, 2))
    assert [(case.status, case.config, untimed(case.traces)) for case in one.cases] == [
        (case.status, case.config, untimed(case.traces)) for case in two.cases
    ]
    assert all(case.traces for case in one.cases)


def test_an_import_that_only_a_checkout_has_is_never_stubbed(tmp_path):
    (package := tmp_path / "vllm").mkdir()
    (package / "__init__.py").write_text((installed("vllm") / "__init__.py").read_text() + "\nimport jsno_typo\n")
    with pytest.raises(WorkbenchError, match=r"Cannot drive vllm .*No module named 'jsno_typo'"):
        LiveEngine("vllm", source=tmp_path).engine.build()


@pytest.mark.parametrize(
    ("line", "words"),
    [("import torch; torch.zeros(1)", "only a stub"), ("(lambda: 0)(tokenizer=1)", "It is written for")],
)
def test_a_test_that_cannot_run_here_is_no_failure_of_the_engine(line, words):
    with LiveEngine("sglang") as live, pytest.raises(InputError, match=words):
        live.engine.run_test(f"def parse_whole():\n    {line}\n", "parse_whole")
