"""All that the stepper shows, worked out beforehand, so that a step needs no kernel."""

from itertools import pairwise

from workbench.corpus.strategies import units
from workbench.corpus.tokens import APPROXIMATE
from workbench.engines.proof import character_ends
from workbench.judge.case import Case
from workbench.judge.findings import Finding
from workbench.judge.response import Response, emissions
from workbench.judge.truth import Truth
from workbench.trace import Json, Parse, Token, Trace, offsets


def case_view(case: Case) -> Json:
    view: Json = {"engine": case.engine, "status": case.status, "note": case.reason, "chips": [], "traces": []}
    if not (truth := case.truth):
        return view | {"note": case.reason or "Its fixture is not at hand; load the run with `fixtures=`."}
    traces: dict[str, Json] = {}
    # One token a delta tells most, unless the fault hides in it.
    harm = {
        name: min((f.soft + 2 * (f.kind == "wrong-finish-reason") for f in r.findings), default=3)
        for name, r in case.responses.items()
    }
    for strategy in sorted(harm, key=lambda name: (not case.counts(name), harm[name])):
        trace = _trace_view(case.responses[strategy])
        traces[strategy] = trace | {"strategy": strategy, "counts": case.counts(strategy)}
    if not traces:
        faults = [_finding_view(finding, 0) for finding in case.findings]
        traces[""] = {"strategy": "", "counts": True, "steps": [], "findings": faults, "out": []}
    fixture = truth.fixture
    return view | {
        "chips": _chips(truth),
        "approximate": not case.tokenization or case.tokenization.source == APPROXIMATE,
        "wanted": _channels(fixture.expected) if fixture.expected else None,
        "accepted": fixture.expected_error.reason if fixture.expected_error else None,
        "disagreement": next((f.message for f in case.findings if f.kind == "modes-disagree" and not f.soft), None),
        "traces": list(traces.values()),
    }


def _chips(truth: Truth) -> list[list[object]]:
    """`[text, role, ids, sizes]` for each run of tokens that spells whole characters."""
    tokens = truth.tokens or units("char:0", [Token(truth.raw.encode())])
    starts = offsets(tokens)
    chips: list[list[object]] = []
    for first, last in pairwise([0, *character_ends(tokens)]):
        start, end = truth.character(starts[first]), truth.character(starts[last])
        roles = [span.role for span in truth.spans(start, end)]
        role = "marker" if tokens[first].kind != "text" else next((r for r in roles if r != "markup"), "markup")
        group = tokens[first:last]
        chips.append([truth.raw[start:end], role, [token.id for token in group], [len(token.data) for token in group]])
    return chips


def _channels(parse: Parse) -> dict[str, str]:
    found = {"reasoning_content": parse.reasoning_content, "content": parse.content}
    for place, call in enumerate(parse.tool_calls):
        found |= {f"name:{place}": call.name, f"arguments:{place}": call.arguments}
    return {channel: text for channel, text in found.items() if text}


def step_views(trace: Trace, fed: list[int]) -> list[list[object]]:
    """`[bytes fed so far, [[channel, text], ...], inside]` for each step."""
    sent: list[list[list[str]]] = [[] for _ in trace.steps]
    for number, channel, text in emissions(trace):
        sent[number].append([channel, text])
    for out, step in zip(sent, trace.steps, strict=True):
        ends = (
            pair for delta in step.deltas for pair in (["finish_reason", delta.finish_reason], ["error", delta.error])
        )
        out += [[channel or "", text] for channel, text in ends if text]
    return [
        [count, out, *([step.inside] if step.inside else [])]
        for count, out, step in zip(fed, sent, trace.steps, strict=True)
    ]


def _trace_view(response: Response) -> Json:
    findings = [_finding_view(finding, finding.step or 0) for finding in response.findings]
    if trace := response.trace:
        out = [fate.out for fate in response.fates]
        return {
            "steps": step_views(trace, response.fed_bytes),
            "findings": findings,
            "out": out,
            "traceback": trace.traceback,
        }
    # Another tool's result has only the final parse.
    parse = response.parse
    sent = [*map(list, _channels(parse).items()), *([["error", parse.exception]] if parse.exception else [])]
    steps = [[response.truth.byte(len(response.truth.raw)), sent]]
    return {"steps": steps, "findings": findings, "out": [], "untraced": True}


def _finding_view(finding: Finding, step: int) -> Json:
    fields = ("kind", "message", "start", "end", "token", "soft", "got", "wanted")
    return {name: getattr(finding, name) for name in fields} | {"step": step}


def stepper_payload(cases: list[Case]) -> Json:
    """One fixture, on one engine or several."""
    return {"title": cases[0].fixture_id, "views": [case_view(case) for case in cases]}
