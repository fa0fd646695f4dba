"""Tools and messages for a hunt. Each is odd in one part only, so that few faults hide behind others."""

import random
from collections.abc import Sequence
from typing import Any

import hypothesis
from hypothesis import strategies as st
from hypothesis.configuration import set_hypothesis_home_dir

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
_STRIDE = 3  # Hypothesis follows each example with some that are much like it, and a replay costs more than a draw


def examples(markers: Sequence[str], seed: str, count: int) -> list[tuple[Json, list[Json]]]:
    """Messages, each with its tools. The same seed gives the same ones."""
    set_hypothesis_home_dir(cache_dir() / "hypothesis")  # it would write to the working folder
    starts = sorted({marker[:end] for marker in markers for end in (1, 2, len(marker) - 1)})
    in_values = _texts(_SPACES, _SPACES, markers, markers, starts, _SYNTAX, _SYNTAX, _SYNTAX, _MARKUP, _CHARACTERS)
    in_prose = _texts(markers, starts, starts, starts, _SYNTAX, _MARKUP, _CHARACTERS)
    found: list[tuple[Json, list[Json]]] = []

    @hypothesis.seed(random.Random(seed).getrandbits(64))
    @hypothesis.settings(
        max_examples=count * _STRIDE,
        phases=[hypothesis.Phase.generate],
        database=None,
        deadline=None,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(_example(in_values, in_prose))
    def collect(example: tuple[Json, list[Json]]) -> None:
        found.append(example)

    collect()
    return found[_STRIDE - 1 :: _STRIDE]


def _texts(*kinds: Sequence[str]) -> st.SearchStrategy[str]:
    oddity = st.sampled_from([kind for kind in kinds if kind]).flatmap(st.sampled_from)
    shapes = st.sampled_from(["{0}one", "one{0}", "one{0}two", "{0}one{0}", "{0}", "one {0} two {1}", "{0}{1}"])
    return st.builds(str.format, shapes, oddity, oddity)


@st.composite
def _example(draw: st.DrawFn, texts: st.SearchStrategy[str], prose: st.SearchStrategy[str]) -> tuple[Json, list[Json]]:
    def pick(*options: Any) -> Any:
        return draw(st.sampled_from(options))

    odd = pick(*["arguments"] * 5, "name", "calls", "content", "content", "reasoning")
    values = {"text": texts, "lookalike": st.sampled_from(_LOOKALIKES), "scalar": st.sampled_from(_SCALARS)}
    arguments, parameters = {}, schema_of({})
    for plain_key in ["item", "more", "last"][: pick(1, 2, 3) if odd == "arguments" else 1]:
        kind = pick("text", "text", "text", "lookalike", "scalar", "nested", "nested", "key", "schema", "schema")
        kind = kind if odd == "arguments" else "plain"
        key, value = pick(*_KEYS) if kind == "key" else plain_key, pick("one", 12)
        if kind in values:
            value = draw(values[kind])
        elif kind == "nested":
            value = draw(values[pick(*values)])
            value = pick([value], {"k": value}, [{"k": value}], [[value], 1], {pick(*_KEYS): 1})
        elif kind == "schema":
            value = pick("one", "12", 12, 1.5, True, ["one"], {"k": 12})
        arguments[key], parameters["properties"][key] = value, schema_of(value)
        if kind == "schema":
            parameters = pick(*_declarations(parameters, key, value))
    calls = [{"name": pick(*_NAMES) if odd == "name" else "run", "arguments": arguments}]
    if odd == "calls":
        others = [{"name": name, "arguments": it} for name in ("run", "run_all") for it in ({}, {"more": "two"})]
        calls = draw(st.permutations([*calls, *draw(st.lists(st.sampled_from(others), min_size=1, max_size=2))]))
    tools = [tool("run", parameters)] if odd == "arguments" else plain_tools(calls)
    if odd in ("content", "reasoning"):
        content, reasoning = (draw(prose), None) if odd == "content" else ("Sure.", draw(prose))
        calls = pick(calls, [])
    else:
        content, reasoning = pick(*[(None, None)] * 4, ("Sure.", None), (None, "Hmm."))
    return {"content": content, "reasoning_content": reasoning, "tool_calls": calls}, tools


def _declarations(whole: Json, key: str, value: Any) -> list[Json]:
    """Other ways to declare one argument, as schema generators write them."""
    own, null, other = schema_of(value), {"type": "null"}, {"type": "integer" if value is True else "boolean"}
    forms: list[Json] = [{keyword: [own, second]} for keyword in ("anyOf", "oneOf") for second in (null, other)]
    forms += [own | {"type": kinds} for kinds in ([own["type"], "null"], [other["type"], own["type"]])]
    forms += [{"anyOf": [other, own]}, {"allOf": [own]}, {"enum": [value]}, {"const": value}, {}]
    declared = [whole | {"properties": whole["properties"] | {key: form}} for form in forms]
    referred = {"properties": whole["properties"] | {key: {"$ref": f"#/$defs/{key}"}}}
    referred["$defs"] = whole.get("$defs", {}) | {key: own}
    return [*declared, whole | referred]
