"""A fixture made of raw output that someone pasted."""

from typing import Any

from workbench.corpus.fixture import Fixture, GracefulFailure, Provenance
from workbench.corpus.json_schema import part_problems
from workbench.corpus.record import GUESSED, parse_from_json
from workbench.errors import InputError
from workbench.files import notify
from workbench.formats.escapes import SURROGATE
from workbench.formats.models import Model
from workbench.formats.read import read, without_stop
from workbench.formats.reading import Reading
from workbench.trace import Json, Parse
from workbench.wire.protocols import PATHS
from workbench.wire.request import Request, plain_request


def pasted_fixture(
    raw: str,
    model: Model,
    request: Request,
    expected: Json | None = None,
    truncated: bool | None = None,
) -> Fixture:
    """The expected parse is the reader's unless given. Output that ends inside a call counts as `truncated`.

    Off-format output has no parse to guess: an engine must only fail gracefully on it.
    """
    raw = without_stop(raw, model)
    if not raw:
        raise InputError("The raw output is empty. Give the text that the model wrote, markers included.")
    if SURROGATE.search(raw):
        raise InputError("The raw output holds half of a surrogate pair, which is not text. Mend it.")
    request = _replayable(request)
    if problems := part_problems("fixture", "tools", request.tools):
        raise InputError(f"The tools cannot be used: {problems[0]}. Mend them.")
    prompt = model.generation_prompt(request.thinking)
    reading = read(raw, model, request.tools, prompt)
    for stop in model.closing_stops if (reading.unfinished or reading.problem) and not truncated else ():
        # A server trims the stop token from the text that it shows, even where that is a call's last marker.
        closed = read(raw + stop, model, request.tools, prompt)
        if not closed.unfinished and not closed.problem:
            raw, reading = raw + stop, closed
    if truncated is None:
        truncated = reading.unfinished and expected is None

    tags = ["x-pasted"]
    if truncated:
        tags.append("truncated")
    if reading.problem:
        tags.append("malformed")
    if model.basis == "guess":
        tags.append(GUESSED)
    return Fixture(
        id=f"{model.family}/pasted",
        model=model,
        request=request,
        raw=raw,
        right=right_answer(reading, model) if expected is None else _given_parse(expected),
        provenance=Provenance("recorded", f"https://huggingface.co/{model.original.repo}", "pasted", "NOASSERTION"),
        tags=tuple(tags),
        markers=tuple(model.markers),
        family_name=model.family_name,
        notes="Pasted output. The source_url gives only the format.",
        stated_prompt=prompt,
        other_models=(model.base.repo,) if model.base else (),
    )


def _replayable(request: Request) -> Request:
    if request.protocol not in PATHS:
        notify(f"No engine has the {request.protocol} API, so only the tools of this request are replayed.")
        return plain_request(request.tools, request.thinking)
    if not isinstance(request.tools, list):
        return request
    tools = [_without_nulls(tool) for tool in request.tools]
    return request if tools == request.tools else request.with_tools(tools)


def _without_nulls(tool: Any) -> Any:
    """Typed clients write a field that is not set as null, which the spec's fixtures have no place for."""
    if not isinstance(tool, dict) or not isinstance(tool.get("function"), dict):
        return tool
    function = {name: value for name, value in tool["function"].items() if value is not None}
    return tool | {"function": function}


def right_answer(reading: Reading, model: Model) -> Parse | GracefulFailure:
    if reading.problem:
        kind = "Ambiguous" if reading.ambiguous else "Off format"
        return GracefulFailure.of_any_kind(f"{kind}: {reading.problem[1]}.")
    # Without an expected parse, the spec takes any marker in the reasoning for a leak, even one that the model quoted.
    quotes_a_marker = any(marker in (reading.parse.reasoning_content or "") for marker in model.markers)
    if reading.unfinished and not reading.parse.tool_calls and not quotes_a_marker:
        return GracefulFailure.of_any_kind("The output ends inside its only call.")
    return reading.parse


def _given_parse(expected: Any) -> Parse:
    """It may leave out what is empty."""
    if isinstance(expected, dict):
        expected = {"content": None, "reasoning_content": None, "tool_calls": []} | expected
    if problems := part_problems("fixture", "expected", expected):
        raise InputError(f"The expected parse cannot be used: {problems[0]}. Mend it.")
    return parse_from_json(expected)
