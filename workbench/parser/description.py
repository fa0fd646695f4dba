"""A format as data: all that the reader needs to know of how a model writes its turn.

A pattern is text with slots in it, such as `<tool_call>$NAME$ARGUMENTS</tool_call>`. `patterns.py` lists the slots.
"""

from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any, Literal

# A named scheme, or a table from what is written to the character that it stands for.
Escapes = Literal["none", "json", "python", "html", "url"] | dict[str, str]


@dataclass(frozen=True)
class Notation:
    """How a value is written so that it shows its own type. The default is JSON."""

    quotes: tuple[str, ...] = ('"',)
    escapes: Escapes = "json"
    bare_keys: bool = False
    words: dict[str, str] = field(default_factory=dict)  # other spellings of true, false and null


@dataclass(frozen=True)
class Argument:
    """One way to write an argument, as a pattern with `$KEY` and `$VALUE`."""

    pattern: str
    # string: the value is a string with no quotes. other: it is any other value, in the notation.
    # either: one of those two, and only the tool's schema says which. literal: any value, in the notation.
    holds: Literal["string", "other", "either", "literal"] = "either"
    escapes: Escapes = "none"


@dataclass(frozen=True)
class Calls:
    """One way to write a run of calls: `open`, calls with `separator` between them, and `close`."""

    call: tuple[str, ...]  # patterns, the usual one first
    open: str = ""
    separator: str = ""
    close: str = ""
    bare: bool = False  # no marker announces it, so it counts only where no text has begun

    def __post_init__(self) -> None:
        if not self.call:
            raise ValueError("`call` needs a pattern")


@dataclass(frozen=True)
class Envelope:
    """The keys of a call that is written as one object."""

    name: tuple[str, ...] = ("name",)
    arguments: tuple[str, ...] = ("arguments", "parameters")
    ignored: tuple[str, ...] = ("id", "type")


@dataclass(frozen=True)
class Format:
    calls: tuple[Calls, ...] = ()
    envelope: Envelope = field(default_factory=Envelope)
    notation: Notation = field(default_factory=Notation)
    arguments: tuple[Argument, ...] = ()  # none where the arguments are one object in the notation
    argument_separator: str = ""
    quoted_arguments: bool = False  # that object is written inside a string
    key_escapes: Escapes = "none"
    list_item: str | None = None  # where lists and objects are nested arguments, the key of a list's items
    reasoning_open: str | None = None
    reasoning_close: tuple[str, ...] = ()
    text_open: tuple[str, ...] = ()
    text_close: tuple[str, ...] = ()
    ending: str = ""  # whitespace that stands before the stop token
    padded: bool = False  # whether whitespace between text and markup only separates them
    harmony: bool = False  # its headers have fields in any order, which no pattern says, so it has its own reader

    def patterns(self) -> list[str]:
        """All the text that the format itself writes."""
        found = [self.reasoning_open or "", *self.reasoning_close, *self.text_open, *self.text_close]
        for calls in self.calls:
            found += [calls.open, *calls.call, calls.separator, calls.close]
        found += [argument.pattern for argument in self.arguments]
        return [pattern for pattern in (*found, self.argument_separator, *self.notation.quotes) if pattern]


_PARTS: dict[str, type] = {"calls": Calls, "envelope": Envelope, "notation": Notation, "arguments": Argument}


def to_data(value: Any) -> Any:
    """A format as JSON values, without its defaults."""
    if isinstance(value, tuple):
        return list(map(to_data, value))
    if not is_dataclass(value):
        return value
    defaults = {it.name: it.default_factory() if callable(it.default_factory) else it.default for it in fields(value)}
    return {name: to_data(part) for name, part in vars(value).items() if part != defaults[name]}


def from_data(data: Any, kind: type | None = Format) -> Any:
    if isinstance(data, list):
        return tuple(from_data(item, kind) for item in data)
    if kind is None or not isinstance(data, dict):
        return data
    return kind(**{name: from_data(part, _PARTS.get(name)) for name, part in data.items()})
