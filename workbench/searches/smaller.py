"""The ways to make a message, a tool list or a run of tokens smaller, the boldest first."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from workbench.trace import Json

_LONGEST_SLIDING, _MOST_TO_SLIDE = 24, 200  # tokens


def halves(count: int) -> Iterator[tuple[int, int]]:
    """The halves of a range, then its quarters, down to single items."""
    size = count
    while size > 1:
        size = (size + 1) // 2
        yield from ((start, start + size) for start in range(0, count, size))


def token_runs(count: int) -> Iterator[tuple[int, int]]:
    """Only a run that starts and ends in the right places takes out a whole argument, so short ones slide."""
    yield from halves(count)
    for size in range(min(count - 1, _LONGEST_SLIDING), 0, -1) if count <= _MOST_TO_SLIDE else ():
        yield from ((start, start + size) for start in range(count - size + 1))


def smaller_messages(message: Json, markers: Sequence[str]) -> Iterator[Json]:
    calls, fields = message["tool_calls"], [field for field in ("reasoning_content", "content") if message[field]]
    yield from (message | {field: None} for field in fields)
    for start, end in [(0, len(calls)), *halves(len(calls))]:
        yield message | {"tool_calls": calls[:start] + calls[end:]}
    for place, call in enumerate(calls):
        changes = [{"name": "fg"[place % 2]}, *({"arguments": part} for part in _parts(call["arguments"], markers))]
        yield from (message | {"tool_calls": [*calls[:place], call | it, *calls[place + 1 :]]} for it in changes)
    for field in fields:
        yield from (message | {field: text} for text in _values(message[field], markers))


def _values(value: Any, markers: Sequence[str]) -> Iterator[Any]:
    yield "a"
    if isinstance(value, str):
        pieces = re.findall("|".join([*map(re.escape, markers), r"\w+", "."]), value, re.DOTALL)
        yield from ("".join(pieces[:start] + pieces[end:]) for start, end in halves(len(pieces)))
        yield from ("".join([*pieces[:at], "a", *pieces[at + 1 :]]) for at in range(min(len(pieces), _LONGEST_SLIDING)))
    elif isinstance(value, dict | list):
        yield from value.values() if isinstance(value, dict) else value
        yield from _parts(value, markers)


def _parts(value: Json | list[Any], markers: Sequence[str]) -> Iterator[Any]:
    """The same kind of container, with fewer or simpler members."""
    pairs: list[tuple[Any, Any]] = list(value.items() if isinstance(value, dict) else enumerate(value))
    rebuild: Any = dict if isinstance(value, dict) else lambda kept: [part for _, part in kept]
    yield from (rebuild(pairs[:start] + pairs[end:]) for start, end in halves(len(pairs)))
    for at, (key, part) in enumerate(pairs):
        free = [(name, part) for name in "abc" if isinstance(value, dict) and name not in value]
        for pair in [*free[:1], *((key, simpler) for simpler in _values(part, markers))]:
            yield rebuild([*pairs[:at], pair, *pairs[at + 1 :]])


def smaller_tools(tools: list[Json]) -> Iterator[list[Json]]:
    yield from (tools[:start] + tools[end:] for start, end in halves(len(tools)))
    for at, tool in enumerate(tools):
        function = tool["function"]
        changes = [{"description": ""}, *({"parameters": schema} for schema in _pruned(function.get("parameters")))]
        yield from ([*tools[:at], tool | {"function": function | change}, *tools[at + 1 :]] for change in changes)


def _pruned(schema: Any) -> Iterator[Json]:
    """Without one of its keywords or properties. Types stay, as a schema without them is another case."""
    for key in schema if isinstance(schema, dict) else ():
        if key not in ("type", "properties", "items"):
            yield {other: part for other, part in schema.items() if other != key}
        yield from (schema | {key: part} for part in _pruned(schema[key]))


def empties(value: Any) -> int:
    parts = [*value, *value.values()] if isinstance(value, dict) else value if isinstance(value, list) else ()
    return (value in ("", [], {})) + sum(map(empties, parts))
