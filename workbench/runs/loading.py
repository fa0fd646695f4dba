"""Loading several runs to look at side by side."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from workbench.corpus.fixture_files import Source, load_fixtures
from workbench.corpus.tokens import tokenize
from workbench.engines.versions import version_order
from workbench.errors import InputError
from workbench.files import bundled
from workbench.runs.masking import masked_run
from workbench.runs.run import Run, numbered, renamed
from workbench.runs.store import load_run, results_files, with_fixtures


def load_all(paths: Iterable[str | Path] = (), fixtures: Sequence[Source] = (), hub: Path | None = None) -> list[Run]:
    """The runs in files or folders (default: the recorded ones). Runs without traces get fixtures from `fixtures`."""
    runs: list[Run] = []
    for path in map(Path, list(paths) or [bundled("data")]):
        files = results_files(path)
        if not files:
            raise InputError(f"{path} holds no results. Give a results file, or make one with `workbench run`.")
        runs += map(load_run, files)
    corpus = cache(lambda: load_fixtures(fixtures))

    def completed(run: Run) -> Run:
        if any(case.fixture is None for case in run.cases):
            run = _with_tokens(with_fixtures(run, corpus()), hub)
        return masked_run(run)

    return told_apart(run if run.is_summarized else completed(run) for run in runs)


def _with_tokens(run: Run, hub: Path | None) -> Run:
    """Only where there is a fault to point at, as a tokenizer may be a download."""
    wanting = [case for case in run.cases if case.fixture and not case.tokenization and case.failed_rows]
    fixtures = [case.fixture for case in wanting if case.fixture]
    in_order = sorted(fixtures, key=lambda fixture: fixture.model.repo)
    tokens = {fixture.id: tokenize(fixture, hub) for fixture in in_order}
    cases = (replace(case, tokenization=tokens.get(case.fixture_id, case.tokenization)) for case in run.cases)
    return replace(run, cases=tuple(cases))


def told_apart(runs: Iterable[Run]) -> list[Run]:
    """A run whose name is taken gets a number, since its name is how cases, frames and pages refer to it."""
    runs = list(runs)
    taken = {run.name for run in runs}
    named: dict[str, Run] = {}
    for run in runs:
        if run.name in named:
            run = renamed(run, next(name for name in numbered(run.engine.run_name) if name not in taken))
            taken.add(run.name)
        named[run.name] = run
    return list(named.values())


def by_precedence(runs: Iterable[Run]) -> list[Run]:
    """By engine. Of one engine's runs, the first is the one that its bare name means.

    That is the largest whole run of its newest version, of those that ran as it does by default.
    """

    def standing(run: Run) -> tuple[object, ...]:
        build = run.engine
        newness = version_order(build.version), build.partial is None, build.is_plain, len(run.cases)
        return not build.made_parser, build.api is None, *newness, run.alias is None, run.info.finished_at

    return sorted(sorted(runs, key=standing, reverse=True), key=lambda run: run.engine.name)


def baseline_for(run: Run, earlier: Sequence[Run]) -> Run:
    """The one to compare `run` with: of several, that of its engine and endpoint with most of its fixtures."""
    if len(earlier) == 1:
        return earlier[0]
    ids, api = {case.fixture_id for case in run.cases}, run.engine.api
    alike = [other for other in by_precedence(earlier) if other.engine.name == run.engine.name]
    if not alike:
        names = ", ".join(other.name for other in earlier)
        raise InputError(f"No baseline is of {run.engine.name}. Give the results file of one of {names}.")

    def fit(other: Run) -> tuple[bool, bool, int]:
        is_alike = other.engine.subject == run.engine.subject
        return is_alike, other.engine.api == api, sum(case.fixture_id in ids for case in other.cases)

    return max(alike, key=fit)
