"""The model's raw output, where a capture gives it away."""

import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass

from workbench.diagnosis.capture import Capture
from workbench.diagnosis.paste.literals import python_value
from workbench.formats.models import Model, find_model
from workbench.trace import Json

_GENERATION = re.compile(r"""failed_generation["']?: ?("(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+')""")


@dataclass(frozen=True)
class RawOutput:
    text: str  # without its stop token
    origin: str  # logprobs, content, reasoning or error
    exact: bool  # if not, it is a part of the output or was put together from fields
    model: str | None
    tools: list[Json]  # as Chat Completions takes them
    thinking: bool | None  # the flag under which the prompt leads up to `text`; None for the model's default
    truncated: bool
    capture: Capture


def recover(capture: Capture, codes: Collection[str]) -> RawOutput | None:
    """`codes` are those of the capture's errors and warnings."""
    model, parse = find_model(capture.model or ""), capture.trace.parse
    count, thinking = capture.token_count, None
    # Servers leave out the logprobs of tokens that their parser swallowed, and some that of the stop token.
    exact = bool(capture.tokens) and count is not None and 0 <= count - len(capture.tokens) <= 1
    has_leak = not parse.tool_calls and any(code in codes for code in ("marker-leaked", "call-in-content"))
    if not exact and (text := _from_error(capture)):
        origin = "error"
    elif not exact and has_leak:
        origin = "content" if (parse.content or "").strip() else "reasoning"
        text, thinking = _rejoined(model, parse.reasoning_content or "", parse.content or "", origin)
    elif exact or (capture.tokens and count is None):
        text, origin = b"".join(capture.tokens).decode(errors="replace"), "logprobs"
        thinking = capture.request.thinking if capture.request else None
    else:
        return None
    if origin == "error":
        text, thinking = _rejoined(model, "", text, "content")
    for stop in model.stops if model else ():
        text = text.removesuffix(stop)
    tools = [{"type": "function", "function": function} for function in (capture.functions or {}).values()]
    truncated = capture.trace.finish_reason == "length"
    return RawOutput(text, origin, exact, capture.model, tools, thinking, truncated, capture)


def _from_error(capture: Capture) -> str:
    error = capture.trace.parse.exception
    lines = [chunk.text for chunk in (*capture.chunks[-2:], *capture.remarks)] if error or not capture.chunks else []
    for generation in filter(None, map(_GENERATION.search, lines)):
        with suppress(ValueError):
            return str(python_value(generation[1])).encode("utf-16", "surrogatepass").decode("utf-16")
    if quoted := (error or "\n".join(lines)).partition("error parsing tool call: raw='")[2].rpartition("', err=")[0]:
        return quoted
    # Only in an error's body does it show where llama.cpp's quotation ends.
    return (error or "").partition("Failed to parse input at pos ")[2].partition(": ")[2]


def _rejoined(model: Model | None, reasoning: str, content: str, origin: str) -> tuple[str, bool | None]:
    """The server took the reasoning's own markers away, and a parser needs them back."""
    if model is None or model.thinking_prompt is None or "</think>" not in model.markers:
        return content or reasoning, None if origin == "reasoning" else False
    opening = "" if model.thinking_prompt.rstrip().endswith("<think>") else "<think>"
    if origin == "reasoning":
        return opening + reasoning, True
    if "</think>" in content:
        return content, True
    if reasoning or model.prompt == model.thinking_prompt:
        return f"{opening}{reasoning}</think>{content}", True
    return content, False
