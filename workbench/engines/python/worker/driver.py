"""What an engine's `driver` module offers, and the helpers that the drivers share."""

import contextlib
import functools
import importlib
import io
from collections.abc import Callable, Iterator
from typing import Any, Protocol

from .faults import BadFlags, note_exception
from .protocol import Json, Serving
from .recording import RAISED, Recording


class EngineApp(Protocol):
    """The engine's serving code for one model, with a script in place of its GPU."""

    config: Json  # what a result says of how it was set up
    cannot_parse: str  # why a replay would say nothing of the engine, or empty
    recording: Recording  # of the request that is being served

    @property
    def asgi(self) -> Any:
        """Its ASGI application."""

    def swap(self, vocabulary: Json) -> None: ...

    def decode(self, ids: list[int]) -> str: ...


class Driver(Protocol):
    PARSER_FILES: str  # a pattern for the files that `inside` watches
    new_app: Callable[[Serving], EngineApp]

    def accept_flags(self, flags: list[str]) -> None: ...

    def parser_names(self) -> dict[str, list[str]]: ...

    def request_fields(self) -> dict[str, list[str]]: ...

    def load_plugin(self, package: str) -> None:
        """Only for an engine that takes a made parser. Its own code does the loading."""

    def own_choice(self, serving: Serving) -> Json:
        """Only for an engine that detects its parsers."""


def first_found(name: str, *modules: str) -> Any:
    """A name that has moved from module to module, or None if this release has it in none of them."""
    for module in modules:
        try:
            found = vars(importlib.import_module(module)).get(name)
        except ModuleNotFoundError as error:
            if not f"{module}.".startswith(f"{error.name}."):
                raise
        else:
            if found is not None:
                return found
    return None


def parser_flags(serving: Serving) -> list[str]:
    flags = []
    if serving["tool_parser"]:
        flags += ["--tool-call-parser", serving["tool_parser"]]
    if serving["reasoning_parser"]:
        flags += ["--reasoning-parser", serving["reasoning_parser"]]
    return flags


@contextlib.contextmanager
def reading_flags() -> Iterator[None]:
    """An argument parser prints its complaint and exits, and the checks after it raise."""
    printed = io.StringIO()
    try:
        with contextlib.redirect_stderr(printed):
            yield
    except SystemExit:
        raise BadFlags(printed.getvalue().rpartition("error: ")[2].strip() or "they start no server") from None
    except (ValueError, TypeError, OSError, AssertionError) as error:
        raise BadFlags(" ".join(str(error).split())) from None


def field_names(request: Any) -> list[str]:
    """The fields of a pydantic model, by each name that a client may use."""
    aliases = [field.alias for field in request.model_fields.values() if field.alias]
    return [*request.model_fields, *aliases]


def noting_exceptions(method: Any) -> Any:
    """Engines turn some exceptions into an error response without logging them."""

    @functools.wraps(method)
    def noting(*arguments: Any, **options: Any) -> Any:
        note_exception()
        return method(*arguments, **options)

    return noting


def watch_handlers(app: Any) -> None:
    """Leave each exception that comes out of an endpoint in the request's scope, where its recording looks."""

    def watched(handler: Any) -> Any:
        async def watching(request: Any, error: Exception) -> Any:
            request.scope[RAISED] = error
            return await handler(request, error)

        return watching

    app.exception_handlers.update({kind: watched(handler) for kind, handler in app.exception_handlers.items()})
