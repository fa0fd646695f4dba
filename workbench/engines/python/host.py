"""Installs a Python engine, keeps its worker running and passes it jobs."""

import re
import sys
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import cast

from workbench.engines.base import Settings
from workbench.engines.made_parser import OLDEST, MadeParser, load_parser
from workbench.engines.python.connection import Connection
from workbench.engines.python.harmony import HARMONY
from workbench.engines.python.install import (
    Distribution,
    extras_folder,
    install,
    install_extras,
    latest_version,
    package_in,
)
from workbench.engines.python.parsers import read_flags
from workbench.engines.python.worker.protocol import Found, Hello, Job, TestJob
from workbench.engines.versions import version_order
from workbench.errors import InputError, ReplayError, WorkbenchError
from workbench.files import cache_dir
from workbench.text import shortened
from workbench.trace import Json

_START_SECONDS = 300  # a first import with real torch compiles thousands of files


class WorkerHost:
    patience = 60.0  # seconds for one step

    def __init__(self, distribution: Distribution, settings: Settings) -> None:
        self.distribution, self._name, self._settings = distribution, distribution.name, settings
        if settings.python and settings.version:
            raise InputError(f"--python runs the {self._name} that is installed there. Leave out @{settings.version}.")
        self._source = package_in(settings.source, distribution.module) if settings.source else None
        self.own_build = settings.source or settings.python  # where the user's own build is
        self.flags = read_flags(settings.flags)
        self._connection: Connection | None = None
        self._greeted = False
        self._found: Found | None = None
        self._made = load_parser(settings.parser) if settings.parser else None

    @property
    def made_parser(self) -> MadeParser | None:
        """As its folder is now. A worker that has an earlier state of it is stopped."""
        if self._made and (now := load_parser(self._made.folder)) != self._made:
            self.close()
            self._made, self._connection, self._found = now, None, None
        return self._made

    @cached_property
    def version(self) -> str:
        wanted = self._settings.version or self.distribution.tested[-1]
        if wanted == "latest":
            return latest_version(self._name)
        return f"{wanted}.0" if re.fullmatch(r"\d+\.\d+", wanted) else wanted  # as pip reads it

    def python(self) -> Path:
        if self._settings.python:
            return self._settings.python
        if self.distribution.needs_linux and sys.platform != "linux":
            raise WorkbenchError(
                f"{self._name} needs Linux, as it is published for no other system. Run the workbench in a Linux "
                "container, or use ollama, llamacpp, transformers or mlx-lm."
            )
        return install(self.distribution, self.version)

    @property
    def found(self) -> Found:
        """What the worker says of the engine that it imported."""
        if self._found is None:
            self.connect()
        return cast(Found, self._found)

    def quoted(self, words: object) -> str:
        """Masked first, since a key that has been cut would no longer be found."""
        return shortened(self._settings.masked(str(words)), 600)

    def undriveable(self, cause: object) -> WorkbenchError:
        what = f"in {self.own_build}" if self.own_build else self.version
        step = "Mend it, or use" if self.own_build else "Use"
        tested = ", ".join(self.distribution.tested)
        cause = self.quoted(cause)
        return WorkbenchError(f"Cannot drive {self._name} {what}: {cause}. {step} a tested version: {tested}.")

    def start(self) -> Connection:
        """Start a worker if none runs, and do not wait while it imports the engine."""
        if self._connection and self._connection.process.alive:
            return self._connection
        env = {"TIKTOKEN_ENCODINGS_BASE": str(cache_dir() / HARMONY)}
        if self.own_build:  # bytecode of the user's files goes into our cache, and their folders stay as they are
            env["PYTHONPYCACHEPREFIX"] = str(cache_dir() / "bytecode")
        if self._made:
            if not self._settings.python and version_order(self.version) < version_order(OLDEST[self._name]):
                raise InputError(f"A made parser needs hooks that {self._name} has from {OLDEST[self._name]} on.")
            env["PYTHONPATH"] = str(self._made.installed())
        python = self.python()
        if self.distribution.always_needs_extras:
            install_extras(self.distribution, python)
        hello = Hello(
            engine=self.distribution.module,
            source=str(self._source) if self._source else None,
            extras=str(extras_folder(self._name, python)),
            flags=self.flags.others,
            made_parser=self._made.name if self._made else None,
        )
        self._connection, self._greeted = Connection(python, env, hello), False
        return self._connection

    def connect(self) -> Connection:
        connection = self.start()
        if self._greeted:
            return connection
        try:
            *answers, done = connection.answers(None, _START_SECONDS)
        except ReplayError as error:
            raise self.undriveable(error) from None
        if not answers:
            self.close()
            if "bad_flags" in done:
                raise InputError(f"{self._name} rejects the --engine-arg: {self.quoted(done['bad_flags'])}")
            if "bad_parser" in done:
                raise InputError(
                    f"{self._name} cannot load the parser in {self._settings.parser}: "
                    f"{self.quoted(done['bad_parser'])}. Make it again, or use a release from "
                    f"{OLDEST[self._name]} to {self.distribution.tested[-1]}."
                )
            raise self.undriveable(done["fault"])
        self._found, self._greeted = cast(Found, answers[0]), True
        return connection

    def answers(self, job: Job | TestJob) -> Iterator[Json]:
        return self.connect().answers(job, self.patience)

    def close(self) -> None:
        if connection := self._connection:
            connection.close()
