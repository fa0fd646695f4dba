"""The prefix: whether the next prompt starts with the last prompt and the output, as a server's cache needs."""

import re
from bisect import bisect_right
from collections.abc import Sequence
from difflib import SequenceMatcher
from typing import Literal, NamedTuple

import msgspec

from workbench.formats.models import Model
from workbench.text import alike_at_first, counted, utf8, visible
from workbench.trace import Token, offsets

PrefixLayer = Literal["template", "parser", "renderer", "replay"]
LAYER_MEANINGS: dict[PrefixLayer, str] = {
    "template": "The chat template does that to a right parse too.",
    "parser": "This parse causes it, as the right one does not break there.",
    "renderer": "The engine does that to a right parse too.",
    "replay": "The client causes it, by changing what it sends back.",
}
_WINDOW, _ALIKE_AGAIN = 240, 3  # characters to compare, and the pieces that end a change


class Prefix(msgspec.Struct, frozen=True, omit_defaults=True):
    """It holds no word of the conversation or the template, so a run saves it."""

    layer: PrefixLayer | None = None  # None where it is kept
    byte: int = 0  # the first that differs, counted from the output's start, and so negative in the prompt
    was: str | None = None  # what changes, if that is only the format's own words, signs and whitespace
    now: str | None = None
    after_user: bool = False  # the next message is the user's, and not a tool's result
    strategy: str = ""  # of the parse that was sent back

    @property
    def state(self) -> Literal["kept", "broken"]:
        return "broken" if self.layer else "kept"

    @property
    def is_fault(self) -> bool:
        """Templates tidy a finished turn on purpose, as by dropping its reasoning."""
        return self.layer is not None and not (self.after_user and self.layer == "template")

    @property
    def change(self) -> str:
        was, now = ("other text" if text is None else f'"{visible(text)}"' for text in (self.was, self.now))
        if self.was == "" or self.now == "":
            return f"adds {now}" if self.was == "" else f"drops {was.replace('other', 'some')}"
        return "changes some text" if was == now else f"has {now} for {was.replace('other', 'some')}"

    def message(self, tokens: Sequence[Token]) -> str:
        """`tokens` are the output's."""
        if self.layer is None:
            return "The next prompt starts with this prompt and this output."
        token = bisect_right(offsets(tokens), self.byte) - 1
        if self.byte < 0:
            place, cost = f"{counted(-self.byte, 'byte')} before the output", "those and all of the output"
        else:
            place, cost = f"at token {token}", f"{len(tokens) - token} of the output's {counted(len(tokens), 'token')}"
        why = LAYER_MEANINGS[self.layer] if self.is_fault else "Templates do that on purpose when the user speaks."
        return f"The next prompt {self.change} {place}, so a server computes {cost} again. {why}"


class NextTurn(NamedTuple):
    """The texts that a prefix is found in. They quote the conversation and the template."""

    prompt: str
    output: str
    next_prompt: str

    @property
    def said(self) -> str:
        return self.prompt + self.output

    @property
    def kept(self) -> int:
        """How many characters of the output are kept. Negative if the break is in the prompt."""
        return alike_at_first(self.said, self.next_prompt) - len(self.prompt)

    def prefix(self, layer: PrefixLayer | None, model: Model, after_user: bool) -> Prefix:
        if layer is None:
            return Prefix(after_user=after_user)
        at = len(self.prompt) + self.kept
        byte = len(utf8(self.said[:at])) - len(utf8(self.prompt))
        markers = model.marker_pattern
        start = next((it.start() for it in markers.finditer(self.said, max(at - 60, 0)) if it.end() > at), at)
        pieces = re.compile(rf"{markers.pattern}|\w+|\s+|.", re.DOTALL)
        old, new = (pieces.findall(text, min(start, at), at + _WINDOW) for text in (self.said, self.next_prompt))
        blocks = SequenceMatcher(None, old, new, autojunk=False).get_matching_blocks()
        end = next(it for it in blocks if it.size >= _ALIKE_AGAIN or it.a + it.size == len(old))
        changed = ("".join(old[: end.a]), "".join(new[: end.b]))
        public = {*re.findall(r"\w+", " ".join(model.format.patterns()).lower()), "true", "false", "null", "none"}
        was, now = (
            text if public >= {*re.findall(r"\w+", markers.sub(" ", text).lower())} else None for text in changed
        )
        return Prefix(layer, byte, was, now, after_user)
