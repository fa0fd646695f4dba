"""What must be said beside a harm, so that it does not accuse an engine of more than the evidence shows."""

import json

from workbench.formats.read import read
from workbench.judge.compare import argument_strings, arguments_or_text, compare, same_call
from workbench.judge.harm import Harm
from workbench.judge.response import Response
from workbench.judge.source_map import SourceMap
from workbench.schema import implied_functions
from workbench.text import brief
from workbench.trace import Parse

_CANNOT_SAY = "The format cannot say what this text means"


def quotes_a_marker(source_map: SourceMap) -> bool:
    """Whether a value or a text holds one of the format's markers, or a name the sign that ends it."""
    if source_map.fixture.is_malformed:  # where the reader's values may have run on
        texts = argument_strings(source_map.meant or Parse())
        return any(marker in text for text in texts for marker in source_map.fixture.markers)
    for span in source_map.reading.spans:
        text, after = source_map.raw[span.start : span.end], source_map.raw[span.end : span.end + 1]
        marks = [*source_map.fixture.markers, after] if span.role == "name" and after else source_map.fixture.markers
        if span.role != "markup" and any(mark in text for mark in marks):
            return True
    return False


def doubt_of(harm: Harm, response: Response, fits_schema: bool) -> str | None:
    """Why a response that does this harm may be a fair reading. `fits_schema` is whether its calls are valid."""
    source_map = response.source_map
    if source_map.fixture.is_malformed:
        if source_map.is_ambiguous and source_map.problem:
            return f"{_CANNOT_SAY}: {source_map.problem.words}."
        reason = _reason_to_hold_back(source_map, harm)
        return reason and f"{reason}, so an engine may do this on purpose."
    if harm == "wrong-call" and fits_schema and _is_cut_after_its_arguments(response):
        return "The call has every argument that the model wrote. The fault is that the response hides the cut."
    if source_map.fixture.expected is None:
        return None
    if reason := _reason_to_hold_back(source_map, harm):
        return f"{reason}, so an engine may do this on purpose."
    for find_doubt in (_closing_marker_in_a_value, _doubtful_reading):
        if note := find_doubt(source_map):
            return note
    return _doubtful_type(response) if fits_schema else None


def _reason_to_hold_back(source_map: SourceMap, harm: Harm) -> str | None:
    """How the request itself asks for less than the model wrote."""
    fixture, request = source_map.fixture, source_map.fixture.request
    for stop in request.stops:
        if stop in fixture.raw:
            return f"The output holds the request's stop text {brief(stop)}"
    calls = source_map.meant.tool_calls if source_map.meant else ()
    if harm not in ("lost-call", "client-error") or not (calls or fixture.is_malformed):
        return None
    if request.choice[0] == "none":
        return "The request's tool_choice forbids calls"
    if len(calls) > 1 and request.parallel_calls is False:
        return "The request allows only one call"
    for call in calls:
        if call.name not in request.functions and source_map.mistake != "unknown-tool":
            return f"The request does not offer the tool {brief(call.name)}"
    return None


def _is_cut_after_its_arguments(response: Response) -> bool:
    source_map, calls = response.source_map, response.parse.tool_calls
    number = len(source_map.reading.parse.tool_calls)
    if not source_map.reading.unfinished or len(calls) != number + 1 or source_map.reading.spans[-1].role != "markup":
        return False
    if any(finding.field.startswith("tool_calls[") and finding.kind != "phantom-call" for finding in response.findings):
        return False
    keys = {span.path[0] for span in source_map.reading.spans if span.call == number and span.path}
    arguments = arguments_or_text(calls[number])
    schema = (source_map.fixture.request.functions.get(calls[number].name) or {}).get("parameters") or {}
    return isinstance(arguments, dict) and arguments.keys() == keys and keys >= set(schema.get("required", ()))


def _closing_marker_in_a_value(source_map: SourceMap) -> str | None:
    values = dict.fromkeys((span.call or 0, span.path) for span in source_map.reading.spans if span.role == "value")
    for call, path in values:
        start, end = source_map.literal(call, path)
        for marker in source_map.fixture.markers:
            if marker not in source_map.raw[start:end] or marker not in _closing_markup(source_map, call):
                continue
            if source_map.raw.startswith(('"', "'"), end):
                return f"A value holds {marker}, which also closes a call. Only its quotes say that it is data."
            return f"{_CANNOT_SAY}: a value holds {marker}, which also closes a call."
    return None


def _closing_markup(source_map: SourceMap, call: int) -> str:
    """What follows the call's last value, up to the next call or text."""
    last = max(span.end for span in source_map.reading.spans if span.call == call and span.role == "value")
    for span in source_map.spans(last, len(source_map.raw)):
        if span.start >= last and (span.role != "markup" or span.call not in (call, None)):
            return source_map.raw[last : span.start]
    return source_map.raw[last:]


def _doubtful_reading(source_map: SourceMap) -> str | None:
    reading, expected = source_map.reading, source_map.fixture.expected
    if reading.problem and reading.ambiguous:
        return f"{_CANNOT_SAY}: {reading.problem[1]}."
    if reading.problem:
        return f"The output is off format, and the expected parse is one way to recover: {reading.problem[1]}."
    if expected and source_map.fixture.model.has_format and compare(expected, reading.parse, "")[0] == "fail":
        return f"{_CANNOT_SAY}: by its rules, the text reads otherwise than expected."
    return None


def _doubtful_type(response: Response) -> str | None:
    """A format that writes strings bare has one text for `null` and `"null"`, and a schema may allow both."""
    fixture, calls = response.source_map.fixture, response.parse.tool_calls
    kinds = {finding.kind for finding in response.findings if finding.field.startswith("tool_calls[")}
    if kinds != {"changed-type"}:
        return None
    tools = implied_functions((call.name, json.loads(call.arguments or "{}")) for call in calls)
    read_so = read(fixture.raw, fixture.model, tools, fixture.generation_prompt).parse.tool_calls
    is_another_reading = read_so != response.source_map.reading.parse.tool_calls
    if is_another_reading and len(read_so) == len(calls) and all(map(same_call, read_so, calls)):
        return f"{_CANNOT_SAY}: it writes both types alike, and the tool's schema allows both."
    return None
