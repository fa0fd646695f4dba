"""A capture: one exchange with a server, as much of it as was kept."""

from dataclasses import dataclass
from typing import NamedTuple

from workbench.trace import NONSTREAM, Json, Trace
from workbench.wire.request import Request

_NO_STEPS = Trace(NONSTREAM, ())


class Chunk(NamedTuple):
    """The text behind a step, or a line that stood near the capture."""

    line: int
    text: str


class Flaw(NamedTuple):
    """`kind` is `shortened`, `wrapped` or `unreadable` for the paste, `corrupt` or `object` for the server."""

    kind: str
    line: int
    step: int | None
    detail: str


@dataclass(frozen=True, eq=False, repr=False)
class Capture:
    source: str
    line: int
    protocol: str | None = None  # chat, ollama, anthropic, responses, or `excerpt` for bare deltas and messages
    trace: Trace = _NO_STEPS  # one step for each chunk; none if only a request or an error line was kept
    chunks: tuple[Chunk, ...] = ()
    streamed: bool = False
    closed: bool = False  # the stream's closing frame came
    status: int | None = None
    provider: str | None = None
    model: str | None = None
    flaws: tuple[Flaw, ...] = ()
    remarks: tuple[Chunk, ...] = ()  # error lines
    tokens: tuple[bytes, ...] = ()  # from logprobs
    token_count: int | None = None  # from the usage
    pasted: bool = True
    request: Request | None = None
    next_request: Request | None = None  # the one that replays this response

    def __repr__(self) -> str:
        return f"Capture({self.source}:{self.line}, {self.protocol}, {len(self.chunks)} chunks)"

    @property
    def answered(self) -> bool:
        return bool(self.chunks or self.status)

    @property
    def has_gaps(self) -> bool:
        return any(flaw.kind in ("shortened", "unreadable", "corrupt") for flaw in self.flaws)

    @property
    def functions(self) -> dict[str, Json] | None:
        """The tools on offer by name, if a request tells."""
        request = self.request or self.next_request
        return request.functions if request and ("tools" in request.body or request.model) else None

    def where(self, step: int | None = None) -> str:
        if step is None:
            return f"{self.source}:{self.line}"
        return f"{self.source}:{self.chunks[step].line}" + (f" (chunk {step + 1})" if self.streamed else "")
