"""The commands for an application's broken tool calls."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from workbench.cli import options
from workbench.cli.options import say, say_json

if TYPE_CHECKING:
    from workbench.diagnosis.symptoms import Symptom

app = typer.Typer()


@app.command()
def doctor(
    files: Annotated[list[Path], Argument(help="Captures, requests or error lines: files, folders, or - for a pipe.")],
    provider: Annotated[str | None, Option(help="The provider's host, if the capture does not show it.")] = None,
    model: Annotated[str | None, Option(help="The model that answered: a name, a folder or a template.")] = None,
    as_json: options.AsJson = False,
) -> None:
    """Say whether the request, the client, the provider or the model breaks a tool call."""
    from workbench.diagnosis import doctor as diagnosis

    done = diagnosis.doctor(*files, provider=provider, model=model)
    if as_json:
        say_json(done.to_json())
    else:
        _say_findings(done.findings)
        for rate in done.rates if sum(rate.total for rate in done.rates) > 1 else ():
            say(f"{rate.group}: {_share(rate.failed, rate.total, rate.codes)}")
        for raw in done.raw_outputs[:1]:
            say(f"Raw output was recovered from the {raw.origin} of {raw.capture.where()}. --json prints it.")
        say(done.verdict)
    raise typer.Exit(bool(done.errors))


@app.command()
def probe(
    base_url: Annotated[list[str], Option(help="Such as https://HOST/v1. Repeat it to compare routes.")],
    model: Annotated[list[str], Option(help="One, or one for each route. Default: the request's.")] = [],
    request: Annotated[Path | None, Option(help="Your request, to be varied. Default: a short suite.")] = None,
    key_env: Annotated[list[str], Option(help="The variable that holds the key, for each route in turn.")] = [],
    repeat: Annotated[int | None, Option(min=1, help="Default: 5 for a request, 1 for the suite.")] = None,
    max_requests: Annotated[int, Option(min=1, help="Refuse to start if more would be sent.")] = 60,
    timeout: Annotated[float, Option(min=0.1, help="Seconds for one answer.")] = 120,
    out: Annotated[Path, Option(help="The folder for captures.")] = Path("probes"),
    as_json: options.AsJson = False,
) -> None:
    """Send live requests that isolate a fault in an OpenAI-compatible endpoint."""
    from workbench.diagnosis.probe import sending as probing

    done = probing.probe(base_url, model, request, key_env, repeat, max_requests, timeout, out)
    if as_json:
        say_json(done.to_json())
    else:
        _say_findings(done.first_of_each_code)
        for place, row in enumerate(done.rows):
            if not place or row.route != done.rows[place - 1].route:
                say(row.route)
            lost = f", {row.unanswered} unanswered" if row.unanswered else ""
            say(f"  {row.trial:<26}{_share(row.failed, row.answered, row.codes)}{lost}")
        say(done.conclusion)
    raise typer.Exit(bool(done.diagnosis.errors))


def _say_findings(symptoms: "Sequence[Symptom]") -> None:
    for symptom in symptoms:
        say(f"{symptom.severity} {symptom.code} [{symptom.layer}] {symptom.where}")
        say(f"  {symptom.message}")


def _share(failed: int, total: int, codes: dict[str, int]) -> str:
    causes = ", ".join(f"{code} ×{count}" for code, count in codes.items())
    return f"{failed} of {total} failed" + (f" ({causes})" if causes else "")
