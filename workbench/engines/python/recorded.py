"""From the bytes that a worker recorded to a trace, or to the words of a refusal."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, repeat
from json import JSONDecodeError

from workbench.engines.python.worker.protocol import Recorded
from workbench.text import shortened
from workbench.trace import NONSTREAM, Delta, Step, Trace
from workbench.wire.events import error_in, events, read_event
from workbench.wire.protocols import reader_for

_NOTHING = Delta()


def read_trace(recorded: Recorded, api: str, strategy: str, ends: list[int]) -> Trace:
    """`ends` has the count of tokens fed by the end of each step. A response may end before they do."""
    if not recorded["steps"]:  # a stream that failed before its first token, of a request that is served whole
        return Trace(strategy, (Step(0, (Delta(error=refusal_words(recorded)),)),), recorded["traceback"])
    recorded_steps = recorded["steps"][: len(ends)]
    deltas: list[list[Delta]] = []  # of each step that has been read

    def sent() -> Iterator[bytes]:
        for step in recorded_steps:
            deltas.append([])
            yield step["sent"].encode()

    read = reader_for(api)
    try:
        for event in events(sent()) if _is_json(recorded) else ():
            if (delta := read_event(event, read)) and delta != _NOTHING:
                deltas[-1].append(delta)
    except JSONDecodeError as error:  # on which a client library raises too
        deltas[-1].append(Delta(error=f"JSONDecodeError: an event is not JSON: {shortened(error.doc, 200)}"))
    steps = [
        Step(fed, tuple(found), step["seconds"], step["inside"])
        for fed, step, found in zip(ends, recorded_steps, chain(deltas, repeat([])), strict=False)
    ]
    if recorded["raised"]:  # which says more than a bare "Internal Server Error"
        sound = [delta for delta in steps[-1].deltas if not delta.error]
        steps[-1] = replace(steps[-1], deltas=(*sound, Delta(error=recorded["raised"])))
    if strategy != NONSTREAM:
        steps = _with_own_ending(steps)
    return Trace(strategy, tuple(steps), recorded["traceback"])


def refusal_words(recorded: Recorded) -> str:
    """What the engine said in place of asking for a token."""
    errors = filter(None, map(error_in, events([recorded["refusal"].encode()]) if _is_json(recorded) else ()))
    words = next(errors, None) or recorded["raised"] or recorded["refusal"]
    return f"{shortened(' '.join(words.split()), 600)} (HTTP {recorded['status']})"


def _is_json(recorded: Recorded) -> bool:
    return recorded["content_type"].startswith(("text/event-stream", "application/json"))


def _with_own_ending(steps: list[Step]) -> list[Step]:
    """A stream may finish on a chunk that fed tokens. Its end is still a step of its own."""
    *earlier, last = steps
    fed_before = earlier[-1].fed if earlier else 0
    if last.fed == fed_before or not last.deltas or not last.deltas[-1].finish_reason:
        return steps
    *deltas, final = last.deltas
    rest = replace(final, finish_reason=None)
    if rest != _NOTHING:
        deltas.append(rest)
    ending = Step(last.fed, (Delta(finish_reason=final.finish_reason),))
    return [*earlier, replace(last, deltas=tuple(deltas)), ending]
