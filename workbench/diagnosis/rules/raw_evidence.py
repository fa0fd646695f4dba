"""What the raw output shows of a fault, where it is at hand and its format is known."""

from workbench.diagnosis.raw_output import RawOutput
from workbench.diagnosis.symptoms import Symptom
from workbench.formats.read import read
from workbench.judge.compare import compare
from workbench.trace import Parse


def with_raw_evidence(symptoms: list[Symptom], raw: RawOutput, sent: Parse) -> list[Symptom]:
    found = _evidence(raw, sent)
    if not found:
        return symptoms
    evidence, words = found
    # With no tools on offer, no server parses a call, however it is written.
    return [each if each.evidence == "no-tools" else each.given(evidence, f". {words}") for each in symptoms]


def _evidence(raw: RawOutput, sent: Parse) -> tuple[str, str] | None:
    model = raw.capture.known_model
    if not model or not (raw.exact or raw.origin == "error"):
        return None
    reading = read(raw.text, model, raw.tools, model.generation_prompt(raw.thinking))
    calls = reading.parse.tool_calls
    if calls and not reading.problem and not reading.unfinished:
        if compare(Parse(tool_calls=calls), Parse(tool_calls=sent.tool_calls), "written")[0] != "pass":
            return "raw-output-differs", "The raw output holds sound calls, which the server did not deliver as written"
        is_delivered = compare(reading.parse, sent, "written")[0] != "fail"
        return ("raw-output-agrees", "The raw output shows that the model wrote it so") if is_delivered else None
    if raw.exact and reading.problem and not reading.ambiguous:  # a server's quotation may be only a part
        return "raw-output-agrees", f"The raw output is off format: {reading.problem[1]}"
    if raw.exact and reading.unfinished and not raw.truncated:
        return "raw-output-agrees", "The raw output ends inside a call"
    return None
