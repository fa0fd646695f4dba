"""Taking the keys out of a request or a fixture before it is saved."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from workbench.corpus.fixture import Fixture
from workbench.trace import Call, Parse
from workbench.wire.keys import are_all_findable, find_keys, mask
from workbench.wire.protocols import PATHS
from workbench.wire.request import Request, read_request


def keys_of(value: Any) -> list[str]:
    """The keys in a JSON value that are not masked yet."""
    return [key for key in find_keys(["\n".join(_named_strings(value))]) if key.strip("*")]


def _named_strings(value: Any, name: str = "") -> Iterator[str]:
    """Each string under its own name. In the JSON text, `["api_key", "region_v2"]` would look like a header."""
    if isinstance(value, str):
        yield json.dumps({name: value})
    elif isinstance(value, dict):
        for inner, member in value.items():
            yield from _named_strings(member, inner)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _named_strings(item, name)


def masked(value: Any, keys: Sequence[str], name: str = "") -> Any:
    """A JSON value with `keys` masked wherever they stand, and any other key in the place that gives it away."""
    if isinstance(value, dict):
        return {masked(inner, keys): masked(member, keys, inner) for inner, member in value.items()}
    if isinstance(value, list):
        return [masked(item, keys, name) for item in value]
    if not isinstance(value, str):
        return value
    for key in sorted(keys, key=len, reverse=True):
        value = value.replace(key, "*" * len(key))
    [text] = json.loads(mask(json.dumps({name: value}))).values()
    return text


def _unmistakable(keys: list[str]) -> list[str]:
    """The `none` of `Bearer none` means something else in any other place."""
    return [key for key in keys if are_all_findable([key])]


def keyless(value: Any) -> Any:
    """A JSON value with its keys masked."""
    keys = keys_of(value)
    return masked(value, _unmistakable(keys)) if keys else value


def keyless_request(request: Request) -> Request:
    return _with_body(request, keyless(request.body))


def _with_body(request: Request, body: Any) -> Request:
    if body == request.body:
        return request
    if not request.messages:
        return replace(request, body=body)
    return read_request(body, path=PATHS.get(request.protocol, request.path))


def keys_in_output(fixture: Fixture) -> list[str]:
    """A key may give itself away in the arguments' JSON and not in the raw output."""
    calls = fixture.expected.tool_calls if fixture.expected else ()
    return keys_of([fixture.raw, fixture.notes, *(call.arguments for call in calls)])


def keyless_fixture(fixture: Fixture) -> Fixture:
    """Even a short key of the output goes everywhere, or the output and its expected parse would no longer agree."""
    in_output, in_request = keys_in_output(fixture), keys_of(fixture.request.body)
    if not in_output and not in_request:
        return fixture
    return masked_fixture(fixture, [*in_output, *_unmistakable(in_request)])


def masked_fixture(fixture: Fixture, keys: Sequence[str]) -> Fixture:
    right = fixture.right
    if isinstance(right, Parse):
        calls = tuple(Call(masked(call.name, keys), masked(call.arguments, keys)) for call in right.tool_calls)
        right = Parse(masked(right.content, keys), masked(right.reasoning_content, keys), calls)
    request = _with_body(fixture.request, masked(fixture.request.body, keys))
    clean = replace(fixture, raw=masked(fixture.raw, keys), right=right, request=request)
    if clean.raw != fixture.raw:
        clean = replace(clean, token_ids=None)  # the old ids would spell the key
    return replace(clean, notes=masked(fixture.notes, keys))
