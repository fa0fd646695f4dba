"""New fixtures in the likeness of one at hand. Their expected parse is always the reader's."""

import tomllib
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

from workbench.corpus.authoring import Author, make_record
from workbench.corpus.fixture import Fixture
from workbench.corpus.fixture_files import load_fixtures
from workbench.corpus.pasted import ANY_GRACEFUL_END
from workbench.corpus.render import Inexpressible
from workbench.corpus.scenarios import Scenario
from workbench.corpus.templates import Template, find_template
from workbench.corpus.tokens import APPROXIMATE, Tokenization, approximate_tokens, tokenize
from workbench.errors import InputError
from workbench.files import bundled, read_text
from workbench.formats.models import model_named
from workbench.formats.read import read
from workbench.judge.compare import parse_to_json
from workbench.trace import Json, Token

_OF_THE_OUTPUT = ("expected", "expected_error", "output_token_ids", "finish")


class Sample(NamedTuple):
    fixture: Fixture
    tokenization: Tokenization


@cache
def corpus_plan() -> dict[str, Json]:
    """What `models.toml` says of each model of our corpus."""
    return {entry["repo"]: entry for entry in tomllib.loads(read_text(bundled("fixtures") / "models.toml"))["models"]}


class Variants:
    def __init__(self, base: Fixture, hub: Path | None) -> None:
        if base.model is None:
            raise InputError(f"The format of {base.repo} is unknown, so {base.id} cannot be varied. Choose another.")
        self.base, self.model, self.hub = base, base.model, hub

    @cached_property
    def template(self) -> Template | None:
        return find_template(self.model, self.hub, self.base.repo)

    @cached_property
    def token_source(self) -> str:
        return tokenize(self._bare("a"), self.hub).source

    def _bare(self, text: str) -> Fixture:
        return self.sample({"raw_output": text}, Tokenization((), APPROXIMATE)).fixture

    def tokens_of(self, text: str) -> Sequence[Token]:
        """None at all for a text that the tokenizer would change."""
        if self.token_source == APPROXIMATE:
            return list(approximate_tokens(self._bare(text)))
        found = tokenize(self._bare(text), self.hub)
        return found.tokens if found.source == self.token_source else ()

    def written(self, message: Json, tools: list[Json]) -> Sample | None:
        """The message as the template writes it. None where the format has no way to say it."""
        if not self.template:
            return None
        speller, pin = _Speller(self), {"repo": self.base.repo, "revision": self.model.revision}
        always_reasons = corpus_plan().get(self.model.repo, {}).get("always_reasons", False)
        author = Author(self.model, "", pin, self.template, speller, {}, "", always_reasons)
        try:
            record, tokens = make_record(Scenario("", message, tools, "", [], False, None), author)
        except Inexpressible:
            return None
        changes = {key: record[key] for key in ("tools", "generation_prompt", "thinking", "raw_output", "expected")}
        changes["tags"] = [tag for tag in record["tags"] if not tag.startswith("x-scenario")]
        return self.sample(changes, Tokenization(tuple(tokens), self.token_source))

    def spelled(self, tokenization: Tokenization, tools: list[Json], truncated: bool) -> Sample | None:
        """The output that these tokens spell. None where it is off format, ambiguous, or ends in half a character."""
        try:
            raw = b"".join(token.data for token in tokenization.tokens).decode()
        except UnicodeDecodeError:
            return None
        reading = read(raw, self.model, tools, self.base.generation_prompt)
        if not raw or reading.problem or (reading.unfinished and not truncated):
            return None
        outcome: Json = {"expected": parse_to_json(reading.parse)}
        if reading.unfinished and not reading.parse.tool_calls:
            outcome = {"expected_error": {"reason": "The output ends inside a call.", "accept": ANY_GRACEFUL_END}}
        tags = ["x-derived", *["truncated"] * truncated]
        return self.sample({"tools": tools, "raw_output": raw, **outcome, "tags": tags}, tokenization)

    def sample(self, changes: Json, tokenization: Tokenization) -> Sample:
        record = {key: value for key, value in self.base.record.items() if key not in _OF_THE_OUTPUT} | changes
        if tokenization.source != APPROXIMATE:
            record.setdefault(
                "tokenizer", self.model.mirror or {"repo": self.model.repo, "revision": self.model.revision}
            )
            record["output_token_ids"] = [token.id for token in tokenization.tokens]
        return Sample(replace(self.base, record=record, origin="path", line=None, strategies=()), tokenization)


def corpus_of(repo: str) -> list[Fixture]:
    """Our own fixtures of a model."""
    return load_fixtures([bundled("fixtures") / model_named(repo).family / f"{corpus_plan()[repo]['label']}.jsonl"])


def variants_for(repo: str, hub: Path | None) -> Variants:
    """For a model of our corpus, whose records say where its template and tokenizer come from."""
    base = corpus_of(repo)[0]
    return Variants(replace(base, record=base.record | {"id": f"{base.family}/generated"}), hub)


class _Speller:
    """A vocabulary made of whichever source of tokens is at hand. Its ids count the tokens that it has given."""

    def __init__(self, variants: Variants) -> None:
        self._variants = variants
        self._given: list[Token] = []

    def encode(self, text: str) -> list[int]:
        start = len(self._given)
        self._given += self._variants.tokens_of(text)
        return list(range(start, len(self._given)))

    def token(self, id: int) -> Token:
        return self._given[id]


def tool(name: str, parameters: Json) -> Json:
    # Some templates fail without a description.
    return {"type": "function", "function": {"name": name, "description": "", "parameters": parameters}}


def schema_of(value: object) -> Json:
    """The plainest schema that gives the value's type, and those of its parts."""
    if isinstance(value, dict):
        return {"type": "object", "properties": {key: schema_of(part) for key, part in value.items()}}
    if isinstance(value, list):
        kinds = [schema_of(part) for part in value]
        return {"type": "array"} | ({"items": kinds[0]} if kinds and kinds.count(kinds[0]) == len(kinds) else {})
    return {"type": {str: "string", bool: "boolean", int: "integer", float: "number"}.get(type(value), "null")}


def plain_tools(calls: Sequence[Json]) -> list[Json]:
    merged: dict[str, Json] = {}
    for call in calls:
        merged.setdefault(call["name"], {}).update(call["arguments"])
    return [tool(name, schema_of(arguments)) for name, arguments in merged.items()]
