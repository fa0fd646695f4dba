"""A tool's JSON Schema: whether arguments fit it, and the schema that a value implies. No `$ref` is fetched."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any, cast

from referencing import Registry
from referencing.exceptions import Unresolvable

from workbench.errors import InputError
from workbench.parser.schema import Schema, object_in, type_of
from workbench.text import shortened
from workbench.trace import Json

# jsonschema is imported where it is used. Beside Jupyter's extras that takes seconds, and viewing a run never needs it.
if TYPE_CHECKING:
    from jsonschema import SchemaError, ValidationError
    from jsonschema.protocols import Validator


class BrokenSchema(InputError):
    """A tool's `parameters` cannot be used as a JSON Schema."""


# Whether arguments fit


@lru_cache(maxsize=1024)
def _validator(schema_text: str) -> "Validator":
    from jsonschema import Draft202012Validator, SchemaError
    from jsonschema.validators import validator_for

    schema = json.loads(schema_text)
    try:
        kind = validator_for(schema, default=Draft202012Validator)
        kind.check_schema(schema)
    except SchemaError as error:
        raise BrokenSchema(describe_error(error)) from None
    except (TypeError, RecursionError):
        raise BrokenSchema("it is nested too deeply, or `$schema` is not text") from None
    return _with_exact_multiples(kind)(schema, registry=Registry())  # an empty registry fetches nothing


@cache
def _with_exact_multiples(kind: type["Validator"]) -> type["Validator"]:
    """jsonschema divides floats, so for it 19.99 is no multiple of 0.01."""
    from jsonschema.validators import extend

    return cast(type["Validator"], extend(kind, {"multipleOf": _multiple_of}))  # type: ignore[no-untyped-call]


def _multiple_of(validator: "Validator", step: float, value: Any, _: Json) -> Iterator["ValidationError"]:
    from jsonschema import ValidationError

    if validator.is_type(value, "number") and Decimal(value).is_finite() and as_written(value) % as_written(step):
        yield ValidationError(f"{value!r} is not a multiple of {step}")


def as_written(number: float) -> Fraction:
    if not Decimal(number).is_finite():
        raise BrokenSchema(f"it holds {number}, which is no JSON number")
    return Fraction(number if isinstance(number, int) else str(number))


def check_tool_schema(parameters: Json | None) -> "Validator":
    return _validator(json.dumps(parameters or {"type": "object"}))


def describe_error(error: "ValidationError | SchemaError") -> str:
    return f"{error.json_path}: {shortened(error.message, 200)}"  # it starts with the value, which may be a document


def argument_problems(parameters: Json | None, arguments: Any) -> list[str]:
    """Where `arguments` break a tool's schema. Raises `BrokenSchema` if the schema itself is at fault."""
    try:
        return sorted(map(describe_error, check_tool_schema(parameters).iter_errors(arguments)))
    except (Unresolvable, RecursionError) as error:
        raise BrokenSchema(f"a `$ref` leads nowhere: {error}") from None


def unlisted_keys(parameters: Json, arguments: Json) -> list[str]:
    """The paths of the keys that the schema does not list, in arguments that are valid under it.

    JSON Schema allows any key that it does not forbid. A tool must not get one: an invented `force: true` may well be
    a parameter of the function, though the tool does not offer it.
    """
    return list(_unlisted(Schema.of(parameters), arguments, "$"))


@dataclass(frozen=True)
class _SchemaOfValue(Schema):
    """Only the branches that hold for one value."""

    value: Any

    def _choices(self, branch: Json) -> list[Any]:
        found = list(filter(self._fits, super()._choices(branch)))
        if "if" in branch:
            found += [branch["if"], branch.get("then")] if self._fits(branch["if"]) else [branch.get("else")]
        return found + [part for key, part in object_in(branch, "dependentSchemas").items() if key in self.value]

    def _patterned(self, patterns: Json, key: str, is_listed: bool) -> list[Any]:
        with suppress(re.error):
            return [part for pattern, part in patterns.items() if re.search(pattern, key)]
        return []

    def _fits(self, part: Any) -> bool:
        return check_tool_schema(self.root).evolve(schema=part).is_valid(self.value)


def _unlisted(schema: Schema, value: Any, path: str) -> Iterator[str]:
    if not isinstance(value, dict | list):
        return
    schema = _SchemaOfValue(schema.parts, schema.root, value)
    branches = schema.branches()
    if isinstance(value, list):
        for place, item in enumerate(value):
            yield from _unlisted(schema.item(place), item, f"{path}[{place}]")
        return
    # Inside the arguments, an object that lists no key at all is a free dictionary.
    is_closed = path == "$" or any(branch.get("properties") or branch.get("patternProperties") for branch in branches)
    for key, item in value.items():
        if (member := schema.member(key)).parts:
            yield from _unlisted(member, item, f"{path}.{key}")
        elif is_closed:
            yield f"{path}.{key}"


# The schema that a value implies


def schema_of(value: object) -> Json:
    """The plainest schema that gives the value's type, and those of its parts."""
    if isinstance(value, dict):
        return {"type": "object", "properties": {key: schema_of(part) for key, part in value.items()}}
    if isinstance(value, list):
        items = [schema_of(part) for part in value]
        if items and all(item == items[0] for item in items):
            return {"type": "array", "items": items[0]}
    return {"type": type_of(value)}


def implied_functions(calls: Iterable[tuple[str, Json]]) -> list[Json]:
    """For calls as names and arguments, the plainest `{name, parameters}` that would take them."""
    merged: dict[str, Json] = {}
    for name, arguments in calls:
        merged.setdefault(name, {}).update(arguments)
    return [{"name": name, "parameters": schema_of(arguments)} for name, arguments in merged.items()]
