"""Saving and loading runs, so that no crash and no later run can damage one."""

import gc
import gzip
import hashlib
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from copy import copy
from dataclasses import replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import msgspec
from filelock import FileLock

from workbench.corpus.fixture import Fixture
from workbench.corpus.json_schema import read_checked
from workbench.corpus.record import digest
from workbench.errors import InputError, WorkbenchError
from workbench.files import is_gzip, notify, read_bytes, read_stored, unpacked, write_atomically, write_stored, writing
from workbench.judge.case import Case
from workbench.runs.masking import masked_run
from workbench.runs.results_file import case_reader, results_bytes, run_from_json
from workbench.runs.run import Run, numbered, renamed
from workbench.runs.summary import summarized_run, summary_key, summary_path, write_summary
from workbench.runs.traces_file import (
    FORMAT,
    Header,
    SavedPrompts,
    case_to_line,
    case_with_line,
    damaged,
    encode,
    read_line,
)

_LARGEST_TO_REPLACE = 20 << 20  # bytes; to compare a larger run would take more memory than to make one


class _Traces(NamedTuple):
    path: Path
    header: Header
    lines: list[bytes]


def stem(results: Path) -> str:
    return results.name.removesuffix(".gz").removesuffix(".json")


def traces_path(results: Path) -> Path:
    return results.with_name(f"{stem(results)}.traces.jsonl.gz")


def _pending_path(results: Path) -> Path:
    return results.with_name(traces_path(results).name + ".new")


def save_run(run: Run, folder: Path, keep: Iterable[Path] = ()) -> Run:
    """Save under the run's name, or the next free one. Only its equal is replaced, and never a file in `keep`."""
    kept = {path.resolve() for path in keep}
    with writing(folder), FileLock(folder / ".lock"):
        paths = (folder / f"{name}.json" for name in numbered(run.engine.run_name))
        path = next(path for path in paths if path.resolve() not in kept and _is_free(path, run))
        return _named_by_file(write_run(run, path))


def _is_free(path: Path, run: Run) -> bool:
    if not path.exists():
        return not path.with_name(path.name + ".gz").exists()  # which would share its traces file
    if path.stat().st_size > _LARGEST_TO_REPLACE:
        return False
    try:
        earlier = load_run(path)
        return len(earlier.cases) == len(run.cases) and earlier.identity == run.identity
    except InputError:
        return False


def _named_by_file(run: Run) -> Run:
    """`ollama-0.24.0.2.json` holds the run `ollama-0.24.0.2`, whatever other runs are loaded with it."""
    name = stem(run.path) if run.path else ""
    is_numbered = re.fullmatch(rf"{re.escape(run.engine.run_name)}\.[0-9]+", name)
    return renamed(run, name) if is_numbered else run


def write_run(run: Run, path: Path) -> Run:
    """Two files cannot change as one, so the new traces wait under another name until the results are in place."""
    results = results_bytes(run)
    header = Header(FORMAT, hashlib.sha256(results).hexdigest(), run.info, SavedPrompts(checks=run.prompts))
    traces = io.BytesIO()
    with gzip.GzipFile(fileobj=traces, mode="wb", compresslevel=6, mtime=0) as file:
        file.writelines(line + b"\n" for line in chain([encode(header)], map(case_to_line, map(copy, run.cases))))
    write_stored(_pending_path(path), traces.getvalue())
    write_atomically(path, results)
    with writing(path):
        _pending_path(path).replace(traces_path(path))
    # A summary quotes outputs, and would outlive a deleted run. So none is made of the user's own fixtures.
    if all(case.fixture and case.fixture.is_published for case in run.cases):
        with suppress(WorkbenchError):  # the run is safe without it
            summarize(path)
    return replace(run, path=path)


def copy_run(run: Run, path: Path) -> Run:
    """Its files as they are, since writing them anew would drop what another tool put in them."""
    assert run.path
    for source, target in ((traces_path(run.path), traces_path(path)), (run.path, path)):
        if source.exists() and is_gzip(source):
            write_stored(target, read_stored(source))
        elif source.exists() or source is run.path:
            write_atomically(target, read_bytes(source))
    if run.is_summarized:
        write_summary(run, path, _Files(path).key)
    return replace(run, path=path)


def summarize(path: Path) -> None:
    """Only a run that needs no masking gets a summary."""
    key, run = _Files(path).key, masked_run(_load_whole(path))
    with suppress(msgspec.DecodeError):  # half of a surrogate pair, which only the whole loader reads
        case_reader(read_bytes(path))
        if run.is_as_saved and run.digest_matches:
            write_summary(run, path, key)


def results_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    return sorted([*path.glob("[!.]*.json"), *path.glob("[!.]*.json.gz")], key=stem)


@contextmanager
def collector_paused() -> Iterator[None]:
    """A run is millions of objects and no garbage. Searching them for cycles would take most of the time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@collector_paused()
def load_run(path: Path) -> Run:
    """Any tool's results file, with its traces if it has them."""
    if path.name.endswith(".traces.jsonl.gz"):
        raise InputError(f"{path} holds a run's traces. Give the .json file beside it.")
    run = None
    if summary_path(path).exists() and traces_path(path).exists():
        files = _Files(path)
        run = summarized_run(path, files.key, files.case)
    return _named_by_file(run or _load_whole(path))


class _Files:
    """A run's two files as they were when it was loaded. They are unpacked when a case is first asked for."""

    def __init__(self, path: Path) -> None:
        self._path, self._results, self._traces = path, read_stored(path), read_stored(traces_path(path))
        self.key = summary_key(self._results, self._traces)

    def __getstate__(self) -> object:
        return {name: value for name, value in vars(self).items() if name != "_unpacked"}

    @cached_property
    def _unpacked(self) -> tuple[Callable[[int], Case], list[bytes]]:
        lines = unpacked(self._traces, traces_path(self._path)).split(b"\n")[1:]
        return case_reader(unpacked(self._results, self._path)), lines

    def case(self, place: int) -> Case:
        try:
            read_case, lines = self._unpacked
            return case_with_line(read_case(place), read_line(lines[place]), traces_path(self._path))
        except (LookupError, TypeError, ValueError) as error:
            raise damaged(traces_path(self._path), error) from None


@collector_paused()
def _load_whole(path: Path) -> Run:
    data = read_bytes(path)
    found = [_read_traces(file) for file in (_pending_path(path), traces_path(path)) if file.exists()]
    for traces in found:
        if traces.header.results_sha256 == hashlib.sha256(data).hexdigest():
            # Still the bytes that we wrote, so the checks, which are most of the cost of loading, can go.
            run = _with_traces(run_from_json(json.loads(data), path), traces)
            return replace(run, digest_matches=True if _fixtures_of(run) else None)

    run = run_from_json(read_checked("results", path), path)
    for traces in found:
        if traces.header.run == run.info:  # an editor or git may have changed only the file's layout
            run = _with_traces(run, traces)
            fixtures = _fixtures_of(run)
            return replace(run, digest_matches=digest(fixtures) == run.info.fixtures_digest if fixtures else None)
    if found:
        notify(f"{traces_path(path)} is from another run, so {path} is loaded without traces.")
    return run


def _read_traces(path: Path) -> _Traces:
    first, *lines = read_bytes(path).split(b"\n")
    try:
        header = msgspec.json.decode(first, type=Header)
    except ValueError:
        header = None
    if header is None or header.format != FORMAT:
        raise InputError(f"{path}:1: not traces of format {FORMAT}. Upgrade the workbench, or move the file away.")
    return _Traces(path, header, [line for line in lines if line.strip()])


def _with_traces(run: Run, traces: _Traces) -> Run:
    try:
        by_id = {line.id: line for line in map(read_line, traces.lines)}
        cases = tuple(case_with_line(case, by_id[case.fixture_id], traces.path) for case in run.cases)
    except (KeyError, TypeError, ValueError) as error:
        raise damaged(traces.path, error) from None
    return replace(run, cases=cases, prompts=traces.header.prompts.checks)


def _fixtures_of(run: Run) -> list[Fixture]:
    return [case.fixture for case in run.cases if case.fixture]


def with_fixtures(run: Run, corpus: Sequence[Fixture]) -> Run:
    """Give cases that lack a fixture theirs. The digest may be of the run's own fixtures or of the whole corpus."""
    by_id = {fixture.id: fixture for fixture in corpus}
    if not any(case.fixture is None and case.fixture_id in by_id for case in run.cases):
        return run
    cases = tuple(replace(case, fixture=case.fixture or by_id.get(case.fixture_id)) for case in run.cases)
    run = replace(run, cases=cases)
    return replace(run, digest_matches=run.info.fixtures_digest in (digest(_fixtures_of(run)), digest(corpus)))
