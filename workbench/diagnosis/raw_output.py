"""The model's raw output, where a capture gives it away."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from workbench.diagnosis.capture import Capture
from workbench.diagnosis.reading.errors import ErrorText
from workbench.formats.finder import find_calls, marker_owners, without_code
from workbench.formats.models import Model
from workbench.trace import Json

# gpt-oss's output once a server has removed the special tokens: the names of its channels run into the text.
_CHANNEL = re.compile(
    r"(?:\A|(?<![\s\"'`])assistant|\Aassistant)(analysis|final|commentary)"
    r"(?: (to=[\w.-]+?) ?(json|code)?(?=\{)|(?=[^\sa-z]))"
)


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
    format_of: str | None = None  # where the model is not known: a known one whose family alone has its markers


def recover(capture: Capture, codes: Collection[str]) -> RawOutput | None:
    """`codes` are those of the capture's errors and warnings."""
    parse = capture.trace.parse
    tokens, count = capture.envelope.tokens, capture.envelope.token_count
    # Servers leave out the logprobs of tokens that their parser swallowed, and some that of the stop token.
    exact = bool(tokens) and count is not None and 0 <= count - len(tokens) <= 1
    quoted = _from_error(capture) if codes and not exact else ""
    has_leak = "marker-leaked" in codes or "call-in-content" in codes
    content, reasoning = parse.content or "", parse.reasoning_content or ""
    model = capture.known_model or (_likely_model(quoted or content or reasoning) if quoted or has_leak else None)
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
        format_of=None if capture.known_model or not model else model.repo,
    )


def _likely_model(text: str) -> Model | None:
    """A known model of the only family that has the text's markers, and if possible one that reads its calls."""
    text = with_harmony_markers(text) or text
    owners = marker_owners(text)
    if len({model.family for model in owners}) != 1:
        return None
    writers = [model for call in find_calls(text, None, None) for model in call.models if model in owners]
    return (writers or owners)[0]


def _from_error(capture: Capture) -> str:
    error = capture.trace.parse.exception
    lines = [chunk.text for chunk in capture.chunks[-2:]] + [remark.text for remark in capture.remarks]
    if capture.chunks and not error:
        lines = []
    for line in lines:
        if generation := ErrorText(line).field("failed_generation"):
            return generation
    after = (error or "\n".join(lines)).partition("error parsing tool call: raw='")[2]
    if quoted := after.rpartition("', err=")[0]:
        return quoted
    if quoted := capture.envelope.finish_detail.partition("Malformed function call: ")[2]:
        return quoted
    # Only in an error's body does it show where llama.cpp's quotation ends.
    return (error or "").partition("Failed to parse input at pos ")[2].partition(": ")[2]


def _rejoined(model: Model | None, reasoning: str, content: str) -> tuple[str, bool | None]:
    """The server took markers away, and a parser needs them back. Also gives the thinking flag that fits the text."""
    if restored := with_harmony_markers(content):
        return restored, None
    has_content = bool(content.strip())
    if model is None or model.thinking_prompt is None or "</think>" not in model.markers:
        return (content, False) if has_content else (reasoning, None)
    opening = "" if model.thinking_prompt.rstrip().endswith("<think>") else "<think>"
    if not has_content:
        return opening + reasoning, True
    if content.lstrip().startswith("<think>") or "</think>" in content:
        return opening + content.lstrip().removeprefix("<think>"), True
    if reasoning or model.prompt == model.thinking_prompt:
        return f"{opening}{reasoning}</think>{content}", True
    return content, False


def with_harmony_markers(text: str) -> str | None:
    """The output that the text is left of, if it is gpt-oss's. One word such as `analysisDate` does not show that."""
    if "<|" in text or not ("assistant" in text or " to=" in text):
        return None
    headers = list(_CHANNEL.finditer(without_code(text)))
    has_call = any(header[2] for header in headers)
    if not has_call and not any(header[0].startswith("assistant") for header in headers):
        return None
    return _CHANNEL.sub(_channel_header, text)


def _channel_header(found: re.Match[str]) -> str:
    channel, recipient, kind = found.groups()
    header = "<|end|><|start|>assistant" if found.start() else ""
    header += f"<|channel|>{channel}"
    if recipient:
        header += f" {recipient}"
    if kind:
        header += f" <|constrain|>{kind}"
    return f"{header}<|message|>"
