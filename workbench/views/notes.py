"""The lines that stand under a case's verdict, in the terminal, the stepper and a page alike."""

from collections.abc import Iterator

from workbench.judge.case import Case


def notes_on(case: Case) -> Iterator[str]:
    if case.model_fault and case.fixture and case.fixture.model.basis == "guess":
        yield "The output leaves the guessed format. If the guess is right, that is the model's fault."
    elif case.model_fault:
        yield "The output leaves the model's own format. That is the model's fault, not the engine's."
    if case.refused:
        yield "The engine turned the request down, so its parser never saw the output."
    if case.smallest_delta:
        yield f"Deltas of {case.smallest_delta} tokens are enough for this harm: --strategy {case.finest_strategy}"
    footnotes = case.footnotes
    if case.harm_note and "ambiguous-output" in case.caveats:  # the note says which reading is in doubt
        footnotes[case.caveats.index("ambiguous-output")] = f"ambiguous-output: {case.harm_note}"
    elif case.harm_note:
        yield case.harm_note
    yield from footnotes


def parser_line(case: Case) -> str | None:
    """Which parsers ran, and how they were chosen."""
    setup = case.setup
    parsers = {"tool": setup.tool_parser, "reasoning": setup.reasoning_parser}
    parts = [f"{name} ({kind})" for kind, name in parsers.items() if name]
    if setup.parser_choice:
        parts.append(setup.parser_choice)
    return f"Parser: {' · '.join(parts)}" if parts else None
