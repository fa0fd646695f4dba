"""The cursor that the reader moves through raw output. It never goes back, and gives a role to all that it passes.

The reader is a coroutine that needs no event loop. It is suspended wherever the text so far does not settle its next
step, so its result is the same however the text is cut into pieces.
"""

import types
from collections.abc import Coroutine, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from re import Match
from typing import Any, TypeVar

from .draft import Draft
from .patterns import SLOTS, Steps, Stops, past_blank, reach
from .reading import Parse, Path, Reading, Role, Span

Result = TypeVar("Result")
# These two bound the text that a cursor holds, which keeps the time linear. A trial may look further.
_PIECE = 512
_LOOKAHEAD = 1024


class Cut(Exception):
    """The output ends inside a call."""


class OffFormat(Exception):
    """The text cannot be part of the call being read. Takes a description, and an offset if not the cursor's."""


class Convinced(Exception):
    """A trial has read a call's name and its first key."""


@types.coroutine
def _suspend() -> Generator[None, None, None]:
    yield


def completed(reader: Coroutine[Any, Any, Result]) -> Result:
    """The result of reading a source that has ended."""
    try:
        reader.send(None)
    except StopIteration as end:
        result: Result = end.value
        return result
    raise AssertionError("the source has not ended")


class Source:
    """Text in short pieces, which a cursor and its trials share."""

    def __init__(self, text: str = "", start: int = 0, has_ended: bool = True) -> None:
        self.pieces: list[str] = []
        self.has_ended = has_ended
        self._text, self._at = text, start

    def add(self, text: str) -> None:
        """Only while the reader is suspended, and so has taken all that came before."""
        self._text, self._at = text, 0

    def rest(self) -> str:
        return self._text[self._at :]

    async def pull(self) -> bool:
        """Add a piece, or say that there is none."""
        while self._at >= len(self._text):
            if self.has_ended:
                return False
            await _suspend()
        self.pieces.append(self._text[self._at : self._at + _PIECE])
        self._at += _PIECE
        return True


@dataclass(slots=True)
class Mark:
    """A span while it is being read. It starts where the one before it ends."""

    end: int
    role: Role
    call: int | None
    path: Path
    text: str | None  # where that is not the raw text


class Cursor:
    """For a judge it notes every flaw. For a client it is `forgiving`, and passes those that leave one meaning."""

    def __init__(
        self,
        source: Source,
        markers: Sequence[str] = (),
        schemas: Mapping[str, object] | None = None,
        forgiving: bool = False,
    ) -> None:
        """`schemas` are the parameters of each tool on offer, or None if those are not known."""
        self.source, self.markers, self.schemas, self.forgiving = source, markers, schemas, forgiving
        self.at = self._start = self._marked = self._next_piece = 0
        self.ahead = ""  # what has been taken from the source and not yet passed
        self.passed: list[str] = []
        self.stop: Match[str] | None = None  # at which the last run ended
        self.marks: list[Mark] = []
        self.draft = Draft()
        self.unfinished = self.unclosed = self.ambiguous = self.is_easily_convinced = False
        self.problem: tuple[int, str] | None = None

    def offers(self, name: str) -> bool:
        return self.schemas is None or name in self.schemas

    def holds_marker(self, text: str) -> bool:
        return any(marker in text for marker in self.markers)

    # Flaws

    def note(self, problem: str, at: int | None = None, ambiguous: bool = False) -> None:
        """A flaw that puts the meaning in question, so that no client may get the call that has it."""
        at = self.at if at is None else at
        if self.problem is None or at < self.problem[0]:
            self.problem, self.ambiguous = (at, problem), ambiguous
        self.draft.hold()
        if self.forgiving and self.draft.call is not None:
            raise OffFormat(problem, at)

    def remark(self, problem: str, at: int | None = None, ambiguous: bool = False) -> None:
        """A flaw that only a judge cares about. An `ambiguous` one need not be the model's fault."""
        if not self.forgiving:
            self.note(problem, at, ambiguous)

    # Looking ahead

    async def more(self) -> bool:
        """Extend `ahead`, unless the output has ended."""
        if self._next_piece == len(self.source.pieces) and not await self.source.pull():
            return False
        self.ahead += self.source.pieces[self._next_piece]
        self._next_piece += 1
        return True

    async def peek(self) -> str:
        """The next character, or nothing at the end."""
        return self.ahead[:1] if self.ahead or await self.more() else ""

    async def starts(self, literal: str, at: int = 0) -> bool:
        while len(self.ahead) < at + len(literal) and literal.startswith(self.ahead[at:]) and await self.more():
            pass
        return self.ahead.startswith(literal, at)

    async def past_blank(self, at: int = 0) -> int:
        """The place in `ahead` of the first character from `at` on that is no whitespace."""
        while (at := past_blank(self.ahead, at)) == len(self.ahead) < _LOOKAHEAD and await self.more():
            pass
        return min(at, _LOOKAHEAD - 1)

    async def is_over(self, at: int = 0) -> bool:
        """Whether only whitespace is left."""
        return await self.past_blank(at) == len(self.ahead) and not await self.more()

    async def reach(self, wanted: Steps, at: int = 0, whole: bool = False) -> int | None:
        """Where in `ahead` the steps end, if they come next. Unless `whole`, the output may end among them."""
        while True:
            text = self.ahead[:_LOOKAHEAD]
            end = reach(text, wanted, at)
            if end is None or end < len(text) or not wanted:
                return end
            whole_end = reach(text, wanted, at, whole=True)
            if len(text) == _LOOKAHEAD or (whole_end is not None and wanted[-1] not in SLOTS):
                return whole_end
            if not await self.more():
                return whole_end if whole else end

    async def sees(self, wanted: Steps, at: int = 0, whole: bool = False) -> bool:
        return await self.reach(wanted, at, whole) is not None

    def trial(self, is_easily_convinced: bool = False) -> "Cursor":
        """A cursor at the same place, whose reading is thrown away."""
        other = Cursor(self.source, self.markers, self.schemas, self.forgiving)
        other.catch_up(self, passed=())
        other._start = other._marked = self.at
        other.is_easily_convinced = is_easily_convinced
        return other

    def catch_up(self, other: "Cursor", passed: Iterable[str]) -> None:
        self.at, self.ahead, self._next_piece = other.at, other.ahead, other._next_piece
        self.passed += passed

    # Moving

    def advance(self, length: int) -> str:
        text, self.ahead = self.ahead[:length], self.ahead[length:]
        self.at += length
        self.passed.append(text)
        return text

    def since(self, count: int) -> str:
        """The text that has been passed since `passed` had that length."""
        return "".join(self.passed[count:])

    def unread(self) -> str:
        return "".join([self.ahead, *self.source.pieces[self._next_piece :], self.source.rest()])

    def mark(self, role: Role = "markup", path: Path = (), text: str | None = None, end: int | None = None) -> None:
        """Give `role` to all that has been passed and has none."""
        end = self.at if end is None else end
        if end > self._marked:
            self.marks.append(Mark(end, role, self.draft.call, path, text))
            self._marked = end

    def unmark(self, count: int) -> None:
        del self.marks[count:]
        self._marked = self.marks[-1].end if self.marks else self._start

    async def run(self, stops: Stops) -> str:
        """Pass the text that has arrived, up to a stop. It is empty only at a stop or at the end."""
        while self.ahead or await self.more():
            found = stops.early.search(self.ahead)
            if not found:
                return self.advance(len(self.ahead))
            if found.start() == 0 and found.lastgroup == "unfinished":
                if await self.more():
                    continue
                found = stops.whole.search(self.ahead)
                if not found:
                    # A stop of several tokens may be cut short. Its start is text until it holds a marker.
                    if self.holds_marker(self.ahead):
                        break
                    return self.advance(1)
            if found.start():
                return self.advance(found.start())
            self.stop = found
            return ""
        self.stop = None
        return ""

    async def until(self, stops: Stops) -> str:
        count = len(self.passed)
        while await self.run(stops):
            pass
        return self.since(count)

    async def blank(self) -> None:
        while (self.ahead or await self.more()) and (length := past_blank(self.ahead, 0)):
            self.advance(length)
        self.mark()

    async def skip(self, *literals: str) -> str:
        """Pass the first of `literals` that stands here, if any does."""
        for literal in literals:
            if self.ahead.startswith(literal) or await self.starts(literal):
                self.advance(len(literal))
                self.mark()
                return literal
        return ""

    async def expect(self, *literals: str) -> str:
        """Pass any whitespace and then one of `literals`."""
        await self.blank()
        if found := await self.skip(*literals):
            return found
        if any(literal.startswith(self.ahead) for literal in literals):
            raise Cut
        raise OffFormat(f"expected {' or '.join(literals)}")

    async def word(self, what: str, stops: Stops) -> str:
        """The caller marks it."""
        await self.blank()
        if word := await self.until(stops):
            return word
        raise OffFormat(f"expected {what}") if self.stop else Cut

    @contextmanager
    def aside(self) -> Iterator[Draft]:
        """What is read meanwhile is no part of the message."""
        draft, self.draft = self.draft, Draft()
        self.draft.call = draft.call
        try:
            yield self.draft
        finally:
            self.draft = draft

    @contextmanager
    def in_reasoning(self) -> Iterator[None]:
        """What is read meanwhile is left out of `passed`, for engines that take the reasoning off first."""
        passed, self.passed = self.passed, []
        try:
            yield
        finally:
            self.passed = passed

    # The result

    def spans(self) -> list[Span]:
        # A call's number is its place in the parse, so those that are left out come last.
        calls = self.draft.calls
        order = sorted(range(len(calls)), key=lambda number: calls[number] is None)
        places: dict[int | None, int] = {number: place for place, number in enumerate(order)}
        raw, start, spans = "".join(self.source.pieces), self._start, []
        for mark in self.marks:
            if mark.role == "markup":
                spans.append(Span(start, mark.end, "markup", "", places.get(mark.call)))
            else:
                text = raw[start : mark.end] if mark.text is None else mark.text
                spans.append(Span(start, mark.end, mark.role, text, places.get(mark.call), mark.path))
            start = mark.end
        return spans

    def parse(self) -> Parse:
        calls = tuple(call if self.forgiving else replace(call, id=None) for call in self.draft.calls if call)
        return Parse(self.draft.text("content") or None, self.draft.text("reasoning") or None, calls)

    def reading(self) -> Reading:
        ids = tuple(call.id for call in self.draft.calls if call)
        flaws = self.unfinished, self.problem, self.ambiguous, self.unclosed
        return Reading(tuple(self.spans()), self.parse(), *flaws, ids)
