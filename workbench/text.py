"""Untrusted text: read as JSON, or made fit to show or save, with what cannot be seen drawn or escaped."""

import json
import re
import unicodedata
from bisect import bisect_left
from collections.abc import Sequence
from typing import Any

# A single space between two words needs no drawing. Every other kind does, as does one alone in quotes.
_UNSEEN = re.compile(r'(?<!\S) | (?!\S)|(?<=") (?=")|[^ -~]')
_GLYPHS = {" ": "·", "\n": "↵", "\t": "⇥", "\x7f": "␡"}
_JOINERS = "\u200d\ufe0f"  # parts of emoji
# Our own flags, each of which is a keyword in Python. Any other flag in a message is an engine's.
_KEYWORDS = (
    "api bin conversations engine engine-arg expected family fixtures hub id key-env max-requests model out outputs "
    "parser python repeat request say seconds source strategy template test timeout tools upstream"
)
_FLAG = re.compile(rf"(?<![^ ])--({_KEYWORDS.replace(' ', '|')})(?![\w=-])(?: ([A-Z]+\b|(?<=strategy )[\w:,]+))?")
_COMMAND = re.compile(r"`workbench (probe|run) --(\w+)[^`]*`")
NOT_JSON = object()  # as None stands for `null`


def json_value(text: str | bytes) -> Any:
    """`NOT_JSON` if it is none, or is nested too deeply to read."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return NOT_JSON


def shortened(text: str, limit: int = 160) -> str:
    """Without its middle, if it is longer than the limit. Faults show at both ends of a text."""
    return text if len(text) <= limit else f"{text[: limit // 2]}…{text[-limit // 2 :]}"


def brief(value: object, limit: int = 160) -> str:
    return shortened(repr(value), limit)


def alike_at_first(one: Sequence[str], other: Sequence[str]) -> int:
    """The length of the start that they share."""
    return bisect_left(range(min(len(one), len(other))), True, key=lambda at: one[: at + 1] != other[: at + 1])


def where_they_differ(one: str, other: str, limit: int) -> tuple[str, str]:
    """Both texts from a little before their first difference."""
    start = max(alike_at_first(one, other) - limit // 3, 0)
    opening = "…" if start else ""
    return opening + shortened(one[start:], limit), opening + shortened(other[start:], limit)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def for_python(advice: str) -> str:
    """Messages name flags, as a terminal needs. A notebook gets the keywords and calls that do the same."""

    def keyword(flag: re.Match[str]) -> str:
        name, value = flag[1].replace("engine-arg", "engine-args").replace("-", "_"), flag[2] or ""
        return f'`{name}="{value}"`' if value.islower() else f"`{name}={value}`"

    parts = re.split(r"(`[^`]*`)", _COMMAND.sub(r"`wb.\1(\2=…)`", advice))  # other whole commands stay as they are
    return "".join(part if part.startswith("`") else _FLAG.sub(keyword, part) for part in parts)


def utf8(text: str) -> bytes:
    """Half of a surrogate pair has no UTF-8. It can only come from a JSON escape, and goes back as that escape."""
    return text.encode(errors="backslashreplace")


def printable(text: str) -> str:
    """Spell out control characters, so that untrusted text cannot drive a terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def visible(text: str, breaks: bool = False) -> str:
    """With `breaks`, a newline is drawn and also kept. `views/assets/text.js` draws the same glyphs."""

    def draw(found: re.Match[str]) -> str:
        char = found[0]
        if char in _GLYPHS:
            return _GLYPHS[char] + ("\n" if breaks and char == "\n" else "")
        if char < " ":
            return chr(0x2400 + ord(char))
        unseen = unicodedata.category(char) in ("Cc", "Cf", "Cs", "Zs", "Zl", "Zp") and char not in _JOINERS
        return f"‹U+{ord(char):04X}›" if unseen else char

    return _UNSEEN.sub(draw, text)
