"""JSON Schema checks: of files against our schemas, and of arguments against a tool's."""

import json
from functools import cache, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from workbench.errors import InputError
from workbench.files import read_json
from workbench.trace import Json

# jsonschema is imported where it is used. Beside Jupyter's extras that takes seconds, and viewing a run never needs it.
if TYPE_CHECKING:
    from jsonschema import SchemaError, ValidationError
    from jsonschema.protocols import Validator


class BrokenSchema(InputError):
    """A tool's `parameters` cannot be used as a JSON Schema."""


@cache
def _ours(name: str) -> "Validator":
    from jsonschema import Draft202012Validator

    return Draft202012Validator(read_json(Path(__file__).parent / "schemas" / f"{name}.json"))


def schema_problems(name: str, value: Any) -> list[str]:
    """What is wrong with `value` as a fixture, family, results, pieces or strategies record."""
    errors = list(_ours(name).iter_errors(value))
    for error in errors:
        if error.json_path in ("$.spec_version", "$.schema_version", "$.format"):
            return [f"{error.path[0]} {error.instance!r} is not one that this workbench reads (is it out of date?)"]
    # A later minor version of the spec may add fields and tags.
    if isinstance(value, dict) and value.get("spec_version") not in (None, "0.1", "0.2"):
        errors = [e for e in errors if e.validator != "additionalProperties" and not e.json_path.startswith("$.tags[")]
    return [_describe(error) for error in errors]


def part_problems(name: str, part: str, value: Any) -> list[str]:
    """What is wrong with `value` as one field of such a record."""
    errors = _ours(name).iter_errors({part: value})
    return [_describe(error) for error in errors if error.path]


def read_checked(name: str, path: Path) -> Json:
    value: Json = read_json(path)
    if problems := schema_problems(name, value):
        raise InputError(f"{path}: not a valid {name} file: {problems[0]}. Mend it or give another file.")
    return value


def _describe(error: "ValidationError | SchemaError") -> str:
    # The message starts with the value, which may be a whole document.
    message = error.message if len(error.message) < 200 else f"{error.message[:80]} … {error.message[-100:]}"
    return f"{error.json_path}: {message}"


@lru_cache(maxsize=1024)
def _tool_validator(schema_text: str) -> "Validator":
    from jsonschema import Draft202012Validator, SchemaError
    from jsonschema.validators import validator_for
    from referencing import Registry

    schema = json.loads(schema_text)
    try:
        kind = validator_for(schema, default=Draft202012Validator)
        kind.check_schema(schema)
    except SchemaError as error:
        raise BrokenSchema(_describe(error)) from None
    except (TypeError, RecursionError):
        raise BrokenSchema("it is nested too deeply, or `$schema` is not text") from None
    # An empty registry, so that a `$ref` is never fetched.
    return kind(schema, registry=Registry())


def check_tool_schema(parameters: Json | None) -> "Validator":
    return _tool_validator(json.dumps(parameters or {"type": "object"}))


def argument_problems(parameters: Json | None, arguments: Any) -> list[str]:
    """Where `arguments` break a tool's schema. Raises `BrokenSchema` if the schema itself is at fault."""
    from referencing.exceptions import Unresolvable

    try:
        return sorted(_describe(error) for error in check_tool_schema(parameters).iter_errors(arguments))
    except (Unresolvable, RecursionError) as error:
        raise BrokenSchema(f"a `$ref` leads nowhere: {error}") from None
