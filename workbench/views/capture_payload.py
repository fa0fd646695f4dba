"""Captures as the stepper shows them: chunk by chunk, with what a client that joins fragments by index holds."""

from dataclasses import replace

from workbench.diagnosis.capture import Capture
from workbench.diagnosis.doctor import Diagnosis
from workbench.diagnosis.symptoms import Symptom
from workbench.text import shortened
from workbench.trace import Delta, Json
from workbench.views.payload import step_views

_CAPTURES, _CHUNKS, _CHUNK_TEXT = 20, 5000, 4000  # what a page can hold; the diagnosis itself has no such limits


def captures_payload(diagnosis: Diagnosis) -> Json:
    """Those with an error come first."""
    faulty = {found.capture for found in diagnosis.errors if _is_of_response(found)}
    captures = sorted((capture for capture in diagnosis.captures if capture.chunks), key=lambda c: c not in faulty)
    views = [
        _capture_view(capture, [found for found in diagnosis.findings if found.capture is capture], capture in faulty)
        for capture in captures[:_CAPTURES]
    ]
    return {"title": "Response", "views": views}


def _is_of_response(symptom: Symptom) -> bool:
    return symptom.step is not None or symptom.layer in ("provider", "model")


def _capture_view(capture: Capture, findings: list[Symptom], faulty: bool) -> Json:
    """Each chunk takes the place of one token of one byte."""
    trace = replace(capture.trace, steps=capture.trace.steps[:_CHUNKS])
    chips = [
        [_label(step.deltas), "markup" if not step.deltas else "content", [None], [1], chunk.text[:_CHUNK_TEXT]]
        for chunk, step in zip(capture.chunks, trace.steps, strict=False)
    ]
    shown = [_finding_view(found, len(chips)) for found in findings if _is_of_response(found)]
    shown.sort(key=lambda found: (found["soft"], found["step"]))
    steps = step_views(trace, list(range(1, len(chips) + 1)))
    return {
        "engine": capture.where(),
        "capture": True,
        "status": "fail" if faulty else "pass",
        "note": f"Only the first {_CHUNKS} chunks are shown." if len(capture.chunks) > _CHUNKS else None,
        "chips": chips,
        "traces": [{"strategy": "", "counts": True, "steps": steps, "findings": shown, "out": []}],
    }


def _label(deltas: tuple[Delta, ...]) -> str:
    parts: list[str | None] = []
    for delta in deltas:
        parts += [delta.reasoning, delta.content]
        parts += [f"{call.name or ''}{call.arguments or ''}" for call in delta.calls]
        parts += [delta.error, delta.finish_reason]
    return shortened(" ".join(filter(None, parts)) or "∅", 40)


def _finding_view(found: Symptom, chunks: int) -> Json:
    view: Json = {"kind": found.code, "message": found.seen, "soft": not found.is_error}
    view["token"] = None if found.step is None else found.step + 1
    if found.step is not None and found.step < chunks:
        return view | {"step": found.step, "start": found.step, "end": found.step + 1}
    return view | {"step": chunks - 1, "start": chunks - 1, "end": chunks - 1}
