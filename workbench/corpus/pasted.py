"""A fixture made of raw output that someone pasted, and saving any fixture to a folder."""

import json
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from workbench.corpus.family import SPEC_VERSION, family_file
from workbench.corpus.fixture import Fixture
from workbench.corpus.fixture_files import fixture_records, load_fixtures, record_problems, sidecar
from workbench.corpus.tokens import APPROXIMATE, Tokenization, pieces_file, stored_tokens
from workbench.corpus.validate import tool_problems
from workbench.errors import InputError
from workbench.files import write_json, write_json_lines
from workbench.formats.models import model_named
from workbench.formats.read import read
from workbench.formats.reading import Reading
from workbench.trace import Json

ANY_GRACEFUL_END = ["no_tool_calls", "content_passthrough", "exception"]


def pasted_fixture(
    raw: str,
    model: str,
    tools: list[Json],
    expected: Json | None = None,
    thinking: bool | None = None,
    truncated: bool | None = None,
    off_format_ok: bool = False,
) -> Fixture:
    """The expected parse is the reader's unless given. Output that ends inside a call counts as `truncated`.

    Off-format output has no parse to guess: it is refused, or with `off_format_ok` must fail gracefully.
    """
    known = model_named(model)
    # A stop token that came along with the paste is how the output ended, not a part of it.
    raw = next((raw.rstrip("\r\n").removesuffix(s) for s in known.stops if raw.rstrip("\r\n").endswith(s)), raw)
    if not raw:
        raise InputError("The raw output is empty. Give the text that the model wrote, markers included.")
    prompt = known.generation_prompt(thinking)
    reading = read(raw, known, tools if isinstance(tools, list) else [], prompt)
    truncated = reading.unfinished and expected is None if truncated is None else truncated
    source = {"source_url": f"https://huggingface.co/{known.repo}", "revision": "pasted", "license": "NOASSERTION"}
    record: Json = {
        "id": f"{known.family}/pasted",
        "family": known.family,
        "models": [known.repo],
        "spec_version": SPEC_VERSION,
        "provenance": {"kind": "recorded", **source},
        "tools": tools,
        "generation_prompt": prompt,
        "thinking": thinking,
        "raw_output": raw,
        **(_outcome(raw, reading, off_format_ok) if expected is None else {"expected": _message(expected)}),
        "tags": ["x-pasted", *["truncated"] * truncated, *["malformed"] * bool(reading.problem)],
        "notes": "Pasted output. The source_url gives only the format.",
    }
    if problems := record_problems(record):
        raise InputError(f"The tools or the expected parse cannot be used: {problems[0]}. Mend that part.")
    return Fixture(record, tuple(known.markers), known.family_name, "path")


def request_facts(request: Json) -> Json:
    """What a Chat Completions or Ollama request says of the `model`, the `tools` and `thinking`."""
    options = options if isinstance(options := request.get("chat_template_kwargs"), dict) else {}
    flags = [
        options.get("enable_thinking"),
        options.get("thinking"),
        request.get("enable_thinking"),
        request.get("think"),
    ]
    if isinstance(switch := request.get("thinking"), dict):
        flags.append(switch.get("type") != "disabled")
    if effort := request.get("reasoning_effort"):
        flags.append(effort != "none")
    thinking = next((bool(flag) for flag in flags if flag is not None), None)
    return {"model": request["model"], "tools": request.get("tools") or [], "thinking": thinking}


def _outcome(raw: str, reading: Reading, off_format_ok: bool) -> Json:
    if reading.problem and off_format_ok:
        return {"expected_error": {"reason": f"Off format: {reading.problem[1]}.", "accept": ANY_GRACEFUL_END}}
    if reading.problem:
        at, problem = reading.problem
        place = f"line {raw.count(chr(10), 0, at) + 1}, column {at - raw.rfind(chr(10), 0, at)}"
        hint = " (it has CRLF line ends: are they the model's?)" if "\r\n" in raw else ""
        raise InputError(f"The raw output is off format at {place}: {problem}{hint}. Give the expected parse yourself.")
    parse = reading.parse
    if reading.unfinished and not parse.tool_calls:
        return {"expected_error": {"reason": "The output ends inside its only call.", "accept": ANY_GRACEFUL_END}}
    calls = [{"name": call.name, "arguments": json.loads(call.arguments or "{}")} for call in parse.tool_calls]
    return {"expected": {"content": parse.content, "reasoning_content": parse.reasoning_content, "tool_calls": calls}}


def _message(expected: Any) -> Any:
    """A parse may leave out what is empty."""
    empty: Json = {"content": None, "reasoning_content": None, "tool_calls": []}
    return empty | expected if isinstance(expected, dict) else expected


def save_fixture(
    fixture: Fixture, tokens: Tokenization | None, name: str, folder: Path, file: str = "saved"
) -> Fixture:
    """Add it to `folder/<family>/<file>.jsonl` as `<family>/<name>`, with its tokens and its extra chunkings."""
    if not re.fullmatch(r"[a-z0-9][a-z0-9._-]*", name):
        raise InputError(f"{name!r} cannot be a fixture's name. Use lower-case letters, digits and hyphens.")
    if (model := fixture.model) is None:
        raise InputError(
            f"The format of {fixture.repo} is unknown, so its fixture cannot be saved. Name a known model."
        )
    if problem := next(tool_problems(fixture.record), None):
        raise InputError(f"This would not be a valid fixture: {problem}. Mend its tools.")
    home = folder / fixture.family
    path = home / f"{file}.jsonl"
    record: Json = fixture.record | {"id": f"{fixture.family}/{name}"}
    others = load_fixtures([home]) if any(home.glob("*.jsonl")) else []
    if any(other.id == record["id"] for other in others):
        raise InputError(f"{home} already has a fixture {record['id']}. Choose another name.")
    reference: Json = {"repo": model.repo, "revision": model.revision} | (
        {"mirror": model.mirror} if model.mirror else {}
    )
    used = [(other.record["tokenizer"], kept) for other in others if (kept := stored_tokens(other.record, home))]
    if tokens and tokens.source != APPROXIMATE:
        pin = dict(record.get("tokenizer") or model.mirror or reference)
        record |= {"tokenizer": pin, "output_token_ids": [token.id for token in tokens.tokens]}
        write_json(home / "pieces.json", pieces_file([*used, (pin, tokens.tokens)]))
    family = sidecar("family", home)
    if not (family and any(entry["repo"] == model.repo for entry in family["reference_models"])):
        write_json(home / "family.json", family_file(model, reference, family, [other.record for other in others]), 2)
    if fixture.strategies:
        extras = (sidecar("strategies", home) or {}).get("strategies", {}) | {record["id"]: fixture.strategies}
        write_json(home / "strategies.json", {"format": 1, "strategies": extras}, 2)
    records = [*(kept for _, kept in fixture_records(path)), record] if path.exists() else [record]
    write_json_lines(path, records)
    return replace(fixture, record=record, origin=str(folder), path=path, line=len(records))
