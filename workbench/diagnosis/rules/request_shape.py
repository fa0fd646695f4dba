"""Checks of a request's tools and settings against what its API takes."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from workbench.diagnosis.capture import Capture
from workbench.diagnosis.rules.dialects import dialect_for
from workbench.diagnosis.symptoms import Symptom
from workbench.schema import BrokenSchema, check_tool_schema
from workbench.text import brief, utf8
from workbench.trace import Json
from workbench.wire.request import Request, function_of

# Rules of thumb: no provider publishes the point at which models start to slip.
MANY_TOOLS, DEEP, MANY_OPTIONAL, LONG_DESCRIPTION, LARGE = 30, 4, 12, 2000, 100_000
_SUBSCHEMAS = ("items", "anyOf", "allOf", "oneOf", "prefixItems")
_NAMED_SUBSCHEMAS = ("properties", "$defs", "definitions")


def check_request(request: Request, capture: Capture) -> Iterator[Symptom]:
    for symptom in (*_check_tools(request, capture), *_check_choice(request, capture), *_check_flags(request, capture)):
        yield replace(symptom, refusable=True)


def _check_tools(request: Request, capture: Capture) -> Iterator[Symptom]:
    tools, at = request.body.get("tools") or [], request.where("$.tools")
    if request.protocol in ("gemini", "bedrock"):
        for function in request.functions.values():
            yield from _check_function(function, at)
        return
    if not isinstance(tools, list):
        yield Symptom("tool-spec-invalid", at, "`tools` is not an array")
        return
    names: set[str] = set()
    for place, tool in enumerate(tools):
        yield from _check_tool(tool, request, capture, request.where(f"$.tools[{place}]"), names)
    size = len(utf8(json.dumps(tools, ensure_ascii=False, separators=(",", ":"))))
    seen = f"The {len(tools)} tools take {size:,} bytes"
    dialect = dialect_for("tool-spec-too-large", capture)
    if dialect and size > dialect.limit:
        yield Symptom(dialect.code, at, f"{seen}, and {dialect.cited}")
    elif size > LARGE or len(tools) > MANY_TOOLS:
        yield Symptom("schema-complex", at, seen)


def _check_tool(tool: Any, request: Request, capture: Capture, at: str, names: set[str]) -> Iterator[Symptom]:
    if not isinstance(tool, dict):
        yield Symptom("tool-spec-invalid", at, "The tool is not an object")
        return
    is_function = tool.get("type") in (None, "function") or "function" in tool or "input_schema" in tool
    if not is_function and not (request.protocol == "messages" and tool.get("type") == "custom"):
        return  # one that the provider runs itself, or that takes free text
    function = function_of(tool)
    name = function.get("name")
    if problem := _wrapping_problem(tool, request, capture):
        yield Symptom("tool-spec-invalid", at, problem)
    elif not isinstance(name, str) or not name:
        yield Symptom("tool-spec-invalid", at, "The tool has no name")
    elif name in names:
        yield Symptom("tool-spec-invalid", at, f"Two tools are named {brief(name)}")
    elif not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        seen = f"{brief(name)} is not 1 to 64 letters, digits, _ or -, as some providers demand"
        yield Symptom("tool-spec-invalid", at, seen, "error" if re.search(r"\s", name) else "note")
    names.add(str(name))
    yield from _check_function(function, at)
    nested = tool.get("function")
    if (nested if isinstance(nested, dict) else tool).get("strict") is True:
        problems = _strict_problems(function.get("parameters"), "$", all_required=request.protocol != "messages")
        if problem := next(problems, None):
            yield Symptom("tool-spec-invalid", at, f"{brief(name)} is strict, but {problem}")


def _wrapping_problem(tool: Json, request: Request, capture: Capture) -> str | None:
    is_nested = isinstance(tool.get("function"), dict)
    if request.protocol in ("chat", "ollama"):
        may_lack_type = request.protocol == "ollama" or dialect_for("tool-spec-invalid", capture)
        if not is_nested or (tool.get("type") != "function" and not may_lack_type):
            return 'This API takes a tool as {"type": "function", "function": {…}}'
        if "parameters" in tool or "input_schema" in tool["function"]:
            return "This API takes a tool's schema as `parameters`, inside `function`"
    elif is_nested:
        return "This API takes a tool's name at its top, not inside `function`"
    elif request.protocol == "messages" and "input_schema" not in tool:
        return "The tool has no `input_schema`, which Anthropic's Messages requires"
    return None


def _check_function(function: Json, at: str) -> Iterator[Symptom]:
    schema = function.get("parameters", {})
    if not isinstance(schema, dict) or schema.get("type", "object") != "object":
        yield Symptom("tool-spec-invalid", at, "The parameters are not the JSON Schema of an object")
        return
    try:
        check_tool_schema(schema)
    except BrokenSchema as error:
        # Python lacks some of JavaScript's patterns.
        is_pattern = getattr(error.__context__, "validator", None) == "format"
        yield Symptom(
            "tool-spec-invalid", at, f"The parameters are not a JSON Schema: {error}", "note" if is_pattern else "error"
        )
        return
    depth, optional = _measure(schema)
    length = len(str(function.get("description", "")))
    excesses = []
    if depth > DEEP:
        excesses.append(f"nests objects {depth} deep")
    if optional > MANY_OPTIONAL:
        excesses.append(f"has {optional} optional fields")
    if length > LONG_DESCRIPTION:
        excesses.append(f"has a description of {length:,} characters")
    if excesses:
        yield Symptom("schema-complex", at, f"{brief(function.get('name'))} {' and '.join(excesses)}")


def _strict_problems(schema: Any, path: str, all_required: bool) -> Iterator[str]:
    """In strict mode every object is closed, and at OpenAI every field is required.

    Their SDKs do the same: see `lib/_pydantic.py` in openai, `lib/_parse/_transform.py` in anthropic.
    """
    if not isinstance(schema, dict):
        return
    fields = schema.get("properties")
    if schema.get("type") == "object" or isinstance(fields, dict):
        if schema.get("additionalProperties") is not False:
            yield f"the object at {path} lacks `additionalProperties: false`"
        optional = _optional_fields(schema)
        if all_required and optional:
            yield f"`required` at {path} lacks {brief(sorted(optional))}"
    for keyword in _SUBSCHEMAS:
        inner = schema.get(keyword)
        for subschema in inner if isinstance(inner, list) else [inner]:
            yield from _strict_problems(subschema, f"{path}.{keyword}", all_required)
    for keyword in _NAMED_SUBSCHEMAS:
        if isinstance(schema.get(keyword), dict):
            for name, subschema in schema[keyword].items():
                yield from _strict_problems(subschema, f"{path}.{name}", all_required)


def _optional_fields(schema: Json) -> set[str]:
    fields, required = schema.get("properties"), schema.get("required")
    if not isinstance(fields, dict):
        return set()
    return fields.keys() - (map(str, required) if isinstance(required, list) else ())


def _measure(schema: Any) -> tuple[int, int]:
    """How deep the objects of a schema nest, and how many of their fields are optional."""
    if not isinstance(schema, dict | list):
        return 0, 0
    depth, optional = 0, 0
    for item in schema.values() if isinstance(schema, dict) else schema:
        inner_depth, inner_optional = _measure(item)
        depth, optional = max(depth, inner_depth), optional + inner_optional
    if isinstance(schema, dict) and schema.get("properties"):
        return depth + 1, optional + len(_optional_fields(schema))
    return depth, optional


def _check_choice(request: Request, capture: Capture) -> Iterator[Symptom]:
    (choice, name), at = request.choice, request.where("$.tool_choice")
    named = [name] if name else request.allowed_names or []
    unknown = [each for each in named if each not in request.functions]
    if problem := _choice_problem(request):
        yield Symptom("tool-choice-unsupported", at, problem, "error", remedy="Write tool_choice as this API takes it.")
    elif choice not in ("auto", "none", "required", "named"):
        yield Symptom("tool-choice-unsupported", at, f"No API defines the tool_choice {brief(choice)}", "error")
    elif unknown and not _names_hosted_tool(request):
        yield Symptom("tool-spec-invalid", at, f"tool_choice names {brief(unknown[0])}, which is not among the tools")
    elif choice != "auto" and (dialect := dialect_for("tool-choice-unsupported", capture)):
        yield Symptom(dialect.code, at, f"tool_choice is {choice}, but {dialect.cited}")


def _names_hosted_tool(request: Request) -> bool:
    return bool(re.search(r'"type": "(?:mcp|namespace)"', json.dumps(request.body.get("tool_choice"))))


def _choice_problem(request: Request) -> str | None:
    choice = request.body.get("tool_choice")
    if not choice:
        return None
    if request.protocol == "messages":
        if not isinstance(choice, dict) or choice.get("type") not in ("auto", "any", "tool", "none"):
            return 'Messages takes tool_choice as {"type": "auto"}, "any", "none", or "tool" with a name'
        if choice["type"] == "tool" and "name" not in choice:
            return "tool_choice has the type `tool` and no name"
        return None
    if not isinstance(choice, dict):
        return None
    if choice.get("type") == "allowed_tools":
        return _allowed_tools_problem(choice, request.protocol)
    if request.protocol == "responses":
        return 'Responses takes a named tool as {"type": "function", "name": …}' if "function" in choice else None
    nested = choice.get("function") or choice.get("custom")
    if not isinstance(nested, dict) or "name" not in nested:
        return 'Chat Completions takes a named tool as {"type": "function", "function": {"name": …}}'
    return None


def _allowed_tools_problem(choice: Json, protocol: str) -> str | None:
    is_flat = protocol == "responses"
    allowed = choice if is_flat else choice.get("allowed_tools")
    place = "beside its type" if is_flat else "inside `allowed_tools`"
    if not isinstance(allowed, dict) or allowed.get("mode") not in ("auto", "required"):
        return f"This API takes the mode of allowed_tools, auto or required, {place}"
    if not isinstance(allowed.get("tools"), list):
        return f"This API takes the list of allowed tools {place}"
    for tool in allowed["tools"]:
        if not isinstance(tool, dict) or (tool.get("type") == "function" and ("function" in tool) == is_flat):
            return "An allowed tool must have the same shape as in `tools`"
    return None


def _check_flags(request: Request, capture: Capture) -> Iterator[Symptom]:
    body = request.body
    if request.parallel_calls:
        yield Symptom("parallel-calls-on", request.where("$.parallel_tool_calls"), "Parallel calls are switched on")
    dialect = dialect_for("tool-stream-without-stream", capture)
    if dialect and body.get("tool_stream") and not request.is_streamed:
        seen = f"tool_stream is on and stream is off, but {dialect.cited}"
        yield Symptom(dialect.code, request.where("$.tool_stream"), seen)
