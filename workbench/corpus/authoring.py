"""One scenario and one model's files make one fixture record."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate

from workbench.corpus.family import SPEC_VERSION
from workbench.corpus.render import Inexpressible, express
from workbench.corpus.scenarios import Scenario, cut_point
from workbench.corpus.templates import Template
from workbench.corpus.vocabulary import Vocabulary
from workbench.formats.history import history_of
from workbench.formats.models import Model
from workbench.formats.read import read
from workbench.formats.reading import Reading
from workbench.trace import Json, Token, offsets


@dataclass(frozen=True)
class Author:
    """A model whose template and tokenizer write fixtures, and what their records say of it."""

    model: Model
    label: str  # starts the ids of its fixtures
    reference: Json  # {repo, revision, mirror?}
    template: Template
    vocabulary: Vocabulary
    provenance: Json
    notes: str
    always_reasons: bool

    @property
    def pin(self) -> Json:
        source = self.reference.get("mirror", self.reference)
        return {"repo": source["repo"], "revision": source["revision"], "mode": self.model.tokenizer_mode}


def make_record(scenario: Scenario, author: Author) -> tuple[Json, list[Token]]:
    """The record and its tokens. Raises `Inexpressible` where the model has no way to write the scenario."""
    model, tools = author.model, scenario.tools
    message = scenario.message_for(model, author.template, author.always_reasons)
    rendered, reading = express(message, tools, model, author.template)
    raw, prompt, outcome = rendered.raw, rendered.generation_prompt, {"expected": message}
    tokens, spelled_out = _tokens(raw, reading, author.vocabulary)
    tags = [*_tags(message, reading), *scenario.tags, f"x-scenario-{scenario.name}"]
    notes = [scenario.about]
    if rendered.rewritten:
        tags.append("x-derived")
        notes.append(history_of(model).note)
    if scenario.cut:
        counts = _boundaries(raw, tokens)
        end = cut_point(scenario.cut, reading, list(counts))
        raw, tokens = raw[:end], tokens[: counts[end]]
        outcome = _cut_outcome(message, read(raw, model, tools, prompt))
        tags.append("truncated")
    if spelled_out:
        notes.append("Control tokens that the text mentions are spelled out in ordinary tokens.")
    record = {
        "id": f"{model.family}/{author.label}--{scenario.name}",
        "family": model.family,
        "models": [author.reference["repo"]],
        "spec_version": SPEC_VERSION,
        "provenance": author.provenance | {"template_sha256": author.template.sha256},
        "tools": tools,
        "generation_prompt": prompt,
        "thinking": rendered.thinking,
        "raw_output": raw,
        **outcome,
        "tags": list(dict.fromkeys(tags)),
        "notes": " ".join(filter(None, [*notes, author.notes])),
        "tokenizer": author.pin,
        "output_token_ids": [token.id for token in tokens],
    }
    return record, tokens


def _tokens(raw: str, reading: Reading, vocabulary: Vocabulary) -> tuple[list[Token], bool]:
    """The tokens, and whether any had to be spelled out: a real control token would be markup, never data."""

    def encode(text: str) -> list[Token]:
        return [token for id in vocabulary.encode(text) if (token := vocabulary.token(id))]

    roles = [span.role for span in reading.spans for _ in raw[span.start : span.end].encode()]
    encoded, tokens = encode(raw), []
    if b"".join(token.data for token in encoded) != raw.encode():
        raise Inexpressible("the tokenizer changes the text")
    for token, start in zip(encoded, offsets(encoded), strict=False):
        is_data = token.kind == "special" and roles[start] != "markup"
        tokens += encode(token.text[:1]) + encode(token.text[1:]) if is_data else [token]
    return tokens, tokens != encoded


def _boundaries(raw: str, tokens: list[Token]) -> dict[int, int]:
    """For each character offset at which a token starts, how many tokens come before it."""
    counts = {byte: count for count, byte in enumerate(offsets(tokens))}
    starts = accumulate((len(char.encode()) for char in raw), initial=0)
    return {offset: counts[byte] for offset, byte in enumerate(starts) if byte in counts}


def _cut_outcome(message: Json, reading: Reading) -> Json:
    parse = reading.parse
    if reading.problem:
        raise Inexpressible(f"the cut output is ambiguous: {reading.problem[1]}")
    if reading.unfinished and not parse.tool_calls:
        accept = ["no_tool_calls", "content_passthrough", "exception"]
        return {"expected_error": {"reason": "max_tokens ended the output inside its only call.", "accept": accept}}
    calls = message["tool_calls"][: len(parse.tool_calls)]
    return {"expected": {"content": parse.content, "reasoning_content": parse.reasoning_content, "tool_calls": calls}}


def _tags(message: Json, reading: Reading) -> Iterator[str]:
    calls = message["tool_calls"]
    yield ("no-call", "single-call", "parallel-calls")[min(len(calls), 2)]
    if any(not call["arguments"] for call in calls):
        yield "empty-arguments"
    if message["reasoning_content"]:
        yield "reasoning"
        if reading.spans[0].role == "reasoning":
            yield "reasoning-prefilled"
    if calls and message["content"]:
        first = next(span.role for span in reading.spans if span.role in ("content", "name"))
        yield "text-before-call" if first == "content" else "text-after-call"
