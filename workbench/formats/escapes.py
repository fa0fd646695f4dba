"""Strings in which some text stands for other text."""

import codecs
import html
import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from urllib.parse import unquote

from workbench.formats.cursor import Cursor, Cut, OffFormat, Path
from workbench.formats.reading import Role
from workbench.parser.description import Escapes

SURROGATE = re.compile(r"[\ud800-\udfff]")


@dataclass(frozen=True)
class Scheme:
    special: str  # a regular expression for what does not stand for itself
    decode: Callable[[str], str]  # raises ValueError for what is no escape

    def decoded(self, text: str) -> str:
        return re.sub(self.special, lambda found: self.decode(found[0]), text)


def _python_escape(text: str) -> str:
    if text in "\r\n":
        raise ValueError("a Python string cannot hold a bare line break")
    return codecs.decode(text.encode("ascii"), "unicode_escape")


SCHEMES = {
    "none": Scheme("(?!)", str),
    "json": Scheme(
        r"\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|\\u\w{0,4}|\\.?|[\x00-\x1f]",
        lambda escape: str(json.loads(f'"{escape}"')),
    ),
    "python": Scheme(
        r"\\(?:x\w{0,2}|u\w{0,4}|U\w{0,8}|N\{[A-Za-z0-9 -]{1,90}\}|[0-3][0-7]{2}|[0-7]{1,2}"
        r"""|[\n\\'"abfnrtv]|\Z)|[\r\n]""",
        _python_escape,
    ),
    "html": Scheme(r"&(?:amp|lt|gt|quot|apos|#[0-9]{1,7}|#x[0-9a-fA-F]{1,6});", html.unescape),
    "url": Scheme(r"(?:%[0-9A-Fa-f]{2})+", unquote),
}


def scheme_of(escapes: Escapes) -> Scheme:
    if isinstance(escapes, str):
        return SCHEMES[escapes]
    longest_first = sorted(escapes, key=len, reverse=True)
    return Scheme("|".join(map(re.escape, longest_first)) or "(?!)", escapes.__getitem__)


def string(cursor: Cursor, quote: str, role: Role, path: Path = (), escapes: Escapes = "json") -> str:
    """The rest of a string, through its closing `quote`."""
    scheme, parts = scheme_of(escapes), []
    stops = re.compile(f"(?P<escape>{scheme.special})|{re.escape(quote)}")
    while found := stops.search(cursor.raw, cursor.at):
        parts.append(cursor.take(found.start(), role, path))
        if found["escape"] is None:
            cursor.skip(quote)
            return "".join(parts)
        parts.append(cursor.take(found.end(), role, path, _decode(cursor, found, scheme)))
    cursor.take(len(cursor.raw), role, path)
    raise Cut


def _decode(cursor: Cursor, escape: re.Match[str], scheme: Scheme) -> str:
    try:
        text = scheme.decode(escape[0])
    except ValueError:
        if escape.end() == len(cursor.raw):
            raise Cut from None
        raise OffFormat(f"{escape[0]!r} cannot stand in a string as it is", escape.start()) from None
    if SURROGATE.match(text):
        cursor.note("this escape is half of a surrogate pair, which is not text", escape.start())
    return text


class Unescaped:
    """The text from a cursor up to `end` with its escapes undone, so that a value can be read in it."""

    def __init__(self, cursor: Cursor, end: int, escapes: Escapes) -> None:
        self._cursor, scheme = cursor, scheme_of(escapes)
        self._runs: list[tuple[int, int, str]] = []  # the start and end of a run of raw text, and what it says
        at = cursor.at
        for escape in re.compile(scheme.special).finditer(cursor.raw, at, end):
            self._runs.append((at, escape.start(), cursor.raw[at : escape.start()]))
            self._runs.append((escape.start(), escape.end(), _decode(cursor, escape, scheme)))
            at = escape.end()
        self._runs.append((at, end, cursor.raw[at:end]))
        self.inner = Cursor("".join(text for _, _, text in self._runs), cursor.markers)

    def take_as_string(self, path: Path) -> str:
        return "".join(self._cursor.take(end, "value", path, text) for _, end, text in self._runs)

    def take_as_read(self) -> None:
        """Give the raw text the roles that `inner` has given to its meaning."""
        starts: list[int] = []
        for start, end, text in self._runs:
            starts += range(start, end) if end - start == len(text) else [start] * len(text)
        starts.append(self._runs[-1][1])
        if self.inner.problem:
            self._cursor.note(self.inner.problem[1], starts[self.inner.problem[0]])
        for span in self.inner.spans:
            self._cursor.take(starts[span.end], span.role, span.path, span.text)
