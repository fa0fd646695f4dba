"""The call that compares two runs."""

from pathlib import Path

from workbench.api.arguments import Sources
from workbench.api.loading import load_runs
from workbench.errors import InputError
from workbench.views.comparison import Comparison
from workbench.views.runs import Runs


def compare(
    before: Runs | str | Path, after: Runs | str | Path, *, fixtures: Sources = (), hub: str | Path | None = None
) -> Comparison:
    """What was fixed, what regressed and what changed from one run to another.

    Args:
        before: One run, its results file, or the name of a recorded run such as `ollama@0.17.7`.
        after: A later run of the same fixtures.
        fixtures: Where the fixtures of another tool's results are.
        hub: A folder of tokenizers, for results that carry no tokens.
    """
    return Comparison(_one_run(before, fixtures, hub), _one_run(after, fixtures, hub))


def _one_run(given: Runs | str | Path, fixtures: Sources, hub: str | Path | None) -> Runs:
    if isinstance(given, Runs):
        return given
    if isinstance(given, str) and not Path(given).exists() and "/" not in given and ".json" not in given:
        return load_runs()[given]
    runs = load_runs(given, fixtures=fixtures, hub=hub)
    if len(runs) > 1:
        files = ", ".join(str(run.path) for run in runs.members)
        raise InputError(f"{given} holds {len(runs)} runs. Give one of {files}.")
    return runs
