"""A capture: one exchange with a server, as much of it as was kept."""

from dataclasses import dataclass
from typing import NamedTuple

from workbench.diagnosis.symptoms import Symptom
from workbench.trace import NONSTREAM, Json, Trace
from workbench.wire.request import Request

_NO_STEPS = Trace(NONSTREAM, ())


class Chunk(NamedTuple):
    """The text behind a step, or a line that stood near the capture."""

    line: int
    text: str


@dataclass(frozen=True, eq=False, repr=False)
class Capture:
    source: str
    line: int
    protocol: str | None = None  # chat, ollama, messages, responses, or `excerpt` for bare deltas and messages
    trace: Trace = _NO_STEPS  # one step for each chunk; none if only a request or an error line was kept
    chunks: tuple[Chunk, ...] = ()
    streamed: bool = False
    closed: bool = False  # the stream's closing frame came
    status: int | None = None
    provider: str | None = None
    model: str | None = None
    symptoms: tuple[Symptom, ...] = ()  # those that reading it showed
    has_gaps: bool = False  # text was lost, on its way or in the paste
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
    def host(self) -> str:
        """Without the port, and without the provider that an aggregator names."""
        return (self.provider or "").rpartition(" ")[2].partition(":")[0]

    def shows(self, *codes: str) -> bool:
        return any(symptom.code in codes for symptom in self.symptoms)

    @property
    def functions(self) -> dict[str, Json] | None:
        """The tools on offer by name, if a request tells."""
        request = self.request or self.next_request
        return request.functions if request and ("tools" in request.body or request.model) else None

    def where(self, step: int | None = None) -> str:
        if step is None:
            return f"{self.source}:{self.line}"
        return f"{self.source}:{self.chunks[step].line}" + (f" (chunk {step + 1})" if self.streamed else "")
