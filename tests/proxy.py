"""A loopback proxy in front of a real Ollama with a scripted model. It chooses the script, and injects faults."""

import json
import threading
from contextlib import contextmanager
from copy import deepcopy
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from captures import chunk, part, sse
from helpers import call, fixture_of

from workbench.corpus.script import script_for
from workbench.corpus.tokens import tokenize
from workbench.engines.base import Settings
from workbench.engines.registry import create_engine


def written(name, **arguments):
    pairs = "".join(f"<arg_key>{key}</arg_key><arg_value>{value}</arg_value>" for key, value in arguments.items())
    return f"<tool_call>{name}{pairs}</tool_call>"


OBAN, UIG = (written("tide_table", harbour=harbour) for harbour in ("Oban", "Uig"))
OUTPUTS = {
    "single": OBAN,
    "parallel": OBAN + UIG,
    "answer": "At 06:10.",
    "nested": written("book_ferry", party='{"adults": 2, "pets": ["dog", "cat"]}'),
    "Unicode": written("save_note", text="Tórshavn 港 🌊"),
    "whitespace": written("save_note", text="  if tide:\n\tsail()\n"),
    "clock": written("read_clock"),
}


@pytest.fixture(scope="module")
def ollama():
    """A function from a request and the name of an output to the text of Ollama's real response."""
    scripts = {}
    for name, output in OUTPUTS.items():
        fixture = fixture_of(f"Hm.</think>{output}", tools=[], thinking=None, expected={"tool_calls": [call()]})
        scripts[name] = script_for(fixture, tokenize(fixture))
    engine, answers, one_at_a_time = create_engine("ollama", Settings()), {}, threading.Lock()
    engine.prepare(list(scripts.values()))

    def ask(body, name):
        with one_at_a_time:
            if (key := json.dumps([body, name])) not in answers:  # the scripted model always says the same
                response = engine.exchange(scripts[name], "/v1/chat/completions", json.dumps(body).encode(), "token")
                answers[key] = b"".join(response.chunks).decode()
                assert response.status == 200, answers[key]
            return answers[key]

    yield ask
    engine.close()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(body)
        self.server.keys.append(self.headers["Authorization"])
        self.server.respond(self, body)

    def answer(self, text, status=200, **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *arguments):
        pass


@contextmanager
def serving(respond):
    """`respond(handler, body)` answers each request. The server keeps `requests` and `keys`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.respond, server.requests, server.keys, server.ended = respond, [], [], threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.ended.set()
            server.shutdown()


def editing(edit):
    """A fault that changes a stream of two calls. `edit` gets the chunks and the calls, and may return more deltas."""

    def inject(handler, text):
        events = [json.loads(line[6:]) for line in text.split("\n") if line.startswith("data: {")]
        calls = [call for event in events for call in event["choices"][0]["delta"].get("tool_calls", ())]
        ending = deepcopy(events[-1])
        more = edit(ending["choices"][0], calls[-1])
        added = [chunk(more) | {"id": ending["id"]}] if isinstance(more, dict) else []
        handler.answer(sse([*events[:-1], *added, ending]))

    return inject


def stall(handler, text):
    handler.answer(text[: text.rindex("data: {")])
    handler.server.ended.wait(30)


def with_function(**fields):
    return editing(lambda ending, call: call["function"].update(fields))


# Each spoils the second of two calls, or the response as a whole.
FAULTS = {
    "arguments-invalid-json": with_function(arguments='{"harbour":"Uig"'),
    "arguments-not-string": with_function(arguments={"harbour": "Uig"}),
    "arguments-schema": with_function(arguments='{"harbour":7}'),
    "arguments-resent": editing(lambda ending, call: part(call["function"]["arguments"], 1)),
    "index-missing": editing(lambda ending, call: call.pop("index")),
    "index-reused": editing(lambda ending, call: call.update(index=0)),
    "index-changed": editing(lambda ending, call: part(" ", 2, call["id"])),
    "name-repeated": editing(lambda ending, call: part("", 1, name="tide_table")),
    "id-missing": editing(lambda ending, call: call.pop("id")),
    "id-changed": editing(lambda ending, call: part("", 1, "call_other")),
    "id-shared": editing(lambda ending, call: part("{}", 2, call["id"], "tide_table")),
    "tool-unknown": with_function(name="tide_tabel"),
    "marker-leaked": with_function(arguments='{"harbour":"Uig</arg_value>"}'),
    "finish-reason-wrong": editing(lambda ending, call: ending.update(finish_reason=None)),
    "output-truncated": editing(lambda ending, call: ending.update(finish_reason="length")),
    "frame-corrupt": lambda handler, text: handler.answer(text[:60] + text),
    "stream-cut": lambda handler, text: handler.answer(text[: text.index("Uig")], Content_Length=str(len(text))),
    "stream-cut by a stall": stall,
    "stream-cut before any byte": lambda handler, text: None,
    "parser-failed": lambda handler, text: handler.answer('{"error": "error parsing tool call"}', 500),
    "rate-limited": lambda handler, text: handler.answer('{"error": {"message": "Slow down"}}', 429),
    "server-error": lambda handler, text: handler.answer("<html>Oops</html>", 500),
}
