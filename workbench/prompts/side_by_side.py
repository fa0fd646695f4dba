"""One request's prompt on one engine, with its findings."""

from dataclasses import dataclass, replace
from functools import cache, partial

import msgspec

from workbench.engines.base import Engine
from workbench.errors import Refused, Unsupported
from workbench.formats.models import Model
from workbench.models.templates import find_template
from workbench.prompts.check import PromptCheck
from workbench.prompts.experiments import MOST_EXPERIMENTS, Render, is_reordering
from workbench.prompts.losses import Inquiry, refusal
from workbench.prompts.official import official_prompt
from workbench.redact import Redactor
from workbench.wire.request import Request, read_request
from workbench.wire.translate import body_for

_template_of = cache(find_template)


@dataclass(frozen=True)
class Prompt:
    text: str | None  # None where the engine made none
    official: str | None
    check: PromptCheck


def with_question(request: Request) -> Request:
    """A request with no messages gets the same plain question that every engine would add."""
    if request.messages:
        return request
    return read_request(body_for(request, request.protocol), protocol=request.protocol)


def compare_prompt(engine: Engine, model: Model, request: Request) -> Prompt:
    """Raises `ReplayError` if the engine crashes."""
    template = _template_of(model, engine.settings.hub)
    whose = "the official template" if has_own_template(engine, model) else "the fallback template"
    official = partial(official_prompt, model, template) if template else None
    prompt = _masked(compare_renderers(model, request, partial(engine.prompt, model), official, whose), request)
    if template is None or template.official:
        return prompt
    lender = f"that of {model.base.repo}" if model.base else f"a fallback ({template.source})"
    doubt = f"The template of {model.repo} was not found. This is {lender}, so nothing is known of the model's own."
    unchecked = " ".join(filter(None, [doubt, prompt.check.unchecked]))
    return replace(prompt, check=msgspec.structs.replace(prompt.check, unchecked=unchecked))


def _masked(prompt: Prompt, request: Request) -> Prompt:
    redactor = Redactor(request.body, prompt)
    text, official = redactor.value((prompt.text, prompt.official))
    return Prompt(text, official, redactor.message(prompt.check))


def has_own_template(engine: Engine, model: Model) -> bool:
    template = _template_of(model, engine.settings.hub)
    return template is not None and template.official


def compare_renderers(
    model: Model, request: Request, render: Render, official: Render | None, whose: str = "the template"
) -> Prompt:
    wanted: str | None = None
    unchecked: str | None = f"No chat template was found for {model.repo}. Give one with --hub or --model."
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
    if is_reordering(inquiry.texts[0], text) and inquiry.texts[1] == wanted:
        text = inquiry.texts[0]
    else:  # the spans are of prompts that were made with the arguments spaced anew
        findings = [found.without_spans() for found in findings]
    if not inquiry.is_complete:
        unchecked = f"{MOST_EXPERIMENTS} experiments did not cover the request. Try it with fewer tools or messages."
    return Prompt(text, wanted, PromptCheck(model.repo, tuple(findings), unchecked=unchecked))
