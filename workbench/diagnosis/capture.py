"""A capture: one exchange with a server, as much of it as was kept."""

from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import islice
from typing import NamedTuple

from workbench.diagnosis.error_text import ErrorText, hints_at_trouble
from workbench.diagnosis.symptoms import Symptom
from workbench.formats.models import Model, find_model
from workbench.trace import NONSTREAM, Json, Trace
from workbench.wire.envelope import Envelope
from workbench.wire.request import Request

_MOST_REMARKS = 20  # that are searched for an error, around one response
_NO_STEPS = Trace(NONSTREAM, ())


class Chunk(NamedTuple):
    """The text behind a step, or text that stood near the capture."""

    line: int
    text: str


@dataclass(frozen=True, eq=False, repr=False)
class Capture:
    source: str
    line: int
    protocol: str | None = None  # a name from `wire.protocols`, or `excerpt` for bare deltas and messages
    trace: Trace = _NO_STEPS  # one step for each chunk; none if only a request or an error line was kept
    chunks: tuple[Chunk, ...] = ()
    envelope: Envelope = field(default_factory=Envelope)
    other_choices: tuple[Trace, ...] = ()  # with `n` above 1
    streamed: bool = False
    status: int | None = None
    provider: str | None = None
    model: str | None = None
    stated_model: Model | None = None  # where the user gave it
    symptoms: tuple[Symptom, ...] = ()  # those that reading it showed
    has_gaps: bool = False  # text was lost, on its way or in the paste
    remarks: tuple[Chunk, ...] = ()  # log lines, tracebacks and prose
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

    @cached_property
    def remark_texts(self) -> list[tuple[int, ErrorText]]:
        remarks = list(self.remarks)
        if len(remarks) > _MOST_REMARKS:
            remarks = list(islice((each for each in remarks if hints_at_trouble(each.text)), _MOST_REMARKS))
        return [(remark.line, ErrorText(remark.text)) for remark in remarks]

    @property
    def functions(self) -> dict[str, Json] | None:
        """The tools on offer by name, if a request tells."""
        request = self.request or self.next_request
        if request and (request.functions or "tools" in request.body or request.model):
            return request.functions
        return None

    @property
    def issued_ids(self) -> set[str]:
        ids: set[str] = set()
        for delta in self.trace.deltas:
            ids.update(call.id for call in delta.calls if call.id)
        return ids

    def shows(self, *codes: str) -> bool:
        return any(symptom.code in codes for symptom in self.symptoms)

    def where(self, step: int | None = None) -> str:
        if step is None:
            return f"{self.source}:{self.line}"
        place = f"{self.source}:{self.chunks[step].line}"
        return f"{place} (chunk {step + 1})" if self.streamed else place


_model_called = lru_cache(maxsize=64)(find_model)  # a log has thousands of responses from a few models
