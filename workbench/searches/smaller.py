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
    if count > _MOST_TO_SLIDE:
        return
    for size in range(min(count - 1, _LONGEST_SLIDING), 0, -1):
        yield from ((start, start + size) for start in range(count - size + 1))


def smaller_messages(message: Json, markers: Sequence[str]) -> Iterator[Json]:
    calls = message["tool_calls"]
    fields = [field for field in ("reasoning_content", "content") if message[field]]
    for field in fields:
        yield message | {field: None}
    for start, end in [(0, len(calls)), *halves(len(calls))]:
        yield message | {"tool_calls": calls[:start] + calls[end:]}
    for place, call in enumerate(calls):
        yield message | {"tool_calls": _swapped(calls, place, call | {"name": "fg"[place % 2]})}
        for arguments in _parts(call["arguments"], markers):
            yield message | {"tool_calls": _swapped(calls, place, call | {"arguments": arguments})}
    for field in fields:
        for text in _values(message[field], markers):
            yield message | {field: text}


def _swapped(items: list[Any], at: int, item: Any) -> list[Any]:
    return [*items[:at], item, *items[at + 1 :]]


def _values(value: Any, markers: Sequence[str]) -> Iterator[Any]:
    yield "a"
    if isinstance(value, str):
        pieces = re.findall("|".join([*map(re.escape, markers), r"\w+", "."]), value, re.DOTALL | re.ASCII)
        for start, end in halves(len(pieces)):
            yield "".join(pieces[:start] + pieces[end:])
        for at in range(min(len(pieces), _LONGEST_SLIDING)):
            yield "".join(_swapped(pieces, at, "a"))
    elif isinstance(value, dict | list):
        yield from value.values() if isinstance(value, dict) else value
        yield from _parts(value, markers)


def _parts(value: Json | list[Any], markers: Sequence[str]) -> Iterator[Any]:
    """The same kind of container, with fewer or simpler members."""
    if isinstance(value, list):
        for start, end in halves(len(value)):
            yield value[:start] + value[end:]
        for at, part in enumerate(value):
            yield from (_swapped(value, at, simpler) for simpler in _values(part, markers))
        return
    pairs = list(value.items())
    free_keys = [key for key in "abc" if key not in value]
    for start, end in halves(len(pairs)):
        yield dict(pairs[:start] + pairs[end:])
    for at, (key, part) in enumerate(pairs):
        if free_keys:
            yield dict(_swapped(pairs, at, (free_keys[0], part)))
        yield from (value | {key: simpler} for simpler in _values(part, markers))


def smaller_tools(tools: list[Json]) -> Iterator[list[Json]]:
    for start, end in halves(len(tools)):
        yield tools[:start] + tools[end:]
    for at, tool in enumerate(tools):
        function = tool["function"]
        yield _swapped(tools, at, tool | {"function": function | {"description": ""}})
        for schema in _pruned(function.get("parameters")):
            yield _swapped(tools, at, tool | {"function": function | {"parameters": schema}})


def _pruned(schema: Any) -> Iterator[Json]:
    """Without one of its keywords or properties. Types stay, as a schema without them is another case."""
    if not isinstance(schema, dict):
        return
    for key in schema:
        if key not in ("type", "properties", "items"):
            yield {other: part for other, part in schema.items() if other != key}
        yield from (schema | {key: part} for part in _pruned(schema[key]))


def empties(value: Any) -> int:
    """How many empty texts, keys and containers it holds."""
    if value in ("", [], {}):
        return 1
    if isinstance(value, dict):
        return sum(map(empties, [*value, *value.values()]))
    if isinstance(value, list):
        return sum(map(empties, value))
    return 0
