"""A case with its keys masked. That happens once it is judged, so the engine gets the output as it was written."""

from dataclasses import replace

from workbench.corpus.masking import masked_fixture, masked_tokens, output_redactor
from workbench.judge.case import Case
from workbench.redact import Redactor, mask, without_quotes_of
from workbench.trace import Trace


def masked_case(case: Case) -> Case:
    """The case itself if it holds no key."""
    if case.fixture is None:
        parses, checks, reason = mask((case.parses, case.checks, case.reason))
        return replace(case, parses=parses, checks=checks, reason=reason)
    redactor = output_redactor(case.fixture, set(case.parses.values()))
    fixture, reason = masked_fixture(case.fixture, redactor), case.reason
    if reason:
        reason = Redactor(keys=redactor.keys).message(reason)
    if fixture is case.fixture and reason == case.reason:
        return case
    is_in_output = fixture.raw != case.fixture.raw
    traces = {name: redactor.trace(trace) for name, trace in case.traces.items()}
    is_masked = is_in_output or fixture.request.body != case.fixture.request.body
    return replace(
        case,
        fixture=fixture,
        reason=reason,
        tokenization=case.tokenization and masked_tokens(case.tokenization, case.fixture.raw, fixture.raw),
        traces={name: _without_fields(trace) for name, trace in traces.items()} if is_masked else traces,
        parses=redactor.value(case.parses),
        checks=tuple(replace(row, detail=row.detail and redactor.message(row.detail)) for row in case.checks),
        config=case.config | {"masked": True} if is_masked else case.config,
    )


def _without_fields(trace: Trace) -> Trace:
    """A parser's fields hold a key a few characters at a time, or as token ids."""
    steps = (replace(step, inside=step.inside and step.inside | {"fields": {}}) for step in trace.steps)
    return replace(trace, steps=tuple(steps))


def without_conversation(case: Case) -> Case:
    """For a run, whose pages are published. An engine's refusal may quote the request."""
    if not (case.reason and case.fixture):
        return case
    reason = without_quotes_of(case.fixture.request.conversation, case.reason)
    return case if reason == case.reason else replace(case, reason=reason)
