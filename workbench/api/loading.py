"""The call that loads runs. It is the first cell of most notebooks, so it imports no engine."""

from pathlib import Path

from workbench.api.arguments import Sources, several
from workbench.models.downloads import hub_folder
from workbench.runs.loading import load_all
from workbench.views.runs import Runs


def load_runs(*paths: Sources, fixtures: Sources = (), hub: str | Path | None = None) -> Runs:
    """Load saved runs.

    Args:
        paths: Results files or folders. The default is the recorded runs.
        fixtures: Where the fixtures of another tool's results are.
        hub: A folder of tokenizers, for results that carry no tokens.
    """
    files: list[str | Path] = []
    for given in paths:
        files += several(given)
    return Runs(load_all(files, several(fixtures), hub_folder(hub)))
