"""Arguments that are written one by one, each by a pattern with a key and a value."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from json.encoder import encode_basestring as as_json

from .cursor import Cursor, Cut, OffFormat
from .description import Argument, Escapes, Format
from .escapes import Quoted, Unescaped, read_escape, scheme_of
from .patterns import IDENTIFIER, KEY, SLOTS, VALUE, Steps, markers_in, opener, steps, word_before
from .reading import Path, Role
from .schema import Schema
from .values import MAX_DEPTH, Members, ValueReader, write_string

_KINDS = {"{": "object", "[": "array", '"': "string", "t": "boolean", "f": "boolean", "n": "null"}
_RUNS_ON = "this key runs on, as if its end were missing"
_NO_VALUE = "this value should not be a string, but is no other JSON value"


async def follow(cursor: Cursor, wanted: Steps, *then: Steps) -> None:
    """Pass steps that are all markup. `then` are those that may come next."""
    for place, step in enumerate(wanted):
        if step in SLOTS:
            rest = wanted[place + 1 :]
            await cursor.word("an id", word_before(rest) if rest else word_before(*then))
            cursor.mark()
        else:
            await cursor.expect(step)


def argument_start(form: Argument) -> Steps:
    """The steps by which to tell that an argument comes next."""
    return steps(opener(form.pattern)) or steps(form.pattern.partition(VALUE)[0])


def run_on_sign(form: Argument) -> str:
    """The text by which a value shows that it has run on into another argument."""
    before, _, after = form.pattern.partition(VALUE)[0].partition(KEY)
    key_has_closing_tag = after.startswith("</") and bool(markers_in(opener(after)))
    return opener(after) if key_has_closing_tag else before.rstrip(" ")


class _Head:
    """What stands before an argument's value."""

    def __init__(self, cursor: Cursor, form: Argument, escapes: Escapes, role: Role = "markup") -> None:
        self._cursor, self.form, self._escapes, self._role = cursor, form, escapes, role
        self._before, _, after = form.pattern.partition(VALUE)[0].partition(KEY)
        self._rest = steps(after)
        self._is_enclosed = bool(self._before.strip() and self._rest and not after[0].isspace())

    async def read(self) -> str:
        await self.start()
        key = await self.key()
        await self.finish()
        return key

    async def start(self) -> None:
        await follow(self._cursor, steps(self._before))
        if self._before[-1:].isspace():
            await self._cursor.blank()

    async def key(self) -> str:
        cursor, start, passed = self._cursor, self._cursor.at, len(self._cursor.passed)
        try:
            if self._is_enclosed:
                key = await Quoted(cursor, self._rest[0], self._escapes, self._role).read()
            else:
                key = await cursor.word("a key", word_before(self._rest))
                cursor.mark(self._role)
        except Cut:
            if cursor.holds_marker(cursor.since(passed)):
                cursor.note(_RUNS_ON, start)
            raise
        if "\n" in key or cursor.holds_marker(key):
            cursor.note(_RUNS_ON, start)
        return key

    async def finish(self) -> None:
        await follow(self._cursor, self._rest[1:] if self._is_enclosed else self._rest)


@dataclass(frozen=True)
class ArgumentReader:
    """Reads the arguments of a call, or the members of a value that is written as nested arguments."""

    cursor: Cursor
    format: Format
    ends: tuple[str, ...]  # one of these follows the last argument; an empty one stands for the end of the output
    schema: Schema
    path: Path = ()

    @property
    def _is_python(self) -> bool:
        return self.format.notation.escapes == "python" and self.format.arguments[0].holds == "literal"

    async def read_object(self) -> None:
        async def member(head: _Head, key: str) -> None:
            await head.finish()
            await self._value(head.form, key, (*self.path, key), self.schema.member(key))

        members, count = Members(self.cursor, self.path), 0
        while form := await self._next_form(count):
            head = _Head(self.cursor, form, self.format.key_escapes, "key")
            self.cursor.draft.is_complete = False
            await head.start()
            await members.read(head.key, partial(member, head))
            count += 1
        if self.cursor.forgiving and not self.path:
            self._check_keys()
        members.close()

    def _check_keys(self) -> None:
        """Where a sign is missing or doubled, a key takes in the text around it."""
        declared = self.schema.declared()
        for key in self.cursor.draft.keys - declared:
            if not IDENTIFIER.fullmatch(key.replace(" ", "")) and any(known in key for known in declared):
                raise OffFormat(_RUNS_ON)

    async def _read_list(self) -> None:
        self.cursor.draft.write("[")
        place = 0
        while form := await self._next_form(place):
            key = await _Head(self.cursor, form, self.format.key_escapes).read()
            self.cursor.draft.write(", " if place else "")
            await self._value(form, key, (*self.path, place), self.schema.item(place))
            place += 1
        self.cursor.draft.write("]")

    async def _next_form(self, count: int) -> Argument | None:
        """Stop before the argument that follows `count` others, and choose the form that fits the most text."""
        cursor, forms = self.cursor, self.format.arguments
        if await self.ends_at(0, whole=True):
            return None
        if await cursor.is_over():
            raise Cut
        comma = await cursor.reach((",",), whole=True) if count and self._is_python else None
        if comma is not None and await self.ends_at(comma, whole=True):
            await cursor.expect(",")
            return None
        if not await self.argument_at(0, after_another=count > 0):
            await cursor.blank()
            if await self.ends_at(0):
                raise Cut
            separator = self.format.argument_separator.strip() if count else ""
            wanted = [separator or opener(forms[0].pattern) or "a key", *filter(None, self.ends)]
            raise OffFormat(f"expected {' or '.join(wanted)}")
        if count:
            await follow(cursor, steps(self.format.argument_separator))
        fits = [await self._fit(form) for form in forms] if forms[1:] else [(0, 0)]
        return forms[fits.index(max(fits))]

    async def ends_at(self, at: int, whole: bool = False) -> bool:
        if await self.cursor.is_over(at):
            return "" in self.ends or not whole
        for end in self.ends:
            if end and await self.cursor.sees(steps(end), at, whole):
                return True
        return False

    async def argument_at(self, at: int, after_another: bool = True) -> bool:
        separator = steps(self.format.argument_separator) if after_another else ()
        for form in self.format.arguments:
            if await self.cursor.sees(separator + argument_start(form), at):
                return True
        return False

    async def _fit(self, form: Argument) -> tuple[int, int]:
        """A form that fits is better than one that the output ends in, and that is better than one that fails."""
        trial = self.cursor.trial()
        try:
            await _Head(trial, form, self.format.key_escapes).read()
        except Cut:
            return 1, trial.at
        except OffFormat:
            return 0, trial.at
        return 0 if trial.problem else 2, trial.at

    async def _value(self, form: Argument, key: str, path: Path, schema: Schema) -> None:
        """Read a value and what closes it."""
        cursor = self.cursor
        head, _, tail = form.pattern.partition(VALUE)
        tail = tail.replace(KEY, key)
        if form.holds == "literal":
            await ValueReader(cursor, self.format.notation, is_python=self._is_python).value(path)
        elif await self._is_nested(tail, schema):
            await self._nested(tail, path, schema)
        else:
            padding = head[len(head.rstrip()) :]
            if padding and not await cursor.skip(padding) and await cursor.starts("\r\n"):
                problem = "this line ends in CRLF where the format has LF, so the value's edges are unclear"
                cursor.note(problem, ambiguous=True)
            types = schema.types() if form.holds == "either" else {str(form.holds)}
            await self._typed(_Unquoted(self, form, tail, path), path, types)
        await follow(cursor, steps(tail))

    async def _is_nested(self, tail: str, schema: Schema) -> bool:
        if self.format.list_item is None:
            return False
        if await self.cursor.sees(steps(tail), whole=True):
            return bool(schema.types() & {"array", "object"})
        return schema.types() != {"string"} and await self.argument_at(0, after_another=False)

    async def _nested(self, tail: str, path: Path, schema: Schema) -> None:
        if len(path) > MAX_DEPTH:
            raise OffFormat(f"values are nested more than {MAX_DEPTH} deep")
        inner = replace(self, ends=(tail.strip(),), schema=schema, path=path)
        item = self.format.arguments[0].pattern.partition(VALUE)[0].replace(KEY, self.format.list_item or "")
        starts_with_item = await self.cursor.sees(steps(item), whole=True)
        if "array" in schema.types() or (starts_with_item and "object" not in schema.types()):
            await inner._read_list()
        else:
            await inner.read_object()

    async def _typed(self, text: "_Unquoted", path: Path, types: set[str]) -> None:
        """The value as what it spells in the notation, or as a string, whichever `types` allows."""
        cursor, start = self.cursor, self.cursor.at
        may_be_string = "string" in types or not types
        unescaped = Unescaped(cursor, text.next, cursor.forgiving and not may_be_string)
        kind = "string" if types == {"string"} else await self._spelled(unescaped.inner, path, types)
        if kind == "string":
            cursor.draft.write(as_json("".join(unescaped.pieces))[:-1])
            if not unescaped.has_ended:
                await write_string(cursor, text.next)
        text.close()
        if kind == "string":
            cursor.draft.write('"')
            if not may_be_string:
                cursor.remark(_NO_VALUE, start)
            return
        if kind is None:
            raise OffFormat(_NO_VALUE, start)
        # Null is how a nullable string is left empty, so nobody takes it for the word.
        if may_be_string and not (kind == "null" and types):
            cursor.remark(f"the tool's schema does not say whether this is a string or of type {kind}", start, True)
        unescaped.take_as_read()

    async def _spelled(self, inner: Cursor, path: Path, types: set[str]) -> str | None:
        """Write the value and return its type, unless it is a string. None if it broke after a part was sent."""
        reader, draft = ValueReader(inner, self.format.notation), self.cursor.draft
        await inner.blank()
        kind = _KINDS.get(await inner.peek(), "")
        is_container = kind in ("object", "array")
        if await reader.sees_quote() or (is_container and "string" in types and kind not in types):
            return "string"
        is_streamed = is_container and inner.forgiving
        if is_streamed:
            inner.draft = draft
        with suppress(Cut, OffFormat):
            await reader.value(path)
            await inner.blank()
            if not await inner.peek():
                spelled = "" if is_streamed else "".join(inner.draft.arguments)
                kind = _KINDS.get(spelled[0], "number") if spelled else kind
                if "string" in types and kind not in types:
                    return "string"
                draft.write(spelled)
                return kind
        return None if is_streamed else "string"


class _Unquoted:
    """A value that has no quotes. It may hold its own closer, so that closes only where the call can go on."""

    def __init__(self, reader: ArgumentReader, form: Argument, tail: str, path: Path) -> None:
        self._reader, self._cursor, self._tail, self._path = reader, reader.cursor, tail, path
        self._scheme, self._passed = scheme_of(form.escapes), len(reader.cursor.passed)
        before, _, self._after_key = form.pattern.partition(VALUE)[0].partition(KEY)
        close, padding = opener(tail), tail[: len(tail) - len(tail.lstrip())]
        gap = padding + reader.format.argument_separator
        self._close = close
        self._closers = (padding + close, close) if close else (gap or opener(form.pattern), *filter(None, reader.ends))
        # A value that holds the start of another argument, or the end of the call, may have run on.
        self._next_argument = run_on_sign(form)
        signs = (self._next_argument, before.strip(), *reader.ends) if close else ()
        self._signs = [sign for sign in signs if len(sign.strip()) > 2]
        self._stops = self._scheme.stops(*self._closers, *self._signs, *(f"\n{sign}" for sign in self._signs))
        self._doubt: tuple[str, int] | None = None  # the first
        self._end_of_call: tuple[str, int] | None = None
        self._is_cut = False

    async def next(self) -> str | None:
        cursor = self._cursor
        if text := await cursor.run(self._stops):
            return text
        stop = cursor.stop
        escape = stop["pattern"] if stop else None
        if not stop or ((not escape or escape.isspace()) and await self._ends_here()):
            self._is_cut = not stop and bool(self._close or "" not in self._reader.ends)
            cursor.mark("value", self._path)
            return None
        if escape:
            cursor.mark("value", self._path)
            return await read_escape(cursor, escape, self._scheme, "value", self._path, cursor.forgiving)
        if self._close:
            self._note_markup()
        return cursor.advance(1)

    async def _ends_here(self) -> bool:
        cursor = self._cursor
        closer = next((closer for closer in self._closers if closer and cursor.ahead.startswith(closer)), None)
        if closer is None or (closer.isspace() and await cursor.starts(closer, len(closer))):
            return False  # of several blank closers in a row, only the last is one
        after = await cursor.reach(steps(self._tail))
        if after is not None and cursor.forgiving and await cursor.is_over(after) and self._opens_its_closer():
            return False  # a file may be cut short just after a tag of its own
        return after is not None and (await self._reader.argument_at(after) or await self._reader.ends_at(after))

    def _opens_its_closer(self) -> bool:
        close = self._close
        return close.startswith("</") and "<" + close[2:-1] in self._cursor.since(self._passed).partition(close)[0]

    def _note_markup(self) -> None:
        cursor = self._cursor
        cursor.draft.hold()
        if cursor.ahead.startswith(self._close):
            self._doubt = self._doubt or (f"this {self._close} may end the value or be part of it", cursor.at)
        for sign in filter(cursor.ahead.startswith, self._signs):
            doubt = f"{self._close} may be missing before this {sign.strip()}", cursor.at
            if sign == self._next_argument:
                self._doubt = self._doubt or doubt
            elif sign in self._reader.ends:
                self._end_of_call = self._end_of_call or doubt

    def close(self) -> None:
        for doubt in filter(None, [self._doubt, self._end_of_call if self._is_cut else None]):
            if self._is_cut or self._has_run_on():
                self._cursor.note(*doubt, ambiguous=True)
            self._cursor.remark(*doubt, ambiguous=True)
        if self._is_cut:
            raise Cut

    def _has_run_on(self) -> bool:
        """Whether the markup in the value is more likely the call's own than a quotation."""
        cursor, close = self._cursor, self._close
        text, declared = cursor.since(self._passed), self._reader.schema.declared()
        starts = [opener(calls.call[0]) for calls in self._reader.format.calls]
        holds_a_call = any(start in text for start in starts) and any(name in text for name in cursor.schemas or ())
        if self._next_argument.strip() in text and (holds_a_call or not declared):
            return True
        for key in declared - cursor.draft.keys:
            if re.search(rf"(?<!\w){re.escape(key + self._after_key[:1])}", text):
                return True
        _, closer, after = text.partition(close)
        return bool(closer) and not self._opens_its_closer() and after.lstrip()[:1] in ("", close[0])
