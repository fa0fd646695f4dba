"""Captures from files, standard input, pasted text and SDK objects."""

import json
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from workbench.diagnosis.capture import Capture
from workbench.diagnosis.paste.exchanges import read_exchanges
from workbench.diagnosis.paste.pairing import pair
from workbench.diagnosis.paste.pieces import read_pieces
from workbench.errors import InputError
from workbench.files import read_text
from workbench.wire.keys import mask
from workbench.wire.request import Request

MAX_CAPTURE_BYTES = 128 << 20


def read_texts(*sources: object) -> list[tuple[str, str]]:
    """The name and the text of everything in the sources.

    A source is a path of a file or folder, `-` for standard input, pasted text, a dictionary, an SDK's object,
    stream or exception, or a list of any one of these.
    """
    texts: list[tuple[str, str]] = []
    for place, source in enumerate(sources, 1):
        texts += _texts(source, f"paste {place}")
    if not texts:
        raise InputError("There is nothing to read. Give a capture, a request or an error line.")
    return texts


def read_captures(texts: Sequence[tuple[str, str]]) -> list[Capture]:
    """Every exchange in the texts, as it was sent. No key is masked yet."""
    items: list[Request | Capture] = []
    for name, text in texts:
        found = list(read_exchanges(read_pieces(text, name), name))
        _check_readable(name, text, found)
        items += found
    return pair(items)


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


def _texts(source: Any, name: str) -> Iterator[tuple[str, str]]:
    if isinstance(source, list | tuple) and source and all(map(_is_path, source)):
        yield from (named for path in source for named in _texts(path, name))
    elif not _is_path(source):
        _check_size(name, len(text := as_text(source)))
        yield name, text
    elif str(source) == "-":
        _check_size("standard input", len(data := sys.stdin.buffer.read(MAX_CAPTURE_BYTES + 1)))
        yield "standard input", as_text(data)
    else:
        path = Path(source)
        for file in sorted(file for file in path.glob("[!.]*") if file.is_file()) if path.is_dir() else [path]:
            _check_size(str(file), file.stat().st_size if file.is_file() else 0)
            yield str(file), read_text(file)


def _check_size(name: str, size: int) -> None:
    if size > MAX_CAPTURE_BYTES:
        raise InputError(f"{name}: larger than the limit of {MAX_CAPTURE_BYTES >> 20} MB. Split it between responses.")


def _check_readable(name: str, text: str, items: list[Request | Capture]) -> None:
    if any(isinstance(item, Request) or item.answered for item in items):
        return
    for piece in read_pieces(text, name):
        if piece.kind == "unreadable":
            raise InputError(
                mask(f"{name}:{piece.line}: cannot read the value that starts here: {piece.value}. Mend it.")
            )
    if not items:
        step = "Check the path or the paste. For a model's raw output, use `workbench replay`."
        raise InputError(f"{name}: holds no request, response or error line. {step}")
