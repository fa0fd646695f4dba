"""The mistakes that models make in a call, derived from what a model's own template writes.

Each is an edit of a sound output, so we know what the model meant.
"""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

from workbench.corpus.fixture import LONE_BYTES, MISTAKE, Fixture, GracefulFailure
from workbench.corpus.off_format import problem_in
from workbench.corpus.render import Inexpressible
from workbench.parser.mending import signs_of
from workbench.parser.reading import Span
from workbench.schema import schema_of
from workbench.trace import Json


class MistakeKind(NamedTuple):
    words: str  # the rest of a sentence that starts with "when"
    report: str  # one in which a model does it, under https://github.com/


KINDS = {
    "left-out": MistakeKind("the model leaves out a marker", "ollama/ollama/pull/17914"),
    "doubled": MistakeKind("the model doubles a marker", "ggml-org/llama.cpp/issues/24807"),
    "misspelt": MistakeKind("the model misspells a marker", "vllm-project/vllm/issues/51914"),
    "endless-name": MistakeKind("a call's name never ends", "vllm-project/vllm/pull/53444"),
    "last-brace": MistakeKind("the last brace is left out", "ollama/ollama/pull/14180"),
    "unclosed-reasoning": MistakeKind("a call stands in reasoning that never closes", "ollama/ollama/pull/15022"),
    "empty-envelope": MistakeKind("a call's markers hold nothing", "ollama/ollama/pull/16398"),
    "other-syntax": MistakeKind("a call is in another family's syntax", "ml-explore/mlx-swift-lm/pull/529"),
    "bare-json": MistakeKind("a call is bare JSON", "ollama/ollama/issues/12174"),
    "fenced-json": MistakeKind("a call is JSON in a code fence", "vllm-project/vllm/issues/32926"),
    "trailing-comma": MistakeKind("the arguments end in a comma", "huggingface/chat-ui/pull/1229"),
    "single-quotes": MistakeKind("a call has single quotes", "vllm-project/vllm/issues/51284"),
    "raw-newline": MistakeKind("a string holds a newline that is not escaped", "NousResearch/hermes-agent/pull/5315"),
    "unknown-tool": MistakeKind("the model calls a tool that is not offered", "sgl-project/sglang/issues/40817"),
    "repeated-key": MistakeKind("an argument is written twice", "ggml-org/llama.cpp/pull/19753"),
    "text-after-call": MistakeKind("text follows the call", "vllm-project/vllm/issues/48975"),
    "lone-byte": MistakeKind("the output holds a byte that is not UTF-8", "ggml-org/llama.cpp/pull/28724"),
}
_PROSE = "That should do it."
OTHER_TOOL = {"type": "function", "function": {"name": "other", "description": "", "parameters": schema_of({})}}
Write = Callable[[Json], Fixture]  # a message as the template writes it; raises `Inexpressible`


@dataclass(frozen=True)
class Mistake:
    kind: str
    detail: str  # tells apart those of one kind, and stays the same for a smaller message
    fixture: Fixture  # whose tokens are still those of the sound output

    @property
    def name(self) -> str:
        return f"{self.kind}-{self.detail}" if self.detail else self.kind


def mistakes_in(message: Json, write: Write) -> Iterator[Mistake]:
    """Those that can be made in the message's last call, and that a reader could tell from sound output."""
    sound = write(message)
    seen = {sound.raw}
    edits = [(kind, detail, replace(sound, raw=raw)) for kind, detail, raw in _in_the_call(sound)]
    for kind, detail, fixture in (*edits, *_around_the_call(message, sound, write)):
        fixture = _labelled(fixture, kind)
        is_new = fixture.raw not in seen or kind == "unknown-tool"
        if is_new and problem_in(fixture, fixture.read()) and not fixture.model.early_stop(fixture.raw):
            seen.add(fixture.raw)
            yield Mistake(kind, detail, fixture)


def _labelled(fixture: Fixture, kind: str) -> Fixture:
    words, report = KINDS[kind]
    if kind in ("empty-envelope", "endless-name", "unknown-tool"):
        fixture = replace(fixture, right=GracefulFailure.of_any_kind("It holds no call to an offered tool."))
    notes = f"{words[0].upper()}{words[1:]}, as in https://github.com/{report}. {fixture.notes or ''}".strip()
    return replace(fixture, tags=(*fixture.tags, "malformed", MISTAKE + kind), notes=notes, token_ids=None)


def _spans_of_calls(fixture: Fixture) -> list[Span]:
    """From the start of the first call's section to the end of the output."""
    spans = fixture.read().spans
    first = next(place for place, span in enumerate(spans) if span.call is not None)
    opening = "".join(calls.open for calls in fixture.model.format.calls)
    while first and spans[first - 1].role == "markup":
        if fixture.raw[spans[first - 1].start : spans[first - 1].end].strip() not in opening:
            break
        first -= 1
    return [span for span in spans[first:] if fixture.raw[span.start : span.end].strip() or span.role != "markup"]


def _in_the_call(sound: Fixture) -> Iterator[tuple[str, str, str]]:
    raw, spans = sound.raw, _spans_of_calls(sound)
    markup = [span for span in spans if span.role == "markup"]

    def edited(start: int, end: int, text: str = "") -> str:
        return raw[:start] + text + raw[end:]

    markers = list(_markers(sound, markup))
    for place, marker in enumerate(markers):
        same_later = sum(later[0] == marker[0] for later in markers[place + 1 :])
        detail = _slug(marker[0]) + (f"-{same_later + 1}" if same_later else "")  # counted from the end
        # With its newline, which could otherwise be taken for the end of a value.
        yield "left-out", detail, edited(marker.start(), marker.end() + raw.startswith("\n", marker.end()))
        if not same_later:
            yield "doubled", detail, edited(*marker.span(), marker[0] * 2)
            yield "misspelt", detail, edited(*marker.span(), re.sub(r"[A-Za-z](?=[^A-Za-z]*$)", "", marker[0]))
    if markers and markers[0].start() < next(span.start for span in spans if span.role == "name"):
        closer = markers[-1][0] if markers[1:] and not raw[markers[-1].end() :].strip() else ""
        yield "empty-envelope", "", edited(markers[0].end(), len(raw), f"\n{closer}" if closer else "")
    name = [span for span in spans if span.role == "name"][-1]
    yield "endless-name", "", edited(name.end, len(raw), f" {_PROSE}")

    values = [span for span in spans if span.role == "value"]
    closers = [span for span in markup if values and span.start >= values[-1].end and raw[span.start] == "}"]
    if closers:
        yield "last-brace", "", edited(closers[-1].start, closers[-1].end)
        yield "trailing-comma", "", edited(closers[0].start, closers[0].start, ",")
    quotes = {span.start for span in markup if raw[span.start : span.end] == '"'}
    if not sound.model.format.arguments:
        yield "single-quotes", "", "".join("'" if at in quotes else char for at, char in enumerate(raw))
    for escape in [span for span in values if span.text == "\n"][:1]:
        yield "raw-newline", "", edited(escape.start, escape.end, "\n")
    keys = list({span.path: span.start for span in spans[::-1] if span.role == "key" and len(span.path) == 1}.values())
    if len(keys) > 1:
        yield "repeated-key", "", edited(keys[0], keys[0], raw[keys[1] : keys[0]])


def _markers(sound: Fixture, markup: list[Span]) -> Iterator[re.Match[str]]:
    """Words such as `call:` and `name="` are too small to count."""
    signs = [sign for sign in signs_of(sound.model) if any(marker in sign for marker in sound.model.markers)]
    pattern, starts = re.compile("|".join(map(re.escape, signs)) or "(?!)"), markup[0].start if markup else 0
    for found in pattern.finditer(sound.raw, starts):
        if any(span.start <= found.start() < span.end for span in markup):
            yield found


def _slug(marker: str) -> str:
    words = re.findall("[a-z0-9]+", marker.lower()) or ["quote"]
    is_a_closer = "/" in marker or (marker.endswith("|>") and not marker.startswith("<|"))
    return "-".join([*words, "end"] if is_a_closer else words)


def _around_the_call(message: Json, sound: Fixture, write: Write) -> Iterator[tuple[str, str, Fixture]]:
    call = message["tool_calls"][-1]
    others = [tool for tool in sound.tools if tool["function"]["name"] != call["name"]]
    yield "unknown-tool", "", replace(sound, request=sound.request.with_tools(others or [OTHER_TOOL]))
    if not _writes_text_last(message, write):
        followed = replace(sound, raw=f"{sound.raw}\n{_PROSE}")
        reading = followed.read()
        yield "text-after-call", "", replace(followed, right=reading.parse) if reading.is_sound else followed
    with suppress(Inexpressible):
        reasoned = write(message | {"reasoning_content": message["reasoning_content"] or _PROSE, "content": None})
        end = [span.end for span in reasoned.read().spans if span.role == "reasoning"][-1]
        rest = re.sub(f"({'|'.join(map(re.escape, signs_of(sound.model)))})\n?", "", reasoned.raw[end:], count=1)
        yield "unclosed-reasoning", "", replace(reasoned, raw=reasoned.raw[:end] + rest)
    for field in ("content", "reasoning_content"):
        with suppress(Inexpressible):
            written = write(message | {field: "Here it\N{REPLACEMENT CHARACTER} is."})
            yield "lone-byte", "", replace(written, tags=(*written.tags, f"{LONE_BYTES}a0"))
            break
    with suppress(Inexpressible):
        answer = write(message | {"content": _PROSE, "tool_calls": []})
        for kind, detail, text in _foreign_calls(call) if len(message["tool_calls"]) == 1 else ():
            raw = text.join(answer.raw.rsplit(_PROSE, 1))
            yield kind, detail, replace(answer, raw=raw, right=sound.right, tags=sound.tags)


def _writes_text_last(message: Json, write: Write) -> bool:
    with suppress(Inexpressible):
        return write(message | {"content": _PROSE}).raw.rstrip().endswith(_PROSE)
    return False


def _foreign_calls(call: Json) -> Iterator[tuple[str, str, str]]:
    """The ways in which most models have seen calls written."""
    envelope = json.dumps(call, ensure_ascii=False)
    yield "bare-json", "", envelope
    yield "fenced-json", "", f"```json\n{envelope}\n```"
    yield "other-syntax", "json", f"<tool_call>\n{envelope}\n</tool_call>"
    if all(isinstance(value, str) for value in call["arguments"].values()):
        arguments = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in call["arguments"].items())
        yield "other-syntax", "xml", f"<tool_call>\n<function={call['name']}>\n{arguments}</function>\n</tool_call>"
