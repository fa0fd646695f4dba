"""Where in the raw output each part of the expected message comes from."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from workbench.corpus.fixture import Fixture
from workbench.formats.read import read
from workbench.formats.reading import Span
from workbench.judge.align import JsonPath, align
from workbench.trace import Token, offsets

Range = tuple[int, int]
# A string of the message: its role, its call and its place in the arguments.
Leaf = tuple[str, int | None, JsonPath]
_CANDIDATES = 200  # occurrences of a stray text that are weighed as its source


class Piece(NamedTuple):
    """`length` characters of a text, from `at` on, come from `raw[start:end]`."""

    at: int
    length: int
    start: int
    end: int


class Source:
    """Maps a text to the raw output, through escapes."""

    def __init__(self, pieces: Sequence[Piece], fallback: int) -> None:
        self.pieces, self._fallback = pieces, fallback
        self._starts = [piece.at for piece in pieces]

    def within(self, start: int, end: int) -> Iterator[Piece]:
        for index in range(max(bisect_right(self._starts, start) - 1, 0), len(self.pieces)):
            piece = self.pieces[index]
            if piece.at >= end:
                return
            first, last = max(start, piece.at), min(end, piece.at + piece.length)
            if first < last and piece.length == piece.end - piece.start:
                yield Piece(first, last - first, piece.start + first - piece.at, piece.start + last - piece.at)
            elif first < last:
                yield piece

    def range(self, start: int, end: int) -> Range:
        """Where `text[start:end]` is. An empty or untraced part sits right after what precedes it."""
        if pieces := list(self.within(start, end)):
            return pieces[0].start, pieces[-1].end
        before = next(self.within(start - 1, start), None)
        at = before.end if before else self.pieces[0].start if self.pieces else self._fallback
        return at, at


class Truth:
    """A fixture's raw output with the reader's roles. Offsets are in characters until `byte` converts them."""

    def __init__(self, fixture: Fixture, tokens: Sequence[Token] = ()) -> None:
        self.fixture, self.raw, self.tokens = fixture, fixture.raw, tokens
        self.reading = read(self.raw, fixture.model, fixture.tools, fixture.generation_prompt)
        self._span_starts = [span.start for span in self.reading.spans]
        self._bytes = [0, *accumulate(len(char.encode()) for char in self.raw)]
        self._token_starts = offsets(tokens)[:-1]
        self._leaves: dict[Leaf, list[Span]] = {}
        self._extents: dict[tuple[int, JsonPath], Range] = {}
        for span in self.reading.spans:
            self._leaves.setdefault((span.role, span.call, span.path), []).append(span)
            if span.call is not None and self.raw[span.start : span.end].strip() + span.text:
                for depth in range(len(span.path) + 1 if span.role in ("key", "value") else 1):
                    key = span.call, span.path[:depth]
                    self._extents[key] = self._extents.get(key, (span.start,))[0], span.end

    def byte(self, offset: int) -> int:
        return self._bytes[offset]

    def character(self, byte: int) -> int:
        """The character that holds this byte."""
        return bisect_right(self._bytes, byte) - 1

    def token(self, offset: int) -> int | None:
        return max(bisect_right(self._token_starts, self._bytes[offset]) - 1, 0) if self.tokens else None

    def spans(self, start: int, end: int) -> Sequence[Span]:
        """Those that the range touches; for an empty range, the one that it is in."""
        first = max(bisect_right(self._span_starts, start) - 1, 0)
        return self.reading.spans[first : max(bisect_right(self._span_starts, end - 1), first + 1)]

    def extent(self, call: int, path: JsonPath = ()) -> Range:
        """A call, or one of its arguments with its key. Failing that, the nearest thing around it."""
        places = ((call, path[:depth]) for depth in range(len(path), -1, -1))
        return next((self._extents[place] for place in places if place in self._extents), (0, len(self.raw)))

    def literal(self, call: int, path: JsonPath) -> Range:
        spans = self._leaves.get(("value", call, path))
        return (spans[0].start, spans[-1].end) if spans else self.extent(call, path)

    def source(self, leaf: Leaf, text: str) -> Source:
        """The reader's spans, unless the fixture expects something other than the reader reads."""
        role, call, path = leaf
        spans = self._leaves.get(leaf, [])
        if call is not None:
            fallback = self.extent(call, path)[1]
        else:  # content follows reasoning
            fallback = self._leaves["reasoning", None, ()][-1].end if role == "content" and self._thought() else 0
        if "".join(span.text for span in spans) != text:
            return self.search(text, fallback)
        starts = accumulate((len(span.text) for span in spans), initial=0)
        pieces = [Piece(at, len(span.text), span.start, span.end) for at, span in zip(starts, spans, strict=False)]
        return Source(pieces, fallback)

    def _thought(self) -> bool:
        return ("reasoning", None, ()) in self._leaves

    def search(self, text: str, near: int, avoid: Leaf | None = None) -> Source:
        """Where a text may have come from: its nearest copy, by preference outside the leaf to `avoid`."""

        def cost(start: int) -> tuple[bool, bool, int]:
            spans = self.spans(start, start + len(text))
            own = all((span.role, span.call, span.path) == avoid for span in spans)
            borrowed_space = text.isspace() and any(span.role != "markup" for span in spans)
            return own, borrowed_space, min(abs(start - near), abs(start + len(text) - near))

        pattern, window = re.compile(re.escape(text)), max(near - len(text), 0)
        starts = [
            found.start()
            for begin in (window, 0)
            for found, _ in zip(pattern.finditer(self.raw, begin), range(_CANDIDATES), strict=False)
        ]
        if starts:
            start = min(starts, key=cost)
            return Source([Piece(0, len(text), start, start + len(text))], near)
        blocks = (block for block in align(text, self.raw, self.fixture.markers) if block.same)
        pieces = [Piece(block.start, block.end - block.start, block.other_start, block.other_end) for block in blocks]
        return Source(pieces if 2 * sum(piece.length for piece in pieces) > len(text) else [], near)
