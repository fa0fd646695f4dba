"""A run's summary: what the judge said of each case, kept beside the run so that counting needs no trace.

A summary names the very bytes of the run's files and of the code that judged them. If any of those differ, it is not
read, so it cannot go stale. It can always be deleted.
"""

import hashlib
import pickle
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import msgspec

from workbench.engines.build import Build
from workbench.errors import InputError
from workbench.files import read_bytes, write_atomically
from workbench.judge.case import Case
from workbench.judge.caveats import Caveat
from workbench.judge.compare import Status
from workbench.judge.fault import Cause
from workbench.judge.harm import Harm
from workbench.judge.recovery import Recovery
from workbench.judge.setup import Setup
from workbench.prompts.check import PromptCheck
from workbench.runs.run import Run, RunInfo
from workbench.runs.traces_file import encode

_PACKAGE = Path(__file__).parents[1]
_JUDGING_FOLDERS = ("credentials", "wire", "parser", "formats", "models", "corpus", "prompts", "judge", "runs")
JUDGING_FILES = sorted(
    [*_PACKAGE.glob("*.py"), *_PACKAGE.glob("engines/*.py")]
    + [
        path
        for folder in _JUDGING_FOLDERS
        for path in (_PACKAGE / folder).rglob("*.*")
        if path.suffix in (".py", ".toml", ".json")
    ]
)
# Read on import, so that it is of the code that runs even if the package is upgraded under a live kernel.
_CODE = hashlib.sha256(b"".join(path.read_bytes() for path in JUDGING_FILES)).digest()


class _CaseSummary(msgspec.Struct, array_like=True):
    """Attributes of a `Case`, under their own names."""

    fixture_id: str
    status: Status
    shown_status: str
    statuses: dict[str, Status]
    check_statuses: dict[str, Status]
    fails_uncounted: bool
    harm: Harm | None
    harms: dict[str, Harm | None]
    harm_note: str | None
    is_malformed: bool
    recovery: Recovery | None
    recoveries: dict[str, Recovery | None]
    cause: Cause | None
    message: str
    leaks_and_drops: list[str]
    reason: str | None
    refused_token: int | None
    refused: bool
    finest_strategy: str | None
    smallest_delta: int | None
    finish_reason: str | None
    was_replayed: bool
    has_traces: bool
    tags: tuple[str, ...]
    setup: Setup
    caveats: list[Caveat]
    assumptions: list[str]


class _Summary(msgspec.Struct):
    key: str
    engine: Build
    info: RunInfo
    tool: str
    identity: str
    prompts: tuple[PromptCheck, ...]
    cases: list[_CaseSummary]


def summary_path(results: Path) -> Path:
    return results.parent / ".summaries" / f"{results.name.removesuffix('.gz')}.gz"


def summary_key(*files: bytes) -> str:
    return hashlib.sha256(b"".join([_CODE, *(hashlib.sha256(data).digest() for data in files)])).hexdigest()


def write_summary(run: Run, results: Path, key: str) -> None:
    verdicts = [_CaseSummary(**_verdict_of(case)) for case in run.cases]
    summary = _Summary(key, run.engine, run.info, run.tool, run.identity, run.prompts, verdicts)
    write_atomically(summary_path(results), encode(summary))


def _verdict_of(case: Case) -> dict[str, Any]:
    return {name: getattr(case, name) for name in _CaseSummary.__struct_fields__}


def packed(case: Case) -> Case:
    """The same case in a twentieth of the memory. What is unpacked stays so: to go through many, read a `copy`."""
    kept = {
        name: getattr(case, name) for name in ("engine", "build", "synthetic", "fixture", "tokenization", "next_turn")
    }
    evidence = {name: getattr(case, name) for name in ("checks", "parses", "config", "skipped", "traces")}
    small = object.__new__(_SummarizedCase)
    vars(small).update(_verdict_of(case), load=partial(_unpacked, zlib.compress(pickle.dumps(evidence), 1)), **kept)
    return small


def _unpacked(data: bytes) -> SimpleNamespace:
    return SimpleNamespace(**pickle.loads(zlib.decompress(data)))  # which never comes from a file


def summarized_run(results: Path, key: str, load_case: Callable[[int], Case]) -> Run | None:
    """None unless there is a summary with this key. `load_case` gives the whole case at a place in the run."""
    with suppress(InputError, msgspec.DecodeError):
        summary = msgspec.json.decode(read_bytes(summary_path(results)), type=_Summary)
        if summary.key == key:
            return _run_of(summary, results, load_case)
    return None


def _run_of(summary: _Summary, results: Path, load_case: Callable[[int], Case]) -> Run:
    build, info = summary.engine, summary.info
    shared = {"engine": build.run_name, "build": build, "synthetic": info.synthetic_strategies}
    cases = []
    for place, verdict in enumerate(summary.cases):
        case = object.__new__(_SummarizedCase)
        vars(case).update(msgspec.structs.asdict(verdict), load=partial(load_case, place), **shared)
        cases.append(case)
    run = Run(build, info, tuple(cases), summary.tool, results, prompts=summary.prompts)
    run = replace(run, digest_matches=True, is_summarized=True)
    vars(run)["identity"] = summary.identity
    return run


class _Evidence:
    """A field that the summary lacks. Reading one loads them all."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, case: Case | None, owner: type) -> Any:
        if case is None:
            return self
        known = vars(case)
        known.update(vars(known["load"]()) | known)
        return known[self._name]


class _SummarizedCase(Case):
    # Its cached properties start out with the summary's answers.
    checks, parses, config, skipped, fixture, tokenization, traces = (_Evidence() for _ in range(7))
