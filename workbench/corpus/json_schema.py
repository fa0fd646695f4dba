"""JSON Schema checks: of our files against their schemas."""

from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from workbench.errors import InputError
from workbench.files import read_json
from workbench.schema import describe_error
from workbench.trace import Json

# jsonschema is imported where it is used. Beside Jupyter's extras that takes seconds, and viewing a run never needs it.
if TYPE_CHECKING:
    from jsonschema.protocols import Validator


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
    return [describe_error(error) for error in errors]


def part_problems(part: str, value: Any) -> list[str]:
    """What is wrong with `value` as one field of a fixture."""
    errors = _ours("fixture").iter_errors({part: value})
    return [describe_error(error) for error in errors if error.path]


def read_checked(name: str, path: Path) -> Json:
    value: Json = read_json(path)
    if problems := schema_problems(name, value):
        raise InputError(f"{path}: not a valid {name} file: {problems[0]}. Mend it or give another file.")
    return value
