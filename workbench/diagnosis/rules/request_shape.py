"""Checks of a request's shape: its tools and its settings."""

import json
import re
from collections.abc import Iterator
from typing import Any

from workbench.corpus.json_schema import BrokenSchema, check_tool_schema
from workbench.diagnosis.capture import Capture
from workbench.diagnosis.symptoms import Symptom, dialect_for
from workbench.judge.compare import brief
from workbench.wire.request import Request, function_of

# Rules of thumb: no provider publishes the point at which models start to slip.
MANY_TOOLS, DEEP, MANY_OPTIONAL, LONG_DESCRIPTION, LARGE = 30, 4, 12, 2000, 100_000


def check_request(request: Request, capture: Capture) -> Iterator[Symptom]:
    body, tools = request.body, request.body.get("tools") or []
    if not isinstance(tools, list):
        yield Symptom("tool-spec-invalid", request.where("$.tools"), "`tools` is not an array")
        return
    names: set[str] = set()
    for place, tool in enumerate(tools):
        yield from _check_tool(tool, request, request.where(f"$.tools[{place}]"), names)
    size = len(json.dumps(tools, ensure_ascii=False, separators=(",", ":")).encode(errors="replace"))
    seen = f"The {len(tools)} tools take {size:,} bytes"
    if (rule := dialect_for("tool-spec-too-large", capture)) and size > rule.limit:
        yield Symptom(rule.code, request.where("$.tools"), f"{seen}, and {rule.cited}")
    elif size > LARGE or len(tools) > MANY_TOOLS:
        yield Symptom("schema-complex", request.where("$.tools"), seen)
    (choice, name), at = request.choice, request.where("$.tool_choice")
    if choice not in ("auto", "none", "required", "named"):
        yield Symptom("tool-choice-unsupported", at, f"No API defines the tool_choice {brief(choice)}", "error")
    elif name and name not in request.functions:
        yield Symptom("tool-spec-invalid", at, f"tool_choice names {brief(name)}, which is not among the tools")
    elif choice != "auto" and (rule := dialect_for("tool-choice-unsupported", capture)):
        yield Symptom(rule.code, at, f"tool_choice is {choice}, but {rule.cited}")
    if body.get("parallel_tool_calls") is True:
        yield Symptom("parallel-calls-on", request.where("$.parallel_tool_calls"), "Parallel calls are switched on")
    if (
        body.get("tool_stream")
        and not body.get("stream")
        and (rule := dialect_for("tool-stream-without-stream", capture))
    ):
        yield Symptom(
            rule.code, request.where("$.tool_stream"), f"tool_stream is on and stream is off, but {rule.cited}"
        )


def _check_tool(tool: Any, request: Request, at: str, names: set[str]) -> Iterator[Symptom]:
    if not isinstance(tool, dict):
        yield Symptom("tool-spec-invalid", at, "The tool is not an object")
        return
    if tool.get("type") not in (None, "function") and "function" not in tool and "input_schema" not in tool:
        return  # one that the provider runs itself
    function, is_nested = function_of(tool), isinstance(tool.get("function"), dict)
    name, schema = function.get("name"), function.get("parameters", {})
    if request.protocol == "chat" and not (is_nested and tool.get("type") == "function"):
        yield Symptom("tool-spec-invalid", at, 'Chat Completions takes a tool as {"type": "function", "function": {…}}')
    elif request.protocol in ("responses", "messages") and is_nested:
        yield Symptom("tool-spec-invalid", at, "This API takes a tool's name at its top, not inside `function`")
    elif not isinstance(name, str) or not name:
        yield Symptom("tool-spec-invalid", at, "The tool has no name")
    elif name in names:
        yield Symptom("tool-spec-invalid", at, f"Two tools are named {brief(name)}")
    elif not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        seen = f"{brief(name)} is not 1 to 64 letters, digits, _ or -, as some providers demand"
        yield Symptom("tool-spec-invalid", at, seen, "error" if re.search(r"\s", name) else "note")
    names.add(str(name))
    if not isinstance(schema, dict) or schema.get("type", "object") != "object":
        yield Symptom("tool-spec-invalid", at, "The parameters are not the JSON Schema of an object")
        return
    try:
        check_tool_schema(schema)
    except BrokenSchema as error:
        severity = "note" if "is not a 'regex'" in str(error) else ""  # Python lacks some of JavaScript's patterns
        yield Symptom("tool-spec-invalid", at, f"The parameters are not a JSON Schema: {error}", severity)
        return
    depth, optional = _measure(schema)
    length = len(str(function.get("description", "")))
    excesses = [
        f"nests objects {depth} deep" * (depth > DEEP),
        f"has {optional} optional fields" * (optional > MANY_OPTIONAL),
        f"has a description of {length:,} characters" * (length > LONG_DESCRIPTION),
    ]
    if any(excesses):
        yield Symptom("schema-complex", at, f"{brief(name)} {' and '.join(filter(None, excesses))}")


def _measure(schema: Any) -> tuple[int, int]:
    """How deep the objects of a schema nest, and how many of their fields are optional."""
    if not isinstance(schema, dict | list):
        return 0, 0
    fields, optional = None, 0
    if isinstance(schema, dict) and isinstance(fields := schema.get("properties"), dict):
        required = schema.get("required")
        optional = len(fields.keys() - (map(str, required) if isinstance(required, list) else ()))
    inner = [_measure(item) for item in (schema.values() if isinstance(schema, dict) else schema)]
    return max((depth for depth, _ in inner), default=0) + bool(fields), optional + sum(count for _, count in inner)
