"""A tool's JSON Schema: what it says of each value, whether arguments fit it, and the schema that a value implies.

Schemas come from users, so any part may have any shape. A `$ref` is looked up inside its own schema and never fetched.
"""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from decimal import Decimal
from fractions import Fraction
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any, cast

from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from workbench.errors import InputError
from workbench.text import shortened
from workbench.trace import Json

# jsonschema is imported where it is used. Beside Jupyter's extras that takes seconds, and viewing a run never needs it.
if TYPE_CHECKING:
    from jsonschema import SchemaError, ValidationError
    from jsonschema.protocols import Validator

_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}
_MAX_BRANCHES = 200  # looked at for one value, as references may loop
_ANY_VALUE = object()


class BrokenSchema(InputError):
    """A tool's `parameters` cannot be used as a JSON Schema."""


@dataclass(frozen=True)
class Schema:
    """The parts of a tool's schema that may apply to one value."""

    parts: list[Any]
    root: Any

    @classmethod
    def of(cls, parameters: Any) -> "Schema":
        return cls([parameters], parameters)

    def member(self, key: str) -> "Schema":
        return replace(self, parts=_for_key(self.branches(), key))

    def item(self, place: int) -> "Schema":
        return replace(self, parts=_for_item(self.branches(), place))

    def types(self) -> set[str]:
        """The JSON types that are allowed, with `integer` as `number`. Empty where the schema does not say."""
        types: set[str] = set()
        for branch in self.branches():
            named = branch.get("type")
            types.update(name for name in (named if isinstance(named, list) else [named]) if isinstance(name, str))
            if named is None:
                types.update(map(type_of, [branch["const"]] if "const" in branch else _list(branch, "enum")))
            if branch.get("nullable") is True:
                types.add("null")
        is_understood = types <= {*_TYPES.values(), "null"}  # `int` or `varchar` say nothing that a reader can hold to
        return {"number" if name == "integer" else name for name in types if is_understood}

    def branches(self, value: Any = _ANY_VALUE) -> list[Json]:
        """The parts, and those that they combine or refer to. With a value, only those that hold for it."""
        found = list(self.parts)
        for branch in found:
            if isinstance(branch, dict) and len(found) <= _MAX_BRANCHES:
                found += self._combined(branch, value)
        return [branch for branch in found if isinstance(branch, dict)]

    def _combined(self, branch: Json, value: Any) -> Iterator[Any]:
        for choice in (*_list(branch, "anyOf"), *_list(branch, "oneOf")):
            if value is _ANY_VALUE or self._fits(choice, value):
                yield choice
        yield from _list(branch, "allOf")
        if isinstance(branch.get("$ref"), str):
            with suppress(Unresolvable, AttributeError, TypeError, ValueError):  # the last three for a misshapen root
                resolver = Registry().resolver_with_root(DRAFT202012.create_resource(self.root))
                yield resolver.lookup(branch["$ref"]).contents
        if value is not _ANY_VALUE:
            if "if" in branch:
                yield from (
                    (branch["if"], branch.get("then")) if self._fits(branch["if"], value) else [branch.get("else")]
                )
            yield from (part for key, part in _object(branch, "dependentSchemas").items() if key in value)

    def _fits(self, part: Any, value: Any) -> bool:
        return check_tool_schema(self.root).evolve(schema=part).is_valid(value)


def _list(branch: Json, keyword: str) -> list[Any]:
    found = branch.get(keyword)
    return found if isinstance(found, list) else []


def _object(branch: Json, keyword: str) -> Json:
    found = branch.get(keyword)
    return found if isinstance(found, dict) else {}


def _for_key(branches: list[Json], key: str) -> list[Any]:
    """Empty if no branch lists the key or allows others."""
    found = []
    for branch in branches:
        own = [part for name, part in _object(branch, "properties").items() if name == key]
        with suppress(re.error):
            own += [part for pattern, part in _object(branch, "patternProperties").items() if re.search(pattern, key)]
        others = branch.get("additionalProperties", branch.get("unevaluatedProperties", False))
        if not own and (others is not False or key in _list(branch, "required")):
            own.append(others)
        found += own
    return found


def _for_item(branches: list[Json], place: int) -> list[Any]:
    found = []
    for branch in branches:
        leading = _list(branch, "items") or _list(branch, "prefixItems")
        found.append(leading[place] if place < len(leading) else branch.get("items"))
    return found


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


def _unlisted(schema: Schema, value: Any, path: str) -> Iterator[str]:
    if not isinstance(value, dict | list):
        return
    branches = schema.branches(value)
    if isinstance(value, list):
        for place, item in enumerate(value):
            yield from _unlisted(replace(schema, parts=_for_item(branches, place)), item, f"{path}[{place}]")
        return
    # Inside the arguments, an object that lists no key at all is a free dictionary.
    is_closed = path == "$" or any(branch.get("properties") or branch.get("patternProperties") for branch in branches)
    for key, item in value.items():
        if parts := _for_key(branches, key):
            yield from _unlisted(replace(schema, parts=parts), item, f"{path}.{key}")
        elif is_closed:
            yield f"{path}.{key}"


# The schema that a value implies


def type_of(value: object) -> str:
    return _TYPES.get(type(value), "null")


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
