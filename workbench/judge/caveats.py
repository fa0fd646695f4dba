"""The one list of what a result rests on, which every view and command shows with it."""

from collections.abc import Iterator

from workbench.corpus.tokens import APPROXIMATE
from workbench.formats.models import Model
from workbench.judge.setup import Setup


def caveats_of(setup: Setup, model: Model | None, was_replayed: bool) -> Iterator[str]:
    if model and model.basis == "guess":
        yield (
            f"The format is a guess from the model's name: that of {model.original.repo}. "
            "The model's own chat template would settle it."
        )
    if model and model.not_understood:
        yield f"Part of this model's format was not understood: {', '.join(list(model.not_understood)[:5])}."
    if setup.tokens == APPROXIMATE and was_replayed:
        yield "No tokenizer was found, so the tokens are approximate. The model's folder or --hub DIR gives real ones."
    if setup.template.is_fallback:
        yield "The model's chat template was not found, so a fallback was used. With its own, the result may differ."
    if setup.has_fallback_response_template:
        yield "The model's files were not found, so transformers' own response template was used. Its own may differ."
    if isinstance(setup.thinking, str):
        yield f"Thinking was {setup.thinking}."
    if setup.inferred_steps:
        yield "This endpoint does not say which token a delta follows, so the steps are inferred."
    if setup.masked:
        yield "A key was replayed as it was written, and is shown masked."
    if setup.ignored:
        yield f"The replay ignored these fields of the request: {', '.join(setup.ignored)}."
