"""Tools and messages for a hunt. Each is odd in one part only, so that few faults hide behind others."""

import random
from collections.abc import Sequence
from typing import Any

from workbench.corpus.scenarios import Scenario
from workbench.schema import argument_problems, schema_of
from workbench.searches.variants import plain_tools, tool
from workbench.trace import Json

_SPACES = ["\n", "\n", "\n\n", " ", "  ", "\t", "\r\n", "\r", "\xa0", "\u3000", "\u2028"]
_SYNTAX = [*"{}[]()\"'\\,:;=<>&`$%#", '\\"', "\\n", "\\\\", "\\u0041", "},", '"}', ", b=", "{}", '{"a": 1}', "b: c"]
_MARKUP = ["&amp;", "&lt;", "&#10;", "<b>", "</b>", "<!--", "]]>", "<?x?>", '{"name": "g"}', "```", "true", "None"]
_CHARACTERS = ["é", "中", "😀", "𠮷", "\u200b", "\ufeff", "\ufffd", "▁", "\x1b", "\x0c", "\x7f", "0" * 40]
_LOOKALIKES = ["", "1", "007", "1.50", "1e3", "-0", "true", "True", "null", "None", "NULL", "NaN", "[1]", "{}", '"a"']
_NUMBERS = [0, -1, 2**31, 2**53 + 1, 10**20, 1.0, -0.5, 0.1234567891, 1e-7, 1.5e22, 3e9]
_SCALARS: list[Any] = [None, True, False, [], {}, *_NUMBERS]
_KEYS = ["name", "arguments", "parameters", "type", "from", "a-b", "a.b", "a b", "a:b", "$a", "_a", "1", "é", "a[]"]
_NAMES = ["get-it", "a.b", "a__b", "a:b", "a/b", "3d", "Get", "_f", "functions.f", "python", "call", "final", "true"]
_OTHER_CALLS: list[Json] = [
    {"name": "run", "arguments": {}},
    {"name": "run", "arguments": {"more": "two"}},
    {"name": "run_all", "arguments": {}},
    {"name": "run_all", "arguments": {"more": "two"}},
]
_SHAPES = ["{0}one", "one{0}", "one{0}two", "{0}one{0}", "{0}", "one {0} two {1}", "{0}{1}"]

Example = tuple[Json, list[Json]]  # a message, and its tools


def examples(markers: Sequence[str], seed: str, count: int, calls: Sequence[Scenario] = ()) -> list[Example]:
    """The same seed gives the same ones. With `calls`, each is one of those with one odd value that its tool allows."""
    generator = _Generator(markers, seed)
    return [generator.own_example(calls) if calls else generator.example() for _ in range(count)]


def plain_example(source: random.Random, calls: Sequence[Scenario] = ()) -> Example:
    """One with nothing odd, for a mistake to be made in."""
    if calls:
        scenario = source.choice(calls)
        return scenario.message, scenario.tools
    keys = ["item", "more", "last"][: source.randint(1, 3)]
    arguments = {key: source.choice(["one", "one\ntwo", 12, True, ["one"], {"k": 12}]) for key in keys}
    made = [*source.sample(_OTHER_CALLS[2:], source.choice([0, 0, 1])), {"name": "run", "arguments": arguments}]
    return _message(made), plain_tools(made)


class _Generator:
    """An option that stands several times is drawn that much more often."""

    def __init__(self, markers: Sequence[str], seed: str) -> None:
        self._random = random.Random(seed)
        starts = sorted({marker[:end] for marker in markers for end in (1, 2, len(marker) - 1)})
        self._in_values = [_SPACES, _SPACES, markers, markers, starts, _SYNTAX, _SYNTAX, _SYNTAX, _MARKUP, _CHARACTERS]
        self._in_prose = [markers, starts, starts, starts, _SYNTAX, _MARKUP, _CHARACTERS]

    def _pick(self, *options: Any) -> Any:
        return self._random.choice(options)

    def _text(self, kinds: Sequence[Sequence[str]]) -> str:
        odd_parts = [self._pick(*self._pick(*filter(None, kinds))) for _ in range(2)]
        return self._random.choice(_SHAPES).format(*odd_parts)

    def example(self) -> Example:
        pick = self._pick
        odd = pick(*["arguments"] * 5, "name", "calls", "content", "content", "reasoning")
        if odd == "arguments":
            arguments, parameters = self._arguments()
            calls, tools = [{"name": "run", "arguments": arguments}], [tool("run", parameters)]
        else:
            calls = [{"name": pick(*_NAMES) if odd == "name" else "run", "arguments": {"item": pick("one", 12)}}]
            if odd == "calls":
                calls += self._random.choices(_OTHER_CALLS, k=pick(1, 2))
                self._random.shuffle(calls)
            tools = plain_tools(calls)
        if odd == "content":
            return _message(pick(calls, []), content=self._text(self._in_prose)), tools
        if odd == "reasoning":
            return _message(pick(calls, []), "Sure.", reasoning=self._text(self._in_prose)), tools
        return _message(calls, *pick((), (), (), (), ["Sure."], [None, "Hmm."])), tools

    def _arguments(self) -> tuple[Json, Json]:
        """Arguments, and their schema."""
        pick, arguments, parameters = self._pick, {}, schema_of({})
        for key in ["item", "more", "last"][: pick(1, 2, 3)]:
            kind = pick(*["value"] * 5, "nested", "nested", "key", "schema", "schema")
            if kind == "key":
                key, value = pick(*_KEYS), pick("one", 12)
            elif kind == "nested":
                inner = self._value()
                value = pick([inner], {"k": inner}, [{"k": inner}], [[inner], 1], {pick(*_KEYS): 1})
            elif kind == "schema":
                value = pick("one", "12", 12, 1.5, True, ["one"], {"k": 12})
            else:
                value = self._value()
            arguments[key], parameters["properties"][key] = value, schema_of(value)
            if kind == "schema":
                parameters = pick(*_declarations(parameters, key, value))
        return arguments, parameters

    def _value(self) -> Any:
        text = self._text(self._in_values)
        return self._pick(text, text, text, text, *(self._pick(*kind) for kind in (_LOOKALIKES, _SCALARS, _NUMBERS)))

    def own_example(self, calls: Sequence[Scenario]) -> Example:
        scenario = self._random.choice(calls)
        [call], [offered] = scenario.message["tool_calls"], scenario.tools
        arguments = self._with_an_odd_value(call["arguments"])
        if not call["arguments"] or argument_problems(offered["function"]["parameters"], arguments):
            return scenario.message, scenario.tools
        return _message([call | {"arguments": arguments}]), scenario.tools

    def _with_an_odd_value(self, value: Any) -> Any:
        """One of its innermost values is replaced."""
        if isinstance(value, dict) and value:
            key = self._pick(*value)
            return value | {key: self._with_an_odd_value(value[key])}
        if isinstance(value, list) and value:
            return [self._with_an_odd_value(value[0]), *value[1:]]
        return self._value() if isinstance(value, str) else self._pick(*_SCALARS)


def _message(calls: list[Json], content: str | None = None, reasoning: str | None = None) -> Json:
    return {"content": content, "reasoning_content": reasoning, "tool_calls": calls}


def _declarations(whole: Json, key: str, value: Any) -> list[Json]:
    """Other ways to declare one argument, as schema generators write them."""
    own, null = schema_of(value), {"type": "null"}
    other = {"type": "integer" if value is True else "boolean"}
    forms: list[Json] = [
        {"anyOf": [own, null]},
        {"anyOf": [own, other]},
        {"anyOf": [other, own]},
        {"oneOf": [own, null]},
        {"oneOf": [own, other]},
        {"allOf": [own]},
        own | {"type": [own["type"], "null"]},
        own | {"type": [other["type"], own["type"]]},
        {"enum": [value]},
        {"const": value},
        {},
    ]
    declared = [whole | {"properties": whole["properties"] | {key: form}} for form in forms]
    referred = {"properties": whole["properties"] | {key: {"$ref": f"#/$defs/{key}"}}}
    referred["$defs"] = whole.get("$defs", {}) | {key: own}
    return [*declared, whole | referred]
