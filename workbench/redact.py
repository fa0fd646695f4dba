"""Masks the keys in all that is saved or shown. What is replayed, judged or run is never masked first.

A mask is as long as its key, and keeps its quotes, spaces and backslashes. So JSON stays JSON, and masked fragments
still join to the masked whole. A number is masked with a digit, as it may stand in JSON with no quotes.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import fields, is_dataclass, replace
from itertools import accumulate
from typing import Any, NamedTuple, TypeVar

import msgspec

from workbench import fragments
from workbench.credentials.echoes import SHORTEST, Echoes, unescaped
from workbench.credentials.names import is_secret, is_words, secrecy
from workbench.credentials.places import Span, key_spans, secret_parts
from workbench.trace import Json, Trace

T = TypeVar("T")
_APART = "\0"  # joins texts that are masked in one pass; no key reaches across it
_SCRAP = 8  # characters of a key that are masked on their own, as where a text was shortened
_LONGEST_PARSED = 1 << 20  # characters of a text that may be JSON
_GOES_ON = "A1" * 16  # how a text that was cut short might have gone on, if it ends in a key
# An escaped character, or what a mask keeps since JSON spells it at another length.
_SPECIAL = re.compile(
    r"""(\\++u)(?![dD][89a-fA-F])[0-9a-fA-F]{4}|\\++(?:u[0-9a-fA-F]{4}|[/bfnrt])?|["'\s\U00010000-\U0010ffff]"""
)
_TOOL_NAME = re.compile(r"""name\\*["']: ?\\*["']([\w.-]{8,128})""")
_OF_A_SCHEMA = ("default", "const", "examples", "example")  # each holds a value of the property that it is in


class Filler(NamedTuple):
    sign: str
    digit: str


STARS, HASHES = Filler("*", "1"), Filler("#", "2")


def mask(value: T) -> T:
    """Text, or plain data with text in it, with each key masked wherever it stands."""
    return Redactor(value).value(value)


class Redactor:
    """Masks the keys that a text gives away, and those that it has learned from `sources` or is given as `keys`.

    Attributes:
        found: All those keys.
        keys: The ones that are masked wherever they stand. A plain word is masked only in its place.
    """

    def __init__(self, *sources: object, keys: Iterable[str] = (), syntax: Iterable[str] = ()) -> None:
        """Markers and names of `syntax` are never masked, even inside a key."""
        self.found: dict[str, None] = {}
        self.keys: set[str] = set()
        self._echoes, self._filler, self._heeds_places = Echoes(), STARS, True
        self._names: set[str] = set()  # of tools
        self._syntax = "|".join(map(_as_a_word, sorted(syntax, key=len, reverse=True)))
        self.add(keys)
        self.learn(sources)

    @classmethod
    def of_text_alone(cls, keys: Iterable[str], syntax: Iterable[str] = (), filler: Filler = STARS) -> "Redactor":
        """One that masks these keys wherever they stand, plain ones too, and no others."""
        redactor = cls(syntax=syntax)
        redactor._filler, redactor._heeds_places = filler, False
        redactor.add(keys)
        return redactor

    def add(self, keys: Iterable[str]) -> None:
        for key in keys:
            if key in self.found or _filled(key, STARS) == key:
                continue
            self.found[key] = None
            plain = unescaped(key)
            if _is_distinct(plain) or (len(plain) >= SHORTEST and not self._heeds_places):
                self.keys.add(plain)
                self._echoes.add(key)

    def take_over(self, other: "Redactor") -> None:
        self.add(other.found)
        self._names |= other._names

    def learn(self, source: object) -> None:
        named = _texts_in(source)
        text = _APART.join(value for _, value in named)
        self._names.update(_TOOL_NAME.findall(text), (value for name, value in named if name == "name"))
        self.add(text[start:end] for start, end in key_spans(text, self._names))
        for name, value in named:
            self.add(value[start:end] for start, end in _by_name(name, value))
            if len(value) <= _LONGEST_PARSED and value.lstrip().startswith(("{", "[")):
                with suppress(ValueError, RecursionError):  # its structure tells more, such as a schema's default
                    self.learn(json.loads(value))

    def text(self, text: str, is_cut: bool = False, scrap: int = _SCRAP) -> str:
        """A text that `is_cut` may end in the start of a key. `scrap` is the least part of a key that is masked."""
        spans = list(key_spans(text + _GOES_ON if is_cut else text, self._names)) if self._heeds_places else []
        if self.keys:
            for span, part in self._echoes.find(text):
                is_scrap = len(part) >= scrap and _is_arbitrary(part) and part not in self._names
                if is_scrap or part in self.keys or (is_cut and span[1] == len(text)):
                    spans.append(span)
            spans += self._echoes.start_at_end(text) if is_cut else ()
        if not spans:
            return text
        masked = _masked(text, spans, self._filler)
        if self._syntax:
            chars = list(masked)
            for found in re.finditer(self._syntax, text):
                chars[found.start() : found.end()] = found[0]
            return "".join(chars)
        return masked

    def message(self, value: T) -> T:
        """Our own words, or plain data with them. They may quote a value with only a little of a key left."""
        return _changed(value, lambda named: [self.text(text, scrap=SHORTEST) for _, text in named])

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
        return [_masked(text, _by_name(*pair)) for pair, text in zip(named, masked, strict=True)]

    def trace(self, trace: Trace) -> Trace:
        """A stream spells a key over many deltas."""
        steps = fragments.rewritten(trace.steps, self.pieces)
        for number, step in enumerate(steps):
            for delta in step.deltas:
                if delta.error or delta.finish_reason or any(call.id or call.name for call in delta.calls):
                    steps[number] = self.value(step)
        return replace(trace, steps=tuple(steps), traceback=self.value(trace.traceback))


def keys_of_headers(headers: Iterable[tuple[str, str]]) -> list[str]:
    """Of a request's headers or its URL's parameters. They are never saved, but an answer may echo them."""
    return [value[start:end] for name, value in headers for start, end in _by_name(name, value, is_setting=True)]


def masked_flags(words: Sequence[str]) -> list[str]:
    """A command line, in which all keys look alike: the same run with another key is the same run."""
    keys = dict(_keys_of_flags(words))
    return mask([word.removesuffix(keys[at]) + "***" if at in keys else word for at, word in enumerate(words)])


def without_keys_of(flags: Sequence[str], text: str) -> str:
    keys = [*Redactor(flags).found, *(key for _, key in _keys_of_flags(flags))] if flags else []
    return Redactor.of_text_alone(keys).message(text)


def _keys_of_flags(words: Sequence[str]) -> Iterator[tuple[int, str]]:
    """Each with the place of its word. A flag may take several, and `NAME=VALUE` sets a variable."""
    flag = None  # the place of the last one, if it takes keys
    for at, word in enumerate(words):
        name, equals, value = word.partition("=")
        is_flag = bool(re.fullmatch(r"--[\w.-]+", name) or (re.fullmatch("-[a-z]{1,4}", name) and flag != at - 1))
        if is_flag or (equals and flag is None and re.fullmatch(r"[A-Z][A-Z0-9_]*", name)):
            is_keyed = name == "-hft" or bool(secrecy(name, is_setting=True))  # llama.cpp's short `--hf-token`
            flag = at if is_keyed and is_flag else None
            if is_keyed and value:
                yield at, value
        elif flag is not None:
            yield at, word


def without_quotes_of(conversation: Json, text: str) -> str:
    """The text with all that it quotes of the conversation masked, even where it shortens or escapes that."""
    said = [value for name, value in _texts_in(conversation) if name not in ("", "role", "type")]
    echoes, whole = Echoes(), unescaped(_APART.join(said))
    plain, size = unescaped(text), 2 * _SCRAP
    for quoted in (plain[at : at + size] for at in range(len(plain) - size + 1)):
        if quoted in whole:
            echoes.add(quoted)
    spans = [span for span, part in echoes.find(text) if len(part) >= size]
    for short in (each for each in said if 0 < len(each) < size):
        spans += (found.span(1) for found in re.finditer(rf"""["']({re.escape(short)})["']""", text))
    return _masked(text, spans)


def _by_name(name: str, value: str, is_setting: bool = False) -> Iterable[Span]:
    is_setting = is_setting or "-" in name or name.lower() == "cookie"  # in JSON, only its name shows a header
    return secret_parts(name, value) if name and is_secret(name, value, is_setting) else ()


def _is_distinct(key: str) -> bool:
    """Unlike a word, a number or a placeholder such as `ollama`."""
    return _is_arbitrary(key) or (len(key) >= _SCRAP and not key.isalnum() and "*" not in key)


def _is_arbitrary(text: str) -> bool:
    if text.isdigit():
        return len(text) >= 12
    if not re.search(r"\d", text) and is_words(text):
        return len(text) >= 16
    return len(text.replace("*", "")) >= SHORTEST


def _as_a_word(text: str) -> str:
    before, after = ("(?<![A-Za-z0-9])" * text[0].isalnum(), "(?![A-Za-z0-9])" * text[-1].isalnum())
    return before + re.escape(text) + after


def _masked(text: str, spans: Iterable[Span], filler: Filler = STARS) -> str:
    joined: list[Span] = []
    for start, end in sorted((_special_at(text, start)[0], _special_at(text, end)[1]) for start, end in spans):
        if joined and start < joined[-1][1]:
            start, end = joined[-1][0], max(joined.pop()[1], end)
        joined.append((start, end))
    parts, done = [], 0
    for start, end in joined:
        parts += [text[done:start], _filled(text[start:end], filler)]
        done = end
    return "".join([*parts, text[done:]])


def _special_at(text: str, place: int) -> Span:
    """The escape that this place would cut in two, or else the place itself."""
    for found in _SPECIAL.finditer(text, max(place - 16, 0), place + 16):
        if found.start() < place < found.end():
            return found.span()
    return place, place


def _filled(key: str, filler: Filler) -> str:
    if re.fullmatch(r"-?\d+(\.\d+)?", key, re.ASCII):
        return re.sub(r"\d", filler.digit, key)
    parts, done = [], 0
    for found in _SPECIAL.finditer(key):
        # An escaped character becomes an escaped sign, so that the text also keeps its length once it is read.
        kept = f"{found[1]}{ord(filler.sign):04x}" if found[1] else found[0]
        parts += [filler.sign * (found.start() - done), kept]
        done = found.end()
    return "".join([*parts, filler.sign * (len(key) - done)])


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
