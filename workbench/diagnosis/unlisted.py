"""Finds the keys of a call's arguments that its schema does not list.

JSON Schema allows any key that it does not forbid. A tool must not get one: an invented `force: true` may well be a
parameter of the function, though the tool does not offer it.
"""

import re
from collections.abc import Iterator
from typing import Any

from referencing import Registry
from referencing.jsonschema import DRAFT202012

from workbench.corpus.json_schema import check_tool_schema
from workbench.trace import Json


def unlisted_keys(schema: Json, arguments: Json) -> list[str]:
    """Their paths. The arguments are valid under the schema."""
    return list(_Walk(schema).unlisted([schema], arguments, "$"))


class _Walk:
    def __init__(self, root: Json) -> None:
        self._validator = check_tool_schema(root)
        self._resolver = Registry().resolver_with_root(DRAFT202012.create_resource(root))

    def unlisted(self, schemas: list[Any], value: Any, path: str) -> Iterator[str]:
        if not isinstance(value, dict | list):
            return
        applied: list[Json] = []
        for schema in schemas:
            applied += self._applied(schema, value)
        if isinstance(value, list):
            for place, item in enumerate(value):
                yield from self.unlisted(_for_item(applied, place), item, f"{path}[{place}]")
            return
        # Inside the arguments, an object that lists no key at all is a free dictionary.
        is_closed = path == "$" or any(
            schema.get("properties") or schema.get("patternProperties") for schema in applied
        )
        for key, item in value.items():
            inner = _for_key(applied, key)
            if inner:
                yield from self.unlisted(inner, item, f"{path}.{key}")
            elif is_closed:
                yield f"{path}.{key}"

    def _applied(self, schema: Any, value: Any) -> Iterator[Json]:
        """The schema, and every part of it that holds for this value."""
        if not isinstance(schema, dict):
            return
        yield schema
        parts = list(schema.get("allOf", ()))
        parts += [part for part in (*schema.get("anyOf", ()), *schema.get("oneOf", ())) if self._fits(part, value)]
        if "$ref" in schema:
            parts.append(self._resolver.lookup(schema["$ref"]).contents)
        if "if" in schema:
            parts += [schema["if"], schema.get("then")] if self._fits(schema["if"], value) else [schema.get("else")]
        parts += [part for key, part in schema.get("dependentSchemas", {}).items() if key in value]
        for part in parts:
            yield from self._applied(part, value)

    def _fits(self, schema: Any, value: Any) -> bool:
        return self._validator.evolve(schema=schema).is_valid(value)


def _for_key(schemas: list[Json], key: str) -> list[Any]:
    found = []
    for schema in schemas:
        own = [part for pattern, part in schema.get("patternProperties", {}).items() if re.search(pattern, key)]
        if key in schema.get("properties", {}):
            own.append(schema["properties"][key])
        others = schema.get("additionalProperties", schema.get("unevaluatedProperties", False))
        if not own and (others is not False or key in schema.get("required", ())):
            own.append(others)
        found += own
    return found


def _for_item(schemas: list[Json], place: int) -> list[Any]:
    found = []
    for schema in schemas:
        items = schema.get("items")
        leading = items if isinstance(items, list) else schema.get("prefixItems", [])
        found.append(leading[place] if place < len(leading) else items)
    return found
