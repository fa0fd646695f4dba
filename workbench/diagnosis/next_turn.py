"""The assistant message that a client must replay in its next request."""

import json

from workbench.diagnosis.capture import Capture
from workbench.trace import Json, Parse
from workbench.wire.chat import first_choice, text_of


def assistant_message(capture: Capture, parse: Parse) -> Json:
    """The message to replay, with the reasoning and the signatures under the names that the server gave them.

    The capture is of a live answer with no corrupt frame.
    """
    message: Json = {"role": "assistant", "content": parse.content or ""}
    extras: dict[str, Json] = {}
    for chunk in capture.chunks:
        choice = first_choice(json.loads(chunk.text)) if chunk.text.startswith("{") else {}
        part = choice.get("delta") or choice.get("message") or {}
        message |= {key: parse.reasoning_content for key in ("reasoning_content", "reasoning") if part.get(key)}
        if isinstance(details := part.get("reasoning_details"), list):
            message.setdefault("reasoning_details", []).extend(details)
        for call in part.get("tool_calls") or ():
            if call.get("extra_content"):
                extras[text_of(call.get("id"))] = {"extra_content": call["extra_content"]}
    for call in parse.tool_calls:
        entry = {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
        message.setdefault("tool_calls", []).append(entry | extras.get(call.id or "", {}))
    return message
