"""A provider on loopback that does what a test tells it, and the streams that it sends."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOL = {"type": "function", "function": {"name": "weather", "description": "The weather.", "parameters": SCHEMA}}
ASK = {
    "model": "glm-4.7",
    "stream": True,
    "tools": [TOOL],
    "messages": [{"role": "user", "content": "Weather in Uig?"}],
}


def event(finish=None, **delta):
    chunk = {
        "id": "c",
        "object": "chat.completion.chunk",
        "choices": [{"index": 0, "delta": delta, "finish_reason": finish}],
    }
    return f"data: {json.dumps(chunk)}\n\n".encode()


def call_stream(id="call_Ab3dE6gH9", fragments=('{"city":', ' "Uig"', "}")):
    yield event(role="assistant", reasoning_content="Look it up.")
    yield event(tool_calls=[{"index": 0, "id": id, "type": "function", "function": {"name": "weather"}}])
    for fragment in fragments:
        yield event(tool_calls=[{"index": 0, "function": {"arguments": fragment}}])
    yield event("tool_calls")
    yield b"data: [DONE]\n\n"


def text_stream(*texts):
    yield from (event(content=text) for text in texts or ["Rain."])
    yield event("stop")
    yield b"data: [DONE]\n\n"


class Break(Exception):
    """Raised by a stream to drop the connection."""


@contextmanager
def provider(answer):
    """`answer(request)` gives chunks, or `(status, headers, chunks)`. The provider lists what it has `seen`."""
    state = SimpleNamespace(seen=[], lost_client=threading.Event())

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            state.seen.append(SimpleNamespace(method=self.command, path=self.path, headers=self.headers, body=body))
            try:
                self.send(answer(state.seen[-1]))
            except Break:
                self.close_connection = True
            except OSError:
                state.lost_client.set()
                self.close_connection = True

        do_GET = do_POST

        def send(self, given):
            status, headers, chunks = given if isinstance(given, tuple) else (200, {}, given)
            self.send_response(status)
            for name, value in (
                {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"} | headers
            ).items():
                self.send_header(name, value)
            self.end_headers()
            for chunk in chunks:
                self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
            self.wfile.write(b"0\r\n\r\n")

        def handle(self):
            with suppress(ConnectionError):
                super().handle()

        def log_message(self, *arguments):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 64

    with Server(("127.0.0.1", 0), Handler) as server:
        state.root = f"http://127.0.0.1:{server.server_port}"
        state.url = f"{state.root}/v1"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield state
        finally:
            server.shutdown()
