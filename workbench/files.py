"""Reading users' files, writing ours without loss, and the cache."""

import errno
import gzip
import io
import json
import os
import re
import shutil
import sys
import uuid
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

import platformdirs
from filelock import FileLock

from workbench.errors import InputError, WorkbenchError
from workbench.redact import mask
from workbench.text import for_python, printable, utf8

MAX_FILE_BYTES = 512 << 20
KERNEL_OF_A_COMMAND = "WORKBENCH_HEADLESS"  # set in a kernel whose notices are read in a terminal
_BLANK = re.compile(r"\s*")


def bundled(name: str) -> Path:
    """The `fixtures`, `data` or `notebooks` folder: inside a wheel's package, or beside it in a checkout."""
    package = Path(__file__).parent
    return package / "bundled" / name if (package / "bundled").is_dir() else package.parent / name


def notify(message: str) -> None:
    # A notebook shows standard error in red, as if something had failed.
    if type(sys.stderr).__module__.startswith("ipykernel") and KERNEL_OF_A_COMMAND not in os.environ:
        print(printable(for_python(mask(message))), flush=True)
    else:
        print(printable(mask(message)), file=sys.stderr, flush=True)


def is_gzip(path: Path) -> bool:
    return ".gz" in path.suffixes[-2:]


def read_bytes(path: Path) -> bytes:
    """A file's content, unpacked if it is gzipped."""
    return unpacked(read_stored(path), path)


def read_stored(path: Path) -> bytes:
    with _reading(path), path.open("rb") as file:
        return _within_limit(file.read(MAX_FILE_BYTES + 1) if path.stat().st_size <= MAX_FILE_BYTES else None, path)


def unpacked(stored: bytes, path: Path) -> bytes:
    if not is_gzip(path):
        return stored
    with _reading(path), gzip.open(io.BytesIO(stored)) as file:
        return _within_limit(file.read(MAX_FILE_BYTES + 1), path)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}. Check the path and the file.") from None


def _within_limit(data: bytes | None, path: Path) -> bytes:
    if data is None or len(data) > MAX_FILE_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_FILE_BYTES >> 20} MB. Split the file.")
    return data


def read_text(path: Path, encoding: str = "utf-8-sig") -> str:
    """A file's text with its line ends as they are, since they may be a model's own."""
    data = read_bytes(path)
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}:{line}: not UTF-8 text. Save the file as UTF-8.") from None


def refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")


def read_records(path: Path, text: str | None = None) -> Iterator[tuple[int, Any]]:
    """Each JSON value in a file with the line on which it starts, whether on one line or pretty-printed."""
    text, decoder = read_text(path) if text is None else text, json.JSONDecoder(parse_constant=refuse_constant)
    end, counted, line = 0, 0, 1
    while (blank := _BLANK.match(text, end)) and (start := blank.end()) < len(text):
        line, counted = line + text.count("\n", counted, start), start
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            cause = f"{error.msg.removesuffix(' at')} at line {error.lineno}, column {error.colno}"
            raise InputError(f"{path}:{line}: not valid JSON ({cause}). Mend or remove the record.") from None
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path}:{line}: not valid JSON ({error}). Mend or remove the record.") from None
        yield line, value


def read_json(path: Path, text: str | None = None) -> Any:
    """`text` is the file's, where that has been read already."""
    records = list(read_records(path, text))
    if len(records) != 1:
        raise InputError(f"{path}: holds {len(records)} JSON values. It must hold exactly one.")
    return records[0][1]


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn a full disk or a read-only folder into a message."""
    try:
        yield
    except OSError as error:
        remedy = "Free some space" if error.errno in (errno.ENOSPC, errno.EDQUOT) else "Make it writable"
        other = "set WORKBENCH_CACHE to" if path.is_relative_to(cache_dir()) else "choose"
        step = f"{remedy}, or {other} another folder."
        raise WorkbenchError(f"Cannot write {path}: {error.strerror or error}. {step}") from None


def check_writable(folder: Path) -> None:
    """Fail before long work whose result could not be kept."""
    probe = folder / f".{uuid.uuid4().hex}"
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        probe.touch()
        probe.unlink()


def write_atomically(path: Path, content: str | bytes) -> None:
    """Readers see the old file or the new one, whatever happens in between."""
    data = utf8(content) if isinstance(content, str) else content
    write_stored(path, gzip.compress(data, compresslevel=6, mtime=0) if is_gzip(path) else data)


def write_stored(path: Path, data: bytes) -> None:
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def write_json(path: Path, value: object, indent: int | None = None) -> None:
    write_atomically(path, json.dumps(value, ensure_ascii=False, indent=indent) + "\n")


def write_json_lines(path: Path, values: Iterable[object]) -> None:
    write_atomically(path, "".join(json.dumps(value, ensure_ascii=False) + "\n" for value in values))


def cache_dir() -> Path:
    return Path(os.environ.get("WORKBENCH_CACHE") or platformdirs.user_cache_dir("toolcall-workbench")).absolute()


def is_complete(folder: Path) -> bool:
    return (folder / ".complete").exists()


def cached(name: str, build: Callable[[Path], None]) -> Path:
    """A folder of the cache, built once. It is built in place, as environments cannot be moved."""
    folder = cache_dir() / name
    if is_complete(folder):
        return folder
    with writing(folder), _lock(folder):
        if not is_complete(folder):
            shutil.rmtree(folder, ignore_errors=True)  # what an interrupted build left
            try:
                build(folder)
                (folder / ".complete").touch()
            except BaseException:
                shutil.rmtree(folder, ignore_errors=True)
                raise
    return folder


def uncache(folder: Path) -> None:
    with writing(folder), _lock(folder):
        (folder / ".complete").unlink(missing_ok=True)
        shutil.rmtree(folder)


def _lock(folder: Path) -> FileLock:
    folder.parent.mkdir(parents=True, exist_ok=True)
    return FileLock(f"{folder}.lock")
