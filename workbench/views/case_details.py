"""What a page shows of a case once it is opened, and how hundreds of them fit one file."""

import difflib

from markupsafe import Markup

from workbench.judge.case import Case
from workbench.judge.compare import parse_to_json
from workbench.text import shortened, utf8, visible
from workbench.trace import NONSTREAM
from workbench.views.html import fragment, packed, pretty
from workbench.views.payload import stepper_payload
from workbench.views.repro import repro

PAGE_BUDGET = 3_800_000  # bytes of details. With the rest of a page, that stays under the 5 MB that mail takes.
_LONGEST_LINE = 700
LEFT_OUT = Markup('<p class="note">The page has no room for this case. `wb.load_runs(FILE).case(ID)` shows it.</p>')


def fitted(details: dict[str, Markup], budget: int = PAGE_BUDGET) -> dict[str, Markup]:
    """Where they are too large, they are packed for the page's script to open. Past that, the last are left out."""
    if sum(len(utf8(html)) for html in details.values()) <= budget:
        return details
    kept = {}
    for name, html in details.items():
        small = Markup('<div data-html="{}"></div>').format(packed(html))
        kept[name] = small if len(small) <= budget else LEFT_OUT
        budget -= len(kept[name])
    return kept


def report_details(case: Case) -> Markup:
    fixture = case.fixture
    is_brief = case.verdict in ("pass", "soft_pass")
    with_files = repro(case, standalone=True) if fixture and fixture.is_published and not is_brief else None
    has_stepper = fixture is not None and bool(case.parses or case.findings)
    return fragment(
        "case_details",
        case=case,
        is_brief=is_brief,
        state={"data": stepper_payload([case])} if has_stepper else None,
        rows=_faults(case),
        uncounted=[row for row in case.checks if row.status != "pass" and not case.counts(row.strategy)],
        observed=[] if is_brief else _observed(case),
        repro=repro(case),
        with_files=with_files,
    )


def _faults(case: Case) -> dict[tuple[str, str, str | None], str]:
    """Rows that differ only in their strategy are one."""
    alike: dict[tuple[str, str, str | None], list[str]] = {}
    for row in case.failed_rows:
        alike.setdefault((row.check, row.status, row.detail), []).append(row.strategy)
    return {row: _listed(strategies, case) for row, strategies in alike.items()}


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
    return [(strategies, _difference(case, text.split("\n"))) for text, strategies in groups.items()]


def _difference(case: Case, lines: list[str]) -> list[str]:
    expected = case.fixture.expected if case.fixture and not case.is_malformed else None
    if expected is None:
        return [_drawn_line(f" {line}") for line in lines]
    wanted = pretty(parse_to_json(expected), sort_keys=True).split("\n")
    without_header = list(difflib.unified_diff(wanted, lines, lineterm="", n=2))[2:]
    return [_drawn_line(line) for line in without_header]


def _drawn_line(line: str) -> str:
    text = line[1:].lstrip(" ")
    margin = line[: len(line) - len(text)]
    return margin + visible(shortened(text, _LONGEST_LINE))
