"""The symptom, which is the one thing that reading and checking a capture report, and the data behind the codes."""

import re
import tomllib
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

import msgspec

if TYPE_CHECKING:
    from workbench.diagnosis.capture import Capture

Severity = Literal["error", "warning", "note"]


class Code(NamedTuple):
    layer: str
    severity: Severity
    advice: str


@dataclass
class Symptom:
    """Something seen in a capture. Its code gives the severity, layer and advice, unless the evidence says more."""

    code: str
    at: int | str | None  # a step of the response, a place in words, or None for the capture as a whole
    seen: str
    severity: str = ""
    layer: str = ""
    advice: str = ""
    told: bool = False  # by the server itself, which outranks what a rule infers
    settled: bool = False  # the raw output tells the model from the parser
    refusable: bool = False  # it matters only if the server refuses the request, so an answer outranks it
    capture: "Capture | None" = None  # set when the symptom joins a diagnosis

    def __post_init__(self) -> None:
        usual = codes()[self.code]
        self.severity = self.severity or usual.severity
        self.layer = self.layer or usual.layer
        self.advice = self.advice or usual.advice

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


class Dialect(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A rule that holds for one provider or one family only."""

    code: str
    says: str
    source: str
    host: str = ""  # this and the next are patterns
    model: str = ""
    limit: int = 0
    form: str = ""
    thinks: bool = False
    silent: bool = False
    protocol: str = "chat"  # in which `thinks` holds

    @property
    def cited(self) -> str:
        return f"{self.says} ({self.source})"

    def allows_id(self, id: str, name: str) -> bool:
        return bool(re.fullmatch(self.form.replace("NAME", re.escape(name)), id))


def read_data(name: str) -> dict[str, object]:
    return tomllib.loads((Path(__file__).parent / f"{name}.toml").read_text(encoding="utf-8"))


@cache
def codes() -> dict[str, Code]:
    found = {}
    for layer, entries in msgspec.convert(read_data("codes"), dict[str, dict[str, tuple[Severity, str]]]).items():
        for code, (severity, advice) in entries.items():
            found[code] = Code(layer, severity, advice)
    return found


@cache
def dialects() -> list[Dialect]:
    return msgspec.convert(read_data("dialects")["rules"], list[Dialect])


def dialect_for(code: str, capture: "Capture") -> Dialect | None:
    for dialect in dialects():
        if dialect.code != code or not re.search(dialect.host, capture.host, re.IGNORECASE):
            continue
        request = capture.request or capture.next_request
        if dialect.thinks and request and request.protocol != dialect.protocol:
            continue
        if re.search(dialect.model, capture.model or "", re.IGNORECASE):
            return dialect
    return None
