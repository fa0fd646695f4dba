"""Adding a fixture to a folder, with the files that go beside it."""

import re
from dataclasses import replace
from pathlib import Path

from workbench.corpus.family import family_file
from workbench.corpus.fixture import Fixture
from workbench.corpus.fixture_files import entries_beside, fixture_records, load_fixtures, sidecar
from workbench.corpus.record import record_problems, request_to_json, to_record
from workbench.corpus.tokens import APPROXIMATE, Tokenization, pieces_file, stored_tokens_of
from workbench.corpus.validate import tool_problems
from workbench.errors import InputError
from workbench.files import write_json, write_json_lines


def save_fixture(
    fixture: Fixture, tokens: Tokenization | None, name: str, folder: Path, file: str = "saved"
) -> Fixture:
    """Add it to `folder/<family>/<file>.jsonl` as `<family>/<name>`, with its tokens, strategies and request."""
    if not re.fullmatch(r"[a-z0-9][a-z0-9._-]*", name):
        raise InputError(f"{name!r} cannot be a fixture's name. Use lower-case letters, digits and hyphens.")
    model, home = fixture.model, folder / fixture.family
    if not model.has_format:
        raise InputError(f"The format of {model.repo} is unknown, so its fixture cannot be saved. Name a known model.")
    fixture = replace(fixture, id=f"{fixture.family}/{name}")
    for problem in [*record_problems(to_record(fixture)), *tool_problems(fixture)]:
        raise InputError(f"This would not be a valid fixture: {problem}. Mend its tools.")
    others = load_fixtures([home]) if any(home.glob("*.jsonl")) else []
    if any(other.id == fixture.id for other in others):
        raise InputError(f"{home} already has a fixture {fixture.id}. Choose another name.")

    tokenizer = fixture.tokenizer or model.tokenizer
    if tokens and tokens.source != APPROXIMATE:
        fixture = replace(fixture, tokenizer=tokenizer, token_ids=tokens.ids)
        write_json(home / "pieces.json", pieces_file([*stored_tokens_of(others), (tokenizer, tokens.tokens)]))
    family = sidecar("family", home)
    if not family or model.repo not in [entry["repo"] for entry in family["reference_models"]]:
        write_json(home / "family.json", family_file(model, tokenizer, family, others), indent=2)
    _add_beside("strategies", home, fixture.id, fixture.strategies)
    _add_beside("requests", home, fixture.id, request_to_json(fixture.request))

    path = home / f"{file}.jsonl"
    records = [record for _, record in fixture_records(path)] if path.exists() else []
    write_json_lines(path, [*records, to_record(fixture)])
    return replace(fixture, origin=str(folder), path=path, line=len(records) + 1)


def _add_beside(name: str, home: Path, fixture_id: str, entry: object) -> None:
    if entry:
        entries = entries_beside(name, home) | {fixture_id: entry}
        write_json(home / f"{name}.json", {"format": 1, name: entries}, indent=2)
