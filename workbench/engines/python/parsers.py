"""Which of an engine's parsers serve a model, and who chose them."""

from dataclasses import dataclass
from typing import Literal

from workbench.errors import Unsupported
from workbench.trace import Json

Choice = Literal["given", "known flags", "the engine's own", "best fit"]


@dataclass(frozen=True)
class Parsers:
    """The values of `--tool-call-parser` and `--reasoning-parser`. None leaves a flag out."""

    tool: str | None
    reasoning: str | None = None
    choice: Choice = "given"

    def describe(self) -> Json:
        return {"tool_parser": self.tool, "reasoning_parser": self.reasoning, "parser_choice": self.choice}


class NoParser(Unsupported):
    """Neither the user, the workbench nor the engine has chosen a tool parser for this model."""
