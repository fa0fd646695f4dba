"""A fixture and its tokens with their keys masked, in such a way that the output still reads as its expected parse."""

import json
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache
from itertools import pairwise

from workbench.corpus.fixture import Fixture
from workbench.corpus.tokens import APPROXIMATE, Tokenization
from workbench.formats.models import Model
from workbench.redact import Redactor, mask
from workbench.trace import Token, offsets

_WORDS_OF_FORMATS = "name arguments parameters function"


def output_redactor(fixture: Fixture, parses: Iterable[object] = ()) -> Redactor:
    """For the output, and all that an engine makes of it.

    A format and JSON spell a key's place differently. A key that was masked on one side only would look like the
    engine's fault, so this masks keys by their text alone.
    """
    redactor = Redactor(fixture.request.body, fixture.notes, fixture.provenance, fixture.unread)
    is_made_up = fixture.line is None and fixture.provenance.kind == "template_render"
    if not is_made_up:  # or a tool's `password` holds one of our own values
        redactor.learn([fixture.raw, fixture.right, *parses])
    if not redactor.has_found:
        return redactor
    return redactor.by_text_alone(syntax=json.dumps([fixture.tools, fixture.markers, _WORDS_OF_FORMATS]))


def masked_fixture(fixture: Fixture, redactor: Redactor | None = None) -> Fixture:
    """The fixture itself if it holds no key."""
    redactor, model = redactor or output_redactor(fixture), masked_model(fixture.model)
    if not redactor.has_found and model is fixture.model:
        return fixture
    output, rest = (fixture.raw, fixture.right), (fixture.request, fixture.notes, fixture.provenance, fixture.unread)
    shown = redactor.value(output), Redactor(keys=redactor.keys).value(rest), model
    if shown == (output, rest, fixture.model):
        return fixture
    (raw, right), (request, notes, provenance, unread), _ = shown
    masked = replace(fixture, model=model, request=request, notes=notes, provenance=provenance, unread=unread)
    token_ids = fixture.token_ids if raw == fixture.raw else None  # the old ids would spell the key
    return replace(masked, raw=raw, right=right, token_ids=token_ids)


@lru_cache(maxsize=256)  # engines tell models apart by identity
def masked_model(model: Model) -> Model:
    template = mask(model.template)
    return model if template is model.template else replace(model, template=template)


def masked_tokens(tokenization: Tokenization, raw: str, masked_raw: str) -> Tokenization:
    """The same cuts through the masked output. They count as approximate, since no tokenizer would make them."""
    if raw == masked_raw:
        return tokenization
    in_place_of: list[bytes] = []  # each byte of the output
    for char, shown in zip(raw, masked_raw, strict=True):
        data = char.encode()
        in_place_of += [bytes([byte]) for byte in data] if char == shown else [shown.encode(), *[b""] * len(data[1:])]
    tokens = []
    for token, (start, end) in zip(tokenization.tokens, pairwise(offsets(tokenization.tokens)), strict=True):
        data = b"".join(in_place_of[start:end])
        tokens.append(token if token.kind != "text" and data == token.data else Token(data))
    return Tokenization(tuple(tokens), APPROXIMATE)
