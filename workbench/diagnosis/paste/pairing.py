"""Which request each response answers, and which one replays it. Files come in any order, so content decides."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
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
    return [capture for group in groups for capture in _pair(_with_remarks(group))]


def _with_remarks(items: list[Request | Capture]) -> list[Request | Capture]:
    """An error line that follows no request is about the response that was given with it."""
    captures = [item for item in items if isinstance(item, Capture)]
    answers = [capture for capture in captures if capture.protocol]
    asked = {item.source: item.line for item in reversed(items) if isinstance(item, Request)}
    loose = [
        capture
        for capture in captures
        if not (capture.answered or capture.symptoms) and capture.line <= asked.get(capture.source, capture.line)
    ]
    if len(answers) != 1 or not loose:
        return items
    remarks = tuple(remark for capture in (*answers, *loose) for remark in capture.remarks)
    merged, dropped = replace(answers[0], remarks=remarks), set(loose)
    return [merged if item is answers[0] else item for item in items if item not in dropped]


def _pair(items: list[Request | Capture]) -> Iterator[Capture]:
    requests: list[Request] = []
    responses: list[tuple[int, Capture]] = []  # each with the number of requests before it
    for item in items:
        if isinstance(item, Request):
            requests.append(item)
        else:
            responses.append((len(requests), item))
    ids_in = cache(lambda request: {call.id for message in request.messages for call in message.calls})
    found = []
    for place, (before, response) in enumerate(responses):
        earlier, later = requests[max(before - _NEAR, 0) : before][::-1], requests[before : before + _NEAR]
        ids = {call.id for delta in response.trace.deltas for call in delta.calls if call.id}
        # An id that is only a counter comes again in every turn.
        unique = {id for id in ids if not re.search(r"(?:^|[_:-])\d{1,3}$", id)}
        replays = [request for request in earlier if unique & ids_in(request)]
        replays += [request for request in later if (unique if earlier else ids) & ids_in(request)]
        in_step = requests[place : place + 1] if len(requests) == len(responses) else []
        beside = [request for request in earlier[:1] if request.source == response.source]
        own = next((request for request in (*beside, *in_step, *earlier, *later) if request not in replays), None)
        if own and len(responses) == 1:  # of two turns of one conversation, the first is the one that was answered
            own = next((other for other in (*earlier, *later) if _extends(own, other) and own in later), own)
        found.append((response, own, replays, [*later, *earlier] if len(responses) == 1 else later[:1]))
    history = cache(lambda request: hash(request.messages))
    tries = Counter(history(own) for _, own, _, _ in found if own)
    used = {own for _, own, _, _ in found}
    for response, own, replays, near in found:
        if own and not replays and tries[history(own)] == 1 and response.protocol:
            replays = [request for request in near if _extends(request, own)]
        following = min(replays, key=lambda request: len(request.messages), default=None)
        used.add(following)
        known = own or following
        model, host = (known.model, known.host) if known else (None, None)
        yield replace(
            response,
            request=own,
            next_request=following,
            model=model or response.model,
            provider=response.provider or host,
            streamed=response.streamed or bool(not response.protocol and own and own.body.get("stream")),
        )
    for request in requests:
        if request not in used:
            yield Capture(request.source, request.line, provider=request.host, model=request.model, request=request)


def _extends(request: Request, earlier: Request) -> bool:
    count = len(earlier.messages)
    return 0 < count < len(request.messages) and request.messages[:count] == earlier.messages
