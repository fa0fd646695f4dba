"""A value that a schema allows, with a trigger wherever the schema leaves room for it."""

import math
import re
from dataclasses import replace
from functools import cache
from typing import Any

from workbench.corpus.triggers import CHOICE, PLAIN, Trigger
from workbench.parser.schema import Schema
from workbench.schema import argument_problems, as_written
from workbench.trace import Json

_MAX_DEPTH = 4  # a schema may refer to itself
_MAX_ITEMS = 20
# Where a value that we make up may break one of these, the schema's own example serves better.
_HARD_RULES = {"pattern", "multipleOf", "uniqueItems", "contains", "not", "oneOf", "if", "minProperties"}
_FORMATS = {
    "date": "2026-01-31",
    "date-time": "2026-01-31T09:30:00Z",
    "email": "a@example.com",
    "uri": "https://example.com/a",
}


def arguments_for(parameters: Json, trigger: Trigger) -> Json:
    """A value for each argument. Where the schema has rules that are not heeded here, one may be invalid."""
    return _object(Schema.of(parameters), trigger, 0)


def _value(schema: Schema, trigger: Trigger, depth: int) -> Any:
    rules, types = _rules(schema), schema.types()
    if "const" in rules:
        return rules["const"]
    if rules.get("enum"):
        if trigger.is_empty and "null" in types:
            return None
        return max(rules["enum"], key=_looks_like_another_type) if trigger is CHOICE else rules["enum"][0]
    if rules.get("examples") and rules.keys() & _HARD_RULES and trigger is PLAIN:
        return rules["examples"][0]
    if "null" in types and (trigger.is_empty or len(types) == 1 or depth >= _MAX_DEPTH):
        return None
    if trigger.prefers in types or not (types or "properties" in rules):
        types = {trigger.prefers}
    if "string" in types:
        return _string(rules, trigger)
    if "number" in types:
        return _number(rules, trigger)
    if "boolean" in types:
        return not trigger.is_empty
    if "array" in types:
        return _array(schema, trigger, depth)
    return _object(schema, trigger, depth)


def _looks_like_another_type(choice: Any) -> bool:
    return not (isinstance(choice, str) and choice[:1].isalpha()) or choice.lower() in ("true", "false", "null", "none")


def _rules(schema: Schema) -> Json:
    """The keywords of all its branches. The first to have a keyword decides."""
    rules: Json = {}
    for branch in reversed(schema.branches()):
        rules |= branch
    return rules


def _object(schema: Schema, trigger: Trigger, depth: int) -> Json:
    rules, keys = _rules(schema), []
    for branch in schema.branches():
        keys += branch.get("properties", ())
    if not keys and rules.get("additionalProperties", depth > 0) is not False and not trigger.is_empty:
        keys = ["key"]  # a map, whose keys are free
    if depth >= _MAX_DEPTH:
        keys = [key for key in keys if key in rules.get("required", ())]
    if depth >= 2 * _MAX_DEPTH:
        keys = []
    return {key: _value(schema.member(key), trigger, depth + 1) for key in keys}


def _array(schema: Schema, trigger: Trigger, depth: int) -> list[Any]:
    rules = _rules(schema)
    wanted = 0 if trigger.is_empty or depth >= _MAX_DEPTH else 1
    count = len(rules.get("prefixItems", ())) or min(max(wanted, rules.get("minItems", 0)), _MAX_ITEMS)
    if trigger.second and count == 1 < rules.get("maxItems", 2):
        triggers = [replace(trigger, text=text, second="") for text in (trigger.text, trigger.second)]
    elif count and not rules.keys() & {"uniqueItems", "prefixItems"}:
        return [_value(schema.item(0), trigger, depth + 1)] * count
    else:
        triggers = [trigger.varied(place) if rules.get("uniqueItems") else trigger for place in range(count)]
    return [_value(schema.item(place), its_trigger, depth + 1) for place, its_trigger in enumerate(triggers)]


def _number(rules: Json, trigger: Trigger) -> float:
    is_integer = "number" not in str(rules.get("type"))
    lowest = max(rules.get("minimum", -math.inf), rules.get("exclusiveMinimum", -math.inf))
    highest = min(rules.get("maximum", math.inf), rules.get("exclusiveMaximum", math.inf))
    margin = 1 if highest >= lowest + 2 else (highest - lowest) / 2
    if lowest == rules.get("exclusiveMinimum"):
        lowest += margin
    if highest == rules.get("exclusiveMaximum"):
        highest -= margin
    allowed: float = max(lowest, min(trigger.integer if is_integer else trigger.number, highest))
    if step := rules.get("multipleOf", 1 if is_integer else None):
        multiple = as_written(allowed) // as_written(step) * as_written(step)
        if lowest > -math.inf and multiple < as_written(lowest):
            multiple += as_written(step)
        return int(multiple) if is_integer or multiple.denominator == 1 else float(multiple)
    return allowed


def _string(rules: Json, trigger: Trigger) -> str:
    if rules.get("format") in _FORMATS:
        return _FORMATS[rules["format"]]
    # It grows in the middle, since most triggers lie in a text's ends.
    text, middle = trigger.text, len(trigger.text) // 2
    padding = (text[middle : middle + 1] or "x") * (min(rules.get("minLength", 0), 10_000) - len(text))
    text = f"{text[:middle]}{padding}{text[middle:]}"
    if len(text) > rules.get("maxLength", math.inf):
        text = "".ljust(min(rules["maxLength"], max(rules.get("minLength", 0), len(PLAIN.text)), 10_000), "x")
    if "pattern" in rules and argument_problems({"properties": {"it": {"pattern": rules["pattern"]}}}, {"it": text}):
        known = [rules.get("default"), *rules.get("examples", ())]
        return next((it for it in known if isinstance(it, str)), None) or _matching(rules["pattern"])
    return text


@cache
def _matching(pattern: str) -> str:
    from hypothesis import find, settings, strategies
    from hypothesis.errors import HypothesisException

    try:
        quick = settings(database=None, derandomize=True, max_examples=20)
        return find(strategies.from_regex(pattern, fullmatch=True), bool, settings=quick)
    except (HypothesisException, re.error):
        return ""
