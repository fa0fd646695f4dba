"""Captures from files, standard input, pasted text and SDK objects."""

import json
import os
import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from workbench.diagnosis.capture import Capture, Remark
from workbench.diagnosis.reading.exchanges import read_exchanges
from workbench.diagnosis.reading.pairing import pair
from workbench.diagnosis.reading.pieces import read_pieces
from workbench.diagnosis.reading.remarks import without_unread
from workbench.errors import InputError
from workbench.files import read_text
from workbench.redact import Redactor
from workbench.text import counted
from workbench.wire.request import Request

MAX_CAPTURE_BYTES = 128 << 20

_OBJECT_ARGUMENTS = re.compile(r'"arguments":\s*\{')


class Paste(NamedTuple):
    """Text with the name that symptoms give it."""

    name: str
    text: str


@dataclass
class Sources:
    """Everything that the user gave. No key is masked yet."""

    pastes: list[Paste] = field(default_factory=list)
    files: set[str] = field(default_factory=set)  # the names of the pastes that are files
    skipped: list[str] = field(default_factory=list)  # what was not read, in words

    @classmethod
    def of(cls, *given: object) -> "Sources":
        """Each is a path of a file or folder, `-` for standard input, pasted text, a dictionary, an SDK's object,
        stream or exception, or a list of any one of these."""
        sources = cls()
        for place, source in enumerate(given, 1):
            sources._add(source, f"paste {place}")
        if not sources.pastes:
            hint = f" This was skipped: {sources.skipped[0]}." if sources.skipped else ""
            raise InputError(f"There is nothing to read.{hint} Give a capture, a request or an error line.")
        return sources

    def redactor(self) -> Redactor:
        redactor = Redactor()
        for paste in self.pastes:
            redactor.learn(paste.text)
        return redactor

    def captures(self) -> list[Capture]:
        """Every exchange, as it was sent. A file with nothing to read is skipped if another has something."""
        read = [(paste, list(read_exchanges(read_pieces(paste.text, paste.name), paste.name))) for paste in self.pastes]
        items: list[Request | Capture] = []
        for paste, found in read:
            kept, unread = _sorted_out(found)
            if kept:
                items += kept
                self.skipped += _described(unread)
            elif paste.name in self.files:
                self.skipped.append(f"{paste.name}, which holds no request, response or error")
            else:
                raise _refusal(paste)
        if not items:
            raise _refusal(self.pastes[0])
        if all(map(_is_training_row, items)) and (items[1:] or _OBJECT_ARGUMENTS.search(self.pastes[0].text)):
            step = f"Test it with `workbench run --conversations {items[0].source} --model MODEL`."
            raise InputError(f"{items[0].source}: this is a training set, and no client's request. {step}")
        return pair(items)

    def _add(self, source: Any, name: str) -> None:
        if isinstance(source, Paste):
            _check_size(source.name, len(source.text))
            self.pastes.append(source)
            self.files.add(source.name)
        elif isinstance(source, list | tuple) and source and all(map(_is_path, source)):
            for path in source:
                self._add(path, name)
        elif not _is_path(source):
            self.pastes.append(Paste(name, as_text(source)))
            _check_size(name, len(self.pastes[-1].text))
        elif str(source) == "-":
            data = sys.stdin.buffer.read(MAX_CAPTURE_BYTES + 1)
            _check_size("standard input", len(data))
            self.pastes.append(Paste("standard input", as_text(data)))
        elif Path(source).is_dir():
            self._add_folder(Path(source))
        else:
            self._add_file(Path(source))

    def _add_folder(self, folder: Path) -> None:
        for path in sorted(folder.glob("[!.]*"), key=_natural_order):
            if path.is_dir():
                self.skipped.append(f"the subfolder {path}")
            elif path.is_file():
                self._add_file(path)

    def _add_file(self, path: Path) -> None:
        _check_size(str(path), path.stat().st_size if path.is_file() else 0)
        self.pastes.append(Paste(str(path), read_text(path)))
        self.files.add(str(path))


def _is_training_row(item: Request | Capture) -> bool:
    """No client sends a conversation that names no model and that the assistant has ended."""
    return (
        isinstance(item, Request)
        and not (item.model or item.path)
        and [it.role for it in item.messages[1:][-1:]] == ["assistant"]
    )


def _natural_order(path: Path) -> list[str]:
    """So that `10-request.json` comes after `9-response.json`."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", path.name)]


def as_text(source: object) -> str:
    """Whatever an SDK or an HTTP client returns, as it would be pasted."""
    if isinstance(source, str | bytes):
        return source if isinstance(source, str) else source.decode("utf-8-sig", "replace")
    if isinstance(source, BaseException):
        return f"Error: {type(source).__name__}: {source}"
    is_history = isinstance(source, list) and any(isinstance(item, dict) and "role" in item for item in source)
    if is_history or isinstance(source, dict) or hasattr(source, "model_dump") or not isinstance(source, Iterable):
        try:
            return json.dumps(source, ensure_ascii=False, default=lambda item: item.model_dump(exclude_unset=True))
        except (AttributeError, TypeError, ValueError, RecursionError):
            raise InputError(f"This {type(source).__name__} cannot be written as JSON. Give its text.") from None
    parts: list[Any] = []
    try:
        for part in source:
            parts.append(part)
    except Exception as error:  # an SDK's stream raises where it breaks, and what came before is the evidence
        return f"{as_text(parts)}\n{as_text(error)}"
    if all(isinstance(part, bytes) for part in parts) and any(b"\n" in part for part in parts):
        return as_text(b"".join(parts))
    return "\n".join(as_text(part).removesuffix("\n") for part in parts)


def _is_path(source: object) -> bool:
    # Unlike Path.exists, this is simply false for text that could be no file's name.
    return isinstance(source, Path) or (isinstance(source, str) and (source == "-" or os.path.exists(source)))  # noqa: PTH110


def _check_size(name: str, size: int) -> None:
    if size > MAX_CAPTURE_BYTES:
        raise InputError(f"{name}: larger than the limit of {MAX_CAPTURE_BYTES >> 20} MB. Split it between responses.")


def _sorted_out(items: list[Request | Capture]) -> tuple[list[Request | Capture], list[Remark]]:
    """What could be read, and the text that could not."""
    has_traffic = any(isinstance(item, Request) or item.answered for item in items)
    kept: list[Request | Capture] = []
    unread: list[Remark] = []
    for item in items:
        if isinstance(item, Request):
            kept.append(item)
            continue
        capture, rest = without_unread(item)
        unread += rest
        if capture.remarks and not capture.answered:
            kept.append(replace(capture, flaws=(), has_gaps=False))  # an error is read however it is cut
        elif capture.answered or (capture.flaws and (has_traffic or not capture.shows("paste-unreadable"))):
            kept.append(capture)
    return kept, unread


def _described(unread: list[Remark]) -> list[str]:
    if not unread:
        return []
    others = f" and at {counted(len(unread) - 1, 'other place')}" if len(unread) > 1 else ""
    return [f"the text at {unread[0].source}:{unread[0].line}{others}, which is no request, response or known error"]


def _refusal(paste: Paste) -> InputError:
    for piece in read_pieces(paste.text, paste.name):
        if piece.kind == "unreadable":
            cause = f"cannot read the value that starts here: {piece.value}"
            return InputError(Redactor(paste.text).message(f"{paste.name}:{piece.line}: {cause}. Fix it."))
    step = "Check the path, or give the request and the response. For a model's raw output, use `workbench replay`."
    return InputError(f"{paste.name}: holds no request, response or known error. {step}")
