"""Arguments that are written one by one, each by a pattern with a key and a value."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from workbench.formats.cursor import Cursor, Cut, OffFormat, Path
from workbench.formats.escapes import Unescaped, scheme_of, string
from workbench.formats.python_literals import python_literal
from workbench.formats.reading import Role
from workbench.formats.values import MAX_DEPTH, Members, as_json, value
from workbench.parser.description import Argument, Format
from workbench.parser.patterns import KEY, SLOTS, VALUE, Steps, markers_in, opener, reach, steps, word_before
from workbench.schema import Schema

_KINDS = {"{": "object", "[": "array", '"': "string", "t": "boolean", "f": "boolean", "n": "null"}
_RUNS_ON = "this key runs on, as if its end were missing"


def follow(cursor: Cursor, wanted: Steps, *then: Steps) -> None:
    """Pass steps that are all markup. `then` are those that may come next."""
    for place, step in enumerate(wanted):
        if step in SLOTS:
            rest = wanted[place + 1 :]
            cursor.word("an id", "markup", word_before(rest) if rest else word_before(*then))
        else:
            cursor.expect(step)


def argument_start(form: Argument) -> Steps:
    """The steps by which to tell that an argument comes next."""
    return steps(opener(form.pattern)) or steps(form.pattern.partition(VALUE)[0])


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

    def read_object(self) -> str:
        members = Members(self.cursor, self.path)
        for _ in self._each():
            form, key = self._head(members)
            members.values[key] = self._value(form, key, (*self.path, key), self.schema.member(key))
        return members.json()

    def _read_list(self) -> str:
        values = []
        for place in self._each():
            form, key = self._head(None)
            values.append(self._value(form, key, (*self.path, place), self.schema.item(place)))
        return f"[{', '.join(values)}]"

    def _each(self) -> Iterator[int]:
        """Stop before each argument."""
        cursor, count = self.cursor, 0
        while not self._ends_at(cursor.at, whole=True):
            comma = cursor.past_blank(cursor.at)
            if count and self._is_python and cursor.sees(",", comma) and self._ends_at(comma + 1, whole=True):
                cursor.expect(",")
                return
            if not self._argument_at(cursor.at, after_another=count > 0):
                cursor.blank()
                if self._ends_at(cursor.at):
                    raise Cut
                wanted = [self._next_start(count), *filter(None, self.ends)]
                raise OffFormat(f"expected {' or '.join(wanted)}")
            if count:
                follow(cursor, steps(self.format.argument_separator))
            yield count
            count += 1

    def _next_start(self, count: int) -> str:
        """What would start an argument after `count` others, for a message."""
        separator = self.format.argument_separator.strip()
        if count and separator:
            return separator
        return opener(self.format.arguments[0].pattern) or "a key"

    def _ends_at(self, at: int, whole: bool = False) -> bool:
        raw = self.cursor.raw
        if self.cursor.past_blank(at) == len(raw):
            return "" in self.ends or not whole
        return any(reach(raw, steps(end), at, whole) is not None for end in self.ends if end)

    def _argument_at(self, at: int, after_another: bool = True) -> bool:
        separator = steps(self.format.argument_separator) if after_another else ()
        starts = (separator + argument_start(form) for form in self.format.arguments)
        return any(reach(self.cursor.raw, start, at) is not None for start in starts)

    def _head(self, members: Members | None) -> tuple[Argument, str]:
        """Read up to the value, by the form that fits the most text. A list's items have no `members`."""
        forms = self.format.arguments
        form = forms[0] if len(forms) == 1 else max(forms, key=self._fit)
        return form, self._read_head(self.cursor, form, members)

    def _fit(self, form: Argument) -> tuple[int, int]:
        """A form that fits is better than one that the output ends in, and that is better than one that fails."""
        trial = self.cursor.trial(self.cursor.at)
        try:
            self._read_head(trial, form, None)
        except Cut:
            return 1, trial.at
        except OffFormat:
            return 0, trial.at
        return 0 if trial.problem else 2, trial.at

    def _read_head(self, cursor: Cursor, form: Argument, members: Members | None) -> str:
        before, _, after = form.pattern.partition(VALUE)[0].partition(KEY)
        follow(cursor, steps(before))
        if before[-1:].isspace():
            cursor.blank()
        rest, start = steps(after), cursor.at
        is_enclosed = bool(before.strip() and rest and not after[0].isspace())

        role: Role = "key" if members else "markup"

        def read_key() -> str:
            if is_enclosed:
                return string(cursor, rest[0], role, (), self.format.key_escapes)
            return cursor.word("a key", role, word_before(rest))

        try:
            key = members.key(read_key) if members else read_key()
        except Cut:
            if cursor.holds_marker(cursor.raw[start : cursor.at]):
                cursor.note(_RUNS_ON, start)
            raise
        if "\n" in key or cursor.holds_marker(key):
            cursor.note(_RUNS_ON, start)
        follow(cursor, rest[1:] if is_enclosed else rest)
        return key

    def _value(self, form: Argument, key: str, path: Path, schema: Schema) -> str:
        """Read a value and what closes it."""
        cursor = self.cursor
        head, _, tail = form.pattern.partition(VALUE)
        tail = tail.replace(KEY, key)
        if form.holds == "literal":
            read = python_literal if self._is_python else value
            text = read(cursor, path, self.format.notation)
        elif self._is_nested(tail, schema):
            text = self._nested(tail, path, schema)
        else:
            padding = head[len(head.rstrip()) :]
            if padding and not cursor.skip(padding) and cursor.raw.startswith("\r\n", cursor.at):
                cursor.doubt("this line ends in CRLF where the format has LF, so the value's edges are unclear")
            end = self._value_end(form, tail)
            if end is None:
                cursor.take(len(cursor.raw), "value", path)
                raise Cut
            types = schema.types() if form.holds == "either" else {str(form.holds)}
            text = self._typed(Unescaped(cursor, end, form.escapes), path, types)
        follow(cursor, steps(tail))
        return text

    def _is_nested(self, tail: str, schema: Schema) -> bool:
        if self.format.list_item is None:
            return False
        if reach(self.cursor.raw, steps(tail), self.cursor.at, whole=True) is not None:
            return bool(schema.types() & {"array", "object"})
        return schema.types() != {"string"} and self._argument_at(self.cursor.at, after_another=False)

    def _nested(self, tail: str, path: Path, schema: Schema) -> str:
        if len(path) > MAX_DEPTH:
            raise OffFormat(f"values are nested more than {MAX_DEPTH} deep")
        inner = replace(self, ends=(tail.strip(),), schema=schema, path=path)
        item = self.format.arguments[0].pattern.partition(VALUE)[0].replace(KEY, self.format.list_item or "")
        starts_with_item = reach(self.cursor.raw, steps(item), self.cursor.at, whole=True) is not None
        if "array" in schema.types() or (starts_with_item and "object" not in schema.types()):
            return inner._read_list()
        return inner.read_object()

    def _value_end(self, form: Argument, tail: str) -> int | None:
        """A value may hold its own closer, so that closes only where the call can go on after it."""
        cursor, raw, start = self.cursor, self.cursor.raw, self.cursor.at
        close, padding = opener(tail), tail[: len(tail) - len(tail.lstrip())]
        gap = padding + self.format.argument_separator
        signs = [close] if close else [gap or opener(form.pattern), *self.ends]
        any_sign = "|".join(re.escape(sign) for sign in signs if sign)
        signs_or_escape = f"(?P<escape>{scheme_of(form.escapes).special})|{any_sign}"
        end = None
        for found in re.compile(signs_or_escape).finditer(raw, start):
            if found["escape"] is not None and not found[0].isspace():
                continue
            after = reach(raw, steps(tail), found.start())
            if after is not None and (self._argument_at(after) or self._ends_at(after)):
                end = found.start()
                while found[0].isspace() and raw.startswith(found[0], end + len(found[0])):
                    end += len(found[0])  # of several blank closers in a row, only the last is one
                break
            if close:
                cursor.doubt(f"this {close} may end the value or be part of it", found.start())
        if end is None and not close and "" in self.ends:
            end = len(raw)
        if close:
            self._note_missing_close(form, close, end)
        if close and end is not None and padding and raw.endswith(padding, start, end):
            return end - len(padding)
        return end

    def _note_missing_close(self, form: Argument, close: str, end: int | None) -> None:
        """A value that holds the start of another argument has probably run on."""
        before, _, after = form.pattern.partition(VALUE)[0].partition(KEY)
        key_has_closing_tag = after.startswith("</") and bool(markers_in(opener(after)))
        signs = [opener(after) if key_has_closing_tag else before.rstrip(" ")]
        if end is None:
            signs += self.ends
        for sign in signs:
            at = self.cursor.raw.find(sign, self.cursor.at, end)
            if len(sign.strip()) > 2 and at >= 0:
                self.cursor.doubt(f"{close} may be missing before this {sign.strip()}", at)

    def _typed(self, text: Unescaped, path: Path, types: set[str]) -> str:
        """The value as a string, or as what it spells in the notation, whichever `types` allows."""
        spelled = None
        if types != {"string"}:
            with suppress(Cut, OffFormat):
                spelled = value(text.inner, path, self.format.notation)
                text.inner.blank()
        kind = _KINDS.get(spelled[0], "number") if spelled and text.inner.done else "string"
        may_be_string = "string" in types or not types
        if spelled is None or kind == "string" or ("string" in types and kind not in types):
            if not may_be_string:
                self.cursor.note("this value should not be a string, but is no other JSON value")
            return as_json(text.take_as_string(path))
        # Null is how a nullable string is left empty, so nobody takes it for the word.
        if may_be_string and not (kind == "null" and types):
            self.cursor.doubt(f"the tool's schema does not say whether this is a string or of type {kind}")
        text.take_as_read()
        return spelled
