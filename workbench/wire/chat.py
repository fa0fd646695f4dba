"""OpenAI Chat Completions: streamed chunks and whole responses."""

import json
from contextlib import suppress
from typing import Any

from workbench.trace import CallDelta, Delta, Json
from workbench.wire.envelope import ResponseEnvelope

_OTHER_OUTPUT = frozenset(("refusal", "audio", "images", "function_call", "executed_tools", "annotations"))
_FINISH = {"model_length": "length", "function_call": "tool_calls"}  # Mistral's word, and the old one for calls


def read_chunk(chunk: Json) -> Delta | None:
    """What a chunk, a whole response or an error body tells a client. None if it tells nothing."""
    if (error := chunk.get("error")) or chunk.get("object") == "error":
        return Delta(error=error_text(error or chunk))
    choice = first_choice(chunk)
    whole = is_whole(choice)
    message = choice.get("message" if whole else "delta") or {}
    if not message and choice.get("text"):  # a plain completion
        message = {"content": choice["text"]}
    finish = choice.get("finish_reason") or None
    delta = read_message(message, whole, _FINISH.get(finish, finish) if finish else None)
    return delta if says_something(delta) else None


def says_something(delta: Delta) -> bool:
    return bool(delta.content or delta.calls or delta.reasoning or delta.finish_reason or delta.error)


def first_choice(chunk: Json) -> Json:
    """With `n` above 1, a chunk may carry only other choices."""
    choices: list[Json] = chunk.get("choices") or []
    for choice in choices:
        if choice.get("index") in (0, "0", None):
            return choice
    return {}


def is_whole(choice: Json) -> bool:
    return "message" in choice and not choice.get("delta")


def read_message(message: Json, whole: bool = True, finish_reason: str | None = None) -> Delta:
    calls = []
    for place, call in enumerate(message.get("tool_calls") or ()):
        function = call.get("function") or {}
        index = place if whole else call.get("index")
        if custom := call.get("custom"):
            function = {"name": custom.get("name"), "arguments": custom.get("input")}
        calls.append(CallDelta(index, call.get("id"), function.get("name"), function.get("arguments")))
    content = message.get("content") or ""
    reasoning = message.get("reasoning_content") or message.get("reasoning") or ""
    if isinstance(content, list):
        content, reasoning = text_of(content), reasoning or text_of(content, "thinking")
    return Delta(content, reasoning, tuple(calls), finish_reason)


def recognises(chunk: Json) -> bool:
    return "choices" in chunk


def note(chunk: Json, envelope: ResponseEnvelope) -> None:
    choice = first_choice(chunk)
    if not envelope.model or chunk.get("id") != envelope.id:  # the rest of a stream only repeats the names
        is_ollama = chunk.get("system_fingerprint") == "fp_ollama"
        envelope.name(chunk.get("id"), chunk.get("model"), "ollama" if is_ollama else chunk.get("provider"))
    if usage := chunk.get("usage"):
        details = usage.get("completion_tokens_details") or {}
        envelope.count(usage.get("completion_tokens"), details.get("reasoning_tokens") or usage.get("reasoning_tokens"))
    if not choice:
        return
    if not envelope.streamed:
        is_completion = "text" in choice and choice.get("finish_reason")
        envelope.streamed = not is_whole(choice) and not is_completion
    if isinstance(choice.get("logprobs"), dict):
        envelope.keep_logprobs(choice["logprobs"].get("content"))
    if choice.get("finish_reason"):
        envelope.finish_detail = text_of(choice.get("error") or choice.get("native_finish_reason"))
    message = choice.get("delta") or choice.get("message") or {}
    if message.get("role"):
        envelope.opened = True
    if not _OTHER_OUTPUT.isdisjoint(message):
        envelope.has_other_output |= any(_is_filled(message.get(name)) for name in _OTHER_OUTPUT)
        if _is_filled(message.get("function_call")) and not message.get("tool_calls"):
            envelope.unread = "a call in the old form `function_call`"
    for call in message.get("tool_calls") or ():
        if call.get("custom") and call.get("id"):
            envelope.free_text_calls.add(call["id"])
        if call.get("extra_content"):
            envelope.signed = True


def _is_filled(value: Any) -> bool:
    """Servers written in Go, such as Snowflake's, send every field, with empty values in those that are not set."""
    return any(value.values()) if isinstance(value, dict) else bool(value)


def text_of(content: Any, key: str = "text") -> str:
    """Text that is given as a string or as a list of parts."""
    if isinstance(content, list):
        return "".join(text_of(part.get(key) if isinstance(part, dict) else part) for part in content)
    if content is None:
        return ""
    return content if isinstance(content, str) else json_text(content)


def json_text(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def keys_of_arguments(arguments: str | None) -> set[str]:
    """None for what is no JSON object."""
    with suppress(ValueError, AttributeError, RecursionError):
        return set(json.loads(arguments or "{}").keys())
    return set()


def error_text(error: Json | str) -> str:
    """An error as "Type: message"."""
    return f"{error.get('type') or 'error'}: {error.get('message')}" if isinstance(error, dict) else f"error: {error}"
