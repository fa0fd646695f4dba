"""The lines of a traces file. Each carries its fixture and tokens, so that a run can be debugged on its own.

msgspec gives the lines their types. It refuses half of a surrogate pair, which an engine may send, so the standard
library writes the JSON, and reads it where msgspec cannot.
"""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from workbench.corpus.fixture import Fixture
from workbench.corpus.record import from_record, request_from_json, request_to_json, to_record
from workbench.corpus.tokens import Tokenization, token_from_json, token_to_json
from workbench.errors import InputError
from workbench.formats.models import model_to_json
from workbench.judge.case import Case
from workbench.prompts.check import PromptCheck
from workbench.runs.run import RunInfo
from workbench.trace import CallDelta, Delta, Json, Step, Trace

FORMAT = 1


class SavedPrompts(msgspec.Struct):
    """What the run found in each model's prompt. The prompts are not kept, as they would quote the templates."""

    format: int = 1
    checks: tuple[PromptCheck, ...] = ()


class Header(msgspec.Struct):
    """The first line, which ties the traces to their results."""

    format: int
    results_sha256: str
    run: RunInfo
    prompts: SavedPrompts = msgspec.field(default_factory=SavedPrompts)


class _Delta(msgspec.Struct, omit_defaults=True):
    content: str = ""
    reasoning: str = ""
    calls: list[tuple[int | None, str | None, str | None, str | None]] = []
    finish_reason: str | None = None
    error: str | None = None

    @classmethod
    def of(cls, delta: Delta) -> "_Delta":
        calls = [(call.index, call.id, call.name, call.arguments) for call in delta.calls]
        return cls(delta.content, delta.reasoning, calls, delta.finish_reason, delta.error)

    def delta(self) -> Delta:
        calls = tuple(CallDelta(*call) for call in self.calls)
        return Delta(self.content, self.reasoning, calls, self.finish_reason, self.error)


class _Step(msgspec.Struct, array_like=True):
    fed: int
    microseconds: int
    deltas: list[_Delta]
    inside: Json | None = None

    @classmethod
    def of(cls, step: Step) -> "_Step":
        return cls(step.fed, round(step.seconds * 1e6), list(map(_Delta.of, step.deltas)), step.inside)

    def step(self) -> Step:
        return Step(self.fed, tuple(saved.delta() for saved in self.deltas), self.microseconds / 1e6, self.inside)


class _Trace(msgspec.Struct):
    steps: list[_Step]
    traceback: str | None

    @classmethod
    def of(cls, trace: Trace) -> "_Trace":
        return cls(list(map(_Step.of, trace.steps)), trace.traceback)


class _Line(msgspec.Struct, kw_only=True, omit_defaults=True):
    id: str
    refused_token: int | None
    refused: bool = False
    finest_strategy: str | None = None
    fixture: Json | None = None
    markers: tuple[str, ...] = ()
    family_name: str = ""
    model: Json | None = None  # one that is not ours
    request: Json | None = None
    place: tuple[str, str | None, int | None] = ("", None, None)  # the corpus, the file and the line
    token_source: str | None = None
    tokens: list[list[Any]] = []
    traces: dict[str, msgspec.Raw] = {}  # each still its JSON text


def encode(value: object) -> bytes:
    return json.dumps(msgspec.to_builtins(value), separators=(",", ":")).encode()


def case_to_line(case: Case) -> bytes:
    line = _Line(
        id=case.fixture_id,
        refused_token=case.refused_token,
        refused=case.refused,
        finest_strategy=case.finest_strategy,
    )
    if fixture := case.fixture:
        line.fixture, line.markers, line.family_name = to_record(fixture), fixture.markers, fixture.family_name
        line.model = model_to_json(fixture.model)
        line.request, line.place = request_to_json(fixture.request), _place(fixture)
    if case.tokenization:
        line.token_source, line.tokens = case.tokenization.source, list(map(token_to_json, case.tokens))
    traces = {strategy: _Trace.of(trace) for strategy, trace in case.traces.items()}
    return encode(msgspec.to_builtins(line) | {"traces": traces})


def _place(fixture: Fixture) -> tuple[str, str | None, int | None]:
    """Two parts of the path say where a fixture is, without saying where the user's files are."""
    file = "/".join(fixture.path.parts[-2:]) if fixture.path else None
    return fixture.origin if fixture.is_published else "path", file, fixture.line


def read_line(text: bytes) -> _Line:
    """Raises `ValueError` or `KeyError` if it is damaged."""
    try:
        return msgspec.json.decode(text, type=_Line)
    except msgspec.DecodeError:
        saved = json.loads(text)
        traces = {strategy: msgspec.Raw(encode(trace)) for strategy, trace in saved["traces"].items()}
        return msgspec.convert(saved | {"traces": traces}, _Line)


def _read_trace(text: msgspec.Raw) -> _Trace:
    try:
        return msgspec.json.decode(text, type=_Trace)
    except msgspec.DecodeError:
        return msgspec.convert(json.loads(bytes(text)), _Trace)


def case_with_line(case: Case, line: _Line, path: Path) -> Case:
    tokenization = None
    if line.token_source is not None:
        tokenization = Tokenization(tuple(map(token_from_json, line.tokens)), line.token_source)
    return replace(
        case,
        fixture=_fixture(line),
        tokenization=tokenization,
        traces=_SavedTraces(line.traces, path),
        refused_token=line.refused_token,
        refused=line.refused,
        finest_strategy=line.finest_strategy,
    )


def _fixture(line: _Line) -> Fixture | None:
    if line.fixture is None:
        return None
    fixture = from_record(line.fixture, line.markers, line.family_name, line.model)
    origin, file, number = line.place
    request = request_from_json(line.request) if line.request else fixture.request
    return replace(fixture, request=request, origin=origin, path=Path(file) if file else None, line=number)


def damaged(path: Path, error: Exception) -> InputError:
    return InputError(f"{path}: the traces are damaged ({error!r}). Move that file away or run again.")


class _SavedTraces(Mapping[str, Trace]):
    """Each is built when first used. Of the many thousands in some runs, most never are."""

    def __init__(self, texts: dict[str, msgspec.Raw], path: Path) -> None:
        self._texts, self._path = texts, path
        self._built: dict[str, Trace] = {}

    def __getitem__(self, strategy: str) -> Trace:
        if strategy not in self._built:
            try:
                saved = _read_trace(self._texts[strategy])
            except ValueError as error:
                raise damaged(self._path, error) from None
            self._built[strategy] = Trace(strategy, tuple(step.step() for step in saved.steps), saved.traceback)
        return self._built[strategy]

    def __contains__(self, strategy: object) -> bool:
        return strategy in self._texts

    def __iter__(self) -> Iterator[str]:
        return iter(self._texts)

    def __len__(self) -> int:
        return len(self._texts)
