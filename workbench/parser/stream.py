"""The streaming parser: text goes in, in any pieces, and deltas come out as soon as they are certain.

At the first doubt it holds the rest back. When the output ends, it sends the calls that the model must have meant, or
else their text as content.
"""

import json
from collections.abc import Coroutine, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, NamedTuple

from .cursor import Cursor, Source, completed
from .description import Format
from .draft import Delta as Delta
from .mending import mended
from .reading import Call as Call
from .reading import Reading
from .schema import Schema
from .turn import TurnReader, has_headers


@dataclass(frozen=True, eq=False)
class _Syntax:
    format: Format
    markers: Sequence[str]


def _resume(reader: Coroutine[Any, Any, object]) -> bool:
    """Let it read what has arrived, and say whether it waits for more."""
    try:
        reader.send(None)
    except StopIteration:
        return False
    return True


def _calls_in(deltas: Iterable[Delta]) -> list[Call]:
    calls: list[tuple[Delta, list[str]]] = []
    for delta in deltas:
        if delta.kind == "name":
            calls.append((delta, []))
        elif delta.kind == "arguments":
            calls[-1][1].append(delta.text)
    return [Call(name.text, "".join(arguments), name.id) for name, arguments in calls]


class Parser:
    """For one response. `tools` has the parameters of each tool that may be called, by its name.

    If the response `is_constrained` by a grammar, no call is recovered from text that the grammar has not checked.
    """

    def __init__(
        self,
        format: Format,
        markers: Sequence[str],
        tools: Mapping[str, object],
        in_reasoning: bool,
        is_constrained: bool = False,
    ) -> None:
        self._syntax, self._tools = _Syntax(format if tools else replace(format, calls=()), markers), tools
        self._source = Source(has_ended=False)
        self._cursor = Cursor(self._source, markers, tools, forgiving=True)
        self._draft = self._cursor.draft
        self._reader = TurnReader(self._cursor, self._syntax.format, is_constrained).read(in_reasoning)
        self._may_mend = bool(tools) and not is_constrained
        self._sent = 0
        self._ids: set[str] = set()
        self._ending, self._last = format.ending, ""  # the last text, while it may be the format's ending
        _resume(self._reader)

    def feed(self, text: str) -> list[Delta]:
        if self._ending:
            text = self._last + text
            end = max(len(text.rstrip()), len(text) - len(self._ending))
            text, self._last = text[:end], text[end:]
        self._source.add(text)
        self._reader.send(None)
        new = self._draft.deltas[self._sent : self._draft.certain]
        self._sent += len(new)
        return new if len(new) == 1 and new[0].text else self._joined(new)

    def finish(self) -> list[Delta]:
        if self._source.has_ended:
            return []
        self._source.add(self._last.removesuffix(self._ending))
        self._source.has_ended = True
        _resume(self._reader)
        deltas, certain = self._draft.deltas, self._draft.certain
        rest = self._settled(deltas[:certain], deltas[certain:]) if certain is not None else []
        return self._joined([*deltas[self._sent : certain], *rest])

    def _joined(self, deltas: list[Delta]) -> list[Delta]:
        joined = []
        for kind, row in groupby(deltas, lambda delta: delta.kind):
            parts = list(row)  # no two names are in a row
            text, id = "".join([delta.text for delta in parts]), parts[0].id
            # A template may need an id such as `functions.add:0` back. A mere counter would repeat in the next turn.
            if id and (text not in id or id in self._ids):
                id = None
            if id:
                self._ids.add(id)
            if text:
                joined.append(Delta(kind, text, id))
        return joined

    def whole_calls(self) -> list[Call]:
        return [call for call in self._draft.calls if call]

    def _settled(self, sent: list[Delta], held: list[Delta]) -> list[Delta]:
        """What becomes of the part that was held back."""
        begun, prose = _calls_in(sent), [delta for delta in held if delta.kind in ("reasoning", "content")]
        if calls := self._meant(begun, "".join(delta.text for delta in sent if delta.kind == "content")):
            self._draft.calls[:] = calls
            prose = [delta for delta in prose if delta.kind == "reasoning"]
        calls = self.whole_calls()
        if begun and len(calls) >= len(begun):
            prose.insert(0, Delta("arguments", str(calls[len(begun) - 1].arguments)[len(str(begun[-1].arguments)) :]))
        for call in calls[len(begun) :]:
            prose += [Delta("name", call.name, call.id), Delta("arguments", str(call.arguments))]
        return prose

    def _meant(self, begun: list[Call], content: str) -> Sequence[Call]:
        """The calls that small edits give, if they carry on what was sent and leave no text after them."""
        if not self._cursor.problem or not self._may_mend:
            return ()
        mend = mended(self._cursor.since(0), self._syntax, self._tools, self._read, is_for_a_client=True)
        if not mend or len((mend.parse.content or "").strip()) > len(content.strip()):
            return ()
        calls = mend.parse.tool_calls
        if not all(map(self._has_its_required_keys, calls)):
            return ()  # so the mistake was elsewhere
        carries_on = all(
            call.name == start.name and str(call.arguments).startswith(str(start.arguments))
            for start, call in zip(begun, calls, strict=False)
        )
        return calls if carries_on and len(calls) >= len(begun) else ()

    def _has_its_required_keys(self, call: Call) -> bool:
        given = json.loads(call.arguments or "{}", parse_int=str)  # Python refuses an integer of thousands of digits
        return Schema.of(self._tools[call.name]).required() <= set(given)

    def _read(self, text: str) -> Reading:
        cursor = Cursor(Source(text), self._syntax.markers, self._tools, forgiving=True)
        completed(TurnReader(cursor, self._syntax.format).read(in_reasoning=False))
        return cursor.reading()


class Message(NamedTuple):
    reasoning: str
    content: str
    calls: list[Call]


def parse(
    text: str,
    format: Format,
    markers: Sequence[str],
    tools: Mapping[str, object],
    in_reasoning: bool,
    is_constrained: bool = False,
) -> Message:
    """A whole output. A stream cannot take back the start of a call that breaks, and here that is left out."""
    parser = Parser(format, markers, tools, in_reasoning, is_constrained)
    deltas = [*parser.feed(text), *parser.finish()]
    reasoning, content = ("".join(it.text for it in deltas if it.kind == kind) for kind in ("reasoning", "content"))
    return Message(reasoning, content, _calls_in(deltas)[: len(parser.whole_calls())])


class ReasoningSplitter:
    """For an engine that takes the reasoning off first. Each step gives reasoning, and the raw text around it."""

    def __init__(
        self, format: Format, markers: Sequence[str], in_reasoning: bool, is_constrained: bool = False
    ) -> None:
        self._source = Source(has_ended=False)
        self._cursor = cursor = Cursor(self._source, markers, forgiving=True)
        self._deltas, self._passed = cursor.draft.deltas, cursor.passed
        self._sent = self._passed_on = 0
        turn = TurnReader(cursor, format, is_constrained)
        self._reader = turn.read(in_reasoning) if has_headers(format) else turn.read_reasoning(in_reasoning)
        self._is_reading = _resume(self._reader)

    def feed(self, text: str) -> tuple[str, str]:
        if not self._is_reading:
            return "", text
        self._source.add(text)
        self._is_reading = _resume(self._reader)
        reasoning = "".join([delta.text for delta in self._deltas[self._sent :] if delta.kind == "reasoning"])
        rest = "".join(self._passed[self._passed_on :])
        self._sent, self._passed_on = len(self._deltas), len(self._passed)
        return reasoning, rest if self._is_reading else rest + self._cursor.unread()

    def finish(self) -> tuple[str, str]:
        self._source.has_ended = True
        return self.feed("")
