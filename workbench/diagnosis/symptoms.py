"""The symptom, which is the one thing that a rule reports."""

from dataclasses import dataclass, replace

from workbench.diagnosis.capture import Capture
from workbench.diagnosis.layers import codes, row_for


@dataclass
class Symptom:
    """Something seen in a capture. Its code and evidence give its layer."""

    code: str
    at: int | str | None  # a step of the response, a place in words, or None for the capture as a whole
    seen: str
    severity: str = ""  # the code's usual one by default
    evidence: str = ""  # a name from `layers.toml`
    remedy: str = ""  # in place of the table's advice
    told: bool = False  # by the server itself, which outranks what a rule infers
    refusable: bool = False  # it matters only if the server refuses the request, so an answer outranks it
    capture: Capture | None = None  # set when the symptom joins a diagnosis

    def __post_init__(self) -> None:
        self.severity = self.severity or codes()[self.code].severity

    def given(self, evidence: str, words: str) -> "Symptom":
        """With new evidence and the words for it, if that bears on its code."""
        if self.code not in row_for(self.code, evidence).codes:
            return self
        return replace(self, evidence=evidence, seen=self.seen + words)

    @property
    def layer(self) -> str:
        return row_for(self.code, self.evidence).layer

    @property
    def settled(self) -> bool:
        """Whether the evidence tells the model from the provider's parser."""
        return row_for(self.code, self.evidence).settles

    @property
    def advice(self) -> str:
        return self.remedy or row_for(self.code, self.evidence).advice or codes()[self.code].advice

    @property
    def is_error(self) -> bool:
        return self.severity == "error"

    @property
    def step(self) -> int | None:
        return self.at if isinstance(self.at, int) else None

    @property
    def where(self) -> str:
        """A file and line, with the chunk or the JSON path."""
        if isinstance(self.at, str):
            return self.at
        return self.capture.where(self.at) if self.capture else ""

    @property
    def message(self) -> str:
        return f"{self.seen}. {self.advice}"
