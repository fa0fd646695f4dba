"""Finds what is left of a call in the content once all its markup is gone, by the tools that were offered."""

import json
import re

from workbench.diagnosis.capture import Capture
from workbench.diagnosis.symptoms import Symptom
from workbench.text import brief
from workbench.trace import Json
from workbench.wire.request import Request

_LONGEST = 100_000  # characters of content
_NAME_THEN_OBJECT = re.compile(
    r"""^(?:\{\s{0,9}")?(?:(?:function|Action:) ?)?([\w.-]{1,128}+)(?:":)?\s{0,9}(?:```json|Action Input:)?\s{0,9}\{""",
    re.MULTILINE,
)
_ESCAPED_MARKER = re.compile(r"&lt;(?:tool_call|function=)")
_ADVICE = (
    "A server may have removed the markup, or the model never wrote it. Check that the server runs this model's "
    "template and tool parser, and that no prompt asks for this form."
)


def remains_of_call(capture: Capture, content: str) -> Symptom | None:
    offered, request = capture.functions, capture.request
    if not offered or len(content) > _LONGEST or (request and request.choice[0] == "none"):
        return None
    text = content.strip()
    seen = f"The content reads like a call without its markup: {brief(text)}"
    is_named = text.endswith(("}", "```")) and not offered.keys().isdisjoint(_NAME_THEN_OBJECT.findall(text))
    if is_named or _is_name_then_field(text, offered) or _ESCAPED_MARKER.match(text):
        return Symptom("call-in-content", None, seen, layer="unknown", advice=_ADVICE)
    if _is_bare_arguments(text, offered) and not (request and _asks_for_json(request)):
        return Symptom("call-in-content", None, seen, "warning", "unknown", _ADVICE)
    return None


def _asks_for_json(request: Request) -> bool:
    """In a setting of any API, or in the prompt."""
    return "format" in request.body or "json" in json.dumps(request.body | {"tools": None}).lower()


def _fields(function: Json) -> set[str]:
    schema = function.get("parameters")
    fields = schema.get("properties") if isinstance(schema, dict) else None
    return set(fields) if isinstance(fields, dict) else set()


def _is_name_then_field(text: str, offered: dict[str, Json]) -> bool:
    name, _, rest = text.partition("\n")
    return name in offered and rest.partition("\n")[0] in _fields(offered[name])


def _is_bare_arguments(text: str, offered: dict[str, Json]) -> bool:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return False
    if not isinstance(value, dict) or not value:
        return False
    return any(value.keys() <= _fields(function) for function in offered.values())
