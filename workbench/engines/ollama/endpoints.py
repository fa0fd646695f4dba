"""What each of Ollama's endpoints reads of a request, and tells of what was generated."""

from itertools import groupby

from workbench.corpus.script import Script
from workbench.engines.server.reply import logprobs
from workbench.trace import Json
from workbench.wire.request import Request

_MOST_REPEATS = 30  # of one token, after which Ollama gives up
# The fields that an endpoint reads, besides the tools and the thinking switch, under their names in any protocol.
_HISTORY = ("messages", "input", "system", "instructions")
_STOPS = ("stop", "stop_sequences", "options")
_FORMATS = ("response_format", "text", "format", "output_config")
HEEDED = {
    "chat": (*_HISTORY, *_STOPS, *_FORMATS),
    "messages": (*_HISTORY, *_STOPS),
    "responses": (*_HISTORY, *_FORMATS),
    "ollama": (*_HISTORY, *_STOPS, *_FORMATS, "truncate", "shift"),
}
_FORMAT_TYPES = {
    "chat": ("json_object", "json_schema"),
    "messages": (),
    "responses": ("json_schema",),
    "ollama": ("json_object", "json_schema"),
}
THINKING_OFF: dict[str, Json] = {
    "chat": {"reasoning_effort": "none"},
    "messages": {"thinking": {"type": "disabled"}},
    "responses": {"reasoning": {"effort": "none"}},
    "ollama": {"think": False},
}


def pieces_in(chunk: Json) -> list[bytes]:
    return [bytes(entry.get("bytes") or ()) for entry in logprobs(chunk)]


def count_in(body: Json) -> int:
    """The tokens that a whole response of any protocol says were generated."""
    usage = body.get("usage") or {}
    return int(body.get("eval_count") or usage.get("completion_tokens") or usage.get("output_tokens") or 0)


def applies_format(request: Request) -> bool:
    """Whether the endpoint turns the format that the request demands into a grammar."""
    demanded = request.answer_format
    return demanded is not None and demanded["type"] in _FORMAT_TYPES[request.protocol]


def repeats_too_often(script: Script) -> bool:
    runs = groupby(token.data.strip() for token in script.tokens)
    return any(len(list(run)) > _MOST_REPEATS for _, run in runs)
