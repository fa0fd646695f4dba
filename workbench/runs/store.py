"""Saving and loading runs, so that no crash and no later run can damage one."""

import gc
import hashlib
import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import count
from pathlib import Path

import msgspec
from filelock import FileLock

from workbench.corpus.fixture import Fixture
from workbench.corpus.json_schema import read_checked
from workbench.corpus.record import digest
from workbench.errors import InputError
from workbench.files import notify, read_bytes, read_json, read_records, write_atomically, writing
from workbench.runs.run import Run, run_from_json, run_to_json
from workbench.runs.traces_file import FORMAT, case_to_line, case_with_line
from workbench.trace import Json


def traces_path(results: Path) -> Path:
    return results.with_name(results.name.removesuffix(".gz").removesuffix(".json") + ".traces.jsonl.gz")


def _pending_path(results: Path) -> Path:
    return results.with_name(traces_path(results).name + ".new")


def save_run(run: Run, folder: Path, keep: Iterable[Path] = ()) -> Run:
    """Save under the run's name. Only an earlier run of just the same thing is replaced, and never one in `keep`."""
    kept = {path.resolve() for path in keep}
    with writing(folder), FileLock(folder / ".lock"):
        names = (f"{run.name}.json" if number == 1 else f"{run.name}.{number}.json" for number in count(1))
        path = next(path for name in names if (path := folder / name).resolve() not in kept and _is_free(path, run))
        return write_run(run, path)


def _is_free(path: Path, run: Run) -> bool:
    if not path.exists():
        return not path.with_name(path.name + ".gz").exists()  # which would share its traces file
    try:
        return _identity(read_json(path)) == _identity(run_to_json(run))
    except (InputError, KeyError, TypeError):
        return False


def _identity(document: Json) -> object:
    # Other tokens or templates make another run. So does an error, which must not replace a verdict.
    setups = [(case["parser_config"], case["status"] == "error") for case in document["cases"]]
    return document["engine"], document["run"]["fixtures_digest"], list(document["run"]["strategies"]), setups


def write_run(run: Run, path: Path) -> Run:
    """Two files cannot change as one, so the new traces wait under another name until the results are in place."""
    results = (json.dumps(run_to_json(run), ensure_ascii=False, indent=1) + "\n").encode(errors="backslashreplace")
    header = {
        "format": FORMAT,
        "results_sha256": hashlib.sha256(results).hexdigest(),
        "run": msgspec.to_builtins(run.info),
    }
    lines = [header, *map(case_to_line, run.cases)]
    write_atomically(_pending_path(path), "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines))
    write_atomically(path, results)
    with writing(path):
        _pending_path(path).replace(traces_path(path))
    return replace(run, path=path)


def results_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    return sorted(file for pattern in ("[!.]*.json", "[!.]*.json.gz") for file in path.glob(pattern))


@contextmanager
def _collector_paused() -> Iterator[None]:
    """A run is millions of objects and no garbage. Searching them for cycles would take most of the time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@_collector_paused()
def load_run(path: Path) -> Run:
    """Any tool's results file, with its traces if it has them."""
    if path.name.endswith(".traces.jsonl.gz"):
        raise InputError(f"{path} holds a run's traces. Give the .json file beside it.")
    sha256 = hashlib.sha256(read_bytes(path)).hexdigest()
    traces = [
        found for file in (_pending_path(path), traces_path(path)) if file.exists() and (found := _read_traces(file))
    ]
    if untouched := [lines for header, *lines in traces if header["results_sha256"] == sha256]:
        # Still the bytes that we wrote, so the schema check, which is most of the cost of loading, can go.
        return _with_traces(run_from_json(read_json(path), path), untouched[0])
    document = read_checked("results", path)
    run = run_from_json(document, path)
    # An editor or git may have changed only the file's layout.
    if same_run := [lines for header, *lines in traces if header["run"] == document["run"]]:
        return _with_traces(run, same_run[0])
    if traces:
        notify(f"{traces_path(path)} is from another run, so {path} is loaded without traces.")
    return run


def _read_traces(path: Path) -> list[Json]:
    lines = [line for _, line in read_records(path)]
    header = lines[0] if lines and isinstance(lines[0], dict) else {}
    if header.get("format") != FORMAT or not {"results_sha256", "run"} <= header.keys():
        raise InputError(f"{path}:1: not traces of format {FORMAT}. Upgrade the workbench, or move the file away.")
    return lines


def _with_traces(run: Run, lines: list[Json]) -> Run:
    try:
        by_id = {line["id"]: line for line in lines}
        cases = tuple(case_with_line(case, by_id[case.fixture_id]) for case in run.cases)
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{run.path}: its traces file is damaged ({error!r}). Move that file away or run again."
        ) from None
    fixtures = [case.fixture for case in cases if case.fixture]
    return replace(run, cases=cases, digest_matches=digest(fixtures) == run.info.fixtures_digest if fixtures else None)


def with_fixtures(run: Run, corpus: Sequence[Fixture]) -> Run:
    """Give cases that lack a fixture theirs. The digest may be of the run's own fixtures or of the whole corpus."""
    by_id = {fixture.id: fixture for fixture in corpus}
    if not any(case.fixture is None and case.fixture_id in by_id for case in run.cases):
        return run
    cases = tuple(replace(case, fixture=case.fixture or by_id.get(case.fixture_id)) for case in run.cases)
    digests = (digest(case.fixture for case in cases if case.fixture), digest(corpus))
    return replace(run, cases=cases, digest_matches=run.info.fixtures_digest in digests)
