"""Reports: papermill runs one notebook for each run, and the index links them."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path
from threading import Lock

from workbench.corpus.fixture import is_public
from workbench.corpus.fixture_files import Source
from workbench.files import notify
from workbench.runs.progress import progress_bar
from workbench.runs.replay import cores
from workbench.runs.run import Run, numbered, summary
from workbench.views.comparison import Comparison
from workbench.views.html import page
from workbench.views.matrix import matrix
from workbench.views.notebooks import execute_on, exported, kernels
from workbench.views.report_folder import report_folder
from workbench.views.runs import Runs


def write_reports(
    runs: Runs,
    out: Path,
    fixtures: Sequence[Source] = (),
    hub: Path | None = None,
    notes: Sequence[str] = (),
    recorded: Sequence[Run] = (),
) -> Path:
    """Add `runs` and `recorded` to the folder, and return its index, which points out the former.

    `fixtures` and `hub` are for runs that have no traces.
    """

    def seen_from_out(path: Source) -> str:
        return str(path) if is_public(path) else os.path.relpath(Path(path).resolve(), out.resolve())

    sources = [seen_from_out(source) for source in fixtures if source]

    def write_page(run: Run) -> None:
        parameters = {
            "results": seen_from_out(run.path or ""),
            "fixtures": fixtures_of[run.name],
            "hub": seen_from_out(hub) if hub else None,
        }
        notebook = execute_on(idle, "report.ipynb", parameters)
        with one_at_a_time:
            for suffix, content in exported(notebook, f"Tool calls on {run.name}"):
                folder.write(run.name + suffix, content)
            notify(f"Wrote {out / run.name}.html: {summary(run.cases)}")
            advance()
        notebook.cells.clear()  # papermill leaves the notebook in a cycle, with tens of megabytes of outputs

    one_at_a_time = Lock()
    jobs = max(min(cores(), len(runs) + len(recorded)), 1)
    with report_folder(out) as folder, kernels(out, jobs) as idle:
        added: dict[str, Run] = {}
        fixtures_of: dict[str, list[str]] = {}
        for run, own in chain(((run, sources) for run in (runs + Runs(recorded)).members), folder.outdated(hub)):
            if kept := folder.add(run, own):
                added[kept.name], fixtures_of[kept.name] = kept, own  # two that are equal share a page
        with progress_bar("reports", len(added)) as advance, ThreadPoolExecutor(jobs) as pool:
            pages = pool.map(write_page, sorted(added.values(), key=_size_of_page, reverse=True))
            with one_at_a_time:
                listed = Runs([*added.values(), *folder.runs_besides(added, hub)])
            given = {run.identity for run in runs.members}
            latest = [run.name for run in added.values() if run.identity in given and len(given) < len(listed)]
            index = page("Which engine for your model?", matrix(listed, True, notes, latest).body)
            list(pages)
        return folder.write_index(index)


def _size_of_page(run: Run) -> int:
    """The largest go first, so that none is left to hold up the end."""
    return sum(case.status in ("fail", "soft_pass") or case.blocked for case in run.cases)


def write_comparison(comparison: Comparison, out: Path) -> Path:
    before, after = comparison.before, comparison.after
    with report_folder(out) as folder:
        name = folder.name_for(numbered(f"{before.name}-to-{after.name}"), before.identity + after.identity)
        body = comparison.html([folder.page_of(before), folder.page_of(after)], folder.index).body
        return folder.write(f"{name}.html", page(f"From {before.name} to {after.name}", body))
