"""Every feature that speaks of a case says the same of it."""

import json
import shlex
from dataclasses import replace

import pytest
from helpers import WRITE, call, case_of, glm_call
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from wrong_parsers import MODEL, PLANTED, ClosesCutCalls, Right

import workbench as wb
from workbench.engines.base import Settings
from workbench.engines.build import Build
from workbench.judge.fault import Mode
from workbench.judge.harm import HARMS
from workbench.runs import warm
from workbench.runs.run import renamed
from workbench.searches.bisect import bisect
from workbench.searches.shrink import fault_to_keep
from workbench.views import sections
from workbench.views.repro import prompt_command, repro
from workbench.views.runs import Runs
from workbench.views.searches.bisection import BisectView
from workbench.views.terminal import case_to_json

TEXTS = st.lists(st.sampled_from(["one", " ", "\n", "é", "}", "<", "</tool_call>", "<tool_call>"]), max_size=3)
VALUES = TEXTS.map("".join) | st.sampled_from(["null", "1", 2**53 + 1, 12])
ARGUMENTS = st.dictionaries(st.sampled_from(["path", "text"]), VALUES, max_size=2)
CALLS = st.lists(st.fixed_dictionaries({"name": st.sampled_from(["run", "a.b"]), "arguments": ARGUMENTS}), max_size=2)


def written(content, calls):
    blocks = [f"<tool_call>\n{json.dumps(call, ensure_ascii=False)}\n</tool_call>" for call in calls]
    return "\n".join(filter(None, [content, *blocks]))


@settings(max_examples=30)
@given(st.sampled_from([*PLANTED, ClosesCutCalls]), st.sampled_from(["", "Sure.", "So <"]), CALLS, st.booleans())
def test_every_feature_names_the_same_harm_and_cause(parser, content, calls, is_cut):
    raw = written(content, calls)
    assume(raw)
    is_cut = is_cut and bool(calls)
    tools = [{"type": "function", "function": {"name": name, "parameters": {}}} for name in ("run", "a.b")]
    with wb.engine(parser) as wrong, wb.engine(Right) as right:
        case = wrong.replay(raw[:-16] if is_cut else raw, model=MODEL, tools=tools, truncated=is_cut)
        assume(case.harm)
        explained = case_to_json(case)
        harm, cause = explained["harm"], explained["cause"]
        before, after = (Runs([engine.run([case.fixture], jobs=1)]) for engine in (right, wrong))
        assume(not before.all_cases[0].harm)  # it passes a cut second call on as text

        assert after.cases.loc[0, ["harm", "cause"]].tolist() == after.causes.loc[0, ["harm", "cause"]].tolist()
        assert after.cases.loc[0, ["harm", "cause"]].tolist() == [harm, cause]
        assert cause in sections.cause_list(after).body

        [change] = wb.compare(before, after).changes.to_dict("records")
        cases = {"1": before.all_cases[0], "2": case}
        [bisected] = BisectView(bisect(list(cases), cases.get)).changes
        assert (bisected["change"], bisected["what"], change["harm_after"]) == ("regressed", change["what"], harm)

        small = wb.shrink(case, wrong)
        assert (small.harm, small.to_json()["cause"]) == (harm, cause)
        title, meaning, *_ = small.bug_report().markdown.split("\n\n")
        assert title.endswith(f": {cause.rstrip('.')}") and meaning == case.meaning

        swept = wb.sweep(case, wrong)
        by_token = next(point for point in swept.points if point.strategy == "every:1")
        stepped = next(trace for trace in wb.stepper(case).data["views"][0]["traces"] if trace["strategy"] == "token")
        assert by_token.harm == case.harms["token"]
        assert [point.harm for point in swept.points if point.axis == "nonstream"] == [case.harms["nonstream"]]
        assert (by_token.harm or by_token.outcome) == stepped["verdict"]


def test_each_recorded_failure_has_one_cause(recorded):
    for case in recorded["vllm"].all_cases:
        if case.harm:
            fault = fault_to_keep(case)
            assert (fault.harm, fault.cause, fault.cause.mode) == (case.harm, case.cause, case.mode), case
            assert fault.finding.message == case.message


def test_the_frame_has_each_builds_name_version_and_endpoint(recorded):
    rows = set(recorded.cases[["engine", "engine_name", "version", "api"]].itertuples(index=False, name=None))
    assert ("ollama-0.33.0-rc2+fb30760-messages", "ollama", "0.33.0-rc2+fb30760", "messages") in rows


FLAGS = ["--chat-template-kwargs", '{"a": "b c"}']


@pytest.fixture
def with_flags(recorded):
    case = renamed(recorded["llamacpp@9222"].only, "llamacpp-9222.2").cases[0]
    return replace(case, build=Build("9222", {"engine_args": FLAGS}, name="llamacpp"))


def test_the_buttons_start_the_build_and_flags_of_a_numbered_run(with_flags):
    started = warm.engine_of(with_flags).settings
    assert (with_flags.engine, started.version, started.flags) == ("llamacpp-9222.2", "9222", FLAGS)


@pytest.mark.parametrize("flags", [["--tool-parser-plugin", "mine.py"], ["--chat-template=TEMPLATE"], ["-m", "x.gguf"]])
def test_the_buttons_take_no_flag_from_a_file_that_may_load_something(with_flags, flags):
    with pytest.raises(wb.WorkbenchError, match="may name a file"):
        warm.engine_of(replace(with_flags, build=Build("9222", {"engine_args": [*FLAGS, *flags]}, name="llamacpp")))


def test_a_printed_command_keeps_a_json_flag_whole(with_flags):
    for command in (repro(with_flags).command, prompt_command(with_flags.build, "a/b")):
        given = [word.removeprefix("--engine-arg=") for word in shlex.split(command) if word.startswith("--engine-arg")]
        assert Settings(engine_args=given).flags == FLAGS


def test_a_key_of_the_config_that_another_tool_uses_otherwise_is_passed_over():
    case = case_of(glm_call("a\n"), call("a"), tools=[WRITE])
    other = replace(case, config={"masked": {"by": "them"}, "template": "theirs", "api": "messages"})
    assert (other.harm, other.masked, other.api) == (HARMS[0], False, "messages")


def test_a_bug_reports_command_shows_a_multi_token_fault_as_one(recorded):
    case = next(case for case in recorded["sglang"].all_cases if case.mode is Mode.MULTI_TOKEN)
    assert repro(case, "one").command.endswith("--strategy one --strategy token")
