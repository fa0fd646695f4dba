"""The notebook's calls that search for faults. Each command of that name is one of these."""

from contextlib import ExitStack
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from workbench.api.arguments import EngineChoice, EngineChoices, Names, Sources, all_started, several, started
from workbench.api.replaying import load_fixtures, load_runs
from workbench.corpus.downloads import hub_folder
from workbench.corpus.fixture import Fixture
from workbench.corpus.fixture_files import Source
from workbench.corpus.strategies import strategies_named
from workbench.corpus.tokens import tokenize
from workbench.engines.base import EngineOptions
from workbench.errors import InputError, WorkbenchError
from workbench.files import bundled, check_writable, notify
from workbench.formats.models import model_named
from workbench.judge.case import Case
from workbench.runs.live import LiveEngine
from workbench.runs.replay import cores
from workbench.searches import bisect as bisecting
from workbench.searches import sweep as sweeping
from workbench.searches.variants import Sample, corpus_plan
from workbench.views.runs import Runs
from workbench.views.searches.bisection import BisectView
from workbench.views.searches.bug_report import BugReport
from workbench.views.searches.on_case import shrink_case, shrink_sample
from workbench.views.searches.shrunk import ShrinkView
from workbench.views.searches.strips import SweepView

if TYPE_CHECKING:  # these bring Hypothesis and NumPy, which the other searches need not wait for
    from workbench.views.searches.curves import CostView
    from workbench.views.searches.finds import HuntView

Subject = str | Fixture | Case  # a fixture's id, or a fixture or a case at hand


def _sample(subject: Subject, fixtures: Sources, options: EngineOptions) -> Sample:
    """An id may also be that of a sweep's truncation: `ID.first-7`."""
    hub = hub_folder(options.get("hub"))
    if isinstance(subject, Fixture):
        return Sample(subject, tokenize(subject, hub))
    if isinstance(subject, Case) and subject.fixture:
        return Sample(subject.fixture, subject.tokenization or tokenize(subject.fixture, hub))
    if not isinstance(subject, str):
        raise InputError(f"{subject!r} has no fixture. Give a fixture's id, or load its run with `fixtures=`.")
    cut = sweeping.TRUNCATED_ID.fullmatch(subject)
    if not cut or any(fixture.id == subject for fixture in load_fixtures(fixtures)):
        return _sample(load_fixtures(fixtures, id=subject)[0], fixtures, options)
    whole, count = _sample(cut["whole"], fixtures, options), int(cut["count"])
    prefix = sweeping.truncated(whole, count)
    if prefix is None or count > len(whole.tokenization.tokens):
        raise InputError(f"{whole.fixture.id} has no clear meaning after {count} tokens. Take a point of its sweep.")
    return prefix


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
    """Replay a fixture with a cut at every token, in deltas of 1 to 8 tokens, and truncated at every token.

    Args:
        subject: A fixture, its id, or a case.
        engine: Names, parser classes or warm engines.
        fixtures: Where the id is: files, folders or `public`. The default is our corpus.
        options: How to set the engines up. Each gets those that it takes.
    """
    sample, points = _sample(subject, fixtures, options), []
    with all_started(engine, options) as lives:
        for live in lives:
            points += sweeping.sweep(live.engine, sample)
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
    """Find the smallest output, tools and chunking with the same fault. Keys in it are masked.

    Args:
        subject: A fixture, its id, or a case. A sweep's truncation has the id `ID.first-N`.
        engine: A name, a parser class or a warm engine.
        fixtures: Where the id is: files, folders or `public`. The default is our corpus.
        strategy: Keep the fault that these show. The default is the most harmful fault.
        seconds: After this long, the result is the smallest so far.
        options: How to set the engine up.
    """
    sample = _sample(subject, fixtures, options)
    with started(engine, options) as live:
        if isinstance(subject, Case) and subject.tokenization and not several(strategy):
            return shrink_case(live.engine, subject, None, seconds)
        return shrink_sample(live.engine, sample, several(strategy), seconds)


def bug_report(
    subject: Subject,
    engine: EngineChoice,
    fixtures: Sources = (),
    *,
    strategy: Names = (),
    seconds: float = 60,
    **options: Unpack[EngineOptions],
) -> BugReport:
    """Shrink a case, and write it up as Markdown. Nothing is posted.

    Args:
        subject: A fixture, its id, or a case. A sweep's truncation has the id `ID.first-N`.
        engine: A name, a parser class or a warm engine.
        fixtures: Where the id is: files, folders or `public`. The default is our corpus.
        strategy: Keep the fault that these show. The default is the most harmful fault.
        seconds: After this long, the result is the smallest so far.
        options: How to set the engine up.
    """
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
    """Find where the status changed among an engine's releases, which are installed as needed.

    Args:
        subject: A fixture, its id, or a case.
        engine: An engine's name, with no version.
        versions: `OLDEST..NEWEST` to halve, or `A,B,C` to try each.
        fixtures: Where the id is: files, folders or `public`. The default is our corpus.
        strategy: How to cut the stream into deltas. The default is the usual set.
        options: How to set each release up.
    """
    if not isinstance(engine, str) or "@" in engine or any(options.get(own) for own in ("bin", "python", "source")):
        raise InputError("A bisection installs each release itself. Give only the engine's name, such as ollama.")
    fixture, strategies = _sample(subject, fixtures, options).fixture, strategies_named(several(strategy))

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
) -> "HuntView":
    """Search each engine for `seconds`, and save what fails in `out` unless that is None.

    A cause is new if neither the recorded runs nor the `known` ones show it on the same version.
    """
    from workbench.searches import hunt as hunting
    from workbench.views.searches.finds import HuntView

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
) -> "CostView":
    """Time a `write_file` call of five lengths, up to `longest` tokens, against the same text as content.

    Args:
        engine: Names, parser classes or warm engines.
        model: The models whose format the call is written in.
        longest: Tokens in the longest argument.
        options: How to set the engines up. Each gets those that it takes.
    """
    from workbench.searches import cost as costing
    from workbench.views.searches.curves import CostView

    repos, curves = _models((), model), []
    with all_started(engine, options) as lives:
        for live, repo in product(lives, repos):
            curves += costing.cost(live.engine, repo, longest)
    return CostView(curves)
