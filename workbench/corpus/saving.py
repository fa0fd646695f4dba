"""Adding a fixture to a folder, with the files that go beside it."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from filelock import FileLock

from workbench.corpus.family import family_file
from workbench.corpus.fixture import Fixture
from workbench.corpus.fixture_files import entries_beside, fixture_records, load_fixtures, sidecar
from workbench.corpus.masking import masked_fixture, masked_model, masked_tokens
from workbench.corpus.record import record_problems, request_to_json, to_record
from workbench.corpus.tokens import APPROXIMATE, Tokenization, pieces_file, stored_tokens_of
from workbench.corpus.validate import tool_problems
from workbench.errors import InputError
from workbench.files import notify, write_json, write_json_lines, writing
from workbench.formats.models import model_to_json
from workbench.trace import Json, Token


class NameTaken(InputError):
    """The folder already has a fixture of that name."""


@contextmanager
def locked(home: Path) -> Iterator[None]:
    """Around all reading and writing of a family's folder by one writer, as its files serve all its fixtures."""
    with writing(home):
        home.mkdir(parents=True, exist_ok=True)
        lock = FileLock(home.resolve() / ".lock", is_singleton=True)  # so that a holder may take it again
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def save_fixture(
    fixture: Fixture, tokens: Tokenization | None, name: str, folder: Path, file: str = "saved"
) -> Fixture:
    """Add it to `folder/<family>/<file>.jsonl` as `<family>/<name>`, with all that goes beside it and no key."""
    if not re.fullmatch(r"[a-z0-9][a-z0-9._-]*", name):
        raise InputError(f"{name!r} cannot be a fixture's name. Use lower-case letters, digits and hyphens.")
    model, home = fixture.model, folder / fixture.family
    if not model.has_format:
        raise InputError(f"The format of {model.repo} is unknown, so its fixture cannot be saved. Name a known model.")
    clean = masked_fixture(fixture)
    if clean.raw != fixture.raw:
        notify("A key in the output is saved masked, and so without its tokens. Replay the fixture to check it.")
        tokens = tokens and masked_tokens(tokens, fixture.raw, clean.raw)
    fixture = replace(clean, id=f"{fixture.family}/{name}")
    if problems := [*record_problems(to_record(fixture)), *tool_problems(fixture)]:
        raise InputError(f"This would not be a valid fixture: {problems[0]}. Mend its tools.")
    real_tokens: Sequence[Token] = ()
    tokenizer = fixture.tokenizer or model.tokenizer
    if tokens and tokens.source != APPROXIMATE and tokenizer.revision:
        fixture, real_tokens = replace(fixture, tokenizer=tokenizer, token_ids=tokens.ids), tokens.tokens

    path = home / f"{file}.jsonl"
    with locked(home):
        others = load_fixtures([home]) if any(home.glob("*.jsonl")) else []
        if any(other.id == fixture.id for other in others):
            raise NameTaken(f"{home} already has a fixture {fixture.id}. Choose another name.")
        write_beside(home, [(fixture, real_tokens)], others)
        records = [record for _, record in fixture_records(path)] if path.exists() else []
        write_json_lines(path, [*records, to_record(fixture)])
    return replace(fixture, origin=str(folder), path=path, line=len(records) + 1)


def write_beside(home: Path, added: Sequence[tuple[Fixture, Sequence[Token]]], others: list[Fixture]) -> None:
    """Write what new fixtures of one model need beside them, and keep what the folder's `others` need."""
    first = added[0][0]
    model = masked_model(first.model)
    twin = next((other.model for other in others if other.model.repo == model.repo), None)
    if twin and twin.template and model.template and twin.template.sha256 != model.template.sha256:
        raise InputError(f"{home} has fixtures of {model.repo} with another template. Choose another folder.")
    used = [(fixture.tokenizer, tokens) for fixture, tokens in added if fixture.tokenizer and tokens]
    if used:
        write_json(home / "pieces.json", pieces_file([*stored_tokens_of(others), *used]))
    old = sidecar("family", home)
    listed = [entry["repo"] for entry in old["reference_models"]] if old else []
    if twin is None or model.repo not in listed:
        write_json(home / "family.json", family_file(model, first.tokenizer or model.tokenizer, old, others), indent=2)
    _add_beside("models", home, {model.repo: model_to_json(model)})
    _add_beside("strategies", home, {fixture.id: fixture.strategies for fixture, _ in added})
    _add_beside("requests", home, {fixture.id: request_to_json(fixture.request) for fixture, _ in added})


def _add_beside(name: str, home: Path, entries: Json) -> None:
    given = {key: entry for key, entry in entries.items() if entry}
    if given:
        write_json(home / f"{name}.json", {"format": 1, name: entries_beside(name, home) | given}, indent=2)
