"""The user's own tools: reading them from a file, and scenarios that call them with awkward but valid values."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from workbench.corpus.json_schema import BrokenSchema, argument_problems, check_tool_schema
from workbench.corpus.scenarios import Scenario
from workbench.errors import InputError
from workbench.files import notify, read_json
from workbench.formats.schema_types import Schema
from workbench.trace import Json
from workbench.wire.request import function_of

ToolsSource = str | Path | Json | list[Json]
_MAX_DEPTH = 4  # a schema may refer to itself


@dataclass(frozen=True)
class _Style:
    """The values that one scenario gives to whatever a schema leaves free."""

    name: str
    about: str
    text: str = "sample"
    integer: int = 3
    number: float = 2.5
    is_empty: bool = False  # null where that is allowed, and empty lists


_STYLES = (
    _Style("plain", "Plain values."),
    _Style("whitespace", "Strings with whitespace at their edges.", text="  indented\n\tline\n"),
    _Style("lookalike", "Strings that look like numbers.", text="3.10"),
    _Style("json-text", "Strings that hold JSON.", text='{"a": [1, true]}'),
    _Style("escapes", "Strings with quotes, backslashes and tags.", text='say "hi" in C:\\new & <b>it\'s</b>'),
    _Style("unicode", "Characters that span several tokens.", text="Grüße, 東京 🫠"),
    _Style("extremes", "A long integer, and an exponent.", integer=9007199254740993, number=1e-07),
    _Style("empty", "Empty strings and lists, zeros and nulls.", text="", integer=0, number=0.0, is_empty=True),
)
_FORMATS = {
    "date": "2026-01-31",
    "date-time": "2026-01-31T09:30:00Z",
    "email": "a@example.com",
    "uri": "https://example.com/a",
}


def read_tools(source: ToolsSource) -> list[Json]:
    """The tools of a request, of a list, or of MCP's `tools/list`, as Chat Completions takes them."""
    is_file = isinstance(source, str | Path)
    value: Any = read_json(Path(source)) if isinstance(source, str | Path) else source
    where = str(source) if is_file else "`tools`"
    for wrapper in ("result", "tools"):
        if isinstance(value, dict) and wrapper in value:
            value = value[wrapper]
    entries = value if isinstance(value, list) else [value]
    functions = [function_of(_as_api_tool(entry)) for entry in entries if isinstance(entry, dict)]
    named = {function["name"]: function for function in functions if isinstance(function.get("name"), str)}
    if not named:
        raise InputError(f"{where} holds no tools. Give a request, a list of tools, or the result of MCP's tools/list.")
    empty = {"parameters": {"type": "object", "properties": {}}}
    return [
        {"type": "function", "function": function | (empty if "parameters" not in function else {})}
        for function in named.values()
    ]


def _as_api_tool(entry: Json) -> Json:
    return entry | {"parameters": entry["inputSchema"]} if "inputSchema" in entry else entry


def scenarios_for(tools: list[Json]) -> list[Scenario]:
    """For each tool, a call in each style that makes a difference to its arguments."""
    scenarios: list[Scenario] = []
    for tool in tools:
        name = tool["function"]["name"]
        slug = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-") or "tool"
        while any(scenario.name == f"{slug}-plain" for scenario in scenarios):
            slug += "-2"
        try:
            styled = _arguments_by_style(tool["function"]["parameters"])
        except BrokenSchema as error:
            notify(f"The tool {name} is left out, as its schema cannot be used: {error}")
            continue
        for style, arguments in styled.items():
            message = {
                "content": None,
                "reasoning_content": None,
                "tool_calls": [{"name": name, "arguments": arguments}],
            }
            scenarios.append(Scenario(f"{slug}-{style.name}", message, [tool], style.about, ["x-own-tools"]))
    if not scenarios:
        raise InputError("No call could be made up for these tools. Mend their schemas, or add `examples` to them.")
    return scenarios


def _arguments_by_style(parameters: Json) -> dict[_Style, Json]:
    check_tool_schema(parameters)
    schema = Schema([parameters], parameters)
    plain = _value(schema, _STYLES[0], 0, "object")
    for key in list(plain):
        # An optional argument that we cannot make valid is left out.
        without = {other: value for other, value in plain.items() if other != key}
        if len(argument_problems(parameters, without)) < len(argument_problems(parameters, plain)):
            plain = without
    if problems := argument_problems(parameters, plain):
        raise BrokenSchema(f"no valid arguments were found ({problems[0]}). Give that part `examples`")
    found = {_STYLES[0]: plain}
    for style in _STYLES[1:]:
        arguments, wanted = dict(plain), _value(schema, style, 0, "object")
        for key in plain:
            if not argument_problems(parameters, arguments | {key: wanted[key]}):
                arguments[key] = wanted[key]
        if arguments not in found.values():
            found[style] = arguments
    return found


def _value(schema: Schema, style: _Style, depth: int, kind: str | None = None) -> Any:
    rules: Json = {}
    for branch in reversed(schema.branches()):
        rules |= branch
    types = schema.types()
    if kind is None:
        if "const" in rules:
            return rules["const"]
        if rules.get("enum"):
            return rules["enum"][0 if style is _STYLES[0] else -1]
        if "null" in types and (style.is_empty or len(types) == 1 or depth >= _MAX_DEPTH):
            return None
        kinds = ("string", "number", "boolean", "array", "object")
        kind = next((kind for kind in kinds if kind in types), "object" if "properties" in rules else "string")
    if kind == "object":
        keys = [key for branch in schema.branches() for key in branch.get("properties") or ()]
        wanted = [key for key in keys if depth < _MAX_DEPTH or key in rules.get("required", ())]
        return {key: _value(schema.member(key), style, depth + 1) for key in wanted if depth < 2 * _MAX_DEPTH}
    if kind == "array":
        count = max(rules.get("minItems", 0), 0 if style.is_empty or depth >= _MAX_DEPTH else 1)
        return [_value(schema.item(), style, depth + 1)] * min(count, 20)
    if kind == "boolean":
        return not style.is_empty
    return _number(rules, style) if kind == "number" else _string(rules, style)


def _number(rules: Json, style: _Style) -> float:
    number = style.number if "number" in str(rules.get("type")) else style.integer
    lowest = rules.get("minimum", rules.get("exclusiveMinimum", -float("inf")) + 1)
    highest = rules.get("maximum", rules.get("exclusiveMaximum", float("inf")) - 1)
    return float((lowest + highest) / 2) if lowest > highest else max(lowest, min(number, highest))


def _string(rules: Json, style: _Style) -> str:
    if rules.get("format") in _FORMATS:
        return _FORMATS[rules["format"]]
    if "pattern" in rules and style is _STYLES[0]:
        given = [text for text in (*rules.get("examples", ()), rules.get("default")) if isinstance(text, str)]
        return given[0] if given else _matching(rules["pattern"])
    return style.text.ljust(min(rules.get("minLength", 0), 10_000), "x")[: rules.get("maxLength")]


def _matching(pattern: str) -> str:
    from hypothesis import find, settings, strategies
    from hypothesis.errors import HypothesisException

    try:
        quick = settings(database=None, derandomize=True, max_examples=20)
        return find(strategies.from_regex(pattern, fullmatch=True), bool, settings=quick)
    except (HypothesisException, re.error):
        return ""
