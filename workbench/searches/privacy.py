"""Taking out of a fixture what must not reach a public tracker: its keys, and the conversation."""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from workbench.corpus.fixture import Fixture
from workbench.corpus.record import to_record
from workbench.corpus.tokens import APPROXIMATE, tokenize
from workbench.searches.variants import Sample
from workbench.trace import Call, Parse
from workbench.wire.keys import find_keys, mask
from workbench.wire.request import plain_request, read_request

_PRIVATE_FIELDS = ("messages", "input", "system", "instructions", "metadata", "user")


def keys_in(fixture: Fixture) -> list[str]:
    """Those that are not masked yet. A key may give itself away in the arguments' JSON and not in the raw output."""
    texts = [fixture.raw, json.dumps(to_record(fixture)), json.dumps(fixture.request.body)]
    return [key for key in find_keys(texts) if key.strip("*")]


def without_conversation(sample: Sample) -> Iterator[Sample]:
    """With only its tools, and then with its settings too, such as a forced choice."""
    fixture, request = sample.fixture, sample.fixture.request
    settings = {name: value for name, value in request.body.items() if name not in _PRIVATE_FIELDS}
    for lesser in (plain_request(fixture.tools, fixture.thinking), replace(request, body=settings, messages=())):
        yield sample._replace(fixture=replace(fixture, request=lesser))


def without_keys(sample: Sample, hub: Path | None) -> Sample:
    fixture, keys = sample.fixture, keys_in(sample.fixture)

    def masked(value: Any) -> Any:
        if isinstance(value, dict):
            return {masked(name): masked(part) for name, part in value.items()}
        if isinstance(value, list):
            return [masked(part) for part in value]
        if not isinstance(value, str):
            return value
        # Even a short key goes everywhere, or the output and its expected parse would no longer agree.
        for key in sorted(keys, key=len, reverse=True):
            value = value.replace(key, "*" * len(key))
        return mask(value)

    right = fixture.right
    if isinstance(right, Parse):
        calls = tuple(Call(masked(call.name), masked(call.arguments)) for call in right.tool_calls)
        right = Parse(masked(right.content), masked(right.reasoning_content), calls)
    request = fixture.request
    if masked(request.body) != request.body:
        body = masked(request.body)
        request = read_request(body) if request.messages else replace(request, body=body)
    clean = replace(fixture, raw=masked(fixture.raw), right=right, request=request, notes=masked(fixture.notes))
    if clean.raw == fixture.raw:
        return sample._replace(fixture=clean)
    # The old ids would spell the key.
    clean = replace(clean, token_ids=None)
    tokenization = tokenize(clean, hub)
    if tokenization.source != APPROXIMATE:
        clean = replace(clean, token_ids=tokenization.ids)
    return Sample(clean, tokenization)
