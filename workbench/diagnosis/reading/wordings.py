"""The words of the errors that we know. `wordings.toml` is the table."""

import re
from functools import cache
from pathlib import Path
from typing import Literal

import msgspec


class Wording(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    code: str
    pattern: str
    source: str
    beside: str = ""
    only: Literal["", "refusal", "failure", "client"] = ""
    evidence: str = ""
    advice: str = ""


class _Table(msgspec.Struct, forbid_unknown_fields=True):
    statuses: dict[int, str]
    wordings: list[Wording]


@cache
def _table() -> _Table:
    return msgspec.toml.decode(Path(__file__).with_suffix(".toml").read_bytes(), type=_Table)


def wordings() -> list[Wording]:
    return _table().wordings


def implied_status(words: str) -> int | None:
    """The HTTP status that usually comes with these words."""
    return next((status for status, pattern in _table().statuses.items() if find_words(pattern, words)), None)


def find_words(pattern: str, lowered: str) -> re.Match[str] | None:
    return _compiled(pattern).search(lowered)


@cache
def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern.replace(" ", r"[\W_]{0,200}+"), re.DOTALL)
