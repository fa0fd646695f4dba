"""One exchange: the request goes on, and each chunk of the answer goes back the moment that it comes."""

import asyncio
import json
import logging
from contextlib import aclosing
from urllib.parse import parse_qsl

import httpx
from tornado.iostream import StreamClosedError
from tornado.web import RequestHandler, stream_request_body

from workbench.diagnosis.serve.backend import Backend, BackendResponse, ClientRequest, Stop
from workbench.diagnosis.serve.capture_writer import CaptureFolder, CaptureWriter
from workbench.diagnosis.serve.guards import check_caller
from workbench.files import notify
from workbench.redact import keys_of_headers

_REDIRECTS = (301, 302, 303, 307, 308)


@stream_request_body  # so that a refused body is not kept, and no body is taken for a form
class Relay(RequestHandler):
    def initialize(self, backend: Backend, captures: CaptureFolder, running: set[asyncio.Task[None]]) -> None:
        self._backend, self._captures, self._running = backend, captures, running
        self._body = bytearray()
        self._task: asyncio.Task[None] | None = None
        self._refusal: Stop | None = None
        self._hung_up = False
        self._started = False  # the status has gone out
        self._last = b"\n\n"  # the end of what has gone out
        self._content_type = ""

    def prepare(self) -> None:
        try:
            check_caller(self.request.headers, self.request.uri or "")
        except Stop as stop:
            self._refusal = stop  # sent once the body has come, as a client that is still writing would miss it

    def data_received(self, chunk: bytes) -> None:
        if not self._refusal:
            self._body += chunk

    def compute_etag(self) -> None:
        """The answer is passed on as it is."""

    def log_exception(self, *exception: object) -> None:
        """Tornado's own message would quote the request's URL, which may hold a key."""
        logging.getLogger(__name__).exception("An exchange failed in the workbench")

    def on_connection_close(self) -> None:
        super().on_connection_close()
        self._hung_up = True
        if self._task:
            self._task.cancel()

    async def post(self) -> None:
        if self._refusal:
            notify(f"A request was refused. {self._refusal}")
            self._end(self._refusal, None)
            return
        request = self.request
        # Anthropic's and Ollama's clients add their own prefix to a base URL that already ends in ours.
        path = request.path.removeprefix("/v1") if request.path.startswith(("/v1/v1/", "/v1/api/")) else request.path
        asked = ClientRequest(
            str(request.method), path, request.query, list(request.headers.get_all()), bytes(self._body)
        )
        self._body.clear()
        keys = keys_of_headers([*asked.headers, *parse_qsl(asked.query)])
        writer = self._captures.begin(self._backend.url_of(asked), asked, keys)
        self._task = asyncio.create_task(self._relay(asked, writer))
        self._running.add(self._task)
        self._task.add_done_callback(self._running.discard)
        try:
            await self._task
        except asyncio.CancelledError:
            writer.stop("the client hung up" if self._hung_up else "the server was stopped")
            self._end(Stop(503, "stopped", "The server was stopped."), asked.api)
        finally:
            self._captures.end(writer)

    get = put = patch = delete = head = options = post

    async def _relay(self, asked: ClientRequest, writer: CaptureWriter) -> None:
        try:
            async with self._backend.answer(asked) as answer:
                await self._pass_back(answer, writer)
        except StreamClosedError:
            writer.stop("the client hung up")
        except Stop as stop:
            writer.stop(f"`serve` ended it with {stop.status}: {str(stop).rstrip('.')}")
            self._end(stop, asked.api)
        except httpx.TimeoutException as error:
            writer.fail(error, "the upstream went silent")
            message = "The upstream went silent for longer than --timeout. Try again, or raise that limit."
            self._end(Stop(504, "upstream_stalled", message), asked.api)
        except httpx.HTTPError as error:
            writer.fail(error, "the connection to the upstream broke")
            if self._started:  # the client should meet what it would have met without us
                self._cut()
                return
            cause = writer.redactor.message(f"{type(error).__name__}: {error}")
            self._end(
                Stop(502, "upstream_failed", f"The upstream gave no answer ({cause}). Check --upstream."), asked.api
            )

    async def _pass_back(self, answer: BackendResponse, writer: CaptureWriter) -> None:
        headers = httpx.Headers(answer.headers, encoding="latin-1")
        if answer.status in _REDIRECTS:
            # Not passed on either: the client would follow it, key in hand.
            place = headers.get("Location", "").partition("?")[0]
            message = f"The upstream redirects ({answer.status}) to {place}. If you trust that, give it as --upstream."
            raise Stop(502, "upstream_redirected", message)
        writer.answered(answer.status, headers.get("Retry-After"))
        self.set_status(answer.status)
        for name in ("Server", "Date", "Content-Type"):
            self.clear_header(name)
        for name, value in answer.headers:
            self.add_header(name, value)
        self._started, self._content_type = True, headers.get("Content-Type", "")
        self.request.connection.stream.set_nodelay(True)  # type: ignore[union-attr]
        await self.flush()
        async with aclosing(answer.chunks) as chunks:
            async for chunk in chunks:
                writer.write(chunk)
                self._last = (self._last + chunk[-4:])[-4:]
                self.write(chunk)
                await self.flush()  # which waits for a slow client, so that nothing piles up here

    def _end(self, stop: Stop, api: str | None) -> None:
        """Tell the client why, in the shape in which its protocol gives errors."""
        if self._hung_up:
            return
        message = f"workbench serve: {stop}"
        error = message if api == "ollama" else {"type": stop.code, "code": stop.code, "message": message}
        body = json.dumps({"type": "error", "error": error})
        if not self._started:
            self.set_status(stop.status)
            self.set_header("Content-Type", "application/json")
            self.finish(body)
            return
        if "event-stream" in self._content_type and self._last.endswith((b"\n\n", b"\r\n\r\n")):
            self.write(f"event: error\ndata: {body}\n\n")
        elif "ndjson" in self._content_type and self._last.endswith(b"\n"):
            self.write(f"{body}\n")
        self._cut()

    def _cut(self) -> None:
        """Close with no last chunk, so that even a client that ignores error events cannot take it for whole."""
        self.flush().add_done_callback(lambda sent: sent.exception())
        self.detach().close()
