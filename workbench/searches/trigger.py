"""What a fault needs: all that is left of a message once shrinking has made the rest of it plain.

The shrinker tried a plainer form of each such part and lost the fault, so this is evidence and no guess.
"""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from workbench.corpus.fixture import Fixture
from workbench.corpus.record import message_of
from workbench.searches.smaller import PLAIN_KEYS, PLAIN_NAMES, PLAIN_TEXT
from workbench.searches.variants import plain_tools
from workbench.text import shortened
from workbench.trace import Json
from workbench.wire.chat import json_text


class Part(NamedTuple):
    what: str
    text: str  # as JSON

    def __str__(self) -> str:
        return f"{self.what} is {shortened(self.text, 60)}"


def trigger_of(shrunk: Fixture) -> list[Part]:
    return [part for part in dict.fromkeys(_parts(shrunk)) if part not in _PLAIN]


def holds(fixture: Fixture, trigger: list[Part]) -> bool:
    """Whether the fixture has each part of the trigger, alone or within a longer one."""
    parts = list(_parts(fixture))
    return all(any(it.what == part.what and _core(part) in it.text for it in parts) for part in trigger)


def _core(part: Part) -> str:
    """Without the quotes and the plain filling around it."""
    return part.text[1:-1].strip(PLAIN_TEXT) if part.text.startswith('"') else part.text


def _parts(fixture: Fixture) -> Iterator[Part]:
    if fixture.expected is None:
        return
    message = message_of(fixture.expected)
    for field, what in (("reasoning_content", "the reasoning"), ("content", "the content")):
        if message[field]:
            yield Part(what, json_text(message[field]))
    calls: list[Json] = message["tool_calls"]
    if len(calls) > 1:
        yield Part("the number of calls", str(len(calls)))
    plain = {tool["function"]["name"]: tool["function"]["parameters"]["properties"] for tool in plain_tools(calls)}
    for call in calls:
        yield Part("a tool's name", json_text(call["name"]))
        yield from _members(call["arguments"]) if call["arguments"] else [Part("the number of arguments", "0")]
        declared = (fixture.request.functions.get(call["name"], {}).get("parameters") or {}).get("properties", {})
        for key in call["arguments"]:
            if declared.get(key) != plain[call["name"]][key]:
                yield Part("an argument's schema", json.dumps(declared.get(key)))


def _members(value: Any) -> Iterator[Part]:
    if isinstance(value, dict) and value:
        for key, member in value.items():
            yield Part("a key", json_text(key))
            yield from _members(member)
    elif isinstance(value, list) and value:
        for member in value:
            yield from _members(member)
    else:
        yield Part("a value", json_text(value))


_PLAIN = {
    Part("a value", json_text(PLAIN_TEXT)),
    *(Part("a key", json_text(key)) for key in PLAIN_KEYS),
    *(Part("a tool's name", json_text(name)) for name in PLAIN_NAMES),
}
