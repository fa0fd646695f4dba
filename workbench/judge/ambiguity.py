"""Outputs whose format cannot say what they mean, so that no parser can be sure to get them right."""

from workbench.judge.compare import compare
from workbench.judge.truth import Truth


def ambiguity(truth: Truth) -> str | None:
    """A sentence on why the expected parse is only one reading of the output, if it is."""
    expected = truth.fixture.expected
    if expected is None:
        return None
    if note := _closing_marker_in_a_value(truth):
        return note
    if truth.reading.problem and truth.reading.ambiguous:
        return f"The format cannot say what this text means: {truth.reading.problem[1]}."
    if truth.reading.problem:
        return f"The output is off format, and the expected parse is one way to recover: {truth.reading.problem[1]}."
    if truth.fixture.model.has_format and compare(expected, truth.reading.parse, "")[0] == "fail":
        return "The format cannot say what this text means: by its rules, the text reads otherwise than expected."
    return None


def _closing_marker_in_a_value(truth: Truth) -> str | None:
    values = dict.fromkeys((span.call, span.path) for span in truth.reading.spans if span.role == "value")
    for call, path in values:
        start, end = truth.literal(call or 0, path)
        held = [marker for marker in truth.fixture.markers if marker in truth.raw[start:end]]
        if not held:
            continue
        closing = _closing_markup(truth, call or 0)
        for marker in held:
            if marker not in closing:
                continue
            if truth.raw.startswith(('"', "'"), end):
                return f"A value holds {marker}, which also closes a call. Only its quotes say that it is data."
            return f"The format cannot say what this text means: a value holds {marker}, which also closes a call."
    return None


def _closing_markup(truth: Truth, call: int) -> str:
    """What follows the call's last value."""
    last = max(span.end for span in truth.reading.spans if span.call == call and span.role == "value")
    return truth.raw[last : truth.extent(call)[1]]
