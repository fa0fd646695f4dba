"""Values in a Python-style call. A template writes few kinds of literal, and a model may write any."""

import ast
import json
import warnings
from contextlib import suppress

from .cursor import Cursor
from .escapes import SURROGATE
from .patterns import stops
from .reading import Path

QUOTES = ('"""', "'''", '"', "'")
_DEPTHS = dict.fromkeys("([{", 1) | dict.fromkeys(")]}", -1)
_SIGNS = stops(*QUOTES, *_DEPTHS, ",", ":")


async def unusual_literal(cursor: Cursor, path: Path) -> str | None:
    """Read a literal such as `+3`, `r"a"` or a tuple as one span, and return it as JSON. None if there is none."""
    trial = cursor.trial()
    if not await _pass_literal(trial):
        return None
    written = trial.since(0)
    with suppress(SyntaxError, ValueError, TypeError, RecursionError, MemoryError), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about an unknown escape, which Python keeps as it is
        meaning = ast.literal_eval(f"({written},)")[0]
        text = json.dumps(meaning, ensure_ascii=False, allow_nan=False)
        if not SURROGATE.search(text):
            end = cursor.at + len(written.rstrip())
            cursor.catch_up(trial, [written])
            cursor.mark("value", path, meaning if isinstance(meaning, str) else text, end)
            return text
    return None


async def _pass_literal(trial: Cursor) -> bool:
    depth, quote = 0, ""
    while True:
        await trial.until(stops(quote, "\\\\", "\\" + quote[0]) if quote else _SIGNS)
        if not trial.stop:
            return False
        sign = trial.stop[0]
        if sign in QUOTES:
            quote = "" if quote else sign
        depth += _DEPTHS.get(sign, 0)
        if depth < 0 or (depth == 0 and sign in ",:"):
            return True
        trial.advance(len(sign))
