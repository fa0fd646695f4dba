"""One request's prompt on one engine, with its findings."""

from dataclasses import dataclass
from functools import cache, partial

import msgspec

from workbench.corpus.templates import find_template
from workbench.engines.base import Engine
from workbench.errors import Refused, Unsupported
from workbench.formats.models import Model
from workbench.prompts.findings import MOST_EXPERIMENTS, Inquiry, PromptFinding, Render, refusal
from workbench.prompts.official import official_prompt
from workbench.wire.protocols import PATHS
from workbench.wire.request import Request, read_request
from workbench.wire.translate import body_for

_template_of = cache(find_template)


class PromptCheck(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a comparison found. It holds no prompt, and so none of a template's words: a run saves it."""

    model: str
    findings: tuple[PromptFinding, ...] = ()
    identical: bool = False  # to the official prompt, byte for byte
    unchecked: str | None = None  # why findings may be missing


@dataclass(frozen=True)
class Prompt:
    text: str | None  # None where the engine made none
    official: str | None
    check: PromptCheck


def with_question(request: Request) -> Request:
    """A request with no messages gets the same plain question that every engine would add."""
    if request.messages:
        return request
    return read_request(body_for(request, request.protocol), path=PATHS[request.protocol])


def compare_prompt(engine: Engine, model: Model, request: Request) -> Prompt:
    """Raises `ReplayError` if the engine crashes."""
    template = _template_of(model, engine.settings.hub)
    whose = "the official template" if template and template.official else "the stand-in template"
    official = partial(official_prompt, model, template) if template else None
    return compare_renderers(model, request, partial(engine.prompt, model), official, whose)


def compare_renderers(
    model: Model, request: Request, render: Render, official: Render | None, whose: str = "the template"
) -> Prompt:
    wanted: str | None = None
    unchecked: str | None = f"No chat template of {model.repo} is at hand. Give one with --hub or --model."
    if official:
        try:
            wanted, unchecked = official(request), None
        except Unsupported as error:
            unchecked = f"{whose.capitalize()} refuses this request: {error}"
    try:
        text = render(request)
    except Refused as error:
        return Prompt(None, wanted, PromptCheck(model.repo, (refusal(request, render, str(error)),)))
    except Unsupported as reason:
        return Prompt(None, wanted, PromptCheck(model.repo, unchecked=f"The engine made no prompt: {reason}"))
    if official is None or wanted is None or text == wanted:
        return Prompt(text, wanted, PromptCheck(model.repo, identical=text == wanted, unchecked=unchecked))

    inquiry = Inquiry(request, render, official, whose)
    findings = inquiry.findings()
    if inquiry.texts != (text, wanted):  # they were made with the arguments spaced anew
        findings = [found.without_spans() for found in findings]
    if not inquiry.is_complete:
        unchecked = f"{MOST_EXPERIMENTS} experiments did not cover the request. Try it with fewer tools or messages."
    return Prompt(text, wanted, PromptCheck(model.repo, tuple(findings), unchecked=unchecked))
