"""From the bytes that a worker recorded to a trace, or to the words of a refusal."""

import json
from collections.abc import Iterator
from dataclasses import replace

from workbench.engines.python.worker.protocol import Recorded
from workbench.engines.reply import error_in, read_event
from workbench.trace import NONSTREAM, Delta, Json, Step, Trace
from workbench.wire.chat import sse_chunks
from workbench.wire.protocols import Reader, reader_for

_NOTHING = Delta()


def read_trace(recorded: Recorded, api: str, strategy: str, ends: list[int]) -> Trace:
    """`ends` has the count of tokens fed by the end of each step. A response may end before they do."""
    read = reader_for(api)
    steps = []
    for fed, step in zip(ends, recorded["steps"], strict=False):
        deltas = _deltas(step["sent"], recorded, read) if step["sent"] else ()
        steps.append(Step(fed, deltas, step["seconds"], step["inside"]))
    if recorded["raised"]:  # which says more than a bare "Internal Server Error"
        sound = [delta for delta in steps[-1].deltas if not delta.error]
        steps[-1] = replace(steps[-1], deltas=(*sound, Delta(error=recorded["raised"])))
    if strategy != NONSTREAM:
        steps = _with_own_ending(steps)
    return Trace(strategy, tuple(steps), recorded["traceback"])


def refusal_words(recorded: Recorded) -> str:
    """What the engine said in place of asking for a token."""
    errors = filter(None, map(error_in, _events(recorded["refusal"], recorded)))
    words = next(errors, None) or recorded["raised"] or recorded["refusal"]
    return f"{' '.join(words.split())[:600]} (HTTP {recorded['status']})"


def _events(text: str, recorded: Recorded) -> Iterator[Json]:
    if recorded["content_type"].startswith("text/event-stream"):
        yield from sse_chunks(text.split("\n"))
    elif recorded["content_type"].startswith("application/json"):
        yield json.loads(text)


def _deltas(text: str, recorded: Recorded, read: Reader) -> tuple[Delta, ...]:
    deltas = (read_event(event, read) for event in _events(text, recorded))
    return tuple(delta for delta in deltas if delta and delta != _NOTHING)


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
