"""Text around the traffic. It is read if it is an error or a call, and all else is reported as unread."""

import re
from dataclasses import replace

from workbench.diagnosis.capture import Capture, Remark
from workbench.diagnosis.reading.errors import ErrorText
from workbench.diagnosis.reading.wordings import implied_status
from workbench.formats.finder import FoundCall, find_call, find_calls, is_distinct, marker_owners

_MOST_KEPT = 20  # around one response
# Lines that hold nothing to diagnose.
_ROUTINE = re.compile(
    r"""(?:(?:
        .{0,80}\b(?:INFO|DEBUG|TRACE)\b.*+  # of a log
        | (?:\#|```).*+ | .*: | [^\w\n]*+  # a heading, a code fence, a label or a rule
        | [\w-]++:[ ]\S++ | [*<>{}][ ].*+  # a header, and the rest of `curl -v`
        | [ ]*+(?:%[ ]Total|Dload).*+ | [\d\ :.kM-]++  # curl's progress meter
        | (?:[ ]\w++=\S++)++  # the last fields of a printed object
    )[ \t]*+(?:\n|\Z))*+""",
    re.VERBOSE,
)
_WARNING = re.compile(r"\bWARN(?:ING)?\b")


def without_unread(capture: Capture) -> tuple[Capture, list[Remark]]:
    """The capture with only the remarks that a rule can use, and the others that may matter."""
    kept: list[Remark] = []
    unread: list[Remark] = []
    for remark in capture.remarks:
        if len(kept) < _MOST_KEPT and _is_read(ErrorText(remark.text), capture):
            kept.append(remark)
        elif not _ROUTINE.fullmatch(remark.text):
            unread.append(remark)
    return replace(capture, remarks=tuple(kept)) if capture.remarks else capture, unread


def _is_read(text: ErrorText, capture: Capture) -> bool:
    if text.has_error_line or (capture.status or 200) >= 300:
        return True
    # Beside a response, a sentence that no program printed is the user's own guess.
    if capture.protocol and not _WARNING.search(text.text):
        return False
    if any(wording.only in ("", "client") for wording, _ in text.matches()):
        return True
    if capture.protocol:
        return False
    return bool(text.status or implied_status(text.all_words) or shown_call(text.text) or _has_markers(text.text))


def _has_markers(text: str) -> bool:
    return any(marker in text and is_distinct(marker) for model in marker_owners(text) for marker in model.markers)


def shown_call(text: str) -> FoundCall | None:
    """A call as a chat window or a log showed it. Code marks and words around it are the paste's, not the model's."""
    text = text.replace("`", " ")
    for call in find_calls(text, None, None):
        if call.form == "stripped" or (call.form == "marked" and is_distinct(text[call.start : call.end])):
            return call
    return find_call(text, None, None)
