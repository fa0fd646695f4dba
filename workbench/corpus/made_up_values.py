"""A value that a schema allows, with a trigger wherever the schema leaves room for it."""

import math
import re
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from workbench.corpus.triggers import CHOICE, PLAIN, Trigger
from workbench.parser.schema import Schema, list_in
from workbench.schema import argument_problems, as_written
from workbench.trace import Json

_MAX_DEPTH = 6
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
    return _Place([parameters], parameters, trigger).members()


@dataclass(frozen=True)
class _Place(Schema):
    """Where one value goes. Of the choices in an `anyOf` or `oneOf`, it has the one with most room for the trigger."""

    trigger: Trigger
    within: tuple[object, ...] = ()  # the `properties` or `items` of each object and list around it

    def _choices(self, branch: Json) -> list[Any]:
        return sorted(super()._choices(branch), key=self._room_in, reverse=True)[:1]

    def _room_in(self, choice: Any) -> tuple[bool, ...]:
        schema = Schema([choice], self.root)
        types, is_free = schema.types(), not _rules(schema).keys() & {"const", "enum", "format", "pattern"}
        is_null, is_preferred = types == {"null"}, not types or self.trigger.prefers in types
        return is_null == self._wants_least, is_preferred and not self._is_deep, is_free != (self.trigger is CHOICE)

    @property
    def _is_deep(self) -> bool:
        """Or it is within itself, as a schema may refer to itself."""
        return len(self.within) >= _MAX_DEPTH or any(self.within.count(outer) > 1 for outer in self.within)

    @property
    def _wants_least(self) -> bool:
        return self.trigger.is_empty or self._is_deep

    def value(self) -> Any:
        rules, types, trigger = _rules(self), self.types(), self.trigger
        if "const" in rules:
            return rules["const"]
        if "null" in types and (self._wants_least or len(types) == 1):
            return None
        if choices := rules.get("enum"):
            if trigger is not PLAIN and trigger.text in choices:
                return trigger.text
            return max(choices, key=_likeness_to_another_type) if trigger is CHOICE else choices[0]
        if rules.get("examples") and rules.keys() & _HARD_RULES and trigger is PLAIN:
            return rules["examples"][0]
        if (trigger.prefers in types and not self._is_deep) or not (types or "properties" in rules):
            types = {trigger.prefers}
        if "string" in types:
            return _string(rules, trigger)
        if "number" in types:
            return _number(rules, trigger)
        if "boolean" in types:
            return not trigger.is_empty
        return self._list() if "array" in types else self.members()

    def members(self) -> Json:
        rules = _rules(self)
        within = (*self.within, rules.get("properties", rules))
        keys = [key for branch in self.branches() for key in branch.get("properties", ())]
        if not keys and rules.get("additionalProperties", bool(self.within)) is not False and not self.trigger.is_empty:
            keys = ["key"]  # a map, whose keys are free
        if self._is_deep:
            required = [key for branch in self.branches() for key in list_in(branch, "required")]
            keys = [key for key in keys if key in required and within.count(within[-1]) <= 3]
        return {key: _Place(self.member(key).parts, self.root, self.trigger, within).value() for key in keys}

    def _list(self) -> list[Any]:
        rules, trigger = _rules(self), self.trigger
        wanted = max(0 if self._wants_least else 1, int(rules.get("minItems", 0)))
        count = len(rules.get("prefixItems", ())) or min(wanted, _MAX_ITEMS)
        triggers = [trigger.varied(place) if rules.get("uniqueItems") else trigger for place in range(count)]
        if trigger.second and count == 1 < rules.get("maxItems", 2):
            triggers = [replace(trigger, text=text, second="") for text in (trigger.text, trigger.second)]
        within = (*self.within, rules.get("items", rules))
        if within.count(within[-1]) > 3:
            return []
        return [_Place(self.item(place).parts, self.root, its, within).value() for place, its in enumerate(triggers)]


def _likeness_to_another_type(choice: Any) -> tuple[bool, bool]:
    is_a_word = isinstance(choice, str) and choice[:1].isalpha()
    return not is_a_word, str(choice).lower() in ("true", "false", "null", "none")


def _rules(schema: Schema) -> Json:
    """The keywords of all its branches. The first to have a keyword decides."""
    rules: Json = {}
    for branch in reversed(schema.branches()):
        rules |= branch
    return rules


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
    shortest = min(int(rules.get("minLength", 0)), 10_000)
    padding = (text[middle : middle + 1] or "x") * (shortest - len(text))
    text = f"{text[:middle]}{padding}{text[middle:]}"
    if len(text) > rules.get("maxLength", math.inf):
        text = PLAIN.text.ljust(shortest, "x")[: int(rules["maxLength"])]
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
