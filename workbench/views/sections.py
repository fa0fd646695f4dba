"""The sections of a run's report, each shown by one cell of `notebooks/report.ipynb`."""

import difflib
import json
from collections import Counter
from collections.abc import Iterable, Sequence

from workbench.corpus.record import to_record
from workbench.judge.case import Case
from workbench.judge.causes import causes, main_finding
from workbench.judge.checks import CHECKS, Check
from workbench.judge.compare import parse_to_json, worst
from workbench.runs.run import Run, totals
from workbench.trace import NONSTREAM, Json
from workbench.views.html import Html, pretty, render
from workbench.views.payload import stepper_payload
from workbench.views.repro import repro
from workbench.views.runs import Runs
from workbench.views.text import visible


def headline(runs: Runs) -> Html:
    run = runs.only
    return render("headline", run=run, score=score(run.cases), families=_families(run))


def cause_list(runs: Runs) -> Html:
    run = runs.only
    return render("causes", causes=causes(run.cases), main_finding=main_finding)


def run_details(runs: Runs) -> Html:
    run = runs.only
    return render("details", run=run, checks=check_table(run.cases))


def family_sections(runs: Runs) -> Html:
    """For each family: its score and checks, every case that needs attention, and what was unsupported."""
    run = runs.only
    helpers = {
        "describe": lambda case: _describe(case, run),
        "score": score,
        "check_table": check_table,
        "by_reason": _by_reason,
    }
    return render("families", run=run, families=_families(run), **helpers)


def _families(run: Run) -> list[tuple[str, str, list[Case]]]:
    groups: dict[str, list[Case]] = {}
    for case in sorted(run.cases, key=lambda case: case.family):
        groups.setdefault(case.family, []).append(case)
    return [
        (slug, next((c.fixture.family_name for c in cases if c.fixture), slug), cases) for slug, cases in groups.items()
    ]


def score(cases: Sequence[Case]) -> Json:
    counts = totals(cases)
    judged, blocked = (
        counts["pass"] + counts["soft_pass"] + counts["fail"],
        sum(c.refused_token is not None for c in cases),
    )
    return counts | {
        "status": worst(case.status for case in cases) if judged or counts["error"] else "unsupported",
        "judged": judged,
        "total": len(cases),
        "rate": _rate(counts["pass"], judged),
        "blocked": blocked,
        "unsupported": counts["unsupported"] - blocked,
        "approximate": sum(case.approximate and bool(case.checks) for case in cases),
        "stand_in": sum(case.stand_in_template and bool(case.checks) for case in cases),
        "synthetic_failures": sum(
            any(c.status == "fail" and not case.counts(c.strategy) for c in case.checks) for case in cases
        ),
    }


def _rate(passed: int, judged: int) -> str:
    """Never rounded up to all or down to none."""
    if not judged:
        return "–"
    return f"{min(max(round(100 * passed / judged), passed > 0), 100 - (passed < judged))}%"


def check_table(cases: Iterable[Case]) -> list[Json]:
    """For each check, the fixtures by their worst result over the strategies that count."""
    counts: dict[str, Counter[str]] = {name: Counter() for name in CHECKS}
    for case in cases:
        rows = [row for row in case.checks if case.counts(row.strategy)]
        for name in {row.check for row in rows}:
            counts.setdefault(name, Counter())[worst(row.status for row in rows if row.check == name)] += 1
    return [
        {"check": name, "counts": found, "rate": _rate(found["pass"], found.total())}
        for name, found in counts.items()
        if found
    ]


def _by_reason(cases: Iterable[Case]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for case in cases:
        if case.status == "unsupported" and case.refused_token is None:
            groups.setdefault(case.reason or "No reason was given.", []).append(case.fixture_id)
    return groups


def _describe(case: Case, run: Run) -> Json:
    rows: dict[tuple[str, str, str | None], list[str]] = {}
    for row in case.faults:
        rows.setdefault((row.check, row.status, row.detail), []).append(row.strategy)
    uncounted: list[Check] = [row for row in case.checks if row.status != "pass" and not case.counts(row.strategy)]
    command, advice = repro(case, run.engine)
    return {
        "rows": {row: _listed(strategies, case) for row, strategies in rows.items()},
        "uncounted": uncounted,
        "observed": _observed(case),
        "command": command,
        "advice": advice,
        "record": case.fixture and json.dumps(to_record(case.fixture), ensure_ascii=False),
        "finding": main_finding(case) or next(iter(case.findings), None),
        "stepper": stepper_payload([case]) if case.fixture and (case.parses or case.findings) else None,
    }


def _listed(strategies: list[str], case: Case) -> str:
    streams = {strategy for strategy in case.parses if strategy != NONSTREAM and case.counts(strategy)}
    if len(streams) > 2 and streams <= set(strategies):
        return "nonstream and all streams" if NONSTREAM in strategies else "all streams"
    return ", ".join(strategies)


def _observed(case: Case) -> list[tuple[list[str], list[str]]]:
    """Equal parses grouped, each with its lines of difference from the expected parse, or in full if there is none."""
    groups: dict[str, list[str]] = {}
    for strategy, parse in case.parses.items():
        groups.setdefault(pretty(parse_to_json(parse), sort_keys=True), []).append(strategy)
    expected = case.fixture and case.fixture.expected
    wanted = pretty(parse_to_json(expected), sort_keys=True).split("\n") if expected else None
    found = []
    for text, strategies in groups.items():
        lines = text.split("\n")
        diff = (
            list(difflib.unified_diff(wanted, lines, lineterm="", n=2))[2:]
            if wanted
            else [f" {line}" for line in lines]
        )
        found.append((strategies, [_drawn_line(line) for line in diff]))
    return found


def _drawn_line(line: str) -> str:
    text = line[1:].lstrip(" ")
    return line[: len(line) - len(text)] + visible(text if len(text) < 700 else f"{text[:400]}⋯{text[-200:]}")
