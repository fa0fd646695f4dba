"""Reads an error out of whatever surrounds it: an aggregator's body, a dump, a traceback or a log.

Such text is escaped several times over, wrapped and cut, so it is made readable and searched, and never parsed.
"""

import re
from collections.abc import Iterator
from functools import cache, cached_property
from typing import NamedTuple

import msgspec

from workbench.diagnosis.symptoms import read_data

_MOST = 200_000  # characters that are searched in one text
_QUOTED = 300  # characters of a server's words
_UNDO = [
    (re.compile(r"\x1b\[[0-9;]*m|[─-╿]"), ""),  # a terminal's colours and boxes
    (re.compile(r"^[\w.-]++ ++\| ", re.MULTILINE), ""),  # Docker Compose names the container on each line
    (re.compile(r"""["'`] \+[ \t]*+\n[ \t]*+["'`]"""), "\n"),  # Node.js prints a long string in pieces
    (re.compile(r"\\++[nrt]"), " "),
]
_ESCAPE = re.compile(r"\\++(?:u([0-9a-fA-F]{4}))?")
# A traceback's frames quote code, which is full of words that no server said.
_FRAME = re.compile(
    r"""^[^\n]{0,80}?File "[^\n]*+(?:\n[ \t|]{4,}+[^\n]*+)?|^[ \t]++at [^\n]*[:)\d]\)?$""", re.MULTILINE
)
# A server's log may print its chat template, with the template's markers and the errors that it could raise.
_TEMPLATE = re.compile(r"\{\{.{0,2000}?\}\}|\{%.{0,500}?%\}|example_format: '[^']{0,2000}+'", re.DOTALL)
# No sentence about an error matches this, so it counts even beside a sound response.
_ERROR_LINE = re.compile(
    r"""(?:Error|Exception)\b(?: ?[:(\]]|$| - | code)|\b(?:ERROR|FATAL|panic)\b|Traceback \(|curl: \(\d+\)"""
    r"""|(?<![\w-])(?i:error)(?:["']? ?[:=] ?(?!["']{2}|null|None|undefined|false|False|\[\]|\{\}|0\b| )| [45]\d\d\b)"""
    r"""|(?i:status)[ _]?(?i:code)?["']?[:=]? ?[45]\d\d\b"""
    r"""|\b[45]\d\d (?:Bad|Unauth|Internal|Too Many|Unprocessable|Gateway|Service Un)"""
    r"""|^\W{0,4}(?:Failed|Unable) to |\| [45]\d\d \|""",
    re.MULTILINE,
)
_TROUBLE = re.compile(
    r"error|exception|fail|invalid|malformed|unexpected|unable to|cannot|can't|could not|warn|\bbad\b|missing"
    r"|not (?:found|supported|allowed|valid|return)|unsupported|unknown|\bmust\b|timed? ?out|^\W*[45]\d\d\b|错误|失败"
    r"|\| [45]\d\d \|"
)
# People tell of a failure in any words and any language, so this is wide. It never names a layer.
_COMPLAINT = re.compile(
    r"\b(?:no|not|never|nothing|without|instead|but|expected|wrong|broken?|breaks|bug|issue|problem|empty|stuck|hangs?"
    r"|crash\w*|dies|loops?|ignore[sd]|stops|stopped|ended|dropped|lost|leak\w*|incorrect\w*|abort\w*|refuse[sd])\b"
    r"|<--|←|n['’]t\b|[^\W\x00-\u024f]{3}"
)
_CURL_LINE = re.compile(r"[*<>] |[\w-]++: \S++$")  # what `curl -v` prints, and a header
_FIRST_PERSON = re.compile(r"^(?:[a-z][a-z ,']{0,200}? )?(?:i|my)[ '][a-z][^\n{\"]*+$", re.MULTILINE)
# A dump repeats the request, whose field names are not what the server found fault with.
_FIELD_NAME = re.compile(r"""[{,]\s*+["']?\w++["']? ?: ?(?=["'\[{\d]|undefined|true|false|null|none)""")
_STATUS = re.compile(
    r"""(?:error|status|code|http|failed|returned)["']?[:=]? ?["'(\[]?([45]\d\d)\b"""
    r"""|(?:^|[\[(])([45]\d\d)\b(?=[ :]+[a-z{\[])|\b(4\d\d)(?::? [{\[]| bad request| unauthorized| too many)"""
    r"""|\b(50[234]) (?:bad gateway|gateway|service un)"""
    r"""|\| ([45]\d\d) \|""",
    re.MULTILINE,
)
_STATUS_BY_NAME = {
    r"invalid_?(?:request|argument)|bad ?request|validationexception": 400,
    r"authentication_?error|invalid_api_key": 401,
    r"rate_?limit|throttlingexception|resource_exhausted": 429,
    r"overloaded|internal[_ ]?server|server_error|service_?unavailable": 500,
}
# Words with which a validator refuses a request, for a paste that leaves the status out.
_REFUSAL = re.compile(
    r"invalid json payload|unknown name|missing required param|unsupported [^.\n]{0,40}(?:schema|param)"
    r"|invalid \w+ api request"
)
_MESSAGE = re.compile(r"""(?i:message|msg|detail|error|raw)["']? ?[:=] ?["'`](?=[^{\["'`])""")
_MESSAGE_END = re.compile(r"""["'`]\s*+(?:,\s*+["']?\w+["']? ?[:=]|\}|\)\s*+$|,?\s*+$)|\n\s*+\n|\n\s*+at """)


class Wording(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A row of `wordings.toml`."""

    code: str
    pattern: str
    source: str
    layer: str = ""
    advice: str = ""
    refusal: bool = False
    rank: int = 0  # its place in the file


class Quote(NamedTuple):
    words: str
    line: int  # counted from 0 in the text


@cache
def wordings() -> dict[Wording, re.Pattern[str]]:
    rows = msgspec.convert(read_data("wordings")["wordings"], list[Wording])
    rows = [msgspec.structs.replace(row, rank=rank) for rank, row in enumerate(rows)]
    return {row: re.compile(row.pattern.replace(" ", r"[\W_]{0,200}+"), re.DOTALL) for row in rows}


def hints_at_trouble(text: str) -> bool:
    return bool(_TROUBLE.search(text.lower()))


class ErrorText:
    def __init__(self, text: str) -> None:
        text = _likely_part(text)
        for quoted_code in (_FRAME, _TEMPLATE) if "{%" in text else (_FRAME,):
            text = quoted_code.sub(lambda code: "\n" * code[0].count("\n"), text)
        for pattern, replacement in _UNDO:
            text = pattern.sub(replacement, text)
        self.text = _ESCAPE.sub(lambda escape: chr(int(escape[1], 16)) if escape[1] else "", text)
        self.lowered = self.text.replace("İ", "I").lower()  # which would grow longer in lower case

    @property
    def has_error_line(self) -> bool:
        return bool(_ERROR_LINE.search(self.text))

    @property
    def hints_at_trouble(self) -> bool:
        is_one_word = len(self.text.split(maxsplit=1)) < 2  # as a mistyped path is
        return not is_one_word and hints_at_trouble(self.lowered)

    @property
    def status(self) -> int | None:
        """The HTTP status that it tells or implies. A gateway may pass a refusal on as a 5xx of its own."""
        told = [int(match[match.lastindex or 0]) for match in _STATUS.finditer(self.lowered)]
        if told:
            return min(told)
        for name, status in _STATUS_BY_NAME.items():
            if re.search(name, self.lowered):
                return status
        return None

    @property
    def reads_as_refusal(self) -> bool:
        return bool(_REFUSAL.search(self.lowered))

    def complaint(self) -> Quote | None:
        """The first line that may tell of a failure, in anyone's words."""
        for number, line in self._lines():
            lowered = line.lower()
            if _TROUBLE.search(lowered) or _COMPLAINT.search(lowered):
                return Quote(_shortened(line), number)
        return None

    def statement(self) -> Quote | None:
        """The first line that is more than a label or a heading."""
        for number, line in self._lines():
            if re.search(r"\w", line) and not line.rstrip().endswith(":") and not line.startswith(("#", "```")):
                return Quote(_shortened(line), number)
        return None

    def _lines(self) -> Iterator[tuple[int, str]]:
        for number, line in enumerate(self.text.split("\n")):
            if not _CURL_LINE.match(line):
                yield number, line

    @cached_property
    def _without_prose(self) -> str:
        """A user's own guess at the cause is no evidence. Places in the text stay as they are."""

        def blanked(line: re.Match[str]) -> str:
            return line[0] if _ERROR_LINE.search(self.text, line.start(), line.end()) else _blank(line)

        return _FIRST_PERSON.sub(blanked, self.lowered)

    @cached_property
    def _own_words(self) -> str:
        """From the line on which the error starts, without the names of fields."""
        text = self._without_prose
        marks = (_TROUBLE.search(text), _STATUS.search(text), _MESSAGE.search(text))
        first = min((mark.start() for mark in marks if mark), default=0)
        start = text.rfind("\n", 0, first) + 1
        return " " * start + _FIELD_NAME.sub(_blank, text[start:])

    def matches(self) -> Iterator[tuple[Wording, Quote]]:
        for wording, pattern in wordings().items():
            if match := pattern.search(self._own_words if wording.refusal else self._without_prose):
                yield wording, self._quote_around(match.start())

    def quote(self) -> Quote:
        """The innermost message, or else the last line that tells of an error, as in a traceback."""
        messages = list(_MESSAGE.finditer(self.text))
        if messages:
            return self._quote_from(messages[-1].end())
        places = list(_ERROR_LINE.finditer(self.text)) or list(_TROUBLE.finditer(self.lowered))
        return self._quote_around(places[-1].start() if places else 0)

    def _quote_around(self, place: int) -> Quote:
        earliest = max(place - _QUOTED // 2, 0)
        openings = list(_MESSAGE.finditer(self.text, earliest, place + 1))
        if openings and not _MESSAGE_END.search(self.text, openings[-1].end(), place + 1):
            return self._quote_from(openings[-1].end())
        start = self.text.rfind("\n", 0, place) + 1
        if start < earliest:
            start = max(self.text.find(" ", earliest, place), earliest)
        return self._quote_from(start, place)

    def _quote_from(self, start: int, through: int = 0) -> Quote:
        end = _MESSAGE_END.search(self.text, max(start, through), start + 4 * _QUOTED)
        stop = end.start() if end else start + 4 * _QUOTED
        return Quote(_shortened(self.text[start:stop]), self.text.count("\n", 0, start))


def _shortened(text: str) -> str:
    words = " ".join(text.split())
    return f"{words[:_QUOTED]}…" if len(words) > _QUOTED else words


def _blank(found: re.Match[str]) -> str:
    return " " * len(found[0])


def _likely_part(text: str) -> str:
    """Of a long log, the stretch around the first line that tells of an error."""
    if len(text) <= _MOST:
        return text
    places = [text.find(word) for word in ("Error", "ERROR", "Exception", '"error"', "error:")]
    first = min((place for place in places if place >= 0), default=len(text) - _MOST)
    start = max(first - 1000, 0)
    return "\n" * text.count("\n", 0, start) + text[start : start + _MOST]
