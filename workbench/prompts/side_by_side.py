"""One request's prompt on one engine, with its findings."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import msgspec

from workbench.engines.base import Engine
from workbench.errors import Refused, TemplateUnloadable, Unsupported
from workbench.formats.models import Model
from workbench.formats.sandbox import TemplateRefused
from workbench.models.official import as_engines_render, official_prompt, own_template, template_of
from workbench.prompts.check import PromptCheck, PromptFinding
from workbench.prompts.experiments import MOST_EXPERIMENTS, Render, is_reordering
from workbench.prompts.losses import Inquiry, refusal
from workbench.prompts.markers import marker_findings
from workbench.prompts.required import lost_from, written_as_python
from workbench.prompts.template_faults import edits, template_faults
from workbench.redact import Redactor
from workbench.wire.request import Request

_OF_LLAMACPPS_JINJA = re.compile(
    r"(?:.*While executing \w+ at line (\d+))|.*Unable to generate parser for this template"
)


@dataclass(frozen=True)
class Prompt:
    text: str | None  # None where the engine made none
    official: str | None
    check: PromptCheck

    def with_check(self, **changes: object) -> "Prompt":
        return replace(self, check=msgspec.structs.replace(self.check, **changes))


def compare_prompt(engine: Engine, model: Model, request: Request) -> Prompt:
    """Raises `ReplayError` if the engine crashes."""
    template, render = template_of(model, engine.settings.hub), partial(engine.prompt, model)
    whose = "the official template" if template and template.official else "the fallback template"
    official = partial(official_prompt, model, template) if template else None
    prompt = compare_renderers(model, request, render, official, whose)
    if prompt.text is not None:
        official = official if prompt.official is not None else None
        render = official if official and prompt.check.identical else render  # which is quicker
        lost = _lost_besides(prompt.check.findings, request, render, "template" if official else "engine")
        markers = marker_findings(model, request, render, official, bool(template and template.official))
        losses = [*prompt.check.findings, *lost]
        losses += [it for it in written_as_python(request, prompt.text) if all(it.path != loss.path for loss in losses)]
        # A call that has lost a part reads back as another, which is no news.
        markers = [it for it in markers if not any(_is_within(loss.path, f"{it.path}.tool_calls") for loss in losses)]
        findings = [*losses, *markers]
        if template and official is None:  # it refuses the request as it was sent, so it cannot be asked
            findings = [msgspec.structs.replace(found, layer="unknown") for found in findings]
        prompt = prompt.with_check(findings=tuple(findings))
    if template and any(found.layer != "template" for found in prompt.check.findings):
        outcomes = list(as_engines_render(model, template, request))
        prompt = prompt.with_check(
            findings=tuple(_with_layer(it, prompt.text, outcomes) for it in prompt.check.findings)
        )
    prompt = _masked(prompt, request)
    if template is None or template.official:
        return prompt
    lender = f"that of {model.base.repo}" if model.base else f"a fallback ({template.source})"
    doubt = f"The template of {model.repo} was not found. This is {lender}, so nothing is known of the model's own."
    return prompt.with_check(unchecked=" ".join(filter(None, [doubt, prompt.check.unchecked])))


def with_template_faults(prompt: Prompt, engine: Engine, model: Model) -> Prompt:
    """What other small conversations show, where the engine makes prompts for the model at all."""
    template = own_template(model, engine.settings.hub)
    if template is None or (prompt.text is None and all(it.kind != "prompt-refused" for it in prompt.check.findings)):
        return prompt

    def check(request: Request) -> Sequence[PromptFinding]:
        return compare_prompt(engine, model, request).check.findings

    more = template_faults(model, template, partial(engine.prompt, model), check, prompt.check.findings)
    return prompt.with_check(findings=(*prompt.check.findings, *more, *edits(model, template, engine.settings.hub)))


def _lost_besides(
    known: Sequence[PromptFinding], request: Request, render: Render, layer: Literal["engine", "template"]
) -> Iterator[PromptFinding]:
    """What the engine alone loses is `known`, so the template loses the rest too."""
    for found in lost_from(request, render):
        if not any(_is_within(found.path, it.path) or _is_within(it.path, found.path) for it in known):
            yield msgspec.structs.replace(found, layer=layer)


def _is_within(path: str, outer: str) -> bool:
    return f"{path}.".startswith((f"{outer}.", f"{outer}["))


def _with_layer(found: PromptFinding, text: str | None, outcomes: list[str | TemplateRefused]) -> PromptFinding:
    """It is the template's if the engine only passes on what that writes or raises, which shows that it was reached."""
    if text in outcomes:
        return msgspec.structs.replace(found, layer="template")
    for error in outcomes if text is None else ():
        if isinstance(error, TemplateRefused) and " ".join(error.words.split())[:30].rstrip(".") in found.message:
            return msgspec.structs.replace(found, layer="template", line=error.line)
    if named := _OF_LLAMACPPS_JINJA.match(found.message):  # which lacks something that the template rightly uses
        return msgspec.structs.replace(found, kind="template-fault", line=int(named[1]) if named[1] else None)
    return found


def _masked(prompt: Prompt, request: Request) -> Prompt:
    redactor = Redactor(request.body, prompt)
    text, official = redactor.value((prompt.text, prompt.official))
    return Prompt(text, official, redactor.message(prompt.check))


def compare_renderers(
    model: Model, request: Request, render: Render, official: Render | None, whose: str = "the template"
) -> Prompt:
    """What the engine drops or changes of all that the template writes."""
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
    except TemplateUnloadable as error:
        found = PromptFinding("template-fault", "$", str(error), layer="template" if wanted is None else "engine")
        return Prompt(None, wanted, PromptCheck(model.repo, (found,)))
    except Unsupported as reason:
        return Prompt(None, wanted, PromptCheck(model.repo, unchecked=f"The engine made no prompt: {reason}"))
    if official is None or wanted is None or text == wanted:
        return Prompt(text, wanted, PromptCheck(model.repo, identical=text == wanted, unchecked=unchecked))

    inquiry = Inquiry(request, render, official, f"{whose} writes")
    findings = inquiry.findings()
    if is_reordering(inquiry.texts[0], text) and inquiry.texts[1] == wanted:
        text = inquiry.texts[0]
    else:  # the spans are of prompts that were made with the arguments spaced anew
        findings = [found.without_spans() for found in findings]
    if not inquiry.is_complete:
        unchecked = f"{MOST_EXPERIMENTS} experiments did not cover the request. Try it with fewer tools or messages."
    return Prompt(text, wanted, PromptCheck(model.repo, tuple(findings), unchecked=unchecked))
