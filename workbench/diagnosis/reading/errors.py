"""Reads an error out of what holds it: a body inside an aggregator's body, a dump, a traceback or a log."""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

from workbench.diagnosis.reading.literals import values_in
from workbench.diagnosis.reading.wordings import Wording, find_words, wordings
from workbench.text import shortened

_MOST = 200_000  # characters that are searched in one text
_QUOTED, _LEAD = 400, 100  # characters of a quotation, and how many of them may come before a wording
_DEEPEST = 6  # errors inside errors
_MESSAGES = ("message", "msg", "detail", "error", "raw", "text", "errorMessage", "cause", "body", "responseBody")
_FIELDS = (*_MESSAGES, "metadata", "response", "data", "content", "type", "code", "param", "loc", "failed_generation")
# A terminal's colours and boxes, and the name of a container that Docker Compose puts on each line.
_DECORATION = re.compile(r"\x1b\[[0-9;]*m|[─-╿]|^[\w.-]++ ++\| ", re.MULTILINE)
# Stack frames and chat templates are code, which is full of words that no server said.
_CODE = re.compile(
    r"""^[^\n]{0,80}?File "[^\n]*+(?:\n[ \t|]{4,}+[^\n]*+)?|^[ \t]++at [^\n]*[:)\d]\)?$"""
    r"""|\{\{[^"\n].{0,2000}?\}\}|\{%.{0,500}?%\}|example_format: '[^']{0,2000}+'""",
    re.MULTILINE | re.DOTALL,
)
# How programs print an error: an exception, a log's level, a field named `error` that is not empty, or a status.
ERROR_LINE = re.compile(
    r"""(?:Error|Exception)\b(?: ?[:(\]]|$| - | code)|\b(?:ERROR|FATAL|panic)\b|Traceback \(|curl: \(\d+\)"""
    r"""|(?<![\w-])(?i:error)(?:["']? ?[:=] ?+(?!["']{2}|null|None|undefined|[fF]alse|\[\]|\{\}|0\b|\s)| [45]\d\d\b)"""
    r"""|(?i:status)[ _]?(?i:code)?["']?[:=]? ?[45]\d\d\b|\| [45]\d\d \|"""
    r"""|isApiErrorMessage": ?true|"errorMessage": ?"\w"""
    r"""|\b[45]\d\d (?:Bad|Unauth|Internal|Too Many|Unprocessable|Gateway|Service Un)"""
    r"""|^\W{0,4}(?:Failed|Unable) to |\bfailed(?::| with )""",
    re.MULTILINE,
)
_STATUS = re.compile(
    r"""(?:error|status|code|http|failed|returned)\\*+["']?[:=]? ?["'(\[]?([45]\d\d)\b"""
    r"""|(?:^|[\[(])([45]\d\d)\b(?=[ :]+[a-z{\[])|\b(4\d\d)(?::? [{\[]| bad request| unauthorized| too many)"""
    r"""|\b(50[234]) (?:bad gateway|gateway|service un)|\| ([45]\d\d) \|""",
    re.MULTILINE,
)
_LOG_ENTRY = re.compile(r".*(?:\n[ \t]++\S.*)*+")  # a line, and the indented ones that continue it


class Quote(NamedTuple):
    words: str
    line: int  # counted from 0 in the text


class _Field(NamedTuple):
    depth: int  # in how many strings it lies
    name: str
    text: str


class ErrorText:
    """Text that may hold an error."""

    def __init__(self, text: str) -> None:
        plain = _DECORATION.sub("", _likely_part(text))
        self.text = _CODE.sub(lambda code: "\n" * code[0].count("\n"), plain)
        self._error_lines = [found.start() for found in ERROR_LINE.finditer(self.text)]

    @property
    def has_error_line(self) -> bool:
        return bool(self._error_lines)

    @cached_property
    def _fields(self) -> list[_Field]:
        # Node.js prints these for what it leaves out.
        return list(_fields_in(self.text.replace("[Object]", "null").replace("[Array]", "null"), 0))

    def field(self, name: str) -> str:
        return next((field.text for field in self._fields if field.name == name), "")

    @cached_property
    def _innermost(self) -> _Field | None:
        messages = [field for field in self._fields if field.name in _MESSAGES and field.text.strip()]
        return max(messages, key=lambda field: (field.depth, len(field.text)), default=None)

    @cached_property
    def quote(self) -> Quote:
        """The innermost message, or else the last line that tells of an error, as in a traceback."""
        line = self._quote_at(self._error_lines[-1] if self._error_lines else 0)
        return Quote(_tidied(self._innermost.text), line.line) if self._innermost else line

    @cached_property
    def own_words(self) -> str:
        """The error itself in lower case, without the log, the user's account or the request that stand around it."""
        if not self._innermost:
            return "\n".join(self._entry_at(place) for place in self._error_lines[-20:] or [0]).lower()
        return ".".join(field.text for field in self._fields if field.depth == self._innermost.depth).lower()

    @cached_property
    def all_words(self) -> str:
        """The text in lower case, and then its errors with their escapes decoded."""
        # The dotted I would grow longer in lower case, and move every place after it.
        return "\n".join([self.text, *(field.text for field in self._fields)]).replace("İ", "I").lower()

    @cached_property
    def status(self) -> int | None:
        """The HTTP status that it states. A gateway may pass a refusal on as a 5xx of its own."""
        return min((int(found[found.lastindex or 0]) for found in _STATUS.finditer(self.all_words)), default=None)

    def matches(self) -> Iterator[tuple[Wording, Quote]]:
        for wording in wordings():
            is_broad = wording.only in ("refusal", "failure")
            found = find_words(wording.pattern, self.own_words if is_broad else self.all_words)
            if not found or not find_words(wording.beside, self.all_words):
                continue
            is_in_message = self._innermost and find_words(wording.pattern, self.own_words)
            is_elsewhere = not (is_broad or is_in_message) and found.start() < len(self.text)
            yield wording, self._quote_at(found.start()) if is_elsewhere else self.quote

    def _entry_at(self, place: int) -> str:
        start = self.text.rfind("\n", 0, place) + 1
        entry = _LOG_ENTRY.match(self.text, start if place - start < _QUOTED // 2 else place - _LEAD)
        return entry[0] if entry else ""

    def _quote_at(self, place: int) -> Quote:
        return Quote(_tidied(self._entry_at(place)), self.text.count("\n", 0, place))


def _fields_in(text: str, depth: int) -> Iterator[_Field]:
    for value in values_in(text) if depth < _DEEPEST else ():
        yield from _fields_of(value, "error", depth)


def _fields_of(value: Any, name: str, depth: int) -> Iterator[_Field]:
    if isinstance(value, dict):
        for key, inner in value.items():
            if key in _FIELDS or key.endswith("Exception"):
                yield from _fields_of(inner, key, depth)
    elif isinstance(value, list):
        for inner in value:
            yield from _fields_of(inner, name, depth)
    elif isinstance(value, str) or name in ("code", "loc"):
        yield _Field(depth, name, str(value))
        # A message may quote arguments, which have fields of these names too.
        inner = list(_fields_in(str(value), depth + 1)) if name in _MESSAGES else []
        if any(field.name in ("error", "message", "detail", "msg") for field in inner):
            yield from inner


def _tidied(text: str) -> str:
    return shortened(" ".join(text.split()), _QUOTED)


def _likely_part(text: str) -> str:
    """Of a long log, the stretch around the first line that tells of an error."""
    if len(text) <= _MOST:
        return text
    places = [text.find(word) for word in ("Error", "ERROR", "Exception", '"error"', "error:")]
    first = min((place for place in places if place >= 0), default=len(text) - _MOST)
    start = max(first - 1000, 0)
    return "\n" * text.count("\n", 0, start) + text[start : start + _MOST]
