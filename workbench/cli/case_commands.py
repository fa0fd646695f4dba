"""The commands that look into one case."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Argument, Option

import workbench as wb
from workbench.cli import options
from workbench.cli.options import say_json, with_settings
from workbench.errors import InputError
from workbench.files import notify, read_bytes, read_json

if TYPE_CHECKING:
    from workbench.engines.base import EngineOptions
    from workbench.judge.case import Case

app = typer.Typer()


@app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def lab(context: typer.Context) -> None:
    """Open JupyterLab on the investigation notebook. Other options go to JupyterLab."""
    from workbench.views.notebooks import open_lab

    open_lab(context.args)


@app.command()
@with_settings
def explain(
    settings: "EngineOptions",
    id: options.FixtureId,
    engine: options.Engines,
    fixtures: options.Fixtures = [],
    model: Annotated[
        str | None, Option(help=f"Render the scenario ID, such as one-call, for {options.MODEL_SOURCES}.")
    ] = None,
    strategy: options.Strategies = [],
    as_json: options.AsJson = False,
) -> None:
    """Replay one fixture, and point at the bytes that the engine damaged."""
    from workbench.api.choices import all_started

    with all_started(engine, settings) as lives:
        _show([wb.explain(id, live, fixtures, model=model, strategy=strategy) for live in lives], as_json)


@app.command()
@with_settings
def replay(
    settings: "EngineOptions",
    raw: Annotated[Path, Argument(help="A file with the model's raw output, or - for standard input.")],
    request: Annotated[Path, Option(help="The request's JSON body, which gives the model and the tools.")],
    engine: options.Engines,
    model: Annotated[str | None, Option(help=f"In place of the request's model: {options.MODEL_SOURCES}.")] = None,
    expected: Annotated[Path | None, Option(help="The right parse as JSON. Default: the format reader's.")] = None,
    finish: Annotated[
        Literal["stop", "length"] | None, Option(help="How the output ended. Default: both, if it ends inside a call.")
    ] = None,
    save: Annotated[str | None, Option(help="Keep it in my-fixtures/ by this name, for bisect or bug-report.")] = None,
    strategy: options.Strategies = [],
    as_json: options.AsJson = False,
) -> None:
    """Replay raw output of your own, and point at the bytes that the engine damaged."""
    from workbench.api.choices import all_started
    from workbench.wire.request import read_request
    from workbench.wire.request_file import body_in

    body, path = body_in(request)
    if not isinstance(body, dict) or not (model or isinstance(body.get("model"), str)):
        step = "Give the JSON body that the application sent, or --model."
        raise InputError(f"{request}: not a request with a `model`. {step}")
    asked = read_request(body, str(request), path=path)
    output = read_bytes(Path("/dev/stdin") if str(raw) == "-" else raw)
    wanted = read_json(expected) if expected else None
    truncated = finish == "length" if finish else None
    with all_started(engine, settings) as lives:
        cases = [
            live.replay(output, model=model, request=asked, expected=wanted, truncated=truncated, strategies=strategy)
            for live in lives
        ]
        if save:
            notify(f"Saved. Other commands take it as: {wb.save_fixture(cases[0], save).id} --fixtures my-fixtures")
        _show(cases, as_json)


def _show(cases: list["Case"], as_json: bool) -> None:
    from workbench.runs.coverage_diff import coverage_diff
    from workbench.views.parser_lines import coverage_diff_to_json, print_coverage_diff
    from workbench.views.terminal import case_to_json, print_case

    documents = []
    for case in cases:
        inside = coverage_diff(case)
        if as_json:
            documents.append(case_to_json(case) | {"inside": coverage_diff_to_json(inside) if inside else None})
            continue
        if case is not cases[0]:
            print()
        print_case(case)
        if inside:
            print_coverage_diff(inside)
    if as_json:
        say_json(documents if len(documents) > 1 else documents[0])
    for case in cases:
        case.raise_for_error()
