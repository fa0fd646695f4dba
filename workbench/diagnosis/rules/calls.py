"""Follows each call through its fragments, and checks what they add up to."""

import json
from collections.abc import Iterator
from contextlib import suppress

from workbench.corpus.json_schema import BrokenSchema, argument_problems
from workbench.diagnosis.capture import Capture
from workbench.diagnosis.symptoms import Symptom
from workbench.judge import fragments
from workbench.judge.compare import brief, decode_arguments
from workbench.judge.fragments import SentCall as SentCall
from workbench.judge.fragments import why_unusable as why_unusable
from workbench.trace import Json


def follow_calls(capture: Capture) -> tuple[list[SentCall], list[Symptom]]:
    calls, slips = fragments.follow_calls(capture.trace, capture.has_gaps)
    return calls, [Symptom(*slip) for slip in slips]


def check_call(sent: SentCall, capture: Capture, functions: dict[str, Json] | None) -> Iterator[Symptom]:
    name, text = brief(sent.name), sent.call.arguments or ""
    if not sent.id and capture.protocol != "ollama":
        yield Symptom("id-missing", sent.step, f"The call of {name} has no id, so no reply can refer to it")
    if not sent.name or (functions is not None and sent.name not in functions):
        yield Symptom(
            "tool-unknown", sent.step, f"The request has no tool named {name}" if sent.name else "A call has no name"
        )
    if problem := why_unusable(text):
        yield _broken(sent, problem, capture.pasted)
    elif functions and sent.name in functions and isinstance(schema := functions[sent.name].get("parameters"), dict):
        try:
            if problems := argument_problems(schema, decode_arguments(text)):
                seen = f"The arguments of {name} break its schema at {'; '.join(problems[:3])}"
                yield Symptom("arguments-schema", _step_at(sent, len(text)), seen)
        except BrokenSchema as error:
            yield Symptom("tool-spec-invalid", sent.step, f"The call of {name} cannot be checked: {error}", "warning")


def _broken(sent: SentCall, problem: str, pasted: bool) -> Symptom:
    text, subject = sent.call.arguments or "", f"The arguments of {brief(sent.name)}"
    if (step := _resent_at(sent)) is not None:
        return Symptom("arguments-resent", step, f"{subject} start again, so they join to {brief(text)}")
    place, how = 0, ""
    try:
        json.loads(text)
    except json.JSONDecodeError as error:
        place = len(text) if error.msg.startswith("Unterminated") else error.pos
        is_open = place >= len(text.rstrip())
        how = (
            "are never closed, so they "
            if is_open
            else ""
            if text.lstrip()[:1] == "{"
            else "lack their start, so they "
        )
        if pasted and (text.rstrip().endswith(("...", "…")) or text.startswith(("...", "…"), place)):
            return Symptom("paste-shortened", _step_at(sent, place), f"{subject} break off at an ellipsis")
    except (ValueError, RecursionError):
        pass  # too deep or too long a number, which `problem` says
    seen = f"{subject} {how}are {problem}" if text else f"{subject} are empty, where clients expect at least {{}}"
    return Symptom("arguments-invalid-json", _step_at(sent, place), seen)


def _resent_at(sent: SentCall) -> int | None:
    """The step at which the arguments start over: as a second copy, or as all that came so far."""
    texts, whole = [text for _, text in sent.fragments], sent.call.arguments or ""
    with suppress(ValueError, RecursionError):
        first, end = json.JSONDecoder().raw_decode(whole)
        if whole[end:].strip() and first in ({}, json.JSONDecoder().raw_decode(whole[end:].lstrip())[0]):
            return _step_at(sent, end)
    opening = "".join(texts[0].split()) if len(texts) > 1 else ""
    if opening.startswith("{") and not why_unusable(texts[-1]):
        again = [step for step, text in sent.fragments[1:] if "".join(text.split()).startswith(opening)]
        before = "".join("".join(texts[:-1]).split())
        if again and (texts[-1].startswith(texts[-2]) or "".join(texts[-1].split()).startswith(before)):
            return again[0]
    return None


def _step_at(sent: SentCall, place: int) -> int:
    step = sent.step
    for step, text in sent.fragments:  # noqa: B007
        if (place := place - len(text)) < 0:
            break
    return step
