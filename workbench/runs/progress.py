"""A progress bar on standard error, in a terminal or a notebook."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn


@contextmanager
def progress_bar(title: str, total: int) -> Iterator[Callable[[], None]]:
    console = Console(stderr=True)
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    unwatched = not (console.is_terminal or console.is_jupyter)
    with Progress(*columns, console=console, transient=True, redirect_stdout=False, disable=unwatched) as progress:
        task = progress.add_task(title, total=total)
        yield lambda: progress.advance(task)
