"""What a tool's JSON Schema says of each value.

Schemas come from users, so any part may have any shape. A `$ref` is looked up inside its own schema and never fetched.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import unquote

_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}
_MAX_BRANCHES = 200  # looked at for one value, as references may loop


def type_of(value: object) -> str:
    return _TYPES.get(type(value), "null")


def list_in(branch: dict[str, Any], keyword: str) -> list[Any]:
    found = branch.get(keyword)
    return found if isinstance(found, list) else []


def object_in(branch: dict[str, Any], keyword: str) -> dict[str, Any]:
    found = branch.get(keyword)
    return found if isinstance(found, dict) else {}


@dataclass(frozen=True)
class Schema:
    """The parts of a tool's schema that may apply to one value."""

    parts: list[Any]
    root: Any

    @classmethod
    def of(cls, parameters: Any) -> "Schema":
        return cls([parameters], parameters)

    def declared(self) -> set[str]:
        """The keys that are listed by name."""
        return {key for branch in self.branches() for key in object_in(branch, "properties")}

    def required(self) -> set[str]:
        listed = (key for part in self.parts if isinstance(part, dict) for key in list_in(part, "required"))
        return {key for key in listed if isinstance(key, str)}

    def member(self, key: str) -> "Schema":
        """It has no parts if no branch lists the key or allows others."""
        found = []
        for branch in self.branches():
            own = [object_in(branch, "properties")[key]] if key in object_in(branch, "properties") else []
            own += self._patterned(object_in(branch, "patternProperties"), key, is_listed=bool(own))
            others = branch.get("additionalProperties", branch.get("unevaluatedProperties", False))
            if not own and (others is not False or key in list_in(branch, "required")):
                own.append(others)
            found += own
        return replace(self, parts=found)

    def _patterned(self, patterns: dict[str, Any], key: str, is_listed: bool) -> list[Any]:
        """Any of them may apply. To run a client's regular expression could stall a server."""
        return [] if is_listed else list(patterns.values())

    def item(self, place: int) -> "Schema":
        found = []
        for branch in self.branches():
            leading = list_in(branch, "items") or list_in(branch, "prefixItems")
            found.append(leading[place] if place < len(leading) else branch.get("items"))
        return replace(self, parts=found)

    def types(self) -> set[str]:
        """The JSON types that are allowed, with `integer` as `number`. Empty where the schema does not say."""
        types: set[str] = set()
        for branch in self.branches():
            named = branch.get("type")
            types.update(name for name in (named if isinstance(named, list) else [named]) if isinstance(name, str))
            if named is None:
                types.update(map(type_of, [branch["const"]] if "const" in branch else list_in(branch, "enum")))
            if branch.get("nullable") is True:
                types.add("null")
        is_understood = types <= {*_TYPES.values(), "null"}  # `int` or `varchar` say nothing that a reader can hold to
        return {"number" if name == "integer" else name for name in types if is_understood}

    def branches(self) -> list[dict[str, Any]]:
        """The parts, and those that they combine or refer to."""
        found = list(self.parts)
        for branch in found:
            if isinstance(branch, dict) and len(found) <= _MAX_BRANCHES:
                found += [*self._choices(branch), *list_in(branch, "allOf")]
                if isinstance(branch.get("$ref"), str):
                    found.append(self.referred_to(branch["$ref"]))
        return [branch for branch in found if isinstance(branch, dict)]

    def _choices(self, branch: dict[str, Any]) -> list[Any]:
        return [*list_in(branch, "anyOf"), *list_in(branch, "oneOf")]

    def referred_to(self, reference: str) -> Any:
        id, _, fragment = reference.partition("#")
        part = next((it for it in _objects(self.root) if str(it.get("$id")).endswith(id)), None) if id else self.root
        if fragment[:1] not in "/":
            named = (it for it in _objects(part) if it.get("$anchor") == fragment or it.get("$id") == f"#{fragment}")
            return next(named, None)
        for step in unquote(fragment).split("/")[1:]:
            members = {str(place): item for place, item in enumerate(part)} if isinstance(part, list) else part
            part = members.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(members, dict) else None
        return part


def _objects(root: Any) -> Iterator[dict[str, Any]]:
    parts = [root]
    for part in parts:
        if isinstance(part, dict):
            yield part
        if isinstance(part, dict | list):
            parts += part.values() if isinstance(part, dict) else part
