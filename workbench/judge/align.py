"""Lining up two texts in linear time, and finding values in JSON text."""

import json
import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import accumulate
from os.path import commonprefix
from typing import NamedTuple

JsonPath = tuple[str | int, ...]
_ANCHOR = 3  # units in a row that must agree before two texts count as back in step
_JSON_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"|[\[\]{},:]|[^\s\[\]{},:"]+', re.DOTALL)
_JSON_ESCAPE = re.compile(r"\\u[dD][89abAB]..\\u[dD][c-fC-F]..|\\u....|\\.")


class Block(NamedTuple):
    """`left[start:end]` stands where `right[other_start:other_end]` does."""

    same: bool
    start: int
    end: int
    other_start: int
    other_end: int


def marker_pattern(markers: Sequence[str]) -> str:
    return "|".join(map(re.escape, sorted(markers, key=len, reverse=True))) or "(?!)"


def align(left: str, right: str, markers: Sequence[str] = ()) -> Iterator[Block]:
    """Blocks that cover both texts in order. Words and markers count as units, so chance letters never match."""
    if left == right:
        if left:
            yield Block(True, 0, len(left), 0, len(right))
        return
    unit = re.compile(marker_pattern(markers) + r"|[A-Za-z]+|\s+|.", re.DOTALL)
    a, b = unit.findall(left), unit.findall(right)
    at_a, at_b = [0, *accumulate(map(len, a))], [0, *accumulate(map(len, b))]
    for same, i, next_i, j, next_j in _align_units(a, b):
        start, end, other_start, other_end = at_a[i], at_a[next_i], at_b[j], at_b[next_j]
        head = tail = 0
        if not same and not any(text in markers for text in (*a[i:next_i], *b[j:next_j])):
            lost, extra = left[start:end], right[other_start:other_end]
            head = len(commonprefix([lost, extra]))  # noqa: RUF071
            tail = len(commonprefix([lost[head:][::-1], extra[head:][::-1]]))  # noqa: RUF071
        blocks = (
            Block(True, start, start + head, other_start, other_start + head),
            Block(same, start + head, end - tail, other_start + head, other_end - tail),
            Block(True, end - tail, end, other_end - tail, other_end),
        )
        yield from (block for block in blocks if block.start < block.end or block.other_start < block.other_end)


def _align_units(a: list[str], b: list[str]) -> Iterator[tuple[bool, int, int, int, int]]:
    places: dict[tuple[str, ...], list[int]] = {}
    for j in range(len(b) + 1):  # runs get shorter near the end, so the ends always meet
        places.setdefault(tuple(b[j : j + _ANCHOR]), []).append(j)
    i = j = 0
    while i < len(a) or j < len(b):
        run = 0
        while i + run < len(a) and j + run < len(b) and a[i + run] == b[j + run]:
            run += 1
        next_i, next_j = (i + run, j + run) if run else _back_in_step(a, b, i, j, places)
        yield bool(run), i, next_i, j, next_j
        i, j = next_i, next_j


def _back_in_step(
    a: list[str], b: list[str], i: int, j: int, places: dict[tuple[str, ...], list[int]]
) -> tuple[int, int]:
    """The nearest place where the texts agree again. The search costs no more than the distance that it skips."""
    past_i, past_j = _past_whitespace(a, i), _past_whitespace(b, j)
    if (past_i, past_j) != (i, j) and a[past_i : past_i + 1] == b[past_j : past_j + 1]:
        return past_i, past_j
    best, at = (len(a), len(b)), i
    while at <= len(a) and at + j < sum(best):
        found = places.get(tuple(a[at : at + _ANCHOR]), [])
        nearest = bisect_left(found, j)
        if nearest < len(found) and at + found[nearest] < sum(best):
            best = at, found[nearest]
        at += 1
    return best


def _past_whitespace(units: list[str], at: int) -> int:
    return at + 1 if at < len(units) and units[at].isspace() else at


class JsonText:
    """Where each value stands in valid JSON text."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.values: dict[JsonPath, tuple[int, int]] = {}
        self.keys: dict[JsonPath, tuple[int, int]] = {}
        self._characters: dict[tuple[int, int], list[int]] = {}
        path: list[str | int | None] = []  # None while a key is due
        opened: list[int] = []
        for token in _JSON_TOKEN.finditer(text):
            symbol = token[0][0]
            if symbol in "[{":
                opened.append(token.start())
                path.append(0 if symbol == "[" else None)
            elif symbol == ",":
                path[-1] = path[-1] + 1 if isinstance(path[-1], int) else None
            elif symbol in "]}":
                path.pop()
                self.values[_known(path)] = opened.pop(), token.end()
            elif path and path[-1] is None:
                path[-1] = json.loads(token[0])
                self.keys[_known(path)] = token.span()
            elif symbol != ":":
                self.values[_known(path)] = token.span()

    def character(self, string: tuple[int, int], index: int) -> int:
        """Where the `index`th character of the string at that span is written. One past the last is its quote."""
        if string not in self._characters:
            found: list[int] = []
            at = string[0] + 1
            for escape in _JSON_ESCAPE.finditer(self.text, at, string[1] - 1):
                found += range(at, escape.start() + 1)
                at = escape.end()
            self._characters[string] = [*found, *range(at, string[1])]
        return self._characters[string][index]


def _known(path: list[str | int | None]) -> JsonPath:
    return tuple(part for part in path if part is not None)
