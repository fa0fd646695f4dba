"""What a worker puts in place of GPU packages, other parts of a server, and chance. No parser is among them."""

import abc
import ast
import importlib.util
import inspect
import random
import sys
import traceback
import uuid
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

from .faults import DriverFault

used: set[str] = set()  # stubs that were touched; during a request that would make its result worthless
_ids = random.Random()
_IMPORTING = "<frozen importlib._bootstrap"


def is_stub(thing: object) -> bool:
    return "_stub_of" in getattr(thing, "__dict__", ())


def _note_use(stub: "_Inert") -> None:
    """Not during an import: what a module makes of a stub is a stub again, and counts when that is touched."""
    files = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe()))
    if is_stub(stub) and not any(file.startswith(_IMPORTING) for file in files):
        used.add(stub._stub_of)


class _Inert(abc.ABCMeta):
    """A stub is a class, so that it can be subclassed and used in annotations. Its subclasses are ordinary."""

    _stub_of: str

    def __getattr__(cls, name: str) -> Any:
        if name.startswith(("__", "_abc")) or not is_stub(cls):
            raise AttributeError(name)
        setattr(cls, name, member := _inert(f"{cls._stub_of}.{name}"))
        return member

    def __call__(cls, *arguments: Any, **options: Any) -> Any:
        if not is_stub(cls):
            return super().__call__(*arguments, **options)
        _note_use(cls)
        match arguments:
            case [FunctionType() | type() as decorated] if not is_stub(decorated):
                return decorated
        return cls

    def __bool__(cls) -> bool:
        _note_use(cls)
        return not is_stub(cls)  # so every `is_available()` says no

    def __iter__(cls) -> Any:
        _note_use(cls)
        return iter(())

    def __int__(cls) -> int:
        _note_use(cls)
        return 0

    def _itself(cls, *_: object) -> Any:
        _note_use(cls)
        return cls

    __getitem__ = __setitem__ = __enter__ = __exit__ = __add__ = __sub__ = __mul__ = __rmul__ = __truediv__ = _itself


def _inert(name: str) -> Any:
    members = {
        "_stub_of": name,
        "__module__": name.partition(".")[0],
        "__init__": lambda *_, **__: None,
        "__init_subclass__": lambda *_, **__: None,
        "__get_pydantic_core_schema__": lambda *_: {"type": "any"},
    }
    return _Inert(name.rpartition(".")[2], (), members)


class _InertModule(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name in ("npu", "musa", "hpu", "mlu"):  # engines probe for these accelerators
            raise AttributeError(name)
        setattr(self, name, member := _inert(f"{self.__name__}.{name}"))
        return member

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return _inert(self.__name__)(*arguments, **options)


class _Finder:
    def __init__(self, names: tuple[str, ...]) -> None:
        self._prefixes = tuple(f"{name}." for name in names)

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if f"{name}.".startswith(self._prefixes) else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _InertModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        vars(module).update(_stub_of=module.__name__, __version__="2.13.0")


def check_unused() -> None:
    if used:
        raise DriverFault(f"the engine used {min(used)}, which is only a stub here; give a full install with --python")


def stub_modules(*names: str) -> None:
    sys.meta_path.insert(0, _Finder(names))


class _AbsentPackages:
    """Asked last, it stubs what a module of the engine imports at its top. An import in a `try` may fail."""

    def __init__(self, engine: str) -> None:
        self._engine = engine

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        frame: Any = sys._getframe(1)
        while frame.f_code.co_filename.startswith(_IMPORTING):
            frame = frame.f_back
        importer = frame.f_globals.get("__name__", "").partition(".")[0]
        if "." in name or importer != self._engine or frame.f_code.co_name != "<module>":
            return None
        file, folders = Path(frame.f_code.co_filename), list(sys.modules[self._engine].__path__)
        if file.is_relative_to(folders[0]):  # a checkout's new import may be a typo, on which a server would crash
            installed = Path(folders[-1], file.relative_to(folders[0]))
            if not (installed.exists() and name.encode() in installed.read_bytes()):
                return None
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Try) and node.lineno <= frame.f_lineno <= (node.body[-1].end_lineno or 0):
                return None
        stub_modules(name)
        return _Finder((name,)).find_spec(name)


def stub_absent_packages(engine: str, *names: str) -> None:
    """`names` are stubbed for every importer, if they are absent."""
    absent = [name for name in names if not importlib.util.find_spec(name)]
    # These two work without torch, provided that they look for it before its stub exists.
    import transformers.utils

    transformers.utils.is_torch_available(), transformers.utils.is_torchvision_available()
    if importlib.util.find_spec("tvm_ffi"):
        importlib.import_module("tvm_ffi")
    stub_modules(*absent)
    sys.meta_path.append(_AbsentPackages(engine))
    if "torch" in absent:
        import torch.distributed
        import torch.library

        torch.get_num_threads = torch.set_num_threads = lambda *_: 1
        torch.distributed.is_initialized = lambda: False  # which a warning asks before it is logged
        torch.version.cuda = torch.version.hip = torch.version.xpu = None
        torch.iinfo = torch.finfo = lambda dtype: SimpleNamespace(min=-128, max=127, bits=8, eps=1.0, tiny=1.0)
        for kind in ("int", "uint", "float", "bfloat"):
            for bits in (8, 16, 32, 64):
                getattr(torch, f"{kind}{bits}").itemsize = bits // 8
        torch.bool.itemsize = 1
        torch.library.infer_schema = lambda *_, **__: ""
        torch.library.Library.ns = "vllm"


class Stub:
    """A part of the server that needs a GPU. Asking it for more than it has fails in our file, so we get the blame."""

    def __init__(self, **fields: Any) -> None:
        vars(self).update(fields)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"the stub for a part of the server has no {name!r}")


def fitted(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """Call with those of the options that this version of the engine takes."""
    taken = inspect.signature(function).parameters
    return function(*arguments, **{name: value for name, value in options.items() if name in taken})


def pin_randomness() -> None:
    """So that call ids, and with them whole traces, repeat from run to run."""
    uuid.uuid4 = lambda: uuid.UUID(int=_ids.getrandbits(128), version=4)


def rewind_randomness() -> None:
    _ids.seed(0)
    random.seed(0)
