"""The spec's record, which is how a fixture is saved. Only the code that reads and writes files sees one."""

import hashlib
import json
import re
from collections.abc import Iterable
from typing import Any

import msgspec

from workbench.corpus.fixture import Finish, Fixture, GracefulFailure, Provenance
from workbench.corpus.json_schema import schema_problems
from workbench.formats.models import Basis, Model, Pin, like, model_from_json, models, without_format
from workbench.trace import Call, Json, Parse
from workbench.wire.request import Request, plain_request, read_request

GUESSED = "x-format-guessed"  # a tag, so that a guess is still shown as one when its fixture is loaded again


class _Record(msgspec.Struct, kw_only=True):
    id: str
    family: str
    models: tuple[str, ...]
    spec_version: str
    provenance: Provenance
    tools: list[Json]
    generation_prompt: str | None = None
    thinking: bool | None = None
    raw_output: str
    finish: Finish | None = None
    expected: Json | None = None
    expected_error: GracefulFailure | None = None
    tags: tuple[str, ...]
    notes: str | None = None
    tokenizer: Pin | None = None
    output_token_ids: tuple[int, ...] | None = None


def record_problems(record: Any) -> list[str]:
    """What keeps a record from being replayed and judged."""
    if problems := schema_problems("fixture", record):
        return problems
    if ("expected" in record) == ("expected_error" in record):
        problems.append("it needs exactly one of `expected` and `expected_error`")
    if not record["id"].startswith(record["family"] + "/"):
        problems.append(f"its id must start with {record['family'] + '/'!r}")
    try:
        json.dumps(record, ensure_ascii=False).encode()
    except UnicodeEncodeError:
        problems.append("it holds half of a surrogate pair, which is not text")
    return problems


def from_record(record: Json, markers: Iterable[str], family_name: str, model: Json | None = None) -> Fixture:
    """The fixture in a record that has no problems. The markers and the name are its family's.

    `model` is the saved model, where one travels with the record.
    """
    saved, markers = msgspec.convert(record, _Record, strict=False), tuple(markers)
    found = model_from_json(model) if model else _model_of(saved)
    return Fixture(
        id=saved.id,
        model=found or without_format(saved.models[0], saved.family, family_name, markers),
        request=plain_request(saved.tools, saved.thinking),
        raw=saved.raw_output,
        right=saved.expected_error or parse_from_json(record["expected"]),
        provenance=saved.provenance,
        tags=saved.tags,
        markers=markers,
        family_name=family_name,
        notes=saved.notes,
        stated_prompt=saved.generation_prompt,
        finish=saved.finish,
        tokenizer=saved.tokenizer,
        token_ids=saved.output_token_ids,
        other_models=saved.models[1:],
        spec_version=saved.spec_version,
        unread={key: value for key, value in record.items() if key not in _Record.__struct_fields__},
    )


def _model_of(saved: _Record) -> Model | None:
    """We save a model that is not ours beside the known one whose format it writes."""
    name = saved.models[0]
    family = {model.repo.lower(): model for model in models() if model.family == saved.family}
    if name.lower() in family:
        return family[name.lower()]
    basis: Basis = "guess" if GUESSED in saved.tags else "stated"
    for other in saved.models[1:]:
        if other.lower() in family:
            return like(family[other.lower()], name, basis)
    # Another tool's record states only the family, so the name has to choose among its syntaxes.
    for model in family.values():
        if re.search(model.like, name, re.IGNORECASE):
            return like(model, name, basis)
    return None


def to_record(fixture: Fixture) -> Json:
    saved = _Record(
        id=fixture.id,
        family=fixture.family,
        models=(fixture.model.repo, *fixture.other_models),
        spec_version=fixture.spec_version,
        provenance=fixture.provenance,
        tools=fixture.tools,
        generation_prompt=fixture.stated_prompt,
        thinking=fixture.request.thinking,
        raw_output=fixture.raw,
        finish=fixture.finish,
        expected=message_of(fixture.expected) if fixture.expected else None,
        expected_error=fixture.expected_error,
        tags=fixture.tags,
        notes=fixture.notes,
        tokenizer=fixture.tokenizer,
        output_token_ids=fixture.token_ids,
    )
    # By way of text, which turns tuples into lists and shares nothing with the fixture.
    fields: Json = json.loads(json.dumps(msgspec.to_builtins(saved)))
    return {key: value for key, value in fields.items() if value is not None or key == "thinking"} | fixture.unread


def request_to_json(request: Request) -> Json | None:
    """What is saved beside a record where the request says more than the record can."""
    if not request.beyond_tools:
        return None
    return {"protocol": request.protocol, "body": request.body}


def request_from_json(saved: Json) -> Request:
    return read_request(saved["body"], protocol=saved["protocol"])


def parse_from_json(message: Json) -> Parse:
    calls = (Call(call["name"], json.dumps(call["arguments"], ensure_ascii=False)) for call in message["tool_calls"])
    return Parse(message["content"] or None, message["reasoning_content"] or None, tuple(calls))


def message_of(expected: Parse) -> Json:
    """The reverse of `parse_from_json`, for a parse whose arguments are JSON."""
    calls = [{"name": call.name, "arguments": json.loads(call.arguments or "{}")} for call in expected.tool_calls]
    return {"content": expected.content, "reasoning_content": expected.reasoning_content, "tool_calls": calls}


def digest(fixtures: Iterable[Fixture]) -> str:
    """The spec's `fixtures_digest`, for which a default counts the same whether written or left out."""
    total = hashlib.sha256()
    for fixture in sorted(fixtures, key=lambda fixture: fixture.id):
        record = {key: value for key, value in to_record(fixture).items() if value is not None}
        if "tokenizer" in record:
            record["tokenizer"] = {"mode": "hf"} | record["tokenizer"]
        total.update(json.dumps(record, sort_keys=True, ensure_ascii=False).encode() + b"\n")
    return total.hexdigest()
