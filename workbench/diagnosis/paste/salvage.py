"""Reads what is left of a response that someone shortened, annotated or cut out of a larger one."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from workbench.diagnosis.paste.literals import python_value
from workbench.diagnosis.paste.pieces import MAX_NESTING, Piece
from workbench.diagnosis.recorder import kind_of

_LONGEST = 200_000  # characters: nobody edits more by hand
_MOST_TRIES = 50
_TRAFFIC = re.compile(
    r"""\b(?:choices|candidates|messages|contents|delta|tool_calls|done_reason|stop_reason)["']? ?[:=]"""
)
_MEMBER = re.compile(
    r"""["'](?:choices|candidates)["']: ?\[|["'](?:message|delta)["']: ?\{|["']tool_calls["']: ?\[\s*\{"""
)
_OBJECT = re.compile(r"\b(?:ChatCompletion(?:Chunk|Message)?|Choice|(?<==)Message)\(")
_TOKEN = re.compile(
    r"""(?P<text>"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+')|(?P<dropped>//[^\n]*+|#[^\n]*+|<-[^\n]*+|←[^\n]*+|/\*.*?\*/|\.{3,}|…)"""
    r"""|(?P<open>[(\[{])|(?P<close>[)\]}])|(?P<broken>["'])|[^"'(\[{)\]}/#<←.…]++|.""",
    re.DOTALL,
)
_CLOSERS = {"(": ")", "[": "]", "{": "}"}


def is_traffic(text: str) -> bool:
    """Whether damaged text was a request or a response, whose own words must not be taken for an error's."""
    return bool(_TRAFFIC.search(text, 0, 2000)) and not re.search(r"(?i)error|exception", text[:200])


def salvaged(pieces: Iterable[Piece]) -> Iterator[Piece]:
    """Each piece, and after a damaged one what can be read of it, unless the paste has a sound response."""
    pieces, tries = iter(pieces), 0
    for piece in pieces:
        value = None
        if piece.kind in ("shortened", "unreadable", "remark") and len(piece.text) < _LONGEST:
            tries += 1
            value = _response_in(piece.text)
        if value is not None:
            if piece.kind != "remark":
                yield piece._replace(text="")
            piece = Piece("value", piece.line, piece.text, value)
        yield piece
        if tries >= _MOST_TRIES or (piece.kind in ("frame", "value") and kind_of(piece.value) not in (None, "error")):
            break
    yield from pieces


def _response_in(text: str) -> Any:
    if re.search(r"""["']role["']: ?["'](?:user|tool|system)|(?i:error|exception)["']?[:(]""", text):
        return None  # a request, or an error that quotes one
    attempts = [text] if text.startswith("{") else []
    if printed := _OBJECT.search(text):
        attempts.append(text[printed.start() :])
    if member := _MEMBER.search(text):
        attempts.append("{" + text[member.start() :])
    for attempt in attempts:
        value = _mended(attempt)
        if isinstance(value, dict) and not kind_of(value):
            value = value.get("message") or value.get("delta")
        if kind_of(value) not in (None, "error"):
            return value
    return None


def _mended(text: str) -> Any:
    """The value without comments and marks of omission, and with what is open closed."""
    parts: list[str] = []
    closers: list[str] = []
    for token in _TOKEN.finditer(text):
        if len(closers) > MAX_NESTING:
            return None
        if token["broken"]:  # the paste ends inside a string
            if not "".join(parts).rstrip().endswith(","):
                parts.append(f"{text[token.start() :].rstrip()}…{token[0]}".replace("\n", "\\n"))
            break
        if token["dropped"]:
            continue
        if token["text"]:
            parts.append(token[0].replace("\n", "\\n"))
            continue
        if token["open"]:
            closers.append(_CLOSERS[token[0]])
        elif token["close"] and (not closers or closers.pop() != token[0]):
            return None
        parts.append(token[0].replace("`", ""))
        if token["close"] and not closers:
            break
    whole = "".join([*parts, *reversed(closers)])
    try:
        return python_value(_outside_strings(whole))
    except ValueError:
        return None


def _outside_strings(text: str) -> str:
    """An omission leaves a comma too many, or a name with no value."""
    pattern = r"""("(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+')|(?<=[(\[{,])\s*+,|(?P<unset>[:=])\s*+(?=[,)}])"""
    return re.sub(pattern, lambda found: f"{found['unset']} None" if found["unset"] else found[1] or "", text)
