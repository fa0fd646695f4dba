"""Writes each exchange to its file as it arrives, already masked, and has it diagnosed when it ends."""

import os
import sys
import threading
import time
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from io import FileIO
from itertools import count
from pathlib import Path

import httpx

from workbench.diagnosis.exchange import Exchange
from workbench.diagnosis.reading.literals import is_too_deep
from workbench.diagnosis.reading.sources import MAX_CAPTURE_BYTES
from workbench.diagnosis.serve.backend import ClientRequest
from workbench.diagnosis.serve.commentary import Commentary
from workbench.diagnosis.stream_masking import EventSplitter, MaskedEvent, StreamMasker
from workbench.errors import WorkbenchError
from workbench.formats.models import Model
from workbench.redact import Redactor
from workbench.text import json_value, printable, utf8
from workbench.trace import Json

_LONGEST_DIAGNOSED = 4 << 20  # reading an answer takes many times its size in memory
_PACKED_AT_ONCE = 64 << 10
_OPEN_EVENTS, _OPEN_CHARACTERS = 128, 256 << 10  # at the file's end, which a later event may show to hold a key
_MOST_REWRITES = 8  # while an answer streams; keys that it gives away after that are mended when it ends
_WORK, _PAUSE = 0.0003, 0.0015  # seconds, in which a diagnosis takes turns with the streams
_UNFINISHED = "the server was killed, or is still writing this file"


class CaptureWriter:
    """One exchange. With no file it keeps nothing, as for a request that asks for no turn of the model.

    The file is whole after each chunk, and ends in a note that it is unfinished. So no signal can lose it.
    """

    def __init__(self, exchange: Exchange, file: FileIO | None = None) -> None:
        self.exchange, self._file = exchange, file
        self.redactor = Redactor(exchange.url, exchange.request, keys=exchange.keys)
        self.size = 0  # of the answer
        self.trouble: str | None = None  # why the file lacks a part
        # The diagnosis judges the answer as it was sent, so that waits in memory, where a stream packs small.
        self._packed: list[bytes] = []
        self._unpacked = bytearray()
        self._rewrites = self._length = 0
        self._unfinished = replace(exchange, stopped=_UNFINISHED).ending_text(self.redactor)
        self._write_from_the_start(b"")
        self._room = MAX_CAPTURE_BYTES - self._settled - (1 << 20)  # so that `doctor` still opens the file

    def answered(self, status: int, retry_after: str | None) -> None:
        self.exchange = replace(self.exchange, status=status, retry_after=retry_after)
        self._save(self.exchange.status_text())

    def write(self, chunk: bytes) -> None:
        if self._file is None or self.trouble:
            return
        if self.size + len(chunk) > self._room:
            self.trouble = f"the capture reached its limit of {MAX_CAPTURE_BYTES >> 20} MB"
            self.stop(self.trouble)
            return
        self.size += len(chunk)
        if self.size <= _LONGEST_DIAGNOSED:
            self._unpacked += chunk
        if len(self._unpacked) > _PACKED_AT_ONCE:
            self._packed.append(zlib.compress(self._unpacked, 1))
            self._unpacked.clear()
        settled = self._mask(chunk)
        if self._rewrites < _MOST_REWRITES and self._has_learned_a_key:
            self._rewrites += 1
            self._write_from_the_start(self._answer())
        else:
            self._save(settled)

    @property
    def _has_learned_a_key(self) -> bool:
        """Which may stand earlier in the file too. That takes the whole answer to mend."""
        return len(self.redactor.keys) > self._keys_known and self.size <= _LONGEST_DIAGNOSED

    def _answer(self) -> bytes:
        return b"".join([*map(zlib.decompress, self._packed), self._unpacked])

    def _write_from_the_start(self, answer: bytes) -> None:
        self._keys_known = len(self.redactor.keys)
        self._splitter, self._masker = EventSplitter(), StreamMasker(self.redactor)
        self._settled = 0  # bytes of the file that stay as they are
        self._open: deque[MaskedEvent] = deque()
        status = self.exchange.status_text() if self.exchange.status else ""
        self._save(self.exchange.request_text(self.redactor) + status + self._mask(answer))

    def _mask(self, chunk: bytes) -> str:
        """Returns the text of the events that this settles."""
        self._open += map(self._masker.add, self._splitter.feed(chunk))
        settled, characters = [], sum(len(event.text) for event in self._open)
        while len(self._open) > _OPEN_EVENTS or characters > _OPEN_CHARACTERS:
            characters -= len(self._open[0].text)
            settled.append(self._open.popleft().masked)
        return "".join(settled)

    def stop(self, reason: str) -> None:
        self.exchange = replace(self.exchange, stopped=self.exchange.stopped or printable(reason))

    def fail(self, error: httpx.HTTPError, meaning: str) -> None:
        self.exchange = replace(self.exchange, failure=type(error)(str(error) or meaning))

    def close(self) -> None:
        if self._file is None:
            return
        self._mask_the_end()
        if self._has_learned_a_key:
            self._write_from_the_start(self._answer())
            self._mask_the_end()
        self._save("" if self.exchange.status else self.exchange.status_text(), is_last=True)
        self._file.close()

    def _mask_the_end(self) -> None:
        self._open.append(self._masker.add(self._splitter.rest()))
        if not (self.exchange.stopped or self.exchange.failure):
            self._masker.end()

    def as_sent(self) -> Exchange | None:
        """The whole exchange, unless it is too long."""
        if self.size > _LONGEST_DIAGNOSED:
            return None
        return replace(self.exchange, body=self._answer(), keys=tuple(self.redactor.found))

    def _save(self, settled: str, is_last: bool = False) -> None:
        """Add to what is settled, and write all that follows it anew."""
        if self._file is None:
            return
        ending = self.exchange.ending_text(self.redactor) if is_last else self._unfinished
        kept = utf8(settled)
        rest = "".join([event.masked for event in self._open]) + ending
        data, end = kept + utf8(rest), self._settled
        try:
            while data:
                written = os.pwrite(self._file.fileno(), data, end)
                data, end = data[written:], end + written
            if end < self._length:
                self._file.truncate(end)
            self._length = end
        except OSError as error:  # a full disk ends the capture, and not the client's stream
            self.trouble = f"the capture could not be written ({error.strerror})"
            self.stop(self.trouble)
        else:
            self._settled += len(kept)


class CaptureFolder:
    """Saves into `out`, and calls `show` with each line of the diagnosis."""

    def __init__(self, out: Path, model: Model | None, show: Callable[[str], None]) -> None:
        self.paths: list[Path] = []
        self._out, self._home, self._show = out, Path.cwd(), show  # the process may move later
        last = max((int(path.stem) for path in out.glob("*.txt") if path.stem.isdecimal()), default=0)
        self._numbers = count(last + 1)
        self._under_way: dict[CaptureWriter, Path] = {}
        self._streaming = 0  # how many of those have not ended
        self._changed = threading.Condition()
        self._commentary = Commentary(model)
        self._doctor = ThreadPoolExecutor(1, "diagnosis")  # so that no stream waits for one

    def begin(self, url: str, asked: ClientRequest, keys: list[str]) -> CaptureWriter:
        if asked.api is not None:
            try:
                path, file = self._new_file()
            except OSError as error:
                self._doctor.submit(self._say, [f"An exchange is not being saved in {self._out}: {error.strerror}."])
            else:
                writer = CaptureWriter(Exchange(url, _body(asked.body), None, keys=tuple(keys)), file)
                with self._changed:
                    self._under_way[writer] = path
                self._streaming += 1
                return writer
        return CaptureWriter(Exchange(url, {}, None, keys=tuple(keys)))

    def _new_file(self) -> tuple[Path, FileIO]:
        """Under the next free number. Another server may be taking numbers in the same folder."""
        (self._home / self._out).mkdir(parents=True, exist_ok=True)
        while True:
            path = self._out / f"{next(self._numbers):04}.txt"
            with suppress(FileExistsError):
                return path, FileIO(self._home / path, "x")

    def end(self, writer: CaptureWriter) -> None:
        try:
            writer.close()
        finally:
            if writer in self._under_way:
                self._streaming -= 1
                self._doctor.submit(self._report, writer)

    def _report(self, writer: CaptureWriter) -> None:
        path = self._under_way[writer]
        try:
            with self._giving_way():
                lines = self._diagnosed(writer, path)
            self._say(lines)
        finally:
            with self._changed:
                self.paths.append(self._home / self._under_way.pop(writer))
                self._changed.notify_all()

    @contextmanager
    def _giving_way(self) -> Iterator[None]:
        """Pause often while any answer streams. A busy thread holds the interpreter, and so would delay its chunks."""
        resumed = time.perf_counter()

        def on_call(*_: object) -> None:
            nonlocal resumed
            if self._streaming and time.perf_counter() - resumed > _WORK:
                time.sleep(_PAUSE)
                resumed = time.perf_counter()

        outer = sys.gettrace()
        sys.settrace(on_call)  # for this thread alone
        try:
            yield
        finally:
            sys.settrace(outer)

    def _diagnosed(self, writer: CaptureWriter, path: Path) -> list[str]:
        if writer.trouble:
            return [f"{path}: not saved whole, as {writer.trouble}."]
        exchange = writer.as_sent()
        if exchange is None:
            return [f"{path}: {writer.size >> 20} MB, too long to read now. `workbench doctor` reads it."]
        try:
            return self._commentary.on(exchange, path)
        except Exception as error:  # whatever one exchange holds, the later ones must be diagnosed
            words = str(error) if isinstance(error, WorkbenchError) else f"The workbench failed with {error!r}."
            return [printable(writer.redactor.message(f"{path}: saved, but not diagnosed. {words}"))]

    def _say(self, lines: list[str]) -> None:
        with suppress(OSError):  # nobody reads the output any more, and the captures are still wanted
            for line in lines:
                self._show(line)

    def wait(self, seconds: float = 60) -> None:
        """Until every exchange that has begun is saved and diagnosed."""
        with self._changed:
            self._changed.wait_for(lambda: not self._under_way, seconds)

    def close(self) -> None:
        self._doctor.shutdown()


def _body(data: bytes) -> Json:
    text = data.decode("utf-8-sig", "replace")
    if not is_too_deep(text) and isinstance(body := json_value(text), dict):
        return body
    return {"messages": [], "unreadable_request": text}
