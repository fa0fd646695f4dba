"""The command that checks a model. It only runs the notebook, and prints its answer."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from workbench.cli import options
from workbench.cli.options import say, say_json, with_settings
from workbench.errors import WorkbenchError

if TYPE_CHECKING:
    from workbench.engines.base import EngineOptions

app = typer.Typer()


@app.command()
@with_settings
def check(
    settings: "EngineOptions",
    model: Annotated[str, Argument(help=f"The model: {options.MODEL_SOURCES}.", metavar="MODEL")],
    request: Annotated[Path | None, Option(help="A request or a capture. Its tools and its prompt are tried.")] = None,
    tools: Annotated[Path | None, Option(help="In place of a request: a list of tools, or MCP's tools/list.")] = None,
    outputs: options.Outputs = None,
    conversations: options.Conversations = None,
    engine: options.Engines = ["vllm", "sglang", "llamacpp"],
    out: Annotated[Path, Option(help="The folder for the page.")] = Path("reports"),
    as_json: options.AsJson = False,
) -> None:
    """Find the safest engine and flags for a model, and what they would damage. A confirmed harm to calls exits 1."""
    import msgspec

    from workbench.views.notebooks import CHECK_TYPE, execute
    from workbench.wire.request_file import body_in

    piped = None  # as the kernel cannot read our pipes
    if request and not request.is_file():
        piped = body_in(Path("/dev/stdin") if str(request) == "-" else request)[0]
    yours = {"request": piped or request, "tools": tools, "outputs": outputs, "conversations": conversations}
    given = {name: value for name, value in settings.items() if value is not None}
    parameters = {"source": model, "engines": engine, **yours, "options": given, "out": out, "with_cases": False}
    logging.getLogger("asyncio").disabled = True  # after Ctrl-C, it would tell of the kernel's death at length
    notebook = execute("check-your-model.ipynb", msgspec.to_builtins(parameters, enc_hook=str), Path.cwd())
    shown = (output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", ()))
    if (answer := next((data for data in shown if CHECK_TYPE in data), None)) is None:
        raise WorkbenchError("The check was stopped before it had an answer.")
    if as_json:
        say_json(answer[CHECK_TYPE])
    else:
        for line in answer["text/plain"].split("\n"):
            say(line)
    if answer[CHECK_TYPE]["harms_calls"]:
        raise typer.Exit(1)
    if not answer[CHECK_TYPE]["is_complete"]:
        raise WorkbenchError("This is no pass, as something could not be tried. The page says what.")
