"""Following what a server says that it generated through the script, and tying its deltas to tokens."""

import codecs
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from workbench.corpus.script import Script
from workbench.engines.server.reply import Event
from workbench.errors import Unsupported
from workbench.text import utf8
from workbench.trace import Delta, Step, Token, Trace, offsets

_LOST = "\N{REPLACEMENT CHARACTER}".encode()


class Stopped(Unsupported):
    """The server ended the output early, as it would a real model's."""

    @classmethod
    def at_token(cls, script: Script, place: int) -> "Stopped":
        text = script.tokens[place].text
        return cls(f"the server ends the output at the stop token {text} (token {place}), before its parser sees it")

    @classmethod
    def at_string(cls, script: Script, stops: Iterable[str], whose: str = "request") -> "Stopped | None":
        text = b"".join(token.data for token in script.tokens).decode(errors="replace")
        for stop in stops:
            if stop and stop in text:
                return cls(f"the server ends the output at the {whose}'s stop {stop!r}, before its parser sees it")
        return None


def character_ends(tokens: Sequence[Token]) -> list[int]:
    """The token counts at which no character is half said. Servers send nothing in between."""
    decoder, ends = codecs.getincrementaldecoder("utf-8")("replace"), []
    for count, token in enumerate(tokens, 1):
        decoder.decode(token.data)
        if not decoder.getstate()[0]:
            ends.append(count)
    return ends


@dataclass(frozen=True)
class Followed:
    fed: list[int]  # for each piece up to the first that is off script, the tokens said by then
    on_script: bool  # no piece is off script
    whole: bool  # and no token is missing

    @property
    def reached(self) -> int:
        return self.fed[-1] if self.fed else 0


def follow(tokens: Sequence[Token], pieces: Sequence[bytes], gaps: bool = False) -> Followed:
    """With `gaps`, the server may have kept quiet about some tokens."""
    fed: list[int] = []
    start, missing = 0, False
    for end in character_ends(tokens):
        group, at = [token.data for token in tokens[start:end]], len(fed)
        said = pieces[at : at + len(group)]
        if said[:1] == [b"".join(group)]:
            fed.append(end)
        elif len(said) == len(group) and all(map(_may_be, said, group)):
            fed += [end] * len(group)
        else:
            missing = True
            if not gaps:
                break
        start = end
    return Followed(fed, len(fed) == len(pieces), len(fed) == len(pieces) and not missing)


def _may_be(said: bytes, token: bytes) -> bool:
    """JSON cannot carry part of a character, so Ollama loses those bytes."""
    return said == token or (_LOST in said and token.decode(errors="ignore").encode() != token)


@dataclass(frozen=True)
class Arrival:
    fed: int | None  # None for what came at the end of the output
    delta: Delta | None
    seconds: float  # since the request


def _ends(delta: Delta) -> bool:
    return bool(delta.finish_reason or delta.error)


def _amounts(deltas: Iterable[Delta]) -> Counter[str]:
    amounts: Counter[str] = Counter()
    for delta in deltas:
        amounts.update(content=len(delta.content), reasoning=len(delta.reasoning))
        for call in delta.calls:
            amounts.update(names=len(call.name or ""), arguments=len(call.arguments or ""))
    return amounts


def placed_like(guide: Trace, events: Iterable[Event]) -> list[Arrival]:
    """Each delta at the first step by which the guide, a stream of the same output, had sent as much."""
    arrivals = []
    step, sent, guided = 0, Counter[str](), _amounts(guide.steps[0].deltas)
    last = len(guide.steps) - 1
    for event in events:
        if not event.delta:
            continue
        sent += _amounts([event.delta])
        while step < last and (_ends(event.delta) or not sent <= guided):
            step += 1
            guided += _amounts(guide.steps[step].deltas)
        arrivals.append(Arrival(None if step == last else guide.steps[step].fed, event.delta, event.seconds))
    return arrivals


def placed_by_text(tokens: Sequence[Token], events: Iterable[Event]) -> list[Arrival]:
    """Each delta of text at the token that completes it in the output, and from the first call on, all at the end."""
    output, starts = b"".join(token.data for token in tokens), offsets(tokens)
    arrivals = []
    reached: int | None = 0
    for event in events:
        if not event.delta:
            continue
        if event.delta.calls or _ends(event.delta):
            reached = None
        text = utf8(event.delta.reasoning + event.delta.content)
        if reached is not None and text in output[reached:]:
            reached = output.index(text, reached) + len(text)
        arrivals.append(Arrival(None if reached is None else bisect_left(starts, reached), event.delta, event.seconds))
    return arrivals


def token_trace(arrivals: Iterable[Arrival], count: int) -> Trace:
    """A step for each of `count` tokens and one for the end. Silent tokens share the wait for the next chunk."""
    deltas: list[list[Delta]] = [[] for _ in range(count + 1)]
    seconds, timed, clock = [0.0] * (count + 1), 0, 0.0
    for arrival in arrivals:
        step = count if arrival.fed is None or arrival.fed > count else max(arrival.fed - 1, 0)
        if arrival.delta:
            deltas[step].append(arrival.delta)
        first = min(timed, step)
        for waiting in range(first, step + 1):
            seconds[waiting] += (arrival.seconds - clock) / (step + 1 - first)
        timed, clock = step + 1, arrival.seconds
    return Trace("token", tuple(Step(min(at + 1, count), tuple(deltas[at]), seconds[at]) for at in range(count + 1)))
