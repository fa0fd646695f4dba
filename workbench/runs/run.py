"""The record of one run, and its form as a spec results file."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path

import msgspec

from workbench.engines.base import Build
from workbench.judge.case import Case
from workbench.judge.checks import Check
from workbench.judge.compare import STATUSES
from workbench.judge.harm import HARMS, Harm
from workbench.trace import NONSTREAM, Call, Json, Parse


class RunInfo(msgspec.Struct, frozen=True, kw_only=True):
    """The spec's `run`: when and where it ran, and on what."""

    started_at: str
    finished_at: str
    platform: str
    python: str
    fixtures_digest: str
    strategies: tuple[str, ...]
    synthetic_strategies: tuple[str, ...] = ()  # that the engine cannot produce
    normalization: str


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """What a results file and its traces hold. Users meet runs only as `Runs`, which adds the frames."""

    engine: Build
    info: RunInfo
    cases: tuple[Case, ...]
    tool: str  # what made it
    path: Path | None = None
    digest_matches: bool | None = None  # whether the fixtures at hand are those that ran; None with none at hand
    alias: str | None = None  # its name among other runs of the same build

    def __repr__(self) -> str:
        return f"Run({self.name}: {summary(self.cases)})"

    @property
    def name(self) -> str:
        return self.alias or self.engine.run_name


def totals(cases: Iterable[Case]) -> dict[str, int]:
    found = Counter(case.status for case in cases)
    return {status: found[status] for status in STATUSES}


def summary(cases: Iterable[Case]) -> str:
    return ", ".join(f"{count} {status.replace('_', ' ')}" for status, count in totals(cases).items() if count)


def harm_totals(cases: Iterable[Case]) -> dict[Harm, int]:
    """How many cases do each harm, the worst first."""
    found = Counter(case.harm for case in cases)
    return {harm: found[harm] for harm in HARMS}


def run_to_json(run: Run) -> Json:
    families = sorted({case.family for case in run.cases})
    by_family = {family: totals(case for case in run.cases if case.family == family) for family in families}
    return {
        "schema_version": "0.1",
        "canitoolcall_version": run.tool,
        "engine": {"name": run.engine.name} | msgspec.to_builtins(run.engine),
        "run": msgspec.to_builtins(run.info),
        "summary": {"totals": totals(run.cases), "by_family": by_family},
        "cases": [_case_to_json(case) for case in run.cases],
    }


def _case_to_json(case: Case) -> Json:
    record: Json = {"fixture_id": case.fixture_id, "family": case.family, "status": case.status}
    if case.reason:
        record["harness_error" if case.status == "error" else "reason"] = case.reason
    record |= {"parser_config": case.config, "checks": [asdict(check) for check in case.checks]}
    if case.skipped:
        record["skipped_strategies"] = case.skipped
    if case.parses:
        streams = {strategy: _parse_to_json(parse) for strategy, parse in case.parses.items()}
        record["observed"] = {"nonstream": streams.pop(NONSTREAM), "streams": streams}
    return record


def _parse_to_json(parse: Parse) -> Json:
    return asdict(parse) | {
        "tool_calls": [{"name": call.name, "arguments_raw": call.arguments} for call in parse.tool_calls]
    }


def run_from_json(document: Json, path: Path) -> Run:
    engine, info = msgspec.convert(document["engine"], Build), msgspec.convert(document["run"], RunInfo)
    cases = tuple(_case_from_json(record, engine.run_name, info.synthetic_strategies) for record in document["cases"])
    return Run(engine, info, cases, str(document.get("canitoolcall_version", "")), path)


def _case_from_json(record: Json, engine: str, synthetic: tuple[str, ...]) -> Case:
    observed = record.get("observed", {})
    parses = ({NONSTREAM: observed["nonstream"]} if "nonstream" in observed else {}) | observed.get("streams", {})
    return Case(
        engine,
        record["fixture_id"],
        record["status"],
        record.get("reason") or record.get("harness_error"),
        tuple(Check(row["check"], row["strategy"], row["status"], row.get("detail")) for row in record["checks"]),
        {strategy: _parse_from_json(parse) for strategy, parse in parses.items()},
        record.get("parser_config", {}),
        synthetic,
        record.get("skipped_strategies", {}),
    )


def _parse_from_json(parse: Json) -> Parse:
    calls = tuple(Call(call["name"], call["arguments_raw"]) for call in parse["tool_calls"])
    return Parse(parse["content"], parse["reasoning_content"], calls, parse.get("exception"))
