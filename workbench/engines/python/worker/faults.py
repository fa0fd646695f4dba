"""Exceptions in a worker: which the engine met, whose fault they are, and how to say them without paths."""

import logging
import sys
import traceback
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any

from .inside import describe, format_traceback

_HERE = str(Path(__file__).parents[2])  # `engines`, which holds the drivers too
_roots: list[str] = []  # folders that are cut from the front of paths
caught: list[BaseException] = []  # exceptions that the engine logged or turned into an error response


class CannotServe(Exception):
    """The engine cannot be asked about this script."""


class BadFlags(Exception):
    """The engine's argument parser turned the user's flags down."""


class BadParser(Exception):
    """The engine could not load the made parser."""


class DriverFault(Exception):
    """What went wrong is our doing, so it must not pass for the engine's outcome."""


class Forbidden(Exception):
    """The engine's grammar refuses a token of the script."""

    def __init__(self, place: int) -> None:
        self.place = place


class EngineRejection(ValueError):
    """Raised by a stub where the real part would raise, with the engine's own words."""


def watch_engine(package: Path) -> None:
    folders = {str(package.parent), str(Path(_HERE).parent), str(Path.cwd()), *filter(None, sys.path)}
    _roots.extend(sorted(folders, key=len, reverse=True))
    logging.disable(logging.INFO)
    logging.Logger.handle = lambda *_: note_exception()  # type: ignore[method-assign]


def note_exception() -> None:
    if error := sys.exc_info()[1]:
        caught.append(error)


def noting_raised(function: Callable[..., Any]) -> Callable[..., Any]:
    """For our own code under an engine that would turn its exception into an error without words."""

    def noting(*arguments: Any, **options: Any) -> Any:
        try:
            return function(*arguments, **options)
        except Exception:
            note_exception()
            raise

    return noting


def without_paths(text: str) -> str:
    for root in _roots:
        text = text.replace(root + "/", "")
    return text


relative = cache(without_paths)


def explain(error: BaseException) -> str:
    """The first cause and where it arose. vLLM's "has not been registered" can hide a failed import."""
    if isinstance(error, DriverFault | BadFlags):
        return str(error)
    while error.__cause__:
        error = error.__cause__
    words = " ".join(describe(error).split())
    frames = traceback.extract_tb(error.__traceback__)
    if frames and not isinstance(error, SyntaxError):
        words += f" at {frames[-1].filename}:{frames[-1].lineno}"
    return without_paths(words)


def is_ours(error: BaseException) -> bool:
    """Whether it arose in the worker's own files, or for want of a package that we did not install."""
    if isinstance(error, EngineRejection):
        return False
    if isinstance(error, ModuleNotFoundError):
        return True
    if error.__cause__ and is_ours(error.__cause__):
        return True
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    return bool(frames) and frames[-1].f_code.co_filename.startswith(_HERE)


def engines_traceback(error: BaseException) -> str:
    return without_paths(format_traceback(error, _engine_file))


def _engine_file(frame: FrameType) -> str | None:
    """The frames of the web framework would bury the few that matter."""
    file = relative(frame.f_code.co_filename)
    return None if file.startswith(("engines/", "fastapi/", "starlette/")) else file
