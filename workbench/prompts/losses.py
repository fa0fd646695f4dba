"""What an engine's prompt drops or changes, found by experiment.

Two prompts may differ in a hundred harmless ways, so their texts accuse nobody. A part of the request is *dropped* if
the official prompt changes with it and the engine's does not. It is *changed* if the stretch of the engine's prompt
that moves with it says something else than the official one.
"""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import TypeVar

from workbench.prompts.check import PromptFinding, Span
from workbench.prompts.experiments import OutOfExperiments, Render, Renderer, other_value
from workbench.prompts.parts import REMOVED, Part, Parts, Place, path_of, shape_of
from workbench.prompts.spellings import says_the_same
from workbench.text import shortened, where_they_differ
from workbench.wire.chat import json_text
from workbench.wire.request import Request

T = TypeVar("T")
_MOST_MARKED = 100
_TEMPLATES_SOURCE = re.compile(r" in source: .*? Error: ")  # which llama.cpp quotes, and a page must not
_ENOUGH_ALIKE = 3  # after so many sound parts of one shape and value, the others are taken to be sound


class Inquiry:
    """The experiments on one engine. `source` names the official prompt, as in "the template writes"."""

    def __init__(
        self, request: Request, engine: Render, official: Render, source: str, only: list[Part] | None = None
    ) -> None:
        self._parts, self._source = Parts(request), source
        self._all = list(self._parts) if only is None else only
        self._engine, self._official = Renderer(engine, self._parts), Renderer(official, self._parts)
        self._found: dict[Place, PromptFinding] = {}
        self.is_complete = True

    @property
    def texts(self) -> tuple[str, str]:
        """The engine's prompt and the official one, which the spans point into."""
        return self._engine.text, self._official.text

    def findings(self) -> list[PromptFinding]:
        if not all(self.texts):
            self.is_complete = False
            return []
        dropped: list[Part] = []
        try:
            for alike in _grouped(self._all, lambda part: shape_of(part.place)):
                dropped += self._examine(alike)
        except OutOfExperiments:
            self.is_complete = False
        try:
            self._report_dropped(dropped)
        except OutOfExperiments:
            self.is_complete = False
        order: dict[Place, int] = {}
        for part in self._all:
            for depth in range(len(part.place) + 1):
                order.setdefault(part.place[:depth], len(order))
        return [self._found[place] for place in sorted(self._found, key=order.__getitem__)]

    def _examine(self, alike: list[Part]) -> list[Part]:
        """The parts of one shape that the engine drops. Those that it changes become findings."""
        suspects = [part for part in alike if self._is_rarer(part)]
        if alike[0].kind == "schema" and all(part.is_free for part in alike):
            # A short value can be as common as before by chance. One experiment on the whole shape covers that.
            if self._engine.ignores({part.place: other_value(part) for part in alike}):
                return alike
        elif suspects and self._engine.ignores({part.place: other_value(part) for part in suspects}):
            return suspects
        dropped = []
        for equal in _grouped(suspects, lambda part: repr(part.value)):
            sound = 0
            for part in equal:
                if self._is_dropped(part):
                    dropped.append(part)
                elif not self._report_if_changed(part):
                    sound += 1
                if sound == _ENOUGH_ALIKE:
                    break
        return dropped

    def _is_rarer(self, part: Part) -> bool:
        """Whether the engine's prompt holds the part less often. If not, it is there, perhaps through another field."""
        is_key_rarer = part.kind in ("schema", "argument") and self._shortfall(part.key) > 0
        return is_key_rarer or self._shortfall(part.value) > 0

    def _shortfall(self, value: object) -> int:
        spellings = {json_text(value).strip('"'), str(value)}
        if isinstance(value, str):
            spellings |= {value.strip(), json.dumps(value)[1:-1]}
        return max(self._official.count(text) - self._engine.count(text) for text in map(str.casefold, spellings))

    def _is_dropped(self, part: Part) -> bool:
        if self._engine.ignores({part.place: other_value(part)}):
            return True
        # Some engines leave out only a zero, as if it had not been given.
        return part.is_free and part.value == 0 and self._engine.ignores({part.place: REMOVED})

    def _report_if_changed(self, part: Part) -> bool:
        spans = self._engine.spans_of(part) if part.is_free else []
        official_spans = self._official.spans_of(part) if spans else []
        if not official_spans:
            return False
        written, wanted = self._engine.text[slice(*spans[0])], self._official.text[slice(*official_spans[0])]
        if says_the_same(written, wanted, part):
            return False
        shown, official = map(json_text, where_they_differ(written, wanted, 100))
        message = f"The prompt has {shown} where {self._source} {official}."
        finding = PromptFinding("prompt-changed", path_of(part.place), message, tuple(official_spans), tuple(spans))
        self._found[part.place] = finding
        return True

    def _report_dropped(self, dropped: list[Part]) -> None:
        wholes = self._dropped_whole(dropped)
        claims = Counter(repr(part.value) for part in dropped if not part.is_free)
        for part in self._written_by_template(dropped):
            outer = (part.place[:end] for end in range(len(part.place)))
            place = next((each for each in outer if each in wholes), part.place)
            # An engine that always writes `"type": "object"` ignores the request's, and yet the model sees it.
            if place == part.place and not part.is_free and self._shortfall(part.value) < claims[repr(part.value)]:
                continue
            if place in self._found:
                continue
            what = shortened(json_text(self._parts.at(place)), 100)
            if isinstance(place[-1], str):
                what = f"{place[-1]}: {what}"
            message = f"The model never sees {what}, which {self._source}."
            self._found[place] = PromptFinding("prompt-dropped", path_of(place), message, self._marks(part, place))

    def _written_by_template(self, parts: list[Part]) -> Iterator[Part]:
        """A few experiments settle it for any number of parts, as each gets a value of its own to be found by."""
        for alike in _grouped(parts, lambda part: (shape_of(part.place), part.is_free or repr(part.value))):
            if not alike[0].is_free:
                if self._official.span_lost_with(alike[0].place):
                    yield from alike
                continue
            values = {part.place: other_value(part, number) for number, part in enumerate(alike)}
            text = self._official.with_changes(values) or ""
            yield from (part for part in alike if str(values[part.place]) in text)

    def _marks(self, part: Part, place: Place) -> tuple[Span, ...]:
        """Where the official prompt has what was dropped. Each takes an experiment, so only the first are marked."""
        if len(self._found) >= _MOST_MARKED:
            return ()
        if part.kind in ("text", "result") and place == part.place:
            return tuple(self._official.spans_of(part))
        span = self._official.span_lost_with(place)
        return (span,) if span else ()

    def _dropped_whole(self, dropped: list[Part]) -> set[Place]:
        """The objects and lists of which no trace is left, such as `$defs`. Each makes one finding, not many."""
        kept = set(self._all) - set(dropped)
        holding = {part.place[:end] for part in kept for end in range(len(part.place))}
        candidates = {part.place[:end] for part in dropped for end in range(1, len(part.place))} - holding
        wholes: set[Place] = set()
        with suppress(OutOfExperiments):
            for alike in _grouped(sorted(candidates, key=lambda place: (len(place), path_of(place))), shape_of):
                outermost = [place for place in alike if not any(place[:end] in wholes for end in range(len(place)))]
                if outermost and self._engine.ignores(dict.fromkeys(outermost, REMOVED)):
                    wholes.update(outermost)
        return wholes


def _grouped(items: Iterable[T], key: Callable[[T], object]) -> list[list[T]]:
    groups: dict[object, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


def refusal(request: Request, engine: Render, words: str) -> PromptFinding:
    """Points at the smallest part without which the engine takes the request, where there is one."""
    parts = Parts(request)
    renderer, places = Renderer(engine, parts), [part.place for part in parts]
    place: Place = ()
    with suppress(OutOfExperiments):
        # A field beside the tools and the messages is the likelier cause, so those come first.
        inner: Sequence[Place] = [(name,) for name in request.beyond_tools if name not in ("messages", "input")]
        # Then whole tools and messages, and then their fields, as a history with a gap may be refused too.
        inner = [*inner, *dict.fromkeys(each[:depth] for depth in (2, 3) for each in places)]
        while cause := next((each for each in inner if renderer.with_changes({each: REMOVED})), None):
            place, depth = cause, len(cause)
            inner = list(dict.fromkeys(each[: depth + 1] for each in places if each[:depth] == place != each))
    message = _TEMPLATES_SOURCE.sub(": ", " ".join(words.split())).rstrip(".") + "."
    if place:
        message += " It takes the request without this part."
    return PromptFinding("prompt-refused", path_of(place), message)
