"""What a response tells about itself, besides its message."""

from dataclasses import dataclass, field


class Contradiction(ValueError):
    """An event that cannot be true after the events before it."""


@dataclass
class ResponseEnvelope:
    """Each protocol's `note` fills it in, event by event."""

    id: str | None = None
    model: str | None = None
    provider: str | None = None
    streamed: bool = False
    opened: bool = False  # the stream's first event came
    closed: bool = False  # and its last
    token_count: int | None = None  # all that the model wrote, by the usage
    reasoning_count: int = 0  # of those, where the usage tells
    tokens: list[bytes] = field(default_factory=list)  # from logprobs
    signed: bool = False  # it holds reasoning in a form that only the server can read
    has_other_output: bool = False  # such as the work of a tool that the server ran itself, or an image
    free_text_calls: set[str] = field(default_factory=set)  # the ids of calls whose input is not JSON
    unread: str = ""  # a kind of content that the reader passed over
    finish_detail: str = ""  # the server's own words on why it stopped

    def name(self, id: object = None, model: object = None, provider: object = None) -> None:
        if id and isinstance(id, str):
            self.id = id
        if model and isinstance(model, str):
            self.model = model
        if provider and isinstance(provider, str):
            self.provider = provider

    def count(self, tokens: object, reasoning: object = None) -> None:
        if isinstance(tokens, int):
            self.token_count = tokens
        if isinstance(reasoning, int):
            self.reasoning_count = reasoning

    def keep_logprobs(self, entries: object) -> None:
        try:
            for entry in entries if isinstance(entries, list) else ():
                self.tokens.append(bytes(list(entry["bytes"])) if entry.get("bytes") else entry["token"].encode())
        except (AttributeError, TypeError, KeyError, ValueError):
            pass  # logprobs come in many shapes, and none spoils a call
