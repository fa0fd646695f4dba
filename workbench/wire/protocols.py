"""The protocols that a server is asked in: where each is served, and how its events are read."""

from collections.abc import Callable
from typing import NamedTuple

from workbench.trace import Delta, Json
from workbench.wire import bedrock, chat, cohere, gemini, messages, ollama_chat, responses
from workbench.wire.envelope import ResponseEnvelope

Reader = Callable[[Json], Delta | None]
# Where the local engines serve each protocol that they speak.
PATHS = {
    "chat": "/v1/chat/completions",
    "messages": "/v1/messages",
    "responses": "/v1/responses",
    "ollama": "/api/chat",
}
_OTHER_PATHS = {"/v2/chat": "chat", "/converse": "bedrock", "/converse-stream": "bedrock"}


class Protocol(NamedTuple):
    recognises: Callable[[Json], bool]  # a response, or one of its events
    new_reader: Callable[[], Reader]
    note: Callable[[Json, ResponseEnvelope], None]


PROTOCOLS = {
    "chat": Protocol(chat.recognises, lambda: chat.read_chunk, chat.note),
    "responses": Protocol(responses.recognises, responses.ResponsesReader, responses.note),
    "messages": Protocol(messages.recognises, messages.AnthropicReader, messages.note),
    "ollama": Protocol(ollama_chat.recognises, ollama_chat.OllamaReader, ollama_chat.note),
    "gemini": Protocol(gemini.recognises, gemini.GeminiReader, gemini.note),
    "bedrock": Protocol(bedrock.recognises, bedrock.BedrockReader, bedrock.note),
    "cohere": Protocol(cohere.recognises, lambda: cohere.read_event, cohere.note),
}


def protocol_at(path: str) -> str | None:
    """That of the requests which a URL's path takes, whatever base it has."""
    endings = {served.removeprefix("/v1"): name for name, served in PATHS.items()} | _OTHER_PATHS
    return next((name for ending, name in endings.items() if path.endswith(ending)), None)


def protocol_of(event: Json) -> str | None:
    for name, protocol in PROTOCOLS.items():
        if protocol.recognises(event):
            return name
    return None


def reader_for(protocol: str) -> Reader:
    """A new reader, for the events of one response."""
    return PROTOCOLS[protocol].new_reader()
