"""The searches that start from one fixture. Each command of that name is one of these."""

from pathlib import Path
from typing import Unpack

from workbench.api.arguments import Names, Sources, several
from workbench.api.choices import EngineChoice, EngineChoices, all_started, started
from workbench.api.replaying import load_fixtures
from workbench.corpus.fixture import Fixture
from workbench.corpus.identify import ModelSource
from workbench.corpus.masking import masked_fixture, masked_tokens
from workbench.corpus.strategies import strategies_named
from workbench.corpus.tokens import tokenize
from workbench.engines.base import EngineOptions
from workbench.errors import InputError, WorkbenchError
from workbench.files import check_writable, notify, read_text, write_atomically
from workbench.judge.case import Case
from workbench.models.downloads import hub_folder
from workbench.runs.live import LiveEngine
from workbench.searches import bisect as bisecting
from workbench.searches import sweep as sweeping
from workbench.searches.evidence import gather
from workbench.searches.regression import check_engine, rerun
from workbench.searches.shrink import shrink_case, shrink_sample
from workbench.searches.variants import Sample
from workbench.views.searches import bug_report as reporting
from workbench.views.searches.bisection import BisectView
from workbench.views.searches.bug_report import BugReport
from workbench.views.searches.shrunk import ShrinkView
from workbench.views.sweep_view import SweepView

Subject = str | Fixture | Case  # a fixture's id, or a fixture or a case at hand


def _sample(subject: Subject, fixtures: Sources, model: ModelSource | None, hub: Path | None) -> Sample:
    if isinstance(subject, str):
        return _named(subject, fixtures, model, hub)
    if model is not None:
        raise InputError(f"{subject!r} has its own model. Give `model` with a scenario's name, such as one-call.")
    if isinstance(subject, Fixture):
        return Sample(subject, tokenize(subject, hub))
    if isinstance(subject, Case) and subject.fixture:
        return Sample(subject.fixture, subject.tokenization or tokenize(subject.fixture, hub))
    raise InputError(f"{subject!r} has no fixture. Give a fixture's id, or load its run with `fixtures=`.")


def _named(id: str, fixtures: Sources, model: ModelSource | None, hub: Path | None) -> Sample:
    """An id may also be that of a sweep's point, `ID.first-7` or `ID.mistake-NAME`, unless a saved fixture has it."""
    cut, mistake = sweeping.TRUNCATED_ID.fullmatch(id), sweeping.MISTAKE_ID.fullmatch(id)
    is_a_point = bool(cut or mistake) and (model or all(fixture.id != id for fixture in load_fixtures(fixtures)))
    if mistake and is_a_point:
        whole = _named(mistake["whole"], fixtures, model, hub)
        if sample := sweeping.with_mistakes(whole, hub).get(f"{whole.fixture.id}.mistake-{mistake['name']}"):
            return sample
        raise InputError(f"That mistake cannot be made in {whole.fixture.id}. Its sweep lists those that can.")
    if cut and is_a_point:
        whole, count = _named(cut["whole"], fixtures, model, hub), int(cut["count"])
        masked = masked_fixture(whole.fixture)
        tokens = masked_tokens(whole.tokenization, whole.fixture, masked.raw)
        prefix = sweeping.truncated(Sample(masked, tokens), count)
        if prefix is None or count > len(whole.tokenization.tokens):
            raise InputError(f"{whole.fixture.id} has no clear meaning after {count} tokens. Take another count.")
        return prefix
    [fixture] = load_fixtures(fixtures, id=id, model=model or (), hub=hub)
    return Sample(fixture, tokenize(fixture, hub))


def sweep(
    subject: Subject,
    engine: EngineChoices,
    fixtures: Sources = (),
    *,
    model: ModelSource | None = None,
    **options: Unpack[EngineOptions],
) -> SweepView:
    """Replay a fixture with a cut at every token, in deltas of 1 to 8 tokens, and truncated at every token.

    Args:
        subject: A fixture, its id, or a case.
        engine: Names, parser classes or warm engines.
        fixtures: Where the id is: files, folders or `public`. The default is our corpus.
        model: Render the scenario that `subject` names, such as `one-call`, for this model.
        options: How to set the engines up. Each gets those that it takes.
    """
    points = []
    with all_started(engine, options) as lives:
        for live in lives:
            sample = _sample(subject, fixtures, model, live.engine.settings.hub)
            points += sweeping.sweep(live.engine, sample)
    return SweepView(points)


def shrink(
    subject: Subject,
    engine: EngineChoice,
    fixtures: Sources = (),
    *,
    model: ModelSource | None = None,
    strategy: Names = (),
    seconds: float = 60,
    **options: Unpack[EngineOptions],
) -> ShrinkView:
    """Find the smallest output, tools and chunking with the same fault. Keys in it are masked.

    Args:
        subject: A fixture, its id, or a case. A sweep's truncation has the id `ID.first-N`.
        engine: A name, a parser class or a warm engine.
        fixtures: Where the id is: files, folders or `public`. The default is our corpus.
        model: Render the scenario that `subject` names, such as `one-call`, for this model.
        strategy: Keep the fault that these show. The default is the most harmful fault.
        seconds: After this long, the result is the smallest so far.
        options: How to set the engine up.
    """
    with started(engine, options) as live:
        sample = _sample(subject, fixtures, model, live.engine.settings.hub)
        if isinstance(subject, Case) and subject.tokenization and not several(strategy):
            return ShrinkView(shrink_case(live.engine, subject, None, seconds))
        return ShrinkView(shrink_sample(live.engine, sample, several(strategy), seconds))


def bug_report(
    subject: Subject,
    engine: EngineChoice,
    fixtures: Sources = (),
    *,
    model: ModelSource | None = None,
    strategy: Names = (),
    seconds: float = 60,
    test: str | Path | None = None,
    **options: Unpack[EngineOptions],
) -> BugReport:
    """Shrink a case, and write it up as Markdown. Nothing is posted.

    Args:
        subject: A fixture, its id, or a case. A sweep's truncation has the id `ID.first-N`.
        engine: A name, a parser class or a warm engine.
        fixtures: Where the id is: files, folders or `public`. The default is our corpus.
        model: Render the scenario that `subject` names, such as `one-call`, for this model.
        strategy: Keep the fault that these show. The default is the most harmful fault.
        seconds: After this long, the result is the smallest so far.
        test: Also save the report's test here, for vLLM, SGLang or Ollama. The file must not exist.
        options: How to set the engine up.
    """
    path = None if test is None else Path(test)
    with started(engine, options) as live:
        if path:
            _check_can_save_test(live, path)
        small = shrink(subject, live, fixtures, model=model, strategy=strategy, seconds=seconds)
        found = gather(live.engine, small.shrunk, needs_test=path is not None)
    if path and found.test:
        write_atomically(path, found.test.text)
        state = f"It fails on {small.case.engine}." if found.test.was_run else "It has not been run."
        notify(f"Saved {path}. {state} In a checkout, it belongs in {Path(found.test.path).parent}.")
    return reporting.bug_report(found)


def _check_can_save_test(live: LiveEngine, path: Path) -> None:
    if check_engine(live.engine).name == "ollama" and not path.name.endswith("_test.go"):
        raise InputError(f"Go would not run {path.name} as a test. Give --test a name that ends in _test.go.")
    if path.exists():
        raise InputError(f"{path} exists, and may hold your work. Remove it, or give --test another name.")
    check_writable(path.parent)


def retest(test: str | Path, engine: EngineChoice, **options: Unpack[EngineOptions]) -> dict[str, str | None]:
    """Run a bug report's Python test again, with no need of torch. Each mode gives what is wrong, or None if it passes.

    Args:
        test: The file. It is run as code, so read one that somebody else wrote first.
        engine: vLLM or SGLang, by name or warm.
        options: How to set the engine up, such as `source`, a checkout with a fix.
    """
    with started(engine, options) as live:
        return rerun(live.engine, read_text(Path(test)))


def bisect(
    subject: Subject,
    engine: str,
    versions: str,
    fixtures: Sources = (),
    *,
    model: ModelSource | None = None,
    strategy: Names = (),
    **options: Unpack[EngineOptions],
) -> BisectView:
    """Find the releases between which `compare` would see a change. They are installed as needed.

    Args:
        subject: A fixture, its id, or a case.
        engine: An engine's name, with no version.
        versions: `OLDEST..NEWEST` to halve, or `A,B,C` to try each.
        fixtures: Where the id is: files, folders or `public`. The default is our corpus.
        model: Render the scenario that `subject` names, such as `one-call`, for this model.
        strategy: How to cut the stream into deltas. The default is the usual set.
        options: How to set each release up.
    """
    if not isinstance(engine, str) or "@" in engine or any(options.get(own) for own in ("bin", "python", "source")):
        raise InputError("A bisection installs each release itself. Give only the engine's name, such as ollama.")
    fixture = _sample(subject, fixtures, model, hub_folder(options.get("hub"))).fixture
    strategies = strategies_named(several(strategy))

    def replay(version: str) -> Case:
        notify(f"Trying {engine} {version}")
        with LiveEngine(f"{engine}@{version}", **options) as live:
            return live.replay(fixture, strategies=strategies)

    with LiveEngine(engine, **options) as idle:
        releases = bisecting.versions_in(versions, idle.engine)
    found = bisecting.bisect(releases, replay, each=".." not in versions)
    if not found.cases:
        raise WorkbenchError(
            f"No release of {engine} in {versions} could replay it. The newest: {found.skipped[releases[-1]]}"
        )
    return BisectView(found)
