"""Reports: papermill runs one notebook for each run, and the matrix links them."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from workbench.corpus.fixture_files import Source, is_public
from workbench.files import check_writable, notify, write_atomically
from workbench.runs.progress import progress_bar
from workbench.runs.replay import cores
from workbench.runs.run import Run, summary
from workbench.runs.store import save_run
from workbench.views.html import page
from workbench.views.matrix import matrix
from workbench.views.notebooks import execute, export
from workbench.views.runs import Runs


def write_reports(
    runs: Runs, out: Path, fixtures: Sequence[Source] = (), hub: Path | None = None, notes: Sequence[str] = ()
) -> Path:
    """Returns the path of `index.html`. `fixtures` and `hub` are for runs that have no traces."""
    check_writable(out)

    def seen_from_out(path: Source) -> str:
        return str(path) if is_public(path) or not path else os.path.relpath(Path(path).resolve(), out.resolve())

    def write(run: Run) -> None:
        results = run.path or save_run(run, Path("runs")).path or ""
        parameters = {"results": seen_from_out(results), "fixtures": list(map(seen_from_out, fixtures))}
        notebook = execute("report.ipynb", parameters | {"hub": hub and seen_from_out(hub)}, out)
        export(notebook, f"Tool calls on {run.name}", out / run.name)
        notify(f"Wrote {out / run.name}.html: {summary(run.cases)}")
        advance()

    with progress_bar("reports", len(runs)) as advance, ThreadPoolExecutor(cores()) as pool:
        list(pool.map(write, runs.members))
    write_atomically(index := out / "index.html", page("How engines treat tool calls", matrix(runs, True, notes).body))
    return index
