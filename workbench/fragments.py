"""Changes to what only shows once a stream's fragments are joined, such as a surrogate pair or a key."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from workbench.trace import Delta, Step

_CONTENT, _REASONING = -2, -1


class Fragment(NamedTuple):
    step: int
    delta: int  # its place in the step
    slot: int  # the place of its call in the delta, or one of the two above
    text: str


def fields(steps: Sequence[Step]) -> list[list[Fragment]]:
    """The fragments of the content, of the reasoning, and of the arguments under each index."""
    found: dict[object, list[Fragment]] = {}
    for number, step in enumerate(steps):
        for at, delta in enumerate(step.deltas):
            if delta.content:
                found.setdefault("content", []).append(Fragment(number, at, _CONTENT, delta.content))
            if delta.reasoning:
                found.setdefault("reasoning", []).append(Fragment(number, at, _REASONING, delta.reasoning))
            for place, call in enumerate(delta.calls):
                if call.arguments:
                    found.setdefault(call.index, []).append(Fragment(number, at, place, call.arguments))
    return list(found.values())


def rewritten(steps: Sequence[Step], change: Callable[[list[str]], list[str]]) -> list[Step]:
    """`change` gets the texts of all the fragments of one field, and gives each its new text."""
    changed = list(steps)
    for fragments in fields(steps):
        for fragment, text in zip(fragments, change([fragment.text for fragment in fragments]), strict=True):
            if text != fragment.text:
                deltas = list(changed[fragment.step].deltas)
                deltas[fragment.delta] = _with_text(deltas[fragment.delta], fragment.slot, text)
                changed[fragment.step] = replace(changed[fragment.step], deltas=tuple(deltas))
    return changed


def _with_text(delta: Delta, slot: int, text: str) -> Delta:
    if slot == _CONTENT:
        return replace(delta, content=text)
    if slot == _REASONING:
        return replace(delta, reasoning=text)
    calls = list(delta.calls)
    calls[slot] = replace(calls[slot], arguments=text)
    return replace(delta, calls=tuple(calls))


def join_surrogates(steps: Sequence[Step]) -> tuple[Step, ...]:
    return tuple(rewritten(steps, _paired))


def _paired(texts: list[str]) -> list[str]:
    """The first half of a pair moves to the fragment that has the second."""
    paired = list(texts)
    for place, (text, following) in enumerate(pairwise(texts)):
        if "\ud800" <= text[-1] < "\udc00" <= following[0] <= "\udfff":
            paired[place] = paired[place][:-1]
            halves = (text[-1] + following).encode("utf-16", "surrogatepass")
            paired[place + 1] = halves.decode("utf-16", "surrogatepass")
    return paired
