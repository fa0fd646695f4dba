"""The notebook's calls for making, loading and showing runs. Each command of that name is one of these."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from workbench.corpus import fixture_files, pasted
from workbench.corpus.downloads import hub_folder
from workbench.corpus.fixture import Fixture
from workbench.corpus.fixture_files import Source
from workbench.corpus.strategies import strategies_named
from workbench.corpus.validate import Validation, validate_fixtures
from workbench.errors import InputError, WorkbenchError
from workbench.files import check_writable, notify
from workbench.judge.case import Case
from workbench.runs.live import LiveEngine
from workbench.runs.loading import load_all
from workbench.runs.run import Run
from workbench.runs.store import save_run
from workbench.views.runs import Runs, as_runs

if TYPE_CHECKING:
    from workbench.diagnosis.blame import Recovered
    from workbench.diagnosis.doctor import Diagnosis

EngineChoice = str | type | LiveEngine
Names = str | Iterable[str]
Sources = Source | Iterable[Source]


def several(given: object) -> list[Any]:
    """Wherever a call takes several of a thing, one will do."""
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str | type) else [given]


def load_fixtures(fixtures: Sources = (), family: Names = (), id: Names = ()) -> list[Fixture]:
    """Fixtures from paths or `public`; by default, our corpus."""
    return fixture_files.load_fixtures(several(fixtures), several(family), several(id))


def load_runs(*paths: Sources, fixtures: Sources = (), hub: Source | None = None) -> Runs:
    """The runs in results files or folders; by default, the recorded ones. `fixtures` is for other tools' results."""
    return Runs(load_all([path for given in paths for path in several(given)], several(fixtures), hub_folder(hub)))


def validate(*paths: Source) -> Validation:
    return validate_fixtures(paths)


@contextmanager
def started(engine: EngineChoice, **settings: Any) -> Iterator[LiveEngine]:
    """The caller's warm engine, which stays so, or a new one for the while."""
    if isinstance(engine, LiveEngine):
        yield engine
    else:
        with LiveEngine(engine, **settings) as live:
            yield live


def run(
    engine: EngineChoice | Iterable[EngineChoice],
    fixtures: Sources = (),
    *,
    family: Names = (),
    id: Names = (),
    strategy: Names = (),
    out: Source | None = "runs",
    label: str | None = None,
    keep: Iterable[Path] = (),
    jobs: int | None = None,
    **settings: Any,
) -> Runs:
    """Replay fixtures, and save each run in `out` (never over a file in `keep`) unless that is None."""
    runs = []
    with ExitStack() as stack:
        lives = [(choice, stack.enter_context(started(choice, **settings))) for choice in several(engine)]
        strategies, selected = strategies_named(several(strategy)), load_fixtures(fixtures, family, id)
        if out is not None:
            check_writable(Path(out))
        for choice, live in lives:
            notify(f"Replaying {len(selected)} fixtures on {live.name}")
            done = live.run(selected, strategies, jobs, label)
            runs.append(done if out is None else save_run(done, Path(out), keep))
            if choice is not live:
                live.close()
    return Runs(runs)


def explain(
    fixture_id: str, engine: EngineChoice, fixtures: Sources = (), *, strategy: Names = (), **settings: Any
) -> Case:
    """Replay one fixture now. The case has the findings, and shows as a stepper."""
    with started(engine, **settings) as live:
        [fixture] = load_fixtures(fixtures, id=fixture_id)
        return live.replay(fixture, strategies=several(strategy))


def save_fixture(case: Case, name: str, folder: Source = "my-fixtures") -> Fixture:
    """Keep a replayed case as the fixture `<family>/<name>` in `folder`."""
    if case.fixture is None:
        raise InputError(f"The fixture of {case!r} is not at hand. Load its run with `fixtures=`.")
    return pasted.save_fixture(case.fixture, case.tokenization, name, Path(folder))


def replay_capture(
    diagnosis: "Diagnosis",
    engine: EngineChoice | Iterable[EngineChoice] = ("ollama", "vllm"),
    model: str | None = None,
    **settings: Any,
) -> "Recovered":
    """Replay the raw output that `doctor` recovered, to tell the model's fault from the provider's parser's."""
    from workbench.diagnosis.blame import replay_recovered

    with ExitStack() as stack:
        return replay_recovered(
            diagnosis, [stack.enter_context(started(each, **settings)) for each in several(engine)], model
        )


def report(
    results: Runs | Run | Sources = (),
    engine: EngineChoice | Iterable[EngineChoice] = (),
    *,
    out: Source = "reports",
    fixtures: Sources = (),
    family: Names = (),
    id: Names = (),
    hub: Source | None = None,
    **options: Any,
) -> Path:
    """Write a report for each run, and the matrix, whose path is returned. With no results it replays Ollama."""
    from workbench.views.report import write_reports

    check_writable(Path(out))
    paths = [] if isinstance(results, Runs | Run) else several(results)
    given = list(
        as_runs(results)
        if isinstance(results, Runs | Run)
        else load_runs(paths, fixtures=fixtures, hub=hub)
        if paths
        else ()
    )
    engines, notes = several(engine), []
    narrowed = any(map(several, (fixtures, family, id)))
    if given and not engines and (several(family) or several(id)):
        raise InputError(
            "--family and --id choose what to replay, and no --engine is given. Add one, or leave them out."
        )
    recorded = [] if given or narrowed else list(load_runs())
    try:
        live = (
            run(engines or "ollama", fixtures, family=family, id=id, hub=hub, **options)
            if engines or not given
            else Runs(())
        )
    except WorkbenchError as error:
        if engines or not recorded or isinstance(error, InputError):
            raise
        live = Runs(())
        notes.append(f"Ollama could not be replayed, so these pages show only the recorded runs. {error}")
        notify(notes[-1])
    recorded = [twin for twin in recorded if twin.name not in {done.name for done in live}]
    if recorded and live:
        notes.append(f"Replayed just now: {', '.join(done.name for done in live)}. The others are the recorded runs.")
    return write_reports(Runs([*live, *given, *recorded]), Path(out), several(fixtures), hub_folder(hub), notes)
