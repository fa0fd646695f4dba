"""The run of a log, as the share of its calls that come to each result."""

from typing import NamedTuple

from workbench.corpus.fixture import LOGGED
from workbench.judge.call_counts import CALL_RESULTS, count_calls
from workbench.judge.causes import CauseGroup, by_cause
from workbench.judge.harm import HARMFUL
from workbench.runs.run import Run
from workbench.text import counted

_MOST_CAUSES = 5


class Share(NamedTuple):
    result: str
    calls: int
    percent: str
    meaning: str


def shares_of(run: Run) -> list[Share]:
    """Empty for any other run, where a share would say more of the fixtures than of the engine."""
    counts = count_calls(case for case in run.cases if LOGGED in case.tags)
    total = sum(counts.values())
    return [Share(result, calls, f"{calls / total:.1%}", CALL_RESULTS[result]) for result, calls in counts.items()]


def commonest_causes(run: Run) -> list[CauseGroup]:
    harmful = by_cause(case for case in run.cases if case.harm in HARMFUL)
    return sorted(harmful, key=lambda group: -len(group.cases))[:_MOST_CAUSES]


def log_lines(run: Run) -> list[str]:
    if not (shares := shares_of(run)):
        return []
    lines = [f"  Of {counted(sum(share.calls for share in shares), 'call')} in {counted(len(run.cases), 'output')}:"]
    lines += [f"  {it.percent:>8} {it.result:9} {it.calls:>6,}  {it.meaning}" for it in shares]
    for place, group in enumerate(commonest_causes(run)):
        doubt = f", unconfirmed: {', '.join(group.caveats)}" if group.caveats else ""
        lines += ["  The commonest causes, with an example of each:"] * (place == 0)
        lines += [f"  {len(group.cases):>8,} {group.cause.sentence}"]
        lines += [f"  {'':8} {group.example.fixture_id} ({group.cause.harm}{doubt})"]
    return [*lines, f"  For a stepper of each: workbench report {run.path}"]
