"""A fixture and its tokens with their keys masked, in such a way that the output still reads as its expected parse."""

import re
from dataclasses import replace
from functools import lru_cache
from itertools import pairwise

from workbench.corpus.fixture import Fixture
from workbench.corpus.tokens import APPROXIMATE, Tokenization
from workbench.formats.models import Model
from workbench.formats.read import read
from workbench.parser.patterns import MARKER
from workbench.redact import Redactor, mask
from workbench.trace import Token, offsets


def is_made_up(fixture: Fixture) -> bool:
    """Whether we have just rendered its output, so that even a tool's `password` holds one of our own values."""
    return fixture.line is None and fixture.provenance.kind == "template_render"


def keys_of(fixture: Fixture) -> list[str]:
    output: list[object] = [] if is_made_up(fixture) else [fixture.raw, fixture.right]
    if output and (fixture.truncated or fixture.expected is None):  # so the parse may lack a call
        output.append(arguments_in(fixture.raw, fixture.model, fixture.generation_prompt))
    if output and fixture.is_malformed:  # so the reader may not find the value
        output.append(_neighbours_in(fixture.raw))
    return list(Redactor(fixture.request.body, fixture.notes, fixture.provenance, fixture.unread, output).found)


def arguments_in(raw: str, model: Model, prompt: str) -> list[dict[object, str]]:
    """Each value under its name, even in a call that never ends."""
    values: dict[tuple[object, ...], list[str]] = {}
    for span in read(raw, model, [], prompt).spans if model.has_format else ():
        if span.role == "value" and span.path:
            values.setdefault((span.call, *span.path), []).append(span.text)
    return [{path[-1]: "".join(texts)} for path, texts in values.items()]


def _neighbours_in(raw: str) -> list[dict[str, str]]:
    """Each text between markers, under the one before it. A marker such as `<parameter=password>` is its name."""
    marked = MARKER.sub(lambda tag: "\0".join(["", *re.findall(r'="?([\w.-]+)', tag[0])[:1], ""]), raw)
    return [{name: text} for name, text in pairwise(filter(None, map(str.strip, marked.split("\0"))))]


def syntax_of(fixture: Fixture) -> set[str]:
    """The markers and names that must stay, or the output would read as another."""
    words = {*fixture.markers, *fixture.request.functions, "tool_calls"}  # the last is a finish reason
    if fixture.model.has_format:
        reading = fixture.read()
        # From a mistake on, the reader may take a value for anything.
        spans = [span for span in reading.spans if not reading.problem or span.end < reading.problem[0]]
        words |= {fixture.raw[it.start : it.end].strip() for it in spans if it.role in ("markup", "name", "key")}
    return {word for word in words if len(word) >= 4}


def masked_fixture(fixture: Fixture, keys: list[str] | None = None) -> Fixture:
    """The fixture itself if it holds no key. `keys` are its own, where the caller has found them already.

    A format and JSON spell a key's place differently. A key that was masked on one side only would look like the
    engine's fault, so the output and its parse are masked by the keys' text alone.
    """
    keys = keys_of(fixture) if keys is None else keys
    model = masked_model(fixture.model)
    if not keys and model is fixture.model:
        return fixture
    syntax = syntax_of(fixture)
    output, rest = (fixture.raw, fixture.right), (fixture.request, fixture.notes, fixture.provenance, fixture.unread)
    shown = Redactor.of_text_alone(keys, syntax).value(output), Redactor(keys=keys, syntax=syntax).value(rest), model
    if shown == (output, rest, fixture.model):
        return fixture
    (raw, right), (request, notes, provenance, unread), _ = shown
    masked = replace(fixture, model=model, request=request, notes=notes, provenance=provenance, unread=unread)
    token_ids = fixture.token_ids if raw == fixture.raw else None  # the old ids would spell the key
    return replace(masked, raw=raw, right=right, token_ids=token_ids)


@lru_cache(maxsize=256)  # engines tell models apart by identity
def masked_model(model: Model) -> Model:
    template, engines = mask(model.template), mask(model.engines)
    is_clean = template is model.template and engines == model.engines
    return model if is_clean else replace(model, template=template, engines=engines)


def masked_tokens(tokenization: Tokenization, fixture: Fixture, masked_raw: str) -> Tokenization:
    """The same cuts through the masked output. They count as approximate, since no tokenizer would make them."""
    raw = fixture.raw
    if raw == masked_raw:
        return tokenization
    in_place_of: list[bytes] = []  # each byte of the output
    for char, data, shown in zip(raw, fixture.encoded(raw), masked_raw, strict=True):
        in_place_of += [bytes([byte]) for byte in data] if char == shown else [shown.encode(), *[b""] * len(data[1:])]
    tokens = []
    for token, (start, end) in zip(tokenization.tokens, pairwise(offsets(tokenization.tokens)), strict=True):
        data = b"".join(in_place_of[start:end])
        tokens.append(token if token.kind != "text" and data == token.data else Token(data))
    return Tokenization(tuple(tokens), APPROXIMATE)
