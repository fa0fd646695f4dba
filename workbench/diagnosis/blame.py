"""Replaying the raw output that a capture gave away, to tell the model's fault from the parser's."""

from collections.abc import Iterable
from dataclasses import dataclass

from workbench.corpus.pasted import implied_tools, pasted_fixture
from workbench.diagnosis.doctor import Diagnosis
from workbench.diagnosis.raw_output import RawOutput
from workbench.diagnosis.symptoms import Symptom
from workbench.errors import InputError
from workbench.formats.models import Model, model_named
from workbench.judge.case import Case
from workbench.judge.source_map import SourceMap
from workbench.runs.live import LiveEngine
from workbench.wire.request import plain_request


@dataclass(frozen=True)
class Recovered:
    verdict: str
    cases: list[Case]  # one for each engine


def replay_recovered(diagnosis: Diagnosis, engines: Iterable[LiveEngine], model: Model | None = None) -> Recovered:
    if not diagnosis.raw_outputs:
        raise InputError("These captures hold no raw output. Capture the response again with `logprobs: true`.")
    raw, *others = diagnosis.raw_outputs
    model = model or raw.capture.known_model
    is_guess = not model and bool(raw.format_of)
    if not (model or raw.format_of or raw.model):
        raise InputError("The captures do not name the model. Give it as `model`.")
    model = model or model_named(str(raw.format_of or raw.model))
    tools = raw.tools or implied_tools(raw.text, model, raw.thinking)
    truncated = raw.truncated or (False if raw.capture.finish_reason == "stop" else None)  # `tool_calls` may hide a cut
    fixture = pasted_fixture(raw.text, model, plain_request(tools, raw.thinking), None, truncated)
    cases = [engine.replay(fixture) for engine in engines]
    symptoms = [symptom for symptom in diagnosis.errors if symptom.capture is raw.capture]
    verdict = _verdict(raw, SourceMap(fixture), cases, symptoms)
    if is_guess:
        verdict += f" The model is not known, so it was replayed as {model.repo}, whose markers it has."
    if not raw.exact:
        verdict += f" The output was pieced together from the {raw.origin}, so a part may be missing."
    if tools and not raw.tools:
        verdict += " The tools were inferred from the calls, as the captures offer none."
    if others:
        verdict += f" Not replayed: the raw output at {', '.join(other.capture.where() for other in others[:3])}"
        verdict += f" and {len(others) - 3} more." if len(others) > 3 else "."
    return Recovered(verdict, cases)


def _verdict(raw: RawOutput, source_map: SourceMap, cases: list[Case], symptoms: list[Symptom]) -> str:
    """`symptoms` are the errors of the capture that gave the output away."""
    reading, problem = source_map.reading, source_map.problem
    is_sound_call = bool(reading.parse.tool_calls) and not problem and not reading.unfinished
    layers = {symptom.layer for symptom in symptoms}
    # Other markers, such as those of the reasoning, leak from output that holds no call.
    is_about_a_call = any(symptom.evidence and not symptom.settled for symptom in symptoms) or not symptoms
    subject = "The model's output" if raw.exact or "model" in layers else "What is left of the model's output"
    if any(symptom.evidence == "no-tools" for symptom in symptoms):
        verdict = "The request allows no call, so no server would have parsed one, and the fault is the request's."
    elif raw.lacks_calls and not is_sound_call:
        return (
            "The server parsed a call and left this markup beside it. Without the call's own text, a marker that the "
            "model added cannot be told from one that the parser left. A capture with logprobs would settle it."
        )
    elif problem and source_map.is_ambiguous:
        return f"The format allows more than one reading of this output: {problem.words}."
    elif reading.unfinished and not reading.problem:
        verdict = f"{subject} ends inside a call."
    elif problem:
        verdict = f"{subject} is off format: {problem.words}."
    elif not is_sound_call and (is_about_a_call or raw.origin == "error"):
        return f"{subject} holds no call in its format, so no parser could have found one."
    elif "model" in layers:
        verdict = "The model's output is well formed and was delivered as written, so the fault is the model's."
    elif raw.exact and not symptoms:
        verdict = "The model's output is well formed, and the provider's answer shows no fault."
    else:
        verdict = "The model's output is well formed, which points at the provider's parser."
    if right := [case.engine for case in cases if case.status in ("pass", "soft_pass") and not _is_harmed(case)]:
        verdict += f" {'Parsed' if reading.is_sound else 'Handled'} rightly by {', '.join(right)}."
    if wrong := [case.engine for case in cases if _is_harmed(case)]:
        verdict += f" Damaged by {', '.join(wrong)}."
    return verdict


def _is_harmed(case: Case) -> bool:
    return case.harm not in (None, "harmless")
