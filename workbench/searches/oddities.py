"""Tools and messages for a hunt. Each is odd in one part only, so that few faults hide behind others."""

import random
from collections.abc import Callable, Sequence
from typing import Any

import hypothesis
from hypothesis import strategies as st
from hypothesis.configuration import set_hypothesis_home_dir

from workbench.corpus.json_schema import argument_problems
from workbench.corpus.scenarios import Scenario
from workbench.files import cache_dir
from workbench.searches.variants import plain_tools, schema_of, tool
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
_STRIDE = 3  # Hypothesis follows each example with some that are much like it, and a replay costs more than a draw

Example = tuple[Json, list[Json]]  # a message, and its tools
Texts = st.SearchStrategy[str]
Pick = Callable[..., Any]  # draws one of its arguments


def examples(markers: Sequence[str], seed: str, count: int, calls: Sequence[Scenario] = ()) -> list[Example]:
    """The same seed gives the same ones. With `calls`, each is one of those with one odd value that its tool allows."""
    set_hypothesis_home_dir(cache_dir() / "hypothesis")  # it would write to the working folder
    starts = sorted({marker[:end] for marker in markers for end in (1, 2, len(marker) - 1)})
    # A kind that stands several times is drawn that much more often.
    in_values = _texts(_SPACES, _SPACES, markers, markers, starts, _SYNTAX, _SYNTAX, _SYNTAX, _MARKUP, _CHARACTERS)
    in_prose = _texts(markers, starts, starts, starts, _SYNTAX, _MARKUP, _CHARACTERS)
    found: list[Example] = []

    @hypothesis.seed(random.Random(seed).getrandbits(64))
    @hypothesis.settings(
        max_examples=count * _STRIDE,
        phases=[hypothesis.Phase.generate],
        database=None,
        deadline=None,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(_own_example(calls, in_values) if calls else _example(in_values, in_prose))
    def collect(example: Example) -> None:
        found.append(example)

    collect()
    if len(found) < count * _STRIDE:  # tools that leave little free have only so many calls
        return found[:count]
    return found[_STRIDE - 1 :: _STRIDE]


def _texts(*kinds: Sequence[str]) -> Texts:
    oddity = st.sampled_from([kind for kind in kinds if kind]).flatmap(st.sampled_from)
    shapes = st.sampled_from(["{0}one", "one{0}", "one{0}two", "{0}one{0}", "{0}", "one {0} two {1}", "{0}{1}"])
    return st.builds(str.format, shapes, oddity, oddity)


@st.composite
def _example(draw: st.DrawFn, texts: Texts, prose: Texts) -> Example:
    def pick(*options: Any) -> Any:
        return draw(st.sampled_from(options))

    odd = pick(*["arguments"] * 5, "name", "calls", "content", "content", "reasoning")
    if odd == "arguments":
        arguments, parameters = _odd_arguments(draw, pick, texts)
        calls, tools = [{"name": "run", "arguments": arguments}], [tool("run", parameters)]
    else:
        calls = [{"name": pick(*_NAMES) if odd == "name" else "run", "arguments": {"item": pick("one", 12)}}]
        if odd == "calls":
            calls = draw(st.permutations(calls + draw(st.lists(st.sampled_from(_OTHER_CALLS), min_size=1, max_size=2))))
        tools = plain_tools(calls)
    if odd == "content":
        return _message(pick(calls, []), content=draw(prose)), tools
    if odd == "reasoning":
        return _message(pick(calls, []), "Sure.", reasoning=draw(prose)), tools
    return _message(calls, *pick((), (), (), (), ["Sure."], [None, "Hmm."])), tools


def _message(calls: list[Json], content: str | None = None, reasoning: str | None = None) -> Json:
    return {"content": content, "reasoning_content": reasoning, "tool_calls": calls}


def _odd_arguments(draw: st.DrawFn, pick: Pick, texts: Texts) -> tuple[Json, Json]:
    """Arguments, and their schema."""
    values = {"text": texts, "lookalike": st.sampled_from(_LOOKALIKES), "scalar": st.sampled_from(_SCALARS)}
    arguments, parameters = {}, schema_of({})
    for key in ["item", "more", "last"][: pick(1, 2, 3)]:
        kind = pick("text", "text", "text", "lookalike", "scalar", "nested", "nested", "key", "schema", "schema")
        if kind == "key":
            key, value = pick(*_KEYS), pick("one", 12)
        elif kind == "nested":
            inner = draw(values[pick(*values)])
            value = pick([inner], {"k": inner}, [{"k": inner}], [[inner], 1], {pick(*_KEYS): 1})
        elif kind == "schema":
            value = pick("one", "12", 12, 1.5, True, ["one"], {"k": 12})
        else:
            value = draw(values[kind])
        arguments[key], parameters["properties"][key] = value, schema_of(value)
        if kind == "schema":
            parameters = pick(*_declarations(parameters, key, value))
    return arguments, parameters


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


@st.composite
def _own_example(draw: st.DrawFn, calls: Sequence[Scenario], texts: Texts) -> Example:
    scenario = draw(st.sampled_from(calls))
    [call], [offered] = scenario.message["tool_calls"], scenario.tools
    if not call["arguments"]:
        return scenario.message, scenario.tools
    arguments = _with_an_odd_value(draw, call["arguments"], texts)
    if argument_problems(offered["function"]["parameters"], arguments):
        return scenario.message, scenario.tools
    return _message([call | {"arguments": arguments}]), scenario.tools


def _with_an_odd_value(draw: st.DrawFn, value: Any, texts: Texts) -> Any:
    """One of its innermost values is replaced, mostly by one of the same type."""
    if isinstance(value, dict) and value:
        key = draw(st.sampled_from(list(value)))
        return value | {key: _with_an_odd_value(draw, value[key], texts)}
    if isinstance(value, list) and value:
        return [_with_an_odd_value(draw, value[0], texts), *value[1:]]
    if isinstance(value, str) and draw(st.integers(0, 4)):
        return draw(texts | st.sampled_from(_LOOKALIKES))
    return draw(st.sampled_from(_SCALARS))
