"""The check that a run makes of each model's prompt."""

import msgspec

from workbench.engines.base import Engine
from workbench.errors import InputError, ReplayError
from workbench.formats.models import Model
from workbench.models.official import own_template
from workbench.prompts.check import PromptCheck
from workbench.prompts.sample import sample_request
from workbench.prompts.side_by_side import compare_prompt


def makes_prompts(engine: Engine) -> bool:
    """A parser class of the user's, for one, does not."""
    return type(engine).prompt is not Engine.prompt


def survey(engine: Engine, model: Model) -> PromptCheck:
    """The findings for the sample request. A failure here must not cost the run."""
    try:
        check = compare_prompt(engine, model, sample_request(model)).check
    except (ReplayError, InputError) as error:
        return PromptCheck(model.repo, unchecked=f"The comparison failed: {error}")
    if check.findings and not own_template(model, engine.settings.hub):
        why = "The model's chat template was not found, so its prompt was not checked. Pass it with --model."
        return PromptCheck(model.repo, unchecked=why)
    # The spans point into prompts that are not kept.
    return msgspec.structs.replace(check, findings=tuple(found.without_spans() for found in check.findings))
