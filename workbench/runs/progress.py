"""A progress bar on standard error, or in a notebook."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

_SECONDS_BETWEEN_UPDATES = 0.5


@contextmanager
def progress_bar(title: str, total: int) -> Iterator[Callable[[], None]]:
    console = Console(stderr=True)
    if console.is_jupyter:
        yield from _notebook_line(title, total)
        return
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    unwatched = not console.is_terminal
    with Progress(*columns, console=console, transient=True, redirect_stdout=False, disable=unwatched) as progress:
        task = progress.add_task(title, total=total)
        yield lambda: progress.advance(task)


def _notebook_line(title: str, total: int) -> Iterator[Callable[[], None]]:
    """Rich would use a widget here, which a reopened notebook shows as "model not found"."""
    from IPython.display import display

    line = display({"text/plain": ""}, raw=True, display_id=True)  # type: ignore[no-untyped-call]
    done, shown_at = 0, time.monotonic()

    def advance() -> None:
        nonlocal done, shown_at
        done += 1
        if time.monotonic() - shown_at > _SECONDS_BETWEEN_UPDATES:
            shown_at = time.monotonic()
            line.update({"text/plain": f"{title}: {done} of {total}"}, raw=True)

    try:
        yield advance
    finally:
        line.update({"text/plain": ""}, raw=True)
