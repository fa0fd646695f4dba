"""Adding a fixture to a folder, with the files that go beside it."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from filelock import FileLock

from workbench.corpus.family import family_file
from workbench.corpus.fixture import Fixture
from workbench.corpus.fixture_files import fixture_records, load_fixtures, sidecar
from workbench.corpus.masking import masked_fixture, masked_model, masked_tokens
from workbench.corpus.record import record_problems, request_to_json, to_record
from workbench.corpus.tokens import APPROXIMATE, Tokenization, pieces_file, stored_tokens_of, token_to_json
from workbench.corpus.validate import tool_problems
from workbench.errors import InputError
from workbench.files import notify, read_text, write_json, write_json_lines, writing
from workbench.formats.models import model_to_json
from workbench.trace import Json, Token

_HAS_REQUEST = "x-has-request"  # the tag that ties a record to its entry in requests.json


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
        notify("A key in the output is saved masked, and so with approximate tokens. Replay the fixture to check it.")
        tokens = tokens and masked_tokens(tokens, fixture, clean.raw)
    fixture = replace(clean, id=f"{fixture.family}/{name}")
    if problems := [*record_problems(to_record(fixture)), *tool_problems(fixture)]:
        raise InputError(f"This would not be a valid fixture: {problems[0]}. Mend its tools.")
    tokenizer = fixture.tokenizer or model.tokenizer
    if tokens and tokens.source != APPROXIMATE and tokenizer.revision:
        fixture = replace(fixture, tokenizer=tokenizer, token_ids=tokens.ids)
    elif tokens and fixture.strategies:
        fixture = replace(fixture, token_ids=None)  # which no tokenizer has spelled, so the cuts do not count them
    tags = [tag for tag in fixture.tags if tag != _HAS_REQUEST]
    fixture = replace(fixture, tags=(*tags, _HAS_REQUEST) if fixture.request.beyond_tools else tuple(tags))

    path = home / f"{file}.jsonl"
    with locked(home):
        others = load_fixtures([home]) if any(read_text(path).strip() for path in home.glob("*.jsonl")) else []
        if any(other.id == fixture.id for other in others):
            raise NameTaken(f"{home} already has a fixture {fixture.id}. Choose another name.")
        write_beside(home, [(fixture, tokens.tokens if tokens else ())], others)
        records = [record for _, record in fixture_records(path)] if path.exists() else []
        write_json_lines(path, [*records, to_record(fixture)])
    return replace(fixture, origin=str(folder), path=path, line=len(records) + 1)


def write_beside(home: Path, added: Sequence[tuple[Fixture, Sequence[Token]]], others: list[Fixture]) -> None:
    """Write what new fixtures of one model need beside them, and keep what the folder's `others` need."""
    first = added[0][0]
    model = masked_model(first.model)
    namesake = next((other.model for other in others if other.model.repo == model.repo), None)
    if namesake and namesake.template and model.template and namesake.template.sha256 != model.template.sha256:
        raise InputError(f"{home} has fixtures of {model.repo} with another template. Choose another folder.")
    used = [(fixture.tokenizer, tokens) for fixture, tokens in added if fixture.tokenizer and fixture.token_ids]
    if used:
        write_json(home / "pieces.json", pieces_file([*stored_tokens_of(others), *used]))
    old = sidecar("family", home)
    listed = [entry["repo"] for entry in old["reference_models"]] if old else []
    if namesake is None or model.repo not in listed:
        write_json(home / "family.json", family_file(model, first.tokenizer or model.tokenizer, old, others), indent=2)
    if saved_model := model_to_json(model):
        _update_beside("models", home, {"models": {model.repo: saved_model}})
    for name, sections in entries_of(added).items():
        _update_beside(name, home, sections)


def entries_of(fixtures: Sequence[tuple[Fixture, Sequence[Token]]]) -> dict[str, dict[str, Json]]:
    """What goes into `strategies.json` and `requests.json`, by section and id. It is empty where a fixture has none."""
    strategies, counted, requests = {}, {}, {}
    for fixture, tokens in fixtures:
        strategies[fixture.id] = fixture.strategies
        has_own_cuts = fixture.strategies and fixture.token_ids is None
        counted[fixture.id] = list(map(token_to_json, tokens)) if has_own_cuts else None
        request = request_to_json(fixture.request)
        requests[fixture.id] = request | {"tag": _HAS_REQUEST} if request and _HAS_REQUEST in fixture.tags else request
    return {"strategies": {"strategies": strategies, "tokens": counted}, "requests": {"requests": requests}}


def _update_beside(name: str, home: Path, sections: dict[str, Json]) -> None:
    """An empty entry removes what a deleted fixture of the same id left."""
    old = sidecar(name, home) or {"format": 1, name: {}}
    new = dict(old)
    for section, entries in sections.items():
        kept = {key: entry for key, entry in (old.get(section, {}) | entries).items() if entry}
        if kept or section in old:
            new[section] = kept
    if new != old:
        write_json(home / f"{name}.json", new, indent=2)
