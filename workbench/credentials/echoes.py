"""Finding known keys again, whole or in part, and however they are escaped."""

import re
from bisect import bisect_left
from collections.abc import Iterator

from workbench.credentials.places import Span

SHORTEST = 6  # characters of a key that can be found
_ANCHOR, _STRIDE = 4, 3  # any such stretch holds four characters that start at a multiple of three
_ESCAPE = re.compile(r"\\++(?:u([0-9a-fA-F]{4}))?|%([0-9a-fA-F]{2})")
_AS_ESCAPED = {"\n": "n", "\r": "r", "\t": "t"}


def unescaped(text: str) -> str:
    """One spelling for the text at any depth of JSON or a URL. It has no backslashes, so a line break is an `n`."""
    if "%" in text or "\\u" in text:
        text = _ESCAPE.sub(_char, text)
    text = text.replace("\\", "")
    for char, letter in _AS_ESCAPED.items():
        text = text.replace(char, letter)
    return text


def _char(escape: re.Match[str]) -> str:
    code = escape[1] or escape[2]
    return chr(int(code, 16)).replace("\\", "") if code else ""


class Echoes:
    def __init__(self) -> None:
        self._stretches: set[str] = set()
        self._anchors: set[str] = set()
        self._starts: set[str] = set()

    def add(self, key: str) -> None:
        key = unescaped(key)
        self._stretches.update(key[at : at + SHORTEST] for at in range(len(key) - SHORTEST + 1))
        self._anchors.update(key[at : at + _ANCHOR] for at in range(len(key) - _ANCHOR + 1))
        self._starts.update(key[:size] for size in range(_ANCHOR, SHORTEST))

    def find(self, text: str) -> Iterator[tuple[Span, str]]:
        """Each run of the text that keys have too, with its unescaped spelling."""
        plain, anchors, runs = unescaped(text), self._anchors, list[Span]()
        for anchor in [at for at in range(0, len(plain), _STRIDE) if plain[at : at + _ANCHOR] in anchors]:
            for at in range(max(anchor + _ANCHOR - SHORTEST, 0), anchor + 1):
                if plain[at : at + SHORTEST] in self._stretches:
                    start = runs.pop()[0] if runs and at < runs[-1][1] else at
                    runs.append((start, at + SHORTEST))
        if not runs:
            return
        places, shifts = [-1], [0]  # after each escape's place in the plain text, how much longer the text is
        for escape in _ESCAPE.finditer(text):
            char = _char(escape)
            places.append(escape.start() - shifts[-1])
            shifts.append(shifts[-1] + len(escape[0]) - len(char))
        for start, end in runs:
            left, right = (at + shifts[bisect_left(places, at) - 1] for at in (start, end))
            yield (left, right), plain[start:end]

    def start_at_end(self, text: str) -> Iterator[Span]:
        """Too little of a key to be found otherwise, at the very end of the text."""
        for size in range(_ANCHOR, SHORTEST):
            if text[-size:] in self._starts:
                yield len(text) - size, len(text)
