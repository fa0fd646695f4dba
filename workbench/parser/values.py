"""JSON and notations like it. A value is written to the draft as JSON text, so that no number is rounded on the way."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from json.encoder import encode_basestring as as_json

from .cursor import Convinced, Cursor, Cut, OffFormat
from .description import Notation
from .escapes import Quoted
from .patterns import stops
from .python_literals import QUOTES, unusual_literal
from .reading import Path, Role
from .schema import Schema

MAX_DEPTH = 100
JSON = Notation()
_WORDS = {"true": "true", "false": "false", "null": "null"}
_PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}
_IN_A_WORD = re.compile(r"[\w.+-]")
_WORD_END = stops(pattern=r"[^\w.+-]")
_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]+)?")
_BARE_KEY_END = stops(pattern=r"[^\S ]|[:,<{}\[\]]")
_REPEATED = "this key is repeated, and clients keep either value"


async def write_string(cursor: Cursor, next_part: Callable[[], Awaitable[str | None]]) -> None:
    write = cursor.draft.write
    while (part := await next_part()) is not None:
        write(as_json(part)[1:-1])


class Members:
    """Writes the members of an object as they are read. The draft itself closes the object of a call's arguments."""

    def __init__(self, cursor: Cursor, path: Path) -> None:
        self._cursor, self._path = cursor, path
        self._written: dict[str, slice] = {}  # where in the draft each value is

    async def read(self, read_key: Callable[[], Awaitable[str]], read_value: Callable[[str], Awaitable[None]]) -> None:
        cursor, draft = self._cursor, self._cursor.draft
        at, marks, draft.is_complete = cursor.at, len(cursor.marks), False
        key = await read_key()
        for mark in cursor.marks[marks:]:
            mark.path = (*self._path, key)  # which is known only now
        if key in self._written:
            cursor.remark(_REPEATED, at)
            with cursor.aside() as again:
                await read_value(key)
            if "".join(again.arguments) != "".join(draft.arguments[self._written[key]]):
                cursor.note(_REPEATED, at)
        else:
            draft.write(f"{', ' if self._written else '{'}{as_json(key)}: ")
            if cursor.is_easily_convinced and draft.name:
                raise Convinced
            draft.announce()
            draft.keys.update(() if self._path else [key])
            start = len(draft.arguments)
            await read_value(key)
            self._written[key] = slice(start, len(draft.arguments))
        # A number that the output ends in may have had more digits.
        if cursor.forgiving and not self._path and (cursor.ahead or cursor.marks[-1].role != "value"):
            declared = Schema.of((cursor.schemas or {}).get(draft.name)).declared()
            draft.is_complete = bool(declared) and declared <= draft.keys

    def close(self) -> None:
        self._cursor.draft.is_complete = not self._path
        if self._path:
            self._cursor.draft.write("}" if self._written else "{}")


@dataclass(frozen=True)
class ValueReader:
    cursor: Cursor
    notation: Notation = JSON
    role: Role = "value"
    is_python: bool = False  # a value may be any literal of that language

    @property
    def quotes(self) -> tuple[str, ...]:
        if self.is_python:
            return QUOTES
        return (*self.notation.quotes, '"', "'") if self.cursor.forgiving else self.notation.quotes

    async def sees_quote(self) -> bool:
        for quote in self.quotes:
            if await self.cursor.starts(quote) or quote.startswith(self.cursor.ahead):
                return True
        return False

    async def quoted(self, role: Role, path: Path = ()) -> Quoted:
        quote = await self.cursor.expect(*self.quotes)
        is_own = self.is_python or quote in self.notation.quotes
        return Quoted(self.cursor, quote, self.notation.escapes if is_own else "json", role, path)

    async def text(self, role: Role) -> str:
        return await (await self.quoted(role)).read()

    async def has_item(self, close: str, is_first: bool) -> bool:
        """Pass the comma before the next item of a bracket that is open, or else close the bracket."""
        if not is_first and await self.cursor.expect(",", close) == close:
            return False
        await self.cursor.blank()
        may_close = is_first or self.is_python or self.cursor.forgiving
        return not (may_close and await self.cursor.skip(close))

    async def value(self, path: Path) -> None:
        cursor = self.cursor
        if len(path) > MAX_DEPTH:
            raise OffFormat(f"values are nested more than {MAX_DEPTH} deep")
        await cursor.blank()
        if await self.sees_quote():
            await self._string(path)
        elif cursor.ahead.startswith("{"):
            await self.mapping(path)
        elif await cursor.skip("["):
            cursor.draft.write("[")
            place = 0
            while await self.has_item("]", not place):
                cursor.draft.write(", " if place else "")
                await self.value((*path, place))
                place += 1
            cursor.draft.write("]")
        else:
            cursor.draft.write(await self._scalar(path))

    async def _string(self, path: Path) -> None:
        self.cursor.draft.write('"')
        while True:
            string = await self.quoted(self.role, path)
            await write_string(self.cursor, string.next)
            await string.close()
            after = await self.cursor.past_blank() if self.is_python else None
            if after is None or self.cursor.ahead[after : after + 1] not in QUOTES:  # Python joins strings in a row
                break
        self.cursor.draft.write('"')

    async def _scalar(self, path: Path) -> str:
        cursor = self.cursor
        words = _WORDS | (_PYTHON_WORDS if cursor.forgiving or self.is_python else {}) | self.notation.words
        for word, meaning in words.items():
            if await cursor.starts(word):
                await cursor.starts(" ", len(word))  # so that the next character is there
                if not _IN_A_WORD.match(cursor.ahead, len(word)):
                    cursor.advance(len(word))
                    cursor.mark(self.role, path)
                    return meaning
        trial = cursor.trial()
        word = await trial.until(_WORD_END) if cursor.ahead[0] in "-0123456789" else ""
        if _NUMBER.fullmatch(word):
            cursor.catch_up(trial, [word])
            cursor.mark(self.role, path)
            return word
        if self.is_python and (literal := await unusual_literal(cursor, path)):
            return literal
        is_cut = not trial.stop if word else any(whole.startswith(cursor.ahead) for whole in words)
        raise Cut if is_cut else OffFormat("expected a value")

    async def mapping(self, path: Path = ()) -> None:
        async def member(key: str) -> None:
            await self.cursor.expect(":")
            await self.value((*path, key))

        await self.cursor.expect("{")
        members, is_first = Members(self.cursor, path), True
        while await self.has_item("}", is_first):
            await members.read(self._key, member)
            is_first = False
        members.close()

    async def _key(self) -> str:
        cursor = self.cursor
        role: Role = "key" if self.role == "value" else self.role
        if self.is_python and (await cursor.peek()).isdigit():
            return await replace(self, role=role)._scalar(())
        if await self.sees_quote() or not self.notation.bare_keys:
            return await self.text(role)
        written = await cursor.word("a key", _BARE_KEY_END)
        key = written.rstrip()
        cursor.mark(role, end=cursor.at - len(written) + len(key))
        return key
