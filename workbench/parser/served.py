"""The model that this copy of the package serves, as `model.json` describes it, and what a request asks of it."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

from .description import Format, from_data
from .grammar import HARMONY, Tool, Unenforceable, call_grammar
from .tags import BLANK, either, optional, repeat, sequence, text_without
from .turn import opens_reasoning

Json = dict[str, Any]
FILE = "model.json"
FILE_VERSION = 1
_PROMPT_END = 64  # tokens, which hold the start of the model's turn unless a client has prefilled that

# How the prompt leaves the reasoning. It is optional where the model may open it by itself.
Reasoning = Literal["open", "optional", "closed"]


class Demand(NamedTuple):
    """What a request asks of the calls."""

    tools: Sequence[Tool] = ()  # those that may be called
    required: bool = False
    parallel: bool = True
    strict_level: int = 0  # the server's: 1 holds every call to its format, and 2 to its schema too

    @property
    def needs_grammar(self) -> bool:
        is_strict = self.strict_level > 0 or any(tool.strict for tool in self.tools)
        return bool(self.tools) and (self.required or is_strict or not self.parallel)


@dataclass(frozen=True)
class ServedModel:
    repo: str
    format: Format
    markers: list[str]
    stops: list[str]
    prompt: str  # starts the model's turn with thinking off
    thinking_prompt: str | None  # the same with thinking on; None where the model cannot think
    thinks: bool  # when the request does not say
    thinking_on: Json  # the template's variables that turn it on
    thinking_off: Json

    @classmethod
    def load(cls, package: Path = Path(__file__).parent) -> "ServedModel":
        data = json.loads((package / FILE).read_bytes())
        if data.pop("version") != FILE_VERSION:
            raise ValueError(f"{FILE} is not of version {FILE_VERSION}")
        return cls(**data | {"format": from_data(data["format"])})

    @property
    def reasoning_close(self) -> str | None:
        return self.format.reasoning_close[0].strip() if self.format.reasoning_close else None

    def prompt_for(self, switches: Mapping[str, object]) -> str:
        """How the prompt ends, by the template's variables. This is for an engine that does not show the prompt."""
        thinks = self.thinks
        for name, on in self.thinking_on.items():
            if name in switches and switches[name] in (on, self.thinking_off.get(name)):
                thinks = switches[name] == on
        return self.thinking_prompt if thinks and self.thinking_prompt is not None else self.prompt

    @property
    def _header(self) -> str:
        """What starts the model's turn, whether it thinks or not."""
        header = self.prompt
        for marker in filter(None, [self.format.reasoning_open, *self.format.reasoning_close]):
            header = header.partition(marker.strip())[0]
        return header.strip()

    def end_of_prompt(self, tokenizer: Any, ids: Sequence[int]) -> str:
        end = str(tokenizer.decode(list(ids[-_PROMPT_END:]), skip_special_tokens=False))
        return end if self._header in end else str(tokenizer.decode(list(ids), skip_special_tokens=False))

    def reasoning_after(self, prompt: str) -> Reasoning:
        if opens_reasoning(prompt, self.format):
            return "open"
        closes = tuple(close.strip() for close in self.format.reasoning_close)
        turn = prompt.rpartition(self._header)[2] if self._header and self._header in prompt else ""
        if prompt.rstrip().endswith(closes) or any(close in turn for close in closes):
            return "closed"
        opening = (self.format.reasoning_open or "").strip()
        if opening and opening in turn:
            return "open"
        return "closed" if self.thinking_prompt is None else "optional"

    def grammar(self, demand: Demand, answer: Json | None, is_constrained: bool, reasoning: Reasoning) -> str | None:
        """The structural tag that takes the place of the request's own constraint, or None to leave that as it is.

        `is_constrained` says that the request has one, and `answer` is that as part of a tag, if it can be one.
        `reasoning` is how the reasoning stands where the engine starts to apply the tag.
        """
        if is_constrained and demand.needs_grammar and (demand.required or answer is None):
            raise Unenforceable(
                "This output format cannot be enforced together with tool_choice, strict tools or "
                "parallel_tool_calls=false. Leave out one of them."
            )
        ways = []
        if demand.needs_grammar:
            tools = [tool._replace(strict=tool.strict or demand.strict_level > 1) for tool in demand.tools]
            tag = call_grammar(
                *(self.format, self.markers, tools),
                required=demand.required or is_constrained,  # text may then stand only as the answer
                parallel=demand.parallel,
                in_reasoning=reasoning == "open",
                stops=self.stops,
            )
            ways.append(tag["format"])
        if answer and ((turn := self._turn_of(answer, reasoning)) is not answer or ways):
            ways.append(turn)
        return json.dumps({"type": "structural_tag", "format": either(*ways)}) if ways else None

    def _turn_of(self, answer: Json, reasoning: Reasoning) -> Json:
        """An engine can only wait for reasoning to end, so it would never constrain a model that chose to skip it."""
        format = HARMONY if self.format.harmony else self.format
        start: Json | str = ""
        if format.reasoning_open and reasoning != "closed":
            closes = [close.strip() for close in format.reasoning_close]
            thought = sequence(text_without(*closes), either(*closes), BLANK)
            start = (
                thought if reasoning == "open" else optional(sequence(BLANK, format.reasoning_open.strip(), thought))
            )
        texts = (*format.text_open, *format.text_close)
        markup = repeat(either(*texts), 0, len(texts)) if texts else ""
        return sequence(start, markup, answer, markup)


def answer_format(schema: object, regex: str | None) -> Json | None:
    """A request's JSON Schema or regular expression, as part of a structural tag."""
    if schema is not None:
        return {"type": "json_schema", "json_schema": json.loads(schema) if isinstance(schema, str) else schema}
    return {"type": "regex", "pattern": regex} if regex else None
