"""Loading several runs to look at side by side."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from workbench.corpus.fixture_files import Source, load_fixtures
from workbench.corpus.tokens import tokenize
from workbench.errors import InputError
from workbench.files import bundled
from workbench.runs.run import Run
from workbench.runs.store import load_run, results_files, with_fixtures


def load_all(paths: Iterable[str | Path] = (), fixtures: Sequence[Source] = (), hub: Path | None = None) -> list[Run]:
    """The runs in files or folders (default: the recorded ones). Runs without traces get fixtures from `fixtures`."""
    runs: list[Run] = []
    for path in map(Path, list(paths) or [bundled("data")]):
        if not (files := results_files(path)):
            raise InputError(f"{path} holds no results. Give a results file, or make one with `workbench run`.")
        runs += map(load_run, files)
    if any(case.fixture is None for run in runs for case in run.cases):
        corpus = load_fixtures(fixtures)
        runs = [_with_tokens(with_fixtures(run, corpus), hub) for run in runs]
    return told_apart(runs)


def _with_tokens(run: Run, hub: Path | None) -> Run:
    """Only where there is a fault to point at, as a tokenizer may be a download."""
    wanting = [case for case in run.cases if case.fixture and not case.tokenization and case.faults]
    in_order = sorted((case.fixture for case in wanting if case.fixture), key=lambda fixture: fixture.model.repo)
    tokens = {fixture.id: tokenize(fixture, hub) for fixture in in_order}
    cases = (replace(case, tokenization=tokens.get(case.fixture_id, case.tokenization)) for case in run.cases)
    return replace(run, cases=tuple(cases))


def told_apart(runs: Iterable[Run]) -> list[Run]:
    """A run whose name is taken gets a number, since its name is how cases, frames and pages refer to it."""
    named: dict[str, Run] = {}
    for run in runs:
        unique, number = run, 1
        while unique.name in named:
            number += 1
            unique = renamed(run, f"{run.name}.{number}")
        named[unique.name] = unique
    return list(named.values())


def renamed(run: Run, name: str) -> Run:
    return replace(run, alias=name, cases=tuple(replace(case, engine=name) for case in run.cases))
