"""Checks of what a call's fragments add up to: its name, and its arguments against JSON and against its schema."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from workbench.diagnosis.capture import Capture
from workbench.diagnosis.symptoms import Symptom
from workbench.judge.call_fragments import SentCall, why_unusable
from workbench.judge.compare import decode_arguments
from workbench.schema import BrokenSchema, argument_problems, check_tool_schema
from workbench.text import NOT_JSON, brief, json_value
from workbench.trace import Json

if TYPE_CHECKING:
    from jsonschema import ValidationError

_WITHOUT_IDS = ("ollama", "gemini")
_ELLIPSES = ("...", "…")


def check_call(sent: SentCall, capture: Capture) -> Iterator[Symptom]:
    functions = capture.functions
    is_part = capture.has_gaps or (capture.protocol == "excerpt" and not capture.streamed)
    if not sent.id and capture.protocol not in _WITHOUT_IDS and not is_part:
        yield Symptom("id-missing", sent.step, f"The call of {brief(sent.name)} has no id, so no reply can refer to it")
    if not sent.name:
        yield Symptom("tool-unknown", sent.step, "A call has no name")
    elif functions is not None and sent.name not in functions and not _may_be_stored(capture):
        yield _unknown(sent, functions)
    if sent.id in capture.envelope.free_text_calls:
        return
    if problem := why_unusable(sent.call.arguments or ""):
        yield _broken(sent, problem, capture.pasted)
        return
    schema = (functions or {}).get(sent.name, {}).get("parameters")
    if isinstance(schema, dict):
        yield from _check_schema(sent, schema)


def _may_be_stored(capture: Capture) -> bool:
    return bool(capture.request and capture.request.continues_stored)


def _unknown(sent: SentCall, functions: dict[str, Json]) -> Symptom:
    symptom = Symptom("tool-unknown", sent.step, f"The request has no tool named {brief(sent.name)}")
    is_mangled = any(name in sent.name or sent.name in name for name in functions)
    is_word = sent.name.replace("-", "_").replace(".", "_").isidentifier()
    return replace(symptom, evidence="made-up") if is_word and not is_mangled else symptom


def _check_schema(sent: SentCall, schema: Json) -> Iterator[Symptom]:
    text = sent.call.arguments or ""
    arguments = decode_arguments(text)
    try:
        problems = argument_problems(schema, arguments)
    except BrokenSchema as error:
        seen = f"The call of {brief(sent.name)} cannot be checked: {error}"
        yield Symptom("tool-spec-invalid", sent.step, seen, "note")
        return
    if not problems:
        return
    seen = f"The arguments of {brief(sent.name)} break its schema at {'; '.join(problems[:3])}"
    symptom = Symptom("arguments-schema", _step_at(sent, len(text)), seen)
    errors = list(check_tool_schema(schema).iter_errors(arguments))
    if any(map(_is_mistyped, errors)):
        advice = (
            "Do not run the call as it is. Update the server, whose parser gives values their types, or convert them."
        )
        yield replace(symptom, remedy=advice)
    elif any(error.validator == "required" for error in errors):
        yield replace(symptom, evidence="field-missing") if arguments else symptom
    else:
        yield replace(symptom, evidence="made-up")


def _is_mistyped(error: "ValidationError") -> bool:
    """A value that was left as text, or text that was made a number, as a parser of tagged values does."""
    if error.validator not in ("type", "anyOf", "oneOf"):
        return False
    if not isinstance(error.instance, str):
        return "string" in str(error.validator_value)
    text = error.instance.lower().replace("none", "null")
    return text.strip()[:1] in ("[", "{") or json_value(text) is not NOT_JSON


def _broken(sent: SentCall, problem: str, pasted: bool) -> Symptom:
    text, subject = sent.call.arguments or "", f"The arguments of {brief(sent.name)}"
    if not text:
        return Symptom("arguments-invalid-json", sent.step, f"{subject} are empty, where clients expect at least {{}}")
    step = _resent_at(sent)
    if step is not None:
        return Symptom("arguments-resent", step, f"{subject} start again, so they join to {brief(text)}")
    place, how = 0, ""
    try:
        json.loads(text)
    except json.JSONDecodeError as error:
        place = len(text) if error.msg.startswith("Unterminated") else error.pos
        if pasted and (text.rstrip().endswith(_ELLIPSES) or text.startswith(_ELLIPSES, place)):
            return Symptom("paste-shortened", _step_at(sent, place), f"{subject} break off at an ellipsis")
        if place >= len(text.rstrip()):
            how = "are never closed, so they "
        elif not text.lstrip().startswith("{"):
            how = "lack their start, so they "
    except (ValueError, RecursionError):
        pass  # too deep or too long a number, which `problem` says
    return Symptom("arguments-invalid-json", _step_at(sent, place), f"{subject} {how}are {problem}")


def _resent_at(sent: SentCall) -> int | None:
    """The step at which the arguments start over: as a second copy, or as all that came so far."""
    texts, whole = [text for _, text in sent.fragments], sent.call.arguments or ""
    with suppress(ValueError, RecursionError):
        first, end = json.JSONDecoder().raw_decode(whole)
        if whole[end:].strip() and first in ({}, json.JSONDecoder().raw_decode(whole[end:].lstrip())[0]):
            return _step_at(sent, end)
    opening = _unspaced(texts[0]) if len(texts) > 1 else ""
    if not opening.startswith("{") or why_unusable(texts[-1]):
        return None
    again = [step for step, text in sent.fragments[1:] if _unspaced(text).startswith(opening)]
    is_cumulative = texts[-1].startswith(texts[-2]) or _unspaced(texts[-1]).startswith(_unspaced("".join(texts[:-1])))
    return again[0] if again and is_cumulative else None


def _unspaced(text: str) -> str:
    return "".join(text.split())


def _step_at(sent: SentCall, place: int) -> int:
    for step, text in sent.fragments:
        place -= len(text)
        if place < 0:
            return step
    return sent.fragments[-1][0] if sent.fragments else sent.step
