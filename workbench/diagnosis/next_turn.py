"""The assistant message that a client must replay in its next request."""

from workbench.diagnosis.capture import Capture
from workbench.diagnosis.paste.pieces import read_pieces
from workbench.trace import Json, Parse
from workbench.wire.chat import first_choice, text_of


def assistant_message(capture: Capture, parse: Parse) -> Json:
    """The message to replay, with the reasoning and the signatures under the names that the server gave them."""
    message: Json = {"role": "assistant", "content": parse.content or ""}
    extras: dict[str, Json] = {}
    for piece in read_pieces("\n".join(chunk.text for chunk in capture.chunks), capture.source):
        choice = first_choice(piece.value) if isinstance(piece.value, dict) else {}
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
