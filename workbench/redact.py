"""Masks the keys in all that is saved or shown. What is replayed, judged or run is never masked first.

A mask is as long as its key, and keeps its quotes and spaces. So JSON stays JSON, and masked fragments still join to
the masked whole.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import fields, is_dataclass, replace
from functools import lru_cache
from itertools import accumulate
from typing import Any, TypeVar
from urllib.parse import unquote

import msgspec

from workbench import fragments
from workbench.credentials import Span, credential_spans, is_secret, is_words, key_spans, secrecy
from workbench.trace import Json, Trace

T = TypeVar("T")
_APART = "\0"  # joins texts that are masked in one pass; no key reaches across it
_MOST_KEYS = 100  # that are also looked for away from the place that gave them away
_SCRAP = 8  # characters of a key that are masked on their own, as where a text was shortened
_GOES_ON = "A1" * 16  # how a text that was cut short might have gone on, if it ends in a key
# An escaped character, what a mask keeps as JSON spells it at another length, or any other character.
_ESCAPE = re.compile(
    r"""(\\+u)(?![dD][89a-fA-F])[0-9a-fA-F]{4}|\\+/|(\\+(?:u[0-9a-fA-F]{4}|[bfnrt])?|["'\s\U00010000-\U0010ffff])|.""",
    re.DOTALL,
)
_TOOL_NAME = re.compile(r"""name\\*["']: ?\\*["']([\w.-]{16,128})""")
_OF_A_SCHEMA = ("default", "const", "examples", "example")  # each holds a value of the property that it is in


def mask(value: T) -> T:
    """Text, or plain data with text in it, with each key masked wherever it stands."""
    return Redactor(value).value(value)


class Redactor:
    """Masks the keys that a text gives away, and those that it has learned from `sources` or is given as `keys`."""

    def __init__(self, *sources: object, keys: Iterable[str] = ()) -> None:
        self.keys: list[str] = []
        self._plain: set[str] = set()  # keys that are masked only in their place, as they have other meanings
        self._names: set[str] = set()  # of tools
        self._heeds_places = True
        self.add(keys)
        self.learn(sources)

    @property
    def has_found(self) -> bool:
        return bool(self.keys or self._plain)

    def add(self, keys: Iterable[str]) -> None:
        for key in keys:
            if not _is_distinct(key):
                self._plain.add(key)
            elif key not in self.keys and len(self.keys) < _MOST_KEYS:
                self.keys.append(key)

    def take_over(self, other: "Redactor") -> None:
        self.add([*other.keys, *other._plain])
        self._names |= other._names

    def by_text_alone(self, syntax: str = "") -> "Redactor":
        """One that masks these keys wherever they stand, and no others. Plain ones too, unless `syntax` has them."""
        other = Redactor()
        other.take_over(self)
        other.keys += sorted(key for key in self._plain if len(key) >= 6 and not key.isdigit() and key not in syntax)
        other._heeds_places = False
        return other

    def learn(self, source: object) -> None:
        named = _texts_in(source)
        text = _APART.join(value for _, value in named)
        self._names.update(_TOOL_NAME.findall(text), (value for name, value in named if name == "name"))
        found = [text[start:end] for start, end in key_spans(text, self._names)]
        for name, value in named:
            found += [value[start:end] for start, end in _by_name(name, value)]
        for key in map(_unescaped, dict.fromkeys(found)):
            if _ESCAPE.sub(_star, key) != key:  # or it is masked already
                self.add({key: None, unquote(key): None})

    def text(self, text: str, is_cut: bool = False, scrap: int = _SCRAP) -> str:
        """A text that `is_cut` may end in the start of a key. `scrap` is the least part of a key that is masked."""
        spans = list(key_spans(text + _GOES_ON if is_cut else text, self._names)) if self._heeds_places else []
        for key in self.keys:
            spans += _echoes(text, key, scrap)
            spans += _start_at_end(text, key) if is_cut else ()
        return _starred(text, spans)

    def message(self, value: T) -> T:
        """Our own words, or plain data with them. They may quote a value with only a little of a key left."""
        return _changed(value, lambda named: [self.text(text, scrap=6) for _, text in named])

    def pieces(self, texts: Sequence[str], between: str = "", is_cut: bool = False) -> list[str]:
        """Mask the texts as one, and cut the whole at the same places again."""
        joined = between.join(texts)
        whole = self.text(joined, is_cut)
        if whole == joined:
            return list(texts)
        starts = accumulate((len(text) + len(between) for text in texts), initial=0)
        return [whole[start : start + len(text)] for start, text in zip(starts, texts, strict=False)]

    def each(self, texts: Sequence[str]) -> list[str]:
        """Far faster than masking each alone."""
        return self.pieces(texts, _APART)

    def value(self, value: T) -> T:
        """Text, or plain data with text anywhere in it. What holds no key is returned as it is."""
        return _changed(value, self._named_texts)

    def _named_texts(self, named: list[tuple[str, str]]) -> list[str]:
        masked = self.each([text for _, text in named])
        if not self._heeds_places:
            return masked
        return [_starred(text, _by_name(*pair)) for pair, text in zip(named, masked, strict=True)]

    def trace(self, trace: Trace) -> Trace:
        """A stream spells a key over many deltas."""
        steps = list(trace.steps)
        for fragment, hidden in fragments.changes(trace.steps, self.pieces):
            steps[fragment.step] = fragments.with_text(steps[fragment.step], fragment, hidden)
        for number, step in enumerate(steps):
            for delta in step.deltas:
                if delta.error or delta.finish_reason or any(call.id or call.name for call in delta.calls):
                    steps[number] = self.value(step)
        return replace(trace, steps=tuple(steps), traceback=self.value(trace.traceback))


def keys_of_headers(headers: Iterable[tuple[str, str]]) -> list[str]:
    """Of a request's headers or its URL's parameters. They are never saved, but an answer may echo them."""
    keys = []
    for name, value in headers:
        if is_secret(name, value, is_setting=True):
            keys += [value[start:end] for start, end in credential_spans(name, value)]
    return keys


def masked_flags(words: Sequence[str]) -> list[str]:
    """A command line, in which all keys look alike: the same run with another key is the same run."""
    keys = dict(_keys_of_flags(words))
    return mask([word.removesuffix(keys[at]) + "***" if at in keys else word for at, word in enumerate(words)])


def without_keys_of(flags: Sequence[str], text: str) -> str:
    redactor = Redactor(flags, keys=(key for _, key in _keys_of_flags(flags)))
    return redactor.by_text_alone().message(text) if redactor.has_found else text


def _keys_of_flags(words: Sequence[str]) -> Iterator[tuple[int, str]]:
    """Each with the place of its word. A flag may take several, and `NAME=VALUE` sets a variable."""
    takes_keys = False
    for at, word in enumerate(words):
        name, equals, value = word.partition("=")
        is_flag = bool(re.fullmatch(r"--[\w.-]+|-[a-z]{1,4}", name))
        if is_flag or (equals and not takes_keys and re.fullmatch(r"[A-Z_]+", name)):
            is_keyed = bool(secrecy(name, is_setting=True))
            takes_keys = is_keyed and is_flag
            if is_keyed and value:
                yield at, value
        elif takes_keys:
            yield at, word


def without_quotes_of(conversation: Json, text: str) -> str:
    """The text with all that it quotes of the conversation masked, even where it shortens that."""
    texts = [value for name, value in _texts_in(conversation) if name not in ("", "role", "type")]
    whole, spans = _APART.join(texts), list[Span]()
    for start in range(len(text) - 2 * _SCRAP + 1):
        if text[start : start + 2 * _SCRAP] in whole:
            spans.append((start, start + 2 * _SCRAP))
    for short in (each for each in texts if 0 < len(each) < 2 * _SCRAP):
        spans += (found.span(1) for found in re.finditer(rf"""["']({re.escape(short)})["']""", text))
    return _starred(text, spans)


def _by_name(name: str, value: str) -> Iterable[Span]:
    is_header = "-" in name or name.lower() == "cookie"
    return credential_spans(name, value) if name and is_secret(name, value, is_header) else ()


def _is_distinct(key: str) -> bool:
    """Unlike a word, a number or a placeholder such as `ollama`."""
    return _is_arbitrary(key) or (len(key) >= _SCRAP and not key.isalnum() and "*" not in key)


def _is_arbitrary(text: str) -> bool:
    if text.isdigit():
        return len(text) >= 12
    if not re.search(r"\d", text) and is_words(text):
        return len(text) >= 16
    return len(text.replace("*", "")) >= 6


def _unescaped(spelling: str) -> str:
    plain = re.sub(r"\\+u([0-9a-fA-F]{4})", lambda escape: chr(int(escape[1], 16)), spelling)
    plain = re.sub(r"""\\+(?=[/"'])""", "", plain).replace("\\\\", "\\")
    return plain.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")


def _starred(text: str, spans: Iterable[Span]) -> str:
    parts, end = [], 0
    for start, stop in sorted(spans):
        start, stop = max(_escape_around(text, start)[0], end), _escape_around(text, stop)[1]
        if stop > start:
            parts += [text[end:start], _ESCAPE.sub(_star, text[start:stop])]
            end = stop
    return "".join([*parts, text[end:]])


def _escape_around(text: str, place: int) -> Span:
    """The escape that this place would cut in two, or else the place itself."""
    for found in _ESCAPE.finditer(text, max(place - 16, 0), place + 16):
        if found.start() < place < found.end():
            return found.span()
    return place, place


def _star(found: re.Match[str]) -> str:
    """An escaped character becomes an escaped star, so that the text also keeps its length once it is read."""
    return f"{found[1]}002a" if found[1] else found[2] or "*" * len(found[0])


def _echoes(text: str, key: str, scrap: int) -> Iterator[Span]:
    """The key however it is escaped, and any part of it that is long enough and does not read as words."""
    if any(escape in text for escape in ("\\", "%")):
        for spelling in _spellings(key):
            yield from (found.span() for found in spelling.finditer(text))
    size = scrap // 2  # any scrap holds one of these blocks whole
    for offset in range(0, len(key) - size + 1, size):
        at = text.find(key[offset : offset + size])
        while at >= 0:
            start, end = _common_stretch(text, key, at - offset, offset, size)
            part = key[start:end]
            if part == key or (len(part) >= scrap and "*" not in part and _is_arbitrary(part)):
                yield at - offset + start, at - offset + end
            at = text.find(key[offset : offset + size], at + 1)


def _common_stretch(text: str, key: str, shift: int, start: int, size: int) -> Span:
    """How far the key agrees with the text around a block, if the key starts at `shift`."""
    end = start + size
    while start > 0 and shift + start > 0 and text[shift + start - 1] == key[start - 1]:
        start -= 1
    while end < len(key) and shift + end < len(text) and text[shift + end] == key[end]:
        end += 1
    return start, end


def _start_at_end(text: str, key: str) -> Iterator[Span]:
    """Too little of the key to be a scrap, at the very end of the text."""
    for size in range(_SCRAP // 2, _SCRAP):
        if text.endswith(key[:size]):
            yield len(text) - size, len(text)


@lru_cache(maxsize=_MOST_KEYS)
def _spellings(key: str) -> list[re.Pattern[str]]:
    """Patterns for the key with any of its characters escaped: one for each way to write the first, for speed."""

    def ways(char: str) -> list[str]:
        found = [re.escape(char), rf"\\\\{{0,3}}u(?i:{ord(char):04x})", f"%(?i:{ord(char):02x})"]
        in_json = json.dumps(char)[1:-1]
        if char == "/" or (in_json != char and len(in_json) != len("\\u0000")):
            found.append(r"\\\\{0,6}" + re.escape(in_json.removeprefix("\\")))
        return found

    rest = "".join(f"(?:{'|'.join(ways(char))})" for char in key[1:])
    return [re.compile(first + rest) for first in ways(key[0])]


def _changed(value: T, change: Callable[[list[tuple[str, str]]], list[str]]) -> T:
    """`change` gets all its texts at once. If it alters none, the value itself is returned."""
    named = _texts_in(value)
    texts = change(named)
    if texts == [text for _, text in named]:
        return value
    in_turn = iter(texts)
    result: T = _with_texts(value, lambda *_: next(in_turn))
    return result


def _texts_in(value: object) -> list[tuple[str, str]]:
    """Each text, with the name that it stands under in JSON."""
    found: list[tuple[str, str]] = []

    def note(name: str, text: str) -> str:
        found.append((name, text))
        return text

    _with_texts(value, note)
    return found


def _with_texts(value: Any, change: Callable[[str, str], str], name: str = "") -> Any:
    if isinstance(value, str):
        return change(name, value)
    if isinstance(value, dict):
        header = value.get("name") if "value" in value else None  # as in a HAR file
        names = dict.fromkeys(_OF_A_SCHEMA, name) | ({"value": header} if isinstance(header, str) else {})
        return {
            _with_texts(key, change): _with_texts(item, change, names.get(key, str(key))) for key, item in value.items()
        }
    if isinstance(value, list | tuple | set | frozenset):
        items = [_with_texts(item, change, name) for item in value]
        return getattr(value, "_make", type(value))(items)
    if isinstance(value, msgspec.Struct):
        return msgspec.structs.replace(value, **_with_texts(msgspec.structs.asdict(value), change))
    if is_dataclass(value) and not isinstance(value, type):
        return replace(
            value, **{field.name: _with_texts(getattr(value, field.name), change) for field in fields(value)}
        )
    return value
