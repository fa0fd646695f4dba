"""The notebook's calls that search for faults. Each command of that name is one of these."""

import time
from contextlib import ExitStack
from pathlib import Path
from typing import Unpack

from workbench.api.arguments import EngineChoice, EngineChoices, Names, Sources, several, started
from workbench.api.replaying import load_fixtures, load_runs
from workbench.corpus.fixture import Fixture
from workbench.corpus.fixture_files import Source
from workbench.corpus.strategies import strategies_named
from workbench.engines.base import EngineOptions
from workbench.errors import InputError, WorkbenchError
from workbench.files import bundled, check_writable, notify
from workbench.formats.models import model_named
from workbench.judge.case import Case
from workbench.runs.live import LiveEngine
from workbench.runs.replay import cores
from workbench.searches import bisect as bisecting
from workbench.searches import shrink as shrinking
from workbench.searches import sweep as sweeping
from workbench.searches.variants import corpus_plan
from workbench.views.runs import Runs
from workbench.views.searches.bug_report import BugReport
from workbench.views.searches.strips import SweepView
from workbench.views.searches.summaries import BisectView, CostView, HuntView, ShrinkView

Subject = str | Fixture | Case  # a fixture's id, or a fixture or a case at hand


def _fixture(subject: Subject, fixtures: Sources) -> Fixture:
    if isinstance(subject, str):
        return load_fixtures(fixtures, id=subject)[0]
    if not isinstance(fixture := getattr(subject, "fixture", subject), Fixture):
        raise InputError(f"{subject!r} has no fixture. Give a fixture's id, or load its run with `fixtures=`.")
    return fixture


def _models(family: Names, model: Names) -> list[str]:
    """Those of our corpus, the main one of each family first. Another name stands for one with its format."""
    known = {
        repo: model_named(repo) for repo in sorted(corpus_plan(), key=lambda it: not corpus_plan()[it].get("main"))
    }
    families = sorted({entry.family for entry in known.values()})
    if unknown := [name for name in several(family) if name not in families]:
        raise InputError(f"There is no family {unknown[0]!r}. Use one of {', '.join(families)}.")
    chosen = [repo for repo, entry in known.items() if entry.family in several(family)]
    for named in map(model_named, several(model)):
        alike = [
            repo for repo, entry in known.items() if (entry.family, entry.variant) == (named.family, named.variant)
        ]
        if not alike:
            raise InputError(
                f"Our corpus has no model that writes as {named.repo} does. Use one of {', '.join(known)}."
            )
        chosen.append(named.original.repo if named.original.repo in known else alike[0])
    return list(dict.fromkeys(chosen or known))


def sweep(
    subject: Subject, engine: EngineChoices, fixtures: Sources = (), **options: Unpack[EngineOptions]
) -> SweepView:
    """Replay a fixture with a cut at every token, in deltas of 1 to 8 tokens, and truncated at every token."""
    fixture, points = _fixture(subject, fixtures), []
    for choice in several(engine):
        with started(choice, options) as live:
            points += sweeping.sweep(live.engine, fixture)
    return SweepView(points)


def shrink(
    subject: Subject,
    engine: EngineChoice,
    fixtures: Sources = (),
    *,
    strategy: Names = (),
    seconds: float = 60,
    **options: Unpack[EngineOptions],
) -> ShrinkView:
    """The smallest output, tools and chunking with the same fault, or the smallest so far after `seconds`."""
    fixture = _fixture(subject, fixtures)
    shown = [name for name in subject.parses if name != "nonstream"] if isinstance(subject, Case) else []
    with started(engine, options) as live:
        case = live.replay(fixture, strategies=several(strategy) or shown)
        end = time.monotonic() + seconds
        return ShrinkView(shrinking.shrink(live.engine, case, lambda: end))


def bug_report(
    subject: Subject,
    engine: EngineChoice,
    fixtures: Sources = (),
    *,
    strategy: Names = (),
    seconds: float = 60,
    **options: Unpack[EngineOptions],
) -> BugReport:
    """Shrink a case, and write it up as Markdown. It takes the options of `shrink`. Nothing is posted."""
    return shrink(subject, engine, fixtures, strategy=strategy, seconds=seconds, **options).bug_report()


def bisect(
    subject: Subject,
    engine: str,
    versions: str,
    fixtures: Sources = (),
    *,
    strategy: Names = (),
    **options: Unpack[EngineOptions],
) -> BisectView:
    """Find where the status changed among the releases `A..B`. Of a list `A,B,C`, each is tried."""
    if not isinstance(engine, str) or "@" in engine or any(options.get(own) for own in ("bin", "python", "source")):
        raise InputError("A bisection installs each release itself. Give only the engine's name, such as ollama.")
    fixture, strategies = _fixture(subject, fixtures), strategies_named(several(strategy))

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


def hunt(
    engine: EngineChoices,
    family: Names = (),
    *,
    model: Names = (),
    seconds: float = 45,
    examples: int | None = None,
    seed: int = 0,
    known: Runs | Sources = (),
    out: Source | None = "hunted",
    jobs: int | None = None,
    **options: Unpack[EngineOptions],
) -> HuntView:
    """Search each engine for `seconds`, and save what fails in `out` unless that is None.

    A cause is new if neither the recorded runs nor the `known` ones show it on the same version.
    """
    from workbench.searches import hunt as hunting

    repos, hunts, folder = _models(family, model), [], None if out is None else Path(out)
    if folder:
        check_writable(folder)
    runs = []
    for given in several(known):
        runs += (given if isinstance(given, Runs) else load_runs(given, hub=options.get("hub"))).members
    for choice in several(engine):
        with ExitStack() as stack:
            # A warm engine is one process, and a class of the user's runs in this one.
            count = (jobs or cores()) if isinstance(choice, str) else 1
            lives = [stack.enter_context(started(choice, options)) for _ in range(count)]
            recorded = [
                run for file in bundled("data").glob(f"{lives[0].name}.json*") for run in load_runs(file).members
            ]
            engines = [live.engine for live in lives]
            hunts.append(hunting.hunt(engines, repos, [*recorded, *runs], seed, seconds, examples, folder))
    if not any(done.outcomes.keys() & {"pass", "soft_pass", "fail", "blocked"} for done in hunts):
        why = next((f"{repo}: {why}" for done in hunts for repo, why in done.skipped.items()), "the time ran out")
        raise WorkbenchError(f"No example was judged ({why}). Try another model, or more --seconds.")
    return HuntView(hunts)


def cost(
    engine: EngineChoices, model: Names = "Qwen/Qwen3-0.6B", *, longest: int = 5000, **options: Unpack[EngineOptions]
) -> CostView:
    """Time a `write_file` call of five lengths, up to `longest` tokens, against the same text as content."""
    from workbench.searches import cost as costing

    repos, curves = _models((), model), []
    for choice in several(engine):
        with started(choice, options) as live:
            curves += [curve for repo in repos for curve in costing.cost(live.engine, repo, longest)]
    return CostView(curves)
