"""The parts of a request that a prompt can carry, and the request with some of them changed."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from workbench.text import json_value
from workbench.trace import Json
from workbench.wire.chat import json_text
from workbench.wire.request import Request, read_request

Place = tuple[str | int, ...]
Kind = Literal["schema", "argument", "result", "text"]
REMOVED = object()

# Outside schemas and arguments, these keys hold something to read. The others only say what a thing is.
_REASONING = ("thinking", "reasoning", "reasoning_content")
_TEXTS = ("content", "text", "output", "system", "instructions", "input", *_REASONING)
_READ = {*_TEXTS, "name", "description", "arguments", "id", "tool_call_id", "call_id", "tool_use_id"}
_NAMED_BY_THE_USER = ("properties", "patternProperties", "$defs", "definitions")


@dataclass(frozen=True)
class Part:
    """One string, number, boolean or null."""

    place: Place
    value: str | float | bool | None
    kind: Kind

    @property
    def key(self) -> str:
        return next(step for step in reversed(self.place) if isinstance(step, str))

    @property
    def is_free(self) -> bool:
        """Whether another value can stand here and leave the request as valid as it was."""
        if self.value is None or isinstance(self.value, bool):
            return False
        return self.kind != "schema" or self.key not in ("type", "$ref")


class _Arguments(dict[str, Any]):
    """A call's arguments, which the request holds as JSON text."""


def path_of(place: Place) -> str:
    path = "$"
    for step in place:
        if isinstance(step, int):
            path += f"[{step}]"
        else:
            path += f".{step}" if re.fullmatch(r"[\w$-]+", step) else f"[{json_text(step)}]"
    return path


def shape_of(place: Place) -> Place:
    """The place with its indexes and property names left open. Engines tend to treat one shape in one way."""
    shape: list[str] = []
    for step in place:
        is_open = isinstance(step, int) or (bool(shape) and shape[-1] in _NAMED_BY_THE_USER)
        shape.append("*" if is_open else str(step))
    return tuple(shape)


class Parts:
    def __init__(self, request: Request) -> None:
        self._request = request
        self._tree: Json = {}
        for name, value in request.body.items():
            self._tree[name] = _opened(value) if name in ("messages", "input") else value

    def __iter__(self) -> Iterator[Part]:
        # An engine may rightly hide the tools that the model must not call.
        if self._request.choice[0] != "none":
            yield from _parts(self._tree.get("tools"), ("tools",), "text")
        for name in ("system", "instructions", "messages", "input"):
            yield from _parts(self._tree.get(name), (name,), "text")

    def is_text(self, part: Part) -> bool:
        """Whether someone says it in the conversation."""
        return part.kind in ("text", "result") and part.key in _TEXTS and part.place[0] != "tools"

    def is_reasoning(self, part: Part) -> bool:
        entry = self.at(part.place[:2])
        return bool({*part.place} & {*_REASONING, "reasoning_details"}) or (
            isinstance(entry, dict) and entry.get("type") == "reasoning"
        )

    def at(self, place: Place) -> Any:
        value: Any = self._tree
        for step in place:
            value = value[step]
        return value

    def changed(self, changes: Mapping[Place, object]) -> Request:
        """The request with other values at these places. With none, only the spacing of its arguments changes."""
        body = _closed(self._tree, (), changes)
        return read_request(body, protocol=self._request.protocol)


def _opened(value: Any, key: str | None = None) -> Any:
    if isinstance(value, list):
        return [_opened(item) for item in value]
    if isinstance(value, dict):
        return value if key in ("arguments", "input") else {name: _opened(item, name) for name, item in value.items()}
    if key == "arguments" and isinstance(value, str) and isinstance(arguments := json_value(value), dict):
        return _Arguments(arguments)
    return value


def _closed(value: Any, place: Place, changes: Mapping[Place, object]) -> Any:
    if place in changes:
        return changes[place]
    if isinstance(value, list):
        items = [_closed(item, (*place, index), changes) for index, item in enumerate(value)]
        return [item for item in items if item is not REMOVED]
    if isinstance(value, dict):
        fields = {name: _closed(item, (*place, name), changes) for name, item in value.items()}
        fields = {name: item for name, item in fields.items() if item is not REMOVED}
        return json_text(fields) if isinstance(value, _Arguments) else fields
    return value


def _parts(value: Any, place: Place, kind: Kind) -> Iterator[Part]:
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _parts(item, (*place, index), kind)
    elif isinstance(value, dict):
        for name, item in value.items():
            yield from _parts(item, (*place, name), _kind_of(value, name, kind))
    elif value != "":
        part = Part(place, value, kind)
        if kind in ("schema", "argument") or (isinstance(value, str) and part.key in _READ):
            yield part


def _kind_of(holder: Json, name: str, kind: Kind) -> Kind:
    if kind in ("schema", "argument"):
        return kind
    if name in ("parameters", "input_schema"):
        return "schema"
    if name in ("arguments", "input") and isinstance(holder[name], dict):
        return "argument"
    if holder.get("role") == "tool" or holder.get("type") in ("tool_result", "function_call_output"):
        return "result"
    return kind
