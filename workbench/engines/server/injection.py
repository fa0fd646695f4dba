"""Where a request of any protocol takes the injected prompt, and what else the scripted model needs of it."""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any

from workbench.trace import Json
from workbench.wire.request import Request

Place = tuple[str | int, ...]  # the keys that lead from a body to one of its strings

# These would steer the scripted model off its script, ask for several answers, or unload the model.
SET_ASIDE = ("n", "logit_bias", "frequency_penalty", "presence_penalty", "repeat_penalty", "keep_alive")
_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "n_predict")


def places(body: Json) -> Iterator[Place]:
    """The texts that the model did not write, last first. The later the injection is, the less padding it needs."""
    key = "messages" if "messages" in body else "input"
    entries = body.get(key)
    if isinstance(entries, str):
        yield (key,)
    elif isinstance(entries, list):
        for number, entry in reversed(list(enumerate(entries))):
            if isinstance(entry, dict) and entry.get("role") != "assistant" and entry.get("type") != "reasoning":
                yield from _texts_in(entry, (key, number))


def _texts_in(value: object, place: Place) -> Iterator[Place]:
    if isinstance(value, str):
        yield place
    elif isinstance(value, list):
        for number in reversed(range(len(value))):
            yield from _texts_in(value[number], (*place, number))
    elif isinstance(value, dict):
        for key in ("text", "content", "output"):
            yield from _texts_in(value.get(key), (*place, key))


def injected(body: Json, place: Place, text: str) -> Json:
    """A copy of the body, with the text added to the string at that place."""
    copy = deepcopy(body)
    holder: Any = copy
    for key in place[:-1]:
        holder = holder[key]
    holder[place[-1]] += " " + text
    return copy


def limited(body: Json, api: str, count: int) -> Json:
    """The body with greedy sampling of at most `count` tokens."""
    kept = {name: value for name, value in body.items() if name not in (*SET_ASIDE, *_LIMITS)}
    if api == "ollama":
        # Its other options are for sampling, or would load the model anew.
        stops = Request(body, api).stops
        return kept | {"options": ({"stop": stops} if stops else {}) | {"temperature": 0, "num_predict": count}}
    return kept | {"temperature": 0, "max_output_tokens" if api == "responses" else "max_tokens": count}


def has_strict_tool(body: Json) -> bool:
    tools = body.get("tools")
    for tool in tools if isinstance(tools, list) else ():
        match tool:
            case {"strict": True} | {"function": {"strict": True}}:
                return True
    return False
