"""The assistant message that a client must replay in its next request."""

import json
from collections.abc import Iterator

from workbench.diagnosis.capture import Capture
from workbench.trace import Json, Parse
from workbench.wire.chat import first_choice


def assistant_message(capture: Capture, parse: Parse) -> Json:
    """The message to replay, with the reasoning and the signatures under the names that the server gave them.

    The capture is of a live answer with no corrupt frame.
    """
    message: Json = {"role": "assistant", "content": parse.content or ""}
    signatures: dict[str | None, Json] = {}
    for part in _parts(capture):
        for name in ("reasoning_content", "reasoning"):
            if part.get(name):
                message[name] = parse.reasoning_content
        if isinstance(part.get("reasoning_details"), list):
            message.setdefault("reasoning_details", []).extend(part["reasoning_details"])
        for call in part.get("tool_calls") or ():
            if call.get("extra_content"):
                signatures[call.get("id")] = {"extra_content": call["extra_content"]}
    for call in parse.tool_calls:
        entry = {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
        message.setdefault("tool_calls", []).append(entry | signatures.get(call.id, {}))
    return message


def _parts(capture: Capture) -> Iterator[Json]:
    for chunk in capture.chunks:
        if chunk.text.startswith("{"):
            choice = first_choice(json.loads(chunk.text))
            yield choice.get("delta") or choice.get("message") or {}
