"""All that the stepper shows, worked out beforehand, so that a step needs no kernel. `assets/track.js` reads it."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple, NotRequired, TypedDict

from workbench.corpus.strategies import units
from workbench.engines.base import Settings
from workbench.engines.reference import REFERENCE, Reference
from workbench.engines.server.proof import character_ends
from workbench.judge.case import Case
from workbench.judge.findings import Finding
from workbench.judge.harm import HARMFUL
from workbench.judge.response import Response, emissions
from workbench.judge.source_map import SourceMap
from workbench.runs.replay import replay_case
from workbench.trace import NONSTREAM, Json, Parse, Token, Trace, offsets
from workbench.views.next_turn import lined_up
from workbench.views.notes import notes_on, parser_line, prefix_note, spec_failure

_FINDING_FIELDS = ("kind", "message", "start", "end", "token", "soft", "got", "wanted")
_REFERENCE = Reference(Settings())
_AVOIDABLE = f"This harm can be avoided: {REFERENCE}, under Beside, gets the same tokens and does none."


class Chip(NamedTuple):
    """A run of tokens that spells whole characters."""

    text: str
    role: str
    ids: list[int | None]
    sizes: list[int]  # in bytes


class StepView(NamedTuple):
    fed: int  # bytes so far
    sent: list[tuple[str, str]]  # a channel and its text
    inside: Json | None = None


class TraceView(TypedDict):
    strategy: str
    counts: bool
    verdict: str
    steps: list[StepView]
    findings: list[Json]
    out: list[int | None]  # for each token, the step in which it came out
    traceback: NotRequired[str | None]
    untraced: NotRequired[bool]


class CaseView(TypedDict):
    engine: str
    build: tuple[str, str | None]  # the engine without its version, and the endpoint
    verdict: str
    is_unconfirmed: bool
    meaning: str
    status: str
    reason: str | None
    notes: list[str]
    parser: str | None
    chips: list[Chip]
    traces: list[TraceView]
    opens: str  # the strategy to show first
    wanted: dict[str, str] | None
    accepted: str | None  # why no parse is right, where none is
    is_malformed: bool
    spec_failure: str | None
    next_turn: dict[str, str | None] | None


def stepper_payload(cases: Sequence[Case]) -> Json:
    """One fixture, on one engine or several."""
    return {"title": cases[0].fixture_id, "views": [case_view(case) for case in cases]}


def with_reference(cases: Sequence[Case]) -> Json:
    """With what the workbench's own parser sends for the same tokens, to put beside any of the cases."""
    payload = stepper_payload(cases)
    case = next((case for case in cases if case.fixture and case.tokenization), None)
    if not case or not case.fixture or any(each.build.name == REFERENCE for each in cases):
        return payload
    strategies = dict.fromkeys(["token", *(view["opens"] for view in payload["views"])])
    streams = [name for name in strategies if name not in ("", NONSTREAM)]
    reference = replay_case(_REFERENCE, case.fixture, streams, case.tokenization)
    if not reference.parses:
        return payload
    does_no_harm = reference.status != "unsupported" and reference.harm not in HARMFUL  # unjudged is no proof
    for view, each in zip(payload["views"], cases, strict=True):
        if each.harm in HARMFUL and does_no_harm and not each.caveats:
            view["notes"].append(_AVOIDABLE)
    return payload | {"reference": case_view(reference) | {"engine": REFERENCE}}


def case_view(case: Case) -> CaseView:
    fixture, meant = case.fixture, case.source_map.meant if case.source_map else None
    notes = [case.reason] if case.reason and case.blocked else []
    notes += [note for note in notes_on(case) if note != prefix_note(case)]  # which has a tab
    if fixture is None:
        notes.append("Its fixture was not loaded. Load the run with `fixtures=`.")
    return CaseView(
        engine=case.engine,
        build=(case.build.subject, case.build.api),
        verdict=case.verdict,
        is_unconfirmed=case.is_unconfirmed,
        meaning=case.meaning,
        status=case.shown_status,
        reason=case.reason,
        notes=notes,
        parser=parser_line(case),
        chips=_chips(case.source_map) if case.source_map else [],
        traces=_trace_views(case),
        opens=telling_strategy(case),
        wanted=_channels(meant) if meant else None,
        accepted=fixture.expected_error.reason if fixture and fixture.expected_error and not meant else None,
        is_malformed=case.is_malformed,
        spec_failure=spec_failure(case),
        next_turn=lined_up(case),
    )


def telling_strategy(case: Case) -> str:
    """One token a delta tells most, unless the harm hides in it."""

    def mildness(strategy: str) -> tuple[bool, bool, bool, bool, bool]:
        findings = case.responses[strategy].findings if case.checks else []
        damage = [finding for finding in findings if finding.kind != "wrong-finish-reason"]
        is_soft = all(finding.soft for finding in damage)
        return not case.counts(strategy), strategy not in case.harmed_strategies, is_soft, not damage, not findings

    return min(case.responses, key=mildness, default="")


def _trace_views(case: Case) -> list[TraceView]:
    if case.responses:
        return [_trace_view(case, response) for response in case.responses.values()]
    findings = [_finding_view(finding) for finding in case.findings]
    return [TraceView(strategy="", counts=True, verdict=case.verdict, steps=[], findings=findings, out=[])]


def _trace_view(case: Case, response: Response) -> TraceView:
    strategy, trace = response.strategy, response.trace
    view = TraceView(
        strategy=strategy,
        counts=case.counts(strategy),
        verdict=case.harms.get(strategy) or case.recoveries.get(strategy) or case.status_of(strategy),
        steps=[],
        findings=_response_findings(case, response),
        out=[],
    )
    if trace:
        view["steps"] = step_views(trace, response.fed_bytes)
        view["out"] = [destination.out for destination in response.destinations]
        view["traceback"] = trace.traceback
        return view
    # Another tool's result has only the final parse.
    sent = list(_channels(response.parse).items())
    if response.parse.exception:
        sent.append(("error", response.parse.exception))
    view["steps"] = [StepView(len(response.source_map.raw.encode()), sent)]
    view["untraced"] = True
    return view


def _response_findings(case: Case, response: Response) -> list[Json]:
    """What is found in the output itself comes first. With no checks, the engine is accused of nothing."""
    in_output = [found for found in case.findings if found.field == "raw_output"]
    views = [_finding_view(found) | {"step": _step_feeding(response, found.start)} for found in in_output]
    return views + [_finding_view(finding) for finding in response.findings if case.checks]


def _step_feeding(response: Response, byte: int) -> int:
    return bisect_right(response.fed_bytes[:-1], byte)


def _finding_view(finding: Finding) -> Json:
    return {name: getattr(finding, name) for name in _FINDING_FIELDS} | {"step": finding.step or 0}


def _chips(source_map: SourceMap) -> list[Chip]:
    tokens = source_map.tokens or units("char:0", [Token(source_map.raw.encode())])
    starts = offsets(tokens)
    chips = []
    for first, last in pairwise([0, *character_ends(tokens)]):
        start, end = source_map.character(starts[first]), source_map.character(starts[last])
        role = "marker"
        if tokens[first].kind == "text":
            role = next((span.role for span in source_map.spans(start, end) if span.role != "markup"), "markup")
        group = tokens[first:last]
        chips.append(
            Chip(source_map.raw[start:end], role, [token.id for token in group], [len(it.data) for it in group])
        )
    return chips


def _channels(parse: Parse) -> dict[str, str]:
    found = {"reasoning_content": parse.reasoning_content, "content": parse.content}
    for place, call in enumerate(parse.tool_calls):
        found |= {f"name:{place}": call.name, f"arguments:{place}": call.arguments}
    return {channel: text for channel, text in found.items() if text}


def step_views(trace: Trace, fed: list[int]) -> list[StepView]:
    views = [StepView(count, [], step.inside) for count, step in zip(fed, trace.steps, strict=True)]
    for number, channel, text in emissions(trace):
        views[number].sent.append((channel, text))
    for view, step in zip(views, trace.steps, strict=True):
        for delta in step.deltas:
            if delta.finish_reason:
                view.sent.append(("finish_reason", delta.finish_reason))
            if delta.error:
                view.sent.append(("error", delta.error))
    return views
