"""Where a request of any protocol takes the injected prompt, and what else the scripted model needs of it."""

import json
from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy
from typing import Any

from workbench.trace import Json
from workbench.wire.request import Request

Place = tuple[str | int, ...]  # the keys that lead from a body to one of its strings

# These would steer the scripted model off its script, ask for several answers, or unload the model.
SET_ASIDE = ("n", "logit_bias", "frequency_penalty", "presence_penalty", "repeat_penalty", "keep_alive")
_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "n_predict")
_LONG_REQUEST, _LONG_TEXT = 16_000, 200  # characters
_MODELS_ITEMS = ("reasoning", "function_call", "custom_tool_call")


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


def is_long(body: Json) -> bool:
    return len(json.dumps(body, ensure_ascii=False)) > _LONG_REQUEST


def abridged(body: Json) -> Json:
    """Without the turns between the first and the last, and with the middle cut out of each long text.

    The scripted model says the same after it, and the work of reading a prompt grows with the square of its length.
    """
    body = body | {key: _shortened(body[key]) for key in ("system", "instructions") if key in body}
    if "tools" in body:
        body["tools"] = _shortened(body["tools"], only="description")
    key = "messages" if "messages" in body else "input"
    entries = body.get(key)
    if isinstance(entries, list):
        is_models = [
            isinstance(entry, dict) and (entry.get("role") == "assistant" or entry.get("type") in _MODELS_ITEMS)
            for entry in entries
        ]
        turns = [at for at, own in enumerate(is_models) if own and not (at and is_models[at - 1])]
        entries = entries[: turns[0]] + entries[turns[-1] :] if turns else entries
    return body | {key: _shortened(entries)}


def _shortened(value: Any, key: str = "", only: str | None = None) -> Any:
    if isinstance(value, list):
        return [_shortened(item, key, only) for item in value]
    if isinstance(value, dict):
        return {name: _shortened(item, name, only) for name, item in value.items()}
    if not isinstance(value, str) or len(value) <= _LONG_TEXT or only not in (None, key):
        return value
    if key == "arguments":
        with suppress(ValueError, RecursionError):
            return json.dumps(_shortened(json.loads(value)), ensure_ascii=False)
    return value[: _LONG_TEXT // 2] + value[-_LONG_TEXT // 2 :]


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
