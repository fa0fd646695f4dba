"""Strings in which some text stands for other text."""

import codecs
import html
import json
import re
from bisect import bisect_right
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from urllib.parse import unquote

from .cursor import Cursor, Cut, OffFormat, Source
from .description import Escapes
from .patterns import Stops, starts_of, stops
from .reading import Path, Role

SURROGATE = re.compile(r"[\ud800-\udfff]")
_FORGIVEN = {"\\'": "'", **{chr(code): chr(code) for code in range(32)}}  # each can mean only one thing


@dataclass(frozen=True)
class Scheme:
    special: str  # a regular expression for what does not stand for itself
    unfinished: str  # and one for a start of that, which more text may change
    decode: Callable[[str], str]  # raises ValueError for what is no escape

    def decoded(self, text: str) -> str:
        return re.sub(self.special, lambda found: self.decode(found[0]), text)

    def stops(self, *literals: str) -> Stops:
        return stops(*literals, pattern=self.special, unfinished=self.unfinished)


def _python_escape(text: str) -> str:
    if text in "\r\n":
        raise ValueError("a Python string cannot hold a bare line break")
    return codecs.decode(text.encode("ascii"), "unicode_escape")


SCHEMES = {
    "none": Scheme("(?!)", "(?!)", str),
    "json": Scheme(
        r"\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|\\u\w{0,4}|\\.?|[\x00-\x1f]",
        r"\\(?:u[dD][89abAB]\w\w\\?)?(?:u\w{0,3})?",
        lambda escape: str(json.loads(f'"{escape}"')),
    ),
    "python": Scheme(
        r"\\(?:x\w{0,2}|u\w{0,4}|U\w{0,8}|N\{[A-Za-z0-9 -]{1,90}\}|[0-3][0-7]{2}|[0-7]{1,2}"
        r"""|[\n\\'"abfnrtv]|\Z)|[\r\n]""",
        r"\\(?:x\w?|u\w{0,3}|U\w{0,7}|N(?:\{[A-Za-z0-9 -]{0,90})?|[0-7]{1,2})?",
        _python_escape,
    ),
    "html": Scheme(r"&(?:amp|lt|gt|quot|apos|#[0-9]{1,7}|#x[0-9a-fA-F]{1,6});", r"&#?\w{0,7}", html.unescape),
    "url": Scheme(r"%[0-9A-Fa-f]{2}(?:%[89ABab][0-9A-Fa-f]){0,3}", r"%\w{0,2}(?:%(?:[89ABab]\w?)?){0,3}", unquote),
}


def scheme_of(escapes: Escapes) -> Scheme:
    if isinstance(escapes, str):
        return SCHEMES[escapes]
    longest_first = sorted(escapes, key=len, reverse=True)
    special = "|".join(map(re.escape, longest_first)) or "(?!)"
    return Scheme(special, "|".join(filter(None, map(starts_of, longest_first))), escapes.__getitem__)


async def read_escape(cursor: Cursor, escape: str, scheme: Scheme, role: Role, path: Path, lenient: bool) -> str:
    """Pass the escape that stands here, and return what it stands for."""
    try:
        text = scheme.decode(escape)
    except ValueError:
        if lenient and escape in _FORGIVEN:
            text = _FORGIVEN[escape]
        elif escape == cursor.ahead and not await cursor.more():
            raise Cut from None
        else:
            raise OffFormat(f"{escape!r} cannot stand in a string as it is") from None
    if SURROGATE.match(text):
        cursor.note("this escape is half of a surrogate pair, which is not text")
    cursor.advance(len(escape))
    cursor.mark(role, path, text)
    return text


class Quoted:
    """The inside of a string, whose opening quote has been passed."""

    def __init__(self, cursor: Cursor, quote: str, escapes: Escapes, role: Role, path: Path = ()) -> None:
        self._cursor, self._quote, self._role, self._path = cursor, quote, role, path
        self._scheme = scheme_of(escapes)
        self._stops = self._scheme.stops(quote)

    async def next(self) -> str | None:
        """Its next part, or None where it ends."""
        cursor = self._cursor
        if text := await cursor.run(self._stops):
            return text
        cursor.mark(self._role, self._path)
        if not cursor.stop or not cursor.stop["pattern"]:
            return None
        lenient = cursor.forgiving or self._quote in ('"""', "'''")
        return await read_escape(cursor, cursor.stop[0], self._scheme, self._role, self._path, lenient)

    async def close(self) -> None:
        if not await self._cursor.skip(self._quote):
            raise Cut

    async def read(self) -> str:
        parts = []
        while (part := await self.next()) is not None:
            parts.append(part)
        await self.close()
        return "".join(parts)


class Unescaped(Source):
    """What a string says, as the source of an `inner` cursor that reads a value in it."""

    def __init__(self, cursor: Cursor, next_part: Callable[[], Awaitable[str | None]], forgiving: bool) -> None:
        super().__init__(has_ended=False)
        self._cursor, self._next_part, self._marks = cursor, next_part, len(cursor.marks)
        self._inner_starts, self._raw_starts = [0], [cursor.at]  # of each piece
        self.inner = Cursor(self, cursor.markers, cursor.schemas, forgiving)

    async def pull(self) -> bool:
        while not self.has_ended:
            part = await self._next_part()
            self.has_ended = part is None
            if part:
                self.pieces.append(part)
                self._inner_starts.append(self._inner_starts[-1] + len(part))
                self._raw_starts.append(self._cursor.at)
                return True
        return False

    def _raw_offset(self, at: int) -> int:
        piece = bisect_right(self._inner_starts, at) - 1
        return self._raw_starts[piece] + at - self._inner_starts[piece]

    def take_as_read(self) -> None:
        """Give the raw text the roles that `inner` has given to its meaning."""
        if problem := self.inner.problem:
            self._cursor.note(problem[1], self._raw_offset(problem[0]))
        self._cursor.unmark(self._marks)
        for span in self.inner.spans():
            self._cursor.mark(span.role, span.path, span.text, self._raw_offset(span.end))
