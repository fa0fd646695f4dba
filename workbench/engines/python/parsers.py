"""An engine's pair of parsers, and the flags that name them."""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from workbench.errors import InputError, Unsupported
from workbench.trace import Json

Kind = Literal["tool", "reasoning"]
KINDS: tuple[Kind, ...] = ("tool", "reasoning")
Choice = Literal["given", "known flags", "the engine's own", "best fit", "made parser"]


@dataclass(frozen=True)
class Parsers:
    """The values of `--tool-call-parser` and `--reasoning-parser`. None leaves a flag out."""

    tool: str | None
    reasoning: str | None = None
    choice: Choice = field(default="given", compare=False)
    flags: tuple[str, ...] = ()  # that go with them, before the user's own

    def describe(self, known: Json) -> Json:
        """`known` is the model's entry for the engine."""
        config: Json = {"tool_parser": self.tool, "reasoning_parser": self.reasoning, "parser_choice": self.choice}
        is_documented = self.choice == "made parser" or self.are_documented(known)  # its own folder says how to serve
        return config | {"documented": is_documented} if self.tool else config

    def are_documented(self, known: Json) -> bool:
        tool, reasoning = known.get("tool"), known.get("reasoning")
        tools, reasonings = (tool, known.get("other_tool", tool)), (reasoning, known.get("other_reasoning", reasoning))
        return "source" in known and self.tool in tools and self.reasoning in reasonings


class NoParser(Unsupported):
    """Neither the user, the workbench nor the engine has chosen a tool parser for this model."""


@dataclass(frozen=True)
class Flags:
    """A server's own flags, with those set apart that the host must know of."""

    tool_parser: str | None
    reasoning_parser: str | None
    chat_template: str | None
    tokenizer_mode: str | None
    others: list[str]


def read_flags(words: Sequence[str]) -> Flags:
    reader = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    for name in ("tool-call-parser", "reasoning-parser", "chat-template", "tokenizer-mode"):
        reader.add_argument(f"--{name}", f"--{name.replace('-', '_')}")
    reader.add_argument("--api-key", "--api_key", nargs="+")  # left out, as our own requests carry no key
    try:
        known, others = reader.parse_known_args([_absolute(word) for word in words])
    except argparse.ArgumentError as error:
        raise InputError(f"--engine-arg: {error}.") from None
    if known.chat_template:
        others += ["--chat-template", known.chat_template]
    if known.tokenizer_mode:
        others += ["--tokenizer-mode", known.tokenizer_mode]
    return Flags(known.tool_call_parser, known.reasoning_parser, known.chat_template, known.tokenizer_mode, others)


def _absolute(word: str) -> str:
    """A worker runs in a folder of its own, where a file's relative name would mean nothing."""
    name, equals, value = word.rpartition("=")
    if value.endswith((".py", ".jinja", ".json", ".yaml", ".yml")):
        return name + equals + str(Path(value).expanduser().absolute())
    return word
