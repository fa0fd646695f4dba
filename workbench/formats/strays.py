"""Calls that went astray: text that reads as content or reasoning, though the model meant it as a call."""

import re

from workbench.formats.calls import looks_like_calls, openers, read_calls
from workbench.formats.cursor import Cursor, Cut, OffFormat
from workbench.formats.description import Format
from workbench.formats.patterns import NAME
from workbench.formats.reading import Span
from workbench.formats.turn import marked_openers

_NAMED = r'"(?:name|tool_name|tool|function)"\s*:\s*"(?P<name>[^"\n]{1,200})"'
_ARGUMENTS = r'"(?:arguments|parameters|args|input)"\s*:'
_JSON_CALL = re.compile(rf'\{{\s*(?:"type"\s*:\s*"function"\s*,\s*)?{_NAMED}\s*,\s*{_ARGUMENTS}')
_JSON_CALL_NAME_LAST = re.compile(rf"\{{\s*{_ARGUMENTS}\s*\{{.{{0,2000}}?\}}\s*,\s*{_NAMED}\s*\}}", re.DOTALL)
_MAX_TRIALS = 20  # in one span, as each trial may read to the end of the output


def note_strays(cursor: Cursor, format: Format) -> None:
    has_calls = any(span.role == "name" for span in cursor.spans)
    for span in cursor.spans:
        if span.role == "content":
            _note_marker(cursor, span, format)
            _note_json_call(cursor, span, format)
            _note_bare_call(cursor, span, format)
        elif span.role == "reasoning" and not has_calls:
            # A model that goes on to make a call has only drafted it in its reasoning.
            _note_call_in_reasoning(cursor, span, format)


def _note_marker(cursor: Cursor, span: Span, format: Format) -> None:
    found = re.search("|".join(map(re.escape, cursor.markers)) or "(?!)", span.text)
    if not found:
        return
    problem = f"{found[0]} stands in the content, where it has no meaning"
    call_patterns = [argument.pattern for argument in format.arguments]
    call_patterns += [pattern for calls in format.calls for pattern in calls.call]
    missing = next(iter(marked_openers(format)), "").strip()
    if missing and missing not in cursor.raw[: span.end] and any(found[0] in pattern for pattern in call_patterns):
        problem = f"{found[0]} stands in the content, as the {missing} that opens a call is missing"
    cursor.note(problem, span.start + found.start())


def _note_json_call(cursor: Cursor, span: Span, format: Format) -> None:
    is_own_way = any(calls.bare for calls in format.calls)
    for pattern in (_JSON_CALL, _JSON_CALL_NAME_LAST):
        for found in pattern.finditer(span.text):
            if is_own_way:
                problem = "this looks like a call, but a call without a marker must come first"
            elif found["name"] in cursor.schemas or not cursor.schemas:
                problem = (
                    f"this call to {found['name']} is bare JSON, without the markers that the format puts on a call"
                )
            else:
                continue
            cursor.note(problem, span.start + found.start())
            return


def _note_bare_call(cursor: Cursor, span: Span, format: Format) -> None:
    for calls in format.calls:
        if calls.bare and calls.open.strip() and calls.call[0].startswith(NAME):
            starts = re.finditer(re.escape(openers(calls)[0]) + r"\s*[\w.-]+\(", span.text)
            for _, found in zip(range(_MAX_TRIALS), starts, strict=False):
                if looks_like_calls(cursor, span.start + found.start(), calls, format):
                    problem = "this list of calls follows text with no marker, so it may be text too"
                    cursor.doubt(problem, span.start + found.start())


def _note_call_in_reasoning(cursor: Cursor, span: Span, format: Format) -> None:
    for text, calls in marked_openers(format).items():
        for _, found in zip(range(_MAX_TRIALS), re.finditer(re.escape(text.strip()), span.text), strict=False):
            trial = cursor.trial(span.start + found.start())
            try:
                read_calls(trial, calls, format)
            except (Cut, OffFormat):
                continue
            cursor.note("this call stands inside the reasoning, where it does not count", span.start + found.start())
