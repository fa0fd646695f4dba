"""A case with its keys masked. That happens once it is judged, so the engine gets the output as it was written."""

from dataclasses import replace

from workbench.corpus.masking import is_made_up, keys_of, masked_fixture, masked_tokens, syntax_of
from workbench.engines.base import fit_to_share
from workbench.judge.case import Case
from workbench.judge.prefix import NextTurn
from workbench.redact import HASHES, STARS, Filler, Redactor, mask, without_quotes_of
from workbench.runs.run import OUR_TOOL, Run
from workbench.trace import Trace


def masked_run(run: Run) -> Run:
    """For a loaded run, as another tool or an earlier release may have saved keys. The run itself if it holds none."""
    details = mask(run.engine.details)
    if run.engine.flags:
        details = details | {"engine_args": fit_to_share(run.engine.flags)}
    is_ours = run.tool.startswith(OUR_TOOL)  # then a published fixture's case has nothing of the user's
    cases = tuple(
        case
        if is_ours and case.fixture and case.fixture.is_published
        else without_quoted_conversation(masked_case(case))
        for case in run.cases
    )
    if details == run.engine.details and cases == run.cases:
        return run
    build = replace(run.engine, details=details)
    return replace(run, engine=build, cases=tuple(replace(case, build=build) for case in cases), is_as_saved=False)


def masked_case(case: Case) -> Case:
    """The case itself if it holds no key."""
    if case.fixture is None:
        seen = case.parses, case.checks, case.reason, case.config
        parses, checks, reason, config = shown = mask(seen)
        return case if shown is seen else replace(case, parses=parses, checks=checks, reason=reason, config=config)
    keys = keys_of(case.fixture)
    fixture = masked_fixture(case.fixture, keys)
    reason, config = Redactor(keys=keys).message(case.reason), mask(case.config)
    masked = _with_responses(case, keys, STARS)
    if case.next_turn and keys:
        masked = replace(masked, next_turn=NextTurn(*Redactor(keys=keys).value(tuple(case.next_turn))))
    if not is_made_up(fixture):
        # Such as a key that the engine garbled. With the same mask, the damage would no longer show.
        others = [key for key in Redactor(set(masked.parses.values())).found if "*" not in key]
        masked = _with_responses(masked, [key for key in others if key not in fixture.raw], HASHES)
    if (fixture, masked.parses, reason, config) == (case.fixture, case.parses, case.reason, case.config):
        return case
    tokenization = case.tokenization and masked_tokens(case.tokenization, case.fixture, fixture.raw)
    masked = replace(masked, fixture=fixture, tokenization=tokenization, reason=reason, config=config)
    if (fixture.raw, fixture.request.body) == (case.fixture.raw, case.fixture.request.body):
        return masked
    # The harms are kept, since a fault may lie in the key's own characters.
    config = config | {"masked": {"harms": case.harms}}
    return replace(masked, config=config, traces={name: _without_fields(it) for name, it in masked.traces.items()})


def _with_responses(case: Case, keys: list[str], filler: Filler) -> Case:
    if not (keys and case.fixture):
        return case
    redactor = Redactor.of_text_alone(keys, syntax_of(case.fixture), filler)
    traces = {name: redactor.trace(trace) for name, trace in case.traces.items()}
    return replace(case, traces=traces, parses=redactor.value(case.parses), checks=redactor.message(case.checks))


def _without_fields(trace: Trace) -> Trace:
    """A parser's fields hold a key a few characters at a time, or as token ids."""
    steps = (replace(step, inside=step.inside and step.inside | {"fields": {}}) for step in trace.steps)
    return replace(trace, steps=tuple(steps))


def without_quoted_conversation(case: Case) -> Case:
    """For a run, whose pages are published. An engine's refusal may quote the request."""
    if not (case.reason and case.fixture):
        return case
    reason = without_quotes_of(case.fixture.request.conversation, case.reason)
    return case if reason == case.reason else replace(case, reason=reason)
