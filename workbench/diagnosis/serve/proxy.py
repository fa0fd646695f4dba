"""The server's life: it listens on a thread of its own, so that a test or a notebook can be its client."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack
from pathlib import Path
from socket import socket
from typing import Self

from tornado.httpserver import HTTPServer
from tornado.netutil import bind_sockets
from tornado.web import Application

from workbench.diagnosis.doctor import Diagnosis, doctor
from workbench.diagnosis.serve.backend import Backend
from workbench.diagnosis.serve.capture_writer import CaptureFolder
from workbench.diagnosis.serve.relay import Relay
from workbench.errors import InputError, ScriptUnfinished
from workbench.files import check_writable
from workbench.formats.models import Model

MAX_REQUEST_BYTES = 64 << 20


class CaptureProxy:
    """A running server. Close it, or use it in a `with` block, which fails unless the whole script was said.

    Attributes:
        url: The base URL for a client, which ends in `/v1`.
        out: The folder of the captures.
        prefix_breaks: With an engine, each break between two turns, in words. It is complete once the server is closed.
    """

    def __init__(
        self,
        backend: Backend,
        model: Model | None,
        port: int,
        out: Path,
        show: Callable[[str], None],
        resources: ExitStack,
    ) -> None:
        """`resources` are closed with the server."""
        try:
            sockets = bind_sockets(port, "127.0.0.1")
        except (OSError, OverflowError) as error:
            cause = getattr(error, "strerror", error)
            raise InputError(f"Cannot listen on port {port}: {cause}. Leave out --port to get a free one.") from None
        resources.callback(sockets[0].close)
        check_writable(out)
        self.url = f"http://127.0.0.1:{sockets[0].getsockname()[1]}/v1"
        self.out, self._model, self._backend = out, model, backend
        self.prefix_breaks = backend.prefix_breaks
        self._folder = CaptureFolder(out, model, show)
        resources.callback(self._folder.close)
        started: Future[Callable[[], object]] = Future()
        thread = threading.Thread(
            target=lambda: asyncio.run(self._listen(sockets, backend, started)), name="serve", daemon=True
        )
        thread.start()
        resources.callback(thread.join)
        resources.callback(started.result())
        self._resources = resources.pop_all()

    def __repr__(self) -> str:
        return f"CaptureProxy({self.url!r})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        self.close()
        if kind is None and (unsaid := self.unsaid):
            raise ScriptUnfinished(f"{unsaid} So this block has not tested what it was meant to.")

    @property
    def unsaid(self) -> str | None:
        """Why a turn of the script has not been said, or None if all have."""
        return self._backend.unsaid()

    def close(self) -> None:
        """Stop listening, end the exchanges under way, and save them."""
        self._resources.close()

    @property
    def captures(self) -> list[Path]:
        """The files that this server has saved. It first waits for the exchanges under way."""
        self._folder.wait()
        return sorted(self._folder.paths, key=lambda path: int(path.stem))

    def diagnosis(self) -> Diagnosis:
        """What `doctor` says of the captures."""
        if not (captures := self.captures):
            raise InputError(f"No client has asked for a turn. Give it the base URL {self.url}.")
        return doctor(*captures, model=self._model)

    async def _listen(
        self,
        sockets: list[socket],
        backend: Backend,
        started: Future[Callable[[], object]],
    ) -> None:
        running: set[asyncio.Task[None]] = set()
        shared = {"backend": backend, "captures": self._folder, "running": running}
        # Tornado's log would print each URL, and a query may hold a key.
        application = Application([(r".*", Relay, shared)], log_function=lambda _: None)
        server = HTTPServer(application, max_body_size=MAX_REQUEST_BYTES)
        server.add_sockets(sockets)
        loop, stopping = asyncio.get_running_loop(), asyncio.Event()
        started.set_result(lambda: loop.call_soon_threadsafe(stopping.set))
        await stopping.wait()
        server.stop()
        for task in running:
            task.cancel()
        await asyncio.gather(*running, return_exceptions=True)
        await server.close_all_connections()
        await backend.close()
