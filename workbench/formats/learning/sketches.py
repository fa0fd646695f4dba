"""A sketch is a model's output with slots in place of its calls' sentinels."""

import json
import re
from dataclasses import dataclass

from workbench.formats.learning.outline import Outline
from workbench.formats.learning.probes import NAMES, PLAIN, TEXT, THOUGHT, message
from workbench.parser.description import Envelope
from workbench.parser.patterns import ARGUMENTS, ENVELOPE, ID, NAME
from workbench.text import NOT_JSON, json_value
from workbench.trace import Json

CALL_SLOT = re.compile("|".join(map(re.escape, (NAME, ENVELOPE, ARGUMENTS, ID))))


@dataclass(frozen=True)
class Sketcher:
    """A sketch is empty where the template refuses the message."""

    outline: Outline
    arguments: re.Pattern[str]  # finds the plain arguments

    def sketch(self, said: Json) -> str:
        return self._slotted(self.outline.output(said) or "")

    def sketch_with_thought(self, said: Json) -> str:
        return self._slotted(self.outline.body(said | {"reasoning_content": THOUGHT}) or "")

    def envelope(self) -> Envelope:
        usual = Envelope()
        text = self.arguments.sub(ARGUMENTS, self.outline.output(message(PLAIN)) or "")
        for members in _envelopes(text).values():
            name = next(key for key, value in members.items() if value == NAMES[0])
            arguments = next(key for key, value in members.items() if value == ARGUMENTS)
            others = [key for key in members if key not in (name, arguments, *usual.ignored)]
            spellings = usual.arguments if arguments in usual.arguments else (arguments,)
            return Envelope((name,), spellings, (*usual.ignored, *others))
        return usual

    def _slotted(self, text: str) -> str:
        text = self.arguments.sub(ARGUMENTS, text)
        for written in _envelopes(text):
            text = text.replace(written, ENVELOPE)
        return re.sub("call0000[0-9]", ID, re.sub("|".join(NAMES), NAME, text))


def _envelopes(text: str) -> dict[str, Json]:
    """The JSON objects that hold both a call's name and its arguments, by their text."""
    found = {}
    for written in re.findall(rf"\{{[^{{}}]*{re.escape(ARGUMENTS)}[^{{}}]*\}}", text):
        members = json_value(written.replace(ARGUMENTS, json.dumps(ARGUMENTS)))
        if members is not NOT_JSON and any(value in NAMES for value in members.values()):
            found[written] = members
    return found


def front(sketch: str) -> str:
    """What precedes the first call or text."""
    return CALL_SLOT.split(sketch)[0].partition(TEXT)[0]
