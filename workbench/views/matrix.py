"""The index: models against engines, then every run, and each fixture that fails somewhere."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from markupsafe import Markup

from workbench.formats.models import RETRAINED
from workbench.judge.case import Case
from workbench.judge.fault import Mode
from workbench.judge.harm import HARMFUL
from workbench.runs.standing import blocks_sound_output
from workbench.views.columns import Column, columns_of
from workbench.views.endpoint_section import endpoints
from workbench.views.html import Html, asset, render
from workbench.views.model_rows import model_rows
from workbench.views.next_turn import prefix_tally
from workbench.views.runs import Runs
from workbench.views.score import score, severity
from workbench.views.sections import age


@dataclass(frozen=True)
class FixtureRow:
    fixture_id: str
    flags: set[str]  # the filters that keep it
    cases: list[Case | None]


def matrix(runs: Runs, links: bool = False, notes: Sequence[str] = (), latest: Sequence[str] = ()) -> Html:
    """For each model, the engines from the safest on, with their commands and faults. The runs and fixtures follow.

    Args:
        runs: The runs to compare.
        links: Have faults lead to the pages that `wb.report` writes beside the index.
        notes: Sentences to show at the top.
        latest: The names of runs to point out at the top.
    """
    everything = columns_of(runs.members)
    columns = [column for column in everything if not column.aside] or everything
    asides = [column for column in everything if column not in columns]
    regressed = {case for column in columns for case in column.regressed}
    fixtures = _fixture_rows(columns, regressed)
    counts = Counter(flag for row in fixtures for flag in row.flags)
    return render(
        "matrix",
        columns=columns,
        asides=asides,
        models=model_rows(columns, asides),
        fixtures=fixtures,
        regressed=regressed,
        filters=[(name, label, counts[name]) for name, label in _filters(columns).items()],
        endpoints=Markup(endpoints(runs, links).body),
        index_styles=Markup(asset("index.css")),
        retrained=RETRAINED.pattern,
        links=links,
        notes=notes,
        latest=latest,
        score=score,
        age=age,
        prefix_tally=prefix_tally,
    )


def _filters(columns: list[Column]) -> dict[str, str]:
    filters = {"any": "All sound output", "malformed": "All malformed output", "regressed": "Regressed"}
    filters |= {str(harm): str(harm) for harm in HARMFUL}
    filters |= {
        "blocked": "Blocked",
        "unconfirmed": "Unconfirmed",
        "disagree": "Engines disagree",
        "stream": "Only when streaming",
        "multi": "Only with multi-token deltas",
    }
    if len(columns) > 1:
        filters |= {_only(column.name): f"Only {column.name} fails" for column in columns}
    return filters


def _only(engine: str) -> str:
    """A filter's name goes into an address and a style sheet, and an engine's may come from a stranger's file."""
    return "only-" + re.sub(r"[^A-Za-z0-9]", "_", engine)


def _goes_wrong(case: Case) -> bool:
    return case.fails or blocks_sound_output(case)


def _fixture_rows(columns: list[Column], regressed: set[Case]) -> list[FixtureRow]:
    """The worst first."""
    by_fixture: dict[str, dict[str, Case]] = {}
    for column in columns:
        for case in column.cases:
            by_fixture.setdefault(case.fixture_id, {})[column.name] = case
    rows = [
        FixtureRow(fixture_id, _flags(cases, regressed), [cases.get(column.name) for column in columns])
        for fixture_id, cases in by_fixture.items()
        if any(_goes_wrong(case) or case in regressed for case in cases.values())
    ]
    return sorted(rows, key=lambda row: (min(map(severity, filter(None, row.cases))), row.fixture_id))


def _flags(by_engine: dict[str, Case], regressed: set[Case]) -> set[str]:
    cases = list(by_engine.values())
    # An engine that could not judge, or not for sure, has no say.
    fails = {
        name: _goes_wrong(case)
        for name, case in by_engine.items()
        if (case.shown_status in ("pass", "soft_pass") or _goes_wrong(case)) and not case.is_unconfirmed
    }
    failing = [name for name, failed in fails.items() if failed]
    modes = {case.mode for case in cases}

    flags = {"any", *(case.counted_as for case in cases if case.harm or blocks_sound_output(case))}
    if 0 < len(failing) < len(fails):
        flags.add("disagree")
        if len(failing) == 1:
            flags.add(_only(failing[0]))
    if modes & {Mode.STREAMING, Mode.MULTI_TOKEN}:
        flags.add("stream")
    if Mode.MULTI_TOKEN in modes:
        flags.add("multi")
    if cases[0].is_malformed:
        flags = {"malformed"}  # so that every other filter counts sound output alone
    if regressed.intersection(cases):
        flags.add("regressed")
    return flags
