"""Reports: papermill runs one notebook for each run, and the index links them."""

import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from threading import Lock
from typing import NamedTuple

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


class Contents(NamedTuple):
    runs: Runs  # which the index points out
    recorded: Sequence[Run]
    notes: Sequence[str]


def write_reports(
    make: Callable[[], Contents], ahead: Sequence[Run], out: Path, fixtures: Sequence[Source], hub: Path | None
) -> Path:
    """Add what `make` gives to the folder, and return its index. The pages of `ahead` are written while it works.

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
        notebook.cells.clear()  # papermill leaves the notebook in a cycle, with tens of megabytes of outputs

    def start_pages(runs: Iterable[tuple[Run, list[str]]], at_once: int) -> None:
        new: dict[str, Run] = {}
        with one_at_a_time:
            for run, own in runs:
                if kept := folder.add(run, own):
                    new[kept.name], fixtures_of[kept.name] = kept, own  # two that are equal share a page
                    identities[kept.name] = run.identity  # which its copy would load every case to work out
        added.update(new)
        pool = ThreadPoolExecutor(at_once)
        stack.callback(pool.shutdown, cancel_futures=True)
        pages.extend(pool.submit(write_page, run) for run in sorted(new.values(), key=_size_of_page, reverse=True))

    one_at_a_time = Lock()
    added: dict[str, Run] = {}
    fixtures_of: dict[str, list[str]] = {}
    identities: dict[str, str] = {}
    pages: list[Future[None]] = []
    made = None if ahead else make()  # before the folder is locked, where that costs no time
    jobs = min(cores(), len(made.runs) + len(made.recorded) if made else len(ahead)) or 1
    with report_folder(out) as folder, kernels(out, jobs) as idle, ExitStack() as stack:
        start_pages(((run, sources) for run in ahead), max(jobs // 2, 1))  # few, so they fill gaps to the very end
        runs, recorded, notes = made or make()
        start_pages(chain(((run, sources) for run in (runs + Runs(recorded)).members), folder.outdated(hub)), jobs)
        with progress_bar("reports", len(pages)) as advance:
            for started in pages:
                started.add_done_callback(lambda _: advance())
            with one_at_a_time:
                listed = Runs([*added.values(), *folder.runs_besides(added, hub)])
            given = {run.identity for run in runs.members}
            latest = [name for name in added if identities[name] in given and len(given) < len(listed)]
            index = page("Which engine for your model?", matrix(listed, True, notes, latest).body)
            for started in pages:
                started.result()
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
