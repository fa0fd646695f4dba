"""Finds a model's markup where it does not belong."""

import re
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache
from typing import Any

from workbench.diagnosis.capture import Capture
from workbench.diagnosis.rules.calls import SentCall
from workbench.diagnosis.symptoms import Symptom
from workbench.formats.models import find_model, models
from workbench.judge.compare import arguments_or_text, brief, strings_in
from workbench.wire.request import Request

_BARE_CALLS = ("json", "pythonic", "hermes", "v3")  # formats whose calls look like ordinary code without their markers
_CODE = re.compile(r"```.*?```|`[^`\n]*+`", re.DOTALL)
_OF_CALLS = re.compile(r"(?i)tool|call|arg|function|parameter|DSML|python|channel|constrain|open|\|\"\|")
_JSON_CALL = re.compile(r'"(?:name|tool)": ?"([^"\\]{1,128})",\s*+"(?:arguments|parameters|input)"')
_WRITTEN_CALL = re.compile(
    r"(?im)^\W{0,4}(?:(?:calling|called|tool call|function call)\b[^(\n]{0,20}?)?([\w.-]{1,128})\("
)


@lru_cache(maxsize=64)
def _markers(model_name: str | None) -> re.Pattern[str]:
    model = find_model(model_name or "")
    # Of an unknown model we suspect every family's markers, but for one that is also HTML.
    markers = set(model.markers) if model else {marker for other in models() for marker in other.markers} - {"</s>"}
    return re.compile("|".join(map(re.escape, sorted(markers, key=lambda marker: (-len(marker), marker)))))


@lru_cache(maxsize=1)  # many responses may share one request
def _requested(request: Request | None, markers: re.Pattern[str]) -> set[str]:
    said = [message.text for message in request.messages if message.role != "assistant"] if request else []
    return {marker for text in said for marker in markers.findall(text)}


def _stray(text: str, model: str | None) -> list[re.Match[str]]:
    """Markers that are not quoted as code."""
    return list(_markers(model).finditer(_CODE.sub(lambda code: " " * len(code[0]), text)))


def spells_call(text: str, names: Collection[str], model: str | None) -> bool:
    if any(_OF_CALLS.search(marker[0]) for marker in _stray(text, model)):
        return True
    return any(found[1] in names for pattern in (_JSON_CALL, _WRITTEN_CALL) for found in pattern.finditer(text))


def check_markers(capture: Capture, sent: Sequence[SentCall]) -> Iterator[Symptom]:
    parse, pattern = capture.trace.parse, _markers(capture.model)
    requested = _requested(capture.request, pattern)
    content = parse.content or ""
    if stray := [marker for marker in _stray(content, capture.model) if marker[0] not in requested]:
        first = next((marker for marker in stray if _OF_CALLS.search(marker[0])), stray[0])
        # One marker in the middle of a sentence may be talk about it.
        is_mention = len(stray) == 1 and content[: first.start()].endswith(" ") and content[first.end() :][:1] == " "
        seen = f"The content holds the marker {first[0]!r}, in {brief(content[max(first.start() - 20, 0) :])}"
        yield Symptom("marker-leaked", _step_of(capture, "content", first.start()), seen, "note" if is_mention else "")
    elif not sent and not requested and spells_call(content, capture.functions or (), capture.model):
        model, seen = find_model(capture.model or ""), f"The content reads like a call: {brief(content)}"
        is_its_way = not model or model.variant in _BARE_CALLS
        yield Symptom("call-in-content", _step_of(capture, "content", 0), seen, "" if is_its_way else "note")
    if not sent and not content.strip():
        for marker in _stray(parse.reasoning_content or "", capture.model):
            if _OF_CALLS.search(marker[0]):
                seen = f"The reasoning holds the marker {marker[0]!r}, and no call or answer came"
                yield Symptom("marker-leaked", _step_of(capture, "reasoning", marker.start()), seen)
                break
    for call in sent:
        arguments: Any = arguments_or_text(call.call)
        step = call.fragments[-1][0] if call.fragments else call.step
        for name in (call.name, *(arguments if isinstance(arguments, dict) else ())):
            if (found := pattern.search(name)) and found[0] not in requested:
                seen = f"The name {brief(name)} holds the marker {found[0]!r}"
                yield Symptom("marker-leaked", call.step if name is call.name else step, seen)
        for value in strings_in(list(arguments.values()) if isinstance(arguments, dict) else arguments):
            if unasked := [marker for marker in pattern.findall(value) if marker not in requested]:
                # A parser leaves a marker at a value's edge. Elsewhere, as in a file about markers, it may be meant.
                at_edge = value.strip().startswith(unasked[0]) != value.strip().endswith(unasked[-1])
                seen = f"The value {brief(value)} holds the marker {unasked[0]!r}"
                yield Symptom("marker-leaked", step, seen, "" if at_edge and len(unasked) == 1 else "note")


def _step_of(capture: Capture, field: str, place: int) -> int | None:
    for number, step in enumerate(capture.trace.steps):
        if (place := place - sum(len(getattr(delta, field)) for delta in step.deltas)) < 0:
            return number
    return None
