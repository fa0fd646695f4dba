"""The commands that search for faults by replaying many times."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

import workbench as wb
from workbench.cli import options
from workbench.cli.options import say, say_json, with_settings

if TYPE_CHECKING:
    from workbench.engines.base import EngineOptions

app = typer.Typer()
Models = Annotated[list[str], Option("--model", help="A model, such as zai-org/GLM-4.7.")]
Budget = Annotated[float, Option(min=0, help="Stop shrinking after this long, with the smallest so far.")]


def _show(views: list[Any], as_json: bool) -> None:
    if as_json:
        say_json(views[0].to_json() if len(views) == 1 else [view.to_json() for view in views])
    else:
        for line in "\n\n".join(map(repr, views)).split("\n"):
            say(line)


@app.command()
@with_settings
def sweep(
    settings: "EngineOptions",
    id: options.FixtureId,
    engine: options.Engines,
    fixtures: options.Fixtures = [],
    as_json: options.AsJson = False,
) -> None:
    """Replay a fixture with a cut at every token, in deltas of every small size, and truncated at every token."""
    _show([wb.sweep(id, engine, fixtures, **settings)], as_json)


@app.command()
@with_settings
def shrink(
    settings: "EngineOptions",
    id: options.FixtureId,
    engine: options.Engines,
    fixtures: options.Fixtures = [],
    strategy: options.Strategies = [],
    seconds: Budget = 60,
    as_json: options.AsJson = False,
) -> None:
    """Find the smallest output, tools and chunking with the same fault."""
    _show([wb.shrink(id, spec, fixtures, strategy=strategy, seconds=seconds, **settings) for spec in engine], as_json)


@app.command()
@with_settings
def bug_report(
    settings: "EngineOptions",
    id: options.FixtureId,
    engine: options.Engines,
    fixtures: options.Fixtures = [],
    strategy: options.Strategies = [],
    seconds: Budget = 60,
) -> None:
    """Shrink a failing fixture, and print Markdown for the engine's tracker. Nothing is posted."""
    _show([wb.bug_report(id, spec, fixtures, strategy=strategy, seconds=seconds, **settings) for spec in engine], False)


@app.command()
@with_settings
def bisect(
    settings: "EngineOptions",
    id: options.FixtureId,
    engine: Annotated[str, Option(help="An engine's name, with no version.")],
    versions: Annotated[str, Option(help="OLDEST..NEWEST to halve, or A,B,C to try each.")],
    fixtures: options.Fixtures = [],
    strategy: options.Strategies = [],
    as_json: options.AsJson = False,
) -> None:
    """Install releases as needed, and find where a fixture's status changed."""
    _show([wb.bisect(id, engine, versions, fixtures, strategy=strategy, **settings)], as_json)


@app.command()
@with_settings
def hunt(
    settings: "EngineOptions",
    engine: options.Engines,
    family: options.Families = [],
    model: Models = [],
    seconds: Annotated[float, Option(min=0, help="For each engine. Its models share them.")] = 45,
    examples: Annotated[int | None, Option(min=1, help="Stop after this many for each model.")] = None,
    seed: Annotated[int, Option(help="The same seed gives the same examples.")] = 0,
    known: Annotated[list[Path], Option(help="Results whose causes are not new, besides the recorded runs.")] = [],
    out: Annotated[Path, Option(help="The folder for the failing fixtures.")] = Path("hunted"),
    jobs: options.Jobs = None,
    as_json: options.AsJson = False,
) -> None:
    """Generate tool calls, and keep those that the engine damages: shrunk, grouped by cause, and saved."""
    found = wb.hunt(
        engine,
        family,
        model=model,
        seconds=seconds,
        examples=examples,
        seed=seed,
        known=known,
        out=out,
        jobs=jobs,
        **settings,
    )
    _show([found], as_json)


@app.command()
@with_settings
def cost(
    settings: "EngineOptions",
    engine: options.Engines,
    model: Models = ["Qwen/Qwen3-0.6B"],
    longest: Annotated[int, Option(help="Tokens in the longest argument.")] = 5000,
    as_json: options.AsJson = False,
) -> None:
    """Fit time against an argument's length, and see how long its text is held back."""
    _show([wb.cost(engine, model, longest=longest, **settings)], as_json)
