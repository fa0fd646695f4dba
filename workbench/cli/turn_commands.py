"""The commands for the whole turn: what the model is shown, and what a real client gets."""

import signal
import threading
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

import workbench as wb
from workbench.cli import options
from workbench.cli.options import with_settings
from workbench.errors import WorkbenchError
from workbench.files import notify
from workbench.text import printable

if TYPE_CHECKING:
    from workbench.engines.base import EngineOptions

app = typer.Typer()
_MODEL = f"In place of the request's model: {options.MODEL_SOURCES}."


@app.command()
@with_settings
def prompt(
    settings: "EngineOptions",
    engine: options.Engines,
    request: Annotated[Path | None, Option(help="A JSON body or a capture. Default: our own samples.")] = None,
    model: Annotated[str | None, Option(help=_MODEL)] = None,
    whole: Annotated[bool, Option("--whole", help="Print the prompts even if they are long.")] = False,
    as_json: options.AsJson = False,
) -> None:
    """Show what the model would see on each engine, and what is dropped or changed on the way."""
    from workbench.views.prompts import terminal_lines

    prompts = wb.prompt(request, engine, model=model, **settings)
    if as_json:
        options.say_json(prompts.to_json())
    else:
        for line in terminal_lines(prompts, whole):
            options.say(line)
    if all(each.text is None and not each.check.findings for each in prompts.by_engine.values()):
        raise WorkbenchError("No engine made a prompt for this model. Choose another engine.")


@app.command()
@with_settings
def serve(
    settings: "EngineOptions",
    engine: Annotated[str | None, Option(help=options.ENGINE_HELP)] = None,
    model: Annotated[str | None, Option(help=_MODEL)] = None,
    say: Annotated[list[str], Option(help="A file of raw output, or a fixture's id. One for each turn.")] = [],
    strategy: Annotated[str, Option(help="How the engine's stream is cut into deltas.")] = "token",
    upstream: Annotated[str | None, Option(help="In place of an engine, your provider's base URL.")] = None,
    timeout: Annotated[float, Option(min=0.1, help="Seconds for which the upstream may be silent.")] = 300,
    port: Annotated[int, Option(min=0, max=65535, help="Default: a free one.", show_default=False)] = 0,
    out: Annotated[Path, Option(help="The folder for captures.")] = Path("captures"),
) -> None:
    """Serve your own client from a real engine or from your provider, and save and diagnose each exchange."""
    signal.signal(signal.SIGINT, signal.default_int_handler)  # which a shell has its background jobs ignore
    has_url = threading.Event()

    def show(line: str) -> None:
        has_url.wait()  # which must be the first line
        print(printable(line), flush=True)

    with (
        closing(
            wb.serve(
                engine,
                model=model,
                say=say,
                strategy=strategy,
                upstream=upstream,
                timeout=timeout,
                port=port,
                out=out,
                show=show,
                **settings,
            )
        ) as server,
        suppress(KeyboardInterrupt),
    ):
        try:
            print(server.url, flush=True)
        finally:
            has_url.set()
        notify(f"Give your client that base URL. Captures go to {out}. Ctrl+C stops the server.")
        threading.Event().wait()
    if server.unsaid:
        notify(server.unsaid)
    if server.captures:
        notify(f"Saved {len(server.captures)} in {out}. `workbench doctor {out}` reads them together.")
