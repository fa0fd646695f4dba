"""The server's side of the record. It only spools bytes; `scribe.py` masks, saves and diagnoses them.

The scribe is a process of its own. A thread would hold the interpreter's lock while it reads one answer, and so
delay the chunks of every other. And a process can still save what it has when the server is killed.
"""

import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count
from pathlib import Path

import httpx
import msgspec

from workbench.diagnosis.paste.sources import MAX_CAPTURE_BYTES
from workbench.diagnosis.serve.answers import Asked
from workbench.errors import WorkbenchError, printable
from workbench.formats.models import Model, model_to_json
from workbench.trace import Json


class Setup(msgspec.Struct):
    """The scribe's first line of input."""

    spool: str
    out: str
    model: str | Json | None  # that answers, if the user said: a known name, or a model as it is saved


class Entry(msgspec.Struct):
    """What is known of an exchange besides its bytes. The scribe gets it anew at each change."""

    number: int
    url: str
    keys: list[str]
    status: int | None = None
    retry_after: str | None = None
    failure: tuple[str, str] | None = None  # an error of httpx: its name and its message
    stopped: str | None = None  # why it ended early, where the upstream is not to blame
    is_over: bool = False


class Report(msgspec.Struct):
    """The scribe's word on one exchange."""

    path: str | None  # None if it could not be saved
    lines: list[str]


def spool_of(folder: Path, number: int) -> tuple[Path, Path]:
    """The files for the request and for the answer."""
    return folder / f"{number}.request", folder / f"{number}.answer"


class Page:
    """The record of one exchange. This kind keeps nothing, for requests that ask for no turn of the model."""

    def __init__(self, entry: Entry) -> None:
        self.entry = entry

    def answered(self, status: int, retry_after: str | None) -> None:
        self.entry.status, self.entry.retry_after = status, retry_after

    def write(self, chunk: bytes) -> None:
        pass

    def stop(self, reason: str) -> None:
        self.entry.stopped = self.entry.stopped or printable(reason)

    def fail(self, error: httpx.HTTPError, meaning: str) -> None:
        self.entry.failure = (type(error).__name__, str(error) or meaning)

    def close(self) -> None:
        pass


class _KeptPage(Page):
    def __init__(self, entry: Entry, body: bytes, spool: Path, send: Callable[[Entry], None]) -> None:
        super().__init__(entry)
        self._send = send
        request, answer = spool_of(spool, entry.number)
        request.write_bytes(body)
        self._file = answer.open("wb", buffering=0)
        self._room = MAX_CAPTURE_BYTES - len(body) - (1 << 20)  # so that `doctor` still opens the file
        send(entry)

    def answered(self, status: int, retry_after: str | None) -> None:
        super().answered(status, retry_after)
        self._send(self.entry)

    def write(self, chunk: bytes) -> None:
        self._room -= len(chunk)
        if self._room < 0:
            self.stop(f"the capture reached its limit of {MAX_CAPTURE_BYTES >> 20} MB")
            return
        try:
            self._file.write(chunk)
        except OSError as error:  # a full disk ends the capture, and not the client's stream
            self._room = 0
            self.stop(f"the capture could not be written ({error.strerror})")

    def close(self) -> None:
        self._file.close()
        self.entry.is_over = True
        self._send(self.entry)


class Journal:
    """Saves into `out`, and calls `show` with each line of the diagnosis."""

    def __init__(self, out: Path, model: Model | None, show: Callable[[str], None]) -> None:
        self.paths: list[Path] = []
        self._show = show
        self._home = Path.cwd()  # the scribe's, wherever this process goes later
        self._numbers = count(1)
        self._unreported = 0
        self._changed = threading.Condition()
        # Only the user can read this folder, and the scribe removes it.
        self._spool = Path(tempfile.mkdtemp(prefix="workbench-serve-"))
        self._scribe = subprocess.Popen(
            [sys.executable, "-P", "-m", "workbench.diagnosis.serve.scribe"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            process_group=0,  # Ctrl+C must not end it before it has saved; the end of its input does
        )
        assert self._scribe.stdin and self._scribe.stdout
        self._to_scribe, self._from_scribe = self._scribe.stdin, self._scribe.stdout
        stated = (model_to_json(model) or model.original.repo) if model else None
        self._write(msgspec.json.encode(Setup(str(self._spool), str(out), stated)) + b"\n")
        if not self._from_scribe.readline():
            raise WorkbenchError("The process that saves captures did not start. Reinstall the workbench.")
        self._sender = ThreadPoolExecutor(1, "journal")  # a busy scribe lets the pipe fill, which must stop no stream
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def page(self, url: str, asked: Asked, keys: list[str]) -> Page:
        entry = Entry(next(self._numbers), url, keys)
        if asked.api is None:
            return Page(entry)
        try:
            page = _KeptPage(entry, asked.body, self._spool, self._send)
        except OSError as error:
            self._show(f"An exchange is not being saved: {error.strerror}. Free some space in {self._spool.parent}.")
            return Page(entry)
        with self._changed:
            self._unreported += 1
        return page

    def _send(self, entry: Entry) -> None:
        self._sender.submit(self._write, msgspec.json.encode(entry) + b"\n")

    def _write(self, line: bytes) -> None:
        self._to_scribe.write(line)
        self._to_scribe.flush()

    def _listen(self) -> None:
        for line in self._from_scribe:
            report = msgspec.json.decode(line, type=Report)
            if report.path:
                self.paths.append(self._home / report.path)
            with suppress(OSError):  # nobody reads the output any more, and the captures are still wanted
                for text in report.lines:
                    self._show(text)
            with self._changed:
                self._unreported -= 1
                self._changed.notify_all()

    def wait(self, seconds: float = 60) -> None:
        """Until every exchange that has begun is saved."""
        with self._changed:
            self._changed.wait_for(lambda: not self._unreported or not self._listener.is_alive(), seconds)

    def close(self) -> None:
        self._sender.shutdown()
        with suppress(BrokenPipeError):
            self._write(b"\n")  # in words, as a forked child of ours may hold the pipe open
            self._to_scribe.close()
        status = self._scribe.wait()
        self._listener.join()
        self._from_scribe.close()
        if status:
            raise WorkbenchError(f"The process that saves captures ended with status {status}. Some may be missing.")
