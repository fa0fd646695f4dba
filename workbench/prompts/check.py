"""What was found in a prompt. It holds no prompt, and so none of a template's words: a run saves it."""

from typing import Literal

import msgspec

Span = tuple[int, int]


class PromptFinding(msgspec.Struct, frozen=True, omit_defaults=True):
    kind: Literal["prompt-dropped", "prompt-changed", "prompt-refused"]
    path: str  # into the request
    message: str
    official_spans: tuple[Span, ...] = ()  # where the two prompts have it
    engine_spans: tuple[Span, ...] = ()

    def without_spans(self) -> "PromptFinding":
        return PromptFinding(self.kind, self.path, self.message)


class PromptCheck(msgspec.Struct, frozen=True, omit_defaults=True):
    model: str
    findings: tuple[PromptFinding, ...] = ()
    identical: bool = False  # to the official prompt, byte for byte
    unchecked: str | None = None  # why findings may be missing or in doubt
