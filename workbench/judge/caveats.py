"""What a result rests on: its caveats, which keep a harm out of the headlines, and whatever else was assumed."""

from collections.abc import Iterator
from typing import Literal

from workbench.corpus.tokens import APPROXIMATE
from workbench.formats.models import Model
from workbench.judge.setup import Setup

Caveat = Literal["approximate-tokens", "fallback-template", "undocumented-flags", "large-deltas", "ambiguous-output"]
ORDINARY_DELTA = 8  # tokens; recipes for speculative decoding draft up to seven
CAVEAT_MEANINGS: dict[Caveat, str] = {
    "approximate-tokens": "Stop tokens, markers or token boundaries are guessed. The model's folder gives real ones.",
    "fallback-template": "The model's own template was not found, and another was used. Pass it with --model.",
    "undocumented-flags": "No manual that the workbench knows says to serve this model on this engine in this way.",
    "large-deltas": f"It was seen only with over {ORDINARY_DELTA} tokens in a delta, which takes a server that lags.",
    "ambiguous-output": "The output has more than one fair reading, as when it quotes its own markers.",
}


def caveats_of_setup(setup: Setup, depends_on_cuts: bool) -> Iterator[Caveat]:
    """Runs of release 0.2 record neither `token_facts` nor `documented`, so the rest of their setup must tell."""
    is_split_by_rule = setup.tokens == APPROXIMATE
    if setup.token_facts == "" or (is_split_by_rule and (depends_on_cuts or setup.token_facts is None)):
        yield "approximate-tokens"
    is_guess = (setup.format or {}).get("basis") == "guess"
    if is_guess or setup.template.is_fallback or setup.has_fallback_response_template:
        yield "fallback-template"
    is_unusual = bool(setup.tool_parser) and setup.parser_choice in ("the engine's own", "best fit")
    if setup.is_documented is False or (setup.is_documented is None and is_unusual) or setup.fallback_architecture:
        yield "undocumented-flags"


def assumptions_of(setup: Setup, model: Model | None) -> Iterator[str]:
    """What was skipped or substituted."""
    if model and model.basis == "guess":
        yield f"The format and the template are those of {model.original.repo}, by a guess from the model's name."
    if model and model.not_understood:
        yield f"Part of this model's format was not understood: {', '.join(list(model.not_understood)[:5])}."
    if setup.has_fallback_response_template:
        yield "The model's files were not found, so transformers' own response template was used."
    if setup.fallback_architecture:
        yield f"This build lacks the model's architecture, so it ran as {setup.fallback_architecture}."
    if isinstance(setup.thinking, str):
        yield f"Thinking was {setup.thinking}."
    if setup.inferred_steps:
        yield "This endpoint does not say which token a delta follows, so the steps are inferred."
    if setup.masked:
        yield "A key was replayed as it was written, and is shown masked."
    if setup.ignored:
        yield f"The replay ignored these fields of the request: {', '.join(setup.ignored)}."
