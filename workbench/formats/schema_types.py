"""What a tool's schema says of a value's type, for formats that write a string without quotes."""

from dataclasses import dataclass
from typing import Any

_TYPES = {dict: "object", list: "array", str: "string", bool: "boolean", type(None): "null"}
_MAX_SCHEMAS = 200  # looked at for one value, as references may loop


@dataclass(frozen=True)
class Schema:
    """The schemas that may apply to one value. They come from users, so any part may have any shape."""

    options: list[Any]
    root: Any

    def member(self, key: str) -> "Schema":
        found = []
        for branch in self.branches():
            properties = branch.get("properties")
            own = properties.get(key) if isinstance(properties, dict) else None
            found.append(own or branch.get("additionalProperties"))
        return Schema(found, self.root)

    def item(self) -> "Schema":
        return Schema([branch.get("items") for branch in self.branches()], self.root)

    def types(self) -> set[str]:
        """The JSON types that are allowed, or none where the schema does not say."""
        types: set[str] = set()
        for branch in self.branches():
            named = branch.get("type")
            names = named if isinstance(named, list) else [named]
            types.update(name for name in names if isinstance(name, str))
            options = [branch["const"]] if "const" in branch else branch.get("enum")
            if named is None and isinstance(options, list):
                types.update(_TYPES.get(type(option), "number") for option in options)
            if branch.get("nullable") is True:
                types.add("null")
        return {"number" if name == "integer" else name for name in types}

    def branches(self) -> list[dict[str, Any]]:
        """The schemas, and those that they combine or refer to."""
        found = list(self.options)
        for branch in found:
            if not isinstance(branch, dict) or len(found) > _MAX_SCHEMAS:
                continue
            for keyword in ("anyOf", "oneOf", "allOf"):
                if isinstance(branch.get(keyword), list):
                    found += branch[keyword]
            reference = branch.get("$ref")
            if isinstance(reference, str) and reference.startswith("#"):
                target = self.root
                for step in reference.split("/")[1:]:
                    target = target.get(step) if isinstance(target, dict) else None
                found.append(target)
        return [branch for branch in found if isinstance(branch, dict)]
