"""Calls that went astray: text that reads as content or reasoning, though the model meant it as a call."""

import re
from itertools import islice

from workbench.formats.calls import looks_like_calls, openers, read_calls
from workbench.formats.cursor import Cursor, Cut, OffFormat
from workbench.formats.description import Format
from workbench.formats.patterns import NAME, markers_in
from workbench.formats.reading import Span
from workbench.formats.turn import marked_openers

_NAMED = r'"(?:name|tool_name|tool|function)"\s*:\s*"(?P<name>[^"\n]{1,200})"'
_ARGUMENTS = r'"(?:arguments|parameters|args|input)"\s*:'
_JSON_CALL = re.compile(rf'\{{\s*(?:"type"\s*:\s*"function"\s*,\s*)?{_NAMED}\s*,\s*{_ARGUMENTS}')
_JSON_CALL_NAME_LAST = re.compile(rf"\{{\s*{_ARGUMENTS}\s*\{{.{{0,2000}}?\}}\s*,\s*{_NAMED}\s*\}}", re.DOTALL)
# How other formats start a call. Prose may name a tool too, so the forms that have no tag must start a line.
_NAME = r"(?P<name>[\w.-]{1,200})"
_FOREIGN_CALLS = [
    re.compile(pattern, re.MULTILINE)
    for pattern in (
        rf"<(?:function|tool|invoke)[=:]{_NAME}>",
        rf"<[^<>\s]{{1,40}} name=[\"']{_NAME}[\"']\s*>",
        rf"<(?:tool_call|tool_name|name)>\s*{_NAME}\s*<",
        rf"(?:\bto=functions\.|\bcall:|\[TOOL_CALLS\]){_NAME}",
        rf"^[ \t]*(?:functions\.)?{_NAME}(?::\d+)?(?:\[ARGS\]| ?\{{\s*\")",
        rf"(?:\A\s*|^\[){_NAME}\(\w+=",
        rf"[{{,]\s*[\"']name[\"']\s*:\s*[\"']{_NAME}[\"']\s*,\s*[\"']arguments[\"']\s*:",
    )
]
_MAX_TRIALS = 20  # in one span, as each trial may read to the end of the output


def note_strays(cursor: Cursor, format: Format) -> None:
    has_calls = any(span.role == "name" for span in cursor.spans)
    for span in cursor.spans:
        if span.role == "content":
            _note_marker(cursor, span, format)
            _note_json_call(cursor, span, format)
            _note_bare_call(cursor, span, format)
            if not has_calls:
                _note_foreign_call(cursor, span)
        elif span.role == "reasoning" and not has_calls:
            # A model that goes on to make a call has only drafted it in its reasoning.
            _note_call_in_reasoning(cursor, span, format)


def note_unlearned_markers(cursor: Cursor, template: str) -> None:
    """A template may name markers that it never writes, such as those of the reasoning that it strips."""
    for span in cursor.spans:
        if span.role != "content":
            continue
        for marker in dict.fromkeys(markers_in(span.text)):
            if marker not in cursor.markers and marker in template:
                problem = f"the template names {marker}, and does not show what it means"
                cursor.doubt(problem, span.start + span.text.index(marker))
                return


def _note_marker(cursor: Cursor, span: Span, format: Format) -> None:
    found = re.search("|".join(map(re.escape, cursor.markers)) or "(?!)", span.text)
    if not found:
        return
    problem = f"{found[0]} stands in the content, where it has no meaning"
    call_patterns = [argument.pattern for argument in format.arguments]
    for calls in format.calls:
        call_patterns += calls.call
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
                name = found["name"]
                problem = f"this call to {name} is bare JSON, without the markers that the format puts on a call"
            else:
                continue
            cursor.note(problem, span.start + found.start())
            return


def _note_foreign_call(cursor: Cursor, span: Span) -> None:
    if cursor.problem:
        return  # that one says more
    for pattern in _FOREIGN_CALLS:
        for found in pattern.finditer(span.text):
            if found["name"] in cursor.schemas:
                cursor.note(f"this call to {found['name']} is not in the model's format", span.start + found.start())
                break


def _note_bare_call(cursor: Cursor, span: Span, format: Format) -> None:
    for calls in format.calls:
        if calls.bare and calls.open.strip() and calls.call[0].startswith(NAME):
            starts = re.finditer(re.escape(openers(calls)[0]) + r"\s*[\w.-]+\(", span.text)
            for found in islice(starts, _MAX_TRIALS):
                if looks_like_calls(cursor, span.start + found.start(), calls, format):
                    problem = "this list of calls follows text with no marker, so it may be text too"
                    cursor.doubt(problem, span.start + found.start())


def _note_call_in_reasoning(cursor: Cursor, span: Span, format: Format) -> None:
    for text, calls in marked_openers(format).items():
        for found in islice(re.finditer(re.escape(text.strip()), span.text), _MAX_TRIALS):
            trial = cursor.trial(span.start + found.start())
            try:
                read_calls(trial, calls, format)
            except (Cut, OffFormat):
                continue
            cursor.note("this call stands inside the reasoning, where it does not count", span.start + found.start())
