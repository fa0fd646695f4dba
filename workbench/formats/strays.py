"""Calls that went astray: text that reads as content or reasoning, though the model meant it as a call."""

import re
from collections.abc import Sequence

from workbench.formats.finder import find_call, find_calls
from workbench.formats.models import Model
from workbench.parser.cursor import Cursor
from workbench.parser.description import Format
from workbench.parser.patterns import markers_in
from workbench.parser.reading import Span
from workbench.parser.turn import call_signs, marked_openers


def note_strays(cursor: Cursor, raw: str, spans: Sequence[Span], model: Model) -> None:
    has_calls = any(span.role == "name" for span in spans)
    for span in spans:
        if span.role == "content":
            _note_marker(cursor, raw, span, model.format)
            _note_call_in_content(cursor, span, model, has_calls)
        elif span.role == "reasoning" and not has_calls:
            # A model that goes on to make a call has only drafted it in its reasoning.
            _note_call_in_reasoning(cursor, span, model)
    if model.basis == "learned" and model.template:
        _note_unlearned_markers(cursor, spans, model.template.text)


def _note_unlearned_markers(cursor: Cursor, spans: Sequence[Span], template: str) -> None:
    """A template may name markers that it never writes, such as those of the reasoning that it strips."""
    for span in spans:
        if span.role != "content":
            continue
        for marker in dict.fromkeys(markers_in(span.text)):
            if marker not in cursor.markers and marker in template:
                problem = f"the template names {marker}, and does not show what it means"
                cursor.note(problem, span.start + span.text.index(marker), ambiguous=True)
                return


def _note_marker(cursor: Cursor, raw: str, span: Span, format: Format) -> None:
    found = re.search("|".join(map(re.escape, cursor.markers)) or "(?!)", span.text)
    if not found:
        return
    problem = f"{found[0]} stands in the content, where it has no meaning"
    missing = next(iter(marked_openers(format)), "").strip()
    if missing and missing not in raw[: span.end] and call_signs(format, [found[0]]):
        problem = f"{found[0]} stands in the content, as the {missing} that opens a call is missing"
    cursor.note(problem, span.start + found.start())


def _note_call_in_content(cursor: Cursor, span: Span, model: Model, has_calls: bool) -> None:
    if cursor.problem and cursor.problem[0] < span.end:
        return  # that one says more
    call = find_call(span.text, cursor.schemas or None, model)
    if not call:
        return
    at = span.start + call.start
    is_json = span.text[call.start] == "{"
    if model in call.models and is_json:
        cursor.note("this looks like a call, but a call without a marker must come first", at)
    elif model in call.models:
        cursor.note("this list of calls follows text with no marker, so it may be text too", at, ambiguous=True)
    elif is_json:
        problem = f"this call to {call.name} is bare JSON, without the markers that the format puts on a call"
        cursor.note(problem, at, ambiguous=not call.is_made)
    elif not has_calls:
        cursor.note(f"this call to {call.name} is not in the model's format", at, ambiguous=not call.is_made)


def _note_call_in_reasoning(cursor: Cursor, span: Span, model: Model) -> None:
    if not cursor.holds_marker(span.text):
        return
    for call in find_calls(span.text, cursor.schemas or None, model):
        if call.form == "marked" and model in call.models and not call.problem:
            cursor.note("this call stands inside the reasoning, where it does not count", span.start + call.start)
