"""Whole requests, prompts and every endpoint on the real Ollama and llama-server.

Builds from source join in when WORKBENCH_TEST_OLLAMA and WORKBENCH_TEST_LLAMACPP name their binaries.
"""

import json
import os
from dataclasses import replace
from itertools import pairwise

import httpx
import pytest
from helpers import GLM, WRITE, glm_call, workbench

import workbench as wb
from workbench.corpus.identify import load_model
from workbench.corpus.pasted import pasted_fixture
from workbench.corpus.script import script_for
from workbench.corpus.tokens import tokenize
from workbench.engines.base import Settings
from workbench.engines.ollama.setup import setup_for, setup_in
from workbench.engines.registry import list_engines
from workbench.engines.server import injection
from workbench.engines.server.scripted_model import ScriptedModel
from workbench.engines.server.slot import Slot
from workbench.engines.versions import version_order
from workbench.errors import Blocked, InputError, Refused, Unsupported
from workbench.formats.models import Template, like, model_named
from workbench.wire.protocols import PATHS
from workbench.wire.request import read_request
from workbench.wire.translate import body_for

QUESTION = {"role": "user", "content": "Write it , it 's short ."}
PAST_CALL = {"id": "call_1", "type": "function", "function": {"name": "write", "arguments": '{"text": "first"}'}}
SECOND_TURN = [
    QUESTION,
    {"role": "assistant", "content": "", "tool_calls": [PAST_CALL]},
    {"role": "tool", "tool_call_id": "call_1", "content": "Written."},
]
ANY_OBJECT = {"type": "json_schema", "json_schema": {"name": "answer", "schema": {"type": "object"}}}
CALL = glm_call("a b")


def own_binary(engine):
    variable = f"WORKBENCH_TEST_{engine.upper()}"
    return os.environ.get(variable) or pytest.skip(f"{variable} names no current {engine} that was built from source")


@pytest.fixture(scope="module")
def started():
    """A warm engine by name: `new-` in front stands for the build from source."""
    lives = {}

    def start(name):
        engine = name.removeprefix("new-")
        if name not in lives:
            lives[name] = wb.engine(engine, bin=None if engine == name else own_binary(engine))
        return lives[name]

    yield start
    for live in lives.values():
        live.close()


@pytest.fixture(params=["ollama", "llamacpp", "new-ollama", "new-llamacpp"])
def server(request, started):
    return started(request.param)


@pytest.fixture(params=["ollama", "new-ollama"])
def ollama(request, started):
    return started(request.param)


@pytest.fixture(params=["llamacpp", "new-llamacpp"])
def llamacpp(request, started):
    return started(request.param)


def asking(api="chat", messages=(QUESTION,), **fields):
    body = {"model": GLM, "messages": list(messages), "tools": [WRITE], "reasoning_effort": "none"} | fields
    return read_request(body_for(read_request(body), api), path=PATHS[api])


def script_of(raw, request):
    fixture = pasted_fixture(raw, model_named(GLM), request)
    return script_for(fixture, tokenize(fixture))


def exchange(live, raw, request, **fields):
    body = json.dumps(request.body | fields).encode()
    return live.engine.exchange(script_of(raw, request), PATHS[request.protocol], body, "token")


def test_a_second_turn_replays_on_every_endpoint_and_its_deltas_keep_their_tokens(server):
    placed = {}
    for api in server.engine.apis:
        case = server.replay(f"Once more.{CALL}", request=asking(api, SECOND_TURN))
        streamed = case.traces["token"].parse
        assert (streamed.content, len(streamed.tool_calls), case.config["endpoint"]) == ("Once more.", 1, PATHS[api])
        assert ("steps" in case.config) == (api in ("messages", "responses"))
        placed[api] = ["".join(delta.content for delta in step.deltas) for step in case.traces["token"].steps]
    assert all(texts == placed["chat"] for texts in placed.values())


def test_the_prompt_is_the_same_on_every_endpoint_and_holds_no_injection(server):
    prompts = [server.engine.prompt(model_named(GLM), asking(api, SECOND_TURN)) for api in server.engine.apis]
    for prompt in prompts:
        assert f"<|user|>{QUESTION['content']}<|assistant|>" in prompt
        assert (
            "<arg_value>first</arg_value></tool_call><|observation|><tool_response>Written.</tool_response>" in prompt
        )
        assert "¤" not in prompt


@pytest.mark.parametrize("api", ["messages", "responses"])
def test_a_scripted_model_off_script_is_caught_where_there_are_no_logprobs(server, api, monkeypatch):
    aliases = ScriptedModel.aliases
    monkeypatch.setattr(ScriptedModel, "aliases", lambda self, s: aliases(self, replace(s, tokens=s.tokens[::-1])))
    case = server.replay("one two three", request=asking(api))
    assert (case.status, "left its script" in case.reason) == ("error", True)


def test_a_refusal_is_a_result_in_the_engines_words(server):
    request = asking(messages=[{"role": "user", "content": 7}, QUESTION])
    with pytest.raises(Refused, match="content"):
        server.engine.replay(script_of(CALL, request), [])
    response = exchange(server, CALL, request)
    assert (response.status, "content" in json.loads(b"".join(response.chunks))["error"]["message"]) == (400, True)


def test_a_stop_string_ends_a_replay_without_blame_and_cuts_a_clients_answer(server):
    request = asking(stop=["two"])
    assert "the request's stop 'two'" in server.replay("one two three", request=request).reason
    answer = json.loads(b"".join(exchange(server, "one two three", request).chunks))
    assert answer["choices"][0]["message"]["content"].strip() == "one"
    assert server.replay("one twin three", request=request).status == "pass"


def test_a_request_with_ollamas_options_goes_through_an_endpoint_that_the_server_has(server):
    request = read_request(asking().body | {"options": {"stop": ["two"]}})
    api = "ollama" if server.engine.name == "ollama" else "chat"
    case = server.replay(CALL, request=request)
    assert (case.api, case.config["endpoint"], list(case.findings)) == (api, PATHS[api], [])
    stopped = server.replay("one two three", request=request)
    assert (stopped.api, stopped.harm, "the request's stop 'two'" in stopped.reason) == (api, None, True)


def test_a_format_allows_its_json_and_blocks_anything_else(server):
    request = asking(model="Qwen/Qwen3-Coder-30B-A3B-Instruct", tools=[], response_format=ANY_OBJECT)
    assert server.replay('{"a": 1}', request=request, expected={"content": '{"a": 1}'}).status == "pass"
    assert server.replay("No JSON here", request=request).shown_status == "blocked"


def test_a_clients_limit_cuts_the_answer(server):
    answer = json.loads(b"".join(exchange(server, "one two three", asking(), max_tokens=1).chunks))
    assert (answer["choices"][0]["message"]["content"], answer["choices"][0]["finish_reason"]) == ("one", "length")


def test_a_client_that_hangs_up_or_sends_no_json_spoils_nothing(server):
    exchange(server, CALL, asking(), stream=True).chunks.close()
    broken = server.engine.exchange(script_of(CALL, asking()), PATHS["chat"], b"{", "token")
    assert (broken.status >= 400, b"error" in b"".join(broken.chunks)) == (True, True)
    assert b"data: [DONE]" in b"".join(exchange(server, CALL, asking(), stream=True).chunks)


def test_a_client_that_gets_errors_of_the_parser_spoils_nothing(ollama):
    for _ in range(5):  # each takes two of the eight slots
        answer = exchange(ollama, "<tool_call>write<arg_key>a</arg_key></tool_call> and more", asking())
        assert (answer.status, b"error" in b"".join(answer.chunks)) == (500, True)


def test_only_the_chat_endpoints_are_passed_on(server):
    with pytest.raises(Unsupported, match="/v1/chat/completions"):
        server.engine.exchange(script_of(CALL, asking()), "/api/tags", b"{}", "token")


def test_a_picture_is_unsupported_and_no_refusal(server):
    picture = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:image/png;base64,"}}]}
    assert "only text" in server.replay("Hi", request=asking(messages=[picture])).reason


@pytest.mark.parametrize("api", ["chat", "responses"])
def test_llamacpp_holds_the_model_to_its_choice(llamacpp, api):
    assert llamacpp.replay(CALL, request=asking(api, tool_choice="required")).status == "pass"
    single = asking(api, parallel_tool_calls=False)
    case = llamacpp.replay(CALL + CALL, request=single)
    assert (case.shown_status, case.refused_token) == ("blocked", len(case.tokenization.tokens) // 2)
    with pytest.raises(Blocked):
        exchange(llamacpp, CALL + CALL, single)


def test_llamacpp_ignores_a_named_choice(llamacpp):
    case = llamacpp.replay("No.", request=asking(tool_choice={"type": "function", "function": {"name": "write"}}))
    assert (case.status, case.config["ignored"]) == ("pass", ["tool_choice"])


def test_ollama_ignores_the_choice_and_says_so(ollama):
    case = ollama.replay(CALL + CALL, request=asking(tool_choice="none", parallel_tool_calls=False))
    assert (len(case.trace.parse.tool_calls), case.config["ignored"]) == (2, ["tool_choice", "parallel_tool_calls"])


def test_ollama_shows_no_prompt_from_a_fallback_template(ollama):
    case = ollama.replay("qwen3-hermes/qwen3--one-call")
    assert (case.status, case.config["parser"], case.config["template"]["stand_in"]) == ("pass", "Go template", True)
    with pytest.raises(Unsupported, match="Go template that the workbench lacks"):
        ollama.engine.prompt(case.fixture.model, asking())


def test_a_modelfile_gives_the_parser_and_the_renderer(tmp_path):
    (path := tmp_path / "Modelfile").write_text(
        "FROM x\r\nTEMPLATE {{ .Prompt }}\r\nRENDERER glm-4.7\r\nPARSER glm-4.7\r\n"
    )
    assert (setup_in(path).parser, setup_in(path).renderer) == ("glm-4.7", "glm-4.7")


def test_a_new_ollama_leaves_a_model_without_a_parser_to_llama_server(started):
    case = started("new-ollama").replay("glm/glm45--two-calls")
    assert (case.config["parser"], len(case.trace.parse.tool_calls)) == ("llama-server's, from the template", 2)
    assert "no built-in parser" in started("ollama").replay("glm/glm45--two-calls").reason


def test_ollamas_choice_for_an_imported_model_and_for_one_of_its_store():
    imported = like(load_model(GLM), "me/tuned", "template", Template("{{ tools }}", "file", official=True))
    assert setup_for(imported, None, runs_llama_server=True).chat_template is imported.template
    assert setup_for(imported, None, runs_llama_server=False).parser == "glm-4.7"
    stored = replace(imported, engines={"ollama": {"template": "{{ .Tools }}"}})
    assert setup_for(stored, None, runs_llama_server=False).manifest["template"] == "{{ .Tools }}"


def test_a_servers_own_flags_change_its_parse_and_are_recorded():
    with wb.engine("llamacpp", engine_args=["--skip-chat-parsing"], api="responses") as live:
        run = live.run(list(wb.load_fixtures(id="glm/glm47--one-call")))
    assert (run.name, run.engine.details["engine_args"]) == ("llamacpp-9222-responses", ["--skip-chat-parsing"])
    assert run.cases[0].trace.parse.tool_calls == ()


@pytest.mark.parametrize(
    ("engine", "argument", "words"),
    [
        ("llamacpp", "--port 1", "keeps llama-server private"),
        ("llamacpp", "--no-such-flag", "invalid argument: --no-such-flag"),
        ("ollama", "OLLAMA_MODELS=elsewhere", "keeps Ollama private"),
        ("ollama", "--verbose", "no flags"),
    ],
)
def test_a_bad_flag_is_named(engine, argument, words):
    with pytest.raises(InputError, match=words), wb.engine(engine, engine_args=[argument]) as live:
        live.replay("glm/glm47--one-call")


def test_recorded_flags_hold_no_key_and_no_path():
    settings = Settings(engine_args=["--api-key s3cret --chat-template-file /home/me/t.jinja", "--hf-token=s3cret"])
    assert settings.details == {
        "engine_args": ["--api-key", "***", "--chat-template-file", "t.jinja", "--hf-token=***"]
    }


def test_the_program_on_path_is_listed_and_run(started, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(InputError, match="needs `ollama` on PATH"):
        wb.engine("ollama@system").replay("glm/glm47--one-call")
    (tmp_path / "ollama").symlink_to(started("ollama").engine.binary)
    assert {each.name: each.system for each in list_engines() if each.system} == {"ollama": tmp_path / "ollama"}
    assert "ollama@system" in workbench("engines", cwd=tmp_path).stdout
    with wb.engine("ollama@system") as live:
        assert live.replay("glm/glm47--one-call").status == "pass"
    with pytest.raises(InputError, match="--python"):
        wb.engine("vllm@system")


def test_builds_between_releases_stay_apart(tmp_path):
    names = []
    for number, commit in enumerate(["aaaaaaa", "bbbbbbb", "unknown", "unknown"]):
        binary = tmp_path / f"server{number}"
        binary.write_text(f"#!/bin/sh\n# {number}\necho 'version: 1.0.0-dev (build 1, commit {commit})'\n")
        binary.chmod(0o755)
        names.append(wb.engine("llamacpp", bin=binary).name)
    assert (names[0], len(set(names))) == ("llamacpp-1.0.0-dev+aaaaaaa", 4)


def test_versions_come_after_build_numbers():
    ordered = ["8646", "9222", "0.24.0", "0.33.0-rc2+fb30760", "0.33.0", "1.0.0-dev+f5e6915", "1.0.0"]
    assert all(version_order(older) < version_order(newer) for older, newer in pairwise(ordered))


def test_the_injection_goes_after_the_last_text_that_the_model_did_not_write():
    result = {"type": "tool_result", "tool_use_id": "1", "content": [{"type": "text", "text": "Done"}]}
    body = {"messages": [QUESTION, {"role": "user", "content": [result]}, {"role": "assistant", "content": "So"}]}
    last, first = injection.places(body)
    assert injection.injected(body, last, "!")["messages"][1]["content"][0]["content"][0]["text"] == "Done !"
    assert (first, result["content"][0]["text"]) == (("messages", 0, "content"), "Done")


def test_an_output_that_the_servers_prompt_would_not_lead_to_is_not_judged(llamacpp):
    script = script_of(f"Hm.</think>{CALL}", asking(reasoning_effort="high"))
    assert llamacpp.engine.replay(script, []).traces["nonstream"].parse.reasoning_content == "Hm."
    with pytest.raises(Unsupported, match="does not open the reasoning"):
        llamacpp.engine.replay(replace(script, request=asking()), [])


def test_a_stop_token_that_is_also_a_stop_string_is_no_departure(server):
    stop = script_of("Hi", asking()).stop.text
    assert server.replay("Hi", request=asking(stop=[stop])).status == "pass"


def test_llama_server_shows_the_request_to_no_one_else(llamacpp):
    llamacpp.replay("Hi", request=asking())
    assert httpx.get(llamacpp.engine._host.http.base_url.join("/slots"), trust_env=False).status_code == 401


def test_a_new_ollama_on_the_public_fixtures_of_its_glm_parser(started, public):
    fixtures = [fixture for fixture in public.values() if fixture.family == "glm" and "glm45" not in fixture.id]
    cases = started("new-ollama").run(fixtures, jobs=1).cases
    failing = {case.fixture_id.removeprefix("glm/glm47-") for case in cases if case.status == "fail"}
    assert failing == {"marker-in-arguments", "significant-whitespace", "truncated-before-close-call"}
    assert sum(case.status == "pass" for case in cases) == 29


def test_a_grammar_behind_an_error_that_made_ollama_give_up_is_a_block(started, tmp_path, monkeypatch):
    # llama-server takes the id of its own sample call for a marker, and then fails to parse what its grammar allows.
    (path := tmp_path / "ids.jinja").write_text(
        "{{ tools | tojson if tools }}{% for m in messages %}<|begin|>{{ m.role }}"
        "{% if m.content %}<|content|>{{ m.content }}{% endif %}{% if m.tool_calls %}<|tool_calls|>"
        "{% for c in m.tool_calls %}<|one|>{{ c.id }}<|name|>{{ c.function.name }}"
        "<|args|>{{ c.function.arguments | tojson }}<|done|>{% endfor %}{% endif %}<|im_end|>{% endfor %}"
        "{% if add_generation_prompt %}<|begin|>assistant{% endif %}"
    )
    raw = '<|tool_calls|><|one|>call00000<|name|>write<|args|>{"text": "one two one two"}<|done|>'
    last_task = Slot.last_task

    def as_if_cancelled(slot):
        """Whether Ollama cancels a task before its end is a race. A cancelled one leaves no text of its own."""
        task = last_task(slot)
        return replace(task, generated=b"") if b"two" in task.generated else task

    live = started("new-ollama")
    monkeypatch.setattr(Slot, "last_task", as_if_cancelled)
    case = live.replay(pasted_fixture(raw, load_model(path), asking()))
    assert (case.shown_status, case.refused_token) == ("blocked", 4)
