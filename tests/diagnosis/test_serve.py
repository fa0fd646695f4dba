"""`serve --upstream`: what passes, who is refused, how an exchange ends, and what is kept."""

import errno
import gzip
import json
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import islice
from types import SimpleNamespace

import httpx
import openai
import psutil
import pytest
from upstreams import ASK, Break, call_stream, event, provider, text_stream

import workbench as wb
from workbench.diagnosis.doctor import diagnose
from workbench.diagnosis.exchange import Exchange
from workbench.diagnosis.serve.backend import ClientRequest
from workbench.diagnosis.serve.upstream import Upstream
from workbench.errors import InputError

KEY = "k3y-0f-the-user-7391-zzQ"
PATIENCE = 20  # seconds, which only a failing test uses up


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    state = SimpleNamespace(answer=None, lines=[])
    out = tmp_path_factory.mktemp("captures")
    with (
        provider(lambda request: state.answer(request)) as state.upstream,
        wb.serve(upstream=state.upstream.url, out=out, show=state.lines.append) as state.server,
        httpx.Client(base_url=state.server.url, trust_env=False, timeout=PATIENCE) as state.client,
    ):
        yield state


@pytest.fixture
def rig(shared):
    """One server for most tests, with `saved()` giving the captures of this test alone."""
    before = len(shared.server.captures)
    shared.saved = lambda: shared.server.captures[before:]
    shared.answer = lambda request: call_stream()
    shared.lines.clear()
    shared.upstream.seen.clear()
    shared.upstream.lost_client.clear()
    return shared


def blamed(*paths):
    return [(found.code, found.layer) for found in wb.doctor(*paths).errors]


def test_the_request_and_the_answer_pass_unchanged(rig):
    body = json.dumps(ASK, indent=3).encode()
    rig.answer = lambda request: (200, {"X-Request-Id": "r1", "Set-Cookie": "a=b"}, call_stream())
    headers = {"Authorization": f"Bearer {KEY}", "X-Title": "mine"}
    response = rig.client.post("/chat/completions?api-version=1%202", content=body, headers=headers)
    rig.client.cookies.clear()
    rig.client.post("/chat/completions", content=body)
    rig.client.cookies.clear()

    first, second = rig.upstream.seen
    assert (first.path, first.body) == ("/v1/chat/completions?api-version=1%202", body)
    assert {name: first.headers[name] for name in headers} == headers
    assert (second.headers["Authorization"], second.headers["Cookie"]) == (None, None)  # nothing of another client's
    assert (response.content, response.headers["X-Request-Id"]) == (b"".join(call_stream()), "r1")
    assert wb.doctor(rig.saved()[0]).parse.tool_calls[0].arguments == '{"city": "Uig"}'


@pytest.mark.parametrize(
    ("base", "path", "expected"),
    [
        ("/v1", "/v1/chat/completions", "/v1/chat/completions"),
        ("", "/v1/messages", "/v1/messages"),
        ("/api/paas/v4/", "/v1/chat/completions", "/api/paas/v4/chat/completions"),
        ("/v1beta/openai", "/v1/models", "/v1beta/openai/models"),
        ("/api/anthropic", "/v1/messages", "/api/anthropic/v1/messages"),
        ("/api/v1", "/v1/messages", "/api/v1/messages"),
        ("/v1", "/api/chat", "/api/chat"),
        ("/v1/chat/completions", "/v1/chat/completions", "/v1/chat/completions"),
    ],
)
def test_the_base_url_is_the_one_that_the_client_had(rig, base, path, expected):
    root = rig.upstream.root
    assert Upstream(root + base, 1).url_of(ClientRequest("POST", path, "", [], b"")) == root + expected


def test_each_chunk_arrives_before_the_next_is_sent(rig):
    arrived = threading.Semaphore(0)

    def in_step(request):
        for chunk in (b"data: {", b'"choices": []}', b"\n\n"):  # not even a whole line is waited for
            yield chunk
            if not arrived.acquire(timeout=PATIENCE):
                raise Break

    rig.answer, chunks = in_step, []
    with rig.client.stream("POST", "/chat/completions", json=ASK) as response:
        for chunk in response.iter_raw():
            chunks.append(chunk)
            arrived.release()
    assert len(chunks) == 3


def test_an_error_and_a_compressed_answer_pass_and_are_readable(rig):
    error = json.dumps({"error": {"message": "Slow down.", "type": "rate_limit"}}).encode()
    headers = {"Content-Encoding": "gzip", "Content-Type": "application/json", "Retry-After": "7"}
    rig.answer = lambda request: (429, headers, [gzip.compress(error)])
    response = rig.client.post("/chat/completions", json=ASK)
    assert (response.status_code, response.content, response.headers["Retry-After"]) == (429, error, "7")
    assert "Slow down." in rig.saved()[0].read_text()


def test_other_requests_pass_and_are_not_kept(rig):
    rig.answer = lambda request: (200, {"Content-Type": "application/json"}, [b'{"data": []}'])
    assert rig.client.get("/models").json() == {"data": []}
    assert (rig.upstream.seen[0].method, rig.saved()) == ("GET", [])


def test_a_request_that_is_not_json_passes_and_is_kept(rig):
    assert rig.client.post("/chat/completions", content=b'{"messages": [oops').status_code == 200
    assert "oops" in rig.saved()[0].read_text()


def test_a_request_in_no_shape_is_kept_and_stops_no_later_capture(rig):
    for body in (b'{"messages": 7, "x": "\\ud800"}', b"[" * 100_000, b"\xff\xfe", json.dumps(ASK).encode()):
        assert rig.client.post("/chat/completions", content=body).status_code == 200
    assert len(rig.saved()) == 4
    assert "weather" in rig.lines[-1]


def test_it_listens_on_loopback_only(rig):
    port = httpx.URL(rig.server.url).port
    listening = [each for each in psutil.Process().net_connections() if each.status == "LISTEN"]
    assert [each.laddr.ip for each in listening if each.laddr.port == port] == ["127.0.0.1"]


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "page.example"},
        {"Host": "localhost.page.example:80"},
        {"Origin": "https://page.example"},
        {"Origin": "null"},
        {"Origin": "http://localhost:1"},
        {"Sec-Fetch-Site": "cross-site"},
    ],
)
@pytest.mark.parametrize("method", ["POST", "GET", "OPTIONS"])
def test_a_web_page_and_a_foreign_host_are_refused(rig, headers, method):
    response = rig.client.request(method, "/chat/completions", json=ASK, headers=headers)
    assert (response.status_code, rig.upstream.seen, rig.saved()) == (403, [], [])
    assert "access-control-allow-origin" not in response.headers


def test_no_path_leads_to_another_server_or_out_of_the_base_url(rig):
    with provider(lambda request: text_stream()) as other:
        place = other.root.removeprefix("http://")
        for target in (f"{other.url}/models", f"//{place}/v1/models", f"@{place}/", "/v1/../x", "/v1/%2e%2e/x"):
            with socket.create_connection(("127.0.0.1", httpx.URL(rig.server.url).port), PATIENCE) as client:
                client.sendall(f"GET {target} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
                assert client.recv(100).startswith(b"HTTP/1.1 400"), target
    assert other.seen == rig.upstream.seen == []


def test_neither_the_server_nor_its_client_follows_a_redirect(rig):
    with provider(lambda request: text_stream()) as other:
        rig.answer = lambda request: (307, {"Location": f"{other.url}/chat/completions"}, [])
        response = rig.client.post("/chat/completions", json=ASK, headers={"X-Api-Key": KEY}, follow_redirects=True)
    assert (response.status_code, other.seen) == (502, [])
    assert other.url in response.json()["error"]["message"]


def test_a_proxy_from_the_environment_never_sees_a_plain_request(rig, monkeypatch, tmp_path):
    with provider(lambda request: text_stream()) as other:
        for name in ("HTTP_PROXY", "http_proxy", "ALL_PROXY"):
            monkeypatch.setenv(name, other.root)
        for name in ("NO_PROXY", "no_proxy"):
            monkeypatch.setenv(name, "")
        with wb.serve(upstream=rig.upstream.url, out=tmp_path) as server:
            rig.client.post(f"{server.url}/chat/completions", json=ASK)
    assert (len(rig.upstream.seen), other.seen) == (1, [])


@pytest.mark.parametrize(
    "given",
    [
        {"headers": {"Authorization": f"Bearer {KEY}"}},
        {"headers": {"x-api-key": KEY}},
        {"headers": {"Cookie": f"theme=dark; session={KEY}"}},
        {"params": {"key": KEY}},
    ],
)
def test_no_key_is_saved_or_shown_even_if_the_answer_spells_it_over_chunks(rig, given):
    rig.answer = lambda request: text_stream("Yours is ", KEY[:9], KEY[9:18], KEY[18:], f", yes {KEY}")
    assert KEY in rig.client.post("/chat/completions", json=ASK, **given).text
    kept = rig.saved()[0].read_text() + "\n".join(rig.lines)
    assert "Yours is" in kept
    assert [part for part in (KEY[:9], KEY[9:18], KEY[18:]) if part in kept] == []


def test_a_long_answer_is_saved_whole_and_masked_at_every_seam(rig):
    texts = [piece for number in range(1500) for piece in (f"{number:>3000}", KEY[:9], KEY[9:])]
    rig.answer = lambda request: text_stream(*texts)
    rig.client.post("/chat/completions", json=ASK, headers={"x-api-key": KEY})
    [path] = rig.saved()
    assert "too long to read now" in rig.lines[0]
    assert wb.doctor(path).parse.content == "".join(texts).replace(KEY, "*" * len(KEY))
    assert KEY[9:] not in path.read_text()


def test_a_client_that_hangs_up_ends_the_upstream_and_blames_nobody(rig):
    def endless(request):
        yield from islice(call_stream(), 3)
        for _ in range(PATIENCE * 50):
            time.sleep(0.02)
            yield b": alive\n\n"

    rig.answer = endless
    with rig.client.stream("POST", "/chat/completions", json=ASK) as response:
        next(line for line in response.iter_lines() if "city" in line)
    assert rig.upstream.lost_client.wait(PATIENCE)
    [path] = rig.saved()
    assert "city" in path.read_text()
    assert "hung up" in path.read_text() and "hung up" in "".join(rig.lines)
    assert blamed(path) == []


def test_an_upstream_that_breaks_off_breaks_the_clients_stream_too(rig):
    def broken(request):
        yield from islice(call_stream(), 3)
        raise Break

    rig.answer = broken
    with pytest.raises(httpx.RemoteProtocolError):
        rig.client.post("/chat/completions", json=ASK)
    assert ("stream-cut", "provider") in blamed(*rig.saved())


def test_an_upstream_that_stalls_ends_in_an_error_that_says_so(tmp_path):
    done = threading.Event()

    def stalls_at_once(request):
        done.wait(PATIENCE)
        raise Break

    def stalls_later(request):
        yield event(content="So far")
        stalls_at_once(request)

    answers = iter([stalls_at_once, stalls_later])
    with (
        provider(lambda request: next(answers)(request)) as upstream,
        wb.serve(upstream=upstream.url, out=tmp_path, timeout=1) as server,
        openai.OpenAI(base_url=server.url, api_key=KEY, max_retries=0) as client,
    ):
        with pytest.raises(openai.APIStatusError, match="went silent") as raised:
            client.chat.completions.create(**ASK)
        with pytest.raises(openai.APIError, match="went silent"):
            list(client.chat.completions.create(**ASK))
        done.set()
    assert raised.value.status_code == 504
    assert "So far" in server.captures[1].read_text()
    assert ("stream-cut", "provider") in blamed(server.captures[1])


def test_an_upstream_that_is_not_there_gives_502(rig, tmp_path):
    lines = []
    with socket.socket() as shut:
        shut.bind(("127.0.0.1", 0))
        with wb.serve(upstream=f"http://127.0.0.1:{shut.getsockname()[1]}", out=tmp_path, show=lines.append) as server:
            response = rig.client.post(f"{server.url}/chat/completions", json=ASK)
    assert (response.status_code, response.json()["error"]["code"]) == (502, "upstream_failed")
    assert "Uig" in server.captures[0].read_text()
    assert blamed(*server.captures) == [("connection-failed", "unknown")]
    assert any("connection-failed [unknown]" in line for line in lines)


def test_an_untrusted_certificate_is_not_a_cut_stream(tmp_path):
    failure = httpx.ConnectError("[SSL: CERTIFICATE_VERIFY_FAILED] self-signed certificate")
    exchange = Exchange("https://a.test/v1/chat/completions", ASK, None, failure=failure)
    exchange.save(tmp_path / "saved.txt")
    live = [(found.code, found.layer) for found in diagnose([exchange.capture("live")]).errors]
    assert live == blamed(tmp_path / "saved.txt") == [("connection-failed", "unknown")]


def converse(rig, change=lambda messages: None):
    """Two turns by a client that replays what it got, but for `change`."""
    with openai.OpenAI(base_url=rig.server.url, api_key=KEY, max_retries=0) as client:
        chunks = list(client.chat.completions.create(**ASK))
        parts = [part for chunk in chunks for part in chunk.choices[0].delta.tool_calls or ()]
        function = {"name": "weather", "arguments": "".join(part.function.arguments or "" for part in parts)}
        call = {"id": parts[0].id, "type": "function", "function": function}
        messages = [
            {"role": "assistant", "content": "", "reasoning_content": "Look it up.", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call["id"], "content": "Rain."},
        ]
        change(messages)
        list(client.chat.completions.create(**ASK | {"messages": ASK["messages"] + messages}))


def two_turns(request):
    if b'"tool"' in request.body:
        return text_stream()
    unique = time.monotonic_ns()
    return call_stream(f"call_{unique}x", ['{"city":', f' "Uig {unique}"', "}"])


def test_clients_that_talk_at_once_are_not_taken_for_each_other(rig):
    rig.answer = two_turns
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(converse, [rig] * 8))
    assert len(rig.saved()) == 16
    assert sum("as they were sent" in line for line in rig.lines) == 8
    assert blamed(*rig.saved()) == []


@pytest.mark.parametrize(
    ("change", "layer"),
    [
        pytest.param(lambda new: new[0]["tool_calls"][0]["function"].update(arguments="{}"), "assembly", id="early"),
        pytest.param(lambda new: new[0].pop("reasoning_content"), "replay", id="reasoning"),
        pytest.param(lambda new: new[1].update(tool_call_id="call_mine"), "replay", id="id"),
    ],
)
def test_a_wrong_client_is_named_with_its_layer(rig, change, layer):
    rig.answer = two_turns
    converse(rig, change)
    found = wb.doctor(*rig.saved()).findings
    assert {each.layer for each in found if each.severity != "note"} == {layer}
    assert any(f"[{layer}]" in line for line in rig.lines)
    assert not any("as they were sent" in line for line in rig.lines)


def test_a_question_that_is_asked_again_and_answered_in_words_is_no_lost_call(rig):
    ask = ASK | {"messages": [{"role": "user", "content": "Once more?"}]}
    rig.client.post("/chat/completions", json=ask)
    rig.answer = lambda request: text_stream()
    rig.client.post("/chat/completions", json=ask)
    later = [{"role": "assistant", "content": "Rain."}, {"role": "user", "content": "Thanks."}]
    rig.client.post("/chat/completions", json=ask | {"messages": ask["messages"] + later})
    assert len(rig.saved()) == len(rig.lines) == 3


@contextmanager
def command(upstream, out):
    words = [sys.executable, "-m", "workbench", "serve", "--upstream", upstream.url, "--out", out]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process, process.stdout.readline().strip()
        finally:
            process.kill()


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_the_command_keeps_an_exchange_under_way_however_it_is_ended(ending, tmp_path):
    done = threading.Event()

    def slow(request):
        yield event(content="So far")
        done.wait(PATIENCE)

    (tmp_path / "0007.txt").write_text("an earlier capture")
    with provider(slow) as upstream, command(upstream, tmp_path) as (process, url):
        assert url.startswith("http://127.0.0.1:") and url.endswith("/v1")
        children = psutil.Process(process.pid).children()
        with httpx.stream("POST", f"{url}/chat/completions", json=ASK, trust_env=False) as response:
            lines = response.iter_lines()
            next(lines)
            time.sleep(0.2)
            process.send_signal(ending)
            _, errors = process.communicate(timeout=PATIENCE)
            with pytest.raises(httpx.TransportError):
                list(lines)
        done.set()
    psutil.wait_procs(children, 2)
    assert not any(child.is_running() and child.status() != "zombie" for child in children)
    assert process.returncode == (-ending if ending == signal.SIGKILL else 0)
    assert "Traceback" not in errors
    assert sorted(path.name for path in tmp_path.glob("[!.]*")) == ["0007.txt", "0008.txt"]
    assert "So far" in (tmp_path / "0008.txt").read_text()
    assert blamed(tmp_path / "0008.txt") == []


def test_mistaken_calls_get_a_message(rig, tmp_path):
    for given, message in [
        ({}, "either --engine"),
        ({"engine": "ollama", "upstream": rig.upstream.url}, "either --engine"),
        ({"upstream": rig.upstream.url, "say": "x"}, "Leave out the engine's options"),
        ({"upstream": rig.upstream.url.replace("//", f"//me:{KEY}@")}, "no password"),
        ({"upstream": rig.upstream.url, "port": httpx.URL(rig.server.url).port}, "Cannot listen on port"),
        ({"engine": "ollama"}, "has no script"),
        ({"engine": "ollama", "say": "missing.txt"}, "neither a file nor"),
        ({"engine": "ollama", "say": "glm/glm47--one-call", "strategy": "one"}, "never streams like"),
    ]:
        with pytest.raises(InputError, match=message) as raised:
            wb.serve(**given, out=tmp_path)
        assert KEY not in str(raised.value)


def test_a_full_disk_is_told_and_the_client_still_gets_its_answer(rig, monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("os.pwrite", full)
    assert rig.client.post("/chat/completions", json=ASK).content == b"".join(call_stream())
    [path] = rig.saved()
    assert rig.lines == [f"{path}: not saved whole, as the capture could not be written (No space left on device)."]
