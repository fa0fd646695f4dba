"""The commands that make and show runs."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

import workbench as wb
from workbench.cli import options
from workbench.cli.options import say, with_settings

if TYPE_CHECKING:
    from workbench.engines.base import EngineOptions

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
    strategy: options.Strategies = [],
    jobs: options.Jobs = None,
) -> None:
    """Write a report for each run, and the matrix. With no argument: replay Ollama, and add the recorded runs."""
    index = wb.report(
        results or (),
        engine,
        out=out,
        fixtures=fixtures,
        family=family,
        id=id,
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
    strategy: options.Strategies = [],
    out: Annotated[Path, Option(help="The folder for results.")] = Path("runs"),
    label: Annotated[str | None, Option(help="Names a variant, such as a patched build.")] = None,
    baseline: Annotated[Path | None, Option(help="Results to compare with. A regression exits 1.")] = None,
    jobs: options.Jobs = None,
) -> None:
    """Replay fixtures through an engine, and save the results and traces."""
    from workbench.errors import WorkbenchError
    from workbench.runs.run import summary

    earlier = wb.load_runs(baseline, fixtures=fixtures, hub=settings["hub"]) if baseline else None
    keep = [run.path for run in earlier.members if run.path] if earlier else []
    runs = wb.run(
        engine,
        fixtures,
        family=family,
        id=id,
        strategy=strategy,
        out=out,
        label=label,
        keep=keep,
        jobs=jobs,
        **settings,
    )
    found: set[str] = set()
    for done in runs.members:
        say(f"{done.name}: {summary(done.cases)} -> {done.path}")
        if approximate := sum(case.approximate and bool(case.checks) for case in done.cases):
            say(f"  {approximate} ran on approximate tokens; --hub DIR gives real ones")
        for case in [case for case in done.cases if case.status == "error"][:5]:
            say(f"  error: {case.fixture_id}: {case.reason}")
        if earlier:
            comparison = wb.compare(earlier[done.engine.name] if len(earlier) > 1 else earlier, runs[done.name])
            say(repr(comparison))
            for change in comparison.found:
                statuses = f"{change.before.shown_status} -> {change.after.shown_status}"
                say(f"  {change.change}: {change.after.fixture_id} ({statuses})")
            found |= {change.change for change in comparison.found}
    if any(all(case.status == "error" for case in done.cases) for done in runs.members):
        raise WorkbenchError("No replay worked. The results file has each error.")
    if "no longer judged" in found and "regressed" not in found:
        raise WorkbenchError("Some fixtures of the baseline could not be judged this time. The results file says why.")
    raise typer.Exit("regressed" in found)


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
    for listing in wb.list_engines():
        tested, installed = ", ".join(listing.tested), ", ".join(listing.installed) or "none"
        say(f"{listing.name:13} tested: {tested:18} installed: {installed}")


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
