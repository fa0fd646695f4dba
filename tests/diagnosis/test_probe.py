import json
import socket

import pytest
from captures import call, command, request, tool, whole
from proxy import FAULTS, ollama, serving  # noqa: F401

from workbench.diagnosis.doctor import doctor
from workbench.diagnosis.probe.sending import probe
from workbench.errors import InputError, WorkbenchError

TIDES = request(tools=[tool("tide_table")], stream=True)
PROMPTS = {
    "Uig": "parallel",
    "hello": "answer",
    "ferry": "nested",
    "港": "Unicode",
    "sail": "whitespace",
    "clock": "clock",
}
SOUND, BROKEN = (json.dumps(whole(call(arguments))) for arguments in ('{"harbour": "Oban"}', "{"))


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_suite_on_a_real_server(ollama, capsys):  # noqa: F811
    def respond(handler, body):
        last = body["messages"][-1]
        name = next((name for word, name in PROMPTS.items() if word in last["content"]), "single")
        handler.answer(ollama(body, "answer" if last["role"] == "tool" else name))

    with serving(respond) as server:
        status, out, err = command(capsys, "probe", "--base-url", server.url, "--model", "glm-4.7", "--json")
    done = json.loads(out)
    assert ("at most 18 requests" in err, len(server.requests)) == (True, 18)
    # Ollama's parser really does trim the whitespace around a value.
    assert [row["trial"] for row in done["rows"] if row["failed"]] == ["whitespace", "whitespace, streamed"]
    assert (status, done["conclusion"]) == (1, "2 of 18 answers were faulty: whitespace; whitespace, streamed.")
    _, said, answered = server.requests[-1]["messages"]
    assert (said["reasoning"], said["tool_calls"][0]["id"]) == ("Hm.", answered["tool_call_id"])
    saved = doctor(done["folder"])
    assert (saved.errors, [(rate.streamed, rate.total) for rate in saved.rates]) == ([], [(False, 9), (True, 9)])


@pytest.mark.parametrize("fault", FAULTS)
def test_each_injected_fault_is_found_and_saved(ollama, fault):  # noqa: F811
    def respond(handler, body):
        text = ollama(body, "parallel")
        FAULTS[fault](handler, text) if len(handler.server.requests) == 1 else handler.answer(text)

    body = TIDES | {"parallel_tool_calls": False}
    ollama(body, "parallel"), ollama(body | {"stream": False}, "parallel")  # so that only a stall can time out
    with serving(respond) as server:
        done = probe(server.url, request=body, repeat=1, timeout=1 if "stall" in fault else 30)
    given, unstreamed = done.rows
    is_silence = fault in ("rate-limited", "server-error", "stream-cut before any byte")
    assert fault.split()[0] in given.codes
    assert (given.failed, given.unanswered, unstreamed.codes) == (not is_silence, is_silence, {})
    assert ("Nothing can be concluded" in done.conclusion) == is_silence
    assert {found.code for found in doctor(done.folder).errors} == given.codes.keys()


def test_an_ignored_tool_choice_on_a_real_server(ollama):  # noqa: F811
    with serving(lambda handler, body: handler.answer(ollama(body, "answer"))) as server:
        done = probe(server.url, request=TIDES | {"tool_choice": "required"}, repeat=1)
    assert [row.trial for row in done.rows if "tool-choice-ignored" not in row.codes] == ["tool_choice auto"]
    assert "no single change was seen to give sound calls" in done.conclusion


def failing(condition):
    return serving(lambda handler, body: handler.answer(BROKEN if condition(body) else SOUND))


def test_one_thing_changes_at_a_time():
    body = request(tools=[tool("a"), tool(), tool("b")], tool_choice="required", stream=True, stream_options={})
    with failing(lambda body: body["stream"]) as first, failing(lambda body: True) as second:
        done = probe([first.url, second.url], request=body)
    changed = [{key for key in {*body, *sent} if body.get(key) != sent.get(key)} for sent in first.requests[:5]]
    assert changed == [set(), {"stream", "stream_options"}, {"tool_choice"}, {"parallel_tool_calls"}, {"tools"}]
    assert (first.requests[4]["tools"], second.requests) == ([tool()], [body] * 5)
    assert done.conclusion.endswith("help by more than chance explains: streaming off (0 of 5).")


@pytest.mark.parametrize(
    ("condition", "repeat", "words"),
    [
        (lambda body: body["stream"], 2, "Chance could explain the lower counts of streaming off (0 of 2)"),
        (lambda body: True, 2, "try a second route"),
        (lambda body: False, 5, "still allows a failure rate of up to 45%"),
        (lambda body: not body["stream"], 1, "Faults came only after a change: streaming off (1 of 1)"),
    ],
)
def test_the_conclusion_is_no_stronger_than_the_evidence(condition, repeat, words):
    with failing(condition) as server:
        assert words in probe(server.url, request=request(stream=True), repeat=repeat).conclusion


def test_requests_are_capped_and_a_silent_route_is_left_alone():
    with serving(lambda handler, body: handler.answer("", 429)) as server:
        with pytest.raises(InputError, match="would send 72 requests"):
            probe(server.url, "m", repeat=4)
        assert server.requests == []
        assert "14 requests were not sent" in probe(server.url, "m").conclusion
    assert len(server.requests) == 4


def test_a_key_goes_only_to_its_route_and_is_never_saved(monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("FIRST_KEY", "first0secret")
    monkeypatch.setenv("OPENAI_API_KEY", "unnamed0secret")
    (tmp_path / "r").write_text(f"curl -H 'Authorization: Bearer pasted0secret' -d '{json.dumps(request())}'")

    def echo(handler, body):
        handler.answer(json.dumps({"error": f"no {handler.headers['Authorization']}".replace("Bearer", "")}), 400)

    with serving(echo) as first, serving(echo) as second, serving(echo) as proxy:
        monkeypatch.setenv("http_proxy", proxy.url.removesuffix("/v1"))
        monkeypatch.setenv("no_proxy", "")
        routes = ["--base-url", first.url, "--base-url", second.url]
        status, *printed = command(capsys, "probe", *routes, "--key-env", "FIRST_KEY", "--request", "r", "--repeat", 1)
    assert (status, set(first.keys), second.keys, proxy.keys) == (1, {"Bearer first0secret"}, [None], [])
    saved = [path.read_text() for path in tmp_path.glob("probes/*/*")]
    assert (len(saved), "secret" in "".join([*saved, *printed])) == (4, False)


def test_a_redirect_is_not_followed(monkeypatch):
    monkeypatch.setenv("KEY", "first0secret")
    with (
        failing(bool) as other,
        serving(lambda handler, body: handler.answer("", 307, Location=f"{other.url}/chat/completions")) as server,
        pytest.raises(InputError, match="redirect, which is not followed"),
    ):
        probe(server.url, "m", key_env="KEY")
    assert (len(server.requests), other.requests) == (1, [])


def test_bad_usage_is_refused_without_repeating_a_key():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}/v1"
        for arguments, message in (
            ((url, "m", None, "sk-secret"), "not its value"),
            ((url.replace("//", "//me:secret@"), "m"), "no password"),
            ((url,), "Give one --model"),
            ((url, "m", whole()), "exactly one Chat Completions request"),
            ((url, "m"), "Cannot reach"),
        ):
            with pytest.raises(WorkbenchError, match=message) as refusal:
                probe(*arguments)
            assert "secret" not in str(refusal.value)


def test_a_route_whose_credit_runs_out_is_left():
    def respond(handler, body):
        handler.answer(SOUND) if len(handler.server.requests) == 1 else handler.answer('{"error": "No credit"}', 402)

    with serving(respond) as server:
        done = probe(server.url, request=request())
    assert (len(server.requests), sum(row.failed for row in done.rows)) == (2, 0)
    assert "was left when it answered 402" in done.conclusion


@pytest.mark.parametrize(("header", "waits"), [("7", [7, 7]), ("3600", []), ("Fri, 01 Jan 2100 00:00:00 GMT", [])])
def test_retry_after_is_waited_for_or_the_route_is_left(monkeypatch, header, waits):
    slept = []
    monkeypatch.setattr("workbench.diagnosis.probe.sending.sleep", slept.append)
    with serving(lambda handler, body: handler.answer("", 429, Retry_After=header)) as server:
        probe(server.url, request=request(), repeat=1)
    assert (slept, len(server.requests)) == (waits, len(waits) + 1)


def test_a_placeholder_key_does_not_change_the_request():
    body = request(user="/home/u/.cache/lm-studio/x")
    with failing(bool) as server:
        probe(server.url, request=f"curl -H 'Authorization: Bearer lm-studio' -d '{json.dumps(body)}'", repeat=1)
    assert server.requests[0] == body
