"""Running our notebooks: in JupyterLab for the user, or through papermill to make a page."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, NoReturn, TextIO

import msgspec

from workbench.errors import InputError, WorkbenchError
from workbench.files import bundled, write_atomically
from workbench.trace import Json
from workbench.views.html import page

if TYPE_CHECKING:
    from workbench.views.kernel import Kernel


CHECK_TYPE = "application/vnd.toolcall-workbench.check+json"


def copy_notebooks(folder: Path) -> Path:
    """Give the folder the notebooks that it lacks. A user's copy is never replaced."""
    source = bundled("notebooks")
    for path in source.rglob("*.ipynb"):
        mine = folder / "notebooks" / path.relative_to(source)
        if not mine.exists() and ".ipynb_checkpoints" not in path.parts:
            write_atomically(mine, path.read_bytes())
    return folder / "notebooks"


def open_lab(arguments: list[str]) -> NoReturn:
    copy_notebooks(Path())
    start = "--LabApp.default_url=/lab/tree/notebooks/investigate.ipynb"
    # So that `python3` is this environment's kernel, and `!workbench` works in a cell.
    os.environ |= {
        "JUPYTER_PREFER_ENV_PATH": "1",
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ.get('PATH', '')}",
    }
    os.execv(sys.executable, [sys.executable, "-m", "jupyterlab", "--ip=127.0.0.1", start, *arguments])


@contextmanager
def kernels(folder: Path, count: int) -> Iterator["SimpleQueue[Kernel]"]:
    """Starting one, and importing the workbench in it, costs more than most notebooks do."""
    from workbench.views.kernel import Kernel

    with ExitStack() as stack:
        idle: SimpleQueue[Kernel] = SimpleQueue()
        for _ in range(count):
            idle.put(stack.enter_context(closing(Kernel(folder))))
        yield idle


def execute_on(idle: "SimpleQueue[Kernel]", name: str, parameters: Json, notices: TextIO | None = None) -> Any:
    """One of our notebooks, run by papermill on the next idle kernel. Its notices go to `notices` as they come."""
    import papermill

    kernel = idle.get()
    try:
        path = str(bundled("notebooks") / name)
        notebook = papermill.execute_notebook(
            path, None, parameters, kernel_name="python3", progress_bar=False, km=kernel, stderr_file=notices
        )
    except (papermill.PapermillExecutionError, RuntimeError) as error:
        if isinstance(error, papermill.PapermillExecutionError) and len(error.traceback) == 1:  # as ours have
            kind = InputError if error.traceback[0].startswith(InputError.__name__) else WorkbenchError
            raise kind(error.evalue) from None
        cause = f"{error.ename}: {error.evalue}" if isinstance(error, papermill.PapermillExecutionError) else error
        raise WorkbenchError(
            f"The notebook {name} failed with {cause}. Open it with `workbench lab` to see where."
        ) from None
    finally:
        idle.put(kernel)
    # Saved widget state would make a viewer load scripts from a CDN, and the input path is the user's own business.
    notebook.metadata.pop("widgets", None)
    notebook.metadata.papermill.input_path = name
    return notebook


def execute(name: str, parameters: Json, folder: Path) -> Any:
    with kernels(folder, 1) as idle:
        return execute_on(idle, name, parameters, sys.stderr)


def exported(notebook: Any, title: str) -> Iterator[tuple[str, bytes]]:
    """The suffix and content of its two files: the notebook, and a page with its prose and outputs but no code."""
    yield ".ipynb", msgspec.json.format(msgspec.json.encode(notebook), indent=1)
    cells = [cell for cell in notebook.cells if "notebook-only" not in cell.metadata.get("tags", ())]
    yield ".html", page(title, *map(_cell_html, cells))


def _cell_html(cell: Any) -> str:
    """A cell's tags become its classes. nbconvert's own exporter would parse the whole page again, for seconds."""
    if cell.cell_type == "markdown":
        from nbconvert.filters.markdown import markdown2html

        html = markdown2html(cell.source)
    else:
        html = "".join(output.get("data", {}).get("text/html", "") for output in cell.get("outputs", ()))
    return f'<div class="{" ".join(cell.metadata.get("tags", ()))}">{html}</div>'
