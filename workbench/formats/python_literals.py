"""Values in a Python-style call. A template writes few kinds of literal, and a model may write any."""

import ast
import json
import re
import warnings
from contextlib import suppress

from workbench.formats.cursor import Cursor, Cut, OffFormat, Path
from workbench.formats.escapes import SURROGATE
from workbench.formats.values import value
from workbench.parser.description import Notation

_STRING_OR_SIGN = re.compile(r"""(?s)("{3}|'{3}|["'])(?:\\.|(?!\1)[^\\])*+\1?|[][(){},]""")
_DEPTHS = dict.fromkeys("([{", 1) | dict.fromkeys(")]}", -1)


def python_literal(cursor: Cursor, path: Path, notation: Notation) -> str:
    """The usual kinds are read part by part. Any other, such as `+3` or a tuple, is one span."""
    cursor.blank()
    end = _end_of_value(cursor.raw, cursor.at)
    if end is None and cursor.raw.startswith(('"""', "'''"), cursor.at):
        cursor.take(len(cursor.raw), "value", path)
        raise Cut
    if end is None or _is_usual(cursor, end, notation):
        return value(cursor, path, notation)
    written = cursor.raw[cursor.at : end].rstrip()
    with suppress(SyntaxError, ValueError, TypeError, RecursionError, MemoryError), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about an unknown escape, which Python keeps as it is
        meaning = ast.literal_eval(f"({written},)")[0]
        text = json.dumps(meaning, ensure_ascii=False, allow_nan=False)
        if not SURROGATE.search(text):
            cursor.take(cursor.at + len(written), "value", path, meaning if isinstance(meaning, str) else text)
            return text
    return value(cursor, path, notation)  # which says what is wrong


def _end_of_value(raw: str, start: int) -> int | None:
    depth = 0
    for part in _STRING_OR_SIGN.finditer(raw, start):
        depth += _DEPTHS.get(part[0], 0)
        if depth < 0 or (depth == 0 and part[0] == ","):
            return part.start()
    return None


def _is_usual(cursor: Cursor, end: int, notation: Notation) -> bool:
    trial = cursor.trial(cursor.at)
    try:
        value(trial, (), notation)
    except (Cut, OffFormat):
        return False
    return trial.past_blank(trial.at) == end
