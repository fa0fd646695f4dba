"""Find what was sent in text that people paste: values, the lines around them, and damage.

The text is cut into blocks that each start with a value, and no search for a value's end leaves its block.
That keeps the time linear, however much is damaged.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby, pairwise
from typing import Any, Literal, NamedTuple

from workbench.diagnosis.reading.literals import (
    MAX_NESTING,
    MAX_PRINTED,
    TOKEN,
    TooDeep,
    end_of_value,
    is_too_deep,
    python_value,
    shell_words,
)
from workbench.errors import InputError
from workbench.text import NOT_JSON, json_value, utf8
from workbench.wire.events import DONE, frames

STOPPED = "Capture stopped: "  # starts a line of our own in a saved exchange
Damage = Literal["shortened", "wrapped", "corrupt", "unreadable"]
Kind = Literal["frame", "value", "done", "url", "status", "stopped", "remark"] | Damage

_CLASS = r"(?:(?:Parsed)?ChatCompletion\w{0,9}|Choice(?:Delta)?|Message|\w{0,15}Response(?:Stream)?|\w{1,60}Event)\("
_VALUE = rf"""(?:\[\s*+)?(?:\{{\s*+(?:["'“]\w|\w++:|\.\.\.|…)|{_CLASS})"""
_OLLAMA_FIELDS = r"model='[^\n]{1,600}? message="  # as its SDK prints a response
_START = re.compile(
    rf"""^(?:[ \t]*+|[^"'{{\n]{{1,200}}?(?<![a-z_])(?=data: ?[{{\[]))(?P<frame>data:[ \t]*+)"""
    rf"""|^(?:[^"'\n]{{0,80}}?[$%>] |[ \t]*+)(?P<curl>curl(?:\.exe)? )"""
    rf"""|^(?:[ \t]*+`*+|(?P<label>[\w\[<*][^"'{{\n]{{0,200}}?[ \t]|{_OLLAMA_FIELDS}))(?={_VALUE})""",
    re.MULTILINE,
)
_MAY_START = re.compile(r"[{(]|data:|curl|\[[ \t]*+\n")
_ADJACENT = re.compile(rf"[ \t,]*+(?:(?P<frame>data:[ \t]*+)|(?={_VALUE}))")
_BYTES = re.compile(r"""\s*(b'.*'|b".*"|'(?:data:|event:).*'|''),?\s*""")
_ELISION = r"\.\.\.|…|[\[(<] ?(?i:snip|truncated|omitted|\d+ more)|\[(?:Object|Array)\]"
_ELIDED = re.compile(_ELISION)
_BREAKS_OFF = re.compile(rf"(?:{_ELISION})(?:[\W\d]|more|chars|characters|bytes)*$")
_AROUND = re.compile(
    r"^(?:[< \t]*+|.*HTTP Request: POST (?P<logged>\S++) \")HTTP/[\d.]+ (?P<status>\d{3})\b"
    r"(?:[A-Za-z ]*+(?:\n[< ]*+(?i:[a-z]++-[\w-]++|date|server|connection|vary): [^\n]*+)*+$)?"  # and its headers
    r"|^[> \t]*+(?:POST (?=http)|[Hh]ost: )(?P<url>\S+)"
    rf"|^[ \t#/(\[<]*?(?P<shortened>{_ELISION})"
    rf"|^{STOPPED}(?P<stopped>.*)",
    re.MULTILINE,
)
_ONLY_FRAMING = re.compile(r"(?:\s++|(?:event:|id:|retry:|:|```)[^\n]*+|[,\[\]`])*+")
_CLEAN_STREAM = re.compile(
    r"(?:(?:event: ?[\w.-]++\n)?data: ?(?:\{[^\n]*+|\[DONE\])\n\n++(?=data:|event:|\Z)){1,2000}+"
)
_COLOUR = re.compile(r"\x1b\[[0-9;]*+m")
_SPACED_BY_A_PAGE = re.compile(r'^(?:data:)?\xa0|[^\\]":\xa0', re.MULTILINE)  # no-break spaces outside any string
_DECODER = json.JSONDecoder()


class PastePiece(NamedTuple):
    kind: Kind
    line: int
    text: str
    value: Any = None  # of a frame or a bare value; for damage, what is wrong


def read_pieces(text: str, source: str) -> Iterator[PastePiece]:
    text = text.replace("\r\n", "\n").replace("\r", "\n").replace("\n\ufeff", "\n").removeprefix("\ufeff")
    if "\x1b" in text:  # which JSON cannot hold, so it is a terminal's
        text = _COLOUR.sub("", text)
    if "\xa0" in text and _SPACED_BY_A_PAGE.search(text):
        text = text.replace("\xa0", " ")
    if not re.search(r"^[^>\n]", text, re.MULTILINE):  # quoted in Markdown
        text = re.sub(r"^> ?", "", text, flags=re.MULTILINE)
    numbers: list[int] = []
    if re.search(r"""^[ \t]*+(?:b['"]|'data:)""", text, re.MULTILINE):
        lines = list(_unquoted(text))
        numbers, text = [number for number, _ in lines], "\n".join(line for _, line in lines)
    line, counted = 1, 0
    for offset, kind, found, value in _read_text(text):
        line, counted = line + text.count("\n", counted, offset), max(offset, counted)
        number = numbers[line - 1] if numbers else line
        if value is _TOO_DEEP:
            raise InputError(f"{source}:{number}: nested deeper than the limit of {MAX_NESTING}. Remove the value.")
        yield PastePiece(kind, number, found, value)


def _read_text(text: str) -> Iterator["_Found"]:
    base = 0
    while base < len(text):
        if stream := _CLEAN_STREAM.match(text, base):
            yield from _read_stream(text, base, stream.end())
            base = stream.end()
            continue
        end = _next_block(text, base)
        yield from _read_block_at(text, base, end)
        base = end


def _read_block_at(text: str, start: int, end: int) -> Iterator["_Found"]:
    for offset, kind, piece, value in _read_block(text[start:end]):
        yield start + offset, kind, piece, value


def _read_stream(text: str, start: int, end: int) -> Iterator["_Found"]:
    """Nearly all of a large capture is frames as they were sent, which need none of the searching below."""
    for frame in frames([utf8(text[start:end])]):
        line = text.index("data:", start)
        start = text.index("\n", line)
        if frame.text == DONE:
            yield line, "done", DONE, None
        elif not is_too_deep(frame.text) and (value := json_value(frame.text)) is not NOT_JSON:
            yield line, "frame", frame.text, value
        else:
            yield from _read_block_at(text, line, start + 1)


def _unquoted(text: str) -> Iterator[tuple[int, str]]:
    """Each line with its number, where `b'…'` stands for what it holds: a line, or any stretch of the stream."""
    lines = [(number, line, _held(line)) for number, line in enumerate(text.split("\n"), 1)]
    stretches = any(held and b"\n" in held for _, _, held in lines)
    for quoted, run in groupby(lines, lambda entry: entry[2] is not None):
        parts: list[bytes] = []
        for number, line, held in run:
            if not quoted:
                yield number, line
                continue
            *ended, rest = (held or b"").split(b"\n") if stretches else (held or b"", b"")
            for part in ended:
                yield number, b"".join([*parts, part]).decode(errors="replace").rstrip("\r")
                parts = []
            parts.append(rest)
        if any(parts):
            yield number, b"".join(parts).decode(errors="replace")


def _held(line: str) -> bytes | None:
    with suppress(ValueError):
        if (quoted := _BYTES.fullmatch(line)) and isinstance(held := python_value(quoted[1]), str):
            return held.encode("latin-1" if quoted[1][0] == "b" else "utf-8")
    return None


def _starts(text: str, place: int) -> Iterator[re.Match[str]]:
    """As `_START.finditer`, which is slow on the lines of a log, so only likely lines are tried."""
    while hint := _MAY_START.search(text, place):
        line = text.rfind("\n", max(place - 1, 0), hint.start()) + 1
        start = _START.match(text, line) if line >= place else None
        if start and not _is_printed_field(text, start):
            yield start
        place = _line_end(text, hint.start()) + 1


def _is_printed_field(text: str, start: re.Match[str]) -> bool:
    """Node.js prints an object's field `data` as if it were a frame."""
    is_indented_frame = bool(start["frame"]) and text.startswith((" ", "\t"), start.start())
    return is_indented_frame and text.endswith((",\n", "{\n"), 0, start.start())


def _next_block(text: str, base: int) -> int:
    for start in _starts(text, base + 1):
        if start["frame"]:  # one event may have several lines of data
            is_new = len(start["frame"]) <= len("data: ") and text.startswith(("{", "[DONE]"), start.end())
        else:
            before = text[max(start.start() - 80, 0) : start.start()].rstrip()
            is_new = bool(start["curl"]) or not before.endswith(("[", "(", ",", "=", "'", '":', "':"))
        if is_new:
            return start.start()
    return len(text)


_Found = tuple[int, Kind, str, Any]
_TOO_DEEP = object()


def _read_block(block: str) -> Iterator[_Found]:
    end = 0
    while opening := _next_opening(block, end):
        start, groups = opening.end(), opening.groupdict()
        framed = bool(groups["frame"])
        yield from _around(block, end, start if groups.get("label") else opening.start())
        if groups.get("curl"):
            words, end = shell_words(block, start)
            yield from ((start, *found[1:]) for found in _read_curl(words))
        elif framed and block.startswith("[DONE]", start):
            end = start + len("[DONE]")
            yield start, "done", "[DONE]", None
        elif framed and block.startswith("\n", start):
            end = start + 1
        elif decoded := _decode(block, start, framed, first=not end):
            end, value, wrapped = decoded
            if wrapped:
                yield start, "wrapped", "", "a line break splits a value"
            yield start, "frame" if framed else "value", block[start:end], value
        else:
            # Another frame may begin inside the damaged one.
            spliced = block.rfind('data: {"', start, _line_end(block, start)) if framed else -1
            damaged = block[start:spliced] if spliced > 0 else block[start:]
            kind, text, cause = _damage(damaged, framed)
            if damaged.strip():
                yield start, kind, text, cause
            end = spliced if spliced > 0 else start + len(text)
            if spliced <= 0:
                break
    yield from _around(block, end, len(block))


def _next_opening(block: str, end: int) -> re.Match[str] | None:
    adjacent = _ADJACENT.match(block, end) if end else None
    return adjacent or next(_starts(block, end), None)


def _line_end(text: str, start: int) -> int:
    end = text.find("\n", start)
    return end if end >= 0 else len(text)


def _around(block: str, start: int, end: int) -> Iterator[_Found]:
    """What stands between values: URLs, statuses, marks of omission, and all other text as remarks."""
    if _ONLY_FRAMING.fullmatch(block, start, end):
        return
    for found in _AROUND.finditer(block, start, end):
        kind: Any = found.lastgroup
        if kind != "shortened":  # its line may go on with words of an error
            yield from _remark(block, start, found.start())
            start = found.end()
        if found["logged"]:
            yield found.start(), "url", found["logged"], None
        yield found.start(), kind, found[kind].strip(), "lines were left out" if kind == "shortened" else None
    yield from _remark(block, start, end)


def _remark(block: str, start: int, end: int) -> Iterator[_Found]:
    if not _ONLY_FRAMING.fullmatch(block, start, end):
        text = block[start:end].lstrip("\n")
        yield end - len(text), "remark", text, None


def _read_curl(words: list[str]) -> Iterator[_Found]:
    """A body given as `@file` is not opened."""
    for before, word in pairwise(["", *words]):
        if before not in ("-x", "--proxy") and re.match(
            r"https?://|[\w.-]++(:\d+)?/\S*(chat|messages|responses|[gG]enerateContent|converse)", word
        ):
            yield 0, "url", word, None
    for word in words:
        if body := re.match(r"(?:-d|--[\w-]+=)?\s*(?=\{)", word):
            yield from _read_block(word[body.end() :])


def _decode(block: str, start: int, framed: bool, first: bool) -> tuple[int, Any, bool] | None:
    """Where the value at `start` ends, the value, and whether its lines had to be joined."""
    if first and block.count("{") + block.count("[") <= MAX_NESTING and block.startswith("{", start):
        with suppress(ValueError):
            value, end = _DECODER.raw_decode(block, start)
            return end, value, False
        if framed and "\n" not in block[start:].rstrip():
            return None  # no line is left to join to it
    if framed and not block.startswith(("{", "["), start):
        return None
    try:
        close = end_of_value(block, start)
    except TooDeep:
        return len(block), _TOO_DEEP, False
    if close is None:
        return None
    text = block[start:close].replace("\ndata:", "\n")
    # No server's frame is excused for being Python.
    for read in (json.loads,) if framed or len(text) > MAX_PRINTED else (json.loads, python_value):
        for wrapped in (False, True):
            with suppress(ValueError):
                return close, read(text.replace("\n", "") if wrapped else text), wrapped
    return None


def _damage(text: str, framed: bool) -> tuple[Kind, str, str]:
    """Whether a value that cannot be read was damaged in the paste, or on its way from the server."""
    first, _, rest = text.partition("\n")
    goes_on = bool(re.match(r"""(?!event:|data:|id:|: |\*|curl:|\w*Error)[^\n]*["'{}\[\]]|\s*\.\.\.""", rest))
    text = text.partition("\n\n")[0].rstrip() if goes_on else first

    def outside_strings(token: re.Match[str]) -> str:
        """An ellipsis in a string is the model's own, unless the string breaks off at it."""
        is_sound = text.startswith(tuple(",:}])\n"), token.end())
        if not is_sound and _BREAKS_OFF.search(token[0][-60:]):
            return "…"
        return "" if len(token[0]) > 1 else token[0]

    if _ELIDED.search(text) and _ELIDED.search(TOKEN.sub(outside_strings, text)):
        return "shortened", text, "part of a value was left out"
    cause = "it is not a JSON object"
    try:
        json.loads(text)
    except (ValueError, RecursionError) as error:
        cause = f"it is not JSON ({error})"
    if goes_on:
        return "unreadable", text, f"{cause}, and seems hard-wrapped" if framed else cause
    return "corrupt" if framed else "unreadable", text, cause
