"""The matrix: families against engines, and under it each fixture that fails somewhere."""

from collections.abc import Sequence

from workbench.judge.case import Case, Mode
from workbench.judge.causes import signature
from workbench.runs.run import Run
from workbench.trace import Json
from workbench.views.html import Html, render
from workbench.views.runs import Runs
from workbench.views.sections import score

_LABELS = {"soft_pass": "soft", "unsupported": "–"}
_MODE_LABELS: dict[Mode | None, str] = {
    Mode.STREAMING: "fail (stream)",
    Mode.MULTI_TOKEN: "fail (multi-token)",
    Mode.NONSTREAM: "fail (no stream)",
}


def matrix(runs: Runs, links: bool = False, notes: Sequence[str] = ()) -> Html:
    """With `links`, cells lead to the reports that `workbench report` writes beside it."""
    columns = runs.members
    names = list(dict.fromkeys(run.engine.name for run in columns))
    families = {
        family: [score([case for case in run.cases if case.family == family]) for run in columns]
        for family in sorted({case.family for case in runs.all_cases})
    }
    filters = {
        "any": "All",
        "disagree": "Engines disagree",
        "stream": "Only when streaming",
        "multi": "Only with multi-token deltas",
    }
    filters |= {f"only{number}": f"Only {name} fails" for number, name in enumerate(names) if len(names) > 1}
    failing = {
        id: cases for id, cases in sorted(runs.by_fixture.items()) if any(case.status == "fail" for case in cases)
    }
    rows = [_row(id, cases, columns, names) for id, cases in failing.items()]
    return render("matrix", runs=columns, families=families, filters=filters, rows=rows, links=links, notes=notes)


def _row(fixture_id: str, cases: list[Case], runs: list[Run], names: list[str]) -> Json:
    by_run = {case.engine: case for case in cases}
    # Engines are compared by their newest runs, which come first. One that could not judge has no say.
    newest = {run.engine.name: by_run[run.name] for run in reversed(runs) if run.name in by_run}
    fails = {
        name: case.status == "fail" for name, case in newest.items() if case.status in ("pass", "soft_pass", "fail")
    }
    disagree, modes = len(set(fails.values())) > 1, {case.mode for case in cases}
    flags = {
        "any": True,
        "disagree": disagree,
        "stream": bool(modes & {Mode.STREAMING, Mode.MULTI_TOKEN}),
        "multi": Mode.MULTI_TOKEN in modes,
    }
    flags |= {
        f"only{at}": disagree and fails.get(name, False) and sum(fails.values()) == 1 for at, name in enumerate(names)
    }
    return {
        "id": fixture_id,
        "flags": flags,
        "cells": [_cell(by_run[run.name]) if run.name in by_run else None for run in runs],
    }


def _cell(case: Case) -> Json:
    label = _MODE_LABELS.get(case.mode) or _LABELS.get(case.shown_status, case.shown_status)
    cause = signature(case)
    return {
        "outcome": case.shown_status,
        "label": label + " ≈" * (case.approximate and bool(case.checks)),
        "cause": cause and cause.sentence,
    }
