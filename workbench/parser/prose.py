"""Reading content and reasoning, and giving the text of a broken call back as content."""

from collections.abc import Awaitable, Callable, Coroutine, Iterable
from contextlib import suppress
from typing import Any, Literal

from .calls import end_call
from .cursor import Cursor, Cut, Mark, OffFormat
from .draft import Delta
from .patterns import Stops, stops


class Prose:
    """One field of a message. If it is `padded`, only its outer edges are: text around a call is joined as it is."""

    def __init__(self, cursor: Cursor, role: Literal["reasoning", "content"], padded: bool = False) -> None:
        self._cursor, self._role, self._padded = cursor, role, padded
        self._has_begun = False
        self._blank: list[str] = []  # sent only if more text follows
        self._padding: list[Mark] = []  # the mark of that

    def send(self, text: str) -> None:
        if self._padded:
            body = text.rstrip()
            if not body:
                self._blank.append(text)
                return
            text, self._blank = "".join(self._blank) + body, [text[len(body) :]]
            text, self._has_begun = text if self._has_begun else text.lstrip("\n"), True
        self._cursor.draft.deltas.append(Delta(self._role, text))

    async def read(self, ends: Stops, goes_on: Callable[[], Awaitable[bool]] | None = None) -> None:
        """Read up to a stop, but for those at which the text `goes_on`."""
        cursor, is_first, blanks, passed = self._cursor, not self._has_begun, len(self._blank), len(self._cursor.passed)
        while (text := await cursor.run(ends)) or (cursor.stop and goes_on and await goes_on()):
            self.send(text or cursor.advance(1))
        if not self._padded:
            cursor.mark(self._role)
        elif (text := cursor.since(passed)).strip():
            self._mark_padded(text.lstrip("\n") if is_first else text)
        else:
            del self._blank[blanks:]
            cursor.mark()

    def _mark_padded(self, text: str) -> None:
        cursor, blank = self._cursor, "".join(self._blank)
        for mark in self._padding:
            mark.role = self._role
        kept = blank.rstrip("\n" if self._role == "reasoning" else None) if cursor.ahead else blank
        cursor.draft.deltas.append(Delta(self._role, kept))
        self._blank = [blank[len(kept) :]]
        cursor.mark(end=cursor.at - len(text))
        cursor.mark(self._role, end=cursor.at - len(self._blank[0]))
        marks = len(cursor.marks)
        cursor.mark()
        self._padding = cursor.marks[marks:]


async def attempt(
    cursor: Cursor, reader: Coroutine[Any, Any, None], content: Prose, resume: Iterable[str], end: str = ""
) -> None:
    """Read calls. What is left of a broken one is markup, up to the first of `resume` and through `end`."""
    draft, before, start, passed = cursor.draft, len(cursor.draft.calls), cursor.at, len(cursor.passed)
    try:
        await reader
        return
    except Cut:
        if cursor.forgiving and draft.name and draft.is_complete:
            with suppress(OffFormat):
                end_call(cursor)
        is_broken = draft.call is not None or len(draft.calls) == before
        cursor.unfinished, cursor.unclosed = is_broken, is_broken or not cursor.forgiving
        resume = ()
    except OffFormat as error:
        with suppress(OffFormat):
            cursor.note(*error.args)
        is_broken = True
        if cursor.forgiving and (draft.arguments or (draft.name and cursor.offers(draft.name))):
            resume = ()  # a call in one of its values must not run, and neither must a later one before it
    await cursor.until(stops(*resume))
    cursor.advance(0 if cursor.stop else len(cursor.ahead))
    cursor.mark()
    draft.drop_call()
    await cursor.skip(end)
    if is_broken and cursor.forgiving:
        whole = [number for number in range(before, len(draft.calls)) if draft.calls[number]]
        done = next(mark.end for mark in reversed(cursor.marks) if mark.call == whole[-1]) if whole else start
        draft.hold()
        content.send(cursor.since(passed)[done - start :])
