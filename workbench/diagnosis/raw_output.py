"""The model's raw output, where a capture gives it away."""

import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass

from workbench.diagnosis.capture import Capture
from workbench.diagnosis.paste.literals import python_value
from workbench.formats.models import Model
from workbench.formats.read import read
from workbench.formats.reading import Reading
from workbench.trace import Json

# gpt-oss's output once a server has removed the special tokens: the names of its channels run into the text.
STRIPPED_HARMONY = re.compile(
    r"^analysis(?=[A-Z])|assistant(?:final|commentary|analysis)|(?:commentary|assistant) to=\w"
)
_CHANNEL = re.compile(r"(?:^|assistant)(analysis|final|commentary)(?: (to=[\w.-]+?) ?(json|code)?(?=\{))?")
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
    lacks_calls: bool = False  # the server parsed calls out of it, which are not in `text`


def recover(capture: Capture, codes: Collection[str]) -> RawOutput | None:
    """`codes` are those of the capture's errors and warnings."""
    model, parse = capture.known_model, capture.trace.parse
    tokens, count = capture.envelope.tokens, capture.envelope.token_count
    # Servers leave out the logprobs of tokens that their parser swallowed, and some that of the stop token.
    exact = bool(tokens) and count is not None and 0 <= count - len(tokens) <= 1
    quoted = _from_error(capture) if codes and not exact else ""
    has_leak = "marker-leaked" in codes or "call-in-content" in codes
    content, reasoning = parse.content or "", parse.reasoning_content or ""
    if quoted:
        origin = "error"
        text, thinking = _rejoined(model, "", quoted)
    elif not exact and has_leak and (content.strip() or (reasoning and not parse.tool_calls)):
        origin = "content" if content.strip() else "reasoning"
        text, thinking = _rejoined(model, reasoning, content)
    elif exact or (tokens and count is None):
        origin, text = "logprobs", b"".join(tokens).decode(errors="replace")
        thinking = capture.request.thinking if capture.request else None
    else:
        return None
    for stop in model.stops if model else ():
        text = text.removesuffix(stop)
    return RawOutput(
        text=text,
        origin=origin,
        exact=exact,
        model=capture.model,
        tools=[{"type": "function", "function": function} for function in (capture.functions or {}).values()],
        thinking=thinking,
        truncated=capture.finish_reason == "length" or "output-truncated" in codes,
        capture=capture,
        lacks_calls=origin == "content" and bool(parse.tool_calls),
    )


def reading_of(content: str, reasoning: str, model: Model, tools: list[Json]) -> Reading:
    """What leaked text says in the model's own format."""
    text, thinking = _rejoined(model, reasoning, content)
    return read(text, model, tools, model.generation_prompt(thinking))


def _from_error(capture: Capture) -> str:
    error = capture.trace.parse.exception
    lines = [chunk.text for chunk in (*capture.chunks[-2:], *capture.remarks)] if error or not capture.chunks else []
    for generation in filter(None, map(_GENERATION.search, lines)):
        with suppress(ValueError):
            return str(python_value(generation[1])).encode("utf-16", "surrogatepass").decode("utf-16")
    after = (error or "\n".join(lines)).partition("error parsing tool call: raw='")[2]
    if quoted := after.rpartition("', err=")[0]:
        return quoted
    if quoted := capture.envelope.finish_detail.partition("Malformed function call: ")[2]:
        return quoted
    # Only in an error's body does it show where llama.cpp's quotation ends.
    return (error or "").partition("Failed to parse input at pos ")[2].partition(": ")[2]


def _rejoined(model: Model | None, reasoning: str, content: str) -> tuple[str, bool | None]:
    """The server took markers away, and a parser needs them back. Also gives the thinking flag that fits the text."""
    if "<|" not in content and STRIPPED_HARMONY.search(content):
        return _CHANNEL.sub(_channel_header, content), None
    has_content = bool(content.strip())
    if model is None or model.thinking_prompt is None or "</think>" not in model.markers:
        return (content, False) if has_content else (reasoning, None)
    opening = "" if model.thinking_prompt.rstrip().endswith("<think>") else "<think>"
    if not has_content:
        return opening + reasoning, True
    if "</think>" in content:
        return content, True
    if reasoning or model.prompt == model.thinking_prompt:
        return f"{opening}{reasoning}</think>{content}", True
    return content, False


def _channel_header(found: re.Match[str]) -> str:
    channel, recipient, kind = found.groups()
    header = "<|end|><|start|>assistant" if found.start() else ""
    header += f"<|channel|>{channel}"
    if recipient:
        header += f" {recipient}"
    if kind:
        header += f" <|constrain|>{kind}"
    return f"{header}<|message|>"
