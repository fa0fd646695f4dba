"""What becomes of each call in many outputs, which is the figure that a log is replayed for."""

from collections import Counter
from collections.abc import Iterable
from copy import copy

from workbench.judge.case import Case
from workbench.judge.harm import count_in_order
from workbench.judge.recovery import as_clients_read, calls_begun

CALL_RESULTS = {
    "intact": "Sound, and handed out as it was written.",
    "recovered": "Malformed, and handed out as it was meant.",
    "returned": "Malformed, and passed on as text.",
    "damaged": "Handed out with another name or other values, or made up.",
    "lost": "Swallowed, unusable, or ended by an error.",
    "cut": "Cut short by max_tokens, or left open with no finish reason to say why.",
    "blocked": "Forbidden by the engine's grammar.",
    "unknown": "Not judged, or it cannot be told.",
}
_OF_VERDICT = {"wrong-call": "damaged", "lost-call": "lost", "client-error": "lost", "returned": "returned"}


def count_calls(cases: Iterable[Case]) -> dict[str, int]:
    """Each case counts by its worst response."""
    found: Counter[str] = Counter()
    for case in cases:
        found += _calls_of(copy(case))  # which takes what it loads with it
    return {result: found[result] for result in CALL_RESULTS if found[result]}


def _calls_of(case: Case) -> Counter[str]:
    if case.fixture is None:
        return Counter()
    whole, begun = case.fixture.expected.tool_calls if case.fixture.expected else (), 0
    if (case.is_malformed or case.fixture.truncated) and (source_map := case.source_map):
        whole, begun = (source_map.meant or source_map.reading.parse).tool_calls, calls_begun(source_map)
    count, good = max(len(whole), begun), "recovered" if case.is_malformed else "intact"
    if result := _OF_VERDICT.get(case.verdict):
        strategy = next(
            name for name in case.parses if case.verdict in (case.harms.get(name), case.recoveries.get(name))
        )
        parse = as_clients_read(case.parses[strategy])
        right = 0 if parse.exception else count_in_order(whole, list(parse.tool_calls))
        return Counter({good: right, result: max(count - right, result == "damaged")})
    if case.status in ("unsupported", "error"):
        return Counter({"blocked" if case.blocked else "unknown": count})
    cut = count - len(whole) if case.fixture.truncated else 0
    return Counter({good: count - cut, "cut": cut})
