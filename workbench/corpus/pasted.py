"""A fixture made of raw output that someone pasted."""

import codecs
import json
import re
from dataclasses import replace
from typing import Any

from workbench.corpus.fixture import ENDING_UNKNOWN, LONE_BYTES, PASTED, Finish, Fixture, GracefulFailure, Provenance
from workbench.corpus.json_schema import part_problems
from workbench.corpus.off_format import problem_in
from workbench.corpus.record import GUESSED, parse_from_json
from workbench.corpus.render import render
from workbench.errors import InputError
from workbench.files import notify
from workbench.formats.models import Model, Template
from workbench.formats.read import read, without_stop
from workbench.parser.escapes import SURROGATE
from workbench.parser.reading import Reading
from workbench.schema import implied_functions
from workbench.trace import Json, Parse
from workbench.wire.protocols import PATHS
from workbench.wire.request import Request, plain_request


def pasted_fixture(
    output: str | bytes,
    model: Model,
    request: Request,
    expected: Json | None = None,
    truncated: bool | None = None,
) -> Fixture:
    """The expected parse is the reader's unless given. Malformed output has none.

    With `truncated` unknown, output that ends inside a call is tagged so, and is replayed with both endings.
    """
    text, tags = decoded(output) if isinstance(output, bytes) else (output, [])
    raw = without_stop(text, model)
    if not raw:
        raise InputError("The raw output is empty. Give the text that the model wrote, markers included.")
    if SURROGATE.search(raw):
        raise InputError("The raw output holds half of a surrogate pair, which is not text. Mend it.")
    request = _replayable(request)
    if problems := part_problems("tools", request.tools):
        raise InputError(f"The tools cannot be used: {problems[0]}. Mend them.")
    prompt = model.generation_prompt(request.thinking)
    reading = read(raw, model, request.tools, prompt)
    for stop in model.closing_stops if not reading.is_sound and not truncated else ():
        # A server trims the stop token from the text that it shows, even where that is a call's last marker.
        closed = read(raw + stop, model, request.tools, prompt)
        if closed.is_sound:
            raw, reading = raw + stop, closed
    if truncated is None and expected is None and reading.unclosed and raw == text:
        tags.append(ENDING_UNKNOWN)
    if model.basis == "guess":
        tags.append(GUESSED)
    fixture = Fixture(
        id=f"{model.family}/pasted",
        model=model,
        request=request,
        raw=raw,
        right=reading.parse,
        provenance=Provenance("recorded", f"https://huggingface.co/{model.original.repo}", "pasted", "NOASSERTION"),
        tags=(PASTED, *tags),
        markers=tuple(model.markers),
        family_name=model.family_name,
        notes="Pasted output. The source_url gives only the format.",
        stated_prompt=prompt,
        other_models=(model.base.repo,) if model.base else (),
    )
    fixture = with_ending(fixture, bool(truncated), reading)
    if not truncated and (stop := text.rstrip("\r\n")[len(raw) :]):
        fixture = replace(fixture, finish=Finish("stop", stop))
    return fixture if expected is None else replace(fixture, right=_given_parse(expected))


def written_fixture(message: Json, request: Request, model: Model, template: Template | None) -> Fixture:
    """The user's message as the template writes it. What that then reads as is what an engine must return."""
    rendered = render(message, request.tools, model, template, len(request.calls))
    return pasted_fixture(rendered.raw, model, plain_request(request.tools, rendered.thinking), truncated=False)


def with_ending(fixture: Fixture, truncated: bool, reading: Reading | None = None) -> Fixture:
    """The same output as `max_tokens` or a stop token would end it, with the tags and the right answer that follow."""
    reading = reading or fixture.read()
    tags = tuple(tag for tag in fixture.tags if tag not in ("truncated", "malformed"))
    fixture = replace(fixture, tags=(*tags, "truncated") if truncated else tags, finish=None)
    if problem := problem_in(fixture, reading):
        right = GracefulFailure.of_any_kind(f"{'Ambiguous' if reading.ambiguous else 'Off format'}: {problem.words}.")
        return replace(fixture, tags=(*fixture.tags, "malformed"), right=right)
    # Without an expected parse, the spec takes any marker in the reasoning for a leak, even one that the model quoted.
    quotes_a_marker = any(marker in (reading.parse.reasoning_content or "") for marker in fixture.model.markers)
    if reading.unfinished and not reading.parse.tool_calls and not quotes_a_marker:
        return replace(fixture, right=GracefulFailure.of_any_kind("The output ends inside its only call."))
    return replace(fixture, right=reading.parse)


def implied_tools(raw: str, model: Model, thinking: bool | None) -> list[Json]:
    """For an output that comes without its tools. An engine that is offered none returns no calls."""
    calls = read(raw, model, [], model.generation_prompt(thinking)).parse.tool_calls
    # Only the types matter, and Python refuses an integer of thousands of digits.
    functions = implied_functions((call.name, json.loads(call.arguments or "{}", parse_int=len)) for call in calls)
    return [{"type": "function", "function": function} for function in functions]


def decoded(output: bytes) -> tuple[str, list[str]]:
    """A model with byte tokens can write what is not UTF-8. The tag keeps those bytes."""
    if b"\0" in output and output.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise InputError("The raw output was saved as UTF-16, which no model writes. Save it as UTF-8.")
    text = output.decode("utf-8-sig", "surrogateescape")
    if not SURROGATE.search(text):
        return text, []
    odd = re.compile(r"[\udc80-\udcff\ufffd]")
    lone = "-".join(char.encode(errors="surrogateescape").hex() for char in odd.findall(text))
    return odd.sub("\ufffd", text), [LONE_BYTES + lone]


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


def _given_parse(expected: Any) -> Parse:
    """It may leave out what is empty."""
    if isinstance(expected, dict):
        expected = {"content": None, "reasoning_content": None, "tool_calls": []} | expected
    if problems := part_problems("expected", expected):
        raise InputError(f"The expected parse cannot be used: {problems[0]}. Mend it.")
    return parse_from_json(expected)
