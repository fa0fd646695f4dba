"""The version of a parser class: a hash of its code, and of all the user's code and data that it reaches.

It reads what is loaded and not the files, since a class from a cell has none, and a file may be newer than its module.
"""

import dis
import hashlib
import inspect
import re
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property, partial
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType

_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib"))
_NOT_BEHAVIOUR = ("__firstlineno__", "__dict__", "__weakref__", "_abc_impl")
_PLAIN = (str, bytes, int, float, complex, range, Path)


def fingerprint(parser: type) -> str:
    own = {kind.__module__ for kind in parser.__mro__} - {"builtins"}
    total = hashlib.sha256()
    waiting: list[object] = [parser]
    seen: dict[int, object] = {}  # each is held, so that its id is not used again
    while waiting:
        thing = waiting.pop()
        if thing is None or isinstance(thing, _PLAIN):
            total.update(f"{thing!a}\n".encode())
        elif id(thing) not in seen:
            seen[id(thing)] = thing
            waiting += _parts(thing, own)
    return total.hexdigest()[:8]


def _parts(thing: object, own: set[str]) -> Iterable[object]:
    """What decides how `thing` behaves. `own` names the modules that count as the user's wherever they are."""
    match thing:
        case CodeType():
            return [thing.co_code, *thing.co_names, *thing.co_consts]
        case ModuleType():
            return [thing.__name__, getattr(thing, "__version__", None)]
        case type() | FunctionType() if not _is_the_users(thing.__module__, own):
            package = sys.modules.get(str(thing.__module__).partition(".")[0])
            return [thing.__qualname__, package]
        case type():
            return [*thing.__bases__, *(part for name, part in vars(thing).items() if name not in _NOT_BEHAVIOUR)]
        case FunctionType():
            return _parts_of_function(thing, own)
        case MethodType():
            return [thing.__func__, thing.__self__]
        case staticmethod() | classmethod():
            return [thing.__func__]
        case property():
            return [thing.fget, thing.fset]
        case cached_property():
            return [thing.func]
        case partial():
            return [thing.func, thing.args, thing.keywords]
        case re.Pattern():
            return [thing.pattern, thing.flags]
        case Mapping():
            return [*thing.keys(), *thing.values()]
        case set() | frozenset():
            return sorted(thing, key=repr)
        case list() | tuple():
            return [len(thing), *thing]
    if _is_the_users(type(thing).__module__, own):
        return [type(thing), getattr(thing, "__dict__", None)]
    return [type(thing), inspect.getattr_static(thing, "__wrapped__", None)]  # as of a cached function


def _parts_of_function(function: FunctionType, own: set[str]) -> Iterator[object]:
    yield from (function.__code__, function.__defaults__, function.__kwdefaults__)
    names = list(dict.fromkeys(_names(function.__code__)))
    used = [function.__globals__[name] for name in names if name in function.__globals__]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # a cell that is still empty
            used.append(cell.cell_contents)
    yield from used

    # Of a module, the code may use any attribute that it names.
    modules = [module for module in used if isinstance(module, ModuleType)]
    for module in modules:
        if not _is_the_users(module.__name__, own):
            continue
        for name in names:
            part = vars(module).get(name)
            if isinstance(part, ModuleType) and part not in modules:
                modules.append(part)
            yield part
    yield from map(_source_of_the_users_module, _imports(function.__code__))


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner)


def _imports(code: CodeType) -> list[str]:
    """The modules that a function imports only when it runs."""
    return [step.argval for step in dis.get_instructions(code) if step.opname == "IMPORT_NAME"]


def _source_of_the_users_module(name: str) -> bytes | None:
    """Such a module may not be loaded yet, so its file has to stand for it."""
    try:
        spec = find_spec(name)
    except (ImportError, ValueError):
        return None
    if spec is None or not spec.has_location or not spec.origin or spec.origin.startswith(_INSTALLED):
        return None
    return Path(spec.origin).read_bytes()


def _is_the_users(module_name: str | None, own: set[str]) -> bool:
    if module_name in own:
        return True
    file = getattr(sys.modules.get(module_name or ""), "__file__", None)
    is_ours = str(module_name).partition(".")[0] == "workbench"
    return isinstance(file, str) and not file.startswith(_INSTALLED) and not is_ours
