"""Values as JSON, as Python or Node.js prints them, and as a shell quotes them. Nothing in them is evaluated."""

import ast
import json
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate
from typing import Any

MAX_NESTING = 150
MAX_PRINTED = 4 << 20  # characters of one printed object, as Python's parser needs a hundred times that in memory
TOKEN = re.compile(r""""(?:[^"\\]|\\\n?.)*+"?|'(?:[^'\\]|\\\n?.)*+'?|[(\[{}\])]""")
_DEPTH = {"(": 1, "[": 1, "{": 1, ")": -1, "]": -1, "}": -1}
_OPENING = re.compile(r"""\{(?=\s*+["'\w])|\b(?:error|err|body)=(?=")""")  # the second as structured logs write it
_MOST_VALUES = 30
_NAMES = {"true": True, "false": False}
# A string, which stays as it is; an enum as Python prints it; or a string in Node.js's backticks.
_NOT_PYTHON = re.compile(
    r""""{3}.*?"{3}|"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|<[\w.]++: (?P<enum>'\w*+'|\d++)>|`(?P<ticked>[^`]*+)`""",
    re.DOTALL,
)
_WORD = re.compile(
    r"""(?P<gap>(?:[ \t]|[\\^`][ \t]*\n)++)|'(?P<single>[^']*+)'|\$'(?P<c>(?:[^'\\]|\\.)*+)'"""
    r"""|"(?P<double>(?:[^"\\]|\\.)*+)"|\\(?P<escaped>.)|(?P<bare>[^\s'"\\])""",
    re.DOTALL,
)


class TooDeep(ValueError):
    """A value is nested deeper than `MAX_NESTING`."""


def end_of_value(text: str, start: int) -> int | None:
    """Where the bracket or string at `start` is closed."""
    depth = 0
    for token in TOKEN.finditer(text, start):
        depth += _DEPTH.get(token[0], 0)
        if depth > MAX_NESTING:
            raise TooDeep
        if depth <= 0:
            return token.end()
    return None


def is_too_deep(text: str) -> bool:
    if text.count("{") + text.count("[") <= MAX_NESTING:
        return False
    depths = accumulate(_DEPTH.get(token[0], 0) for token in TOKEN.finditer(text))
    return any(depth > MAX_NESTING for depth in depths)


def values_in(text: str) -> Iterator[Any]:
    """The first objects that stand in the text, as JSON or as Python or Node.js prints them."""
    at = 0
    for _ in range(_MOST_VALUES):
        if not (opening := _OPENING.search(text, at)):
            return
        at = opening.end()
        start = at - 1 if opening[0] == "{" else at
        for read in (json.loads, python_value):
            with suppress(ValueError):
                if end := end_of_value(text, start):
                    yield read(text[start:end])
                    at = end
                break


def python_value(text: str) -> Any:
    """A printed object becomes the dictionary of its fields. Raises `ValueError` for anything but data."""
    try:
        with warnings.catch_warnings(action="ignore"):  # about unknown escapes
            return _value(ast.parse(_NOT_PYTHON.sub(_as_python, text), mode="eval").body)
    except (SyntaxError, RecursionError, MemoryError) as error:
        raise ValueError(error) from None


def _as_python(found: re.Match[str]) -> str:
    if found["ticked"] is not None:
        return '"' + found["ticked"].replace('"', '\\"') + '"'
    return found["enum"] or found[0]


def _value(node: ast.expr | None) -> Any:
    match node:
        case ast.Constant(str() as text):  # JSON's escapes may spell a character as a surrogate pair
            return text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
        case ast.Constant(int() | float() | None as value):
            return value
        case ast.Constant(bytes() as data):
            return data.decode("latin-1")
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as number)):
            return -number
        case ast.BinOp(left, ast.Add(), ast.Constant(str() as text)):  # Node.js prints a long string in pieces
            return f"{_value(left)}{text}"
        case ast.Name(name) if name not in ("Object", "Array"):  # Node.js prints those for what it leaves out
            return _NAMES.get(name)
        case ast.List(items) | ast.Tuple(items):
            return [_value(item) for item in items]
        case ast.Dict(keys, values):
            names = (key.id if isinstance(key, ast.Name) else str(_value(key)) for key in keys)
            return dict(zip(names, map(_value, values), strict=True))
        case ast.Call(ast.Name(), [], keywords):
            return {str(keyword.arg): _value(keyword.value) for keyword in keywords}
    raise ValueError("not plain data")


def shell_words(text: str, start: int) -> tuple[list[str], int]:
    """The words of the command at `start`, and where it ends. `shlex` takes quadratic time over a long word."""
    words: list[list[str]] = [[]]
    while part := _WORD.match(text, start):
        start, kind = part.end(), str(part.lastgroup)
        if kind == "gap":
            words.append([])
        elif kind == "c":
            with warnings.catch_warnings(action="ignore"):
                words[-1].append(part[kind].encode("latin-1", "backslashreplace").decode("unicode_escape", "replace"))
        else:
            words[-1].append(re.sub(r'\\([$`"\\])|\\\n', r"\1", part[kind]) if kind == "double" else part[kind])
    return ["".join(word) for word in words], start
