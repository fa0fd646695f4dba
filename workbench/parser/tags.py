"""The parts of an xgrammar structural tag, as JSON values. Where a part is wanted, a string stands for itself."""

import re
from collections.abc import Mapping
from typing import Any

from .patterns import ID, NUMBER, SLOT

Tag = dict[str, Any]
Part = Tag | str

MOST_BLANKS = 24  # enough for indented JSON, and few enough that a model cannot loop on whitespace
# Slots, and whitespace that may vary: a line break, unless a word follows that it must set apart.
_PIECES = re.compile(rf"{SLOT.pattern}|\s*\n\s*(?![\s\w$])")


def regex(pattern: str) -> Tag:
    return {"type": "regex", "pattern": pattern}


BLANK = regex(rf"[ \t\r\n]{{0,{MOST_BLANKS}}}")
_COUNTERS = {ID: regex(r"[\w.:-]{1,64}"), NUMBER: regex("[0-9]{1,9}")}


def _group(type: str, parts: list[Part]) -> Tag:
    tags = [{"type": "const_string", "value": part} if isinstance(part, str) else part for part in parts]
    return tags[0] if len(tags) == 1 else {"type": type, "elements": tags}


def sequence(*parts: Part) -> Tag:
    return _group("sequence", [part for part in parts if part] or [""])


def either(*parts: Part) -> Tag:
    return _group("or", list(parts))


def repeat(part: Part, least: int = 0, most: int = -1) -> Tag:
    return {"type": "repeat", "min": least, "max": most, "content": sequence(part)}


def optional(*parts: Part) -> Tag:
    return either(*parts, "")


def joined(part: Part, separator: Part, least: int = 0, most: int = -1) -> Tag:
    more = "" if most in (0, 1) else repeat(sequence(separator, part), max(least - 1, 0), max(most - 1, -1))
    some = sequence(part if most else "", more)
    return some if least else optional(some)


def text_without(*texts: str) -> Tag:
    return {"type": "any_text", "excludes": sorted(set(filter(None, texts)))}


def markup(pattern: str, gap: Part, slots: Mapping[str, Part] | None = None) -> Tag:
    """A pattern with its slots filled, after a `gap`. Any other whitespace may stand for that of the pattern."""
    filled = {**_COUNTERS, **(slots or {})}
    pieces = _PIECES.split(re.sub(r"^\s+(?=[<\[])", "", pattern).rstrip() if gap else pattern)
    parts = [gap if piece is None else filled.get(piece, piece) for piece in pieces]
    return sequence(gap if pattern else "", *parts)
