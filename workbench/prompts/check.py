"""What was found in a prompt. It holds no prompt, and so none of a template's words: a run saves it."""

from typing import Literal

import msgspec

from workbench.trace import Json

Span = tuple[int, int]


class PromptFinding(msgspec.Struct, frozen=True, omit_defaults=True):
    kind: Literal["prompt-dropped", "prompt-changed", "prompt-markers", "prompt-refused", "template-fault"]
    path: str  # into the request
    message: str
    official_spans: tuple[Span, ...] = ()  # where the two prompts have it
    engine_spans: tuple[Span, ...] = ()
    layer: Literal["engine", "template", "unknown"] = "engine"
    line: int | None = None  # of the template
    conversation: list[Json] | None = None  # one of ours that shows it, which the path points into

    def without_spans(self) -> "PromptFinding":
        return msgspec.structs.replace(self, official_spans=(), engine_spans=())


class PromptCheck(msgspec.Struct, frozen=True, omit_defaults=True):
    model: str
    findings: tuple[PromptFinding, ...] = ()
    identical: bool = False  # to the official prompt, byte for byte
    unchecked: str | None = None  # why findings may be missing or in doubt
