"""The cursor that the reader moves through raw output. It never goes back, and gives a role to all that it passes."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TypeVar

from workbench.formats.reading import Reading, Role, Span
from workbench.parser.patterns import past_blank
from workbench.trace import Call, Parse

Path = tuple[str | int, ...]
Option = TypeVar("Option")
Result = TypeVar("Result")


class Cut(Exception):
    """The output ends inside a call."""


class OffFormat(Exception):
    """The text cannot be part of the call being read. Takes a description, and an offset if not the cursor's."""


class Cursor:
    def __init__(self, raw: str, markers: tuple[str, ...] = (), schemas: dict[str, object] | None = None) -> None:
        self.raw, self.markers, self.schemas = raw, markers, schemas or {}
        self.at = 0
        self.spans: list[Span] = []
        self.unfinished = self.unclosed = False
        self.problem: tuple[int, str] | None = None
        self.ambiguous = False
        self._calls: list[Call | None] = []  # None until a call is read to its end
        self._call: int | None = None

    @property
    def done(self) -> bool:
        return self.at >= len(self.raw)

    def note(self, problem: str, at: int | None = None, ambiguous: bool = False) -> None:
        at = self.at if at is None else at
        if self.problem is None or at < self.problem[0]:
            self.problem, self.ambiguous = (at, problem), ambiguous

    def doubt(self, problem: str, at: int | None = None) -> None:
        """Note a place that may be read in two ways, which need not be the model's fault."""
        self.note(problem, at, ambiguous=True)

    def take(self, end: int, role: Role = "markup", path: Path = (), text: str | None = None) -> str:
        """Give `role` to everything up to `end`, and return what that stands for."""
        text = self.raw[self.at : end] if text is None else text
        if end > self.at:
            if role == "markup":
                self.spans.append(Span(self.at, end, role, call=self._call))
            else:
                self.spans.append(Span(self.at, end, role, text, self._call, path))
            self.at = end
        return text

    def past_blank(self, at: int) -> int:
        return past_blank(self.raw, at)

    def blank(self) -> None:
        self.take(self.past_blank(self.at))

    def sees(self, literal: str, at: int) -> bool:
        """Whether `literal` is at `at`, or as much of it as there is room for."""
        return literal.startswith(self.raw[at : at + len(literal)])

    def skip(self, literal: str) -> bool:
        found = self.raw.startswith(literal, self.at)
        if found:
            self.take(self.at + len(literal))
        return found

    def skip_any(self, literals: Iterable[str]) -> bool:
        """Pass the first of `literals` that stands here."""
        return any(self.skip(literal) for literal in literals)

    def expect(self, *literals: str) -> str:
        """Pass any whitespace and then one of `literals`."""
        self.blank()
        for literal in literals:
            if self.skip(literal):
                return literal
        if any(self.sees(literal, self.at) for literal in literals):
            raise Cut
        raise OffFormat(f"expected {' or '.join(literals)}")

    def word(self, what: str, role: Role, pattern: re.Pattern[str], path: Path = ()) -> str:
        self.blank()
        found = pattern.match(self.raw, self.at)
        if not found:
            raise Cut if self.done else OffFormat(f"expected {what}")
        return self.take(found.end(), role, path)

    def text(self, role: Role, *stops: str) -> None:
        """Read up to the first of `stops`, or else to the end."""
        found = re.compile("|".join(map(re.escape, stops))).search(self.raw, self.at)
        if stops and found:
            self.take(found.start(), role)
            return
        # A stop of several tokens may be cut short. Its start is text until it holds a marker.
        longest = 0
        for stop in stops:
            for size in range(longest + 1, len(stop)):
                if self.raw.endswith(stop[:size], self.at) and self.holds_marker(stop[:size]):
                    longest = size
        self.take(len(self.raw) - longest, role)

    def holds_marker(self, text: str) -> bool:
        return any(marker in text for marker in self.markers)

    def file_under(self, path: Path, since: int) -> None:
        """A key's path is known only once the key has been read."""
        self.spans[since:] = [replace(span, path=path) if span.role == "key" else span for span in self.spans[since:]]

    def trial(self, at: int) -> "Cursor":
        """A cursor on the same text, whose reading is thrown away."""
        other = Cursor(self.raw, self.markers, self.schemas)
        other.at = at
        return other

    def first_of(self, options: Sequence[Option], read: Callable[["Cursor", Option], Result]) -> Result:
        """Read by the first option that fits, or else fail by the one that gets furthest."""
        if len(options) == 1:
            return read(self, options[0])
        reached = []
        for option in options:
            trial = self.trial(self.at)
            try:
                read(trial, option)
            except Cut:
                reached.append(len(self.raw) + 1)
            except OffFormat:
                reached.append(trial.at)
            else:
                return read(self, option)
        return read(self, options[reached.index(max(reached))])

    def begin_call(self) -> None:
        self._call = len(self._calls)
        self._calls.append(None)

    def end_call(self, name: str, arguments: str, id: str | None = None) -> None:
        self._calls[-1], self._call = Call(name, arguments, id), None

    @contextmanager
    def calls(self, *resume: str) -> Iterator[None]:
        """Around the reading of calls. What is left of a broken one is markup, up to the first of `resume`."""
        before = len(self._calls)
        try:
            yield
        except Cut:
            self.unclosed = True
            self.unfinished = self._call is not None or len(self._calls) == before
            self.take(len(self.raw))
        except OffFormat as error:
            self.note(*error.args)
            self.text("markup", *resume)
        self._call = None

    def reading(self) -> Reading:
        # A call's number is its place in the parse, so those that are left out come last.
        order = sorted(range(len(self._calls)), key=lambda number: self._calls[number] is None)
        moved: dict[int | None, int] = {old: new for new, old in enumerate(order) if old != new}
        spans = tuple(replace(span, call=moved[span.call]) if span.call in moved else span for span in self.spans)
        content = "".join(span.text for span in spans if span.role == "content")
        reasoning = "".join(span.text for span in spans if span.role == "reasoning")
        calls = [call for call in self._calls if call]
        parse = Parse(content or None, reasoning or None, tuple(Call(call.name, call.arguments) for call in calls))
        ids = tuple(call.id for call in calls)
        return Reading(spans, parse, self.unfinished, self.problem, self.ambiguous, self.unclosed, ids)
