"""An unmodified server on a private port, kept running with a scripted model that fits the request."""

import re
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from workbench.corpus.script import Script
from workbench.engines.process import Process
from workbench.engines.server.scripted_model import Needs, ScriptedModel
from workbench.errors import ReplayError
from workbench.files import writing

PATIENCE = 30.0  # seconds of silence that make a hang, for a short script and prompt


class ServerHost:
    """Holds no reference to its engine, since a cycle would keep a dropped engine's server running."""

    def __init__(self, program: str) -> None:
        self._program = program
        self._scripted: ScriptedModel | None = None
        self.process: Process | None = None
        self.coming: Sequence[Script] = ()
        self.slots = 1  # how many requests the running server takes at once
        self.slots_lost = 0  # by all servers so far
        # llama-server may close a kept connection just as it is reused. Plain HTTP needs no certificates loaded.
        headers = {"Connection": "close", "Content-Type": "application/json"}
        self.http = httpx.Client(trust_env=False, timeout=PATIENCE, headers=headers, verify=False)

    @property
    def scripted(self) -> ScriptedModel:
        assert self._scripted
        return self._scripted

    @property
    def model_name(self) -> str:
        """The scripted model goes by the real one's name, from which Ollama takes some of its choices."""
        own_name = self.scripted.model.repo.rpartition("/")[2].lower()
        return re.sub(r"[^a-z0-9.]+", "-", own_name)[:70].strip("-.") or "model"

    def meet(self, needs: Needs) -> None:
        """Replace the scripted model if it falls short. A new one also meets the needs of the scripts to come."""
        if not (self._scripted and self._scripted.meets(needs)):
            coming = [script for script in self.coming if script.model is needs.model]
            self._scripted = ScriptedModel.for_needs(needs, coming, self._scripted)
            self.close()

    def keep_running(self, launch: Callable[[Process, Path, int], None]) -> None:
        """If no server runs, `launch` gets a new process, the scripted model's GGUF file and a free port."""
        self.http.timeout = httpx.Timeout(PATIENCE * (1 + self.scripted.context / 4000))
        if self.process and self.process.alive:
            return
        self.close()
        with socket.create_server(("127.0.0.1", 0)) as unused:
            port = unused.getsockname()[1]
        self.http.base_url = httpx.URL(f"http://127.0.0.1:{port}")
        self.process = process = Process()
        try:
            with writing(path := process.scratch / "scripted.gguf"):
                self.scripted.write(path)
            launch(process, path, port)
        except BaseException:
            self.close()
            raise

    def came_up(self, process: Process, path: str) -> bool:
        """Wait until `path` answers. False if the server gave up first."""
        deadline = time.monotonic() + 2 * PATIENCE
        while process.alive:
            with suppress(httpx.TransportError):
                if self.http.get(path).is_success and process.alive:
                    return True
            if time.monotonic() > deadline:
                raise ReplayError(f"{self._program} hung while starting")
            time.sleep(0.01)
        return False

    def lose_slot(self) -> None:
        """A request may hold its slot for ever. The server is closed no later than when it has none left."""
        self.slots_lost += 1
        if self.slots_lost % self.slots == 0:
            self.close()

    def close(self) -> None:
        if process := self.process:
            self.process = None
            process.stop()

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """Whatever goes wrong with a server costs one replay, and the next gets a fresh one."""
        try:
            yield
        except (httpx.HTTPError, ValueError, LookupError, ReplayError) as error:
            self.close()
            if isinstance(error, httpx.TimeoutException):
                raise ReplayError(f"{self._program} hung") from None
            if isinstance(error, httpx.TransportError):
                raise ReplayError(f"{self._program} crashed or dropped the connection") from None
            if isinstance(error, ReplayError):
                raise
            raise ReplayError(f"{self._program} gave an unforeseen answer: {error!r}") from None
