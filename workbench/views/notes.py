"""The lines that stand under a case's verdict, in the terminal, the stepper and a page alike."""

from collections.abc import Iterator

from workbench.corpus.fixture import PASTED
from workbench.diagnosis.request_faults import explains_the_mistake, request_faults
from workbench.judge.case import Case
from workbench.searches.recorded_bisections import bad_releases_of
from workbench.text import shortened

_MOST_OF_THE_REQUEST = 3


def notes_on(case: Case, may_quote: bool = False) -> Iterator[str]:
    """Only a terminal `may_quote` the conversation, since notebooks and pages are passed on."""
    faults = request_faults(case)[:_MOST_OF_THE_REQUEST]
    if faults and explains_the_mistake(faults[0], case):
        yield "The output is malformed, and the request may have taught the model that."
    elif case.model_fault and case.fixture and case.fixture.model.basis == "guess" and not _is_plain(case):
        yield "The output leaves the guessed format. If the guess is right, that is the model's fault."
    elif case.model_fault and case.blocked:
        yield "The output is malformed, and the engine's grammar keeps a model from writing it."
        if case.fixture and PASTED in case.fixture.tags:
            yield "If a server did write it, that one had another build or ran without this grammar."
    elif case.model_fault:
        yield "The output is malformed. That is the model's fault, and the engine answers for what it makes of it."
    if may_quote:
        yield from (f"{symptom.code} at {symptom.where}: {symptom.message}" for symptom in faults)
    elif faults:
        codes = ", ".join(dict.fromkeys(symptom.code for symptom in faults))
        yield f"The doctor finds {codes} in the request, and can say where."
    if case.refused:
        yield "The engine turned the request down, so its parser never saw the output."
    if case.smallest_delta:
        yield f"Deltas of {case.smallest_delta} tokens are enough for this harm: --strategy {case.finest_strategy}"
    if stretch := bad_releases_of(case):
        yield stretch.sentence
    if note := prefix_note(case):
        yield note
    footnotes = case.footnotes
    if case.harm_note and "ambiguous-output" in case.caveats:  # the note says which reading is in doubt
        footnotes[case.caveats.index("ambiguous-output")] = f"ambiguous-output: {case.harm_note}"
    elif case.harm_note:
        yield case.harm_note
    yield from footnotes


def prefix_note(case: Case) -> str | None:
    if (prefix := case.setup.prefix) and prefix.layer:
        return f"{'prefix broken' if prefix.is_fault else 'note'} [{prefix.layer}]: {prefix.message(case.tokens)}"
    return None


def spec_failure(case: Case) -> str | None:
    """Why the spec's status is `fail`, which no finding of the response on show may say."""
    if case.status != "fail":
        return None
    for finding in case.findings:
        if finding.kind == "modes-disagree" and not finding.soft:
            return finding.message
    if row := next((row for row in case.failed_rows if row.status == "fail"), None):
        return f"Its check {row.check} fails on the chunking {row.strategy}: {shortened(row.detail or 'no detail')}"
    return case.reason


def _is_plain(case: Case) -> bool:
    """Whether it is a mistake in any format, such as a call to an unknown tool."""
    return bool(case.source_map and case.source_map.reading.is_sound)


def parser_line(case: Case) -> str | None:
    """Which parsers ran, and how they were chosen."""
    setup = case.setup
    parsers = {"tool": setup.tool_parser, "reasoning": setup.reasoning_parser}
    parts = [f"{name} ({kind})" for kind, name in parsers.items() if name]
    if setup.parser_choice:
        parts.append(setup.parser_choice)
    return f"Parser: {' · '.join(parts)}" if parts else None
