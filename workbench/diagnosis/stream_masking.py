"""Masks the events of a response as they arrive. A key may be spelled over many, in any field of any protocol."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from workbench.diagnosis.reading.literals import is_too_deep
from workbench.redact import Redactor

_UNDECIDED = 64  # characters at a field's end, which later ones may still show to be a key
_CONTEXT, _LONGEST_KEY = 200, 8000  # characters before those, which may hold a key's place
_INDICES = ("index", "output_index", "content_index")  # which tell apart the calls or choices that take turns
_BESIDE_A_TOKEN = ("bytes", "id", "top_logprobs")  # in logprobs, each spells the token again
_DECODER = json.JSONDecoder(strict=False)

_Path = tuple[object, ...]


class MaskedEvent:
    """An SSE frame, a line of JSON or a whole body. Later events may change what of it is masked."""

    def __init__(self, text: str, redactor: Redactor) -> None:
        self.text, self._redactor = text, redactor
        self._hidden: dict[int, str] = {}  # masked strings, by their number in the event
        self._masked: str | None = None

    @property
    def is_json(self) -> bool:
        return self.parts()[1] is not None

    def parts(self) -> tuple[str, Any, str]:
        """Its JSON value or None, with the text before and after."""
        start = self.text.find("{")
        if start < 0 or is_too_deep(self.text):
            return self.text, None, ""
        try:
            value, end = _DECODER.raw_decode(self.text, start)
        except ValueError:
            return self.text, None, ""
        return self.text[:start], value, self.text[end:]

    def show(self, number: int, text: str, masked: str) -> None:
        if self._hidden.get(number, text) != masked:
            self._masked = None
            self._hidden[number] = masked
            if masked == text:
                del self._hidden[number]

    @property
    def masked(self) -> str:
        if self._masked is None:
            self._masked = self._redactor.text(self._rewritten() if self._hidden else self.text)
        return self._masked

    def _rewritten(self) -> str:
        before, value, after = self.parts()
        for number, (_, holder, name) in enumerate(list(_strings(value))):
            if number in self._hidden:
                holder[name] = self._hidden[number]
                for other in _BESIDE_A_TOKEN if name == "token" else ():
                    holder.pop(other, None)
        for choice in value["choices"] if isinstance(value.get("choices"), list) else ():
            if isinstance(choice, dict):
                choice.pop("token_ids", None)
        return before + json.dumps(value) + after


@dataclass
class _Field:
    """The end of one field's text, such as the content or one call's arguments."""

    context: str = ""
    undecided: list[tuple[MaskedEvent, int, str]] = field(default_factory=list)  # each with its number in its event

    def only_repeats(self, text: str) -> bool:
        """As an id or a model's name does in every event."""
        return not self.context and len(self.undecided) == 1 and self.undecided[0][2] == text


class StreamMasker:
    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor
        self._fields: dict[_Path, _Field] = {}

    def add(self, text: str) -> MaskedEvent:
        event, grown = MaskedEvent(text, self._redactor), dict[_Path, _Field]()
        if text.isspace():
            return event
        if event.masked != text:
            self._redactor.learn(text)
        for number, (path, holder, name) in enumerate(_strings(event.parts()[1])):
            joined = self._fields.setdefault(path, _Field())
            if not joined.only_repeats(holder[name]):
                joined.undecided.append((event, number, holder[name]))
                grown[path] = joined
        for joined in grown.values():
            self._mask(joined, is_cut=True)
        return event

    def end(self) -> None:
        """Nothing more comes, so what only might have become a key shows again."""
        for joined in self._fields.values():
            self._mask(joined, is_cut=False)

    def _mask(self, joined: _Field, is_cut: bool) -> None:
        texts = [joined.context, *(text for _, _, text in joined.undecided)]
        masked = self._redactor.pieces(texts, is_cut=is_cut)
        for (event, number, text), shown in zip(joined.undecided, masked[1:], strict=True):
            event.show(number, text, shown)
        key_goes_on = is_cut and _last_sign(masked) != _last_sign(texts)
        if masked[1:] != texts[1:] and not key_goes_on:
            self._redactor.learn("".join(texts))
        decided, left = 0, sum(map(len, texts[1:]))
        while decided < len(joined.undecided) and left - len(texts[decided + 1]) >= _UNDECIDED:
            decided += 1
            left -= len(texts[decided])
        # A key that has ended is known, and no longer needs its place.
        joined.context = "".join(texts[: decided + 1])[-(_LONGEST_KEY if key_goes_on else _CONTEXT) :]
        del joined.undecided[:decided]


def _last_sign(texts: list[str]) -> str:
    """The last character that a mask would not keep."""
    return re.sub(r"""(?:\\+[nrt]?|[\s"'])+$""", "", "".join(texts)[-20:])[-1:]


def _strings(value: Any, path: _Path = ()) -> Iterator[tuple[_Path, Any, Any]]:
    """Each string's field, with the object or list that holds it and its name or place there."""
    if isinstance(value, dict):
        path += tuple(value[name] for name in _INDICES if type(value.get(name)) is int)
        members = [(name, (*path, name)) for name in value if name != "top_logprobs"]
    else:
        members = [(place, path) for place in range(len(value))] if isinstance(value, list) else []
    for name, inner in members:
        if isinstance(value[name], str):
            if value[name]:
                yield inner, value, name
        elif isinstance(value[name], dict | list):
            yield from _strings(value[name], inner)


class EventSplitter:
    """Cuts a body into events as its bytes arrive. Servers mislabel bodies, so the text decides."""

    def __init__(self) -> None:
        self._lines: list[bytes] = []
        self._line = bytearray()

    def feed(self, data: bytes) -> Iterator[str]:
        for part in data.splitlines(keepends=True):
            self._line += part
            if not part.endswith((b"\n", b"\r")):
                return
            line = bytes(self._line)
            self._line.clear()
            self._lines.append(line)
            # Inside pretty-printed JSON, a line that closes an object is indented.
            if not line.strip() or (line.rstrip().endswith(b"}") and not line[:1].isspace()):
                yield self.rest()

    def rest(self) -> str:
        text = b"".join([*self._lines, self._line]).decode(errors="replace")
        self._lines.clear()
        self._line.clear()
        return text


def masked_body(body: bytes, redactor: Redactor) -> str:
    splitter, masker = EventSplitter(), StreamMasker(redactor)
    events = [*map(masker.add, splitter.feed(body)), masker.add(splitter.rest())]
    masker.end()
    return "".join(event.masked for event in events)
