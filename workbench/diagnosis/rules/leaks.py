"""Finds a call or a model's markup where it does not belong, and weighs who left it there."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any

from workbench.diagnosis.capture import Capture
from workbench.diagnosis.raw_output import STRIPPED_HARMONY, reading_of
from workbench.diagnosis.rules.remains import remains_of_call
from workbench.diagnosis.symptoms import Symptom
from workbench.formats.models import Model, models
from workbench.judge.call_fragments import SentCall
from workbench.judge.compare import arguments_or_text, same_arguments, strings_in
from workbench.text import brief
from workbench.trace import Call
from workbench.wire.request import Request

_CODE = re.compile(r"```.*?```|`[^`\n]*+`", re.DOTALL)
_OF_CALLS = re.compile(
    r"(?i)tool|call|arg|function|parameter|invoke|DSML|python|channel|constrain|action|\|open\||\|\"\|"
)
_UNLIKE_HTML = re.compile(r"[|｜]|think|^\[")
_NAME = r"([\w.:-]{1,128})"
_ARGUMENTS = r"""["'](?:arguments|parameters|input|args|tool_input|action_input)["']"""
_JSON_CALL = re.compile(rf"""["'](?:name|tool|tool_name|function|action)["']: ?["']{_NAME}["'],\s*+{_ARGUMENTS}""")
_DEFINITION = re.compile(r"""["']parameters["']: ?\{\s*+["'](?:type["']: ?["']object|properties)""")  # in quoted code
_JSON_NAME_LAST = re.compile(rf"""\}},\s*+["']name["']: ?["']{_NAME}["']\s*+\}}""")
_TAGGED_CALL = re.compile(rf"""<(?:function=|(?:\w+:)?invoke name=["']|(?:function|tool)\w* name=["']){_NAME}""")
_TAG_NAMED_AS_TOOL = re.compile(rf"(?m)^[ \t]*+<{_NAME}>\s*+[<{{]")
_WRITTEN_CALL = re.compile(
    rf"(?im)^\W{{0,4}}(?:(?:calling|called|tool call|function call)\b[^(\n]{{0,20}}?|print\()?(?:\w+\.)?{_NAME}\("
)
_NO_FORMAT = re.compile(r"(?:<(?:tools|json|xml|response)>|```\w*)\s*+[\[{]")  # wrappings that no template writes
# What is left of a call in gpt-oss's, Gemma 4's or Kimi's format once a server has removed the special tokens.
_STRIPPED = re.compile(rf"{STRIPPED_HARMONY.pattern}|(?<![\w ])call:[\w.-]++\{{|functions\.[\w.-]++:\d++\s?\{{")
_MODELS_FAULT = (
    "Check that the server uses the model's own chat template and that no prompt asks for another form. "
    "Then retry at a low temperature, with fewer tools, or with a stronger model."
)
_WHICH_MODEL = (
    "Few models write calls so. If this one does, start the server with its tool parser; if not, use its own chat "
    "template or a model that is trained for tools. Name the model with --model to have that checked."
)
_UNSETTLED = (
    "Check that the server runs this model's template and tool parser. "
    "Logprobs or raw mode would show what the model wrote."
)
_NAME_THE_MODEL = f"{_UNSETTLED} Name the model with --model to check the text against its format."


@cache
def _all_markers() -> frozenset[str]:
    markers: set[str] = set()
    for model in models():
        markers.update(model.markers)
    return frozenset(marker for marker in markers if _OF_CALLS.search(marker) or _UNLIKE_HTML.search(marker))


def _pattern(markers: Collection[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, sorted(markers, key=lambda marker: (-len(marker), marker)))) or "(?!)")


@lru_cache(maxsize=64)
def _own_markers(model: Model | None) -> re.Pattern[str]:
    """Of an unknown model we suspect every family's."""
    return _pattern(model.markers if model else _all_markers())


@lru_cache(maxsize=64)
def _content_markers(model: Model | None) -> re.Pattern[str]:
    """A model may write its calls in another family's format."""
    if not model:
        return _own_markers(None)
    return _pattern({*model.markers, *filter(_OF_CALLS.search, _all_markers())})


@lru_cache(maxsize=1)  # many responses may share one request
def _requested(request: Request | None, markers: re.Pattern[str]) -> set[str]:
    """Markers that the prompt holds, so that the model may mean them as text."""
    found: set[str] = set()
    for message in request.messages if request else ():
        if message.role != "assistant":
            found.update(markers.findall(message.text))
    if request:
        found.update(markers.findall(str(request.body.get("system") or request.body.get("instructions"))))
    return found


def _outside_code(pattern: re.Pattern[str], text: str) -> list[re.Match[str]]:
    if not pattern.search(text):
        return []
    return list(pattern.finditer(_CODE.sub(lambda code: " " * len(code[0]), text)))


def _stray(text: str, model: Model | None) -> list[re.Match[str]]:
    return _outside_code(_content_markers(model), text)


def _called_names(text: str, patterns: Sequence[re.Pattern[str]]) -> set[str]:
    names: set[str] = set()
    for pattern in patterns:
        names.update(pattern.findall(text))
    return names


def spells_call(text: str, names: Collection[str], model: Model | None) -> bool:
    if any(_OF_CALLS.search(marker[0]) for marker in _stray(text, model)):
        return True
    return not _called_names(text, (_JSON_CALL, _TAGGED_CALL, _WRITTEN_CALL)).isdisjoint(names)


def check_leaks(capture: Capture, sent: Sequence[SentCall]) -> Iterator[Symptom]:
    parse = capture.trace.parse
    requested = _requested(capture.request, _content_markers(capture.known_model))
    if parse.content and (found := _in_content(capture, parse.content, bool(sent), requested)):
        place, symptom = found
        yield replace(symptom, at=_step_of(capture, "content", place))
    elif parse.content and sent:
        yield from _check_doubled(capture, parse.content, sent)
    if not sent and not (parse.content or "").strip():
        yield from _in_reasoning(capture, parse.reasoning_content or "")
    for call in sent:
        yield from _in_call(call, _own_markers(capture.known_model), requested)


def _check_doubled(capture: Capture, content: str, sent: Sequence[SentCall]) -> Iterator[Symptom]:
    written = _called_names(content, (_JSON_CALL,))
    for call in sent:
        if call.name in written or same_arguments(call.call, Call(call.name, content)):
            seen = f"The call of {brief(call.name)} was parsed, and its text came as content too: {brief(content)}"
            advice = "Update the server, whose parser should hold a call's text back."
            yield Symptom("call-in-content", _step_of(capture, "content", 0), seen, "warning", advice=advice)
            return


def leak_in_remarks(capture: Capture) -> Symptom | None:
    """Text as a chat window or a log showed it, with no response around it."""
    for line, text in capture.remark_texts:
        said = text.text.replace("`", " ")  # here, code marks are the paste's and not the model's
        said = _DEFINITION.sub(lambda definition: " " * len(definition[0]), said)
        found = _in_content(capture, said, False, set())
        if not found or not found[1].is_error:
            continue
        place, symptom = found
        symptom = replace(symptom, at=f"{capture.source}:{line + said.count(chr(10), 0, place)}")
        if symptom.layer == "model" or _STRIPPED.search(said) or _holds_whole_call(said):
            return symptom
        return replace(symptom, layer="unknown", advice=_UNSETTLED if capture.known_model else _NAME_THE_MODEL)
    return None


def _holds_whole_call(text: str) -> bool:
    """In the format of any model that we know, from its first marker to its last."""
    markers = [marker for marker in _stray(text, None) if _OF_CALLS.search(marker[0])]
    if not markers:
        return False
    call = text[markers[0].start() : markers[-1].end()]
    suspects = [model for model in models() if markers[0][0] in model.markers]
    readings = (reading_of(call, "", model, []) for model in suspects)
    return any(reading.parse.tool_calls and not reading.problem for reading in readings)


def _in_content(capture: Capture, content: str, has_calls: bool, requested: set[str]) -> tuple[int, Symptom] | None:
    """The symptom, and its place in the content."""
    stray = [marker for marker in _stray(content, capture.known_model) if marker[0] not in requested]
    of_calls = [marker for marker in stray if _OF_CALLS.search(marker[0])]
    stripped = None if of_calls or requested else _stripped(content)
    if stripped:
        seen = f"The content is raw output with its special tokens removed: {brief(content[stripped.start() :])}"
        advice = "Start the server with this model's tool and reasoning parsers, and with special tokens kept."
        return stripped.start(), Symptom("marker-leaked", None, seen, advice=advice, settled=True)
    if not (of_calls or has_calls or requested):
        bare = _bare_call(capture, content) or remains_of_call(capture, content)
        if bare:
            return 0, bare
    if not stray:
        return None
    first = (of_calls or stray)[0]
    seen = f"The content holds the marker {first[0]!r}, in {brief(content[max(first.start() - 20, 0) :])}"
    symptom = Symptom("marker-leaked", None, seen)
    # One marker in the middle of a sentence may be talk about it.
    before, after = content[: first.start()].lstrip(), content[first.end() :]
    if len(stray) == 1 and before.endswith(" ") and after.startswith((" ", ".", ",")):
        symptom = replace(symptom, severity="note")
    elif of_calls and not has_calls:
        symptom = _weighed(symptom, capture, content, [marker[0] for marker in of_calls])
    return first.start(), symptom


def _stripped(content: str) -> re.Match[str] | None:
    if not any(word in content for word in ("analysis", "assistant", " to=", "call:", "functions.")):
        return None  # which is much quicker to find out
    return next(iter(_outside_code(_STRIPPED, content)), None)


def _bare_call(capture: Capture, content: str) -> Symptom | None:
    """A call that has none of the markers that we know."""
    offered = capture.functions
    structured = _called_names(content, (_JSON_CALL, _TAGGED_CALL))
    if offered is None:
        is_call = is_plain = bool(structured) and (not capture.protocol or content.lstrip()[:1] in "{[<`")
    else:
        structured |= _called_names(content, (_JSON_NAME_LAST, _TAG_NAMED_AS_TOOL))
        written = _called_names(content, (_WRITTEN_CALL,)) & offered.keys()
        is_call = bool(written or structured & offered.keys())
        # An answer that explains how to call a tool goes on after the example.
        is_plain = is_call and content.rstrip()[-1:] in "}]>`)" and bool(structured or len(content.split("\n")) <= 3)
    if not is_call:
        return None
    symptom = Symptom("call-in-content", None, f"The content reads like a call: {brief(content)}")
    if capture.request and capture.request.choice[0] == "none":
        return replace(symptom, severity="note")
    return _weighed(replace(symptom, severity="error" if is_plain else "note"), capture, content, [])


def _weighed(symptom: Symptom, capture: Capture, content: str, markers: list[str]) -> Symptom:
    """Whose fault it is that a call stands in the content."""
    request, model = capture.request, capture.known_model
    if request and request.messages and (not request.functions or request.choice[0] == "none"):
        advice = "Servers parse calls only if the request allows some. Send the tools, with tool_choice auto."
        return replace(symptom, seen=f"{symptom.seen}, and the request allows no call", layer="request", advice=advice)
    is_made_up = not markers and (bool(_NO_FORMAT.search(content)) or _is_broken_json(capture, content))
    if not model:
        if is_made_up:
            return replace(symptom, layer="model", advice=_MODELS_FAULT)
        return symptom if markers else replace(symptom, layer="unknown", advice=_WHICH_MODEL)
    reasoning = capture.trace.parse.reasoning_content or ""
    reading = reading_of(content, reasoning, model, request.tools if request else [])
    if reading.parse.tool_calls and not reading.problem:
        return replace(symptom, seen=f"{symptom.seen}, a sound call in the model's own format", settled=True)
    is_foreign = any(marker not in model.markers for marker in markers)
    # A server that removes special tokens, or holds text back from a stream, can leave a sound call in this state.
    may_lack_parts = _has_special_call_markers(model) or (bool(markers) and not _is_whole_attempt(capture, content))
    if is_made_up or is_foreign or not (may_lack_parts or reading.unfinished or reading.ambiguous):
        seen = f"{symptom.seen}. That is not the format of {capture.model}"
        if reading.problem and markers and not is_foreign:
            seen += f": {reading.problem[1]}"
        return replace(symptom, seen=seen, layer="model", advice=_MODELS_FAULT)
    return replace(symptom, layer="unknown", advice=_UNSETTLED)


def _is_broken_json(capture: Capture, content: str) -> bool:
    """A whole answer that is one call in JSON, which its writer did not close."""
    text = content.strip()
    is_whole = bool(capture.protocol) and not capture.streamed and not capture.has_gaps
    return is_whole and text.startswith('{"') and text.endswith("}") and text.count("{") > text.count("}")


def _has_special_call_markers(model: Model) -> bool:
    special = {token.text for token in model.tokens if token.kind == "special"}
    return any(marker in special and _OF_CALLS.search(marker) for marker in model.markers)


def _is_whole_attempt(capture: Capture, content: str) -> bool:
    """Whether the content starts where the model's call did, so that the server cannot have taken a part away."""
    first = next(marker[0] for marker in _stray(content, capture.known_model) if _OF_CALLS.search(marker[0]))
    opens_call = not first.startswith("</") and bool(re.search("(?i)tool|function", first))
    return opens_call and (not capture.streamed or "tool" in first.lower())


def _in_reasoning(capture: Capture, reasoning: str) -> Iterator[Symptom]:
    for marker in _stray(reasoning, capture.known_model):
        if _OF_CALLS.search(marker[0]):
            seen = f"The reasoning holds the marker {marker[0]!r}, and no call or answer came"
            advice = "Update the server, whose reasoning parser should end at a call, or turn thinking off."
            yield Symptom("marker-leaked", _step_of(capture, "reasoning", marker.start()), seen, advice=advice)
            return


def _in_call(call: SentCall, pattern: re.Pattern[str], requested: set[str]) -> Iterator[Symptom]:
    found = pattern.search(call.name)
    if found and found[0] not in requested:
        yield Symptom("marker-leaked", call.step, f"The name {brief(call.name)} holds the marker {found[0]!r}")
    text = call.call.arguments or ""
    if "\\" not in text and not pattern.search(text):
        return
    arguments: Any = arguments_or_text(call.call)
    step = call.fragments[-1][0] if call.fragments else call.step
    for name in arguments if isinstance(arguments, dict) else ():
        found = pattern.search(name)
        if found and found[0] not in requested:
            yield Symptom("marker-leaked", step, f"The name {brief(name)} holds the marker {found[0]!r}")
    for value in strings_in(list(arguments.values()) if isinstance(arguments, dict) else arguments):
        unasked = [marker for marker in pattern.findall(value) if marker not in requested]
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
