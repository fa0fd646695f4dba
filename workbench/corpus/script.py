"""A script: all that an engine is told of a fixture, which leaves out the expected parse."""

from dataclasses import dataclass

from workbench.corpus.fixture import Fixture
from workbench.corpus.tokens import Tokenization
from workbench.errors import Unsupported
from workbench.formats.models import Model
from workbench.trace import Json, Token
from workbench.wire.request import Request, plain_request


@dataclass(frozen=True, eq=False)
class Script:
    model: Model
    request: Request
    tokens: tuple[Token, ...]
    token_source: str
    stop: Token | None  # None where `max_tokens` cut the output short
    generation_prompt: str

    @property
    def tools(self) -> list[Json]:
        return self.request.tools

    @property
    def thinking(self) -> bool | None:
        """None leaves it to the template."""
        return self.request.thinking


def script_for(fixture: Fixture, tokenization: Tokenization) -> Script:
    model, request = fixture.model, fixture.request
    if not model.has_format:
        raise Unsupported(f"the workbench does not know the format of {model.repo} (our gap, not the engine's)")
    if request.thinking != fixture.thinking:  # which only the fixture's prompt implies
        request = plain_request(fixture.tools, fixture.thinking)
    tokens, source = tokenization.tokens, tokenization.source
    return Script(model, request, tokens, source, fixture.stop_token, fixture.generation_prompt)
