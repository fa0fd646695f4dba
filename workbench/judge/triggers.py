"""What is particular about the output at a fault. The first trait that applies is taken as the fault's trigger."""

import keyword
import re
from collections.abc import Iterable, Iterator

from workbench.judge.align import JsonText
from workbench.judge.compare import argument_strings, arguments_or_text, strings_in
from workbench.judge.findings import Finding
from workbench.judge.truth import Truth
from workbench.trace import Parse

_ABOUT_A_WHOLE_CALL = ("missing-call", "invalid-json", "parser-error")
_FEW_CHARACTERS = 8
# The rarest first, as ordinary text often holds the last ones and is none the worse for it.
_CHARACTERS = {
    "a long run of one character": r"(\w)\1{30}",
    "a carriage return": r"\r",
    "a control character": r"[\x00-\x08\x0b-\x1f\x7f]",
    "an invisible character": r"[\xa0\u2000-\u200c\u2028\u2029\u3000\ufeff]",
    "U+FFFD or U+2581, which decoders use": "[\ufffd▁]",
    "characters beyond ASCII": r"[^\x00-\x7f]",
    "a backslash": r"\\",
    "<, > or &": "[<>&]",
    "a bracket": r"[][{}()]",
    "a quote": "[\"']",
}


def trigger(truth: Truth, finding: Finding, multi_token: bool) -> str:
    """Where only `multi_token` deltas show a fault, the chunking is the likelier trigger than a common trait."""
    fixture = truth.fixture
    if finding.kind in ("index-reused", "index-missing"):
        return ""  # how calls are numbered does not depend on what they say
    loses_a_finished_call = finding.kind in ("missing-call", "invalid-json")
    if fixture.truncated and not (multi_token and loses_a_finished_call):
        return "max_tokens cuts the output short"
    expected = fixture.expected
    if expected is None or "malformed" in fixture.tags:
        return "the output is off format"
    texts = {
        "a value": argument_strings(expected),
        "the reasoning": [expected.reasoning_content or ""],
        "the content": [expected.content or ""],
    }
    if finding.kind == "changed-type":  # a marker elsewhere does not change this value's type
        texts = {"a value": [_wanted_text(truth, finding)]}
    for where, found in texts.items():
        if any(marker in "\n".join(found) for marker in fixture.markers):
            return f"{where} holds a marker"
    if truth.reading.problem:
        return "the output is off format"
    if finding.field in ("content", "reasoning_content"):
        return next(_traits_of_text(truth, finding, expected), "")
    if finding.kind in _ABOUT_A_WHOLE_CALL or finding.field.endswith(".name"):
        return "" if multi_token else next(_traits_of_call(truth, finding, expected), "")
    return next(_traits_of_value(truth, finding), "")


def _traits_of_text(truth: Truth, finding: Finding, expected: Parse) -> Iterator[str]:
    text = (getattr(expected, finding.field) or "").rstrip()
    if any(_ends_as_it_starts(text, marker) for marker in truth.fixture.markers):
        yield "the text ends as a marker starts"
    if finding.field == "content" and finding.kind == "dropped-text":
        calls = [truth.byte(span.start) for span in truth.reading.spans if span.call is not None]
        if calls:
            yield f"text {'follows' if finding.end > calls[0] else 'precedes'} a call"
        if re.match(r"\s*[\[{<]", expected.content or ""):
            yield "the content starts as a call would"
    if finding.kind in ("dropped-text", "dropped-whitespace") and len(set(finding.text)) <= _FEW_CHARACTERS:
        yield from _characters("the text", [finding.text])


def _ends_as_it_starts(text: str, marker: str) -> bool:
    return any(text.endswith(marker[:end]) for end in range(1, len(marker)))


def _traits_of_call(truth: Truth, finding: Finding, expected: Parse) -> Iterator[str]:
    at = truth.character(finding.start)
    number = next((span.call for span in truth.spans(at, at + 1) if span.call is not None), None)
    if number is None and len(expected.tool_calls) == 1:
        number = 0
    if number is None or number >= len(expected.tool_calls):
        return
    call = expected.tool_calls[number]
    arguments = arguments_or_text(call)
    if re.search(r"\W", call.name):
        yield "the tool's name holds punctuation"
    if call.name[0].isdigit():
        yield "the tool's name starts with a digit"
    if not arguments:
        yield "the call has no arguments"
    yield from _traits_of_keys(arguments)
    if number:
        yield "the call is not the first"
    # The finding points at no value, so one is blamed only where there is little else, as after shrinking.
    if len(set("".join(strings_in(arguments)))) > _FEW_CHARACTERS:
        return
    yield from _characters("a value", strings_in(arguments))
    if re.search(r"[:,\[] ?-\d", call.arguments or ""):
        yield "a number is negative"
    if re.search(r"\d{16}|\d[eE][+-]\d", call.arguments or ""):
        yield "a number is very large or has an exponent"
    yield from _characters("the content", [expected.content or ""])


def _traits_of_keys(keys: Iterable[str]) -> Iterator[str]:
    for key in keys:
        if re.search(r"\W|^[_\d]|[^ -~]", key):
            yield "an argument's name is not a plain word"
        if key in ("arguments", "parameters") or keyword.iskeyword(key):
            yield "an argument's name is a reserved word"


def _characters(where: str, texts: Iterable[str]) -> Iterator[str]:
    text = "".join(texts)
    return (f"{where} holds {name}" for name, pattern in _CHARACTERS.items() if re.search(pattern, text))


def _traits_of_schema(truth: Truth, call: int, key: object) -> Iterator[str]:
    if call >= len(truth.reading.parse.tool_calls):
        return
    name = truth.reading.parse.tool_calls[call].name
    schemas = {tool["function"]["name"]: tool["function"].get("parameters") for tool in truth.fixture.tools}
    properties = (schemas.get(name) or {}).get("properties")
    schema = properties.get(key) if isinstance(properties, dict) else None
    if not isinstance(schema, dict):
        yield "an argument is not among the schema's properties"
    elif "$ref" in schema:
        yield "an argument's schema is a $ref"
    elif schema.keys() & {"anyOf", "oneOf", "allOf"}:
        yield "an argument's schema combines others"
    elif not schema.get("type"):
        yield "an argument's schema gives no type"
    elif not isinstance(schema["type"], str):
        yield "an argument's schema gives a list of types"


def _traits_of_value(truth: Truth, finding: Finding) -> Iterator[str]:
    start, end = truth.character(finding.start), truth.character(finding.end)
    spans = [span for span in truth.spans(start, end) if span.role in ("key", "value")]
    if finding.kind == "changed-type":
        if spans and len(spans[0].path) == 1:
            yield from _traits_of_schema(truth, spans[0].call or 0, spans[0].path[0])
        if finding.wanted and _wanted_text(truth, finding).startswith('"'):
            yield "a string looks like another type"
        if spans and len(spans[0].path) > 1:
            yield "the value is nested"
        if re.search(r"\d{16}|\d[eE]", finding.text):
            yield "a number is very large or has an exponent"
        return
    if spans and spans[0].role == "key":
        yield from _traits_of_keys([spans[0].text])
        if re.search(r':\s*(""|null|\[\]|\{\})$', _wanted_text(truth, finding)):
            yield "a value is empty"
        return
    if finding.kind == "dropped-whitespace" and _is_at_an_edge(truth, finding):
        yield "a value starts or ends with whitespace"
    texts = [finding.text]
    if "\\" in truth.raw[start:end]:  # the character was written as an escape
        texts.append("\\")
    yield from _characters("a value", texts)


def _is_at_an_edge(truth: Truth, finding: Finding) -> bool:
    """Whether what should have come touches one of its string's quotes, or only more of the same lies between."""
    if finding.wanted is None:
        return False
    arguments, lost = _wanted_arguments(truth, finding), _wanted_text(truth, finding)
    for start, end in JsonText(arguments).values.values():
        if arguments[start] == '"' and start < finding.wanted.start < end:
            sides = arguments[start + 1 : finding.wanted.start], arguments[finding.wanted.end : end - 1]
            return any(not side.replace(lost, "") for side in sides)
    return False


def _wanted_text(truth: Truth, finding: Finding) -> str:
    """The JSON text of what should have come."""
    if finding.wanted is None:
        return ""
    return _wanted_arguments(truth, finding)[finding.wanted.start : finding.wanted.end]


def _wanted_arguments(truth: Truth, finding: Finding) -> str:
    if finding.wanted is None or truth.fixture.expected is None:
        return ""
    number = int(finding.wanted.channel.partition(":")[2])
    return truth.fixture.expected.tool_calls[number].arguments or ""
