"""The user's own tools: reading them from a file, and scenarios that call them with awkward but valid values."""

import math
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from workbench.corpus.scenarios import Scenario
from workbench.errors import InputError
from workbench.files import notify
from workbench.parser.schema import Schema
from workbench.schema import BrokenSchema, argument_problems, as_written, check_tool_schema
from workbench.trace import Json
from workbench.wire.request import is_request, plain_request, read_request
from workbench.wire.request_file import body_in

ToolsSource = str | Path | Json | list[Json]
_MAX_DEPTH = 4  # a schema may refer to itself
_MAX_ITEMS = 20
# Where a value that we make up may break one of these, the schema's own example serves better.
_HARD_RULES = {"pattern", "multipleOf", "uniqueItems", "contains", "not", "oneOf", "if", "minProperties"}
_NO_PARAMETERS = {"type": "object", "properties": {}}


@dataclass(frozen=True)
class _Style:
    """The values that one scenario gives to whatever a schema leaves free."""

    name: str
    about: str
    text: str = "sample"
    integer: int = 3
    number: float = 2.5
    is_empty: bool = False  # null where that is allowed, and empty lists

    def varied(self, place: int) -> "_Style":
        """For the item at that place of a list whose items must differ."""
        if place == 0:
            return self
        return replace(self, text=f"{place}{self.text}", integer=self.integer + place, number=self.number + place)


_PLAIN = _Style("plain", "Plain values.")
_AWKWARD = (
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
    if isinstance(source, str | Path):
        where, value = str(source), body_in(Path(source))[0]
    else:
        where, value = "`tools`", source
    tools = []
    for function in _functions(value, where):
        parameters = function.get("parameters") or _NO_PARAMETERS
        tools.append({"type": "function", "function": function | {"parameters": parameters}})
    if not tools:
        raise InputError(f"{where} holds no tools. Give a request, a list of tools, or the result of MCP's tools/list.")
    return tools


def _functions(value: Any, where: str) -> list[Json]:
    if isinstance(value, dict) and is_request(value) and value.keys() != {"tools"}:
        return list(read_request(value, where).functions.values())
    for wrapper in ("result", "tools"):
        if isinstance(value, dict) and wrapper in value:
            value = value[wrapper]
    if isinstance(value, dict) and value.keys() & {"function", "parameters", "input_schema", "inputSchema"}:
        value = [value]
    if not isinstance(value, list):
        return []
    tools = [_as_api_tool(entry) for entry in value if isinstance(entry, dict)]
    return list(plain_request(tools).functions.values())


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
    schema = Schema.of(parameters)
    plain = _object(schema, _PLAIN, 0)
    for key in list(plain):
        # An optional argument that we cannot make valid is left out.
        without = {other: value for other, value in plain.items() if other != key}
        if len(argument_problems(parameters, without)) < len(argument_problems(parameters, plain)):
            plain = without
    if problems := argument_problems(parameters, plain):
        raise BrokenSchema(f"no valid arguments were found ({problems[0]}). Give that part `examples`")
    found = {_PLAIN: plain}
    for style in _AWKWARD:
        arguments, wanted = dict(plain), _object(schema, style, 0)
        for key in plain:
            if key in wanted and not argument_problems(parameters, arguments | {key: wanted[key]}):
                arguments[key] = wanted[key]
        if arguments not in found.values():
            found[style] = arguments
    return found


def _value(schema: Schema, style: _Style, depth: int) -> Any:
    rules, types = _rules(schema), schema.types()
    if "const" in rules:
        return rules["const"]
    if rules.get("enum"):
        return rules["enum"][0 if style is _PLAIN else -1]
    if style is _PLAIN and rules.get("examples") and rules.keys() & _HARD_RULES:
        return rules["examples"][0]
    if "null" in types and (style.is_empty or len(types) == 1 or depth >= _MAX_DEPTH):
        return None
    if "string" in types:
        return _string(rules, style)
    if "number" in types:
        return _number(rules, style)
    if "boolean" in types:
        return not style.is_empty
    if "array" in types:
        return _array(schema, style, depth)
    if "object" in types or "properties" in rules:
        return _object(schema, style, depth)
    return _string(rules, style)


def _rules(schema: Schema) -> Json:
    """The keywords of all its branches. The first to have a keyword decides."""
    rules: Json = {}
    for branch in reversed(schema.branches()):
        rules |= branch
    return rules


def _object(schema: Schema, style: _Style, depth: int) -> Json:
    rules, keys = _rules(schema), []
    for branch in schema.branches():
        keys += branch.get("properties", ())
    if not keys and isinstance(rules.get("additionalProperties"), dict) and not style.is_empty:
        keys = ["key"]  # a map, whose keys are free
    if depth >= _MAX_DEPTH:
        keys = [key for key in keys if key in rules.get("required", ())]
    if depth >= 2 * _MAX_DEPTH:
        keys = []
    return {key: _value(schema.member(key), style, depth + 1) for key in keys}


def _array(schema: Schema, style: _Style, depth: int) -> list[Any]:
    rules = _rules(schema)
    wanted = 0 if style.is_empty or depth >= _MAX_DEPTH else 1
    count = len(rules.get("prefixItems", ())) or min(max(wanted, rules.get("minItems", 0)), _MAX_ITEMS)
    if count and not rules.keys() & {"uniqueItems", "prefixItems"}:
        return [_value(schema.item(0), style, depth + 1)] * count
    styles = [style.varied(place) if rules.get("uniqueItems") else style for place in range(count)]
    return [_value(schema.item(place), its_style, depth + 1) for place, its_style in enumerate(styles)]


def _number(rules: Json, style: _Style) -> float:
    is_integer = "number" not in str(rules.get("type"))
    lowest = max(rules.get("minimum", -math.inf), rules.get("exclusiveMinimum", -math.inf))
    highest = min(rules.get("maximum", math.inf), rules.get("exclusiveMaximum", math.inf))
    margin = 1 if highest >= lowest + 2 else (highest - lowest) / 2
    if lowest == rules.get("exclusiveMinimum"):
        lowest += margin
    if highest == rules.get("exclusiveMaximum"):
        highest -= margin
    allowed: float = max(lowest, min(style.integer if is_integer else style.number, highest))
    if step := rules.get("multipleOf", 1 if is_integer else None):
        multiple = as_written(allowed) // as_written(step) * as_written(step)
        if lowest > -math.inf and multiple < as_written(lowest):
            multiple += as_written(step)
        return int(multiple) if is_integer or multiple.denominator == 1 else float(multiple)
    return allowed


def _string(rules: Json, style: _Style) -> str:
    if rules.get("format") in _FORMATS:
        return _FORMATS[rules["format"]]
    if "pattern" in rules and style is _PLAIN:
        default = rules.get("default")
        return default if isinstance(default, str) else _matching(rules["pattern"])
    shortest = min(rules.get("minLength", 0), 10_000)
    return style.text.ljust(shortest, "x")[: rules.get("maxLength")]


def _matching(pattern: str) -> str:
    from hypothesis import find, settings, strategies
    from hypothesis.errors import HypothesisException

    try:
        quick = settings(database=None, derandomize=True, max_examples=20)
        return find(strategies.from_regex(pattern, fullmatch=True), bool, settings=quick)
    except (HypothesisException, re.error):
        return ""
