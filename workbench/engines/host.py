"""An unmodified server on a private port, kept running with a puppet that fits the request."""

import re
import socket
import time
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import ClassVar

import httpx

from workbench.corpus.script import Script
from workbench.engines import binaries, conda
from workbench.engines.base import Build, Engine, Settings
from workbench.engines.process import Process
from workbench.engines.puppet import Needs, Puppet
from workbench.errors import InputError, ReplayError
from workbench.files import writing

PATIENCE = 30.0  # seconds of silence that make a hang, for a short script and prompt


class PuppetHost(Engine):
    package: ClassVar[str]  # on conda-forge
    program: ClassVar[str]

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        if settings.bin and settings.version:
            raise InputError(f"--bin and {self.name}@{settings.version} both choose a build. Give only one.")
        self._process: Process | None = None
        self._puppet: Puppet | None = None
        # llama-server may close a kept connection just as it is reused. Plain HTTP needs no certificates loaded.
        headers = {"Connection": "close", "Content-Type": "application/json"}
        self._http = httpx.Client(trust_env=False, timeout=PATIENCE, headers=headers, verify=False)
        self._coming: Sequence[Script] = ()

    @classmethod
    def versions(cls) -> list[str]:
        return conda.versions(cls.package)

    @cached_property
    def _installed(self) -> tuple[Path, Build]:
        binary, version = self.settings.bin, self.settings.version or self.tested[-1]
        if version == binaries.SYSTEM:
            binary = binaries.system_binary(self.name, self.program)
        if binary:
            return binary, binaries.as_own_build(binary, self._own_build(binary))
        if version == "latest":
            version = self.versions()[-1]
        prefix = conda.installed(self.name, self.package, version)
        details = {"source": "conda-forge", "date": conda.packaged_on(prefix, self.package, version)}
        return prefix / "bin" / self.program, Build(version, details)

    @property
    def binary(self) -> Path:
        return self._installed[0]

    def build(self) -> Build:
        return self._installed[1]

    def prepare(self, scripts: Sequence[Script]) -> None:
        self._coming = scripts

    def close(self) -> None:
        if process := self._process:
            self._process = None
            process.stop()

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        """Whatever goes wrong with a server costs one replay, and the next gets a fresh one."""
        try:
            yield
        except (httpx.HTTPError, ValueError, LookupError, ReplayError) as error:
            self.close()
            if isinstance(error, httpx.TimeoutException):
                raise ReplayError(f"{self.program} hung") from None
            if isinstance(error, httpx.TransportError):
                raise ReplayError(f"{self.program} crashed or dropped the connection") from None
            if isinstance(error, ReplayError):
                raise
            raise ReplayError(f"{self.program} gave an unforeseen answer: {error!r}") from None

    def _serve(self, needs: Needs) -> Puppet:
        """A running puppet that meets the needs. A new one also meets those of the scripts to come."""
        if not (self._puppet and self._puppet.meets(needs)):
            coming = [script for script in self._coming if script.model is needs.model]
            self._puppet = Puppet.for_needs(needs, coming, self._puppet)
            self.close()
        self._revive()
        return self._puppet

    def _revive(self) -> None:
        assert self._puppet
        self._http.timeout = httpx.Timeout(PATIENCE * (1 + self._puppet.context / 4000))
        if not (self._process and self._process.alive):
            self._start(self._puppet)

    def _start(self, puppet: Puppet) -> None:
        self.close()
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        self._http.base_url = httpx.URL(f"http://127.0.0.1:{port}")
        self._process = process = Process()
        try:
            with writing(path := process.scratch / "puppet.gguf"):
                puppet.write(path)
            self._launch(process, puppet, path, port)
        except BaseException:
            self.close()
            raise

    def _came_up(self, process: Process, path: str) -> bool:
        """Wait until `path` answers. False if the server gave up first."""
        deadline = time.monotonic() + 2 * PATIENCE
        while process.alive:
            with suppress(httpx.TransportError):
                if self._http.get(path).is_success and process.alive:
                    return True
            if time.monotonic() > deadline:
                raise ReplayError(f"{self.program} hung while starting")
            time.sleep(0.01)
        return False

    @property
    def _model_name(self) -> str:
        """The puppet goes by its model's name, from which Ollama takes some of its choices."""
        assert self._puppet
        own_name = self._puppet.model.repo.rpartition("/")[2].lower()
        return re.sub(r"[^a-z0-9.]+", "-", own_name)[:70].strip("-.") or "model"

    @abstractmethod
    def _own_build(self, binary: Path) -> Build:
        """What the user's binary says that it is."""

    @abstractmethod
    def _launch(self, process: Process, puppet: Puppet, gguf: Path, port: int) -> None:
        """Return once the server is ready for requests."""
