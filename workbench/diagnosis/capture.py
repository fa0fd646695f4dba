"""A capture: one exchange with a server, as much of it as was kept."""

from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import NamedTuple

from workbench.formats.models import Model, find_model
from workbench.trace import NONSTREAM, Json, Trace
from workbench.wire.envelope import ResponseEnvelope
from workbench.wire.request import Request

_NO_STEPS = Trace(NONSTREAM, ())


class CapturedChunk(NamedTuple):
    """The text behind a step."""

    line: int
    text: str


class Remark(NamedTuple):
    """Text that stood near the traffic, such as a traceback or a log's lines."""

    source: str
    line: int
    text: str


class Flaw(NamedTuple):
    """What reading a capture showed to be wrong with it. A rule makes it a symptom."""

    code: str
    at: int | str | None
    seen: str


@dataclass(frozen=True, eq=False, repr=False)
class Capture:
    source: str
    line: int
    protocol: str | None = None  # a name from `wire.protocols`, or `excerpt` for bare deltas and messages
    trace: Trace = _NO_STEPS  # one step for each chunk; none if only a request or an error line was kept
    chunks: tuple[CapturedChunk, ...] = ()
    envelope: ResponseEnvelope = field(default_factory=ResponseEnvelope)
    other_choices: tuple[Trace, ...] = ()  # with `n` above 1
    streamed: bool = False
    status: int | None = None
    provider: str | None = None
    model: str | None = None
    stated_model: Model | None = None  # where the user gave it
    flaws: tuple[Flaw, ...] = ()
    has_gaps: bool = False  # text was lost, on its way or in the paste
    remarks: tuple[Remark, ...] = ()
    pasted: bool = True
    request: Request | None = None
    next_request: Request | None = None  # the one that replays this response

    def __repr__(self) -> str:
        return f"Capture({self.source}:{self.line}, {self.protocol}, {len(self.chunks)} chunks)"

    @property
    def answered(self) -> bool:
        return bool(self.chunks or self.status)

    @property
    def accepted(self) -> bool:
        """Whether the server took the request, as it began to answer."""
        if (self.status or 200) >= 300:
            return False
        return bool(self.protocol) and any(not delta.error for delta in self.trace.deltas)

    @property
    def host(self) -> str:
        """Without the port, and without the provider that an aggregator names."""
        return (self.provider or "").rpartition(" ")[2].partition(":")[0]

    @cached_property
    def finish_reason(self) -> str | None:
        return self.trace.finish_reason

    @cached_property
    def known_model(self) -> Model | None:
        """The model with its format, if we know that."""
        return self.stated_model or _model_called(self.model or "")

    @property
    def functions(self) -> dict[str, Json] | None:
        """The tools on offer by name, if a request tells."""
        request = self.request or self.next_request
        if request and (request.functions or "tools" in request.body or request.model):
            return request.functions
        return None

    @property
    def schemas(self) -> dict[str, object] | None:
        functions = self.functions
        return None if functions is None else {name: function.get("parameters") for name, function in functions.items()}

    @property
    def issued_ids(self) -> set[str]:
        ids: set[str] = set()
        for delta in self.trace.deltas:
            ids.update(call.id for call in delta.calls if call.id)
        return ids

    def shows(self, *codes: str) -> bool:
        return any(flaw.code in codes for flaw in self.flaws)

    def where(self, step: int | None = None) -> str:
        if step is None:
            return f"{self.source}:{self.line}"
        place = f"{self.source}:{self.chunks[step].line}"
        return f"{place} (chunk {step + 1})" if self.streamed else place


_model_called = lru_cache(maxsize=64)(find_model)  # a log has thousands of responses from a few models
