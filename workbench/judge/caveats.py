"""What a result rests on: its caveats, which keep a harm out of the headlines, and whatever else was assumed."""

from collections.abc import Iterator
from typing import Literal

from workbench.corpus.tokens import APPROXIMATE
from workbench.engines.build import Build
from workbench.formats.models import Model
from workbench.judge.setup import Setup

Caveat = Literal["approximate-tokens", "fallback-template", "undocumented-flags", "large-deltas", "ambiguous-output"]
ORDINARY_DELTA = 8  # tokens; recipes for speculative decoding draft up to seven
CAVEAT_MEANINGS: dict[Caveat, str] = {
    "approximate-tokens": "Stop tokens, markers or token boundaries are assumed. A complete model folder settles them.",
    "fallback-template": "A template of the model's was not found, and a fallback was used.",
    "undocumented-flags": "No manual that the workbench knows says to serve this model on this engine in this way.",
    "large-deltas": f"It was seen only with over {ORDINARY_DELTA} tokens in a delta, which takes a server that lags.",
    "ambiguous-output": "The output has more than one fair reading, as when it quotes its own markers.",
}


def caveats_of_setup(setup: Setup, model: Model | None, build: Build, depends_on_cuts: bool) -> Iterator[Caveat]:
    """Runs of release 0.2 record neither `token_facts` nor `documented`, so the rest of their setup must tell."""
    is_split_by_rule = setup.tokens == APPROXIMATE
    if setup.token_facts == "" or (is_split_by_rule and (depends_on_cuts or setup.token_facts is None)):
        yield "approximate-tokens"
    is_guess = (setup.format or {}).get("basis") == "guess"
    if is_guess or setup.template.is_fallback or setup.has_fallback_response_template:
        yield "fallback-template"
    is_documented = setup.is_documented
    if is_documented is None:
        is_documented = not (setup.tool_parser and setup.parser_choice in ("the engine's own", "best fit"))
    if not is_documented or any(_why_nobody_runs(setup, model, build)):
        yield "undocumented-flags"


def _why_nobody_runs(setup: Setup, model: Model | None, build: Build) -> Iterator[str]:
    if setup.hides_tools:
        yield "The prompt names none of the tools, so a real model would not know of them."
    if setup.fallback_architecture:
        yield f"This build lacks the model's architecture, so it ran as {setup.fallback_architecture}."
    elif model and model.basis == "known" and build.date and f"{build.date:%Y-%m}" < model.released:
        yield "This build is older than the model, and may not be able to serve it."


def assumptions_of(setup: Setup, model: Model | None, build: Build) -> Iterator[str]:
    """What was skipped or substituted."""
    yield from _why_nobody_runs(setup, model, build)
    if build.made_parser:
        yield f"A made parser took the place of {build.name}'s own, so this says nothing about those."
    if model and model.unlisted_stop:
        yield (
            f"The replay stops at {model.unlisted_stop}, but a server would run past it. "
            "Add its id to eos_token_id in the model's generation_config.json."
        )
    if setup.is_documented is False and setup.parser:
        renderer = f" and RENDERER {setup.renderer}" if setup.renderer else ""
        yield f"The replay assumes a Modelfile with PARSER {setup.parser}{renderer}."
    if model and model.basis == "guess":
        yield f"The format and the template are those of {model.original.repo}, by a guess from the model's name."
    if model and model.not_understood:
        yield f"Part of this model's format was not understood: {', '.join(list(model.not_understood)[:5])}."
    if setup.has_fallback_response_template:
        yield "The model's files were not found, so transformers' own response template was used."
    if isinstance(setup.thinking, str):
        yield f"Thinking was {setup.thinking}."
    if setup.inferred_steps:
        yield "This endpoint does not say which token a delta follows, so the steps are inferred."
    if build.flags and setup.parser_choice:
        yield "No scheduler or GPU code ran, so a flag that only they read had no effect."
    if setup.abridged:
        yield "The server took the whole request, and the output was then replayed after a shortened one."
    if setup.masked:
        yield "A key was replayed as it was written, and is shown masked."
    if setup.ignored:
        yield f"The replay ignored these fields of the request: {', '.join(setup.ignored)}."
