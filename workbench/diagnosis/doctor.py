"""From captures to a diagnosis: symptoms, a verdict and failure rates."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from workbench.diagnosis.capture import Capture
from workbench.diagnosis.masking import CaptureRedactor
from workbench.diagnosis.raw_output import RawOutput, recover
from workbench.diagnosis.reading.sources import Sources
from workbench.diagnosis.rules.arrival import check_response
from workbench.diagnosis.rules.changed_history import check_history_kept
from workbench.diagnosis.rules.client_copy import check_client
from workbench.diagnosis.rules.errors import check_errors
from workbench.diagnosis.rules.raw_evidence import with_raw_evidence
from workbench.diagnosis.rules.replayed_history import check_history
from workbench.diagnosis.rules.request_shape import check_request
from workbench.diagnosis.symptoms import Symptom
from workbench.diagnosis.verdict import Layer, verdict_of, weight, what_was_read
from workbench.formats.models import Model
from workbench.judge.call_fragments import SentCall, follow_calls
from workbench.judge.compare import parse_to_json
from workbench.redact import Redactor
from workbench.trace import Json, Parse
from workbench.wire.request import Request

MOST_OF_A_CODE = 5  # in one capture


@dataclass(frozen=True)
class Rate:
    provider: str | None
    model: str | None
    streamed: bool
    failed: int  # responses with an error
    total: int
    codes: dict[str, int]

    @property
    def group(self) -> str:
        how = "streamed" if self.streamed else "not streamed"
        return f"{self.provider or 'unknown provider'}, {self.model or 'unknown model'}, {how}"


@dataclass(frozen=True, repr=False)
class Diagnosis:
    """Every key in it is masked."""

    captures: tuple[Capture, ...]
    findings: tuple[Symptom, ...]  # errors first, and first of all the one that the verdict goes by
    parse: Parse | None  # of the first response with an error, or else of the first response
    verdict: str
    layer: Layer
    rates: tuple[Rate, ...]
    raw_outputs: tuple[RawOutput, ...]
    read: str
    skipped: tuple[str, ...]

    def __repr__(self) -> str:
        return f"Diagnosis({self.verdict!r})"

    @property
    def errors(self) -> list[Symptom]:
        return [symptom for symptom in self.findings if symptom.is_error]

    def to_json(self) -> Json:
        keys = ("code", "severity", "layer", "where", "message")
        return {
            "verdict": self.verdict,
            "layer": self.layer,
            "findings": [{key: getattr(symptom, key) for key in keys} for symptom in self.findings],
            "parse": parse_to_json(self.parse) if self.parse else None,
            "rates": msgspec.to_builtins(list(self.rates)),
            "raw_outputs": [vars(raw) | {"capture": raw.capture.where()} for raw in self.raw_outputs],
            "read": self.read,
            "skipped": list(self.skipped),
        }


def doctor(*sources: object, provider: str | None = None, model: str | Path | Model | None = None) -> Diagnosis:
    """Say which layer breaks a tool call, from what was captured of it.

    Args:
        sources: Requests, responses, streams, errors and logs, in any mix. Each is a path of a file or folder, `-`
            for standard input, pasted text, a dictionary, an SDK's object, stream or exception, or a list of one
            of these.
        provider: The provider's host or base URL, where the captures do not show it.
        model: The model that answered, in place of the name in the captures: anything that `model` takes.
    """
    given = Sources.of(*sources)
    redactor = given.redactor()  # first, as it takes a copy of the text
    captures = given.captures()
    if provider:
        host = provider.rpartition("://")[2].partition("/")[0].rpartition("@")[2].lower()
        captures = [capture if capture.provider else replace(capture, provider=host) for capture in captures]
    if model:
        from workbench.corpus.identify import load_model  # which is slow to import

        stated = load_model(model)
        captures = [replace(capture, model=stated.repo, stated_model=stated) for capture in captures]
    return diagnose(captures, redactors=[redactor], skipped=given.skipped)


def diagnose(
    captures: Sequence[Capture],
    known: Iterable[Symptom] = (),
    redactors: Iterable[Redactor] = (),
    skipped: Iterable[str] = (),
) -> Diagnosis:
    """Judge the captures as they are, and give a diagnosis in which every key is masked.

    `known` are symptoms that the captures alone do not show, and `redactors` know keys that they may not give away.
    """
    accepted: set[Request | None] = {capture.request for capture in captures if capture.request and capture.accepted}
    symptoms = [*known, *_of_requests(captures, accepted)]
    raw_outputs: list[RawOutput] = []
    faulty_parses: list[Parse] = []
    parses: list[Parse] = []
    failures: dict[Capture, set[str]] = {}
    for capture in captures:
        parse, found = examine(capture, is_next_accepted=capture.next_request in accepted)
        if raw := recover(capture, {symptom.code for symptom in found if symptom.severity != "note"}):
            raw_outputs.append(raw)
            found = with_raw_evidence(found, raw, parse)
        found = [_with_history_evidence(symptom, capture) for symptom in found]
        symptoms += found
        errors = {symptom.code for symptom in found if symptom.is_error}
        if capture.protocol:
            (faulty_parses if errors else parses).append(parse)
        if capture.answered or found:
            failures[capture] = errors
    symptoms.sort(key=weight)
    unread = [f"{capture.envelope.unread} at {capture.where()}" for capture in captures if capture.envelope.unread]
    skipped = (*skipped, *unread)
    layer, verdict = verdict_of(captures, symptoms, raw_outputs, skipped)
    redactor = CaptureRedactor(captures, *redactors)
    return Diagnosis(
        captures=tuple(map(redactor.capture, captures)),
        findings=tuple(map(redactor.symptom, symptoms)),
        parse=redactor.value(next(iter(faulty_parses or parses), None)),
        verdict=redactor.message(verdict),
        layer=layer,
        rates=redactor.value(_rates(failures)),
        raw_outputs=tuple(map(redactor.raw_output, raw_outputs)),
        read=what_was_read(captures),
        skipped=redactor.message(skipped),
    )


def _of_requests(captures: Sequence[Capture], accepted: set[Request | None]) -> Iterator[Symptom]:
    # A request is judged with the capture of its own answer where there is one, since that knows its model.
    holders: dict[Request | None, Capture] = {}
    for capture in captures:
        holders.setdefault(capture.next_request, capture)
    for capture in reversed(captures):
        holders[capture.request] = capture
    requests = [request for request in holders if request]
    issued: set[str] = set()
    for capture in captures if requests else ():
        issued |= capture.issued_ids
    for request in sorted(requests, key=lambda request: (request.source, request.line)):
        capture = holders[request]
        symptoms = [*check_request(request, capture), *check_history(request, capture, issued)]
        yield from _listed(map(_outranked, symptoms) if request in accepted else symptoms, capture)


def _outranked(symptom: Symptom) -> Symptom:
    """The server answered, so its dialect allows what the rule does not."""
    if not symptom.refusable or symptom.severity == "note":
        return symptom
    return replace(symptom, severity="note", seen=f"{symptom.seen}, though this server took it")


def _with_history_evidence(symptom: Symptom, capture: Capture) -> Symptom:
    """A server may fault calls and replies that were in order when they left the client."""
    request = capture.request
    if not (symptom.told and request and request.calls) or request.continues_stored:
        return symptom
    if any(check_history(request, capture, set())):
        return symptom
    return symptom.given("history-in-order", ", yet in this request every call has its one reply")


def examine(capture: Capture, is_next_accepted: bool = False) -> tuple[Parse, list[Symptom]]:
    """The message that the server meant, and what is wrong with the response or with the client's copy of it."""
    sent, symptoms = _of_response(capture)
    for number, trace in enumerate(capture.other_choices, 2):
        choice = replace(capture, trace=trace, flaws=(), remarks=())
        for symptom in _of_response(choice)[1]:
            symptoms.append(replace(symptom, seen=f"In choice {number}: {symptom.seen}"))
    if not (capture.has_gaps or capture.shows("paste-wrapped") or capture.other_choices):
        copied = check_client(capture, sent)
        symptoms += map(_outranked, copied) if is_next_accepted else copied
        symptoms += check_history_kept(capture)
    if any(symptom.is_error and symptom.code != "error-unexplained" for symptom in symptoms):
        symptoms = [symptom for symptom in symptoms if symptom.code != "error-unexplained"]  # which is now explained
    parse = replace(capture.trace.parse, tool_calls=tuple(call.call for call in sent))
    return parse, list(_listed(symptoms, capture))


def _of_response(capture: Capture) -> tuple[list[SentCall], list[Symptom]]:
    sent, violations = follow_calls(capture.trace, capture.has_gaps)
    if (
        capture.pasted
        and capture.streamed
        and not capture.envelope.opened
        and sent
        and not (sent[0].name or sent[0].id)
    ):
        seen = "The paste starts inside a call"
        return sent, [Symptom("paste-shortened", sent[0].step, seen), *check_errors(capture, ())]
    return sent, [*(Symptom(*violation) for violation in violations), *check_response(capture, sent)]


def _listed(symptoms: Iterable[Symptom], capture: Capture) -> Iterator[Symptom]:
    """The first few of each kind, as symptoms of this capture."""
    kinds: dict[tuple[str, str], list[Symptom]] = {}
    for symptom in symptoms:
        kinds.setdefault((symptom.code, symptom.severity), []).append(symptom)
    for kind in kinds.values():
        more = len(kind) - MOST_OF_A_CODE
        if more > 0:
            kind[0] = replace(kind[0], seen=f"{kind[0].seen} ({more:,} more of this kind are not listed)")
        yield from (replace(symptom, capture=capture) for symptom in kind[:MOST_OF_A_CODE])


def _rates(failures: dict[Capture, set[str]]) -> tuple[Rate, ...]:
    groups: dict[tuple[str | None, str | None, bool], list[set[str]]] = {}
    for capture, codes in failures.items():
        groups.setdefault((capture.provider, capture.model, capture.streamed), []).append(codes)
    rates = []
    for (provider, model, streamed), responses in groups.items():
        counts: Counter[str] = Counter()
        for codes in responses:
            counts.update(sorted(codes))
        failed = sum(1 for codes in responses if codes)
        rates.append(Rate(provider, model, streamed, failed, len(responses), dict(counts)))
    return tuple(rates)
