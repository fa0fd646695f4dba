"""The lines of a traces file. Each carries its fixture and tokens, so that a run can be debugged on its own."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from workbench.corpus.fixture_files import is_public
from workbench.corpus.record import from_record, request_from_json, request_to_json, to_record
from workbench.corpus.tokens import Tokenization, token_from_json, token_to_json
from workbench.formats.models import model_to_json
from workbench.judge.case import Case
from workbench.trace import CallDelta, Delta, Json, Step, Trace

FORMAT = 1


def case_to_line(case: Case) -> Json:
    line: Json = {"id": case.fixture_id, "refused_token": case.refused_token}
    if case.refused:
        line["refused"] = True
    if case.finest_strategy:
        line["finest_strategy"] = case.finest_strategy
    if fixture := case.fixture:
        line |= {"fixture": to_record(fixture), "markers": fixture.markers, "family_name": fixture.family_name}
        if model := model_to_json(fixture.model):
            line["model"] = model
        if request := request_to_json(fixture.request):
            line["request"] = request
        # Two parts of the path say where a fixture is, without saying where the user's files are.
        origin = fixture.origin if not fixture.origin or is_public(fixture.origin) else "path"
        line["place"] = [origin, fixture.path and "/".join(fixture.path.parts[-2:]), fixture.line]
    if tokenization := case.tokenization:
        line |= {"token_source": tokenization.source, "tokens": list(map(token_to_json, tokenization.tokens))}
    line["traces"] = {
        strategy: {"steps": list(map(_step_to_json, trace.steps)), "traceback": trace.traceback}
        for strategy, trace in case.traces.items()
    }
    return line


def _step_to_json(step: Step) -> list[Any]:
    deltas = [_delta_to_json(delta) for delta in step.deltas]
    return [step.fed, round(step.seconds * 1e6), deltas, *([step.inside] if step.inside else [])]


def _delta_to_json(delta: Delta) -> Json:
    calls = [[call.index, call.id, call.name, call.arguments] for call in delta.calls]
    fields = {"content": delta.content, "reasoning": delta.reasoning, "calls": calls}
    fields |= {"finish_reason": delta.finish_reason or "", "error": delta.error or ""}
    return {name: value for name, value in fields.items() if value}


def case_with_line(case: Case, line: Json) -> Case:
    if "fixture" in line:
        origin, path, number = line["place"]
        fixture = from_record(line["fixture"], line["markers"], line["family_name"], line.get("model"))
        fixture = replace(fixture, origin=origin, path=Path(path) if path else None, line=number)
        if "request" in line:
            fixture = replace(fixture, request=request_from_json(line["request"]))
        case = replace(case, fixture=fixture)
    if "tokens" in line:
        case = replace(
            case, tokenization=Tokenization(tuple(map(token_from_json, line["tokens"])), line["token_source"])
        )
    return replace(
        case,
        traces=_SavedTraces(line["traces"]),
        refused_token=line["refused_token"],
        refused=line.get("refused", False),
        finest_strategy=line.get("finest_strategy"),
    )


class _SavedTraces(Mapping[str, Trace]):
    """Each is built when first used. Of the many thousands in some runs, most never are."""

    def __init__(self, saved: Json) -> None:
        self._saved = saved

    def __getitem__(self, strategy: str) -> Trace:
        if not isinstance(saved := self._saved[strategy], Trace):
            steps = tuple(_step_from_json(*step) for step in saved["steps"])
            saved = self._saved[strategy] = Trace(strategy, steps, saved["traceback"])
        return saved

    def __iter__(self) -> Iterator[str]:
        return iter(self._saved)

    def __len__(self) -> int:
        return len(self._saved)


def _step_from_json(fed: int, microseconds: int, deltas: list[Json], inside: Json | None = None) -> Step:
    return Step(fed, tuple(_delta_from_json(**delta) for delta in deltas), microseconds / 1e6, inside)


def _delta_from_json(calls: Iterable[list[Any]] = (), **fields: Any) -> Delta:
    return Delta(calls=tuple(CallDelta(*call) for call in calls), **fields)
