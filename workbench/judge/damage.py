"""Comparing a whole parse with the raw output: its calls, their arguments, and how broken output ended."""

import json
import re
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import partial
from itertools import zip_longest
from typing import Any

from workbench.judge.align import JsonPath, JsonText
from workbench.judge.checks import graceful_failure, not_an_object
from workbench.judge.compare import brief, call_names, decode_arguments, same_arguments, same_json
from workbench.judge.text_damage import Damage, Mark, Text, TextInspection
from workbench.judge.truth import Range, Truth
from workbench.trace import Call, Parse

_JSON_TYPES = {dict: "object", list: "array", str: "string", bool: "boolean", int: "number", float: "number"}


class Inspection(TextInspection):
    """`damage` lists the faults of a parse."""

    def __init__(self, truth: Truth, got: Parse) -> None:
        super().__init__(truth)
        self._got = got
        expected = truth.fixture.expected
        wanted = expected or truth.reading.parse
        for role, field in (("reasoning", "reasoning_content"), ("content", "content")):
            pair = (Text(getattr(parse, field) or "", field) for parse in (wanted, got))
            self._compare_text((role, None, ()), field, *pair)
        if expected is None:
            self._judge_broken_output()
        self._compare_calls(expected.tool_calls if expected else ())
        self._drop_consequences()
        self.damage.sort(key=lambda damage: (damage.soft, damage.source[0]))

    def _judge_broken_output(self) -> None:
        """Broken output has no right text. It must only end in an accepted way, with no marker in the reasoning."""
        truth, got = self._truth, self._got
        self.damage = [d for d in self.damage if d.kind == "leaked-marker" and d.field == "reasoning_content"]
        thought = got.reasoning_content or ""
        if not self.damage and self._markers.search(thought):
            self._added(
                ("reasoning", None, ()), "reasoning_content", Text(thought, "reasoning_content"), 0, len(thought), 0
            )
            self.damage = [damage for damage in self.damage if damage.kind == "leaked-marker"]
        if graceful_failure(truth.fixture, got) == ("pass", None) or got.tool_calls:
            return
        if got.exception:
            self._error()
        elif truth.fixture.expected_error and "content_passthrough" in truth.fixture.expected_error.accept:
            self._compare_text(
                ("raw", None, ()), "content", Text(truth.raw, "content"), Text(got.content or "", "content")
            )
        else:
            message = "The output is broken, and the parser went on without the error that it should raise."
            self.damage.append(Damage("dropped-text", "content", truth.raw, (0, len(truth.raw)), message))

    def _error(self) -> None:
        problem, end = self._truth.reading.problem, len(self._truth.raw)
        at, error = problem[0] if problem else end, self._got.exception or ""
        self.damage.append(Damage("parser-error", "exception", error, (at, at), f"The parser raised {brief(error)}."))

    def _drop_consequences(self) -> None:
        if self._got.exception and self._truth.fixture.expected:
            # What an error cut off is lost for that one reason.
            self.damage = [damage for damage in self.damage if damage.kind in ("leaked-marker", "misrouted-text")]
            self._error()
        moved = [damage.source for damage in self.damage if damage.kind == "misrouted-text"]
        self.damage = [
            damage
            for damage in self.damage
            if damage.kind != "dropped-text" or not any(self._holds(outer, damage.source) for outer in moved)
        ]

    def _holds(self, outer: Range, inner: Range) -> bool:
        raw = self._truth.raw
        return not raw[inner[0] : outer[0]].strip() and not raw[outer[1] : inner[1]].strip()

    def _compare_calls(self, wanted: tuple[Call, ...]) -> None:
        got = self._got.tool_calls
        for at, other in _pair_calls(wanted, got):
            if other is None and at is not None:
                source, name = self._truth.extent(at), wanted[at].name
                message, mark = f"The call to {name} was not returned.", Mark(f"name:{at}", 0, len(name))
                text = self._truth.raw[source[0] : source[1]]
                self.damage.append(Damage("missing-call", f"tool_calls[{at}]", text, source, message, None, mark))
            elif other is not None and at is None:
                self._phantom(other, len(wanted))
            elif other is not None and at is not None:
                names = Text(wanted[at].name, f"name:{at}"), Text(got[other].name, f"name:{other}")
                self._compare_text(("name", at, ()), f"tool_calls[{other}].name", *names)
                self._compare_arguments(at, wanted[at], other, got[other])

    def _phantom(self, place: int, wanted: int) -> None:
        truth, call = self._truth, self._got.tool_calls[place]
        number = max(place, wanted)
        if any(span.call == number for span in truth.reading.spans):
            source = truth.extent(number)
            self._route_loosely(number, place)
            what = "that the model never finished" if truth.reading.unfinished else "that is off format"
        else:
            source, what = truth.search(call.name or " ", 0).range(0, len(call.name)), "that the model did not make"
        message = f"The engine handed out a call to {brief(call.name)} {what}."
        mark = Mark(f"name:{place}", 0, len(call.name))
        self.damage.append(
            Damage("phantom-call", f"tool_calls[{place}]", truth.raw[source[0] : source[1]], source, message, mark)
        )

    def _route_loosely(self, number: int, place: int) -> None:
        """Route what can still be recognized of a call whose arguments cannot be compared."""
        call, at = self._got.tool_calls[place], 0
        for span in self._truth.spans(*self._truth.extent(number)):
            if span.role == "name" and (found := call.name.find(span.text)) >= 0:
                self._whole_routes.append(
                    ((span.start, span.end), Mark(f"name:{place}", found, found + len(span.text)))
                )
            for word in re.finditer(r"\w+", span.text) if span.role in ("key", "value") else ():
                if (found := (call.arguments or "").find(word[0], at, at + 200 + len(word[0]))) >= 0:
                    at, raw = found + len(word[0]), (span.start + word.start(), min(span.start + word.end(), span.end))
                    self._whole_routes.append((raw, Mark(f"arguments:{place}", found, at)))

    def _compare_arguments(self, at: int, wanted: Call, other: int, got: Call) -> None:
        if problem := not_an_object(got):
            self._route_loosely(at, other)
            text, channel, field = got.arguments or "", f"arguments:{other}", f"tool_calls[{other}].arguments"
            fault = _json_fault(text)
            before = [raw[1] for raw, mark in self._whole_routes if mark.channel == channel and mark.end <= fault]
            start = before[-1] if before else self._truth.extent(at)[0]
            source = start, self._truth.extent(at)[1] if fault == len(text) else min(start + 1, len(self._truth.raw))
            message = f"{field} is {problem}: {brief(got.arguments)}."
            self.damage.append(Damage("invalid-json", field, text, source, message, Mark(channel, fault, len(text))))
            return
        sides = _Arguments(at, JsonText(wanted.arguments or "")), _Arguments(other, JsonText(got.arguments or ""))
        self._compare_value((), json.loads(wanted.arguments or ""), decode_arguments(got.arguments), *sides)

    def _compare_value(self, path: JsonPath, wanted: Any, got: Any, left: "_Arguments", right: "_Arguments") -> None:
        truth, field = self._truth, right.field(path)
        if isinstance(wanted, str) and isinstance(got, str):
            self._compare_text(("value", left.call, path), field, left.text(path, wanted), right.text(path, got))
        elif isinstance(wanted, dict | list) and type(wanted) is type(got):
            wanted, got = (value if isinstance(value, dict) else dict(enumerate(value)) for value in (wanted, got))
            closing = Mark(right.channel, (end := right.json.values[path][1] - 1), end)
            for key in wanted | got:
                inner = (*path, key)
                if key not in got:
                    source = truth.extent(left.call, inner)
                    text, message = truth.raw[source[0] : source[1]], f"{right.field(inner)} is missing."
                    self.damage.append(
                        Damage("dropped-text", right.field(inner), text, source, message, closing, left.member(inner))
                    )
                elif key not in wanted:
                    self._extra_member(left.call, inner, right)
                else:
                    if isinstance(key, str):
                        self._route(truth.source(("key", left.call, inner), key), 0, len(key), right.key(inner, key), 0)
                    self._compare_value(inner, wanted[key], got[key], left, right)
        else:
            source, mark = truth.literal(left.call, path), Mark(right.channel, *right.json.values[path])
            self._whole_routes.append((source, mark))
            if not same_json(wanted, got):
                message = f"{field} should be {_typed(wanted)} but is {_typed(got)}."
                text, other = truth.raw[source[0] : source[1]], Mark(left.channel, *left.json.values[path])
                self.damage.append(Damage("changed-type", field, text, source, message, mark, other))

    def _extra_member(self, call: int, path: JsonPath, right: "_Arguments") -> None:
        mark, field = right.member(path), right.field(path)
        text, near = right.json.text[mark.start : mark.end], self._truth.extent(call, path)[0]
        source = (
            self._truth.search(path[-1], near).range(0, len(path[-1]))
            if isinstance(path[-1], str) and path[-1]
            else (near, near)
        )
        self.damage.append(Damage("added-text", field, text, source, f"The model never wrote {field}.", mark))


@dataclass(frozen=True)
class _Arguments:
    call: int
    json: JsonText

    @property
    def channel(self) -> str:
        return f"arguments:{self.call}"

    def field(self, path: JsonPath) -> str:
        parts = (f"[{part}]" if isinstance(part, int) else f".{part}" for part in path)
        return f"tool_calls[{self.call}].arguments{''.join(parts)}"

    def text(self, path: JsonPath, value: str) -> Text:
        return Text(value, self.channel, partial(self.json.character, self.json.values[path]))

    def key(self, path: JsonPath, key: str) -> Text:
        return Text(key, self.channel, partial(self.json.character, self.json.keys[path]))

    def member(self, path: JsonPath) -> Mark:
        value = self.json.values[path]
        return Mark(self.channel, self.json.keys.get(path, value)[0], value[1])


def _pair_calls(wanted: tuple[Call, ...], got: tuple[Call, ...]) -> list[tuple[int | None, int | None]]:
    """Which call answers which: first those that are equal, and between them those that remain, in order."""

    def identity(call: Call) -> int:
        return next(
            (at for at, other in enumerate(wanted) if other.name == call.name and same_arguments(other, call)), -1
        )

    if call_names(Parse(tool_calls=wanted)) == call_names(Parse(tool_calls=got)):
        return [(at, at) for at in range(len(wanted))]
    pairs: list[tuple[int | None, int | None]] = []
    matcher = SequenceMatcher(None, list(map(identity, wanted)), list(map(identity, got)), autojunk=False)
    for _, start, end, other_start, other_end in matcher.get_opcodes():
        pairs += zip_longest(range(start, end), range(other_start, other_end))
    return pairs


def _json_fault(text: str) -> int:
    """The first character with which `text` can no longer become a JSON object."""
    try:
        json.loads(text)
    except json.JSONDecodeError as error:
        return len(text) if error.msg.startswith("Unterminated") else error.pos
    except (ValueError, RecursionError):
        pass
    return 0


def _typed(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return "null" if value is None else f"the {_JSON_TYPES[type(value)]} {text if len(text) <= 60 else text[:57] + '…'}"
