"""Finding, checking and selecting fixtures."""

import difflib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from workbench.corpus.fixture import Fixture, is_public
from workbench.corpus.json_schema import read_checked
from workbench.corpus.record import from_record, record_problems, request_from_json
from workbench.corpus.strategies import strategies_named
from workbench.errors import InputError
from workbench.files import bundled, notify, read_records
from workbench.formats.models import models
from workbench.models.downloads import unpacked_wheel
from workbench.trace import Json
from workbench.wire.request import Request

PUBLIC_VERSION = "0.1.1"
Source = str | Path


def fixture_files(source: Source) -> list[Path]:
    """The files of a path, of `public[@VERSION]`, or of our own corpus for an empty source."""
    if is_public(source):
        wheel = unpacked_wheel("canitoolcall", str(source).partition("@")[2] or PUBLIC_VERSION)
        path = wheel / "canitoolcall/_data/fixtures"
    else:
        path = Path(source) if source else bundled("fixtures")
    if not path.exists():
        raise InputError(f"There are no fixtures at {path}. Give a .jsonl file, a folder of them, or `public`.")
    if not path.is_dir():
        return [path]
    # Jupyter keeps copies of edited files in a hidden folder, and macOS adds hidden files to archives.
    files = [file for file in sorted(path.rglob("*.jsonl")) if not _is_hidden(file.relative_to(path))]
    if not files:
        raise InputError(f"{path} holds no .jsonl file. Give a fixture file by name, another folder, or `public`.")
    return files


def _is_hidden(path: Path) -> bool:
    return any(part.startswith(".") for part in path.parts)


def files_of(sources: Iterable[Source]) -> dict[Path, str]:
    """Each file once, with the source that it is of. The default is our corpus."""
    found = {}
    for source in list(sources) or [""]:
        for file in fixture_files(source):
            found[file.resolve()] = file, str(source)
    return dict(found.values())


def fixture_records(path: Path) -> Iterator[tuple[int, Any]]:
    for line, value in read_records(path):
        records = value if isinstance(value, list) else [value]
        for record in records:
            yield line, record


def load_fixtures(
    sources: Iterable[Source] = (), families: Iterable[str] = (), ids: Iterable[str] = ()
) -> list[Fixture]:
    """The fixtures of `sources` (default: our corpus), narrowed to `families` and `ids` where given."""
    families, ids = list(families), list(ids)
    found: dict[str, Fixture] = {}
    seen: dict[str, str] = {}
    for path, origin in files_of(sources).items():
        for line, record in fixture_records(path):
            # Checking costs more than reading, so a record that is plainly not wanted goes unchecked.
            id = record.get("id") if isinstance(record, dict) else None
            if isinstance(id, str):
                seen[id] = family = id.partition("/")[0]
                if (ids and id not in ids) or (families and family not in families):
                    continue
            if problems := record_problems(record):
                raise InputError(
                    f"{path}:{line}: {problems[0]}. Mend the record; `workbench validate` lists all faults."
                )
            if first := found.get(record["id"]):
                raise InputError(f"{path}:{line}: the id {first.id} is also at {first.path}:{first.line}. Rename one.")
            found[record["id"]] = replace(with_neighbours(record, path, line), origin=origin)
    for family in families:
        if family not in seen.values():
            raise InputError(f"No fixture is of family {family!r}. Use one of {', '.join(sorted(set(seen.values())))}.")
    for id in ids:
        if id not in seen:
            raise unknown_id(id, seen)
    if not found:
        raise InputError("No fixture is selected. Check that the files hold records, and that --id and --family agree.")
    return list(found.values())


def unknown_id(id: str, known: Iterable[str]) -> InputError:
    close = difflib.get_close_matches(id, known, n=1)
    guess = f"Did you mean {close[0]}? " if close else ""
    if id.endswith(("/pasted", ".txt")):
        guess = "`replay --save NAME` makes a fixture of your own output. "
    return InputError(f"No fixture has the id {id!r}. {guess}For another corpus, pass --fixtures PATH or `public`.")


def with_neighbours(record: Json, path: Path, line: int) -> Fixture:
    """Add what the files beside a record say. A record on its own gets our facts on its family."""
    family = sidecar("family", path.parent)
    if family and family["slug"] == record["family"]:
        markers, name = family["markers"], family["name"]
    elif model := next((model for model in models() if model.family == record["family"]), None):
        markers, name = model.markers, model.family_name
    else:
        raise InputError(f"{path}:{line}: the family {record['family']!r} is unknown. Put its family.json beside it.")
    saved_model = entries_beside("models", path.parent).get(record["models"][0])
    fixture = replace(from_record(record, markers, name, saved_model), path=path, line=line)
    if strategies := entries_beside("strategies", path.parent).get(fixture.id):
        fixture = replace(fixture, strategies=strategies_named(strategies))
    request = request_beside(fixture, path.parent)
    if request and (conflict := request_conflict(fixture, request)):
        if request.protocol not in ("chat", "ollama") or fixture.request.thinking not in (None, request.thinking):
            raise InputError(f"{path}:{line}: {conflict}. Make the same edit in both, or remove the entry there.")
        notify(f"{path}:{line}: {conflict}. The record's are used.")
        request = request.with_tools(fixture.tools)
    return replace(fixture, request=request) if request else fixture


def request_beside(fixture: Fixture, folder: Path) -> Request | None:
    """An entry that names a tag is only for a record with that tag, and not for a later one that takes its id."""
    entry = entries_beside("requests", folder).get(fixture.id)
    if entry is None or ("tag" in entry and entry["tag"] not in fixture.tags):
        return None
    return request_from_json(entry)


def request_conflict(fixture: Fixture, request: Request) -> str | None:
    """A record and its whole request both hold the tools and the thinking switch, and either may be edited."""
    if fixture.request.thinking not in (None, request.thinking):
        return "its `thinking` differs from that of its request in requests.json"
    if fixture.tools != request.tools:
        return "its tools differ from those of its request in requests.json"
    return None


def entries_beside(name: str, folder: Path) -> Json:
    """The extra strategies or the whole requests of a folder's fixtures by id, or their models by name."""
    file = sidecar(name, folder)
    return dict(file[name]) if file else {}


def sidecar(name: str, folder: Path) -> Json | None:
    """The family, pieces, strategies, requests or models file of a folder, if it has one."""
    path = folder / f"{name}.json"
    if not path.exists():
        return None
    status = path.stat()
    return _read_sidecar(name, path.absolute(), status.st_mtime_ns, status.st_size, status.st_ino)


@lru_cache(maxsize=64)
def _read_sidecar(name: str, path: Path, *version: int) -> Json:
    return read_checked(name, path)
