"""Scenarios: messages that belong to no format, so that families can be compared on the same ones."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from workbench.corpus.json_schema import read_checked
from workbench.corpus.render import Inexpressible, express
from workbench.errors import InputError
from workbench.formats.models import Model, Template
from workbench.formats.reading import Reading
from workbench.trace import Json

THOUGHT = "The next step is clear."  # for a model that always reasons, where the scenario does not
_PLACEHOLDER = re.compile(r"\$(CALL_OPEN|CALL_CLOSE|THINK_CLOSE)\b")


@dataclass(frozen=True)
class Scenario:
    name: str
    message: Json  # {content, reasoning_content, tool_calls}
    tools: list[Json]
    about: str
    tags: list[str]
    core: bool  # rendered for every model of our corpus, not only for the main ones
    cut: str | None

    def message_for(self, model: Model, template: Template | None = None, always_reasons: bool = False) -> Json:
        """The message, with the model's own markers in place of the placeholders."""
        message = self.message | {
            "reasoning_content": self.message["reasoning_content"] or always_reasons * THOUGHT or None
        }
        text = _PLACEHOLDER.sub(lambda found: json.dumps(_marker(found[1], model, template))[1:-1], json.dumps(message))
        return dict(json.loads(text))


def load_scenarios(path: Path) -> list[Scenario]:
    file = read_checked("scenarios", path)
    tools = {tool["function"]["name"]: tool for tool in file["tools"]}
    found: dict[str, Scenario] = {}
    for entry in file["scenarios"]:
        name, calls = entry["name"], entry.get("tool_calls", [])
        offered = dict.fromkeys([*entry.get("offer", []), *(call["name"] for call in calls)])
        if missing := [tool for tool in offered if tool not in tools]:
            raise InputError(f"{path}: scenario {name} uses the tool {missing[0]!r}. Add that to `tools`.")
        if name in found:
            raise InputError(f"{path}: two scenarios are named {name}. Rename one.")
        message = {field: entry.get(field) or None for field in ("content", "reasoning_content")}
        found[name] = Scenario(
            name,
            message | {"tool_calls": calls},
            [tools[tool] for tool in offered],
            entry.get("about", ""),
            entry.get("tags", []),
            entry.get("core", False),
            entry.get("cut"),
        )
    return list(found.values())


def _marker(which: str, model: Model, template: Template | None) -> str:
    """The first or last marker of a call, or the first after reasoning, as the template itself writes them."""
    thinks = which == "THINK_CLOSE"
    tool = {"name": "f", "description": "", "parameters": {"type": "object", "properties": {}}}
    call = {"name": "f", "arguments": {}}
    probe = {"content": None, "reasoning_content": THOUGHT if thinks else None, "tool_calls": [call]}
    rendered, reading = express(probe, [{"type": "function", "function": tool}], model, template)
    text = "".join(rendered.raw[span.start : span.end] for span in reading.spans if span.call == 0)
    text = rendered.raw.partition(THOUGHT)[2] if thinks else text
    pattern = "|".join(map(re.escape, model.markers))
    if not (markers := re.findall(pattern, text) or re.findall(pattern, rendered.raw)):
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
    if not (inside := [boundary for boundary in boundaries if span.start < boundary < span.end]):
        raise Inexpressible(f"the {part} is one token, so nothing can cut it")
    return inside[len(inside) // 2]
