"""A reading: the role of each character of raw output, and the message that it spells."""

from dataclasses import dataclass
from typing import Literal

Role = Literal["markup", "reasoning", "content", "name", "key", "value"]
Path = tuple[str | int, ...]


@dataclass(frozen=True, slots=True)
class Call:
    """A tool call as a client holds it. `arguments` is the text that was sent, valid JSON or not."""

    name: str
    arguments: str | None
    id: str | None = None


@dataclass(frozen=True, slots=True)
class Parse:
    """A whole message. `exception` reads "Type: message" when the engine raised."""

    content: str | None = None
    reasoning_content: str | None = None
    tool_calls: tuple[Call, ...] = ()
    exception: str | None = None


@dataclass(frozen=True, slots=True)
class Span:
    """`raw[start:end]`, which stands for `text`.

    An escape is a span of its own, so `text` is either the raw slice or the decoding of one escape. Markup has none.
    """

    start: int
    end: int
    role: Role
    text: str = ""
    call: int | None = None  # which call it is part of, markup included
    path: Path = ()  # where in the arguments a key or value is


@dataclass(frozen=True)
class Reading:
    spans: tuple[Span, ...]  # in order, and covering the raw output with no gap
    parse: Parse  # holds only calls that were read to their end
    unfinished: bool = False  # the output ends inside a call
    problem: tuple[int, str] | None = None  # the offset and description of the first thing off format or ambiguous
    ambiguous: bool = False  # that problem is a doubt which the format leaves, and no proof of a model's fault
    unclosed: bool = False  # the output ends inside a call, or inside the section around whole ones
    ids: tuple[str | None, ...] = ()  # for each call of the parse, the id or number that the model wrote for it

    @property
    def is_sound(self) -> bool:
        return not self.problem and not self.unclosed
