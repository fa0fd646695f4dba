"""Harmony: a row of messages, each with a header that gives its channel and, for a call, its recipient."""

import re
from itertools import product

from workbench.formats.cursor import Cursor, OffFormat
from workbench.formats.reading import Role
from workbench.formats.values import mapping

_BODY, _ENDS = "<|message|>", ("<|end|>", "<|call|>", "<|return|>")
_HEADER_END = re.compile(r"<\|(?:message|end|call|return)\|>|\Z")
_RECIPIENT = re.compile(r" to=(functions\.)?([^\s<]*)")
_HEADER = re.compile(r"(?:<\|start\|>assistant)?<\|channel\|>(analysis|commentary|final)\b ?(?:<\|constrain\|> ?)?\w*")
_ROLES: dict[str, Role] = {"analysis": "reasoning", "commentary": "content", "final": "content"}
_PLAIN_HEADERS = [f"{start}<|channel|>{channel}" for start, channel in product(("", "<|start|>assistant"), _ROLES)]


def read_harmony(cursor: Cursor) -> None:
    while not cursor.done:
        with cursor.calls(*_ENDS):
            read_message(cursor)
        cursor.skip_any(_ENDS)


def read_message(cursor: Cursor) -> None:
    start, end = cursor.at, next(_HEADER_END.finditer(cursor.raw, cursor.at)).start()
    recipient = _RECIPIENT.search(cursor.raw, start, end)
    if recipient:
        cursor.begin_call()
        cursor.take(recipient.start(2))
        cursor.take(recipient.end(2), "name")
    cursor.take(end)
    rest = _RECIPIENT.sub("", cursor.raw[start:end], count=1)
    header = _HEADER.fullmatch(rest)
    is_cut_short = cursor.done and any(whole.startswith(rest.removesuffix(" to")) for whole in _PLAIN_HEADERS)
    if not header and not is_cut_short:
        raise OffFormat("this is not a message header", start)
    if recipient:
        cursor.expect(_BODY)
        if not (recipient[1] and recipient[2]):
            raise OffFormat("this message is not to a function, so it is neither a call nor text", recipient.start())
        arguments = mapping(cursor)
        cursor.blank()
        if not cursor.done:
            cursor.expect(*_ENDS)
        cursor.end_call(recipient[2], arguments)
    elif header and not cursor.done:
        cursor.expect(_BODY)
        cursor.text(_ROLES[header[1]], *_ENDS)
