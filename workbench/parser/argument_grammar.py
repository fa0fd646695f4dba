"""The grammar of a call's arguments under a schema. xgrammar knows schemas only as JSON, so other notations are built here."""

import html
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any
from urllib.parse import quote as percent_encoded

from .description import Argument, Escapes, Format, Notation
from .patterns import ID, KEY, VALUE, opener
from .tags import BLANK, MOST_BLANKS, Part, Tag, either, joined, markup, optional, regex, repeat, sequence, text_without

_TYPES = ("string", "number", "boolean", "null", "array", "object")
_JSON_ONLY = {"allOf", "prefixItems", "patternProperties", "propertyNames", "minProperties", "maxProperties"}
_OF_STRINGS = {"pattern", "format", "minLength", "maxLength"}
_MOST_LEVELS = 6  # of arguments inside arguments, where no schema ends them
_BACKSLASHED = {"json": r'["\\/bfnrt] | "u" [0-9a-fA-F]{4}', "python": r"[^NUux] | [ux] [0-9a-fA-F]{2} | [U] [0]"}


class Unenforceable(ValueError):
    """A request asks for what no grammar of this format can hold. The message says what to change."""


def escaped(text: str, escapes: Escapes) -> str:
    if isinstance(escapes, dict):
        return text.translate({ord(meant): written for written, meant in escapes.items() if len(meant) == 1})
    if escapes in _BACKSLASHED:
        return json.dumps(text, ensure_ascii=False)[1:-1]
    return html.escape(text) if escapes == "html" else percent_encoded(text) if escapes == "url" else text


def _ebnf(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _string_rules(name: str, ends: Sequence[str], escapes: Escapes) -> str:
    """EBNF for the text of a string, which holds none of `ends` unless it is escaped."""
    if isinstance(escapes, str) and escapes in _BACKSLASHED:
        firsts = "".join(f"\\u{ord(end[0]):04x}" for end in ends if len(end) == 1)
        if firsts:
            return rf'{name} ::= "" | [^{firsts}\\\x00-\x1f] {name} | "\\" ({_BACKSLASHED[escapes]}) {name}' + "\n"
    written = [text for text in escapes if any(end in text for end in ends)] if isinstance(escapes, dict) else []
    rest = f" (({' | '.join(map(_ebnf, written))}) {name}_plain)*" if written else ""
    excluded = ", ".join(map(_ebnf, ends))
    return f"{name} ::= {name}_plain{rest}\n{name}_plain ::= TagDispatch(excludes=({excluded}), loop_after_dispatch=false)\n"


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
        value = self.value(self.root and {"type": "object", **self.root}, "object")
        return sequence('"', value, '"') if self.format.quoted_arguments else value

    # Values that show their own type

    def value(self, schema: Any, rule: str = "value") -> Tag:
        if not schema or schema is True:
            return self._free(rule)
        if self.format.notation == Notation() and not self.format.quoted_arguments:
            return self._json(schema)
        try:
            return either(*map(self._branch, self._branches(schema)))
        except Unenforceable:
            is_json_read = '"' in self.format.notation.quotes and self.format.notation.escapes in ("json", "python")
            if self.format.quoted_arguments or not is_json_read:
                raise
            return self._json(schema)

    def literal(self, value: Any) -> Tag:
        notation = self.format.notation
        if isinstance(value, str):
            text = escaped(value, notation.escapes)
            spellings = [quote + text + quote for quote in notation.quotes if quote == '"' or quote not in value]
        elif isinstance(value, list | dict):
            raise Unenforceable("this model's format cannot hold a list or an object to `enum` or `const`")
        else:
            text = json.dumps(value)
            spellings = [text, *(word for word, meaning in notation.words.items() if meaning == text)]
        return either(*(escaped(it, "json" if self.format.quoted_arguments else "none") for it in spellings))

    def member(self, keys: Sequence[str], value: Part) -> Tag:
        names = [*keys] if self.format.notation.bare_keys else map(self.literal, keys)
        return sequence(self._gap, either(*names), ":", self._gap, value)

    @property
    def _gap(self) -> Tag:
        return optional(" ") if self.format.quoted_arguments else BLANK

    def _json(self, schema: Any) -> Tag:
        """A part of a schema takes the whole with it, for its references."""
        if schema != self.root and '"$ref"' in json.dumps(schema):
            moved = json.dumps([schema, self.root]).replace('"$ref": "#', '"$ref": "#/$defs/root')
            part, root = json.loads(moved)
            schema = {**part, "$defs": {"root": root}}
        return {"type": "json_schema", "json_schema": schema, "max_whitespace_cnt": MOST_BLANKS}

    def _branches(self, schema: Any, seen: int = 0) -> list[dict[str, Any]]:
        """The alternatives of a schema. Each has one `const`, one `type`, or neither if anything goes."""
        if self.level + seen > 4 * _MOST_LEVELS:
            raise Unenforceable("this model's format cannot hold a value to a schema that contains itself")
        schema = {} if schema is True else dict(schema)
        if "$ref" in schema:
            path = [key.replace("~1", "/").replace("~0", "~") for key in schema.pop("$ref").split("/")[1:]]
            options = [reduce(lambda part, key: part[int(key) if isinstance(part, list) else key], path, self.root)]
        elif "const" in schema or "enum" in schema:
            return [{"const": value} for value in ([schema["const"]] if "const" in schema else schema["enum"])]
        elif len(schema.get("allOf", ())) == 1:
            options = schema.pop("allOf")
        elif "anyOf" in schema or "oneOf" in schema:
            options = schema.pop("anyOf" if "anyOf" in schema else "oneOf")
        elif isinstance(schema.get("type"), list):
            options = [{"type": type} for type in schema.pop("type")]
        elif unknown := sorted(_JSON_ONLY & schema.keys()):
            raise Unenforceable(f"this model's format cannot hold a value to `{unknown[0]}`")
        else:
            if schema.get("additionalProperties") is False or schema.get("required"):
                schema.setdefault("properties", {})
            implied = {"type": "object"} if "properties" in schema else {"type": "array"} if "items" in schema else {}
            return [implied | schema]
        return [branch for it in options for branch in self._branches(schema | ({} if it is True else it), seen + 1)]

    def _branch(self, schema: dict[str, Any]) -> Tag:
        type, inner, comma = schema.get("type"), replace(self, level=self.level + 1), sequence(self._gap, ",")
        if "const" in schema or type == "null":
            return self.literal(schema.get("const"))
        if type == "boolean":
            return either(self.literal(True), self.literal(False))
        if type == "array":
            item = sequence(self._gap, inner.value(schema.get("items")))
            return sequence("[", joined(item, comma, *_counts(schema)), self._gap, "]")
        if type == "object" and "properties" in schema:
            members = {key: self.member([key], inner.value(part)) for key, part in _properties(schema).items()}
            return sequence("{", _in_order(members, schema, comma), self._gap, "}")
        if type == "object":
            member = sequence(self._gap, self._free("key"), ":", self._gap, inner.value(_others(schema)))
            return sequence("{", joined(member, comma), self._gap, "}")
        if type == "string" and _OF_STRINGS & schema.keys():
            return self._constrained_string(schema)
        return self._free(type or "value") if type in ("string", None) else self._json(schema)

    def _constrained_string(self, schema: dict[str, Any]) -> Tag:
        if self.format.notation.escapes != "none":
            raise Unenforceable("this model's format cannot hold a string to a pattern, a format or a length")
        return either(*(sequence(quote, _bare_string(schema), quote) for quote in self.format.notation.quotes))

    def _free(self, rule: str) -> Tag:
        """Any well-formed `value`, `object`, `key` or `string`."""
        notation, strings, bodies = self.format.notation, [], ""
        for place, quote in enumerate(notation.quotes):
            strings.append(f"{_ebnf(quote)} text{place} {_ebnf(quote)}")
            bodies += _string_rules(f"text{place}", [quote], notation.escapes)
        gap = rf"[ \t\r\n]{{0,{MOST_BLANKS}}}"
        if self.format.quoted_arguments:
            gap, strings = '" "?', [r'"\\\"" ([^"\\\x00-\x1f] | "\\u" | "\\\\" ([/bfnrtu] | "\\" ["\\]))* "\\\""']
        bare_key = r' | [^ \t\r\n:,<{}[\]"] [^\t\r\n:,<{}[\]]*' if notation.bare_keys else ""
        grammar = f"""root ::= {rule}
            value ::= string | number | array | object | {" | ".join(map(_ebnf, ["true", "false", "null", *notation.words]))}
            number ::= "-"? ("0" | [1-9] [0-9]*) ("." [0-9]+)? ([eE] [+-]? [0-9]+)?
            array ::= "[" gap (value gap ("," gap value gap)*)? "]"
            object ::= "{{" gap (key ":" gap value gap ("," gap key ":" gap value gap)*)? "}}"
            key ::= string{bare_key}
            string ::= {" | ".join(strings)}
            gap ::= {gap}
            {bodies}"""
        return {"type": "grammar", "grammar": re.sub(r"\n +", "\n", grammar)}

    # Arguments that are written one by one

    def _keyed(self, schema: dict[str, Any]) -> Tag:
        separator = self.format.argument_separator
        if all(opener(form.pattern.partition(VALUE)[2]) for form in self.format.arguments):
            separator = separator.strip()  # each argument is closed, so whitespace has no work to do
        between = markup(separator, BLANK) if separator.strip() else separator
        if "properties" not in schema:
            return joined(self._argument(None, _others(schema)), between)
        return _in_order({key: self._argument(key, part) for key, part in _properties(schema).items()}, schema, between)

    def _argument(self, key: str | None, schema: Any) -> Tag:
        """One argument, with any key if none is given."""
        options = []
        for form in self.format.arguments:
            head, _, tail = form.pattern.partition(VALUE)
            if values := self._values(form, schema, tail):
                before, _, after = head.partition(KEY)
                is_enclosed = before.strip() and after[:1].strip()
                free_key = regex(rf'[^\s<>\[\]{{}}()"{re.escape(after[:1])}]+')
                if is_enclosed and KEY not in tail:
                    free_key = text_without(opener(after)[:1], "\n", *self.markers)
                slots: dict[str, Part] = {KEY: free_key if key is None else escaped(key, self.format.key_escapes)}
                # A word here names the value's type, and a string has a form of its own.
                slots[ID] = either("integer", *_TYPES[1:])
                options.append(
                    sequence(markup(head + VALUE, BLANK, slots | {VALUE: either(*values)}), markup(tail, "", slots))
                )
        if not options:
            raise Unenforceable(f"this model's format has no way to write a value of {json.dumps(key)}")
        return either(*options)

    def _values(self, form: Argument, schema: Any, tail: str) -> list[Part]:
        """What may stand in this form's value. Nothing, if the form is for other types."""
        if form.holds == "literal":
            return [self.value(schema)]
        found: list[Part] = []
        others = []
        for branch in self._branches(schema):
            is_free = not branch.keys() & {"type", "const"}
            is_string = branch.get("type") == "string" or isinstance(branch.get("const"), str)
            if (is_string or is_free) and form.holds != "other":
                found.append(self._bare(form, branch, tail))
            if self.format.list_item and (is_free or branch.get("type") in ("array", "object")):
                found += [self._nested(branch)] if self.level < _MOST_LEVELS or not is_free else []
            elif not is_string and form.holds != "string" and not (is_free and form.holds == "either"):
                others.append(branch)
        if form.escapes != "none" and any(branch.get("type") in ("array", "object") for branch in others):
            raise Unenforceable("this model's format cannot hold a list or an object to a schema")
        return found + [self.value(branch) for branch in others]

    def _nested(self, schema: dict[str, Any]) -> Tag:
        inner = replace(self, level=self.level + 1)
        if schema.get("type") == "array":
            item = inner._argument(self.format.list_item, schema.get("items", True))
            return joined(item, self.format.argument_separator, *_counts(schema))
        return inner._keyed(schema)

    def _bare(self, form: Argument, schema: dict[str, Any], tail: str) -> Part:
        """A string with no quotes. It ends at its closer, or else where the next argument or the call's end starts."""
        if "const" in schema:
            return escaped(schema["const"], form.escapes)
        if _OF_STRINGS & schema.keys():
            return _bare_string(schema)
        close = opener(tail)
        ends = [close] if close else [tail + self.format.argument_separator or opener(form.pattern), *self.ends]
        if self.format.list_item:
            ends.append(opener(form.pattern))
        return {"type": "grammar", "grammar": _string_rules("root", list(filter(None, ends)), form.escapes)}


def _bare_string(schema: dict[str, Any]) -> Tag:
    if "format" in schema:
        raise Unenforceable("this model's format cannot hold a string to a `format`")
    return regex(schema.get("pattern") or rf"[\s\S]{{{schema.get('minLength', 0)},{schema.get('maxLength', '')}}}")


def _properties(schema: dict[str, Any]) -> dict[str, Any]:
    listed = schema["properties"] | {key: True for key in schema.get("required", ()) if key not in schema["properties"]}
    return {key: part for key, part in listed.items() if part is not False}


def _others(schema: dict[str, Any]) -> Any:
    return schema.get("additionalProperties", True)


def _counts(schema: dict[str, Any]) -> tuple[int, int]:
    return schema.get("minItems", 0), schema.get("maxItems", -1)


def _in_order(members: dict[str, Tag], schema: dict[str, Any], separator: Part) -> Tag:
    """Each member at most once and in the schema's order, as xgrammar has it for JSON."""
    required = schema.get("required", ())
    later = [repeat(sequence(separator, member), int(key in required), 1) for key, member in members.items()]
    if not separator:
        return sequence(*later)
    options = []
    for place, (key, member) in enumerate(members.items()):
        options.append(sequence(member, *later[place + 1 :]))
        if key in required:
            return either(*options)
    return optional(*options)
