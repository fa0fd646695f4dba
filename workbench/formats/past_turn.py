"""A chat template writes a past turn. This is what it must be given, and how that turn becomes a model's output."""

import json
import re
from dataclasses import dataclass
from typing import Any, Literal

from msgspec import Struct, field

from workbench.formats.sandbox import Dialect, TemplateRefused, render_template
from workbench.parser.description import Format
from workbench.parser.patterns import markers_in
from workbench.trace import Json

QUESTION = "Please go on with the task (7f3a)."  # found again in the rendered text, so it must be like no other
THINKING_FLAGS = ("enable_thinking", "thinking", "preserve_thinking")
_PLAIN_SCHEMA = {"type": "string", "description": "A value."}


class History(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    dialect: Dialect = "transformers"
    call_id: str = "call{number:05}"  # Mistral's templates want nine letters and digits
    arguments_as_text: bool = False
    no_text: Literal["empty", "null"] = "empty"  # the `content` of a message that has none
    reasoning_keys: tuple[str, ...] = ("reasoning_content", "thinking")  # none where it is a block of `content`
    needs_reasoning: bool = False  # those keys must be there even when they are empty
    # The template's own switch, where it knows none of the usual flags.
    thinking_on: dict[str, Any] = field(default_factory=dict)
    thinking_off: dict[str, Any] = field(default_factory=dict)
    header: str = ""  # starts both a past turn and the generation prompt, where one may not start with the other
    adds_a_turn: bool = False  # after the last message, even when it is told not to
    rewrite: tuple[str, str] | None = None  # a pattern and its replacement, from the past turn to the generated one
    note: str = ""  # on the rewrite

    def switches(self, thinking: bool | None) -> Json:
        """The template's variables that turn thinking on or off."""
        if thinking is None:
            return {}
        return dict.fromkeys(THINKING_FLAGS, thinking) | (self.thinking_on if thinking else self.thinking_off)

    def past_turn(self, message: Json, earlier_calls: int = 0) -> Json:
        """`{content, reasoning_content, tool_calls: [{name, arguments, id?}]}` as the template takes it."""
        text, reasoning = message["content"] or "", message["reasoning_content"]
        turn: Json = {"role": "assistant", "content": text if text or self.no_text == "empty" else None}
        if self.reasoning_keys and (reasoning or self.needs_reasoning):
            turn |= dict.fromkeys(self.reasoning_keys, reasoning or "")
        elif reasoning:
            turn["content"] = [{"type": "thinking", "thinking": reasoning}, {"type": "text", "text": text}]
        for number, call in enumerate(message["tool_calls"], earlier_calls):
            arguments = call["arguments"]
            if self.arguments_as_text:
                arguments = json.dumps(arguments, ensure_ascii=False)
            id = call.get("id") or self.call_id.format(name=call["name"], number=number)
            function = {"name": call["name"], "arguments": arguments}
            turn.setdefault("tool_calls", []).append({"id": id, "type": "function", "function": function})
        return turn

    def answered_calls(self, calls: list[Json]) -> list[Json]:
        """A turn of calls, each `{name, arguments, result}`, and the tools' results. Without calls there is no turn."""
        if not calls:
            return []
        turn = self.past_turn({"content": None, "reasoning_content": None, "tool_calls": calls})
        results = [
            {"role": "tool", "tool_call_id": sent["id"], "name": call["name"], "content": call["result"]}
            for sent, call in zip(turn["tool_calls"], calls, strict=True)
        ]
        return [turn, *results]


@dataclass(frozen=True)
class Writer:
    """A template, and what it needs in order to write a turn."""

    template: str
    history: History
    bos: str
    eos: str
    earlier_calls: int = 0  # made before the user's question, which some formats count on from

    def after_question(self, turns: list[Json], tools: list[Json], thinking: bool | None, prompt: bool = False) -> str:
        """What the template writes after the user's words. Raises `TemplateRefused`."""
        try:
            text = self._conversation(turns, tools, thinking, prompt)
        except TemplateRefused:
            # Some fail on a schema, which they write before the turn that we are after.
            text = self._conversation(turns, [_plain(tool) for tool in tools], thinking, prompt)
        return text.rpartition(QUESTION)[2] if QUESTION in text else ""

    def turn(self, message: Json, tools: list[Json], thinking: bool | None) -> str:
        """The text of a past turn, from the end of the user's words on."""
        text = self.after_question([self.history.past_turn(message, self.earlier_calls)], tools, thinking)
        if self.history.adds_a_turn:
            unasked, header = self.after_question([], tools, thinking), self.history.header
            start = next(iter(markers_in(header)), header)
            for added in (start + unasked.partition(start)[2], unasked.partition(header)[2]):
                if start in unasked and text.endswith(added):
                    return text.removesuffix(added)
        return text

    def _conversation(self, turns: list[Json], tools: list[Json], thinking: bool | None, prompt: bool) -> str:
        calls = [{"name": "earlier", "arguments": {}, "result": "Done."}] * self.earlier_calls
        earlier = [{"role": "user", "content": "Begin."}, *self.history.answered_calls(calls)] if calls else []
        variables = {
            "messages": [*earlier, {"role": "user", "content": QUESTION}, *turns],
            "tools": tools or None,
            "add_generation_prompt": prompt,
            "bos_token": self.bos,
            "eos_token": self.eos,
        }
        if self.history.dialect == "llama.cpp":  # which gives these two to every template
            variables |= {"functions": json.dumps(tools), "datetime": "Jan 01 2026 00:00:00 GMT"}
        return render_template(self.template, variables | self.history.switches(thinking), self.history.dialect)


def _plain(tool: Json) -> Json:
    function = tool.get("function", tool)
    keys = list((function.get("parameters") or {}).get("properties") or ())
    parameters = {"type": "object", "properties": dict.fromkeys(keys, _PLAIN_SCHEMA), "required": keys}
    return {
        "type": "function",
        "function": {"name": function["name"], "description": "A tool.", "parameters": parameters},
    }


def without_empty_thought(body: str, format: Format) -> str:
    """A past turn with no reasoning may start with the markers that would stand around it."""
    if format.reasoning_open is None:
        return body
    closes = "|".join(re.escape(close.strip()) for close in format.reasoning_close)
    return re.sub(rf"\A\s*(?:{re.escape(format.reasoning_open.strip())})?\s*(?:{closes})\n*", "", body)
