"""Taking out of a fixture what must not reach a public tracker: its keys, and the conversation."""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from workbench.corpus.fixture import Fixture
from workbench.corpus.keyless import masked_fixture
from workbench.corpus.record import to_record
from workbench.corpus.tokens import APPROXIMATE, tokenize
from workbench.searches.variants import Sample
from workbench.wire.keys import find_keys
from workbench.wire.request import plain_request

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
    clean = masked_fixture(sample.fixture, keys_in(sample.fixture))
    if clean.raw == sample.fixture.raw:
        return sample._replace(fixture=clean)
    tokenization = tokenize(clean, hub)
    if tokenization.source != APPROXIMATE:
        clean = replace(clean, token_ids=tokenization.ids)
    return Sample(clean, tokenization)
