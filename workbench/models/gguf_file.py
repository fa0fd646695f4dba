"""The metadata at the start of a GGUF file: its chat template and its vocabulary. The weights are never read."""

import mmap
import struct
from pathlib import Path
from typing import Any

from workbench.errors import InputError
from workbench.trace import Json

_NUMBERS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
_STRING, _ARRAY = 8, 9


def is_gguf(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return file.read(4) == b"GGUF"
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the path and the file.") from None


def read_metadata(path: Path) -> Json:
    # The `gguf` library makes an array of each string, which takes many seconds for one vocabulary.
    try:
        if not is_gguf(path):
            raise InputError(f"{path} is not a GGUF file. Download it again, or give the model's chat template.")
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return _Header(data).metadata()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the path and the file.") from None
    except (EOFError, KeyError, RecursionError) as error:
        cause = "is truncated: it ends inside its metadata" if isinstance(error, EOFError) else "has damaged metadata"
        raise InputError(f"{path} {cause}. Download it again.") from None


class _Header:
    def __init__(self, data: mmap.mmap) -> None:
        self._data, self._at = data, 0

    def metadata(self) -> Json:
        _magic, _version, _tensors, count = struct.unpack("<4sIQQ", self._take(24))
        found = {}
        for _ in range(count):
            key = self._value(_STRING)
            [kind] = self._numbers("I")
            found[key] = self._value(kind)
        return found

    def _take(self, size: int) -> bytes:
        if self._at + size > len(self._data):
            raise EOFError
        self._at += size
        return self._data[self._at - size : self._at]

    def _numbers(self, code: str, count: int = 1) -> tuple[Any, ...]:
        data = self._take(struct.calcsize(f"<{code}") * count)
        return struct.unpack(f"<{count}{code}", data)

    def _value(self, kind: int) -> Any:
        if kind == _STRING:
            return self._take(int.from_bytes(self._take(8), "little")).decode(errors="replace")
        if kind != _ARRAY:
            return self._numbers(_NUMBERS[kind])[0]
        item, count = struct.unpack("<IQ", self._take(12))
        if item in _NUMBERS:
            return self._numbers(_NUMBERS[item], count)
        return [self._value(item) for _ in range(count)]
