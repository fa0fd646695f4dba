"""Comparing the strings of a parse with the expected ones: what was lost, what was added, and from where."""

import json
import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, pairwise
from os.path import commonprefix

from workbench.judge.align import align, marker_pattern
from workbench.judge.findings import Finding, Kind, Mark, finding_at
from workbench.judge.source_map import Leaf, Range, SourceMap, TextSource
from workbench.text import shortened
from workbench.trace import offsets

_SEARCHES = 50  # stray texts of one parse whose source is looked for; each search reads the whole output
_BY_CHANCE = 3  # a text of so few characters matches somewhere by chance


@dataclass(frozen=True)
class Text:
    """A string of a message, and how to mark its characters in their channel."""

    value: str
    channel: str
    place: Callable[[int], int] = int

    def mark(self, start: int, end: int) -> Mark:
        return Mark(self.channel, self.place(start), self.place(end))


@dataclass(frozen=True)
class _TextRoute:
    """The part `taken` of a text with this source became `got`, moved along by `shift`."""

    source: TextSource
    taken: Range
    got: Text
    shift: int = 0

    def by_character(self) -> Iterator[tuple[Range, Mark]]:
        for piece in self.source.within(*self.taken):
            at = piece.at + self.shift
            if piece.is_escape:
                yield (piece.start, piece.end), self.got.mark(at, at + piece.length)
                continue
            for step in range(piece.length):
                yield (piece.start + step, piece.start + step + 1), self.got.mark(at + step, at + step + 1)


class TextInspection:
    def __init__(self, source_map: SourceMap) -> None:
        self.source_map = source_map
        self.findings: list[Finding] = []
        self._whole_routes: list[tuple[Range, Mark]] = []
        self._text_routes: list[_TextRoute] = []
        self._searches = 0
        self._markers = re.compile(marker_pattern(source_map.fixture.markers))

    @cached_property
    def token_routes(self) -> list[tuple[dict[str, int], bool]]:
        """For each token, where the last of it ends in each channel that it reached, and whether it is all markup."""
        source_map, starts = self.source_map, offsets(self.source_map.tokens)
        reached: list[dict[str, int]] = [{} for _ in source_map.tokens]
        for (start, end), mark in chain(self._whole_routes, *(route.by_character() for route in self._text_routes)):
            first, last = bisect_right(starts, source_map.byte(start)) - 1, bisect_left(starts, source_map.byte(end))
            for ends in reached[first:last]:
                ends[mark.channel] = max(ends.get(mark.channel, 1), mark.end)
        routes = []
        for ends, (start, end) in zip(reached, pairwise(starts), strict=True):
            spans = () if ends else source_map.spans(source_map.character(start), source_map.character(end - 1) + 1)
            routes.append((ends, all(span.role == "markup" for span in spans)))
        return routes

    def _route(self, source: TextSource, taken: Range, got: Text, shift: int = 0) -> None:
        self._text_routes.append(_TextRoute(source, taken, got, shift))

    def _find(
        self,
        source: Range,
        kind: Kind,
        field: str,
        text: str,
        message: str,
        got: Mark | None = None,
        wanted: Mark | None = None,
    ) -> None:
        self.findings.append(finding_at(self.source_map, source, kind, field, text, message, got, wanted))

    def _compare_text(self, leaf: Leaf, field: str, wanted: Text, got: Text) -> None:
        source = self.source_map.source(leaf, wanted.value)

        def compare(part: Range, got_part: Range, soft: bool = False) -> None:
            first = len(self.findings)
            left, right = wanted.value[slice(*part)], got.value[slice(*got_part)]
            for block in align(left, right, self.source_map.fixture.markers):
                lost = part[0] + block.start, part[0] + block.end
                extra = got_part[0] + block.other_start, got_part[0] + block.other_end
                if block.same:
                    self._route(source, lost, got, extra[0] - lost[0])
                    continue
                if lost[0] < lost[1]:
                    self._dropped(source, field, wanted, lost, got.mark(extra[0], extra[0]))
                if extra[0] < extra[1]:
                    self._added(leaf, field, got, extra, near=source.range(lost[0], lost[0])[0])
            if soft:
                self.findings[first:] = [replace(finding, soft=True) for finding in self.findings[first:]]

        if leaf.call is not None or bool(wanted.value.strip()) != bool(got.value.strip()):
            compare((0, len(wanted.value)), (0, len(got.value)))
            return
        # Outside a call, whitespace at the edges is a fault of its own, and a milder one.
        middle, got_middle = _middles(wanted.value, got.value)
        compare((0, middle[0]), (0, got_middle[0]), soft=True)
        compare(middle, got_middle)
        compare((middle[1], len(wanted.value)), (got_middle[1], len(got.value)), soft=True)

    def _dropped(self, source: TextSource, field: str, wanted: Text, lost: Range, gap: Mark) -> None:
        start, end = lost
        text = wanted.value[start:end]
        where = field
        if start == 0 and end < len(wanted.value):
            where = f"the start of {field}"
        elif start > 0 and end == len(wanted.value):
            where = f"the end of {field}"
        kind: Kind = "dropped-whitespace" if text.isspace() else "dropped-text"
        message = f"{_quoted(text)} is missing from {where}."
        self._find(source.range(start, end), kind, field, text, message, gap, wanted.mark(start, end))

    def _added(self, leaf: Leaf, field: str, got: Text, extra: Range, near: int) -> None:
        """Text that should not be there: markers, another field's text, or something else."""
        start, end = extra
        text = got.value[start:end]
        self._searches += 1
        source = self.source_map.search(text, near, avoid=leaf) if self._searches <= _SEARCHES else TextSource([], near)
        whole = source.range(0, len(text))
        spans = self.source_map.spans(*whole)
        unmarked = self._markers.sub("", text)

        # A short text is traced only to its own place, or to markup.
        is_separator = text.isspace() and all(span.role == "markup" for span in spans)
        is_distinctive = len(text.strip()) > _BY_CHANCE or text != unmarked
        is_traced = is_distinctive or is_separator or near in whole
        if is_traced:
            self._route(source, (0, len(text)), got, start)
        for marker in self._markers.finditer(text):
            mark = got.mark(start + marker.start(), start + marker.end())
            message = f"The marker {marker[0]} leaked into {field}."
            self._find(source.range(*marker.span()), "leaked-marker", field, marker[0], message, mark)

        foreign = [span for span in spans if span.text.strip() and Leaf.of(span) != leaf]
        if is_traced and whole[0] < whole[1] and foreign and unmarked.strip():
            place = max(whole[0], foreign[0].start), min(whole[1], foreign[-1].end)
            first, last = source.part_at(place) or (0, len(text))
            home = f"the {foreign[0].role}" if foreign[0].call is None else "a call"
            message = f"{_quoted(text[first:last])} belongs to {home} but went to {field}."
            self._find(place, "misrouted-text", field, text[first:last], message, got.mark(start + first, start + last))
        elif unmarked.strip() or text.isspace():
            place = whole if is_traced else (near, near)
            self._find(place, "added-text", field, text, f"{_quoted(text)} was added to {field}.", got.mark(start, end))


def _middles(left: str, right: str) -> tuple[Range, Range]:
    """Each text without the whitespace at its edges, but for any that the other holds further in.

    In "a " for "a <", the space is no edge of its own: it came through, and what followed it was lost.
    """
    (start, end), (other_start, other_end) = _stripped(left), _stripped(right)
    if left.strip() == right.strip():
        return (start, end), (other_start, other_end)
    head = len(commonprefix([left[start:], right[other_start:]]))  # noqa: RUF071
    tail = len(commonprefix([left[:end][::-1], right[:other_end][::-1]]))  # noqa: RUF071
    if head >= min(end - start, other_end - other_start):
        return (start, max(end, start + head)), (other_start, max(other_end, other_start + head))
    return (min(start, end - tail), end), (min(other_start, other_end - tail), other_end)


def _stripped(text: str) -> Range:
    if not text.strip():
        return 0, 0
    return len(text) - len(text.lstrip()), len(text.rstrip())


def _quoted(text: str) -> str:
    return json.dumps(shortened(text, 60), ensure_ascii=False)
