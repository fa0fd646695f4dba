"""JSON and notations like it. A value is returned as JSON text, so that no number is rounded on the way."""

import json
import re
from collections.abc import Callable, Iterator

from workbench.formats.cursor import Cursor, Cut, OffFormat, Path
from workbench.formats.escapes import string
from workbench.formats.reading import Role
from workbench.parser.description import Notation

MAX_DEPTH = 100
JSON = Notation()
_WORD = re.compile(r"[\w.+-]+")
_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]+)?")
_BARE_KEY = re.compile(r"[^\s:,<{}\[\]]+(?: +[^\s:,<{}\[\]]+)*")


def as_json(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def items(cursor: Cursor, close: str) -> Iterator[int]:
    """Stop before each of the comma-separated items of a bracket that is open."""
    cursor.blank()
    if cursor.skip(close):
        return
    place = 0
    yield place
    while cursor.expect(",", close) == ",":
        cursor.blank()
        place += 1
        yield place


class Members:
    """The members of an object, as they are read."""

    def __init__(self, cursor: Cursor, path: Path = ()) -> None:
        self._cursor, self._path = cursor, path
        self.values: dict[str, str] = {}

    def key(self, read: Callable[[], str]) -> str:
        at, since = self._cursor.at, len(self._cursor.spans)
        key = read()
        self._cursor.file_under((*self._path, key), since)
        if key in self.values:
            self._cursor.note("this key is repeated, and clients keep either value", at)
        return key

    def json(self) -> str:
        return "{" + ", ".join(f"{as_json(key)}: {text}" for key, text in self.values.items()) + "}"


def quoted(cursor: Cursor, role: Role, path: Path, notation: Notation) -> str:
    return string(cursor, cursor.expect(*notation.quotes), role, path, notation.escapes)


def sees_quote(cursor: Cursor, notation: Notation) -> bool:
    return any(cursor.sees(quote, cursor.at) for quote in notation.quotes)


def value(cursor: Cursor, path: Path = (), notation: Notation = JSON, role: Role = "value") -> str:
    if len(path) > MAX_DEPTH:
        raise OffFormat(f"values are nested more than {MAX_DEPTH} deep")
    cursor.blank()
    if sees_quote(cursor, notation):
        return as_json(quoted(cursor, role, path, notation))
    if cursor.raw.startswith("{", cursor.at):
        return mapping(cursor, path, notation, role)
    if cursor.skip("["):
        return "[" + ", ".join([value(cursor, (*path, place), notation, role) for place in items(cursor, "]")]) + "]"
    found = _WORD.match(cursor.raw, cursor.at)
    if found and (found[0] in ("true", "false", "null") or _NUMBER.fullmatch(found[0])):
        return cursor.take(found.end(), role, path)
    for word, meaning in notation.words.items():
        if cursor.raw.startswith(word, cursor.at) and not (found and len(found[0]) > len(word)):
            cursor.take(cursor.at + len(word), role, path)
            return meaning
    raise Cut if found and found.end() == len(cursor.raw) else OffFormat("expected a value")


def mapping(cursor: Cursor, path: Path = (), notation: Notation = JSON, role: Role = "value") -> str:
    def read_key() -> str:
        key_role: Role = "key" if role == "value" else role
        if notation.bare_keys and not sees_quote(cursor, notation):
            return cursor.word("a key", key_role, _BARE_KEY)
        return quoted(cursor, key_role, (), notation)

    cursor.expect("{")
    members = Members(cursor, path)
    for _ in items(cursor, "}"):
        key = members.key(read_key)
        cursor.expect(":")
        members.values[key] = value(cursor, (*path, key), notation, role)
    return members.json()
