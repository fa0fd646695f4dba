"""The grammar of a call's arguments. xgrammar holds JSON to a schema itself, and other notations are built here."""

import html
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import combinations
from typing import Any
from urllib.parse import quote as percent_encoded

from . import tags
from .description import Argument, Escapes, Format, Notation
from .keyed_arguments import run_on_sign
from .patterns import ID, KEY, VALUE, opener
from .schema import Schema, type_of
from .tags import BLANK, Part, Tag, ebnf, either, free, joined, markup, optional, regex, sequence, text_without

# The keywords that are enforced on each type, and those that constrain nothing. Any other is refused.
_ENFORCED = {
    "object": {"properties", "required", "additionalProperties"},
    "array": {"items", "minItems", "maxItems"},
    "string": {"pattern", "format", "minLength", "maxLength"},
    "number": {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"},
}
_NOTES = r"x-.*|\$(schema|id|anchor|comment|defs)|definitions|title|description|default|examples?|deprecated"
_NOTES += "|(read|write)Only|content(Encoding|MediaType)|discriminator|propertyOrdering"
_IDLE = [("uniqueItems", False), ("nullable", False), ("propertyNames", {"type": "string"})]
_FORMATS = "email|date|time|date-time|duration|ipv[46]|hostname|uuid|uri(-reference|-template)?|json-pointer"
# A tag cannot refer to its own parts, so each level of a schema is written out, some of them several times.
_MOST_LEVELS, _MOST_PARTS, _MOST_CHARACTERS = 6, 1000, 1_000_000


class Unenforceable(ValueError):
    """A request asks for what no grammar of this format can hold. The message says what to change."""


@dataclass(frozen=True)
class ArgumentGrammar:
    format: Format
    markers: Sequence[str]
    ends: Sequence[str]  # what may follow a call's last argument
    root: Any  # the tool's schema, empty where anything goes
    level: int = 0

    def arguments(self) -> Tag:
        schema = _merged({"type": "object"}, self.root)
        if self.format.arguments:
            return either(*map(self._keyed, self._branches(schema)))
        value = self.value(schema) if self.root else free(self.format, "object")
        return sequence('"', value, '"') if self.format.quoted_arguments else value

    def _branches(self, schema: Any, followed: int = 0) -> list[dict[str, Any]]:
        """The alternatives of a schema. Each has one `const`, one `type`, or neither if anything goes."""
        if max(self.level, followed) > _MOST_LEVELS:
            raise Unenforceable("a schema that contains itself or is nested this deeply")
        schema = _merged({}, schema)
        keyword = next((it for it in ("nullable", "$ref", "allOf", "anyOf", "oneOf") if it in schema), None)
        if not keyword and not isinstance(schema.get("type"), list):
            return _checked(schema)
        given = schema.pop(keyword or "type")
        if keyword == "nullable":
            return [*self._branches(schema, followed), {"type": "null"}]
        if keyword in ("$ref", "allOf"):
            given = [Schema.of(self.root).referred_to(given) if keyword == "$ref" else reduce(_merged, given)]
        found = [self._branches(_merged(schema, it if keyword else {"type": it}), followed + 1) for it in given]
        pairs = ((one, other) for ones, others in combinations(found, 2) for one in ones for other in others)
        if keyword == "oneOf" and not all(_are_apart(*pair) for pair in pairs):
            raise Unenforceable("a `oneOf` whose options may overlap")
        return [branch for branches in found for branch in branches]

    # Values that show their own type

    def value(self, schema: Any) -> Tag:
        notation, is_quoted = self.format.notation, self.format.quoted_arguments
        if schema in (True, {}):
            return free(self.format, "value")
        if notation == Notation() and not is_quoted:
            return self._json(schema)
        try:
            return _small(either(*map(self._branch, self._branches(schema))))
        except Unenforceable:
            if self.level > 1 or is_quoted or '"' not in notation.quotes or notation.escapes not in ("json", "python"):
                raise
            return self._json(schema)  # which is not how the model likes to write it, but reads the same

    def literal(self, value: Any) -> Tag:
        notation = self.format.notation
        if isinstance(value, list | dict):
            raise Unenforceable("a list or an object in `enum` or `const`")
        if isinstance(value, str):
            text = escaped(value, notation.escapes)
            spellings = [quote + text + quote for quote in notation.quotes if quote != "'" or quote not in value]
        else:
            text = json.dumps(value)
            spellings = [text, *(word for word, meaning in notation.words.items() if meaning == text)]
        return either(*(escaped(it, "json") if self.format.quoted_arguments else it for it in spellings))

    def member(self, keys: Sequence[str], value: Part) -> Tag:
        bare = keys if self.format.notation.bare_keys else ()
        return sequence(self._gap, either(*bare, *map(self.literal, keys)), ":", self._gap, value)

    @property
    def _gap(self) -> Tag:
        return optional(" ") if self.format.quoted_arguments else BLANK

    def _json(self, schema: Any) -> Tag:
        """xgrammar ignores much, such as whatever stands beside `anyOf`, so it gets checked branches only."""
        parts, defined = [json.dumps(schema)], {}

        def named(part: Any) -> Any:
            if (text := json.dumps(part)) not in parts:  # as text, where `true` is not `1` and order counts
                parts.append(text)
            return {"$ref": f"#/$defs/part{parts.index(text)}"}

        for place, part in enumerate(parts):  # which grows, and ends although a part may contain itself
            if not (options := self._branches(json.loads(part))) or place > _MOST_PARTS:
                raise Unenforceable("a schema this large" if options else "a schema that admits nothing")
            for option in options:
                if (listed := _properties(option)) is not None:
                    option["properties"] = {key: named(it) for key, it in listed.items()}
                inner = (key for key in ("items", "additionalProperties") if isinstance(option.get(key), dict | list))
                option |= {key: named(option[key]) for key in inner}
            defined[f"part{place}"] = {"anyOf": options} if options[1:] else options[0]
        whole = named(schema) | {"$defs": defined}
        return {"type": "json_schema", "json_schema": whole, "max_whitespace_cnt": tags.MOST_BLANKS}

    def _branch(self, schema: dict[str, Any]) -> Tag:
        type, inner, comma = schema.get("type"), replace(self, level=self.level + 1), sequence(self._gap, ",")
        if "const" in schema or type == "null":
            return self.literal(schema.get("const"))
        if type == "boolean":
            return either(self.literal(True), self.literal(False))
        if type == "array":
            item = sequence(self._gap, inner.value(schema.get("items", True)))
            return sequence("[", joined(item, comma, *_counts(schema)), self._gap, "]")
        if type == "object" and (listed := _properties(schema)) is not None:
            members = [(key, self.member([key], inner.value(part))) for key, part in listed.items()]
            orders = [members]
            if self.format.notation.bare_keys:  # Gemma's template sorts keys, and so its models do
                orders.append(sorted(members, key=lambda member: member[0].lower()))
            body = either(*(tags.in_order(order, schema.get("required", ()), comma) for order in orders))
            return sequence("{", body, self._gap, "}")
        if type == "object":
            value = inner.value(schema.get("additionalProperties", True))
            member = sequence(self._gap, free(self.format, "key"), ":", self._gap, value)
            return sequence("{", joined(member, comma), self._gap, "}")
        if type == "string" and len(schema) > 1:
            quotes, escapes = self.format.notation.quotes, self.format.notation.escapes
            return either(*(sequence(quote, _constrained(schema, [quote], escapes), quote) for quote in quotes))
        return free(self.format, type or "value") if type in ("string", None) else self._json(schema)

    # Arguments that are written one by one

    @property
    def _are_closed(self) -> bool:
        return all(opener(form.pattern.partition(VALUE)[2]) for form in self.format.arguments)

    @property
    def _argument_gap(self) -> Part:
        """Where nothing closes a value, whitespace after it would be part of it."""
        return BLANK if self._are_closed or self.format.arguments[0].holds == "literal" else ""

    def _keyed(self, schema: dict[str, Any]) -> Tag:
        if "const" in schema or schema.get("type") == "null":
            raise Unenforceable("`enum`, `const` or `nullable` on a whole list or object")
        inner, separator = replace(self, level=self.level + 1), self.format.argument_separator
        if self._are_closed:
            separator = separator.strip()  # each argument is closed, so whitespace has no work to do
        between = markup(separator, self._argument_gap) if separator.strip() else separator
        if schema.get("type") == "array":
            item = inner._argument(self.format.list_item, schema.get("items", True))
            return _small(joined(item, between, *_counts(schema)))
        if (listed := _properties(schema)) is None:
            return joined(inner._argument(None, schema.get("additionalProperties", True)), between)
        members = [(key, inner._argument(key, part)) for key, part in listed.items()]
        return _small(tags.in_order(members, schema.get("required", ()), between))

    def _argument(self, key: str | None, schema: Any) -> Tag:
        """One argument, with any key if none is given."""
        options = []
        for form in self.format.arguments:
            head, _, tail = form.pattern.partition(VALUE)
            before, _, after = head.partition(KEY)
            # An id here names the value's type. Strings have a form of their own.
            slots: dict[str, Part] = {ID: either("integer", "number", "boolean", "null", "array", "object")}
            if key is not None:
                slots[KEY] = written = escaped(key, self.format.key_escapes)
                tail = tail.replace(KEY, written)
            elif before.strip() and after[:1].strip() and KEY not in tail:
                slots[KEY] = text_without(after[0], "\n", *self.markers)
            else:
                slots[KEY] = regex(rf'[^\s<>\[\]{{}}()"\u{ord(after[0]):04x}]+')
            if values := self._values(form, schema, tail):
                start = markup(head + VALUE, self._argument_gap, slots | {VALUE: either(*values)})
                options.append(sequence(start, markup(tail, "", slots)))
        return either(*options)

    def _values(self, form: Argument, schema: Any, tail: str) -> list[Part]:
        """What may stand in this form's value. Nothing, if the form is for other types."""
        if form.holds == "literal":
            return [self.value(schema)]
        found: list[Part] = []
        for branch in self._branches(schema):
            is_free, is_string = not branch, branch.get("type") == "string"
            is_container = branch.get("type") in ("array", "object")
            if (is_string or is_free) and form.holds != "other":
                found.append(self._unquoted(form, branch, tail))
            if self.format.list_item and (is_container or (is_free and self.level < _MOST_LEVELS)):
                found.append(self._keyed(branch))
            elif is_container and form.escapes != "none" and form.holds != "string":
                raise Unenforceable("the schema of a list or an object")
            elif (form.holds == "other" and not is_string) or (form.holds == "either" and not (is_string or is_free)):
                found.append(self.value(branch))
        return found

    def _unquoted(self, form: Argument, schema: dict[str, Any], tail: str) -> Part:
        """A string that ends at its closer, or else where the next argument or the call's end starts."""
        if "const" in schema:
            return escaped(schema["const"], form.escapes)
        start, close = opener(form.pattern), opener(tail)
        if self.format.list_item:
            ends = [close, start]
        elif KEY in tail:  # no grammar can say that a free key comes twice alike
            ends = [*self.ends]
        else:
            ends = [close] if close else [tail + self.format.argument_separator or start, *self.ends]
        # The reader takes a value that holds the start of another argument for one that has run on.
        sign = run_on_sign(form).strip()
        ends += [sign] if close and len(sign) > 2 else []
        # Nor may it start as another form goes on, such as the one with `<![CDATA[`.
        heads = [other.pattern.partition(VALUE)[0] for other in self.format.arguments]
        head = form.pattern.partition(VALUE)[0]
        ends += [other.removeprefix(head) for other in heads if other.startswith(head)]
        ends = list(filter(None, ends))
        if len(schema) > 1:
            return _constrained(schema, ends, form.escapes)
        return {"type": "grammar", "grammar": tags.text_rules("root", ends, form.escapes)}


def escaped(text: str, escapes: Escapes) -> str:
    if isinstance(escapes, dict):
        return text.translate({ord(meant): written for written, meant in escapes.items() if len(meant) == 1})
    if escapes in tags.BACKSLASHED:
        return ebnf(text)[1:-1]
    return html.escape(text) if escapes == "html" else percent_encoded(text) if escapes == "url" else text


def _constrained(schema: dict[str, Any], ends: Sequence[str], escapes: Escapes) -> Tag:
    if "format" in schema or escapes != "none":
        raise Unenforceable(f"`{min(_ENFORCED['string'] & schema.keys())}`")
    if "pattern" not in schema:
        return tags.text_of_length(ends, schema.get("minLength", 0), schema.get("maxLength"))
    if any(tags.may_hold(schema["pattern"], end) for end in ends):
        raise Unenforceable("a `pattern` that may match the markup after its value")
    return regex(schema["pattern"])


def _small(tag: Tag) -> Tag:
    if len(json.dumps(tag)) > _MOST_CHARACTERS:
        raise Unenforceable("a schema this large")
    return tag


def _merged(one: Any, other: Any) -> dict[str, Any]:
    """What both schemas ask, without their notes."""
    one, other = ({} if it is True else {"enum": []} if it is False else it for it in (one, other))
    both = {key: it for key, it in (one | other).items() if not re.fullmatch(_NOTES, key) and (key, it) not in _IDLE}
    for key in (key for key in both if key in one and key in other and one[key] != other[key]):
        if key not in ("required", "properties"):
            raise Unenforceable(f"two values of `{key}` at once")
        both[key] = one[key] + other[key] if key == "required" else one[key] | other[key]
    for key in one.get("properties", {}).keys() & other.get("properties", {}).keys():
        both["properties"] = both["properties"] | {key: {"allOf": [one["properties"][key], other["properties"][key]]}}
    closed = (it for it in (one, other) if it.get("additionalProperties", True) is not True)
    if any(len(both.get("properties", ())) > len(it.get("properties", ())) for it in closed):
        raise Unenforceable("`additionalProperties` with `properties` that are listed elsewhere")
    return both


def _checked(schema: dict[str, Any]) -> list[dict[str, Any]]:
    """The branches of a schema that combines no others, with only the keywords of their type."""
    if unknown := schema.keys() - {"type", "const", "enum"}.union(*_ENFORCED.values()):
        raise Unenforceable(f"`{min(unknown)}`")
    type = schema.get("type") or next((type for type, known in _ENFORCED.items() if known & schema.keys()), "")
    own = {key: it for key, it in schema.items() if key in _ENFORCED.get(_wide(type), ())}
    for alone in sorted(schema.keys() & {"const", "enum"} | own.keys() & {"pattern", "format"}):
        if others := own.keys() - {alone}:
            raise Unenforceable(f"`{alone}` together with `{min(others)}`")
    if "format" in own and not re.fullmatch(_FORMATS, own["format"]):
        raise Unenforceable("this `format`")
    if "const" in schema or "enum" in schema:
        values = [it for it in schema.get("enum", [schema.get("const")]) if it == schema.get("const", it)]
        return [{"type": type_of(it), "const": it} for it in values if type in ("", type_of(it), _wide(type_of(it)))]
    return [{"type": type} | own if type else {}]


def _wide(type: str) -> str:
    return "number" if type == "integer" else type


def _are_apart(one: dict[str, Any], other: dict[str, Any]) -> bool:
    """Whether a type, a constant or the constant of a required key shows that no value fits both."""
    members = [[it.get("properties", {}).get(key, {}) for it in (one, other)] for key in one.get("required", ())]
    constants = [[it["const"] for it in pair if "const" in it] for pair in [[one, other], *members]]
    types = {_wide(it["type"]) for it in (one, other) if it}
    return len(types) > 1 or any(pair[1:] and pair[0] != pair[1] for pair in constants)


def _properties(schema: dict[str, Any]) -> dict[str, Any] | None:
    """The schema of each key that an object may have. None where its keys are free."""
    listed, required = dict(schema.get("properties", {})), schema.get("required", ())
    listed |= {key: schema.get("additionalProperties", True) for key in required if key not in listed}
    if not listed and schema.get("additionalProperties", "properties" not in schema) is not False:
        return None
    return {key: part for key, part in listed.items() if part is not False or key in required}


def _counts(schema: dict[str, Any]) -> tuple[int, int]:
    return schema.get("minItems", 0), schema.get("maxItems", -1)
