"""How one replay was set up, read from the `parser_config` of its result."""

from contextlib import suppress
from typing import Any

import msgspec

from workbench.judge.harm import Harm
from workbench.judge.prefix import Prefix
from workbench.trace import Json


class TemplateFile(msgspec.Struct, frozen=True):
    source: str | None = None
    file: str | None = None  # one that the engine's manual says to serve with
    is_fallback: bool = msgspec.field(default=False, name="stand_in")


class Masked(msgspec.Struct, frozen=True):
    harms: dict[str, Harm | None]  # as they were before the keys were masked


class Ending(msgspec.Struct, frozen=True):
    finish: str
    verdict: str
    recovery: str | None = None


class Setup(msgspec.Struct, frozen=True):
    model: str | None = None
    api: str = "chat"  # the endpoint that it went through
    tokens: str | None = None  # where they came from
    token_facts: str | None = None  # where the stops and the markers' kinds came from; empty where guessed
    format: Json | None = None  # whose the model writes, where it is not a known model
    template: TemplateFile = TemplateFile()
    has_fallback_response_template: bool = msgspec.field(default=False, name="response_template_stand_in")
    parser: str | None = None  # of an engine that has one for calls and reasoning alike
    renderer: str | None = None
    tool_parser: str | msgspec.UnsetType | None = msgspec.UNSET  # unset where the engine takes no such flag
    reasoning_parser: str | msgspec.UnsetType | None = msgspec.UNSET
    parser_choice: str | None = None
    is_documented: bool | None = msgspec.field(default=None, name="documented")
    hides_tools: bool = False  # the prompt names none of them
    fallback_architecture: str | None = msgspec.field(default=None, name="stand_in_architecture")
    thinking: bool | str | None = None  # text where it was not as the request asked
    inferred_steps: str | None = msgspec.field(default=None, name="steps")
    ignored: list[str] = []  # the request's fields that had no effect
    abridged: bool = False  # the scripted model read a shorter request
    masked: Masked | None = None
    prefix: Prefix | None = None
    other_ending: Ending | None = None  # where the ending is unknown, the one that does less harm

    @classmethod
    def of(cls, config: Json) -> "Setup":
        """Another tool may use one of these keys for something else. Such a key is passed over."""
        with suppress(msgspec.ValidationError):
            return msgspec.convert(config, cls)
        return msgspec.convert({key: value for key, value in config.items() if cls._takes(key, value)}, cls)

    @classmethod
    def _takes(cls, key: str, value: Any) -> bool:
        with suppress(msgspec.ValidationError):
            return bool(msgspec.convert({key: value}, cls))
        return False
