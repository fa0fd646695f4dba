"""Harmony: a row of messages, each with a header that gives its channel and, for a call, its recipient."""

import re
from contextlib import nullcontext
from itertools import product

from .calls import end_call
from .cursor import Cursor, OffFormat
from .patterns import stops
from .prose import Prose, attempt
from .values import ValueReader

_START, _BODY, _ENDS = "<|start|>", "<|message|>", ("<|end|>", "<|call|>", "<|return|>")
_RECIPIENT = re.compile(r" to=(functions\.)?([^\s<]*)")
_HEADER = re.compile(r"(?:<\|start\|>assistant)?<\|channel\|>(analysis|commentary|final)\b ?(?:<\|constrain\|> ?)?\w*")
_CHANNELS = ("analysis", "commentary", "final")
_PLAIN_HEADERS = [f"{start}<|channel|>{channel}" for start, channel in product(("", f"{_START}assistant"), _CHANNELS)]


async def read_harmony(cursor: Cursor) -> None:
    content = Prose(cursor, "content")
    while await cursor.peek():
        written = await cursor.trial().until(stops(_BODY, *_ENDS))
        header = _HEADER.fullmatch(written)
        with cursor.in_reasoning() if header and header[1] == "analysis" else nullcontext():
            await attempt(cursor, read_message(cursor), content, _ENDS)
            await cursor.skip(*_ENDS)


async def read_message(cursor: Cursor) -> None:
    start, written = cursor.at, await cursor.until(stops(_BODY, *_ENDS))
    recipient = _RECIPIENT.search(written)
    if recipient:
        cursor.draft.begin_call()
        cursor.draft.name = recipient[2]
        cursor.mark(end=start + recipient.start(2))
        cursor.mark("name", end=start + recipient.end(2))
    cursor.mark()
    rest = _RECIPIENT.sub("", written, count=1)
    header = _HEADER.fullmatch(rest)
    is_cut_short = not cursor.stop and any(whole.startswith(rest.removesuffix(" to")) for whole in _PLAIN_HEADERS)
    if not header and not is_cut_short:
        raise OffFormat("this is not a message header", start)
    ends = (*_ENDS, _START) if cursor.forgiving else _ENDS
    if recipient:
        await cursor.expect(_BODY)
        if not (recipient[1] and recipient[2]) or (cursor.forgiving and cursor.schemas == {}):
            problem = "this message is not to a function, so it is neither a call nor text"
            raise OffFormat(problem, start + recipient.start())
        await ValueReader(cursor).mapping()
        await cursor.blank()
        if cursor.ahead and not (cursor.forgiving and await cursor.starts(_START)):
            await cursor.expect(*_ENDS)
        end_call(cursor)
    elif header and cursor.stop:
        await cursor.expect(_BODY)
        await Prose(cursor, "reasoning" if header[1] == "analysis" else "content").read(stops(*ends))
    if not recipient and not cursor.stop:  # the output ends in a marker
        cursor.advance(len(cursor.ahead))
        cursor.mark()
