"""The workbench's own parser as an engine. It shows what a server could have sent at each step."""

from importlib.metadata import version

from workbench.corpus.script import Script
from workbench.engines.base import Build
from workbench.engines.custom import InProcessEngine
from workbench.errors import InputError
from workbench.formats.read import schemas_of
from workbench.parser.stream import Parser, parse
from workbench.parser.turn import opens_reasoning
from workbench.trace import NONSTREAM, Json

REFERENCE = "reference"


class _ScriptParser:
    """In the shape of a user's own parser."""

    def __init__(self, script: Script, is_streamed: bool) -> None:
        format, tools = script.model.format, schemas_of(script.tools) if script.request.choice[0] != "none" else {}
        self._setup = format, script.model.markers, tools, opens_reasoning(script.generation_prompt, format)
        self._stream = Parser(*self._setup) if is_streamed else None

    def feed(self, text: str) -> list[Json]:
        if self._stream:
            return [{delta.kind: delta.text} for delta in self._stream.feed(text)]
        message = parse(text, *self._setup)
        calls: list[Json] = [{"name": call.name, "arguments": call.arguments} for call in message.calls]
        return [{"reasoning": message.reasoning, "content": message.content}, *calls]

    def finish(self) -> list[Json]:
        return [{delta.kind: delta.text} for delta in self._stream.finish()] if self._stream else []


class Reference(InProcessEngine):
    name = REFERENCE
    accepts = ("version",)

    def build(self) -> Build:
        ours = version("toolcall-workbench")
        if self.settings.version not in (None, "latest", ours):
            raise InputError(f"{REFERENCE} is part of this workbench, so its only version is {ours}.")
        return Build(ours)

    def _new_parser(self, script: Script, strategy: str) -> _ScriptParser:
        return _ScriptParser(script, strategy != NONSTREAM)
