"""What a reader must know of a result's footing."""

from collections.abc import Iterator

from workbench.judge.case import Case


def caveats(case: Case) -> Iterator[str]:
    model = case.fixture.model if case.fixture else None
    if case.model_fault and model and model.basis == "guess":
        yield "The output leaves the guessed format. If the guess is right, that is the model's fault."
    elif case.model_fault:
        yield "The output leaves the model's own format. That is the model's fault, not the engine's."
    if case.refused:
        yield "The engine turned the request down, so its parser never saw the output."
    if case.harm_note:
        yield case.harm_note
    if model and model.basis == "guess":
        yield (
            f"The format is a guess from the model's name: that of {model.original.repo}. "
            "The model's own chat template would settle it."
        )
    if model and model.not_understood:
        yield f"Part of this model's format was not understood: {', '.join(list(model.not_understood)[:5])}."
    if case.stand_in_template:
        yield "The chat template was a stand-in. With the model's own, the result may differ."
    if case.config.get("response_template_stand_in"):
        yield "The response template was a stand-in, as the model's files were out of reach. Its own may differ."
    if case.config.get("thinking"):
        yield f"Thinking was {case.config['thinking']}."
    if case.masked:
        yield "A key was replayed as it was written, and is shown masked."
    if case.ignored:
        yield f"The replay ignored these fields of the request: {', '.join(case.ignored)}."


def footing(case: Case) -> Iterator[str]:
    """The caveats, and the lesser facts that a view has room for."""
    yield from caveats(case)
    if case.approximate and case.parses:
        yield "These tokens are approximate: no tokenizer was at hand."
    if case.config.get("steps"):
        yield "This endpoint does not say which token a delta follows, so the steps are inferred."
    if case.smallest_delta:
        yield f"A delta of {case.smallest_delta} tokens is enough to show the harm."


def parser_line(case: Case) -> str | None:
    """Which parsers ran, and how they were chosen."""
    parts = []
    for kind in ("tool", "reasoning"):
        if parser := case.config.get(f"{kind}_parser"):
            parts.append(f"{parser} ({kind})")
    if choice := case.config.get("parser_choice"):
        parts.append(str(choice))
    return f"Parser: {' · '.join(parts)}" if parts else None
