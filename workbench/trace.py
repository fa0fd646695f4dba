"""The trace, which is the one record of a response, and the parse that a client assembles from it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any, Literal

from workbench.parser.reading import Call as Call
from workbench.parser.reading import Parse as Parse

Json = dict[str, Any]
NONSTREAM = "nonstream"


@dataclass(frozen=True, slots=True)
class Token:
    """One token. `added` and `special` are the tokenizer's own flags; approximate text tokens have no id."""

    data: bytes
    id: int | None = None
    kind: Literal["text", "added", "special"] = "text"

    @property
    def text(self) -> str:
        return self.data.decode(errors="backslashreplace")


def offsets(tokens: Sequence[Token]) -> list[int]:
    """The byte at which each token starts, and last the total length."""
    return [0, *accumulate(len(token.data) for token in tokens)]


@dataclass(frozen=True, slots=True)
class CallDelta:
    """A fragment of a call. None stands for a field that was not sent."""

    index: int | None = None
    id: str | None = None
    name: str | None = None
    arguments: str | None = None


@dataclass(frozen=True, slots=True)
class Delta:
    content: str = ""
    reasoning: str = ""
    calls: tuple[CallDelta, ...] = ()
    finish_reason: str | None = None
    error: str | None = None


@dataclass(frozen=True, slots=True)
class Step:
    """What came out once the first `fed` tokens had gone in.

    A stream's last step is the end of the output. It feeds no token, so it repeats the `fed` before it.
    """

    fed: int
    deltas: tuple[Delta, ...] = ()
    seconds: float = 0.0
    inside: Json | None = None  # what the parser did in this step, where the engine can tell


@dataclass(frozen=True)
class Trace:
    """One response. `strategy` is its chunking, or `nonstream` for a response of one step."""

    strategy: str
    steps: tuple[Step, ...]
    traceback: str | None = None

    @property
    def deltas(self) -> list[Delta]:
        return [delta for step in self.steps for delta in step.deltas]

    @property
    def finish_reason(self) -> str | None:
        return next((delta.finish_reason for delta in reversed(self.deltas) if delta.finish_reason), None)

    @cached_property
    def parse(self) -> Parse:
        return assemble(self.deltas)


def assemble(deltas: Iterable[Delta]) -> Parse:
    """Join deltas as an OpenAI client does: calls by index, every string by concatenation."""
    deltas = list(deltas)
    fragments: dict[int, list[CallDelta]] = {}
    for delta in deltas:
        for fragment in delta.calls:
            fragments.setdefault(fragment.index or 0, []).append(fragment)
    return Parse(
        "".join(delta.content for delta in deltas) or None,
        "".join(delta.reasoning for delta in deltas) or None,
        tuple(_join(fragments[index]) for index in sorted(fragments)),
        next((delta.error for delta in deltas if delta.error), None),
    )


def _join(fragments: list[CallDelta]) -> Call:
    arguments = [fragment.arguments for fragment in fragments if fragment.arguments is not None]
    return Call(
        "".join(fragment.name or "" for fragment in fragments),
        "".join(arguments) if arguments else None,
        next((fragment.id for fragment in fragments if fragment.id), None),
    )
