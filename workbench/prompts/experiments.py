"""Asking a maker of prompts what it does with a request in which some parts are changed."""

from collections import Counter
from collections.abc import Callable, Mapping
from functools import cache

from workbench.errors import InputError, Unsupported
from workbench.prompts.check import Span
from workbench.prompts.parts import REMOVED, Part, Parts, Place
from workbench.text import alike_at_first
from workbench.wire.request import Request

Render = Callable[[Request], str]
MOST_EXPERIMENTS = 400  # renderings by the engine, and as many by the template


class OutOfExperiments(Exception):
    pass


class Renderer:
    """One maker of prompts, asked what it does with a request in which some parts are changed."""

    def __init__(self, render: Render, parts: Parts) -> None:
        self._render, self._parts, self._left = render, parts, MOST_EXPERIMENTS
        self._last: tuple[Mapping[Place, object] | None, str | None] = (None, None)
        self.text = self.with_changes({}) or ""
        self.count = cache(self.text.casefold().count)

    def with_changes(self, changes: Mapping[Place, object]) -> str | None:
        """None if it refuses the changed request."""
        if changes != self._last[0]:
            if not self._left:
                raise OutOfExperiments
            self._left -= 1
            try:
                self._last = changes, self._render(self._parts.changed(changes))
            except (Unsupported, InputError):
                self._last = changes, None
        return self._last[1]

    def ignores(self, changes: Mapping[Place, object]) -> bool:
        return is_reordering(self.with_changes(changes) or "", self.text)

    def spans_of(self, part: Part) -> list[Span]:
        """Where it writes the part, which is the same text in each span. No spans where that cannot be told."""
        other = other_value(part)
        pieces = (self.with_changes({part.place: other}) or "").split(str(other))
        if not part.is_free or len(pieces) < 2:
            return []
        length = (len(self.text) - sum(map(len, pieces))) // (len(pieces) - 1)
        start = len(pieces[0])
        if length < 0 or not is_reordering(self.text[start : start + length].join(pieces), self.text):
            return []
        spans = []
        for piece in pieces[1:]:
            spans.append((start, start + length))
            start += length + len(piece)
        return spans

    def span_lost_with(self, place: Place) -> Span | None:
        """The stretch of the prompt that goes when the place is taken out of the request."""
        without = self.with_changes({place: REMOVED})
        if without is None or without == self.text:
            return None
        end = alike_at_first(self.text[::-1], without[::-1])
        start = alike_at_first(self.text[: len(self.text) - end], without[: len(without) - end])
        end = len(self.text) - end
        # Where its ends repeat their neighbours, the stretch can slide. Let it start where a reader would.
        for slide in range(min(alike_at_first(self.text[start:end], self.text[end:]), 20) + 1):
            if self.text.startswith(("<", ", ", f'"{place[-1]}"', str(place[-1])), start + slide):
                return start + slide, end + slide
        return start, end


def is_reordering(one: str, other: str) -> bool:
    """Whether they are equal but for order. Ollama writes some keys in another order each time that it is asked."""
    return one == other or (len(one) == len(other) and Counter(one) == Counter(other))


def other_value(part: Part, number: int = 0) -> object:
    """What an experiment puts in the part's place. No number's value is a part of another's."""
    if not part.is_free:
        return REMOVED
    if isinstance(part.value, str):
        return f"Zq{number:06}X"  # nine letters and digits, as Mistral's ids must be
    return 707_071 + number  # below a million, where Go would write an exponent
