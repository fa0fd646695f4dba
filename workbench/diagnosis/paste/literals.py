"""Values as Python prints them and as a shell quotes them. They are parsed, and nothing in them is evaluated."""

import ast
import re
import warnings
from typing import Any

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
        case ast.Constant(str() | int() | float() | None as value):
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
