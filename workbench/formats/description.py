"""A format as data: all that the reader needs to know of how a model writes its turn.

A pattern is text with slots in it, such as `<tool_call>$NAME$ARGUMENTS</tool_call>`. `patterns.py` lists the slots.
"""

from typing import Annotated, Literal

from msgspec import Meta, Struct

# A named scheme, or a table from what is written to the character that it stands for.
Escapes = Literal["none", "json", "python", "html", "url"] | dict[str, str]


class Data(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A value that is saved with a model."""


class Notation(Data, frozen=True):
    """How a value is written so that it shows its own type. The default is JSON."""

    quotes: tuple[str, ...] = ('"',)
    escapes: Escapes = "json"
    bare_keys: bool = False
    words: dict[str, str] = {}  # other spellings of true, false and null


class Argument(Data, frozen=True):
    """One way to write an argument, as a pattern with `$KEY` and `$VALUE`."""

    pattern: str
    # string: the value is a string with no quotes. other: it is any other value, in the notation.
    # either: one of those two, and only the tool's schema says which. literal: any value, in the notation.
    holds: Literal["string", "other", "either", "literal"] = "either"
    escapes: Escapes = "none"


class Calls(Data, frozen=True):
    """One way to write a run of calls: `open`, calls with `separator` between them, and `close`."""

    call: Annotated[tuple[str, ...], Meta(min_length=1)]  # patterns, the usual one first
    open: str = ""
    separator: str = ""
    close: str = ""
    bare: bool = False  # no marker announces it, so it counts only where no text has begun


class Envelope(Data, frozen=True):
    """The keys of a call that is written as one object."""

    name: tuple[str, ...] = ("name",)
    arguments: tuple[str, ...] = ("arguments", "parameters")
    ignored: tuple[str, ...] = ("id", "type")


class Format(Data, frozen=True):
    calls: tuple[Calls, ...] = ()
    envelope: Envelope = Envelope()
    notation: Notation = Notation()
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
