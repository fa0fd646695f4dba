"""Which request each response answers, and which one replays it. Files come in any order, so content decides."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain
from pathlib import PurePath

from workbench.diagnosis.capture import Capture
from workbench.wire.request import Request

_NEAR = 3  # how many requests on each side of a response are considered


def pair(items: Sequence[Request | Capture]) -> list[Capture]:
    folders: dict[PurePath, list[Request | Capture]] = {}
    for item in items:
        folders.setdefault(PurePath(item.source).parent, []).append(item)
    groups = list(folders.values())
    if not all(any(isinstance(item, Capture) for item in group) for group in groups):
        groups = [list(items)]
    captures: list[Capture] = []
    for group in groups:
        captures += _pair(_with_remarks(group))
    return captures


def _with_remarks(items: list[Request | Capture]) -> list[Request | Capture]:
    """An error line that follows no request is about the response that was given with it."""
    captures = [item for item in items if isinstance(item, Capture)]
    answers = [capture for capture in captures if capture.protocol]
    asked = {item.source: item.line for item in reversed(items) if isinstance(item, Request)}
    loose = [
        capture
        for capture in captures
        if not (capture.answered or capture.flaws) and capture.line <= asked.get(capture.source, capture.line)
    ]
    if len(answers) != 1 or not loose:
        return items
    remarks = tuple(chain.from_iterable(capture.remarks for capture in (*answers, *loose)))
    merged, dropped = replace(answers[0], remarks=remarks), set(loose)
    return [merged if item is answers[0] else item for item in items if item not in dropped]


@dataclass
class _Turn:
    response: Capture
    own: Request | None  # the request that it answers
    replays: list[Request]  # requests that hold its calls' ids
    near: list[Request]  # requests that may go on from it under other ids


def _pair(items: list[Request | Capture]) -> Iterator[Capture]:
    requests = [item for item in items if isinstance(item, Request)]
    turns = list(_turns(items, requests))
    history = cache(lambda request: hash(request.messages))
    tries = Counter(history(turn.own) for turn in turns if turn.own)
    for turn in turns:
        if turn.own and not turn.replays and tries[history(turn.own)] == 1 and turn.response.protocol:
            turn.replays = [request for request in turn.near if _extends(request, turn.own)]
    settled = _with_protocols_settled(turns)
    used: set[Request | None] = set()
    for turn in turns:
        following = min(turn.replays, key=lambda request: len(request.messages), default=None)
        used |= {turn.own, following}
        yield _paired(turn.response, settled.get(turn.own, turn.own), settled.get(following, following))
    for request in requests:
        if request not in used:
            yield Capture(request.source, request.line, provider=request.host, model=request.model, request=request)


def _turns(items: list[Request | Capture], requests: list[Request]) -> Iterator[_Turn]:
    responses: list[tuple[int, Capture]] = []  # each with the number of requests before it
    for place, item in enumerate(items):
        if isinstance(item, Capture):
            responses.append((place - len(responses), item))
    ids_in = cache(_call_ids)
    for place, (before, response) in enumerate(responses):
        earlier, later = requests[max(before - _NEAR, 0) : before][::-1], requests[before : before + _NEAR]
        ids = response.issued_ids if requests else set()
        # An id that is only a counter comes again in every turn.
        unique = {id for id in ids if not re.search(r"(?:^|[_:-])\d{1,3}$", id)}
        replays = [request for request in earlier if unique & ids_in(request)]
        replays += [request for request in later if (unique if earlier else ids) & ids_in(request)]
        in_step = requests[place : place + 1] if len(requests) == len(responses) else []
        beside = [request for request in earlier[:1] if request.source == response.source]
        own = next((request for request in (*beside, *in_step, *earlier, *later) if request not in replays), None)
        if own in later and len(responses) == 1:  # of two turns of one conversation, the first was answered
            own = next((other for other in (*earlier, *later) if own and _extends(own, other)), own)
        yield _Turn(response, own, replays, [*later, *earlier] if len(responses) == 1 else later[:1])


def _call_ids(request: Request) -> set[str | None]:
    return {call.id for call in request.calls}


def _with_protocols_settled(turns: list[_Turn]) -> dict[Request | None, Request | None]:
    """Three APIs take requests that can look alike. Where no URL tells which it was, the response does."""
    alike = ("chat", "ollama", "messages")
    protocols: dict[Request, str] = {}
    for turn in turns:
        if turn.own and turn.response.protocol in alike:
            protocols[turn.own] = str(turn.response.protocol)
            for following in turn.replays:
                if following.model == turn.own.model:
                    protocols.setdefault(following, protocols[turn.own])
    settled: dict[Request | None, Request | None] = {}
    for request, protocol in protocols.items():
        if not request.path and request.protocol in alike and request.protocol != protocol:
            settled[request] = replace(request, protocol=protocol)
    return settled


def _paired(response: Capture, own: Request | None, following: Request | None) -> Capture:
    known = own or following
    if not known:
        return response
    streamed = response.streamed
    if own and not response.protocol:
        streamed |= own.is_streamed
    return replace(
        response,
        request=own,
        next_request=following,
        model=known.model or response.model,
        provider=response.provider or known.host,
        streamed=streamed,
    )


def _extends(request: Request, earlier: Request) -> bool:
    count = len(earlier.messages)
    return 0 < count < len(request.messages) and request.messages[:count] == earlier.messages
