"""The process that turns spooled exchanges into saved captures, and diagnoses each. `journal.py` starts it."""

import json
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import httpx
import msgspec
from filelock import FileLock

from workbench.diagnosis.exchange import Exchange
from workbench.diagnosis.paste.pieces import is_too_deep
from workbench.diagnosis.serve.commentary import Commentary
from workbench.diagnosis.serve.journal import Entry, Report, Setup, spool_of
from workbench.errors import WorkbenchError, printable
from workbench.files import writing
from workbench.formats.models import Model, find_model, model_from_json
from workbench.trace import Json
from workbench.wire.keys import mask

# Reading an answer takes many times its size in memory, so a longer one is only masked, a window at a time.
_LONGEST_READ = 4 << 20
_WINDOW, _OVERLAP = 1 << 20, 128 << 10  # the overlap holds a key that is spelled a character to an event


class Scribe:
    def __init__(self, spool: Path, out: Path, model: Model | None) -> None:
        self._spool, self._out = spool, out
        self._number = max((int(path.stem) for path in out.glob("*.txt") if path.stem.isdecimal()), default=0)
        self._commentary = Commentary(model)

    def keep(self, entry: Entry) -> Report:
        request, answer = spool_of(self._spool, entry.number)
        try:
            return self._keep(_exchange(entry, request), answer)
        except Exception as error:  # whatever one exchange holds, the later ones must be saved
            return Report(None, [f"An exchange was not saved. {_said(error, entry.keys)}"])
        finally:
            request.unlink(missing_ok=True)
            answer.unlink(missing_ok=True)

    def _keep(self, exchange: Exchange, answer: Path) -> Report:
        size = answer.stat().st_size
        if size > _LONGEST_READ:
            path = self._save(_in_windows(exchange, answer))
            return Report(str(path), [f"{path}: {size >> 20} MB, too long to read now. `workbench doctor` reads it."])
        exchange = replace(exchange, body=answer.read_bytes())
        path = self._save(iter([exchange.head(), exchange.masked_body(), exchange.tail()]))
        try:
            return Report(str(path), self._commentary.on(exchange, path))
        except Exception as error:
            return Report(str(path), [f"{path}: saved, but not diagnosed. {_said(error, exchange.all_keys())}"])

    def _save(self, parts: Iterator[str]) -> Path:
        """Under the next free number, which another server may be taking in the same folder."""
        partial = self._out / f".{os.getpid()}.partial"
        with writing(self._out):
            self._out.mkdir(parents=True, exist_ok=True)
            try:
                with partial.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
                    file.writelines(parts)
                with FileLock(self._out / ".lock"):
                    while (path := self._out / f"{self._number:04}.txt").exists() or not self._number:
                        self._number += 1
                    return partial.rename(path)
            finally:
                partial.unlink(missing_ok=True)


def _said(error: Exception, keys: list[str]) -> str:
    words = str(error) if isinstance(error, WorkbenchError) else f"The workbench failed with {error!r}."
    return printable(mask(words, keys))


def _exchange(entry: Entry, request: Path) -> Exchange:
    failure = getattr(httpx, entry.failure[0])(entry.failure[1]) if entry.failure else None
    return Exchange(
        entry.url,
        _body(request),
        entry.status,
        failure=failure,
        retry_after=entry.retry_after,
        keys=tuple(entry.keys),
        stopped=entry.stopped,
    )


def _body(request: Path) -> Json:
    text = request.read_bytes().decode("utf-8-sig", "replace")
    with suppress(ValueError):
        if not is_too_deep(text) and isinstance(body := json.loads(text), dict):
            return body
    return {"messages": [], "unreadable_request": text}


def _in_windows(exchange: Exchange, answer: Path) -> Iterator[str]:
    yield exchange.head()
    held = ""
    with answer.open("rb") as file:
        while lines := file.readlines(_WINDOW):
            masked = replace(exchange, body=held.encode() + b"".join(lines)).masked_body()
            cut = masked.rfind("\n", 0, max(len(masked) - _OVERLAP, 0)) + 1
            yield masked[:cut]
            held = masked[cut:]
    yield held
    yield exchange.tail()


def main() -> None:
    os.nice(5)  # the streams come first
    setup = msgspec.json.decode(sys.stdin.buffer.readline(), type=Setup)
    model = model_from_json(setup.model) if isinstance(setup.model, dict) else find_model(setup.model or "")
    spool = Path(setup.spool)
    scribe, under_way = Scribe(spool, Path(setup.out), model), {}
    try:
        _tell(b"ready")
        for line in sys.stdin.buffer:
            if not line.endswith(b"}\n"):  # the server's last word, or one that its death cut short
                break
            entry = msgspec.json.decode(line, type=Entry)
            under_way[entry.number] = entry
            if entry.is_over:
                _tell(json.dumps(msgspec.to_builtins(scribe.keep(under_way.pop(entry.number)))).encode())
        for entry in under_way.values():
            entry.stopped = "the server was killed"
            scribe.keep(entry)
    finally:
        shutil.rmtree(spool, ignore_errors=True)


def _tell(line: bytes) -> None:
    with suppress(BrokenPipeError), open(sys.stdout.fileno(), "wb", closefd=False) as pipe:  # the server may be dead
        pipe.write(line + b"\n")


if __name__ == "__main__":
    main()
