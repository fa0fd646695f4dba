"""The verdict: the one layer that the symptoms point at, or the capture that would settle it."""

from collections.abc import Sequence
from typing import Literal, cast

from workbench.diagnosis.capture import Capture
from workbench.diagnosis.raw_output import RawOutput
from workbench.diagnosis.symptoms import Symptom
from workbench.text import counted

Layer = Literal["request", "replay", "assembly", "provider", "model", "unknown", "none"]
_WORDS = {
    "request": "the request's shape or settings",
    "replay": "the client's replay of the history",
    "assembly": "the client's assembly of the stream",
    "provider": "the provider",
    "model": "the model",
}
# These follow from a fault as often as they are one, so any other error leads.
_CONSEQUENCES = {"history-invalid-json", "retry-loop", "finish-reason-wrong", "tool-choice-ignored", "stream-cut"}
_MODEL_OR_PARSER = {"arguments-invalid-json", "arguments-schema", "tool-unknown", "marker-leaked", "parser-failed"}
_UNPAIRED = {"tool-reply-missing", "tool-reply-unknown-id", "tool-reply-repeated"}
_BEFORE_ANY_REQUEST = {
    "connection-failed": "The server could not be reached",
    "tools-not-loaded": "The client's own tools failed to load",
}
_CAPTURE_IT = "a capture of the response (`curl -N … > stream.sse`)"


LayerVerdict = tuple[Layer, str]  # with its words


def weight(symptom: Symptom) -> tuple[int, int]:
    """The order of a diagnosis: errors first, and of those the one that leads."""
    severity = ("error", "warning", "note").index(symptom.severity)
    if symptom.code in ("error-unexplained", *_BEFORE_ANY_REQUEST) or (
        symptom.code == "request-rejected" and symptom.layer == "unknown"
    ):
        return severity, 5
    if symptom.code in _CONSEQUENCES:
        return severity, 3 if symptom.told else 4
    if symptom.code == "output-truncated" or symptom.told:
        return severity, 0
    return severity, 2 if symptom.layer in ("unknown", "capture") else 1


def verdict_of(
    captures: Sequence[Capture], symptoms: Sequence[Symptom], raw_outputs: Sequence[RawOutput], skipped: Sequence[str]
) -> LayerVerdict:
    """`symptoms` are in the order of their weight."""
    errors = [symptom for symptom in symptoms if symptom.is_error]
    layer, words = _of_errors(errors, raw_outputs) if errors else _without_errors(captures, symptoms, skipped)
    words += f" Read: {what_was_read(captures)}."
    if skipped:
        more = f", and {len(skipped) - 3} more" if len(skipped) > 3 else ""
        words += f" Skipped: {'; '.join(skipped[:3])}{more}."
    if len(raw_outputs) > 1:
        words += f" {len(raw_outputs)} responses hold raw output, and a replay takes only the first."
    return layer, words


def _cited(symptom: Symptom) -> str:
    return f"({symptom.code} at {symptom.where})"


def _of_errors(errors: Sequence[Symptom], raw_outputs: Sequence[RawOutput]) -> LayerVerdict:
    lead = errors[0]
    if lead.code in _BEFORE_ANY_REQUEST:
        return "unknown", f"{_BEFORE_ANY_REQUEST[lead.code]} {_cited(lead)}, so there is no traffic to blame."
    if lead.layer not in _WORDS:
        return "unknown", f"There is a fault {_cited(lead)}, but its layer is not known; {_settler(lead)}."
    firsts: dict[str, Symptom] = {}
    for symptom in errors:
        if symptom.layer in _WORDS and (symptom is lead or symptom.code != "history-invalid-json"):
            firsts.setdefault(symptom.layer, symptom)
    named = ", and with ".join(f"{_WORDS[layer]} {_cited(symptom)}" for layer, symptom in firsts.items())
    then = ""
    if lead.code == "history-invalid-json":
        then = "; who first broke the call is open, and that turn's response would settle it"
    elif lead.told and lead.code in _UNPAIRED and not (lead.capture and lead.capture.request):
        then = "; the request as the client sent it would rule out a proxy or a server that changed it"
    elif lead.layer == "provider" and lead.code in _MODEL_OR_PARSER and not lead.settled:
        has_raw = any(raw.capture is lead.capture for raw in raw_outputs)
        step = "replaying the recovered raw output" if has_raw else "a capture with logprobs"
        then = f"; {step} would show whether the parser did it or the model wrote it so"
    return cast(Layer, lead.layer), f"The fault lies with {named}{then}."


def _settler(symptom: Symptom) -> str:
    capture = symptom.capture
    if symptom.code == "request-rejected":
        if capture and capture.request:
            return "`workbench probe --request` or the server's own log would settle it"
        return "the request that was refused would settle it"
    if symptom.code in _UNPAIRED:
        return "the request as the server received it would settle it"
    if symptom.code in ("finish-reason-unknown", "output-truncated"):
        return "an answer that runs to its end would settle it"
    if not capture or not capture.protocol:
        return f"{_CAPTURE_IT}, with its request, would settle it"
    if symptom.code == "error-unexplained":
        return "the response is sound, so the client's next request or the exchange that failed would settle it"
    return "the model's raw output, by logprobs or raw mode, would settle it"


def _without_errors(captures: Sequence[Capture], symptoms: Sequence[Symptom], skipped: Sequence[str]) -> LayerVerdict:
    codes = {symptom.code for symptom in symptoms}
    if codes & {"paste-shortened", "paste-unreadable"} and "answer-empty" not in codes:
        words = (
            "The paste is incomplete, so no layer can be blamed; the whole capture, saved to a file, would settle it."
        )
        return "unknown", words
    if "capture-stopped" in codes:
        return "unknown", "An answer was not captured to its end, so it could not be checked."
    suspects = [each for each in symptoms if each.severity == "warning" and each.layer != "capture"]
    suspects += [each for each in symptoms if each.layer == "unknown"]
    if suspects and suspects[0].layer not in _WORDS:
        return "unknown", f"No error shows, but something may be wrong {_cited(suspects[0])}; {_settler(suspects[0])}."
    if suspects:
        start = f"No error shows, but suspect {_WORDS[suspects[0].layer]} ({suspects[0].code})"
        return cast(Layer, suspects[0].layer), f"{start}; {_next_step(captures)}."
    if not any(capture.protocol or capture.request for capture in captures):
        return "unknown", f"Nothing here could be checked; {_CAPTURE_IT} would settle it."
    if skipped:
        return "unknown", "What was read is sound, but not everything was read."
    return "none", f"No fault shows; {_next_step(captures)}."


def _next_step(captures: Sequence[Capture]) -> str:
    if not any(capture.protocol for capture in captures):
        return f"{_CAPTURE_IT} would settle it"
    if all(capture.functions is None for capture in captures):
        return "the request would let the calls be checked against their tools"
    if not any(capture.next_request for capture in captures):
        return "the client's next request would show whether it assembles and replays the calls rightly"
    return "if the application fails only at times, `workbench probe --request` measures how often"


def what_was_read(captures: Sequence[Capture]) -> str:
    requests = {capture.request for capture in captures} | {capture.next_request for capture in captures}
    counts = {
        "request": len(requests - {None}),
        "response": sum(1 for capture in captures if capture.protocol),
        "further choice": sum(len(capture.other_choices) for capture in captures),
        "error or log text": sum(
            1 for capture in captures if not capture.protocol and (capture.chunks or capture.remarks)
        ),
    }
    parts = [counted(count, name) for name, count in counts.items() if count]
    return ", ".join(parts) or "no whole request or response"
