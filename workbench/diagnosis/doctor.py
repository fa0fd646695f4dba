"""From captures to a diagnosis: findings, a verdict and failure rates."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from workbench.diagnosis.capture import Capture
from workbench.diagnosis.masking import Masker
from workbench.diagnosis.paste.sources import read_captures, read_texts
from workbench.diagnosis.raw_output import RawOutput, recover
from workbench.diagnosis.rules.arrival import check_response
from workbench.diagnosis.rules.calls import follow_calls
from workbench.diagnosis.rules.replayed_history import check_client, check_history
from workbench.diagnosis.rules.request_shape import check_request
from workbench.diagnosis.symptoms import SEVERITIES, Symptom
from workbench.judge.compare import parse_to_json
from workbench.trace import Json, Parse
from workbench.wire.keys import find_keys
from workbench.wire.request import Request

MOST_OF_A_CODE = 5  # in one capture
_LAYERS = {
    "request": "the request's shape",
    "replay": "the client's replay of the history",
    "assembly": "the client's assembly of the stream",
    "provider": "the provider",
    "capture": "the capture",
}
_MODEL_OR_PARSER = {"arguments-invalid-json", "arguments-schema", "tool-unknown", "marker-leaked", "parser-failed"}


@dataclass(frozen=True)
class Rate:
    provider: str | None
    model: str | None
    streamed: bool
    failed: int  # responses with an error
    total: int
    codes: dict[str, int]


@dataclass(frozen=True, repr=False)
class Diagnosis:
    captures: tuple[Capture, ...]
    findings: tuple[Symptom, ...]  # errors first
    parse: Parse | None  # of the first response with an error, or else of the first response
    verdict: str
    rates: tuple[Rate, ...]
    raw_outputs: tuple[RawOutput, ...]

    def __repr__(self) -> str:
        return f"Diagnosis({self.verdict!r})"

    @property
    def errors(self) -> list[Symptom]:
        return [found for found in self.findings if found.severity == "error"]

    def to_json(self) -> Json:
        keys = ("code", "severity", "layer", "where", "message")
        return {
            "verdict": self.verdict,
            "findings": [{key: getattr(found, key) for key in keys} for found in self.findings],
            "parse": self.parse and parse_to_json(self.parse),
            "rates": [vars(rate) for rate in self.rates],
            "raw_outputs": [vars(raw) | {"capture": raw.capture.where()} for raw in self.raw_outputs],
        }


def doctor(*sources: object, provider: str | None = None) -> Diagnosis:
    """Diagnose whatever `read_captures` takes. `provider` is the host or base URL of captures that show none."""
    texts = read_texts(*sources)
    captures = read_captures(texts)
    if host := provider and provider.rpartition("://")[2].partition("/")[0].rpartition("@")[2].lower():
        captures = [capture if capture.provider else replace(capture, provider=host) for capture in captures]
    return diagnose(captures, keys=find_keys(text for _, text in texts))


def diagnose(captures: Sequence[Capture], known: Iterable[Symptom] = (), keys: Iterable[str] = ()) -> Diagnosis:
    """Judge the captures as they are, and give a diagnosis in which every key is masked.

    `known` are symptoms that the captures alone do not show, and `keys` are keys that they may not give away.
    """
    findings = list(known)
    parses, raw_outputs = [], []
    groups: dict[tuple[str | None, str | None, bool], list[set[str]]] = {}
    issued = {call.id for capture in captures for delta in capture.trace.deltas for call in delta.calls if call.id}
    checked: set[Request | None] = {None}
    for capture in captures:
        for request in (capture.request, capture.next_request):
            if request and request not in checked:
                checked.add(request)
                symptoms = [*check_request(request, capture), *check_history(request, capture, issued)]
                findings += _listed(symptoms, capture)
        parse, found = examine(capture)
        findings += found
        if capture.protocol:
            parses.append((not any(each.severity == "error" for each in found), parse))
        if capture.answered or found:
            errors = {each.code for each in found if each.severity == "error"}
            groups.setdefault((capture.provider, capture.model, capture.streamed), []).append(errors)
        if raw := recover(capture, {each.code for each in found if each.severity != "note"}):
            raw_outputs.append(raw)
    findings.sort(key=lambda each: SEVERITIES.index(each.severity))
    rates = tuple(
        Rate(*key, sum(map(bool, group)), len(group), dict(Counter(code for codes in group for code in sorted(codes))))
        for key, group in groups.items()
    )
    first = min(parses, key=lambda entry: entry[0])[1] if parses else None
    masker = Masker(captures, keys)
    return Diagnosis(
        captures=tuple(map(masker.capture, captures)),
        findings=tuple(map(masker.symptom, findings)),
        parse=masker.value(first),
        verdict=masker.message(_verdict(captures, findings, raw_outputs)),
        rates=masker.value(rates),
        raw_outputs=tuple(map(masker.raw_output, raw_outputs)),
    )


def examine(capture: Capture) -> tuple[Parse, list[Symptom]]:
    """The message that the server meant, and what is wrong with the response or with the client's copy of it."""
    sent, symptoms = follow_calls(capture)
    symptoms += check_response(capture, sent)
    if not (capture.has_gaps or capture.shows("paste-wrapped")):
        symptoms += check_client(capture, sent)
    parse = replace(capture.trace.parse, tool_calls=tuple(call.call for call in sent))
    return parse, list(_listed(symptoms, capture))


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


def _verdict(captures: Sequence[Capture], findings: Sequence[Symptom], raw_outputs: Sequence[RawOutput]) -> str:
    errors = [found for found in findings if found.severity == "error"]
    # Broken JSON in a history shows a fault, but not whose.
    if not (proofs := [found for found in errors if found.code != "history-invalid-json"]):
        if errors:
            return f"The provider or the client broke a call ({errors[0].where}); that turn's response would settle it."
        return _open_verdict(captures, findings)
    firsts = {found.layer: found for found in reversed(proofs)}
    named = [f"{words} ({firsts[key].code} at {firsts[key].where})" for key, words in _LAYERS.items() if key in firsts]
    then = ""
    if (found := firsts.get("provider")) and found.code in _MODEL_OR_PARSER:
        has_raw = any(raw.capture is found.capture for raw in raw_outputs)
        step = "replaying the recovered raw output" if has_raw else "a capture with logprobs"
        then = f"; {step} would tell its model from its parser"
    return f"The fault lies with {', and with '.join(named)}{then}."


def _open_verdict(captures: Sequence[Capture], findings: Sequence[Symptom]) -> str:
    if any(found.code in ("paste-shortened", "paste-unreadable") for found in findings):
        return (
            "The paste is incomplete, so no layer can be blamed; the whole capture, saved to a file, would settle it."
        )
    warning = next((found for found in findings if found.severity == "warning" and found.layer != "capture"), None)
    start = f"No error shows, but suspect {_LAYERS[warning.layer]} ({warning.code})" if warning else "No fault shows"
    if not any(capture.protocol for capture in captures):
        return f"{start}; a capture of the response (`curl -N … > stream.sse`) would settle it."
    if all(capture.functions is None for capture in captures):
        return f"{start}; the request would let the calls be checked against their tools."
    if not any(capture.next_request for capture in captures):
        return f"{start}; the client's next request would show whether it assembles and replays the calls rightly."
    return f"{start}; if the application fails only at times, `workbench probe --request` measures how often."
