"""The host's end of the worker protocol: one line of JSON for each message, on a socket that prints cannot reach."""

import json
import socket
import weakref
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from workbench.engines.process import Process
from workbench.engines.python.worker.protocol import Hello, Job, TestJob
from workbench.errors import ReplayError
from workbench.text import shortened
from workbench.trace import Json

# The worker imports `engines` from the workbench's folder, which then leaves the path so that it hides no other module.
_BOOT = """
import sys
sys.path[0] = sys.argv[1]
import engines
del sys.path[0]
from engines.python.worker.main import main
main(int(sys.argv[2]))
"""
_ENV = {"HF_HUB_OFFLINE": "1", "CUDA_VISIBLE_DEVICES": "", "PYTHONHASHSEED": "0", "PYTHONUTF8": "1"}
_ENV |= {"TOKENIZERS_PARALLELISM": "false", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


class Connection:
    def __init__(self, python: Path, env: Mapping[str, str], hello: Hello) -> None:
        self._socket, theirs = socket.socketpair()
        self.process = Process(pass_fds=[theirs.fileno()])
        self._lines = self._socket.makefile("rb")
        self.close = weakref.finalize(self, self.process.stop)
        for resource in (self._socket, self._lines):
            weakref.finalize(self, resource.close)
        with theirs:
            command = [python, "-c", _BOOT, Path(__file__).parents[2], str(theirs.fileno())]
            self.process.start(list(map(str, command)), {**_ENV, **env})
        with suppress(ReplayError):  # reading the answer will say so
            self._send(hello)

    def answers(self, job: Job | TestJob | None, patience: float) -> Iterator[Json]:
        """The answers to the job, or with None to the `Hello`. The last is a `Done`. `patience` is in seconds."""
        try:
            if job:
                self._send(job)
            while "done" not in (answer := self._receive(patience)):
                if answer:  # an empty one is a sign of life
                    yield answer
        except BaseException:  # an interrupt too, after which the answers would be out of step
            self.close()
            raise
        yield answer

    def _send(self, message: Hello | Job | TestJob) -> None:
        try:
            self._socket.sendall(json.dumps(message).encode() + b"\n")
        except OSError:
            raise self._crashed() from None

    def _receive(self, seconds: float) -> Json:
        self._socket.settimeout(seconds)
        try:
            message: Json = json.loads(self._lines.readline())
        except TimeoutError:
            raise ReplayError(f"the engine gave no answer in {seconds:g} s") from None
        except (OSError, ValueError):
            raise self._crashed() from None
        return message

    def _crashed(self) -> ReplayError:
        last_words = shortened(self.process.last_line, 300)
        return ReplayError("the engine's process ended" + (f" after printing {last_words!r}" if last_words else ""))
