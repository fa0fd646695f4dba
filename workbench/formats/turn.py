"""Reading a turn: reasoning first, then text with calls in it."""

from collections.abc import Iterable, Iterator

from workbench.formats.calls import closer, looks_like_calls, openers, read_calls
from workbench.formats.cursor import Cursor
from workbench.formats.reading import Span
from workbench.parser.description import Calls, Format


def opens_reasoning(prompt: str, format: Format) -> bool:
    """Whether the model starts inside its reasoning after this generation prompt."""
    opening = (format.reasoning_open or "").strip()
    closed = any(prompt.rstrip().endswith(close.strip()) for close in format.reasoning_close)
    return bool(opening) and prompt.rstrip().endswith(opening) and not closed


def read_turn(cursor: Cursor, format: Format, prompt: str) -> None:
    # Where each part of a turn has a header, the parts may come in any order.
    has_headers = any(text.strip() for text in format.text_open)
    _reasoning(cursor, format, opens_reasoning(prompt, format))
    while not cursor.done:
        # Here no text has begun: the output starts, or a part of it has just ended.
        if has_headers and _reasoning(cursor, format, is_open=False):
            continue
        if not cursor.skip_any(_spellings(format.text_open)):
            if has_headers and _is_cut_short(cursor, format.text_open):
                cursor.take(len(cursor.raw))
                break
            if bare := _bare_calls(cursor, format):
                _calls(cursor, bare, format)
                continue
        _text(cursor, format)
    if format.padded:
        cursor.spans = list(_unpadded(cursor.spans, len(cursor.raw)))


def _text(cursor: Cursor, format: Format) -> None:
    """Read text, and then the calls or the closer that end it."""
    marked, closes = marked_openers(format), _spellings(format.text_close)
    cursor.text("content", *marked, *closes)
    whole = [text for text in (*marked, *closes) if cursor.raw.startswith(text, cursor.at)]
    cut_short = [text for text in marked if not cursor.done and cursor.sees(text, cursor.at)]
    ending = max(whole or cut_short, key=len, default=None)
    if ending is None:
        cursor.take(len(cursor.raw))  # nothing, or a closer that is cut short
    elif ending in marked:
        _calls(cursor, marked[ending], format)
    else:
        cursor.skip(ending)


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


def _spellings(texts: Iterable[str]) -> list[str]:
    """Each text with and without the whitespace at its edges, the longest first."""
    found: set[str] = set()
    for text in texts:
        found |= {text, text.lstrip(), text.rstrip(), text.strip()}
    return sorted(filter(None, found), key=lambda text: (-len(text), text))


def _is_cut_short(cursor: Cursor, texts: Iterable[str]) -> bool:
    return any(len(cursor.raw) - cursor.at < len(text) and cursor.sees(text, cursor.at) for text in texts)


def _bare_calls(cursor: Cursor, format: Format) -> Calls | None:
    if cursor.past_blank(cursor.at) == len(cursor.raw):
        return None
    for calls in format.calls:
        if calls.bare and looks_like_calls(cursor, cursor.at, calls, format):
            return calls
    return None


def _calls(cursor: Cursor, calls: Calls, format: Format) -> None:
    start, end, is_sound = cursor.at, closer(calls), False
    resume = [text for text in (*marked_openers(format), end) if text.strip() == text and text]
    with cursor.calls(*resume):
        read_calls(cursor, calls, format)
        is_sound = True
    if end and not is_sound:
        cursor.skip(end)
    if cursor.at == start:
        cursor.take(len(cursor.raw))


def _reasoning(cursor: Cursor, format: Format, is_open: bool) -> bool:
    """Read reasoning if it is open or opens here, and say whether it did."""
    if format.reasoning_open is None:
        return False
    start = cursor.past_blank(cursor.at)
    opening = format.reasoning_open.lstrip()
    written = next((text for text in _spellings([opening]) if cursor.raw.startswith(text, start)), None)
    if written is None and cursor.sees(opening, start) and cursor.holds_marker(cursor.raw[start:]):
        written = cursor.raw[start:]
    if written:
        if is_open:
            cursor.note("the prompt has already opened the reasoning", start)
        cursor.take(start + len(written))
    elif not is_open:
        return False
    start, closes = cursor.at, _spellings(format.reasoning_close)
    cursor.text("reasoning", *closes)
    if not cursor.skip_any(closes):
        cursor.take(len(cursor.raw))
        for text in marked_openers(format):
            if (at := cursor.raw.find(text.strip(), start)) >= 0:
                cursor.note("a call starts here, but the reasoning is never closed", at)
    return True


def _unpadded(spans: list[Span], length: int) -> Iterator[Span]:
    """Only the outer edges of a field are padding: text on both sides of a call is joined as it is."""
    texts = [span for span in spans if span.role in ("reasoning", "content") and span.text.strip()]
    first = {span.role: span for span in reversed(texts)}
    last = {span.role: span for span in texts}
    for span in spans:
        if span.role not in ("reasoning", "content"):
            yield span
            continue
        text = span.text if span.text.strip() else ""
        if span is first.get(span.role):
            text = text.lstrip("\n")
        start = span.end - len(text)
        if span is last.get(span.role) and span.end < length:
            text = text.rstrip("\n" if span.role == "reasoning" else None)
        end = start + len(text)
        parts = Span(span.start, start, "markup"), Span(start, end, span.role, text), Span(end, span.end, "markup")
        yield from (part for part in parts if part.end > part.start)
