"""A script: all that an engine is told of a fixture, which leaves out the expected parse."""

from dataclasses import dataclass, replace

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
        raise Unsupported(f"the workbench does not know the format of {model.repo}, so the engine was not asked")
    if request.thinking != fixture.thinking:  # which only the fixture's prompt implies
        request = plain_request(fixture.tools, fixture.thinking)
    if model.history.thinking_on and request.thinking is not None and fixture.provenance.kind == "template_render":
        # This template knows none of the usual flags, so a client of this model would set its own.
        switches = model.history.switches(request.thinking)
        request = replace(request, body=request.body | {"chat_template_kwargs": switches})
    tokens, stop = tokenization.tokens, fixture.stop_token
    if tokens and tokens[-1].text in model.closing_stops:
        tokens, stop = tokens[:-1], tokens[-1]
    return Script(model, request, tokens, tokenization.source, stop, fixture.generation_prompt)
