"""Running our notebooks: in JupyterLab for the user, or through papermill to make a page."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any, NoReturn, Self

import msgspec

from workbench.errors import WorkbenchError
from workbench.files import bundled, write_atomically
from workbench.trace import Json
from workbench.views.html import page

if TYPE_CHECKING:
    from jupyter_client.manager import KernelManager

_QUICK_START = "import sys; sys.modules['rfc3987_syntax'] = None"  # as the command line does, and for its reason
_KERNEL_OPTIONS = [
    f"--IPKernelApp.exec_lines={_QUICK_START}",
    "--IPKernelApp.exec_lines=import gc; gc.set_threshold(100_000)",  # a report makes many objects, and few cycles
    "--HistoryManager.enabled=False",
    "--InteractiveShell.cache_size=0",
]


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


class Kernels:
    """Kernels of this Python in one folder, whatever kernels the user has. Each serves notebook after notebook.

    Starting one, and importing the workbench in it, costs more than most reports do.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._started: list[KernelManager] = []
        self._idle: SimpleQueue[KernelManager] = SimpleQueue()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for kernel in self._started:
            kernel.shutdown_kernel(now=True)

    def execute(self, name: str, parameters: Json) -> Any:
        """One of our notebooks, run by papermill. Several threads may call this at once."""
        import papermill

        kernel = self._take()
        client = kernel.client()
        kernel.client = lambda: client  # type: ignore[assignment, method-assign, misc]
        try:
            path = str(bundled("notebooks") / name)
            notebook = papermill.execute_notebook(
                path, None, parameters, kernel_name="python3", progress_bar=False, km=kernel
            )
        except (papermill.PapermillExecutionError, RuntimeError) as error:
            cause = f"{error.ename}: {error.evalue}" if isinstance(error, papermill.PapermillExecutionError) else error
            raise WorkbenchError(
                f"The notebook {name} failed with {cause}. Open it with `workbench lab` to see where."
            ) from None
        finally:
            # papermill leaves its client listening, where it would queue all that later notebooks show.
            client.stop_channels()
            del kernel.client
        self._idle.put(kernel)
        # Saved widget state would make a viewer load scripts from a CDN, and the input path is the user's own business.
        notebook.metadata.pop("widgets", None)
        notebook.metadata.papermill.input_path = name
        return notebook

    def _take(self) -> "KernelManager":
        with suppress(Empty):
            return self._idle.get_nowait()
        from jupyter_client.kernelspec import KernelSpecManager
        from jupyter_client.manager import KernelManager

        kernel = KernelManager(
            kernel_spec_manager=KernelSpecManager(kernel_dirs=[]),
            client_class="jupyter_client.asynchronous.AsyncKernelClient",
        )
        # glibc would otherwise keep the room of each page's text, and a kernel would grow by a third.
        environment = os.environ | {"MALLOC_MMAP_THRESHOLD_": str(1 << 20)}
        kernel.start_kernel(
            cwd=str(self._folder), env=environment, stderr=subprocess.DEVNULL, extra_arguments=_KERNEL_OPTIONS
        )
        self._started.append(kernel)
        return kernel


def execute(name: str, parameters: Json, folder: Path) -> Any:
    with Kernels(folder) as kernels:
        return kernels.execute(name, parameters)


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
