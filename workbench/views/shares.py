"""The run of the user's own data: what comes of a log's calls, and what is wrong with a training set's turns."""

from collections.abc import Sequence
from typing import NamedTuple

from workbench.corpus.conversations import DATASET_FAULTS
from workbench.corpus.fixture import DATASET_FAULT, DATASET_TURN, LOGGED
from workbench.judge.call_counts import CALL_RESULTS, count_calls
from workbench.judge.case import Case
from workbench.judge.causes import CauseGroup, by_cause
from workbench.judge.harm import HARMFUL
from workbench.runs.run import Run
from workbench.text import counted

_MOST_CAUSES, _MOST_LINES = 5, 12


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


def dataset_faults(run: Run) -> dict[str, list[Case]]:
    """A training set's turns by what is wrong with them, which completes a sentence. Empty for any other run."""
    turns = [case for case in run.cases if DATASET_TURN in case.tags]
    found = {words: [it for it in turns if DATASET_FAULT + name in it.tags] for name, words in DATASET_FAULTS.items()}
    found["are damaged by the engine's parser"] = [
        case for case in turns if case.harm in HARMFUL and not case.is_malformed
    ]
    found["break the prefix"] = [case for case in turns if case.breaks_prefix]
    found["were not judged"] = [case for case in turns if case.status in ("unsupported", "error")]
    return found if turns else {}


def lines_of(cases: Sequence[Case]) -> str:
    lines = list(dict.fromkeys(case.fixture_id.split("-")[-3] for case in cases))  # which spares loading each fixture
    return f"line{'s' * (len(lines) > 1)} {', '.join(lines[:_MOST_LINES])}{', …' * (len(lines) > _MOST_LINES)}"


def dataset_lines(run: Run) -> list[str]:
    faults = dataset_faults(run)
    rows = [f"  {len(cases):>8,} {words}{f': {lines_of(cases)}' * bool(cases)}" for words, cases in faults.items()]
    return [f"  Of {counted(len(run.cases), 'turn')}:", *rows] if faults else []
