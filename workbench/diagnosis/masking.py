"""Masks keys in what a diagnosis shows. It runs after the judging, which sees everything as it was sent."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import fields, is_dataclass, replace
from itertools import accumulate
from typing import Any, TypeVar

from workbench.diagnosis import fragments
from workbench.diagnosis.capture import Capture, Chunk
from workbench.diagnosis.raw_output import RawOutput
from workbench.diagnosis.symptoms import Symptom
from workbench.trace import Delta
from workbench.wire.chat import json_text
from workbench.wire.keys import are_all_findable, find_keys, mask, mask_given, mask_scraps
from workbench.wire.request import Request

T = TypeVar("T")
_BATCH = 2000  # chunks that are masked as one text: far faster than each alone, and with no copy of them all
WITHHELD = "(withheld: it holds part of a key)"


class Masker:
    """`keys` are all that the captures' text gives away. Those that are split over chunks are found here."""

    def __init__(self, captures: Sequence[Capture], keys: Iterable[str]) -> None:
        joined: list[str] = []
        for capture in captures:
            for trace in (capture.trace, *capture.other_choices):
                joined += [trace.parse.content or "", trace.parse.reasoning_content or ""]
                joined += [call.arguments or "" for call in trace.parse.tool_calls]
            joined.append(b"".join(capture.envelope.tokens).decode("latin-1"))
        self.keys = list(dict.fromkeys([*keys, *find_keys(["\n".join(joined)])]))
        self._mask = mask_given if are_all_findable(self.keys) else mask
        self._captures: dict[Capture, Capture] = {}
        self._requests: dict[Request, Request] = {}

    def message(self, text: str) -> str:
        """Our own words may quote a value with its middle left out, and so with only a part of a key."""
        return mask_scraps(mask(text, self.keys), self.keys) if self.keys else mask(text)

    def value(self, value: T) -> T:
        """Text, or plain data with text anywhere in it."""
        if not self.keys:
            return value
        texts: list[str] = []
        _map_texts(value, texts.append)
        masked = iter(self._across(texts, "\n"))
        result: T = _map_texts(value, lambda _: next(masked))
        return result

    def symptom(self, symptom: Symptom) -> Symptom:
        at = self.message(symptom.at) if isinstance(symptom.at, str) else symptom.at
        capture = self.capture(symptom.capture) if symptom.capture else None
        return replace(symptom, at=at, seen=self.message(symptom.seen), capture=capture)

    def raw_output(self, raw: RawOutput) -> RawOutput:
        text, model, tools = self.value((raw.text, raw.model, raw.tools))
        return replace(raw, text=text, model=model, tools=tools, capture=self.capture(raw.capture))

    def capture(self, capture: Capture) -> Capture:
        if not self.keys:
            return capture
        if capture not in self._captures:
            self._captures[capture] = self._masked(capture)
        return self._captures[capture]

    def _request(self, request: Request | None) -> Request | None:
        if request and request not in self._requests:
            self._requests[request] = self.value(request)
        return self._requests[request] if request else None

    def _masked(self, capture: Capture) -> Capture:
        steps, texts = list(capture.trace.steps), [chunk.text for chunk in capture.chunks]
        is_in_message = self.value(capture.trace.parse) != capture.trace.parse
        for fragment, hidden in fragments.changes(capture.trace.steps, self._across) if is_in_message else ():
            steps[fragment.step] = fragments.with_text(steps[fragment.step], fragment.slot, hidden)
            texts[fragment.step] = _hide(texts[fragment.step], fragment.text, hidden)
        for choice in capture.other_choices:
            for fragment, hidden in fragments.changes(choice.steps, self._across):
                texts[fragment.step] = _hide(texts[fragment.step], fragment.text, hidden)
        for number, step in enumerate(steps):
            if any(map(_has_whole_texts, step.deltas)):
                steps[number] = self.value(step)
        tokens = [token.decode("latin-1") for token in capture.envelope.tokens]
        hidden_tokens = self._across(tokens)
        if hidden_tokens != tokens:  # logprobs spell the key again, token by token
            texts = [WITHHELD if "logprobs" in text else text for text in texts]
        chunks: list[Chunk] = []
        for start in range(0, len(texts), _BATCH):
            masked = self._across(texts[start : start + _BATCH], "\n")
            for chunk, text in zip(capture.chunks[start : start + _BATCH], masked, strict=True):
                chunks.append(chunk if text is chunk.text else Chunk(chunk.line, text))
        source, provider, model, remarks = self.value(
            (capture.source, capture.provider, capture.model, capture.remarks)
        )
        return replace(
            capture,
            source=source,
            provider=provider,
            model=model,
            remarks=remarks,
            trace=replace(capture.trace, steps=tuple(steps)),
            chunks=tuple(chunks),
            envelope=replace(self.value(capture.envelope), tokens=[token.encode("latin-1") for token in hidden_tokens]),
            other_choices=(),
            symptoms=(),  # the diagnosis lists them
            request=self._request(capture.request),
            next_request=self._request(capture.next_request),
        )

    def _across(self, texts: list[str], between: str = "") -> list[str]:
        """Mask the texts as one. A mask is as long as its key, so the whole can be cut at the same places again."""
        joined = between.join(texts)
        whole = self._mask(joined, self.keys)
        if whole == joined:
            return texts
        starts = accumulate((len(text) + len(between) for text in texts), initial=0)
        return [whole[start : start + len(text)] for start, text in zip(starts, texts, strict=False)]


def _has_whole_texts(delta: Delta) -> bool:
    """Texts that come in one piece, and so are not among a field's fragments."""
    return bool(delta.error or delta.finish_reason) or any(call.id or call.name for call in delta.calls)


def _map_texts(value: Any, change: Any) -> Any:
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {_map_texts(key, change): _map_texts(item, change) for key, item in value.items()}
    if isinstance(value, Chunk):
        return Chunk(value.line, change(value.text))
    if isinstance(value, list | tuple | set | frozenset):
        return type(value)(_map_texts(item, change) for item in value)
    if is_dataclass(value) and not isinstance(value, type):
        return replace(value, **{field.name: _map_texts(getattr(value, field.name), change) for field in fields(value)})
    return value


def _hide(chunk: str, text: str, hidden: str) -> str:
    """The chunk with a fragment masked, or none of it where the fragment is in it in another spelling."""
    for spell in (json.dumps, json_text, repr):
        if spell(text) in chunk:
            return chunk.replace(spell(text), spell(hidden))
    return WITHHELD
