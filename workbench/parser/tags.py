"""The parts of an xgrammar structural tag, as JSON values. Where a part is wanted, a string stands for itself."""

import re
from collections.abc import Mapping
from typing import Any

from .patterns import ID, NUMBER, SLOT, opener

Tag = dict[str, Any]
Part = Tag | str

MOST_BLANKS = 24  # enough for indented JSON, and few enough that a model cannot loop on whitespace
# A line break before a word or a slot has to stay, as it sets that apart.
_SLOT_OR_BREAK = re.compile(rf"{SLOT.pattern}|\s*\n\s*(?![\s\w$])")


def regex(pattern: str) -> Tag:
    return {"type": "regex", "pattern": pattern}


BLANK = regex(rf"[ \t\r\n]{{0,{MOST_BLANKS}}}")
_COUNTERS = {ID: regex(r"[\w.:-]{1,64}"), NUMBER: regex("[0-9]{1,9}")}


def _group(type: str, parts: list[Part]) -> Tag:
    """Groups of one type are merged, as vLLM refuses a tag that is nested deeply."""
    tags: list[Tag] = []
    for part in parts:
        tag: Tag = {"type": "const_string", "value": part} if isinstance(part, str) else part
        tags += tag["elements"] if tag["type"] == type else [tag]
    return tags[0] if len(tags) == 1 else {"type": type, "elements": tags}


def sequence(*parts: Part) -> Tag:
    return _group("sequence", [part for part in parts if part] or [""])


def either(*parts: Part) -> Tag:
    if not parts:
        raise ValueError("nothing is admitted")
    return _group("or", [part for place, part in enumerate(parts) if part not in parts[:place]])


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
    """A pattern with its slots filled. A `gap` stands before it and for its line breaks; with none, it is exact."""
    filled = _COUNTERS | dict(slots or {})
    pieces = SLOT.split(pattern)
    if gap and pattern:
        before, start, rest = pattern.rstrip().partition(opener(pattern)) if opener(pattern) else ("", "", pattern)
        # The reader looks for an opener as it is, and a word needs the whitespace before it.
        pieces = [start if start[:1] in "<[" else before + start, *_SLOT_OR_BREAK.split(rest.rstrip())]
    return sequence(pattern and gap, *(gap if piece is None else filled.get(piece, piece) for piece in pieces))
