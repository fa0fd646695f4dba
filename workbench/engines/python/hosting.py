"""The part of a Python engine that installs it, keeps its worker running and says which build it is."""

import sys
from abc import abstractmethod
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import ClassVar, cast

from workbench.engines.base import Build, Engine, Settings
from workbench.engines.python.connection import Connection
from workbench.engines.python.install import (
    HARMONY,
    extras_folder,
    install,
    latest_version,
    package_in,
    source_commit,
    source_hash,
)
from workbench.engines.python.parsers import read_flags
from workbench.engines.python.worker.protocol import Found, Hello, Job, TestJob, TestOutcome
from workbench.errors import InputError, ReplayError, WorkbenchError
from workbench.files import cache_dir
from workbench.text import shortened
from workbench.trace import Json

_START_SECONDS = 300  # a first import with real torch compiles thousands of files


class HostedEngine(Engine):
    indirect: ClassVar[tuple[str, ...]] = ("jinja2",)  # what it imports, and gets only by way of heavy packages
    released: ClassVar[dict[str, str]] = {}  # the day on which each tested version was published
    needs_linux: ClassVar[bool] = True
    patience = 60.0  # seconds for one step

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        if settings.python and settings.version:
            raise InputError(f"--python runs the {self.name} that is installed there. Leave out @{settings.version}.")
        self._source = package_in(settings.source, self.name) if settings.source else None
        self._own = settings.source or settings.python  # where the user's own build is
        self._flags = read_flags(settings.flags)
        self._connection: Connection | None = None
        self._greeted = False
        self._found: Found | None = None

    @cached_property
    def _version(self) -> str:
        wanted = self.settings.version or self.tested[-1]
        return latest_version(self.name) if wanted == "latest" else wanted

    def build(self) -> Build:
        return self._build

    @cached_property
    def _build(self) -> Build:
        self._start()  # so that it imports while the caller reads tokenizers
        if not self._own and self._version in self.tested:
            return Build(self._version, {"torch": "stand-in", "date": self.released[self._version]})
        self._prove()
        details = {"torch": self.found["torch"]}
        if not self._own:
            return Build(self._version, details)
        details["source_sha256"] = source_hash(self.package)
        return Build(self.found["version"], details, source_commit(self.package))

    @abstractmethod
    def _prove(self) -> None:
        """Plain words must come through an unknown build, or its results would be about our driver."""

    def _python(self) -> Path:
        if self.settings.python:
            return self.settings.python
        if self.needs_linux and sys.platform != "linux":
            raise WorkbenchError(
                f"{self.name} needs Linux, as it is published for no other system. Run the workbench in a Linux "
                "container, or use ollama, llamacpp or transformers."
            )
        return install(self.name, self._version, self.indirect)

    @property
    def found(self) -> Found:
        """What the worker says of the engine that it imported."""
        if self._found is None:
            self._connect()
        return cast(Found, self._found)

    @property
    def package(self) -> Path:
        """The folder of the engine's source on this machine."""
        return Path(self.found["package"])

    def _quoted(self, words: object) -> str:
        """Masked first, since a key that has been cut would no longer be found."""
        return shortened(self.settings.masked(str(words)), 600)

    def _undriveable(self, cause: object) -> WorkbenchError:
        what = f"in {self._own}" if self._own else self._version
        step = "Mend it, or use" if self._own else "Use"
        tested = ", ".join(self.tested)
        cause = self._quoted(cause)
        return WorkbenchError(f"Cannot drive {self.name} {what}: {cause}. {step} a tested version: {tested}.")

    def _start(self) -> Connection:
        """Start a worker if none runs, and do not wait while it imports the engine."""
        if self._connection and self._connection.process.alive:
            return self._connection
        env = {"TIKTOKEN_ENCODINGS_BASE": str(cache_dir() / HARMONY)}
        if self._own:  # bytecode of the user's files goes into our cache, and their folders stay as they are
            env["PYTHONPYCACHEPREFIX"] = str(cache_dir() / "bytecode")
        python = self._python()
        hello = Hello(
            engine=self.name,
            source=str(self._source) if self._source else None,
            extras=str(extras_folder(self.name, python)),
            flags=self._flags.others,
        )
        self._connection, self._greeted = Connection(python, env, hello), False
        return self._connection

    def _connect(self) -> Connection:
        connection = self._start()
        if self._greeted:
            return connection
        try:
            *answers, done = connection.answers(None, _START_SECONDS)
        except ReplayError as error:
            raise self._undriveable(error) from None
        if not answers:
            self.close()
            if "bad_flags" in done:
                raise InputError(f"{self.name} turns the --engine-arg down: {self._quoted(done['bad_flags'])}")
            raise self._undriveable(done["fault"])
        self._found, self._greeted = cast(Found, answers[0]), True
        return connection

    def _answers(self, job: Job | TestJob) -> Iterator[Json]:
        return self._connect().answers(job, self.patience)

    def run_test(self, source: str, function: str) -> TestOutcome:
        *_, done = self._answers(TestJob(kind="test", source=source, function=function))
        if "config" not in done:
            raise WorkbenchError(
                f"The test does not load on this {self.name}: {self._quoted(done['fault'])}. Use a newer version."
            )
        return cast(TestOutcome, done["config"])

    def close(self) -> None:
        if connection := self._connection:
            connection.close()
