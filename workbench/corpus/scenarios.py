"""Scenarios: messages that belong to no format, so that families can be compared on the same ones."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from workbench.corpus.json_schema import read_checked
from workbench.corpus.render import Inexpressible, express
from workbench.errors import InputError
from workbench.files import bundled
from workbench.formats.models import Model, Template
from workbench.formats.past_turn import History
from workbench.parser.reading import Reading
from workbench.parser.turn import opens_reasoning
from workbench.trace import Json
from workbench.wire.request import Request, plain_request, read_request

THOUGHT = "The next step is clear."  # for a model that always reasons, where the scenario does not
_PLACEHOLDER = re.compile(r"\$(CALL_OPEN|CALL_CLOSE|THINK_CLOSE)\b")


@dataclass(frozen=True)
class Scenario:
    name: str
    message: Json  # {content, reasoning_content, tool_calls}
    tools: list[Json]
    about: str = ""
    tags: list[str] = field(default_factory=list)
    core: bool = False  # rendered for every model of our corpus, not only for the main ones
    cut: str | None = None
    mistakes: bool = False  # it stands for each way to get its last call wrong
    tool_choice: str | Json | None = None  # as Chat Completions takes it
    earlier_calls: list[Json] = field(default_factory=list)  # {name, arguments, result}, of the turn before

    def message_for(self, model: Model, template: Template | None = None) -> Json:
        """The message, with the model's own markers in place of the placeholders."""
        message = dict(self.message)
        if model.always_reasons and not message["reasoning_content"]:
            message["reasoning_content"] = THOUGHT
        text = _PLACEHOLDER.sub(lambda found: json.dumps(_marker(found[1], model, template))[1:-1], json.dumps(message))
        return dict(json.loads(text))

    def request_for(self, model: Model, thinking: bool | None) -> Request:
        plain = plain_request(self.tools, thinking)
        if not self.tool_choice and not self.earlier_calls:
            return plain
        as_clients_send = History(call_id=model.history.call_id, arguments_as_text=True)
        turns = as_clients_send.answered_calls(self.earlier_calls)
        body = plain.body | {"messages": [{"role": "user", "content": "Go on."}, *turns]}
        if self.tool_choice:
            body["tool_choice"] = self.tool_choice
        return read_request(body)


@cache
def our_scenarios() -> list[Scenario]:
    return load_scenarios(bundled("fixtures") / "scenarios.json")


def load_scenarios(path: Path) -> list[Scenario]:
    file = read_checked("scenarios", path)
    tools = {tool["function"]["name"]: tool for tool in file["tools"]}
    found: dict[str, Scenario] = {}
    for entry in file["scenarios"]:
        name, calls, earlier = entry["name"], entry.get("tool_calls", []), entry.get("earlier_calls", [])
        offered = dict.fromkeys([*entry.get("offer", []), *(call["name"] for call in (*earlier, *calls))])
        if missing := [tool for tool in offered if tool not in tools]:
            raise InputError(f"{path}: scenario {name} uses the tool {missing[0]!r}. Add that to `tools`.")
        if name in found:
            raise InputError(f"{path}: two scenarios are named {name}. Rename one.")
        message = {part: entry.get(part) or None for part in ("content", "reasoning_content")}
        found[name] = Scenario(
            name,
            message | {"tool_calls": calls},
            [tools[tool] for tool in offered],
            entry.get("about", ""),
            entry.get("tags", []),
            entry.get("core", False),
            entry.get("cut"),
            entry.get("mistakes", False) and bool(calls),
            entry.get("tool_choice"),
            earlier,
        )
    return list(found.values())


def _marker(which: str, model: Model, template: Template | None) -> str:
    """The first or last marker of a call, or the first after reasoning, as the template itself writes them."""
    thinks = which == "THINK_CLOSE"
    tool = {"name": "f", "description": "", "parameters": {"type": "object", "properties": {}}}
    call = {"name": "f", "arguments": {}}
    must_think = thinks or opens_reasoning(model.prompt, model.format)
    probe = {"content": None, "reasoning_content": THOUGHT if must_think else None, "tool_calls": [call]}
    rendered, reading = express(probe, [{"type": "function", "function": tool}], model, template)
    text = "".join(rendered.raw[span.start : span.end] for span in reading.spans if span.call == 0)
    if thinks:
        text = rendered.raw.partition(THOUGHT)[2]
    pattern = "|".join(map(re.escape, model.markers))
    markers = re.findall(pattern, text) or re.findall(pattern, rendered.raw)
    if not markers:
        raise Inexpressible("the format has no marker around a call")
    return str(markers[-1 if which == "CALL_CLOSE" else 0])


def cut_point(cut: str, reading: Reading, boundaries: Sequence[int]) -> int:
    """Which of `boundaries` is at that place of the text, or of the last call."""
    where, _, part = cut.partition("-")
    last = None if part in ("reasoning", "content") else len(reading.parse.tool_calls) - 1
    spans = [span for span in reading.spans if span.call == last and part in (span.role, "end")]
    if not spans:
        raise Inexpressible(f"the output has no such place as {cut}")
    if where == "before":
        limit = spans[-1].end - 1 if part == "end" else spans[-1].start
        return max(boundary for boundary in boundaries if boundary <= limit)
    span = max(spans, key=lambda span: span.end - span.start)
    inside = [boundary for boundary in boundaries if span.start < boundary < span.end]
    if not inside:
        raise Inexpressible(f"the {part} is one token, so nothing can cut it")
    return inside[len(inside) // 2]
