"""One dataframe for each grain of row. The tables here declare every column's type and meaning."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict

import pandas as pd

from workbench.corpus.fixture import Fixture
from workbench.corpus.masking import masked_fixture
from workbench.judge.case import Case
from workbench.judge.causes import by_cause
from workbench.judge.findings import PUBLIC_FIELDS
from workbench.runs.changes import Change
from workbench.runs.store import collector_paused
from workbench.text import visible
from workbench.trace import Json, Step

_OF_CASE = {
    "engine": ("string", "The run: engine, version and label."),
    "fixture_id": ("string", "`<family>/<name>`."),
    "family": ("string", "The model family."),
}
COLUMNS: dict[str, dict[str, tuple[str, str]]] = {
    "fixtures": {
        "fixture_id": _OF_CASE["fixture_id"],
        "family": _OF_CASE["family"],
        "model": ("string", "The model whose tokenizer and template apply."),
        "scenario": ("string", "In our corpus, the family-neutral scenario."),
        "tags": ("object", "A list of tags."),
        "provenance": ("string", "Where the raw output comes from."),
        "calls": ("Int64", "Expected calls; missing where a graceful failure is expected."),
        "truncated": ("boolean", "`max_tokens` ended the output."),
        "raw_output": ("string", "What the model wrote."),
    },
    "cases": _OF_CASE
    | {
        "harm": ("string", "The worst that a client gets; missing where nothing is wrong."),
        "malformed": ("boolean", "The output is off format. Headlines count these cases apart."),
        "recovery": ("string", "What a client gets of a malformed call; missing for sound output, or if unknown."),
        "prefix": ("string", "`kept` or `broken`: whether the next prompt starts with this prompt and output."),
        "prefix_fault": ("boolean", "It is broken, and not by a template that tidies a turn when the user speaks."),
        "prefix_layer": ("string", "What breaks it: `template`, `parser` or `renderer`."),
        "caveats": ("object", "A list of why the result may not hold for real users. A harm with none is confirmed."),
        "status": ("string", "The spec's verdict: pass, soft_pass, fail, error or unsupported."),
        "finish_reason": ("string", "That of the response that does the harm, or else of the `token` stream."),
        "scenario": ("string", "In our corpus, the family-neutral scenario."),
        "failed_checks": ("object", "A list of the checks that did not pass."),
        "mode": ("string", "Whether the harm shows in every mode or only in some."),
        "smallest_delta": (
            "Int64",
            "For a multi-token fault, the smallest delta, in tokens, that was found to show it.",
        ),
        "cause": ("string", "The cause of the harm, in a sentence."),
        "harm_note": ("string", "Why the harm may not be the engine's fault."),
        "reason": ("string", "Why it is unsupported, or what the error was."),
        "blocked": ("boolean", "Unsupported because the engine's grammar forbids the output."),
        "refused": ("boolean", "Unsupported because the engine turned the request down."),
        "api": ("string", "The endpoint that the replay went through."),
        "approximate": ("boolean", "The tokens were split by rule, for want of a tokenizer."),
        "engine_name": ("string", "The engine, such as `ollama`."),
        "version": ("string", "Its version."),
    },
    "checks": _OF_CASE
    | {
        "check": ("string", "One of the eight checks."),
        "strategy": ("string", "A strategy, `nonstream`, or `*` for all streams."),
        "status": ("string", "The row's result."),
        "counts": ("boolean", "The engine can stream like this, so the row decides the case."),
        "detail": ("string", "What differed."),
    },
    "steps": _OF_CASE
    | {
        "strategy": ("string", "The trace's strategy."),
        "step": ("Int64", "Counts from 0. A stream's last step is the end of the output."),
        "tokens": ("Int64", "Tokens fed so far (characters for `char`)."),
        "fed": ("string", "The characters that this step completed."),
        "reasoning": ("string", "Reasoning that came out."),
        "content": ("string", "Content that came out."),
        "calls": ("string", "Call fragments that came out, as JSON."),
        "finish_reason": ("string", "If this step sent one."),
        "error": ("string", "If the engine raised."),
        "seconds": ("Float64", "Time spent in the step."),
    },
    "findings": _OF_CASE
    | {
        "kind": ("string", "The kind of fault."),
        "field": ("string", "The damaged part of the message."),
        "text": ("string", "The text that was lost, added or moved."),
        "start": ("Int64", "Its first byte in the raw output."),
        "end": ("Int64", "The byte after its last."),
        "token": ("Int64", "The token that holds `start`, counted from 0."),
        "step": ("Int64", "The step after which the response could no longer come out right."),
        "strategy": ("string", "The trace that `step` refers to."),
        "message": ("string", "The fault in a sentence."),
        "strategies": ("object", "A list of all the strategies that show it."),
        "soft": ("boolean", "Only whitespace around a text field."),
    },
    "causes": {
        "engine": _OF_CASE["engine"],
        "harm": ("string", "What a client gets. Rows are in this order, the confirmed first."),
        "caveats": ("object", "A list of those of its cases. Confirmed cases have a row of their own."),
        "cause": ("string", "The cause in a sentence."),
        "cases": ("Int64", "Failing fixtures."),
        "families": ("object", "A list of their families."),
        "example": ("string", "The shortest of those fixtures."),
        "kind": ("string", "The kind of the finding that does the harm."),
        "place": ("string", "Where in the message it is."),
        "mode": ("string", "In which modes it shows."),
        "smallest_delta": (
            "Int64",
            "For a multi-token fault, the smallest delta, in tokens, that was found to show it.",
        ),
        "trigger": (
            "string",
            "The cut or the model's mistake, if any. `shrink` finds what else a fault needs.",
        ),
        "malformed": ("boolean", "Whether it shows on malformed output."),
    },
    "changes": {
        "fixture_id": _OF_CASE["fixture_id"],
        "family": _OF_CASE["family"],
        "change": ("string", "regressed, fixed, changed, no longer judged, newly judged or fixture differs."),
        "what": ("string", "What changed, in a line."),
        "harm_before": ("string", "The harm in the first run."),
        "harm_after": ("string", "The harm in the second."),
        "caveats": ("object", "A list of those of the second run's result."),
        "before": ("string", "The status in the first run."),
        "after": ("string", "The status in the second."),
    },
}


class Frame(pd.DataFrame):
    """A DataFrame that shows model output as it is: whitespace drawn, and neither maths nor escape codes obeyed."""

    @property
    def _constructor(self) -> type["Frame"]:
        return Frame

    def _drawn(self) -> pd.DataFrame:
        half = (pd.get_option("display.max_rows") or len(self)) + 1  # the rows between these are never shown
        shown = pd.DataFrame(self).astype(object)
        for rows in (slice(half), slice(max(half, len(self) - half), None)):
            shown.iloc[rows] = shown.iloc[rows].map(lambda value: visible(value) if isinstance(value, str) else value)
        return shown

    def __repr__(self) -> str:
        return repr(self._drawn())

    def _repr_html_(self) -> str:
        with pd.option_context("display.max_colwidth", max(pd.get_option("display.max_colwidth") or 10_000, 160)):
            table = self._drawn()._repr_html_()  # type: ignore[operator]
        style = "<style>.wb-frame table.dataframe :is(th, td) { text-align: left }</style>"  # most cells are text
        return f'<div class="wb-frame mathjax_ignore tex2jax_ignore">{style}{table}</div>'


@collector_paused()
def frame(name: str, rows: Iterable[Json]) -> Frame:
    types = {column: kind for column, (kind, _) in COLUMNS[name].items()}
    # Python's own strings, since Arrow's cannot hold the half of a surrogate pair that an engine may send.
    types |= {column: "string[python]" for column, kind in types.items() if kind == "string"}
    return Frame(pd.DataFrame(list(rows), columns=list(types), dtype=object).astype(types))


def _of_case(case: Case) -> Json:
    return {"engine": case.engine, "fixture_id": case.fixture_id, "family": case.family}


def _scenario(tags: Iterable[str]) -> str | None:
    return next((tag.removeprefix("x-scenario-") for tag in tags if tag.startswith("x-scenario-")), None)


def fixture_rows(fixtures: Iterable[Fixture]) -> Iterator[Json]:
    for fixture in fixtures:
        yield {
            "fixture_id": fixture.id,
            "family": fixture.family,
            "model": fixture.model.repo,
            "scenario": _scenario(fixture.tags),
            "tags": list(fixture.tags),
            "provenance": fixture.provenance.kind,
            "calls": len(fixture.expected.tool_calls) if fixture.expected else None,
            "truncated": fixture.truncated,
            "raw_output": masked_fixture(fixture).raw,
        }


def case_rows(cases: Iterable[Case]) -> Iterator[Json]:
    for case in cases:
        yield _of_case(case) | {
            "harm": case.harm,
            "malformed": case.is_malformed,
            "recovery": case.recovery,
            "prefix": case.prefix,
            "prefix_fault": case.breaks_prefix,
            "prefix_layer": case.prefix_layer,
            "caveats": list(case.caveats),
            "status": case.status,
            "finish_reason": case.finish_reason,
            "scenario": _scenario(case.tags),
            "failed_checks": [check for check, status in case.check_statuses.items() if status != "pass"],
            "mode": case.mode.value if case.mode else None,
            "smallest_delta": case.smallest_delta,
            "cause": case.cause.sentence if case.cause else None,
            "harm_note": case.harm_note,
            "reason": case.reason,
            "blocked": case.blocked,
            "refused": case.refused,
            "api": case.api,
            "approximate": case.approximate,
            "engine_name": case.build.subject,
            "version": case.build.version,
        }


def check_rows(cases: Iterable[Case]) -> Iterator[Json]:
    for case in cases:
        for row in case.checks:
            fields = {"check": row.check, "strategy": row.strategy, "status": row.status, "detail": row.detail}
            yield _of_case(case) | fields | {"counts": case.counts(row.strategy)}


def step_rows(cases: Iterable[Case]) -> Iterator[Json]:
    for case in cases:
        for strategy, trace in case.traces.items():
            for number, (step, fed) in enumerate(zip(trace.steps, case.fed_texts(strategy), strict=True)):
                yield _of_case(case) | {"strategy": strategy, "step": number, "fed": fed} | _of_step(step)


def _of_step(step: Step) -> Json:
    calls: list[Json] = []
    for delta in step.deltas:
        calls += map(asdict, delta.calls)
    return {
        "tokens": step.fed,
        "reasoning": "".join(delta.reasoning for delta in step.deltas),
        "content": "".join(delta.content for delta in step.deltas),
        "calls": json.dumps(calls, ensure_ascii=False) if calls else "",
        "finish_reason": next((delta.finish_reason for delta in step.deltas if delta.finish_reason), None),
        "error": next((delta.error for delta in step.deltas if delta.error), None),
        "seconds": step.seconds,
    }


def finding_rows(cases: Iterable[Case]) -> Iterator[Json]:
    for case in cases:
        for finding in case.findings:
            fields = {name: getattr(finding, name) for name in (*PUBLIC_FIELDS, "soft")}
            yield _of_case(case) | fields | {"strategies": list(finding.strategies)}


def cause_rows(cases: Sequence[Case]) -> Iterator[Json]:
    for group in by_cause(cases):
        yield asdict(group.cause) | {
            "engine": group.example.engine,
            "cause": group.cause.sentence,
            "mode": str(group.cause.mode or ""),
            "smallest_delta": group.smallest_delta,
            "caveats": group.caveats,
            "cases": len(group.cases),
            "families": sorted({case.family for case in group.cases}),
            "example": group.example.fixture_id,
            "malformed": group.example.is_malformed,
        }


def change_rows(changes: Iterable[Change]) -> Iterator[Json]:
    for change in changes:
        yield _of_case(change.after) | {
            "change": change.change.value,
            "what": change.what,
            "harm_before": change.before.harm,
            "harm_after": change.after.harm,
            "caveats": list(change.after.caveats),
            "before": change.before.status,
            "after": change.after.status,
        }
