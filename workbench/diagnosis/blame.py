"""Replaying the raw output that a capture gave away, to tell the model's fault from the parser's."""

import json
from collections.abc import Iterable
from dataclasses import dataclass

from workbench.corpus.pasted import pasted_fixture
from workbench.diagnosis.doctor import Diagnosis
from workbench.errors import InputError
from workbench.formats.models import model_named
from workbench.formats.read import read
from workbench.judge.case import Case
from workbench.judge.truth import Truth
from workbench.runs.live import LiveEngine
from workbench.trace import Json
from workbench.wire.request import plain_request

_TYPES = {
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    list: "array",
    dict: "object",
    type(None): "null",
}


@dataclass(frozen=True)
class Recovered:
    verdict: str
    cases: list[Case]  # one for each engine


def replay_recovered(diagnosis: Diagnosis, engines: Iterable[LiveEngine], model: str | None = None) -> Recovered:
    if not diagnosis.raw_outputs:
        raise InputError("No raw output shows in these captures. Capture the response again with `logprobs: true`.")
    raw = diagnosis.raw_outputs[0]
    if not (model := model or raw.model):
        raise InputError("The captures do not name the model. Give it as `model`.")
    tools = raw.tools or _tools_implied(raw.text, model, raw.thinking)
    fixture = pasted_fixture(
        raw.text,
        model_named(model),
        plain_request(tools, raw.thinking),
        None,
        raw.truncated or None,
    )
    cases = [engine.replay(fixture) for engine in engines]
    right = ", ".join(case.engine for case in cases if case.status in ("pass", "soft_pass"))
    wrong = ", ".join(case.engine for case in cases if case.status == "fail")
    reading = Truth(fixture).reading
    if reading.problem:
        verdict = f"The model's output is off format: {reading.problem[1]}. A parser can at best fail gracefully."
    elif reading.unfinished:
        verdict = "The model's output ends inside a call. A parser can at best fail gracefully."
    else:
        verdict = "The model's output is well formed, which points at the provider's parser."
        verdict += f" Parsed rightly by {right}." * bool(right) + f" Damaged by {wrong}." * bool(wrong)
    doubt = f" The output was pieced together from the {raw.origin}, so a part may be missing."
    guess = " With no request at hand, the tools were inferred from the calls."
    return Recovered(verdict + doubt * (not raw.exact) + guess * (tools != raw.tools and bool(tools)), cases)


def _tools_implied(text: str, name: str, thinking: bool | None) -> list[Json]:
    """An engine that is offered no tools returns no calls, which would look like its fault."""
    model = model_named(name)
    properties: dict[str, Json] = {}
    for call in read(text, model, [], model.generation_prompt(thinking)).parse.tool_calls:
        types = {key: {"type": _TYPES[type(value)]} for key, value in json.loads(call.arguments or "{}").items()}
        properties.setdefault(call.name, {}).update(types)
    return [
        {"type": "function", "function": {"name": tool, "parameters": {"type": "object", "properties": keys}}}
        for tool, keys in properties.items()
    ]
