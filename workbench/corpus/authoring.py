"""One scenario and one model's files make one fixture."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import accumulate

import msgspec

from workbench.corpus.fixture import LONE_BYTES, Fixture, GracefulFailure, Provenance
from workbench.corpus.mistakes import Mistake, mistakes_in
from workbench.corpus.record import parse_from_json
from workbench.corpus.render import Inexpressible, express, writer_for
from workbench.corpus.scenarios import Scenario, cut_point
from workbench.corpus.tokens import Encode, approximate_tokens
from workbench.formats.models import Model, Pin, Template
from workbench.formats.read import read
from workbench.formats.sandbox import TemplateRefused
from workbench.parser.reading import Reading, Role
from workbench.parser.turn import opens_reasoning
from workbench.trace import Json, Parse, Token, offsets


@dataclass(frozen=True)
class Author:
    """A model whose template and tokenizer write fixtures, and what those say of it."""

    model: Model
    label: str  # starts the ids of its fixtures
    tokenizer: Pin | None  # None where the tokens are approximate
    template: Template
    encode: Encode
    provenance: Provenance
    notes: str

    def id_of(self, scenario: Scenario) -> str:
        return f"{self.model.family}/{self.label}--{scenario.name}"


def make_fixture(scenario: Scenario, author: Author) -> tuple[Fixture, list[Token]]:
    """The fixture and its tokens. Raises `Inexpressible` where the model has no way to write the scenario."""
    model, tools = author.model, scenario.tools
    message = scenario.message_for(model, author.template)
    rendered, reading = express(message, tools, model, author.template, len(scenario.earlier_calls))
    raw, prompt = rendered.raw, rendered.generation_prompt
    right: Parse | GracefulFailure = parse_from_json(message)
    tokens, spelled_out = _tokens(raw, reading, author.encode)
    tags = [*_tags(message, reading), *scenario.tags, f"x-scenario-{scenario.name}"]
    notes = [scenario.about]
    if rendered.changes:
        tags.append("x-derived")
        notes += rendered.changes
    if scenario.earlier_calls:
        _check_second_turn(scenario, author, rendered.thinking)
        tags.append("multi-turn")
    if scenario.cut:
        counts = _boundaries(raw, tokens)
        end = cut_point(scenario.cut, reading, list(counts))
        raw, tokens = raw[:end], tokens[: counts[end]]
        right = _right_when_cut(parse_from_json(message), read(raw, model, tools, prompt))
        tags.append("truncated")
    pin = author.tokenizer
    if spelled_out and pin:
        notes.append("Control tokens that the text mentions are spelled out in ordinary tokens.")
    fixture = Fixture(
        id=author.id_of(scenario),
        model=model,
        request=scenario.request_for(model, rendered.thinking),
        raw=raw,
        right=right,
        provenance=msgspec.structs.replace(author.provenance, template_sha256=author.template.sha256),
        tags=tuple(dict.fromkeys(tags)),
        markers=tuple(model.markers),
        family_name=model.family_name,
        notes=" ".join(filter(None, [*notes, author.notes])),
        stated_prompt=prompt,
        tokenizer=Pin(pin.repo, pin.revision, model.tokenizer_mode) if pin else None,
        token_ids=tuple(token.id for token in tokens if token.id is not None) if pin else None,
        other_models=(model.base.repo,) if model.base else (),
    )
    return fixture, tokens


def make_mistakes(scenario: Scenario, author: Author) -> list[Mistake]:
    def write(message: Json) -> Fixture:
        return make_fixture(replace(scenario, message=message), author)[0]

    return list(mistakes_in(scenario.message_for(author.model, author.template), write))


def malformed_fixture(mistake: Mistake, author: Author) -> tuple[Fixture, list[Token]]:
    """The fixture and its tokens. Every marker in it is a real one, wherever the reader thinks that it stands."""
    fixture = replace(mistake.fixture, id=f"{mistake.fixture.id}-{mistake.name}")
    tokens = list(author.encode(fixture.raw))
    if fixture.tagged(LONE_BYTES) or b"".join(token.data for token in tokens) != fixture.raw.encode():
        return replace(fixture, tokenizer=None), approximate_tokens(fixture)
    token_ids = tuple(token.id for token in tokens if token.id is not None) if author.tokenizer else None
    return replace(fixture, token_ids=token_ids), tokens


def _check_second_turn(scenario: Scenario, author: Author, thinking: bool | None) -> None:
    """The output was rendered as a first turn, so the model must start this one in the same state."""
    model = author.model
    turns, usual = model.history.answered_calls(scenario.earlier_calls), model.generation_prompt(thinking)
    try:
        prompt = writer_for(model, author.template).after_question(turns, scenario.tools, thinking, prompt=True)
    except TemplateRefused as error:
        raise Inexpressible(f"the template refuses the turn before it ({error})") from None
    if opens_reasoning(prompt, model.format) != opens_reasoning(usual, model.format):
        raise Inexpressible("the template treats reasoning otherwise after a tool's result")


def _tokens(raw: str, reading: Reading, encode: Encode) -> tuple[list[Token], bool]:
    """The tokens, and whether any had to be spelled out: a real control token would be markup, never data."""
    roles: list[Role] = []  # of each byte
    for span in reading.spans:
        roles += [span.role] * len(raw[span.start : span.end].encode())
    encoded = list(encode(raw))
    tokens: list[Token] = []
    if b"".join(token.data for token in encoded) != raw.encode():
        raise Inexpressible("the tokenizer changes the text")
    for token, start in zip(encoded, offsets(encoded), strict=False):
        is_data = token.kind == "special" and roles[start] != "markup"
        tokens += [*encode(token.text[:1]), *encode(token.text[1:])] if is_data else [token]
    return tokens, tokens != encoded


def _boundaries(raw: str, tokens: list[Token]) -> dict[int, int]:
    """For each character offset at which a token starts, how many tokens come before it."""
    counts = {byte: count for count, byte in enumerate(offsets(tokens))}
    starts = accumulate((len(char.encode()) for char in raw), initial=0)
    return {offset: counts[byte] for offset, byte in enumerate(starts) if byte in counts}


def _right_when_cut(whole: Parse, reading: Reading) -> Parse | GracefulFailure:
    parse = reading.parse
    if reading.problem:
        raise Inexpressible(f"the cut output is ambiguous: {reading.problem[1]}")
    if reading.unfinished and not parse.tool_calls:
        return GracefulFailure.of_any_kind("max_tokens ended the output inside its only call.")
    return Parse(parse.content, parse.reasoning_content, whole.tool_calls[: len(parse.tool_calls)])


def _tags(message: Json, reading: Reading) -> Iterator[str]:
    calls = message["tool_calls"]
    yield {0: "no-call", 1: "single-call"}.get(len(calls), "parallel-calls")
    if any(not call["arguments"] for call in calls):
        yield "empty-arguments"
    if message["reasoning_content"]:
        yield "reasoning"
        if reading.spans[0].role == "reasoning":
            yield "reasoning-prefilled"
    if calls and message["content"]:
        first = next(span.role for span in reading.spans if span.role in ("content", "name"))
        yield "text-before-call" if first == "content" else "text-after-call"
