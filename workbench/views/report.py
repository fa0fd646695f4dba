"""Reports: papermill runs one notebook for each run, and the matrix links them."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

from workbench.corpus.fixture import is_public
from workbench.corpus.fixture_files import Source
from workbench.files import notify
from workbench.runs.progress import progress_bar
from workbench.runs.replay import cores
from workbench.runs.run import Run, numbered, summary
from workbench.text import utf8
from workbench.views.comparison import Comparison
from workbench.views.html import page
from workbench.views.matrix import matrix
from workbench.views.notebooks import Kernels, export
from workbench.views.report_folder import report_folder
from workbench.views.runs import Runs


def write_reports(
    runs: Runs, out: Path, fixtures: Sequence[Source] = (), hub: Path | None = None, notes: Sequence[str] = ()
) -> Path:
    """Add the runs to the folder, and return its index. `fixtures` and `hub` are for runs that have no traces."""

    def seen_from_out(path: Source) -> str:
        return str(path) if is_public(path) else os.path.relpath(Path(path).resolve(), out.resolve())

    sources = [seen_from_out(source) for source in fixtures if source]

    def render(run: Run, sources: list[str]) -> dict[str, bytes]:
        """The files of the run's page, by name."""
        parameters = {
            "results": seen_from_out(run.path or ""),
            "fixtures": sources,
            "hub": seen_from_out(hub) if hub else None,
        }
        notebook = kernels.execute("report.ipynb", parameters)
        with TemporaryDirectory() as scratch:
            export(notebook, f"Tool calls on {run.name}", Path(scratch, run.name))
            return {file.name: file.read_bytes() for file in Path(scratch).iterdir()}

    with report_folder(out) as folder, Kernels(out) as kernels:
        added: dict[str, Run] = {}
        fixtures_of: dict[str, list[str]] = {}
        for run, own in chain(((run, sources) for run in runs.members), folder.outdated(hub)):
            if kept := folder.add(run, own):
                added[kept.name], fixtures_of[kept.name] = kept, own  # two that are equal share a page
        with progress_bar("reports", len(added)) as advance, ThreadPoolExecutor(cores()) as pool:
            for run, files in zip(added.values(), pool.map(render, added.values(), fixtures_of.values()), strict=True):
                for name, content in files.items():
                    folder.write(name, content)
                notify(f"Wrote {out / run.name}.html: {summary(run.cases)}")
                advance()
        listed = Runs([*added.values(), *folder.runs_besides(added, hub)])
        return folder.write_index(utf8(page("How engines treat tool calls", matrix(listed, True, notes).body)))


def write_comparison(comparison: Comparison, out: Path) -> Path:
    before, after = comparison.before, comparison.after
    content = utf8(page(f"From {before.name} to {after.name}", comparison._repr_html_()))
    with report_folder(out) as folder:
        name = folder.name_for(numbered(f"{before.name}-to-{after.name}"), before.identity + after.identity)
        return folder.write(f"{name}.html", content)
