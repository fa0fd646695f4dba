"""A finding: one fault, tied to its bytes, its token and the step that made it final."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

from workbench.judge.call_fragments import ViolationCode
from workbench.judge.source_map import Range, SourceMap

Kind = Literal[
    "leaked-marker",
    "dropped-whitespace",
    "dropped-text",
    "added-text",
    "misrouted-text",
    "changed-type",
    "missing-call",
    "phantom-call",
    "invalid-json",
    "parser-error",
    "wrong-finish-reason",
    "blocked-by-grammar",
    "modes-disagree",
    "request-refused",
    "off-format",
    "ambiguous",
    "id-missing",
    ViolationCode,
]
KINDS: tuple[Kind, ...] = get_args(Kind)
PUBLIC_FIELDS = ("kind", "field", "text", "start", "end", "token", "step", "strategy", "message")


class Mark(NamedTuple):
    """Characters of a message. A channel is `content`, `reasoning_content`, `name:N` or `arguments:N`."""

    channel: str
    start: int
    end: int


@dataclass(frozen=True)
class Finding:
    kind: Kind
    field: str
    text: str
    start: int  # bytes of the raw output
    end: int
    token: int | None  # the one that holds `start`
    message: str
    got: Mark | None = None
    wanted: Mark | None = None
    soft: bool = False  # only whitespace around a text field, which `soft-v1` forgives
    strategy: str | None = None
    step: int | None = None  # after which the response could no longer come out right; None without a trace
    strategies: tuple[str, ...] = ()  # in a case's findings, all that show this fault


def finding_at(
    source_map: SourceMap,
    source: Range,
    kind: Kind,
    field: str,
    text: str,
    message: str,
    got: Mark | None = None,
    wanted: Mark | None = None,
) -> Finding:
    """A finding about the characters `source` of the raw output."""
    start, end = source
    return Finding(
        kind, field, text, source_map.byte(start), source_map.byte(end), source_map.token(start), message, got, wanted
    )
