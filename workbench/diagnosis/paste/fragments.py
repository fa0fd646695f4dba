"""Mends what only shows once fragments are joined: a key, or a surrogate pair, that spans several chunks."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise

from workbench.diagnosis.capture import Capture
from workbench.trace import Delta
from workbench.wire.keys import mask


def mend(capture: Capture, keys: Sequence[str] | None) -> Capture:
    """With `keys` as None, nothing is masked."""
    places: dict[object, list[tuple[int, int, str]]] = {}
    for number, step in enumerate(capture.trace.steps):
        for delta in step.deltas:
            for slot, (field, text) in enumerate(_texts(delta)):
                if text:
                    places.setdefault(field, []).append((number, slot, text))
    steps, chunks = list(capture.trace.steps), list(capture.chunks)
    for fragments in places.values():
        texts = [text for _, _, text in fragments]
        masked = texts if keys is None else _across(texts, lambda whole: mask(whole, keys))
        for (number, slot, text), hidden, new in zip(fragments, masked, _paired(masked), strict=True):
            if new != text:
                steps[number] = replace(steps[number], deltas=(_with_text(steps[number].deltas[0], slot, new),))
            if hidden != text:
                chunks[number] = chunks[number]._replace(text=_hide(chunks[number].text, text, hidden))
    tokens = [token.decode("latin-1") for token in capture.tokens]
    tokens = tokens if keys is None else _across(tokens, lambda whole: mask(whole, keys))
    return replace(
        capture,
        trace=replace(capture.trace, steps=tuple(steps)),
        chunks=tuple(chunks),
        tokens=tuple(token.encode("latin-1") for token in tokens),
    )


def _texts(delta: Delta) -> list[tuple[object, str | None]]:
    calls = [(call.index, call.arguments) for call in delta.calls]
    return [("content", delta.content), ("reasoning", delta.reasoning), *calls]


def _with_text(delta: Delta, slot: int, text: str) -> Delta:
    if slot < 2:
        return replace(delta, reasoning=text) if slot else replace(delta, content=text)
    calls = (replace(call, arguments=text) if place == slot else call for place, call in enumerate(delta.calls, 2))
    return replace(delta, calls=tuple(calls))


def _across(texts: list[str], change: Callable[[str], str]) -> list[str]:
    whole = change("".join(texts))
    return [whole[start:end] for start, end in pairwise(accumulate(map(len, texts), initial=0))]


def _paired(texts: list[str]) -> Iterator[str]:
    """The first half of a pair moves to the fragment that has the second."""
    half = ""
    for text, following in pairwise([*texts, ""]):
        if half:
            text = (half + text).encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
        half = text[-1] if "\ud800" <= text[-1] < "\udc00" <= following[:1] <= "\udfff" else ""
        yield text.removesuffix(half)


def _hide(chunk: str, text: str, hidden: str) -> str:
    """The chunk with a fragment masked, or none of it where the fragment may be in it in another spelling."""
    for spell in (json.dumps, lambda text: json.dumps(text, ensure_ascii=False), repr):
        if spell(text) in chunk and "bytes" not in chunk:
            return chunk.replace(spell(text), spell(hidden))
    return "(withheld: it holds part of a key)"
