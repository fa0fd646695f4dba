"""Where in the raw output each part of the expected message comes from."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from itertools import accumulate, islice
from typing import NamedTuple

from workbench.corpus.fixture import MISTAKE, Fixture
from workbench.corpus.off_format import Problem, problem_in
from workbench.formats.read import read, schemas_of
from workbench.judge.align import JsonPath, align
from workbench.parser.mending import Mend, mended
from workbench.parser.reading import Span
from workbench.trace import Parse, Token, offsets

Range = tuple[int, int]
_CANDIDATES = 200  # occurrences of a stray text that are weighed as its source


class Leaf(NamedTuple):
    """A string of the message: its role, its call and its place in the arguments."""

    role: str
    call: int | None = None
    path: JsonPath = ()

    @classmethod
    def of(cls, span: Span) -> "Leaf":
        return cls(span.role, span.call, span.path)


REASONING, CONTENT = Leaf("reasoning"), Leaf("content")


class SourcePiece(NamedTuple):
    """`length` characters of a text, from `at` on, come from `raw[start:end]`."""

    at: int
    length: int
    start: int
    end: int

    @property
    def is_escape(self) -> bool:
        return self.length != self.end - self.start


class TextSource:
    """Maps a text to the raw output, through escapes."""

    def __init__(self, pieces: Sequence[SourcePiece], fallback: int) -> None:
        self.pieces, self._fallback = pieces, fallback
        self._starts = [piece.at for piece in pieces]

    def within(self, start: int, end: int) -> Iterator[SourcePiece]:
        for index in range(max(bisect_right(self._starts, start) - 1, 0), len(self.pieces)):
            piece = self.pieces[index]
            if piece.at >= end:
                return
            first, last = max(start, piece.at), min(end, piece.at + piece.length)
            if first >= last:
                continue
            shift = piece.start - piece.at
            yield piece if piece.is_escape else SourcePiece(first, last - first, first + shift, last + shift)

    def range(self, start: int, end: int) -> Range:
        """Where `text[start:end]` is. An empty or untraced part sits right after what precedes it."""
        if pieces := list(self.within(start, end)):
            return pieces[0].start, pieces[-1].end
        at = self.pieces[0].start if self.pieces else self._fallback
        if before := next(self.within(start - 1, start), None):
            at = before.end
        return at, at

    def part_at(self, place: Range) -> Range | None:
        """The reverse: the part of the text that comes from these raw characters."""
        start, end = place
        inside = [piece for piece in self.pieces if piece.start < end and start < piece.end]
        if not inside:
            return None
        first, last = inside[0], inside[-1]
        return first.at + max(start - first.start, 0), last.at + min(end, last.end) - last.start


class SourceMap:
    """A fixture's raw output with the reader's roles. Offsets are in characters until `byte` converts them."""

    def __init__(self, fixture: Fixture, tokens: Sequence[Token] = ()) -> None:
        self.fixture, self.raw, self.tokens = fixture, fixture.raw, tokens
        self.reading = fixture.read()
        self._span_starts = [span.start for span in self.reading.spans]
        self._bytes = [0, *accumulate(map(len, fixture.encoded(self.raw)))]
        self._token_starts = offsets(tokens)[:-1]
        self._leaves: dict[Leaf, list[Span]] = {}
        self._extents: dict[tuple[int, JsonPath], Range] = {}
        for span in self.reading.spans:
            self._leaves.setdefault(Leaf.of(span), []).append(span)
            self._extend(span)

    def _extend(self, span: Span) -> None:
        """Let the span's call, and each argument that holds it, reach to its end. Blank markup is part of none."""
        is_blank = not span.text and not self.text((span.start, span.end)).strip()
        if span.call is None or is_blank:
            return
        path = span.path if span.role in ("key", "value") else ()
        for depth in range(len(path) + 1):
            holder = span.call, path[:depth]
            start, _ = self._extents.get(holder, (span.start, span.end))
            self._extents[holder] = start, span.end

    @cached_property
    def problem(self) -> Problem | None:
        """Of malformed output: the first place at which it leaves its format, or at which that leaves a doubt."""
        return problem_in(self.fixture, self.reading) if "malformed" in self.fixture.tags else None

    @cached_property
    def mend(self) -> Mend | None:
        fixture, reading = self.fixture, self.reading
        if not self.problem or reading.is_sound or fixture.truncated:
            return None
        if reading.ambiguous and self.spans(self.problem.at, self.problem.at)[0].call is None:
            return None  # prose may only show a call
        if reading.ambiguous and self.raw.startswith("\r\n", self.problem.at):
            return None  # no marker is missing there
        reader = partial(read, model=fixture.model, tools=fixture.tools, generation_prompt=fixture.generation_prompt)
        return mended(self.raw, fixture.model, schemas_of(fixture.tools), reader)

    @cached_property
    def meant(self) -> Parse | None:
        """The right parse, or of malformed output what the model meant, where that can be told."""
        if self.fixture.expected or not self.problem:
            return self.fixture.expected
        if self.reading.is_sound and self.reading.parse.tool_calls and self.problem.kind != "quoted-key":
            return self.reading.parse
        return self.mend.parse if self.mend else None

    @property
    def is_ambiguous(self) -> bool:
        """Whether the problem may be no mistake of the model's."""
        if self.fixture.tagged(MISTAKE) or not self.problem or self.problem.kind:
            return False
        is_open = self.reading.ambiguous and not (self.reading.unfinished and not self.fixture.truncated)
        return bool(self.fixture.model.not_understood) or (is_open and not self.mend)

    @property
    def mistake(self) -> str | None:
        """Its kind, where that is known."""
        known = self.fixture.tagged(MISTAKE) or (self.problem and self.problem.kind)
        return known or (self.mend.mistake if self.mend else None)

    @property
    def end(self) -> Range:
        return len(self.raw), len(self.raw)

    def text(self, source: Range) -> str:
        return self.raw[source[0] : source[1]]

    def between(self, start_byte: int, end_byte: int) -> str:
        return self.raw[self.character(start_byte) : self.character(end_byte)]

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
        for depth in range(len(path), -1, -1):
            if extent := self._extents.get((call, path[:depth])):
                return extent
        return 0, len(self.raw)

    def literal(self, call: int, path: JsonPath) -> Range:
        spans = self._leaves.get(Leaf("value", call, path))
        return (spans[0].start, spans[-1].end) if spans else self.extent(call, path)

    def source(self, leaf: Leaf, text: str) -> TextSource:
        """The reader's spans, unless the fixture expects something other than the reader reads."""
        spans = self._leaves.get(leaf, [])
        fallback = 0
        if leaf.call is not None:
            fallback = self.extent(leaf.call, leaf.path)[1]
        elif leaf == CONTENT and REASONING in self._leaves:
            fallback = self._leaves[REASONING][-1].end
        if "".join(span.text for span in spans) != text:
            return self.search(text, fallback)
        starts = accumulate((len(span.text) for span in spans), initial=0)
        pieces = [
            SourcePiece(at, len(span.text), span.start, span.end) for at, span in zip(starts, spans, strict=False)
        ]
        return TextSource(pieces, fallback)

    def search(self, text: str, near: int, avoid: Leaf | None = None) -> TextSource:
        """Where a text may have come from: its nearest copy, by preference outside the leaf to `avoid`."""

        def cost(start: int) -> tuple[bool, bool, int]:
            spans = self.spans(start, start + len(text))
            own = all(Leaf.of(span) == avoid for span in spans)
            borrowed_space = text.isspace() and any(span.role != "markup" for span in spans)
            return own, borrowed_space, min(abs(start - near), abs(start + len(text) - near))

        pattern = re.compile(re.escape(text))
        starts: list[int] = []
        for begin in (max(near - len(text), 0), 0):
            starts += (found.start() for found in islice(pattern.finditer(self.raw, begin), _CANDIDATES))
        if starts:
            start = min(starts, key=cost)
            return TextSource([SourcePiece(0, len(text), start, start + len(text))], near)
        blocks = (block for block in align(text, self.raw, self.fixture.markers) if block.same)
        pieces = [
            SourcePiece(block.start, block.end - block.start, block.other_start, block.other_end) for block in blocks
        ]
        is_mostly_found = 2 * sum(piece.length for piece in pieces) > len(text)
        return TextSource(pieces if is_mostly_found else [], near)
