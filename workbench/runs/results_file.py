"""A run as the spec's results file, which other tools read and write too."""

import io
import json
from collections.abc import Callable
from copy import copy
from pathlib import Path

import msgspec

from workbench.engines.build import Build
from workbench.judge.case import Case
from workbench.judge.checks import Check
from workbench.judge.compare import Status
from workbench.runs.run import Run, RunInfo, totals
from workbench.text import utf8
from workbench.trace import NONSTREAM, Call, Json, Parse

SCHEMA_VERSION = "0.1"


class _Call(msgspec.Struct):
    name: str
    arguments_raw: str | None


class _Parse(msgspec.Struct):
    content: str | None
    reasoning_content: str | None
    tool_calls: list[_Call]
    exception: str | msgspec.UnsetType | None = msgspec.UNSET  # always written, but not by every tool

    @classmethod
    def of(cls, parse: Parse) -> "_Parse":
        calls = [_Call(call.name, call.arguments) for call in parse.tool_calls]
        return cls(parse.content, parse.reasoning_content, calls, parse.exception)

    def parse(self) -> Parse:
        calls = tuple(Call(call.name, call.arguments_raw) for call in self.tool_calls)
        return Parse(self.content, self.reasoning_content, calls, self.exception or None)


class _Observed(msgspec.Struct):
    nonstream: _Parse | msgspec.UnsetType = msgspec.UNSET
    streams: dict[str, _Parse] = {}

    @classmethod
    def of(cls, parses: dict[str, Parse]) -> "_Observed":
        streams = {strategy: _Parse.of(parse) for strategy, parse in parses.items()}
        return cls(streams.pop(NONSTREAM, msgspec.UNSET), streams)

    def parses(self) -> dict[str, Parse]:
        parses = {NONSTREAM: self.nonstream.parse()} if self.nonstream else {}
        return parses | {strategy: saved.parse() for strategy, saved in self.streams.items()}


class _Case(msgspec.Struct, kw_only=True, omit_defaults=True):
    fixture_id: str
    family: str
    status: Status
    reason: str | None = None
    harness_error: str | None = None
    parser_config: Json = {}
    checks: tuple[Check, ...]
    skipped_strategies: dict[str, str] = {}
    observed: _Observed | None = None

    @classmethod
    def of(cls, case: Case) -> "_Case":
        is_error = case.status == "error"
        return cls(
            fixture_id=case.fixture_id,
            family=case.family,
            status=case.status,
            reason=None if is_error else case.reason,
            harness_error=case.reason if is_error else None,
            parser_config=case.config,
            checks=case.checks,
            skipped_strategies=case.skipped,
            observed=_Observed.of(case.parses) if case.parses else None,
        )

    def case(self, engine: Build, info: RunInfo) -> Case:
        return Case(
            engine.run_name,
            engine,
            self.fixture_id,
            self.status,
            reason=self.reason or self.harness_error,
            checks=self.checks,
            parses=self.observed.parses() if self.observed else {},
            config=self.parser_config,
            synthetic=info.synthetic_strategies,
            skipped=self.skipped_strategies,
        )


class _Results(msgspec.Struct, kw_only=True):
    schema_version: str
    canitoolcall_version: object = ""  # the tool that wrote it
    engine: Build
    run: RunInfo
    summary: object = None  # for other readers
    cases: list[_Case]


def results_bytes(run: Run) -> bytes:
    """Each case is a line, and is turned into text on its own, as a log has thousands."""
    families = sorted({case.family for case in run.cases})
    by_family = {family: totals(case for case in run.cases if case.family == family) for family in families}
    results = _Results(
        schema_version=SCHEMA_VERSION,
        canitoolcall_version=run.tool,
        engine=run.engine,
        run=run.info,
        summary={"totals": totals(run.cases), "by_family": by_family},
        cases=[],
    )
    text = io.BytesIO()
    text.write(_encoded(results, indent=1).removesuffix(b"]\n}"))
    for place, case in enumerate(run.cases):
        text.write((b",\n  " if place else b"\n  ") + _encoded(_Case.of(copy(case))))
    text.write(b"\n ]\n}\n")
    return text.getvalue()


def _encoded(value: object, indent: int | None = None) -> bytes:
    return utf8(json.dumps(msgspec.to_builtins(value), ensure_ascii=False, indent=indent))


class _Cases(msgspec.Struct):
    engine: Build
    run: RunInfo
    cases: list[msgspec.Raw]


def case_reader(data: bytes) -> Callable[[int], Case]:
    """For a file that we wrote: reads the case at one place, and none of the others."""
    results = msgspec.json.decode(data, type=_Cases)
    return lambda place: msgspec.json.decode(results.cases[place], type=_Case).case(results.engine, results.run)


def run_from_json(document: Json, path: Path) -> Run:
    results = msgspec.convert(document, _Results)
    engine, info = results.engine, results.run
    cases = tuple(saved.case(engine, info) for saved in results.cases)
    return Run(engine, info, cases, str(results.canitoolcall_version), path)
