"""The playground's boxes, and the way between them and a fixture."""

import json
from dataclasses import replace
from typing import Any

import msgspec

from workbench.corpus.fixture import Fixture, GracefulFailure
from workbench.corpus.pasted import pasted_fixture
from workbench.corpus.record import message_of
from workbench.errors import InputError
from workbench.formats.models import Model
from workbench.schema import BrokenSchema, check_tool_schema
from workbench.views.html import pretty
from workbench.wire.request import Request, plain_request, read_request

THINKING = {"default": None, "on": True, "off": False}


class Form(msgspec.Struct, frozen=True):
    raw: str
    model: str
    tools: str  # JSON: a list of tools, or a whole request
    thinking: str = "default"
    truncated: bool = False
    expected: str = ""  # JSON, or empty for what the format's reader reads


def form_of(fixture: Fixture) -> Form:
    request = fixture.request
    form = Form(
        raw=fixture.raw,
        model=fixture.model.repo,
        tools=pretty(request.body if request.beyond_tools else request.tools),
        thinking=next(word for word, flag in THINKING.items() if flag is fixture.thinking),
        truncated=fixture.truncated,
    )
    if _reader_agrees(form, fixture):
        return form  # so that the expected parse follows the edits
    stated = message_of(fixture.expected) if fixture.expected else msgspec.to_builtins(fixture.right)
    return msgspec.structs.replace(form, expected=pretty(stated))


def _reader_agrees(form: Form, fixture: Fixture) -> bool:
    try:
        read = fixture_of(form, fixture.model, fixture.request)
    except InputError:
        return False
    if read.expected and fixture.expected:
        return json.dumps(message_of(read.expected)) == json.dumps(message_of(fixture.expected))
    return read.expected is None and fixture.expected is None


def fixture_of(form: Form, model: Model, earlier: Request | None = None) -> Fixture:
    """`earlier` is the request that the box first held, whose protocol its body may not show."""
    request = request_of(form, earlier)
    for name, function in request.functions.items():
        try:
            check_tool_schema(function.get("parameters"))
        except BrokenSchema as error:
            raise InputError(
                f"The parameters of the tool {name!r} are not a JSON Schema: {error}. Mend them."
            ) from None
    expected = _json(form.expected, "The expected parse") if form.expected.strip() else None
    truncated = True if form.truncated else None
    if not (isinstance(expected, dict) and "accept" in expected):
        return pasted_fixture(form.raw, model, request, expected, truncated)
    try:
        failure = msgspec.convert(expected, GracefulFailure)
    except msgspec.ValidationError as error:
        raise InputError(f"The expected failure cannot be used: {error}. Mend it.") from None
    return replace(pasted_fixture(form.raw, model, request, truncated=truncated), right=failure)


def request_of(form: Form, earlier: Request | None = None) -> Request:
    given = _json(form.tools.strip() or "[]", "The tool list")
    thinking = THINKING[form.thinking]
    if not isinstance(given, dict):
        return plain_request(given, thinking)
    if not given.keys() & {"tools", "messages", "input"}:
        raise InputError("The tools box holds an object that is no request. Put a single tool inside [ and ].")
    is_earlier = earlier is not None and earlier.body == given
    request = read_request(given, protocol=earlier.protocol if earlier and is_earlier else None)
    if thinking is None or thinking == request.thinking:
        return request
    if request.thinking is not None:
        raise InputError("The request sets thinking the other way. Change it there, or set thinking to default.")
    return replace(request, body=plain_request([], thinking).body | given)


def _json(text: str, what: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{what} is not JSON: {error}. Mend it and replay.") from None
