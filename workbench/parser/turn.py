"""Reading a turn: reasoning first, then text with calls in it."""

from collections.abc import Sequence
from functools import lru_cache

from .calls import closer, looks_like_calls, openers, read_calls
from .cursor import Cursor, Cut, OffFormat
from .description import Calls, Format
from .harmony import read_harmony
from .patterns import steps, stops
from .prose import Prose, attempt


def opens_reasoning(prompt: str, format: Format) -> bool:
    """Whether the model starts inside its reasoning after this generation prompt."""
    opening = (format.reasoning_open or "").strip()
    closed = any(prompt.rstrip().endswith(close.strip()) for close in format.reasoning_close)
    return bool(opening) and prompt.rstrip().endswith(opening) and not closed


def marked_openers(format: Format) -> dict[str, Calls]:
    """The texts that start calls wherever they stand, with and without the whitespace that the format puts first."""
    found: dict[str, Calls] = {}
    for calls in format.calls:
        if calls.bare:
            continue
        pattern = calls.open or calls.call[0]
        padding = pattern[: len(pattern) - len(pattern.lstrip())]
        for text in openers(calls):
            found |= {padding + text: calls, text: calls}
    return found


def call_signs(format: Format, markers: Sequence[str]) -> list[str]:
    """The steps of a call that hold a marker."""
    patterns = [argument.pattern for argument in format.arguments]
    for calls in format.calls:
        patterns += [*calls.call, calls.close]
    signs = {step for pattern in patterns for step in steps(pattern)}
    held = {marker for marker in markers if any(marker in pattern for pattern in patterns)}
    return sorted(held | {sign for sign in signs if any(marker in sign for marker in held)})


def has_headers(format: Format) -> bool:
    """Where each part of a turn has a header, the parts may come in any order."""
    return format.harmony or any(text.strip() for text in format.text_open)


@lru_cache(maxsize=1024)
def _spellings(*texts: str) -> tuple[str, ...]:
    """Each text with and without the whitespace at its edges, the longest first."""
    found: set[str] = set()
    for text in texts:
        found |= {text, text.lstrip(), text.rstrip(), text.strip()}
    return tuple(sorted(filter(None, found), key=lambda text: (-len(text), text)))


class TurnReader:
    def __init__(self, cursor: Cursor, format: Format, is_constrained: bool = False) -> None:
        """A grammar waits for the reasoning's closer, so nothing else ends the reasoning if it `is_constrained`."""
        self._cursor, self._format, self._openers = cursor, format, marked_openers(format)
        self._forgives_open_reasoning = cursor.forgiving and not is_constrained
        self._content = Prose(cursor, "content", format.padded)
        self._reasoning = Prose(cursor, "reasoning", format.padded)
        self._first_call_in_reasoning: int | None = None
        self._tried_until = 0  # no calls that start before this place end the output

    async def read(self, in_reasoning: bool) -> None:
        cursor, format = self._cursor, self._format
        if format.harmony:
            await read_harmony(cursor)
            return
        if not await self.read_reasoning(in_reasoning) and cursor.forgiving:
            await cursor.skip(*_spellings(*format.reasoning_close))  # of an empty thought that the prompt has closed
        while await cursor.peek():
            # Here no text has begun: the output starts, or a part of it has just ended.
            if has_headers(format) and await self.read_reasoning(is_open=False):
                continue
            if not await cursor.skip(*_spellings(*format.text_open)):
                if has_headers(format) and any(text.startswith(cursor.ahead) for text in format.text_open):
                    self._pass_cut_marker()
                    break
                if bare := await self._bare_calls():
                    await self._calls(bare)
                    await self._pass_semicolon()
                    continue
            await self._text()

    def _pass_cut_marker(self) -> None:
        self._cursor.advance(len(self._cursor.ahead))
        self._cursor.mark()

    async def _text(self) -> None:
        """Read text, and then the calls or the closer that end it."""
        cursor, format, marked = self._cursor, self._format, self._openers
        ends_any_part = format.reasoning_close if cursor.forgiving and has_headers(format) else ()
        closes = _spellings(*format.text_close, *ends_any_part)
        strays = call_signs(format, cursor.markers) if cursor.forgiving else ()

        async def is_stray() -> bool:
            if cursor.ahead.startswith((*marked, *closes)):
                return False
            cursor.note("this marker stands in the content, where it has no meaning")
            return True

        await self._content.read(stops(*marked, *closes, *strays), is_stray)
        cut_short = [text for text in marked if cursor.ahead and text.startswith(cursor.ahead)]
        ending = cursor.stop[0] if cursor.stop else max(cut_short, key=len, default=None)
        if ending is None:
            self._pass_cut_marker()
        elif ending in marked:
            await self._calls(marked[ending])
        else:
            await cursor.skip(ending)

    async def _pass_semicolon(self) -> None:
        """With one, models join calls of which their template writes only one at a time."""
        if self._cursor.forgiving and await self._cursor.sees((";", "{"), whole=True):
            await self._cursor.expect(";")

    async def _bare_calls(self) -> Calls | None:
        cursor = self._cursor
        for calls in self._format.calls:
            if calls.bare and not await cursor.is_over() and await looks_like_calls(cursor, calls, self._format):
                return calls
        return None

    async def _calls(self, calls: Calls) -> None:
        start, end = self._cursor.at, closer(calls)
        resume = [text for text in (*self._openers, end) if text.strip() == text and text]
        await attempt(self._cursor, read_calls(self._cursor, calls, self._format), self._content, resume, end)
        if self._cursor.at == start:
            await self._content.read(stops())

    async def read_reasoning(self, is_open: bool) -> bool:
        """Read reasoning if it is open or opens here, and say whether it did."""
        cursor, format = self._cursor, self._format
        if format.reasoning_open is None:
            return False
        start, written = await cursor.past_blank(), await self._opening(format.reasoning_open.lstrip())
        if not written and not is_open:
            return False
        with cursor.in_reasoning():
            if written:
                if is_open:
                    cursor.remark("the prompt has already opened the reasoning", cursor.at + start)
                cursor.advance(start + len(written))
                cursor.mark()
            closes = _spellings(*format.reasoning_close, *self._closers_without_their_start())
            await self._reasoning.read(stops(*closes, *self._openers), lambda: self._is_still_reasoning(closes))
            if not await cursor.skip(*closes) and not cursor.stop:
                self._pass_cut_marker()
                if self._first_call_in_reasoning is not None:
                    problem = "a call starts here, but the reasoning is never closed"
                    cursor.remark(problem, self._first_call_in_reasoning)
        self._first_call_in_reasoning = None
        return True

    async def _opening(self, opening: str) -> str:
        """As it is written after any whitespace. One that is cut short counts once it holds a marker."""
        cursor = self._cursor
        start = await cursor.past_blank()
        first, *label = steps(opening) or [""]  # a label, such as `thought`, is often left out
        is_labelled = cursor.forgiving and first in cursor.markers and not cursor.holds_marker("".join(label))
        for text in _spellings(opening, first if is_labelled else ""):
            if await cursor.starts(text, start):
                return text
        rest = cursor.ahead[start:]
        return rest if opening.startswith(rest) and cursor.holds_marker(rest) else ""

    def _closers_without_their_start(self) -> list[str]:
        """The header of the next part shows that the reasoning is over."""
        if not self._forgives_open_reasoning:
            return []
        rests = (close.partition(steps(close)[0])[2] for close in self._format.reasoning_close if steps(close))
        return [rest for rest in rests if rest.startswith(tuple(self._cursor.markers))]

    async def _is_still_reasoning(self, closes: tuple[str, ...]) -> bool:
        """A model may draft a call while it reasons. Calls that end the output are meant, and the closer is missing."""
        cursor = self._cursor
        if cursor.ahead.startswith(closes):
            return False
        if self._first_call_in_reasoning is None:
            self._first_call_in_reasoning = cursor.at + await cursor.past_blank()
        if not self._forgives_open_reasoning or cursor.at < self._tried_until:
            return True
        trial = cursor.trial()
        ends_in_calls = await self._are_calls_to_the_end(trial)
        self._tried_until, arguments = trial.at, trial.draft.text("arguments")
        return not ends_in_calls or any(close in arguments for close in closes)

    async def _are_calls_to_the_end(self, trial: Cursor) -> bool:
        try:
            while not await trial.is_over():
                await trial.blank()
                calls = [calls for text, calls in self._openers.items() if await trial.starts(text)]
                if not calls:
                    return False
                await read_calls(trial, calls[0], self._format)
        except Cut:
            return trial.draft.call is None and any(trial.draft.calls)  # only the end of their section is missing
        except OffFormat:
            return False
        return True
