"""Harm: what a response does to the client that holds it at the end, whatever the spec's verdict is."""

from collections.abc import Iterable
from typing import Literal, get_args

from workbench.corpus.fixture import Fixture
from workbench.judge.checks import graceful_failure, no_leakage, not_an_object
from workbench.judge.compare import compare_text, same_call
from workbench.trace import Call, Parse, Trace

Harm = Literal["wrong-call", "lost-call", "client-error", "cut-call", "damaged-text", "harmless"]
HARMS: tuple[Harm, ...] = get_args(Harm)  # the worst first
HARMFUL = tuple(harm for harm in HARMS if harm != "harmless")
HARMS_TO_CALLS: tuple[Harm, ...] = ("wrong-call", "lost-call", "client-error")
HARM_TITLES: dict[Harm, str] = {
    "wrong-call": "A wrong call runs",
    "lost-call": "A call is lost",
    "client-error": "The client gets an error",
    "cut-call": "A cut call looks whole",
    "damaged-text": "Text is damaged",
    "harmless": "Fails the spec only",
}
HARM_MEANINGS: dict[Harm, str] = {
    "wrong-call": "The client gets a call that the model did not make, or not with those values, and no warning.",
    "lost-call": "The client gets no usable call where the model made one.",
    "client-error": "The client gets an error, or is told to run a call that it cannot parse.",
    "cut-call": "An unfinished call has valid arguments. It runs only in a client that ignores the finish reason.",
    "damaged-text": "The calls are sound, and the content or the reasoning is wrong.",
    "harmless": "The spec is not met, but the client is not misled.",
}


def worst_harm(harms: Iterable[Harm | None]) -> Harm | None:
    present = set(harms)
    return next((harm for harm in HARMS if harm in present), None)


def harm_of(fixture: Fixture, parse: Parse, finish_reason: str | None) -> Harm | None:
    """The harm of one response, or None if the client is served well."""
    if parse.exception is not None:
        # A client library raises, so the application never holds what came before the error.
        is_accepted = fixture.expected_error is not None and "exception" in fixture.expected_error.accept
        return None if is_accepted else "client-error"

    # Where no finish reason was recorded, the engine gets the benefit of the doubt.
    is_flagged = finish_reason == "length" or (finish_reason is None and fixture.truncated)
    made = fixture.expected.tool_calls if fixture.expected else ()
    usable = [call for call in parse.tool_calls if call.name and not not_an_object(call)]
    right = count_in_order(made, usable)
    if right < len(usable) and not is_flagged:
        return "wrong-call"
    if right < len(made):
        return "lost-call"
    if len(usable) < len(parse.tool_calls) and not is_flagged:
        return "client-error"
    if right < len(usable):
        return "cut-call"
    if _has_damaged_text(fixture, parse):
        return "damaged-text"
    return None


def harm_of_indices(trace: Trace) -> Harm | None:
    """The official clients keep a stream's calls in a list, and take each fragment's index as a place in it."""
    indices: set[int] = set()
    for delta in trace.deltas:
        for fragment in delta.calls:
            if fragment.index is None or fragment.index > len(indices):
                return "client-error"
            indices.add(fragment.index)
    if len(indices) > 1 and min(indices) < 0:
        return "lost-call"  # it counts from the end, so two calls land in one place
    return None


def count_in_order(made: tuple[Call, ...], usable: list[Call]) -> int:
    """How many of the usable calls are the model's. One out of its order is not, as it runs at the wrong time."""
    count, start = 0, 0
    for call in usable:
        for place in range(start, len(made)):
            if same_call(made[place], call):
                count, start = count + 1, place + 1
                break
    return count


def _has_damaged_text(fixture: Fixture, parse: Parse) -> bool:
    if expected := fixture.expected:
        content = compare_text(expected.content, parse.content)
        reasoning = compare_text(expected.reasoning_content, parse.reasoning_content)
        return "fail" in (content, reasoning)
    text = Parse(parse.content, parse.reasoning_content)
    verdicts = (graceful_failure(fixture, text), no_leakage(fixture, text))
    return any(verdict[0] == "fail" for verdict in verdicts if verdict)
