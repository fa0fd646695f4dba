"""What becomes of each call in many outputs, which is the figure that a log is replayed for."""

from collections import Counter
from collections.abc import Iterable
from copy import copy

from workbench.judge.case import Case
from workbench.judge.harm import count_in_order
from workbench.judge.recovery import as_clients_read, attempt_start

FATES = {
    "intact": "Sound, and handed out as it was written.",
    "recovered": "Malformed, and handed out as it was meant.",
    "returned": "Malformed, and passed on as text.",
    "damaged": "Handed out with another name or other values, or made up.",
    "lost": "Swallowed, unusable, or ended by an error.",
    "cut": "Cut short by max_tokens, and not handed out as whole.",
    "blocked": "Forbidden by the engine's grammar.",
    "unknown": "Not judged, or it cannot be told.",
}
_OF_VERDICT = {"wrong-call": "damaged", "lost-call": "lost", "client-error": "lost", "returned": "returned"}


def fates_among(cases: Iterable[Case]) -> dict[str, int]:
    """Each case counts by its worst response."""
    found: Counter[str] = Counter()
    for case in cases:
        found += _fates(copy(case))  # which takes what it loads with it
    return {fate: found[fate] for fate in FATES if found[fate]}


def _fates(case: Case) -> Counter[str]:
    if case.fixture is None:
        return Counter()
    meant, is_cut = case.fixture.expected, case.fixture.truncated and case.fixture.expected is None
    is_attempted = is_cut
    if case.is_malformed and case.source_map:
        meant, is_attempted = case.source_map.meant, attempt_start(case.source_map) is not None
    calls = meant.tool_calls if meant else ()
    count, good = len(calls) or int(is_attempted), "recovered" if case.is_malformed else "intact"
    if fate := _OF_VERDICT.get(case.verdict):
        strategy = next(
            name for name in case.parses if case.verdict in (case.harms.get(name), case.recoveries.get(name))
        )
        parse = as_clients_read(case.parses[strategy])
        right = 0 if parse.exception else count_in_order(calls, list(parse.tool_calls))
        return Counter({good: right, fate: max(count - right, fate == "damaged")})
    if case.status in ("unsupported", "error"):
        return Counter({"blocked" if case.blocked else "unknown": count})
    return Counter({"cut" if is_cut else good: count})
