"""Follows each call through its fragments, and checks what they add up to."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

from workbench.corpus.json_schema import BrokenSchema, argument_problems
from workbench.diagnosis.capture import Capture
from workbench.diagnosis.symptoms import Symptom
from workbench.judge.compare import brief, decode_arguments
from workbench.trace import Call, CallDelta, Json


@dataclass(eq=False)
class SentCall:
    """A call as the server meant it, which a client that joins by index may not end up with."""

    step: int
    id: str | None = None
    name: str = ""
    fragments: list[tuple[int, str]] = field(default_factory=list)  # of the arguments, each with its step

    @cached_property
    def call(self) -> Call:
        return Call(self.name, "".join(text for _, text in self.fragments), self.id)

    def is_followed_by(self, fragment: CallDelta) -> bool:
        """Whether a fragment with this call's index starts another call."""
        has_new_id = bool(fragment.id and self.id and fragment.id != self.id)
        if not (fragment.name and self.name) or (fragment.id and fragment.id == self.id):
            return False
        if fragment.name != self.name:
            return has_new_id or bool(self.fragments)
        last, text = self.fragments[-1][1] if self.fragments else "", fragment.arguments or ""
        if has_new_id:
            return last.rstrip().endswith("}") and text.lstrip()[:1] in ("", "{")
        return not why_unusable(last) and not why_unusable(text) and not text.startswith(self.fragments[0][1][:-1])


def follow_calls(capture: Capture) -> tuple[list[SentCall], list[Symptom]]:
    calls: list[SentCall] = []
    by_index: dict[int | None, SentCall] = {}
    by_id: dict[str | None, SentCall] = {}
    symptoms: dict[tuple[str, int], Symptom] = {}  # the first of each code for each call

    def see(code: str, seen: str, severity: str = "") -> None:
        symptoms.setdefault((code, len(calls)), Symptom(code, step, seen, severity))

    for step, fragment in _fragments(capture):
        index, known = fragment.index, by_id.get(fragment.id)
        call = known if known and (index is None or not fragment.name) else by_index.get(index)
        if index is None:
            call = call or (calls[-1] if calls else None)
        elif call and index not in by_index:
            see("index-changed", f"Fragments of the call {brief(fragment.id)} come under several indexes")
        if call is None or call.is_followed_by(fragment):
            if call and index is not None:
                see(
                    "index-reused", f"A second call has index {index}, so a client that joins by index merges two calls"
                )
            elif index is not None and not 0 <= index <= len(calls) and not capture.has_gaps:
                see("index-missing", f"A call has index {index}, and none before it has index {len(calls)}")
            calls.append(call := SentCall(step))
            if known:
                see("id-shared", f"Two calls have the id {brief(fragment.id)}, so their replies cannot be told apart")
        if index is None:
            symptoms.setdefault(
                ("index-missing", -1), Symptom("index-missing", step, "A fragment of a call has no index")
            )
        if fragment.id and call.id == fragment.id:
            see("id-repeated", "The id comes again, and clients that join every string will double it")
        elif fragment.id and call.id:
            see("id-changed", f"The id of one call changes from {brief(call.id)} to {brief(fragment.id)}")
        if fragment.name and fragment.name == call.name:
            see("name-repeated", f"The name comes again, and clients that join it get {brief(call.name * 2)}")
        else:
            call.name += fragment.name or ""
        call.id = call.id or fragment.id or None
        by_index[index] = call
        if call.id:
            by_id[call.id] = call
        if fragment.arguments:
            call.fragments.append((step, fragment.arguments))
    return calls, list(symptoms.values())


def _fragments(capture: Capture) -> Iterator[tuple[int, CallDelta]]:
    for number, step in enumerate(capture.trace.steps):
        yield from ((number, fragment) for delta in step.deltas for fragment in delta.calls)


def why_unusable(arguments: str | None) -> str | None:
    try:
        return None if isinstance(decode_arguments(arguments), dict) else f"not a JSON object: {brief(arguments)}"
    except ValueError as error:
        return f"not JSON ({error}): {brief(arguments)}"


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
