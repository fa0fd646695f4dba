"""The third stage: the layer at fault, from a symptom's code and evidence. `layers.toml` is the table."""

from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

Severity = Literal["error", "warning", "note"]


class Code(NamedTuple):
    layer: str
    severity: Severity
    advice: str


class Evidence(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Something that moves the symptoms of some codes to another layer."""

    codes: frozenset[str]
    layer: str
    advice: str = ""
    settles: bool = False  # it tells the model from the provider's parser


class _Table(msgspec.Struct, forbid_unknown_fields=True):
    codes: dict[str, dict[str, tuple[Severity, str]]]  # by layer
    evidence: dict[str, Evidence]


@cache
def _table() -> _Table:
    return msgspec.toml.decode(Path(__file__).with_suffix(".toml").read_bytes(), type=_Table)


@cache
def codes() -> dict[str, Code]:
    found = {}
    for layer, entries in _table().codes.items():
        for code, (severity, advice) in entries.items():
            found[code] = Code(layer, severity, advice)
    return found


def row_for(code: str, evidence: str) -> Evidence:
    """The row of that evidence if it bears on the code, and else the code's usual layer."""
    row = _table().evidence[evidence] if evidence else None
    return row if row and code in row.codes else Evidence(frozenset(), codes()[code].layer)
