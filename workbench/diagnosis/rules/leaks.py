"""A call or a model's markers where they do not belong, and the evidence of who left them there."""

import json
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

from workbench.diagnosis.capture import Capture
from workbench.diagnosis.raw_output import with_harmony_markers
from workbench.diagnosis.reading.errors import ErrorText
from workbench.diagnosis.reading.remarks import shown_call
from workbench.diagnosis.symptoms import Symptom
from workbench.formats.finder import FoundCall, find_call, find_calls, is_distinct, marker_owners, without_code
from workbench.formats.models import Model, models
from workbench.judge.align import marker_pattern
from workbench.judge.call_fragments import SentCall
from workbench.judge.compare import arguments_or_text, same_arguments, strings_in
from workbench.text import brief
from workbench.trace import Call
from workbench.wire.request import Request

# What stands before and after a marker that is a word of a sentence, as in "wraps each call in <tool_call> tags".
_BEFORE_A_WORD = re.compile(r"""(?:[\w,:|-] |\d\. |["'(*])\Z""")
_AFTER_A_WORD = re.compile(r""" [a-z(|]|[,.:;)"'*](?:\s|\Z|[*)\],])| ?[^\W\x00-\u024f]""")
_UNOFFICIAL_WRAPPING = re.compile(r"(?:<(?:tools|json|xml|response)>|```\w*)[\s\[]*+\Z")


@lru_cache(maxsize=64)
def _markers(model: Model | None, of_any_format: bool = True) -> re.Pattern[str]:
    """The model's own, and those of other formats that no other language has."""
    markers = set(model.markers if model else ())
    for other in models() if of_any_format or not model else ():
        markers.update(filter(is_distinct, other.markers))
    return re.compile(marker_pattern(list(markers)))


@lru_cache(maxsize=1)  # many responses may share one request
def _prompted(request: Request | None, markers: re.Pattern[str]) -> set[str]:
    """Markers that the prompt holds, so that the model may mean them as text."""
    if not request:
        return set()
    texts = [message.text for message in request.messages if message.role != "assistant"]
    return set(
        markers.findall("\n".join([*texts, str(request.body.get("system") or request.body.get("instructions"))]))
    )


def check_leaks(capture: Capture, sent: Sequence[SentCall]) -> Iterator[Symptom]:
    parse = capture.trace.parse
    content, prompted = parse.content or "", _prompted(capture.request, _markers(capture.known_model))
    if content.strip() and (found := _in_content(capture, content, sent, prompted)):
        place, symptom = found
        yield replace(symptom, at=_step_of(capture, "content", place))
    if not sent and not content.strip():
        yield from _in_reasoning(capture, parse.reasoning_content or "")
    for call in sent:
        yield from _in_call(call, _markers(capture.known_model, of_any_format=False), prompted)


def leak_in_remarks(capture: Capture) -> Symptom | None:
    """Text as a chat window or a log showed it, with no response around it."""
    for remark in capture.remarks:
        text = ErrorText(remark.text).text.replace("`", " ")
        if call := shown_call(text):
            place, symptom = call.start, _of_call(capture, text, replace(call, is_made=True))
        elif found := _of_stripped_harmony(text) or _of_marker(capture, text, set(), has_calls=False):
            place, symptom = found[0], replace(found[1], evidence=found[1].evidence or "part-of-a-call")
        else:
            continue
        line = remark.line + text.count("\n", 0, place)
        return replace(symptom, at=f"{remark.source}:{line}")
    return None


def _in_content(
    capture: Capture, content: str, sent: Sequence[SentCall], prompted: set[str]
) -> tuple[int, Symptom] | None:
    """The symptom, and its place in the content."""
    call = find_call(content, capture.schemas, capture.known_model)
    stray = _of_marker(capture, content, prompted, bool(sent))
    has_leak = stray is not None and stray[1].is_error
    if call and not _is_asked_for(capture, content, call, prompted):
        if sent and call.form == "bare":
            if not has_leak and call.name in (each.name for each in sent):
                return _of_doubled_call(content)
        elif call.is_made or not has_leak:
            return call.start, _of_call(capture, content, call)
    if any(same_arguments(each.call, Call(each.name, content)) for each in sent):
        return _of_doubled_call(content)
    return _of_stripped_harmony(content) or stray or (None if sent else _of_bare_arguments(capture, content))


def _is_asked_for(capture: Capture, content: str, call: FoundCall, prompted: set[str]) -> bool:
    if call.form == "bare" and capture.request and (capture.request.answer_format or prompted):
        return True
    return any(marker in content[call.start : call.end] for marker in prompted)


def _of_call(capture: Capture, text: str, call: FoundCall) -> Symptom:
    written = text[call.start : call.end]
    marker = _markers(capture.known_model).search(written)
    if call.form == "stripped":
        seen = f"The content holds a call with its special tokens removed: {brief(written)}"
    elif marker:
        seen = f"The content holds the marker {marker[0]!r}{_its_family(capture, written)}, in {brief(written)}"
    else:
        seen = f"The content reads like a call: {brief(text.strip())}"
    symptom = Symptom("marker-leaked" if marker or call.form == "stripped" else "call-in-content", None, seen)
    request = capture.request
    allows_none = bool(request and request.messages and (not request.functions or request.choice[0] == "none"))
    if not call.is_made or (allows_none and call.form == "bare"):
        return replace(symptom, severity="note", evidence="may-be-an-example")
    if allows_none:
        return symptom.given("no-tools", ", and the request allows no call")
    return symptom.given(*_who_wrote(capture, text, call, has_markers=bool(marker)))


def _who_wrote(capture: Capture, text: str, call: FoundCall, has_markers: bool) -> tuple[str, str]:
    """The evidence on a call that came as text, and the words for it."""
    model = capture.known_model
    is_all_there = bool(capture.protocol) and not capture.streamed and not capture.has_gaps
    if call.form == "stripped":
        return "tokens-removed", ""
    if model in call.models and not call.problem:
        return "own-format", ", a sound call in the model's own format"
    if call.problem and is_all_there and _has_broken_json(text[call.start : call.end]):
        return "off-format", ". Its JSON is broken"
    if call.form == "bare" and _UNOFFICIAL_WRAPPING.search(text, max(call.start - 40, 0), call.start):
        return "off-format", ". No chat template writes a call so"
    if not model:
        return ("known-format" if call.form == "marked" and not call.problem else "unknown-format"), ""
    is_foreign = call.form == "marked" and model not in call.models and not call.problem
    # A server that removes special tokens, or holds text back from a stream, can leave a sound call in this state.
    may_lack_parts = call.is_cut or _calls_with_special_tokens(model) or (has_markers and not is_all_there)
    if may_lack_parts and not is_foreign:
        return "part-of-a-call", ""
    cause = f": {call.problem}" if call.problem and model in call.models else ""
    return "off-format", f". That is not the format of {capture.model}{cause}"


def _has_broken_json(call: str) -> bool:
    start = call.find('{"')
    try:
        return start >= 0 and not json.JSONDecoder().raw_decode(call, start)
    except (ValueError, RecursionError):
        return call.rstrip().endswith(("}", ">"))  # or else it was only cut short


def _calls_with_special_tokens(model: Model) -> bool:
    special = [token.text for token in model.tokens if token.kind == "special"]
    patterns = [pattern for calls in model.format.calls for pattern in (calls.open, *calls.call)]
    return model.format.harmony or any(token in pattern for token in special for pattern in patterns)


def _its_family(capture: Capture, text: str) -> str:
    families = {model.family_name for model in marker_owners(text)}
    is_news = not capture.known_model or capture.known_model.family_name not in families
    return f" of the family {families.pop()}" if len(families) == 1 and is_news else ""


def _of_doubled_call(content: str) -> tuple[int, Symptom]:
    seen = f"A call was parsed, and its text came as content too: {brief(content)}"
    remedy = "Update the server, whose parser should hold a call's text back."
    return 0, Symptom("call-in-content", None, seen, "warning", remedy=remedy)


def _of_stripped_harmony(text: str) -> tuple[int, Symptom] | None:
    if not with_harmony_markers(text):
        return None
    seen = f"The content is raw output with its special tokens removed: {brief(text)}"
    return 0, Symptom("marker-leaked", None, seen, evidence="tokens-removed")


def _of_bare_arguments(capture: Capture, content: str) -> tuple[int, Symptom] | None:
    arguments = arguments_or_text(Call("", content))
    if not arguments or not isinstance(arguments, dict) or (capture.request and capture.request.answer_format):
        return None
    for name, schema in (capture.schemas or {}).items():
        fields = schema.get("properties") if isinstance(schema, dict) else None
        if isinstance(fields, dict) and arguments.keys() <= fields.keys():
            seen = f"The content has the shape of the arguments of {brief(name)}: {brief(content)}"
            return 0, Symptom("call-in-content", None, seen, "note", "may-be-an-example")
    return None


def _of_marker(capture: Capture, text: str, prompted: Collection[str], has_calls: bool) -> tuple[int, Symptom] | None:
    """A marker that is no part of a call."""
    pattern = _markers(capture.known_model)
    found = pattern.finditer(without_code(text)) if pattern.search(text) else ()
    # XML and HTML share some of a model's own markers, so those count only beside a call that was parsed.
    strays = [it for it in found if it[0] not in prompted and (has_calls or is_distinct(it[0]))]
    strays = [it for it in strays if _bounds_reasoning(it) or not _is_a_word(it)]
    if not strays:
        return None
    leaked = next((stray for stray in (strays[0], strays[-1]) if _is_leaked(stray, stray is strays[0])), None)
    marker = leaked or strays[0]
    around = brief(text[max(marker.start() - 20, 0) :])
    seen = f"The content holds the marker {marker[0]!r}{_its_family(capture, text)}, in {around}"
    symptom = Symptom("marker-leaked", None, seen)
    if not leaked:
        symptom = replace(symptom, severity="note", evidence="may-be-an-example")
    elif not has_calls and any(_is_of_calls(stray[0]) for stray in strays):
        symptom = replace(symptom, evidence="part-of-a-call")
    return marker.start(), symptom


def _bounds_reasoning(marker: re.Match[str]) -> bool:
    """Whether a whole thought starts the text, or a sentence ends at the closer. Any script may follow it."""
    before = marker.string[: marker.start()]
    if marker[0].startswith("</think"):
        return "<think" not in before and before.endswith((".", "!", "?", "。", "\n"))
    thought, closer, _ = marker.string[marker.end() :].partition("</think")
    return (
        "think" in marker[0] and not before.strip() and bool(closer) and len(thought.strip()) > 4 and thought[-1] != " "
    )


def _is_a_word(marker: re.Match[str]) -> bool:
    text, start = marker.string, marker.start()
    return bool(_BEFORE_A_WORD.search(text, max(start - 3, 0), start) or _AFTER_A_WORD.match(text, marker.end()))


def _is_leaked(marker: re.Match[str], is_first: bool) -> bool:
    """A parser leaves a marker at an edge of the text, or where a part of the turn ended."""
    before, after = marker.string[: marker.start()], marker.string[marker.end() :]
    closes_reasoning = marker[0].startswith("</") and "think" in marker[0] and marker[0].replace("/", "") not in before
    ends_a_part = before.endswith((".", "!", "?", "。")) or closes_reasoning
    return not before.strip() or not after.strip() or (is_first and ends_a_part)


def _is_of_calls(marker: str) -> bool:
    return any(word in marker.lower() for word in ("call", "arg_"))


def _in_reasoning(capture: Capture, reasoning: str) -> Iterator[Symptom]:
    calls = find_calls(without_code(reasoning), capture.schemas, capture.known_model)
    if call := next((call for call in calls if call.form == "marked"), None):
        seen = f"The reasoning holds a call, and no call or answer came: {brief(reasoning[call.start : call.end])}"
        remedy = "Update the server, whose reasoning parser should end at a call, or turn thinking off."
        yield Symptom("marker-leaked", _step_of(capture, "reasoning", call.start), seen, remedy=remedy)


def _in_call(call: SentCall, pattern: re.Pattern[str], prompted: set[str]) -> Iterator[Symptom]:
    found = pattern.search(call.name)
    if found and found[0] not in prompted:
        yield Symptom("marker-leaked", call.step, f"The name {brief(call.name)} holds the marker {found[0]!r}")
    text = call.call.arguments or ""
    if "\\" not in text and not pattern.search(text):
        return
    arguments: Any = arguments_or_text(call.call)
    step = call.fragments[-1][0] if call.fragments else call.step
    for name in arguments if isinstance(arguments, dict) else ():
        found = pattern.search(name)
        if found and found[0] not in prompted:
            yield Symptom("marker-leaked", step, f"The name {brief(name)} holds the marker {found[0]!r}")
    for value in strings_in(list(arguments.values()) if isinstance(arguments, dict) else arguments):
        unasked = [marker for marker in pattern.findall(value) if marker not in prompted]
        if unasked:
            # A parser leaves a marker at a value's edge. Elsewhere, as in a file about markers, it may be meant.
            at_edge = value.strip().startswith(unasked[0]) != value.strip().endswith(unasked[-1])
            seen = f"The value {brief(value)} holds the marker {unasked[0]!r}"
            yield Symptom("marker-leaked", step, seen, "error" if at_edge and len(unasked) == 1 else "note")


def _step_of(capture: Capture, field: str, place: int) -> int | None:
    for number, step in enumerate(capture.trace.steps):
        place -= sum(len(getattr(delta, field)) for delta in step.deltas)
        if place < 0:
            return number
    return None
