"""The grammar of a call's arguments. xgrammar holds JSON to a schema itself, and other notations are built here."""

import html
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any
from urllib.parse import quote as percent_encoded

from .description import Argument, Escapes, Format, Notation
from .patterns import ID, KEY, VALUE, opener
from .tags import BLANK, MOST_BLANKS, Part, Tag, either, joined, markup, optional, regex, repeat, sequence, text_without

_JSON_ONLY = {"allOf", "prefixItems", "patternProperties", "propertyNames", "minProperties", "maxProperties"}
_OF_STRINGS = {"pattern", "format", "minLength", "maxLength"}
# A tag cannot refer to its own parts, so each level of a schema is written out, some of them several times.
_MOST_LEVELS, _MOST_CHARACTERS = 6, 1_000_000
# Where escapes start with a backslash: what else cannot stand for itself, and what may follow the backslash.
_BACKSLASHED = {
    "json": (r"\x00-\x1f", r'["\\/bfnrt] | "u" [0-9a-fA-F]{4}'),
    "python": (r"\r\n", '[^NUux] | "x" [0-9a-fA-F]{2} | ("u" | "U000" [0-9a-fA-F]) [0-9a-fA-F]{4}'),
}
_STRING_IN_A_STRING = r'string ::= "\\\"" ([^"\\\x00-\x1f] | "\\u" | "\\\\" ([/bfnrtu] | "\\" ["\\]))* "\\\""'
_VALUE_RULES = """
value ::= string | number | array | object | word
number ::= "-"? ("0" | [1-9] [0-9]*) ("." [0-9]+)? ([eE] [+-]? [0-9]+)?
array ::= "[" gap (value gap ("," gap value gap)*)? "]"
object ::= "{" gap (key ":" gap value gap ("," gap key ":" gap value gap)*)? "}"
"""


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
        if self.format.arguments:
            return either(*map(self._keyed, self._branches(self.root)))
        value = self.value({"type": "object", **self.root}) if self.root else self._free("object")
        return sequence('"', value, '"') if self.format.quoted_arguments else value

    def _branches(self, schema: Any, followed: int = 0) -> list[dict[str, Any]]:
        """The alternatives of a schema. Each has one `const`, one `type`, or neither if anything goes."""
        if max(self.level, followed) > _MOST_LEVELS:
            raise Unenforceable("a schema that contains itself or is nested this deeply")
        schema = {} if schema is True else dict(schema)
        if "const" in schema or "enum" in schema:
            return [{"const": value} for value in ([schema["const"]] if "const" in schema else schema["enum"])]
        if "$ref" in schema:
            path = [key.replace("~1", "/").replace("~0", "~") for key in schema.pop("$ref").split("/")[1:]]
            options = [reduce(lambda part, key: part[int(key) if isinstance(part, list) else key], path, self.root)]
        elif len(schema.get("allOf", ())) == 1:
            options = schema.pop("allOf")
        elif "anyOf" in schema or "oneOf" in schema:
            options = schema.pop("anyOf" if "anyOf" in schema else "oneOf")
        elif isinstance(schema.get("type"), list):
            options = [{"type": type} for type in schema.pop("type")]
        else:
            is_list = schema.keys() & {"items", "prefixItems"}
            return [({"type": "object"} if "properties" in schema else {"type": "array"} if is_list else {}) | schema]
        merged = (schema | ({} if option is True else option) for option in options)
        return [branch for option in merged for branch in self._branches(option, followed + 1)]

    def _inside(self, schema: dict[str, Any]) -> "ArgumentGrammar":
        if keywords := sorted(_JSON_ONLY & schema.keys()):
            raise Unenforceable(f"`{keywords[0]}`")
        return replace(self, level=self.level + 1)

    # Values that show their own type

    def value(self, schema: Any) -> Tag:
        notation, is_quoted = self.format.notation, self.format.quoted_arguments
        if schema in (True, {}):
            return self._free("value")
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
        if '"$ref"' in json.dumps(schema):  # a part of a schema takes the whole with it
            part, root = json.loads(json.dumps([schema, self.root]).replace('"$ref": "#', '"$ref": "#/$defs/root'))
            schema = part | {"$defs": {"root": root}}
        return {"type": "json_schema", "json_schema": schema, "max_whitespace_cnt": MOST_BLANKS}

    def _branch(self, schema: dict[str, Any]) -> Tag:
        type, inner, comma = schema.get("type"), self._inside(schema), sequence(self._gap, ",")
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
            return sequence("{", either(*(_in_order(order, schema, comma) for order in orders)), self._gap, "}")
        if type == "object":
            value = inner.value(schema.get("additionalProperties", True))
            member = sequence(self._gap, self._free("key"), ":", self._gap, value)
            return sequence("{", joined(member, comma), self._gap, "}")
        if type == "string" and _OF_STRINGS & schema.keys():
            text = _constrained(schema, self.format.notation.escapes)
            return either(*(sequence(quote, text, quote) for quote in self.format.notation.quotes))
        return self._free(type or "value") if type in ("string", None) else self._json(schema)

    def _free(self, rule: str) -> Tag:
        """Any well-formed `value`, `object`, `key` or `string`. These rules may recur, as only EBNF can say."""
        notation, is_quoted = self.format.notation, self.format.quoted_arguments
        quotes = dict(enumerate(notation.quotes))
        strings = " | ".join(f"{_ebnf(quote)} text{place} {_ebnf(quote)}" for place, quote in quotes.items())
        rules = [f"root ::= {rule}", _STRING_IN_A_STRING if is_quoted else f"string ::= {strings}"]
        rules += [_text_rules(f"text{place}", [quote], notation.escapes) for place, quote in quotes.items()]
        if rule != "string":
            rules += [
                _VALUE_RULES,
                "word ::= " + " | ".join(map(_ebnf, ["true", "false", "null", *notation.words])),
                "key ::= string" + (r' | [^ \t\r\n:,<{}[\]"] [^\t\r\n:,<{}[\]]*' if notation.bare_keys else ""),
                'gap ::= " "?' if is_quoted else f"gap ::= {BLANK['pattern']}",
            ]
        return {"type": "grammar", "grammar": "\n".join(rules)}

    # Arguments that are written one by one

    @property
    def _are_closed(self) -> bool:
        return all(opener(form.pattern.partition(VALUE)[2]) for form in self.format.arguments)

    @property
    def _argument_gap(self) -> Part:
        """Where nothing closes a value, whitespace after it would be part of it."""
        return BLANK if self._are_closed or self.format.arguments[0].holds == "literal" else ""

    def _keyed(self, schema: dict[str, Any]) -> Tag:
        inner, separator = self._inside(schema), self.format.argument_separator
        if self._are_closed:
            separator = separator.strip()  # each argument is closed, so whitespace has no work to do
        between = markup(separator, self._argument_gap) if separator.strip() else separator
        if schema.get("type") == "array":
            item = inner._argument(self.format.list_item, schema.get("items", True))
            return _small(joined(item, between, *_counts(schema)))
        if (listed := _properties(schema)) is None:
            return joined(inner._argument(None, schema.get("additionalProperties", True)), between)
        return _small(_in_order([(key, inner._argument(key, part)) for key, part in listed.items()], schema, between))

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
            is_free = not branch.keys() & {"type", "const", "allOf"}
            is_string = branch.get("type") == "string" or isinstance(branch.get("const"), str)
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
        if _OF_STRINGS & schema.keys():
            return _constrained(schema, form.escapes)
        start, close = opener(form.pattern), opener(tail)
        if self.format.list_item:
            ends = [close, start]
        elif KEY in tail:  # no grammar can say that a free key comes twice alike
            ends = [*self.ends]
        else:
            ends = [close] if close else [tail + self.format.argument_separator or start, *self.ends]
        # The reader takes a value that holds the start of another argument for one that has run on.
        before, _, after = form.pattern.partition(VALUE)[0].partition(KEY)
        sign = (opener(after) if after.startswith("</") else before).strip()
        ends += [sign] if close and len(sign) > 2 else []
        # Nor may it start as another form goes on, such as the one with `<![CDATA[`.
        heads = [other.pattern.partition(VALUE)[0] for other in self.format.arguments]
        head = form.pattern.partition(VALUE)[0]
        ends += [other.removeprefix(head) for other in heads if other.startswith(head)]
        return {"type": "grammar", "grammar": _text_rules("root", list(filter(None, ends)), form.escapes)}


def escaped(text: str, escapes: Escapes) -> str:
    if isinstance(escapes, dict):
        return text.translate({ord(meant): written for written, meant in escapes.items() if len(meant) == 1})
    if escapes in _BACKSLASHED:
        return _ebnf(text)[1:-1]
    return html.escape(text) if escapes == "html" else percent_encoded(text) if escapes == "url" else text


def _ebnf(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _text_rules(name: str, ends: Sequence[str], escapes: Escapes) -> str:
    """EBNF for the text of a string, which holds none of `ends` unless it is escaped."""
    if isinstance(escapes, str) and escapes in _BACKSLASHED and all(len(end) == 1 for end in ends):
        controls, escape = _BACKSLASHED[escapes]
        special = "".join(f"\\u{ord(end):04x}" for end in ends) + controls
        return rf'{name} ::= "" | [^{special}\\] {name} | "\\" ({escape}) {name}'
    written = [text for text in escapes if any(end in text for end in ends)] if isinstance(escapes, dict) else []
    more = f"(({' | '.join(map(_ebnf, written))}) {name}_plain)*" if written else ""
    plain = f"TagDispatch(excludes=({', '.join(map(_ebnf, ends))}), loop_after_dispatch=false)"
    return f"{name} ::= {name}_plain {more}\n{name}_plain ::= {plain}"


def _constrained(schema: dict[str, Any], escapes: Escapes) -> Tag:
    if "format" in schema or escapes != "none":
        raise Unenforceable(f"`{min(_OF_STRINGS & schema.keys())}`")
    return regex(schema.get("pattern") or rf"[\s\S]{{{schema.get('minLength', 0)},{schema.get('maxLength', '')}}}")


def _small(tag: Tag) -> Tag:
    if len(json.dumps(tag)) > _MOST_CHARACTERS:
        raise Unenforceable("a schema this large")
    return tag


def _properties(schema: dict[str, Any]) -> dict[str, Any] | None:
    """The schema of each key that an object may have. None where its keys are free."""
    listed = dict(schema.get("properties", {}))
    listed |= {key: True for key in schema.get("required", ()) if key not in listed}
    if not listed and schema.get("additionalProperties", "properties" not in schema) is not False:
        return None
    return {key: part for key, part in listed.items() if part is not False}


def _counts(schema: dict[str, Any]) -> tuple[int, int]:
    return schema.get("minItems", 0), schema.get("maxItems", -1)


def _in_order(members: list[tuple[str, Tag]], schema: dict[str, Any], separator: Part) -> Tag:
    """Each member at most once and in this order, as xgrammar has it for JSON."""
    required = set(schema.get("required", ()))

    def later(members: list[tuple[str, Tag]]) -> list[Tag]:
        return [repeat(sequence(separator, member), int(key in required), 1) for key, member in members]

    def at_least_one(members: list[tuple[str, Tag]]) -> Tag:
        """The first has no separator. Halving keeps the number of copies low."""
        if len(members) == 1:
            return members[0][1]
        first, second = members[: len(members) // 2], members[len(members) // 2 :]
        from_first = sequence(at_least_one(first), *later(second))
        return from_first if required & dict(first).keys() else either(from_first, at_least_one(second))

    if not separator or not members:
        return sequence(*later(members))
    return at_least_one(members) if required else optional(at_least_one(members))
