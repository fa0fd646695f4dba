"""Whether an output is malformed, and where. The reader knows the format, and the fixture knows the rest."""

from typing import NamedTuple

from workbench.corpus.fixture import LONE_BYTES, MISTAKE, Fixture
from workbench.parser.mending import signs_of
from workbench.parser.reading import Reading, Span
from workbench.parser.turn import marked_openers


class Problem(NamedTuple):
    at: int
    words: str
    kind: str = ""  # of mistake, where that is plain


def problem_in(fixture: Fixture, reading: Reading) -> Problem | None:
    names = [span for span in reading.spans if span.role == "name"]
    if lone := fixture.tagged(LONE_BYTES):
        words = f"this is not UTF-8 (hex {lone[:20]}). If the file was saved in another encoding, save it as UTF-8"
        return Problem(fixture.raw.find("\ufffd"), words, "lone-byte")
    if not names and not fixture.truncated and (opener := call_opener(fixture, reading)):
        rest = fixture.raw[opener.end :]
        if not any(char.isalnum() for char in _without(rest, signs_of(fixture.model))):
            return Problem(opener.start, "this call is empty", "empty-envelope")
    if reading.problem:
        return Problem(*reading.problem)
    if reading.unclosed and not fixture.truncated:
        return Problem(len(fixture.raw), "the turn ends before the call is closed")
    offered = fixture.request.functions
    for number, call in enumerate(reading.parse.tool_calls):
        if offered and call.name not in offered:
            at = next(span.start for span in names if span.call == number)
            return Problem(at, "the request offers no tool of this name", "unknown-tool")
        declared = ((offered.get(call.name) or {}).get("parameters") or {}).get("properties") or ()
        for key in (span for span in reading.spans if span.role == "key" and span.call == number):
            if len(key.path) == 1 and key.path[0] not in declared and str(key.path[0]).strip("\"'") in declared:
                return Problem(key.start, "the format writes no quotes around a key", "quoted-key")
    if fixture.tagged(MISTAKE) == "text-after-call":  # which is sound in a paste, as some models are trained to do it
        return Problem(reading.spans[-1].start, "the template writes no text after a call")
    return None


def call_opener(fixture: Fixture, reading: Reading) -> Span | None:
    """Where the reader first saw a call begin, whatever came of it."""
    openers = [text.strip() for text in marked_openers(fixture.model.format)]
    for span in reading.spans:
        if span.call is not None or (span.role == "markup" and fixture.raw.startswith(tuple(openers), span.start)):
            return span
    return None


def _without(text: str, signs: list[str]) -> str:
    for sign in signs:
        text = text.replace(sign, "")
    return text
