"""The protocols that a server is asked in: where each is served, and how its events are read."""

from collections.abc import Callable

from workbench.trace import Delta, Json
from workbench.wire.chat import read_chunk
from workbench.wire.messages import AnthropicReader
from workbench.wire.ollama_chat import OllamaReader
from workbench.wire.responses import ResponsesReader

Reader = Callable[[Json], Delta | None]
PATHS = {
    "chat": "/v1/chat/completions",
    "messages": "/v1/messages",
    "responses": "/v1/responses",
    "ollama": "/api/chat",
}


def protocol_of(event: Json) -> str | None:
    """The protocol of a response or of one of its events."""
    kind = str(event.get("type"))
    if "choices" in event:
        return "chat"
    if kind.startswith("response.") or event.get("object") == "response":
        return "responses"
    if kind.startswith(("message", "content_block_")):
        return "messages"
    if "done" in event and "message" in event:
        return "ollama"
    return None


def reader_for(protocol: str) -> Reader:
    """A new reader, for the events of one response."""
    match protocol:
        case "messages":
            return AnthropicReader()
        case "responses":
            return ResponsesReader()
        case "ollama":
            return OllamaReader()
    return read_chunk
