"""A case with its keys masked. That happens once it is judged, so the engine gets the output as it was written."""

from dataclasses import replace

from workbench.corpus.masking import masked_fixture, masked_tokens, output_redactor
from workbench.engines.base import fit_to_share
from workbench.judge.case import Case
from workbench.redact import Redactor, mask, without_quotes_of
from workbench.runs.run import Run
from workbench.trace import Trace


def masked_run(run: Run) -> Run:
    """For a loaded run, as another tool or an earlier release may have saved keys. The run itself if it holds none."""
    details = mask(run.engine.details)
    if isinstance(flags := details.get("engine_args"), list):
        details = details | {"engine_args": fit_to_share(list(map(str, flags)))}
    cases = tuple(
        case if case.fixture and case.fixture.is_published else without_conversation(masked_case(case))
        for case in run.cases
    )
    if details == run.engine.details and cases == run.cases:
        return run
    return replace(run, engine=replace(run.engine, details=details), cases=cases, is_as_saved=False)


def masked_case(case: Case) -> Case:
    """The case itself if it holds no key."""
    if case.fixture is None:
        seen = case.parses, case.checks, case.reason
        parses, checks, reason = shown = mask(seen)
        return case if shown is seen else replace(case, parses=parses, checks=checks, reason=reason)
    redactor = output_redactor(case.fixture, set(case.parses.values()))
    fixture, reason = masked_fixture(case.fixture, redactor), case.reason
    if reason:
        reason = Redactor(keys=redactor.keys).message(reason)
    parses = redactor.value(case.parses) if redactor.has_found else case.parses
    if fixture is case.fixture and reason == case.reason and parses is case.parses:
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
        parses=parses,
        checks=redactor.message(case.checks),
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
