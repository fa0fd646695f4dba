"""The kinds of argument that many calls take."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

Names = str | Iterable[str]
Sources = str | Path | Iterable[str | Path]


def several(given: object) -> list[Any]:
    """Wherever a call takes several of a thing, one will do."""
    if isinstance(given, Iterable) and not isinstance(given, str | type | dict):
        return list(given)
    return [given]
