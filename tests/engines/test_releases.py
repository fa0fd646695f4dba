"""Releases of vLLM and SGLang that were never recorded. WORKBENCH_TEST_RELEASES=all tries one of each minor version."""

import asyncio
import os
import random
from copy import copy
from dataclasses import replace

import pytest

import workbench as wb
from workbench.engines.base import Replay
from workbench.engines.python import install as installing
from workbench.engines.python.smoke import smoke_test
from workbench.engines.python.worker import stubs
from workbench.engines.python.worker.faults import DriverFault
from workbench.engines.python.worker.recording import Recording
from workbench.engines.vllm.engine import Vllm
from workbench.errors import Blocked, InputError, WorkbenchError
from workbench.runs.replay import replay_case
from workbench.trace import Delta, Step, Trace

RELEASES = {
    "vllm": [f"0.{minor}.0" for minor in range(14, 37)],
    "sglang": [*(f"0.5.{patch}" for patch in range(8, 24)), "1.0.1"],
}
FAMILIES = ("minimax-m2", "gpt-oss")


def chosen():
    for name, (oldest, *between, newest) in RELEASES.items():
        if os.environ.get("WORKBENCH_TEST_RELEASES") != "all":
            between = [random.Random(25).choice(between)]
        yield from (f"{name}@{version}" for version in (oldest, *between, newest))


@pytest.mark.parametrize("release", list(chosen()))
def test_a_release_passes_the_smoke_test_and_replays_two_families_on_every_endpoint(release):
    fixtures = list(wb.load_fixtures(family=FAMILIES))
    with wb.engine(release) as live:
        live.engine._smoke_test()
        for api in live.engine._host.found["fields"]:
            engine = copy(live.engine)
            engine.settings = replace(engine.settings, api=api)
            cases = [replay_case(engine, fixture, ["token"]) for fixture in fixtures]
            assert [(case.fixture_id, case.reason) for case in cases if case.status == "error"] == []
            judged = {case.family for case in cases if any(parse.tool_calls for parse in case.parses.values())}
            takes_no_functions = all(
                "input_value='function'" in (case.reason or "") for case in cases if case.fixture.tools
            )
            assert judged == set(FAMILIES) or (api == "responses" and takes_no_functions), (api, cases[0].reason)


def test_an_old_release_shows_a_bug_that_was_fixed_since_and_says_how_old_it_is():
    tools = [{"type": "function", "function": {"name": "tide", "parameters": {"type": "object", "properties": {}}}}]
    raw = '[TOOL_CALLS]tide[ARGS]{"at": "Uig"}'
    with wb.engine("vllm@0.14.0") as old:
        case = old.replay(raw, model="mistralai/Ministral-3-14B-Instruct-2512", tools=tools, strategies=["one"])
        assert (case.harm, str(case.build.date)) == ("client-error", "2026-01-20")
        assert "IndexError" in case.traces["one"].traceback
        assert old.replay("glm/glm47--reasoned-call", strategies=["token"]).setup.reasoning_parser == "glm45"
        assert "use vllm@0.36.0" in old.replay("gemma4/31b--one-call").reason


def test_an_endpoint_that_a_release_lacks_is_refused_if_asked_for_and_else_translated():
    with pytest.raises(InputError, match="has no messages endpoint"):
        wb.explain("glm/glm47--one-call", "sglang@0.5.8", api="messages")
    request = {"model": "Qwen/Qwen3-4B-Instruct-2507", "max_tokens": 9, "system": "Be brief."}
    request |= {"messages": [{"role": "user", "content": "Hi"}], "tools": [{"name": "tide", "input_schema": {}}]}
    with wb.engine("sglang@0.5.8") as live:
        case = live.replay("Hello", request=request)
    assert (case.api, case.status) == ("chat", "pass")


def test_a_release_that_is_too_old_is_refused_before_anything_is_installed(tmp_path, monkeypatch):
    monkeypatch.setenv("WORKBENCH_CACHE", str(tmp_path))
    with pytest.raises(WorkbenchError, match=r"vllm 0.13.0 is too old to replay. Use 0.14.0"):
        installing.install(Vllm.distribution, "0.13.0")
    assert not list(tmp_path.iterdir())


def test_a_default_release_that_cannot_run_a_model_names_one_that_can():
    case = wb.explain("deepseek/v41--one-call", "sglang", strategy="token")
    if case.status == "unsupported":  # which it is where the package index lacks SGLang's helper
        named = next(word for word in case.reason.split() if word.startswith("sglang@"))
        case = wb.explain("deepseek/v41--one-call", named, strategy="token")
    assert case.status == "pass"


@pytest.fixture(scope="module")
def sound():
    with wb.engine("vllm") as live:
        yield lambda script: live.engine.replay_with(script, ["token"], live.engine._smoke_parsers(script.model))


def answering(delta):
    return Replay({"token": Trace("token", (Step(1, (delta,)),))}, {})


def without_grammar(sound, script):
    try:
        return sound(script)
    except Blocked:
        return answering(Delta("Good day"))


@pytest.mark.parametrize(
    ("broken", "words"),
    [
        (lambda sound, script: answering(Delta("Good day")), "reasoning and a call"),
        (lambda sound, script: sound(script) if script.stop else answering(Delta(finish_reason="stop")), "a cut call"),
        (
            lambda sound, script: sound(
                replace(script, tokens=script.tokens[:-1]) if b"day" in script.tokens[-1].data else script
            ),
            "Good day",
        ),
        (without_grammar, "a grammar for JSON took plain words"),
    ],
)
def test_the_smoke_test_fails_a_broken_driver(sound, broken, words):
    assert smoke_test(sound, sound, has_grammars=True) is None
    assert words in smoke_test(*[lambda script: broken(sound, script)] * 2, has_grammars=True)


def test_a_bug_in_one_parser_does_not_fail_the_smoke_test(sound):
    def replay(script):
        return answering(Delta("Oops")) if "Qwen" in script.model.repo else sound(script)

    assert smoke_test(replay, replay, has_grammars=True) is None


@pytest.mark.parametrize("touch", [lambda stub: stub(), bool, list, int, lambda stub: stub[0]])
def test_a_stub_that_a_request_touches_is_an_error_even_before_the_first_token(touch):
    async def app(scope, receive, send):
        touch(stubs._inert("absent.thing"))

    recording = Recording({"path": "/", "body": "", "chunks": [[1]]}, True, lambda _: None)
    with pytest.raises(DriverFault, match=r"used absent\.thing, which is only a stub"):
        asyncio.run(recording.record(app))


def test_vllm_takes_a_thinking_budget_as_its_server_does():
    assert wb.explain("gemma4/31b--reasoned-answer", "vllm", api="messages").parses
