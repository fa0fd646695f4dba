"""The sections of a run's report, each shown by one cell of `notebooks/report.ipynb`."""

from collections import Counter
from copy import copy
from dataclasses import dataclass
from datetime import date
from functools import cached_property

from workbench.engines.build import Build
from workbench.judge.case import Case
from workbench.judge.causes import CauseGroup, by_cause
from workbench.runs.run import Run
from workbench.text import counted
from workbench.views.case_details import LEFT_OUT, fitted, report_details
from workbench.views.columns import other_tool
from workbench.views.html import Html, render
from workbench.views.next_turn import breaks_among, prefix_tally
from workbench.views.runs import Runs
from workbench.views.score import Score, check_table, score, severity
from workbench.views.shares import commonest_causes, dataset_faults, lines_of, shares_of

_UNHARMED = ("pass", "recovered", "returned")
_MOST_DETAILS = 800  # cases; more would not fit a page
_DAYS_A_MONTH = 30.44


@dataclass(frozen=True)
class Family:
    slug: str
    name: str
    cases: list[Case]  # the worst first
    score: Score
    examples: set[Case]  # that a summary links to

    @cached_property
    def remarkable(self) -> list[Case]:
        return [case for case in self.cases if _is_remarkable(case) or case in self.examples]

    @property
    def unharmed(self) -> dict[str, list[str]]:
        """Fixtures by their verdict."""
        groups: dict[str, list[str]] = {}
        for case in self.cases:
            if not (_is_remarkable(case) or case in self.examples) and case.verdict != "unsupported":
                groups.setdefault(case.verdict, []).append(case.fixture_id)
        return groups

    @property
    def unsupported(self) -> dict[str, list[str]]:
        """Fixtures by the reason."""
        groups: dict[str, list[str]] = {}
        for case in self.cases:
            if case.verdict == "unsupported" and case not in self.examples:
                groups.setdefault(case.reason or "No reason was given.", []).append(case.fixture_id)
        return groups

    @property
    def uncounted_failures(self) -> int:
        return sum(case.fails_uncounted for case in self.cases)

    @property
    def causes(self) -> list[CauseGroup]:
        return by_cause(self.cases)


def _is_remarkable(case: Case) -> bool:
    return case.verdict not in (*_UNHARMED, "unsupported") and not (case.is_malformed and case.blocked)


def headline(runs: Runs) -> Html:
    run = runs.only
    return render(
        "headline",
        run=run,
        score=score(run.cases),
        families=_families(run),
        age=age(run.engine),
        other_tool=other_tool(run),
        shares=shares_of(run),
        commonest=commonest_causes,
        dataset_faults=dataset_faults(run),
        lines_of=lines_of,
        prefix_tally=prefix_tally(run.cases),
    )


def cause_list(runs: Runs) -> Html:
    groups = by_cause(runs.only.cases)
    sound, malformed = ([it for it in groups if it.example.is_malformed == kind] for kind in (False, True))
    return render("causes", sound=sound, malformed=malformed)


def leaks_and_drops(runs: Runs) -> Html:
    """As plain bars, since the library that draws charts would be a third of a report's memory."""
    counts = Counter(fault for case in runs.only.cases for fault in case.leaks_and_drops)
    return render("leaks_and_drops", counts=counts.most_common())


def run_details(runs: Runs) -> Html:
    run = runs.only
    return render("details", run=run, tool=other_tool(run) or run.tool, checks=check_table(run.cases))


def family_sections(runs: Runs) -> Html:
    """For each family: its score, causes and checks, every case that needs attention, and the ids of the rest."""
    run = runs.only
    families, examples = _families(run), _examples(run) | {group.example for group in by_cause(run.cases)}
    remarkable = [case for family in families for case in family.remarkable]
    remarkable.sort(key=lambda case: (case not in examples, severity(case)))
    # Each on a copy, which takes its traces and findings with it when it goes.
    details = fitted({case.fixture_id: report_details(copy(case)) for case in remarkable[:_MOST_DETAILS]})
    return render("families", families=families, details=details, left_out=LEFT_OUT, check_table=check_table)


def age(build: Build, today: date | None = None) -> str | None:
    """Such as "of 2026-05-14, 7 months old", where the build's date is known."""
    if build.date is None:
        return None
    days = max(((today or date.today()) - build.date).days, 0)
    count, unit = (days, "day") if days < 2 * _DAYS_A_MONTH else (int(days / _DAYS_A_MONTH), "month")
    return f"of {build.date}, {counted(count, unit)} old"


def _examples(run: Run) -> set[Case]:
    groups = [*(group.cases for group in breaks_among(run.cases)), *dataset_faults(run).values()]
    return {cases[0] for cases in groups if cases}


def _families(run: Run) -> list[Family]:
    groups: dict[str, list[Case]] = {}
    for case in sorted(run.cases, key=lambda case: (case.family, case.is_malformed, severity(case))):
        groups.setdefault(case.family, []).append(case)
    families, examples = [], _examples(run)
    for slug, cases in groups.items():
        name = next((case.fixture.family_name for case in cases if case.fixture), slug)
        families.append(Family(slug, name, cases, score(cases), examples))
    return families
