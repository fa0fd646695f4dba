"""The commands that make and show runs."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

import workbench as wb
from workbench.cli import options
from workbench.cli.options import say, with_settings
from workbench.errors import WorkbenchError
from workbench.text import counted

if TYPE_CHECKING:
    from workbench.engines.base import EngineOptions
    from workbench.runs.run import Run
    from workbench.views.comparison import Comparison
    from workbench.views.runs import Runs

app = typer.Typer()


@app.command()
@with_settings
def report(
    settings: "EngineOptions",
    results: Annotated[list[Path] | None, Argument(help="Results files or folders, ours or another tool's.")] = None,
    engine: options.Engines = [],
    out: Annotated[Path, Option(help="The folder for the pages.")] = Path("reports"),
    fixtures: options.Fixtures = [],
    family: options.Families = [],
    id: options.Ids = [],
    model: options.Models = [],
    tools: options.Tools = None,
    outputs: options.Outputs = None,
    conversations: options.Conversations = None,
    strategy: options.Strategies = [],
    jobs: options.Jobs = None,
) -> None:
    """Write a report for each run, and an index by model. By default, replay Ollama and add the recorded runs."""
    index = wb.report(
        results or (),
        engine,
        out=out,
        fixtures=fixtures,
        family=family,
        id=id,
        model=tuple(model),
        tools=tools,
        outputs=outputs,
        conversations=conversations,
        strategy=strategy,
        jobs=jobs,
        **settings,
    )
    say(f"Open {index}")


@app.command()
@with_settings
def run(
    settings: "EngineOptions",
    engine: options.Engines,
    fixtures: options.Fixtures = [],
    family: options.Families = [],
    id: options.Ids = [],
    model: options.Models = [],
    tools: options.Tools = None,
    outputs: options.Outputs = None,
    conversations: options.Conversations = None,
    strategy: options.Strategies = [],
    out: Annotated[Path, Option(help="The folder for results.")] = Path("runs"),
    label: Annotated[str | None, Option(help="Names a variant, such as a patched build.")] = None,
    baseline: Annotated[Path | None, Option(help="Results to compare with. A regression exits 1.")] = None,
    junit: Annotated[Path | None, Option(help="Also write the results to this file as JUnit XML, for CI.")] = None,
    jobs: options.Jobs = None,
) -> None:
    """Replay fixtures through an engine, and save the results and traces."""
    from workbench.runs.junit import check_junit_path

    if junit:
        check_junit_path(junit)
    earlier = wb.load_runs(baseline, fixtures=fixtures, hub=settings["hub"]) if baseline else None
    keep = [run.path for run in earlier.members if run.path] if earlier else []
    runs = wb.run(
        engine,
        fixtures,
        family=family,
        id=id,
        model=tuple(model),
        tools=tools,
        outputs=outputs,
        conversations=conversations,
        strategy=strategy,
        out=out,
        label=label,
        keep=keep,
        jobs=jobs,
        **settings,
    )
    comparisons = {}
    for done in runs.members:
        _say_run(done)
        if earlier:
            comparisons[done.name] = _against_baseline(done, earlier)
    if junit:
        _write_junit(junit, runs, comparisons)
    if any(all(case.status == "error" for case in done.cases) for done in runs.members):
        raise WorkbenchError("No replay worked. The results file has each error.")
    _exit_by_changes(list(comparisons.values()))


def _say_run(run: "Run") -> None:
    from workbench.judge.causes import footnotes_among
    from workbench.runs.run import summary
    from workbench.views.next_turn import prefix_lines
    from workbench.views.shares import dataset_lines, log_lines

    say(f"{run.name}: {summary(run.cases)} -> {run.path}")
    for line in (*log_lines(run), *dataset_lines(run), *prefix_lines(run)):
        say(line)
    for note, count in footnotes_among(run.cases).most_common(8):
        say(f"  In {counted(count, 'fixture')}: {note}")
    errors = [case for case in run.cases if case.status == "error"]
    for case in errors[:5]:
        say(f"  error: {case.fixture_id}: {case.reason}")


def _against_baseline(run: "Run", earlier: "Runs") -> "Comparison":
    from workbench.runs.loading import baseline_for
    from workbench.views.runs import Runs

    baseline = baseline_for(run, earlier.members)
    say(f"The baseline is {baseline.path}")
    comparison = wb.compare(Runs([baseline]), Runs([run]))
    _say_changes(comparison)
    return comparison


def _say_changes(comparison: "Comparison") -> None:
    from workbench.runs.changes import ChangeKind

    say(repr(comparison))
    for change in comparison.found:
        before, after = change.before, change.after
        if change.change is ChangeKind.NEWLY_JUDGED and after.verdict in ("pass", "recovered"):
            continue  # the count says enough
        line = f"  {change.change}: {after.fixture_id}"
        if before.shown_status != after.shown_status:
            line += f" ({before.shown_status} -> {after.shown_status})"
        say(f"{line}: {change.what}")
    for case in comparison.new_failures:
        say(f"  new failure: {case.fixture_id}: {case.verdict}{', unconfirmed' if case.is_unconfirmed else ''}")


def _write_junit(path: Path, runs: "Runs", comparisons: dict[str, "Comparison"]) -> None:
    from workbench.files import write_atomically
    from workbench.runs.junit import check_junit_path, junit_suite, junit_xml

    suites = []
    for run in runs.members:
        comparison = comparisons.get(run.name)
        suites.append(junit_suite(run, comparison.before if comparison else None))
    check_junit_path(path)  # the run may just have been saved there
    write_atomically(path, junit_xml(suites))


def _exit_by_changes(comparisons: list["Comparison"]) -> None:
    from workbench.runs.changes import ChangeKind

    kinds: set[ChangeKind] = set()
    for comparison in comparisons:
        kinds.update(change.change for change in comparison.found)
    if ChangeKind.REGRESSED in kinds:
        raise typer.Exit(1)
    if ChangeKind.NO_LONGER_JUDGED in kinds:
        raise WorkbenchError("Some fixtures of the baseline could not be judged this time. The results file says why.")


@app.command()
def compare(
    before: Annotated[str, Argument(help="A results file, or a recorded run such as ollama@0.17.7.")],
    after: Annotated[str, Argument(help="A later run of the same fixtures.")],
    out: Annotated[Path, Option(help="The folder for the page.")] = Path("reports"),
    fixtures: options.Fixtures = [],
    hub: Annotated[Path | None, Option(help="A folder of tokenizers, for results that carry no tokens.")] = None,
) -> None:
    """List what regressed, what was fixed and what changed between two runs, and write it as a page."""
    from workbench.runs.run import summary
    from workbench.views.report import write_comparison

    comparison = wb.compare(before, after, fixtures=fixtures, hub=hub)
    for run in (comparison.before, comparison.after):
        say(f"{run.name}: {summary(run.cases)}")
        if run.partial:
            say(f"  {run.partial}")
    _say_changes(comparison)
    say(f"Open {write_comparison(comparison, out)}")


@app.command()
def validate(paths: Annotated[list[str] | None, Argument(help="Files, folders or `public`.")] = None) -> None:
    """Check fixtures against the spec."""
    validation = wb.validate(*paths or ())
    for problem in validation.problems:
        say(problem)
    say(f"{validation.checked} checked, {len(validation.problems)} problems")
    raise typer.Exit(bool(validation.problems))


engines = typer.Typer()
app.add_typer(engines, name="engines")


@engines.callback(invoke_without_command=True)
def list_or_manage(context: typer.Context) -> None:
    """List, install and remove engines."""
    if context.invoked_subcommand is None:
        list_engines()


@engines.command("list")
def list_engines() -> None:
    """The engines, with their tested and installed versions."""
    from workbench.engines.reference import REFERENCE

    for listing in wb.list_engines():
        tested, installed = ", ".join(listing.tested), ", ".join(listing.installed) or "none"
        if listing.name == REFERENCE:
            say(f"{listing.name:13} the workbench's own parser, which needs no install")
            continue
        say(f"{listing.name:13} tested: {tested:18} installed: {installed}")
        if listing.system:
            say(f"{'':13} on PATH: {listing.system}, which {listing.name}@system runs")


@engines.command()
def install(engine: Annotated[list[str], Argument(help=options.ENGINE_HELP)]) -> None:
    """Install now what a first run would."""
    for spec in engine:
        with wb.engine(spec) as live:
            say(f"{live.name} is ready")


@engines.command()
def remove(engine: Annotated[list[str], Argument(help="NAME@VERSION, or NAME for all its versions.")]) -> None:
    """Remove engines from the cache."""
    for spec in engine:
        say(f"Removed {', '.join(wb.remove_engine(spec))}")
