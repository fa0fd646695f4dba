"""New fixtures in the likeness of one at hand. Their expected parse is always the reader's."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

from workbench.corpus.authoring import Author, make_fixture, make_mistakes, malformed_fixture
from workbench.corpus.fixture import MISTAKE, PASTED, Fixture
from workbench.corpus.mistakes import Mistake
from workbench.corpus.pasted import decoded, with_ending
from workbench.corpus.render import Inexpressible
from workbench.corpus.scenarios import Scenario
from workbench.corpus.tokens import APPROXIMATE, Tokenization, approximate_tokens, tokenize
from workbench.errors import InputError
from workbench.formats.models import Template
from workbench.judge.case import Case
from workbench.judge.source_map import SourceMap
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
        return replace(self.base, raw=text, token_ids=None, tags=())

    def tokens_of(self, text: str) -> Sequence[Token]:
        """None at all for a text that the tokenizer would change."""
        if self.token_source == APPROXIMATE:
            return approximate_tokens(self._bare(text))
        found = tokenize(self._bare(text), self.hub)
        return found.tokens if found.source == self.token_source else ()

    @cached_property
    def _author(self) -> Author | None:
        if self.template is None:
            return None
        return Author(self.model, "", self.model.tokenizer, self.template, self.tokens_of, self.base.provenance, "")

    def written(self, message: Json, tools: list[Json]) -> Sample | None:
        """The message as the template writes it. None where the format has no way to say it."""
        with suppress(Inexpressible):
            if self._author:
                return self._like_the_base(*make_fixture(Scenario("", message, tools), self._author))
        return None

    def mistakes(self, message: Json, tools: list[Json]) -> dict[str, Callable[[], Sample]]:
        """Each way to get the message's last call wrong, by its name."""

        def sample(mistake: Mistake, author: Author) -> Sample:
            return self._like_the_base(*malformed_fixture(mistake, author))

        with suppress(Inexpressible):
            if self._author and message["tool_calls"]:
                found = make_mistakes(Scenario("", message, tools), self._author)
                return {mistake.name: partial(sample, mistake, self._author) for mistake in found}
        return {}

    def _like_the_base(self, made: Fixture, tokens: list[Token]) -> Sample:
        base, request = self.base, made.request
        if base.request.beyond_tools and made.thinking == base.thinking:
            request = base.request.with_tools(made.tools)  # such as a forced choice, which a fault may need
        tags = tuple(tag for tag in made.tags if not tag.startswith("x-scenario"))
        fixture = replace(base, request=request, raw=made.raw, right=made.right, tags=tags, finish=None)
        fixture = replace(fixture, stated_prompt=made.stated_prompt)
        return self.sample(fixture, Tokenization(tuple(tokens), self.token_source if made.tokenizer else APPROXIMATE))

    def spelled(self, tokenization: Tokenization, tools: list[Json], truncated: bool) -> Sample | None:
        """The output that these tokens spell. None unless it is sound, and does not end in half a character."""
        sample = self._spelling(tokenization, tools, truncated, ("x-derived",))
        return sample if sample.fixture.raw and "malformed" not in sample.fixture.tags else None

    def still_malformed(self, tokenization: Tokenization, tools: list[Json], truncated: bool) -> Sample | None:
        """The same for a malformed base. None unless the reader has the same objection to both."""
        kept = tuple(tag for tag in self.base.tags if tag.startswith((PASTED, MISTAKE)))
        sample = self._spelling(tokenization, tools, truncated, kept)
        old, new = (SourceMap(fixture).problem for fixture in (self.base, sample.fixture))
        return sample if old and new and old.words == new.words else None

    def _spelling(
        self, tokenization: Tokenization, tools: list[Json], truncated: bool, tags: tuple[str, ...]
    ) -> Sample:
        raw, of_bytes = decoded(b"".join(token.data for token in tokenization.tokens))
        fixture = replace(self.base, request=self.base.request.with_tools(tools), raw=raw, tags=(*tags, *of_bytes))
        return self.sample(with_ending(fixture, truncated), tokenization)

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
