"""Watching a parser work: which of its lines run, and how its fields change."""

import dataclasses
import enum
import linecache
import os.path
import re
import sys
import traceback
from collections import deque
from collections.abc import Callable
from itertools import islice
from types import CodeType, FrameType
from typing import Any

UNSET = "<unset>"
_ITEMS, _DEPTH, _WIDTH = 40, 4, 400  # so that a step's record does not grow with the output


def show(value: object, depth: int = _DEPTH) -> str:
    """Like `repr`, but the same in every process: no addresses, and sets in order."""
    if value is None or isinstance(value, str | bytes | int | float | enum.Enum | re.Pattern):
        return f"{type(value).__name__}.{value.name}" if isinstance(value, enum.Enum) else repr(value)
    if depth and isinstance(value, dict):
        items = [f"{show(key, 1)}: {show(item, depth - 1)}" for key, item in islice(value.items(), _ITEMS)]
        if len(value) > _ITEMS:
            items.append(f"… {len(value)} in all")
        return "{" + ", ".join(items) + "}"
    if depth and isinstance(value, list | tuple | deque):
        items = [show(item, depth - 1) for item in islice(reversed(value), _ITEMS)][::-1]
        if len(value) > _ITEMS:
            items.insert(0, f"{len(value)} in all …")
        text = ", ".join(items)
        return f"({text})" if isinstance(value, tuple) else f"[{text}]"
    if depth and isinstance(value, set | frozenset):
        return "{" + ", ".join(sorted(show(item, depth - 1) for item in value)) + "}"
    if depth and (dataclasses.is_dataclass(type(value)) or hasattr(type(value), "model_fields")):
        fields = (f"{name}={show(item, depth - 1)}" for name, item in _fields(value).items() if item is not None)
        return f"{type(value).__name__}({', '.join(fields)})"
    return f"<{type(value).__name__}>"


def _fields(owner: object) -> dict[str, object]:
    fields = {}
    for kind in type(owner).__mro__:
        for name in vars(kind).get("__slots__", ()):
            if not name.startswith("__") and hasattr(owner, name):
                fields[name] = getattr(owner, name)
    return fields | getattr(owner, "__dict__", {})


def _around_change(before: str, after: str) -> list[str]:
    start = max(len(os.path.commonprefix([before, after])) - _WIDTH // 2, 0)  # noqa: RUF071
    return [_window(text, start) for text in (before, after)]


def _window(text: str, start: int) -> str:
    opening = "…" if start > 0 else ""
    closing = "…" if len(text) > start + _WIDTH else ""
    return opening + text[start : start + _WIDTH] + closing


class ParserProbe:
    """Records while it is entered. `file_of` names the file of a frame that is the parser's, and is None for others."""

    def __init__(self, file_of: Callable[[FrameType], str | None], main: type | None = None) -> None:
        self._file_of, self._main = file_of, main
        self._lines: dict[tuple[str, int, CodeType], None] = {}
        self._owners: dict[int, tuple[object, dict[str, str]]] = {}

    def __enter__(self) -> None:
        self._outer = sys.gettrace()
        sys.settrace(self._on_call)

    def __exit__(self, *exception: object) -> None:
        sys.settrace(self._outer)

    def _on_call(self, frame: FrameType, event: str, argument: object) -> Any:
        if (file := self._file_of(frame)) is None:
            return None
        owner = frame.f_locals.get("self")
        if owner is not None and id(owner) not in self._owners:
            self._owners[id(owner)] = owner, {name: show(value) for name, value in _fields(owner).items()}

        def on_line(frame: FrameType, event: str, argument: object) -> Any:
            if event == "line":
                self._lines[file, frame.f_lineno, frame.f_code] = None
            return on_line

        return on_line

    def take(self) -> dict[str, Any]:
        """What happened since the last call.

        Fields carry their class's name, except those of `main`. A line is its file, number, source and function.
        """
        changes: dict[str, list[str]] = {}
        for owner, before in self._owners.values():
            prefix = "" if type(owner) is self._main else f"{type(owner).__name__}."
            after = {name: show(value) for name, value in _fields(owner).items()}
            for name in before | after:
                old, new = before.get(name, UNSET), after.get(name, UNSET)
                if old != new:
                    changes[prefix + name] = _around_change(old, new)
        lines: dict[tuple[str, int], list[object]] = {}  # a comprehension runs its function's line once more
        for file, number, code in self._lines:
            source = linecache.getline(code.co_filename, number).rstrip()
            function = getattr(code, "co_qualname", code.co_name).partition(".<locals>.<")[0]
            lines.setdefault((file, number), [file, number, source, function])
        self._lines, self._owners = {}, {}
        return {"fields": changes, "lines": list(lines.values())}


def format_traceback(error: BaseException, file_of: Callable[[FrameType], str | None]) -> str:
    """The traceback with files as `file_of` names them, and without the frames for which it gives None."""
    rows = []
    for frame, number in traceback.walk_tb(error.__traceback__):
        if file := file_of(frame):
            rows.append((file, number, frame.f_code.co_name, linecache.getline(frame.f_code.co_filename, number)))
    cause = error.__cause__ if error.__suppress_context__ else error.__context__
    earlier = f"{format_traceback(cause, file_of)}\nThat led to:\n\n" if cause and cause is not error else ""
    return f"{earlier}Traceback (most recent call last):\n{''.join(traceback.format_list(rows))}{describe(error)}\n"


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"
