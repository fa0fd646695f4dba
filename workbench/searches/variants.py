"""New fixtures in the likeness of one at hand. Their expected parse is always the reader's."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from workbench.corpus.authoring import Author, make_fixture
from workbench.corpus.fixture import Fixture
from workbench.corpus.pasted import right_answer
from workbench.corpus.render import Inexpressible
from workbench.corpus.scenarios import Scenario
from workbench.corpus.tokens import APPROXIMATE, Tokenization, approximate_tokens, tokenize
from workbench.errors import InputError
from workbench.formats.models import Template
from workbench.formats.read import read
from workbench.judge.case import Case
from workbench.models.templates import find_template
from workbench.schema import implied_functions
from workbench.trace import Json, Token


class Sample(NamedTuple):
    fixture: Fixture
    tokenization: Tokenization


def sample_of(case: Case) -> Sample:
    assert case.fixture and case.tokenization
    return Sample(case.fixture, case.tokenization)


class Variants:
    def __init__(self, base: Fixture, hub: Path | None) -> None:
        if not base.model.has_format:
            raise InputError(
                f"The format of {base.model.repo} is unknown, so {base.id} cannot be varied. Choose another."
            )
        self.base, self.model, self.hub = base, base.model, hub

    @cached_property
    def template(self) -> Template | None:
        return find_template(self.model, self.hub)

    @cached_property
    def token_source(self) -> str:
        return tokenize(self._bare("a"), self.hub).source

    def _bare(self, text: str) -> Fixture:
        return replace(self.base, raw=text, token_ids=None)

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
        model, base = self.model, self.base
        author = Author(model, "", model.tokenizer, self.template, self.tokens_of, base.provenance, "")
        try:
            made, tokens = make_fixture(Scenario("", message, tools), author)
        except Inexpressible:
            return None
        tags = tuple(tag for tag in made.tags if not tag.startswith("x-scenario"))
        request = made.request
        if base.request.beyond_tools and made.thinking == base.thinking:
            request = base.request.with_tools(tools)  # such as a forced choice, which a fault may need
        fixture = replace(base, request=request, raw=made.raw, right=made.right, tags=tags, finish=None)
        fixture = replace(fixture, stated_prompt=made.stated_prompt)
        return self.sample(fixture, Tokenization(tuple(tokens), self.token_source))

    def spelled(self, tokenization: Tokenization, tools: list[Json], truncated: bool) -> Sample | None:
        """The output that these tokens spell. None where it is off format, ambiguous, or ends in half a character."""
        try:
            raw = b"".join(token.data for token in tokenization.tokens).decode()
        except UnicodeDecodeError:
            return None
        reading = read(raw, self.model, tools, self.base.generation_prompt)
        if not raw or reading.problem or (reading.unfinished and not truncated):
            return None
        right = right_answer(reading, self.model)
        tags = ("x-derived", "truncated") if truncated else ("x-derived",)
        request = self.base.request.with_tools(tools)
        return self.sample(
            replace(self.base, request=request, raw=raw, right=right, tags=tags, finish=None), tokenization
        )

    def sample(self, fixture: Fixture, tokenization: Tokenization) -> Sample:
        """The fixture with these tokens, as one that no file holds yet."""
        fixture = replace(fixture, token_ids=None, origin="path", line=None, strategies=())
        if tokenization.source != APPROXIMATE:
            fixture = replace(fixture, tokenizer=fixture.tokenizer or self.model.tokenizer, token_ids=tokenization.ids)
        return Sample(fixture, tokenization)


def variants_of(scenarios: Sequence[Fixture], hub: Path | None) -> Variants:
    """For the model of these fixtures, whose records say where its template and tokenizer come from."""
    base = scenarios[0]
    return Variants(replace(base, id=f"{base.family}/generated", notes=None), hub)


def tool(name: str, parameters: Json) -> Json:
    # Some templates fail without a description.
    return {"type": "function", "function": {"name": name, "description": "", "parameters": parameters}}


def plain_tools(calls: Sequence[Json]) -> list[Json]:
    functions = implied_functions((call["name"], call["arguments"]) for call in calls)
    return [tool(function["name"], function["parameters"]) for function in functions]
