"""Changes to a tool's schema that may get a call past a bug, each with the call as it would then be."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from workbench.corpus.own_tools import OwnCall
from workbench.parser.schema import object_in
from workbench.schema import schema_of
from workbench.trace import Json


def schema_changes(call: OwnCall, key: str | None) -> Iterator[tuple[str, OwnCall]]:
    """What to do, in a sentence, and the changed call. The smallest change comes first."""
    if (renamed := with_plain_names(call)).message != call.message:
        yield "Use only letters, digits and underscores in the names of the tool and its arguments.", renamed
    if key is None or key not in call.arguments:
        return
    value = call.arguments[key]
    declared = object_in(object_in(call.function["parameters"], "properties"), key)
    if declared.get("type") != (kind := schema_of(value)["type"]):
        yield f'Declare the argument with a plain "type": "{kind}".', _with_value(call, key, value)
    if isinstance(value, str):
        lines = value.split("\n")
        yield "Declare the argument as a list of lines, which you join.", _with_value(call, key, lines)
    elif type(value) in (int, float):
        yield "Declare the argument as a string, which you convert.", _with_value(call, key, str(value))


def with_plain_names(call: OwnCall, but: str | None = None) -> OwnCall:
    def plain(name: str) -> str:
        return name if name == but else re.sub(r"\W", "_", name)

    parameters = call.function["parameters"]
    parameters = parameters | {
        "properties": {plain(key): schema for key, schema in parameters.get("properties", {}).items()},
        "required": [plain(key) for key in parameters.get("required", ())],
    }
    arguments = {plain(key): value for key, value in call.arguments.items()}
    return _changed(call, call.function | {"name": plain(call.function["name"]), "parameters": parameters}, arguments)


def _with_value(call: OwnCall, key: str, value: Any) -> OwnCall:
    parameters = call.function["parameters"]
    parameters = parameters | {"properties": parameters.get("properties", {}) | {key: schema_of(value)}}
    return _changed(call, call.function | {"parameters": parameters}, call.arguments | {key: value})


def _changed(call: OwnCall, function: Json, arguments: Json) -> OwnCall:
    message = call.message | {"tool_calls": [{"name": function["name"], "arguments": arguments}]}
    return replace(call, message=message, tools=[{"type": "function", "function": function}])
