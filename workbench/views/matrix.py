"""The matrix: families against engines, and under it each fixture that fails somewhere."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from markupsafe import Markup

from workbench.engines.reference import REFERENCE
from workbench.judge.case import Case
from workbench.judge.fault import Mode
from workbench.judge.harm import HARMFUL
from workbench.runs.changes import has_regressed
from workbench.runs.endpoints import endpoint_pairs
from workbench.runs.run import Run
from workbench.views.endpoint_section import endpoints
from workbench.views.html import Html, render
from workbench.views.next_turn import prefix_tally
from workbench.views.runs import Runs
from workbench.views.score import VERDICTS, Score, score, severity
from workbench.views.sections import age

_LABELS = {"soft_pass": "soft", "unsupported": "–"}
_MODE_LABELS = {
    Mode.STREAMING: "stream",
    Mode.MULTI_TOKEN: "multi-token",
    Mode.NONSTREAM: "no stream",
    Mode.NOT_BY_TOKEN: "not by token",
}


@dataclass(frozen=True)
class Cell:
    verdict: str
    label: str
    mode: str | None
    cause: str | None
    has_regressed: bool


@dataclass(frozen=True)
class Row:
    fixture_id: str
    flags: set[str]  # the filters that keep it
    cells: list[Cell | None]


def matrix(runs: Runs, links: bool = False, notes: Sequence[str] = ()) -> Html:
    """Model families against engines, with each engine's newest build first, and every fixture that fails somewhere.

    Args:
        runs: The runs to compare.
        links: Have cells lead to the pages that `wb.report` writes beside the matrix.
        notes: Sentences to show at the top.
    """
    builds = _builds(runs)
    if len(builds) > 1:
        builds.pop(REFERENCE, None)  # it reads as the judge does, so it is no rival of the engines
    leading = [group[0] for group in builds.values()]
    others = [run for run in runs.members if run not in leading]
    columns = [*leading, *others]
    # These have a section of their own, and would make the grid of fixtures too wide to read.
    in_section = {pair.other for pair in endpoint_pairs(runs.members)}
    in_grid = [run for run in columns if run not in in_section]
    regressed = _regressed(builds)
    by_fixture = Runs(in_grid).by_fixture.values()
    failing = [cases for cases in by_fixture if any(case.fails for case in cases) or regressed.intersection(cases)]
    failing.sort(key=lambda cases: (_worst_in(leading, cases), cases[0].fixture_id))
    rows = [_row(cases, in_grid, leading, regressed) for cases in failing]
    counts = Counter(flag for row in rows for flag in row.flags)
    return render(
        "matrix",
        prefixes={run.name: prefix_tally(run.cases) for run in columns},
        leading=leading,
        others=others,
        columns=in_grid,
        totals={run.name: score(run.cases) for run in columns},
        ages={run.name: age(run.engine) for run in columns},
        families_of=lambda shown: sorted({case.family for run in shown for case in run.cases}),
        scores={run.name: _by_family(run) for run in columns},
        filters=[(name, label, counts[name]) for name, label in _filters(builds).items()],
        rows=rows,
        links=links,
        notes=notes,
        endpoints=Markup(endpoints(runs, links).body),
    )


def _builds(runs: Runs) -> dict[str, list[Run]]:
    """Each engine's runs. The first stands for it: the first whole and plain one, if there is such."""
    builds: dict[str, list[Run]] = {}
    for run in sorted(runs.members, key=lambda run: (run.engine.subject, not run.engine.is_plain, bool(run.partial))):
        builds.setdefault(run.engine.subject, []).append(run)
    return builds


def _regressed(builds: dict[str, list[Run]]) -> set[Case]:
    """The cases that are worse on the newest build that ran their fixture than on the one before it.

    It goes fixture by fixture, so that a small run hides nothing that the larger ones show.
    """
    found = set()
    for leading, *rest in builds.values():
        by_fixture: dict[str, dict[object, Case]] = {}  # and then by build, the newest first
        for run in [leading, *(run for run in rest if run.engine.is_plain and not run.partial)]:
            build = run.engine.version, run.engine.commit, run.engine.own_code
            for case in run.cases:
                by_fixture.setdefault(case.fixture_id, {}).setdefault(build, case)
        for newest, *earlier in (cases.values() for cases in by_fixture.values()):
            if earlier and has_regressed(earlier[0], newest):
                found.add(newest)
    return found


def _by_family(run: Run) -> dict[str, Score]:
    groups: dict[str, list[Case]] = {}
    for case in run.cases:
        groups.setdefault(case.family, []).append(case)
    return {family: score(cases) for family, cases in groups.items()}


def _filters(builds: dict[str, list[Run]]) -> dict[str, str]:
    filters = {"any": "All sound output", "malformed": "All malformed output", "regressed": "Regressed"}
    filters |= {str(harm): str(harm) for harm in HARMFUL}
    filters |= {
        "unconfirmed": "Unconfirmed",
        "disagree": "Engines disagree",
        "stream": "Only when streaming",
        "multi": "Only with multi-token deltas",
    }
    if len(builds) > 1:
        filters |= {_only(name): f"Only {name} fails" for name in builds}
    return filters


def _only(engine: str) -> str:
    """A filter's name goes into an address and a style sheet, and an engine's may come from a stranger's file."""
    return "only-" + re.sub(r"[^A-Za-z0-9]", "_", engine)


def _worst_in(runs: list[Run], cases: list[Case]) -> int:
    names = {run.name for run in runs}
    return min((severity(case) for case in cases if case.engine in names), default=2 * len(VERDICTS) ** 2)


def _row(cases: list[Case], columns: list[Run], leading: list[Run], regressed: set[Case]) -> Row:
    by_run = {case.engine: case for case in cases}
    # Engines are compared by their leading runs. One that could not judge, or not for sure, has no say.
    fails = {}
    for run in leading:
        case = by_run.get(run.name)
        if case and case.shown_status in ("pass", "soft_pass", "fail") and not case.is_unconfirmed:
            fails[run.engine.subject] = case.fails
    failing = [name for name, failed in fails.items() if failed]
    modes = {case.mode for case in cases}

    flags = {"any", *(case.counted_as for case in cases if case.harm)}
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
    cells = [_cell(by_run[run.name], regressed) if run.name in by_run else None for run in columns]
    return Row(cases[0].fixture_id, flags, cells)


def _cell(case: Case, regressed: set[Case]) -> Cell:
    label = _LABELS.get(case.verdict, case.verdict)
    if case.footnotes and case.was_replayed:
        label += " ≈"
    mode = _MODE_LABELS.get(case.mode) if case.mode else None
    title = " ".join([case.cause.sentence, *case.caveats]) if case.cause else None
    return Cell(case.counted_as, label, mode, title, case in regressed)
