"""Your own parser as an engine: a class with `feed(text)` and `finish()`, run in this process."""

import codecs
import copy
import hashlib
import inspect
import json
import linecache
import secrets
import threading
import time
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

from workbench.corpus.script import Script
from workbench.corpus.strategies import chunk_ends, units
from workbench.engines.base import Build, Engine, Replay, Settings
from workbench.engines.python.worker.inside import ParserProbe, describe, format_traceback, show
from workbench.errors import InputError
from workbench.text import utf8
from workbench.trace import NONSTREAM, CallDelta, Delta, Step, Trace

_KEYS = {"content": str, "reasoning": str, "name": str, "arguments": object, "index": int, "id": str}
# Jobs are threads, and a class written in a cell need not be safe for them.
_ONE_AT_A_TIME = threading.Lock()


class InProcessEngine(Engine):
    """Feeds a parser the script's text, with no server around it."""

    @abstractmethod
    def _new_parser(self, script: Script, strategy: str) -> Any: ...

    def _new_probe(self) -> ParserProbe | None:
        return None

    def can_stream(self, strategy: str) -> bool:
        return True

    def replay(self, script: Script, strategies: Sequence[str]) -> Replay:
        with _ONE_AT_A_TIME:
            traces = {strategy: self._trace(script, strategy) for strategy in (NONSTREAM, *strategies)}
        return Replay(traces, {"parser": self.name})

    def _trace(self, script: Script, strategy: str) -> Trace:
        response = _Response(lambda: self._new_parser(script, strategy), script)
        probe = self._new_probe()
        steps, traceback = [], None
        for fed, text, last in _feeds(script, strategy):
            deltas: list[Delta] = []
            started = time.perf_counter()
            try:
                with probe or nullcontext():
                    deltas.extend(response.step(text, last))
            except (Exception, SystemExit) as error:
                deltas.append(Delta(error=describe(error)))
                traceback = format_traceback(error, _file_name)
            steps.append(Step(fed, tuple(deltas), time.perf_counter() - started, probe.take() if probe else None))
            if traceback:
                break
        return Trace(strategy, tuple(steps), traceback)


class CustomEngine(InProcessEngine):
    accepts = ("inside",)

    def __init__(self, parser: type, settings: Settings) -> None:
        self.name, self._parser = parser.__name__, parser
        super().__init__(settings)
        for method in ("feed", "finish"):
            if not callable(getattr(parser, method, None)):
                raise InputError(f"{self.name} has no `{method}` method. A parser needs `feed(text)` and `finish()`.")
        signature = inspect.signature(parser)
        self._wants = [name for name in ("tools", "prompt") if name in signature.parameters]
        try:
            signature.bind(**dict.fromkeys(self._wants))
        except TypeError as error:
            raise InputError(f"{self.name}(): {error}. It may ask for `tools` and `prompt` only.") from None
        self._modules = {kind.__module__ for kind in parser.__mro__} - {"builtins"}

    @cached_property
    def _build(self) -> Build:
        return Build(_version_of(self._parser))

    def build(self) -> Build:
        return self._build

    def _new_probe(self) -> ParserProbe | None:
        return ParserProbe(self._own_file, self._parser) if self.settings.inside else None

    def _new_parser(self, script: Script, strategy: str) -> Any:
        offered = {"tools": script.tools, "prompt": script.generation_prompt}
        return self._parser(**{name: copy.deepcopy(offered[name]) for name in self._wants})

    def _own_file(self, frame: FrameType) -> str | None:
        return _file_name(frame) if frame.f_globals.get("__name__") in self._modules else None


def _version_of(parser: type) -> str:
    """A hash of the class's members and of what its methods name. What those use in turn is not followed.

    So one version may stand for two behaviours, and a saved run is replaced only if its outcome is the same too.
    """
    parts = [member for kind in parser.__mro__ for member in vars(kind).values()]
    methods = [inspect.unwrap(part) for part in parts if inspect.isfunction(part)]
    if not any(map(_source_around, methods)):  # as under `python -c`, where no edit could be seen
        return secrets.token_hex(4)
    for method in filter(inspect.isfunction, methods):
        parts += [method.__globals__[name] for name in _names(method.__code__) if name in method.__globals__]
        with suppress(ValueError):  # a cell that is still empty
            parts += [cell.cell_contents for cell in method.__closure__ or ()]
    return hashlib.sha256(utf8("\n".join(_source_around(part) or show(part) for part in parts))).hexdigest()[:8]


def _names(code: CodeType) -> list[str]:
    """With those of its comprehensions and inner functions."""
    return [
        *code.co_names,
        *(name for inner in code.co_consts if isinstance(inner, CodeType) for name in _names(inner)),
    ]


def _source_around(thing: Any) -> str:
    """The whole file or notebook cell that defines a function, a class or a module."""
    try:
        file = inspect.getfile(inspect.unwrap(thing))
    except (TypeError, OSError, ValueError):
        return ""
    linecache.checkcache(file)
    return "".join(linecache.getlines(file))


def _file_name(frame: FrameType) -> str | None:
    if frame.f_globals is globals():
        return None
    return Path(frame.f_code.co_filename).name if "__file__" in frame.f_globals else "<cell>"


def _feeds(script: Script, strategy: str) -> Iterator[tuple[int, str, bool]]:
    """For each step: the units fed so far, the whole characters that it adds, and whether it is the last."""
    pieces = [unit.data for unit in units(strategy, script.tokens)]
    if strategy == NONSTREAM:
        yield len(pieces), b"".join(pieces).decode(errors="replace"), True
        return
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    for start, end in pairwise([0, *chunk_ends(strategy, script.tokens)]):
        yield end, decoder.decode(b"".join(pieces[start:end])), False
    yield len(pieces), decoder.decode(b"", final=True), True


class _Response:
    """The little that a server adds to a parser: call indices, call ids and the finish reason."""

    def __init__(self, make: Callable[[], Any], script: Script) -> None:
        self._make = make
        self._parser: Any = None
        self._truncated = script.stop is None
        self._indices: set[int] = set()
        self._open = 0

    def step(self, text: str, last: bool) -> Iterator[Delta]:
        if self._parser is None:
            self._parser = self._make()
        if text:
            yield from self._deltas(self._parser.feed(text))
        if last:
            yield from self._deltas(self._parser.finish())
            yield Delta(finish_reason=self._finish_reason())

    def _finish_reason(self) -> str:
        if self._truncated:
            return "length"
        return "tool_calls" if self._indices else "stop"

    def _deltas(self, output: object) -> Iterator[Delta]:
        if isinstance(output, str):
            output = {"content": output}
        if isinstance(output, Mapping):
            delta = self._delta({key: value for key, value in output.items() if value is not None})
            if delta != Delta():
                yield delta
        elif isinstance(output, Iterable) and not isinstance(output, bytes):
            for item in output:
                yield from self._deltas(item)
        elif output is not None:
            raise TypeError(f"the parser gave {show(output)}; give a str, a dict, a list of them or None")

    def _delta(self, output: dict[str, Any]) -> Delta:
        for key, value in output.items():
            if key not in _KEYS:
                raise TypeError(f"the parser gave the key {key!r}; use {', '.join(_KEYS)}")
            if not isinstance(value, _KEYS[key]):
                raise TypeError(f"the parser gave {show(value)} as {key!r}; give {_KEYS[key].__name__}")
        calls = (self._call(output),) if output.keys() - {"content", "reasoning"} else ()
        return Delta(output.get("content", ""), output.get("reasoning", ""), calls)

    def _call(self, output: dict[str, Any]) -> CallDelta:
        # Without an index, a name starts the next call and anything else continues the open one.
        index = output.get("index", max(self._indices, default=-1) + 1 if "name" in output else self._open)
        id = output.get("id", None if index in self._indices else f"call_{index}")
        self._indices.add(index)
        self._open, arguments = index, output.get("arguments")
        if not isinstance(arguments, str | None):
            arguments = json.dumps(arguments, ensure_ascii=False)
        return CallDelta(index, id, output.get("name"), arguments)
