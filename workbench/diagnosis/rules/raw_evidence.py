"""Tells the model from the provider's parser, where the raw output is at hand and its format is known."""

from dataclasses import replace

from workbench.diagnosis.raw_output import RawOutput
from workbench.diagnosis.symptoms import Symptom
from workbench.diagnosis.verdict import MODEL_OR_PARSER
from workbench.formats.read import read
from workbench.judge.compare import compare
from workbench.trace import Parse

_OPEN_CODES = MODEL_OR_PARSER | {"call-in-content", "output-swallowed", "answer-empty"}


def weighed_by_raw_output(symptoms: list[Symptom], raw: RawOutput, sent: Parse) -> list[Symptom]:
    evidence = _evidence(raw, sent)
    if not evidence:
        return symptoms
    layer, why = evidence
    return [
        replace(symptom, layer=layer, seen=f"{symptom.seen}. {why}", settled=True)
        if symptom.code in _OPEN_CODES and symptom.layer != "request"
        else symptom
        for symptom in symptoms
    ]


def _evidence(raw: RawOutput, sent: Parse) -> tuple[str, str] | None:
    model = raw.capture.known_model
    if not model or not (raw.exact or raw.origin == "error"):
        return None
    reading = read(raw.text, model, raw.tools, model.generation_prompt(raw.thinking))
    calls = reading.parse.tool_calls
    if calls and not reading.problem and not reading.unfinished:
        if compare(Parse(tool_calls=calls), Parse(tool_calls=sent.tool_calls), "written")[0] != "pass":
            return "provider", "The raw output holds sound calls, which the server did not deliver as written"
        is_delivered = compare(reading.parse, sent, "written")[0] != "fail"
        return ("model", "The raw output shows that the model wrote it so") if is_delivered else None
    if raw.exact and reading.problem and not reading.ambiguous:  # a server's quotation may be only a part
        return "model", f"The raw output is off format: {reading.problem[1]}"
    if raw.exact and reading.unfinished and not raw.truncated:
        return "model", "The raw output ends inside a call"
    return None
