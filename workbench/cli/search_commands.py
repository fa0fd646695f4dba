"""The commands that search for faults by replaying many times."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

import workbench as wb
from workbench.cli import options
from workbench.cli.options import say, say_json, with_settings
from workbench.errors import InputError

if TYPE_CHECKING:
    from workbench.engines.base import EngineOptions

app = typer.Typer()
_SOURCES = "a name, a Hub id, a folder, a .gguf, a .jinja template or ollama:NAME"
Models = Annotated[list[str], Option("--model", help=f"A model: {_SOURCES}.")]
Model = Annotated[str | None, Option("--model", help=f"Render the scenario ID, such as one-call, for {_SOURCES}.")]
Tools = Annotated[Path | None, Option("--tools", help="Your own tools: a request, a list, or MCP's tools/list.")]
Budget = Annotated[float, Option(min=0, help="Stop shrinking after this long, with the smallest so far.")]


def _show(views: list[Any], as_json: bool) -> None:
    if as_json:
        say_json(views[0].to_json() if len(views) == 1 else [view.to_json() for view in views])
    else:
        for line in "\n\n".join(map(repr, views)).split("\n"):
            text = line.lstrip("\t")
            print(line.removesuffix(text), end="")  # a Go test must keep the tabs that indent it
            say(text)


@app.command()
@with_settings
def fit(
    settings: "EngineOptions",
    model: Annotated[str | None, Argument(help=f"The model: {_SOURCES}.", metavar="SOURCE")] = None,
    engine: options.Engines = ["vllm", "sglang"],
    raw: Annotated[Path | None, Option(help="In place of a model: a file of raw output, or - for a pipe.")] = None,
    tools: Annotated[Path | None, Option(help="With --raw: the request, or its tools.")] = None,
    as_json: options.AsJson = False,
) -> None:
    """Find the parser flags to serve a model with, or the known formats that read raw output."""
    from workbench.files import read_text

    if model is not None and raw is None and tools is None:
        _show([wb.fit(model, engine, **settings)], as_json)
    elif model is None and raw is not None:
        _show([wb.fit_output(read_text(Path("/dev/stdin") if str(raw) == "-" else raw), tools)], as_json)
    else:
        raise InputError("Give either a model, or --raw FILE with an optional --tools FILE.")


@app.command()
@with_settings
def make_parser(
    settings: "EngineOptions",
    model: Annotated[str, Argument(help=f"The model: {_SOURCES}.", metavar="MODEL")],
    out: Annotated[Path, Option(help="A new folder for the package.")],
    engine: Annotated[list[str], Option(help="vllm or sglang, with @VERSION if you like.")] = ["vllm", "sglang"],
    as_json: options.AsJson = False,
) -> None:
    """Write a parser for the model that vLLM and SGLang load, and try it in them beside their own."""
    made = wb.make_parser(model, out, engine, **settings)
    _show([made], as_json)
    if made.harms_calls:
        raise typer.Exit(1)


@app.command()
@with_settings
def sweep(
    settings: "EngineOptions",
    engine: options.Engines,
    id: Annotated[str | None, Argument(help="A fixture's id. With --model, a scenario (default: one-call).")] = None,
    fixtures: options.Fixtures = [],
    model: Model = None,
    as_json: options.AsJson = False,
) -> None:
    """Replay a fixture with a cut at every token, in deltas of every small size, and truncated at every token."""
    if id is None and model is None:
        raise InputError("There is nothing to sweep. Give a fixture's id, or --model.")
    _show([wb.sweep(id or "one-call", engine, fixtures, model=model, **settings)], as_json)


@app.command()
@with_settings
def shrink(
    settings: "EngineOptions",
    id: options.FixtureId,
    engine: options.Engines,
    fixtures: options.Fixtures = [],
    model: Model = None,
    strategy: options.Strategies = [],
    seconds: Budget = 60,
    as_json: options.AsJson = False,
) -> None:
    """Find the smallest output, tools and chunking with the same fault."""
    from workbench.api.choices import all_started

    with all_started(engine, settings) as lives:
        views = [wb.shrink(id, live, fixtures, model=model, strategy=strategy, seconds=seconds) for live in lives]
    _show(views, as_json)


@app.command()
@with_settings
def bug_report(
    settings: "EngineOptions",
    id: options.FixtureId,
    engine: options.Engines,
    fixtures: options.Fixtures = [],
    model: Model = None,
    strategy: options.Strategies = [],
    seconds: Budget = 60,
    test: Annotated[Path | None, Option(help="Also save the report's test, for vLLM, SGLang or Ollama.")] = None,
) -> None:
    """Shrink a failing fixture, and print Markdown for the engine's tracker. Nothing is posted."""
    from workbench.api.choices import all_started

    if test and len(engine) > 1:
        raise InputError("A test is for one engine. Give --test with a single --engine.")
    with all_started(engine, settings) as lives:
        reports = [
            wb.bug_report(id, live, fixtures, model=model, strategy=strategy, seconds=seconds, test=test)
            for live in lives
        ]
    _show(reports, as_json=False)


@app.command()
@with_settings
def retest(
    settings: "EngineOptions",
    test: Annotated[Path, Argument(help="A Python test from `bug-report`. It is run as code.", metavar="FILE")],
    engine: Annotated[str, Option(help="vllm or sglang, with an @VERSION if you like.")],
) -> None:
    """Run a bug report's test again, as on a checkout with --source. Exits 1 if it fails."""
    results = wb.retest(test, engine, **settings)
    for mode, wrong in results.items():
        say(f"fail  {mode}: {wrong}" if wrong else f"pass  {mode}")
    raise typer.Exit(any(results.values()))


@app.command()
@with_settings
def bisect(
    settings: "EngineOptions",
    id: options.FixtureId,
    engine: Annotated[str, Option(help="An engine's name, with no version.")],
    versions: Annotated[str, Option(help="OLDEST..NEWEST to halve, or A,B,C to try each.")],
    fixtures: options.Fixtures = [],
    model: Model = None,
    strategy: options.Strategies = [],
    as_json: options.AsJson = False,
) -> None:
    """Install releases as needed, and find where a fixture's result changed."""
    _show([wb.bisect(id, engine, versions, fixtures, model=model, strategy=strategy, **settings)], as_json)


@app.command()
@with_settings
def hunt(
    settings: "EngineOptions",
    engine: options.Engines,
    family: options.Families = [],
    model: Models = [],
    tools: Tools = None,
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
        tools=tools,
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
