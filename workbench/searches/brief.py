"""What a check is asked to try, which is the same on every engine."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from workbench.corpus.authoring import Author, make_fixture
from workbench.corpus.fixture import Fixture
from workbench.corpus.generate import Built
from workbench.corpus.logs import Log
from workbench.corpus.own_tools import OwnCall, scenarios_for
from workbench.corpus.render import Inexpressible
from workbench.corpus.scenarios import THOUGHT
from workbench.corpus.triggers import PLAIN
from workbench.runs.ranking import scenario_name
from workbench.runs.run import Run
from workbench.trace import Json
from workbench.wire.request import Request

_VALUES = ("const", "enum", "default", "examples")


@dataclass(frozen=True)
class Brief:
    author: Author
    source: str  # the model as the user named it
    scenarios: Built
    tools: list[Json] = field(default_factory=list)
    request: Request | None = None
    own_data: dict[str, Log] = field(default_factory=dict)  # under `log` and `dataset`
    recorded: Sequence[Run] = ()
    _written: dict[str, Fixture | None] = field(default_factory=dict)

    @cached_property
    def calls(self) -> list[OwnCall]:
        """They follow reasoning if the request would have the model reason, so that each replays under that request."""
        model, thinking = self.author.model, self.request.thinking if self.request else None
        reasons = model.thinking_prompt is not None and (model.thinks if thinking is None else thinking)
        can_be_written = any(scenario_name(it) == "reasoned-call" for it in self.scenarios.fixtures)
        tools = _undescribed(self.tools)
        return scenarios_for(tools, THOUGHT if reasons and can_be_written else None) if tools else []

    @property
    def tools_left_out(self) -> list[str]:
        """Those for which no valid call could be made up, or none that the format can write."""
        tried = {call.function["name"] for call in self.calls if call.trigger is PLAIN and self.fixture_of(call)}
        return [name for tool in self.tools if (name := tool["function"]["name"]) not in tried]

    def fixture_of(self, call: OwnCall) -> Fixture | None:
        """None where the format cannot write it."""
        key = repr((call.name, call.message, call.tools))
        if key not in self._written:
            try:
                self._written[key] = make_fixture(call, self.author)[0]
            except Inexpressible:
                self._written[key] = None
        return self._written[key]


def _undescribed(value: Any) -> Any:
    """No parser reads a description, and a server would spend most of each replay on them."""
    if isinstance(value, list):
        return list(map(_undescribed, value))
    if not isinstance(value, dict):
        return value
    return {
        key: part if key in _VALUES else "" if key == "description" and isinstance(part, str) else _undescribed(part)
        for key, part in value.items()
    }
