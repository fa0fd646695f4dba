"""Comparing a whole parse with the raw output: its calls, their arguments, and how broken output ended."""

import json
import re
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from functools import partial
from itertools import zip_longest
from typing import Any

from workbench.judge.align import JsonPath, JsonText
from workbench.judge.checks import graceful_failure, not_an_object
from workbench.judge.compare import decode_arguments, same_call, same_json
from workbench.judge.decimals import is_rounded
from workbench.judge.findings import Finding, Mark
from workbench.judge.recovery import HARM_OF, RecoveryVerdict, as_clients_read, attempt_start
from workbench.judge.source_map import CONTENT, REASONING, Leaf, Range, SourceMap
from workbench.judge.text_inspection import Text, TextInspection
from workbench.parser.schema import type_of
from workbench.text import brief, shortened
from workbench.trace import Call, Parse
from workbench.wire.chat import json_text

_WORD_GAP = 200  # characters of broken arguments that may lie between two words that are still recognized


class Inspection(TextInspection):
    """`findings` lists the faults of a parse. They have no steps yet, as those belong to a trace."""

    def __init__(self, source_map: SourceMap, got: Parse, outcome: RecoveryVerdict | None = None) -> None:
        """Of malformed output, it takes the `outcome` that the findings must explain."""
        super().__init__(source_map)
        self._got = got = as_clients_read(got) if outcome else got
        expected = source_map.meant if outcome else source_map.fixture.expected
        wanted = expected or source_map.reading.parse
        self._compare_field(REASONING, "reasoning_content", wanted.reasoning_content, got.reasoning_content)
        self._compare_field(CONTENT, "content", wanted.content, got.content)
        if expected is None:
            self._judge_broken_output()
        self._compare_calls(expected.tool_calls if expected else ())
        self._drop_consequences()
        if outcome:
            # Without a parse to go by, the comparison has served only to find the routes.
            self.findings = _bearing_on(outcome, self.findings) if expected else []
            if outcome.recovery in HARM_OF and not self.findings:
                self._explain(outcome)
        self.findings.sort(key=lambda finding: (finding.soft, finding.start))

    def _explain(self, outcome: RecoveryVerdict) -> None:
        source_map, calls = self.source_map, self._got.tool_calls
        unusable = [place for place, call in enumerate(calls) if not call.name or not_an_object(call)]
        if self._got.exception:
            self._error()
        elif outcome.recovery == "wrong-call":
            self._phantom(outcome.call, 0, outcome.why)
        elif unusable and outcome.recovery == "error":
            self._phantom(unusable[0], 0, "that no client can run")
        elif unusable and (problem := not_an_object(calls[unusable[0]])):
            self._invalid_json(unusable[0], unusable[0], problem)
        elif outcome.recovery == "swallowed":
            source = attempt_start(source_map) or 0, len(source_map.raw)
            message = "The model began a call, and the response has neither that call nor its text."
            self._find(source, "missing-call", f"tool_calls[{len(calls)}]", source_map.text(source), message)

    def _compare_field(self, leaf: Leaf, field: str, wanted: str | None, got: str | None) -> None:
        self._compare_text(leaf, field, Text(wanted or "", field), Text(got or "", field))

    def _judge_broken_output(self) -> None:
        """Broken output has no right text. It must only end in an accepted way, with no marker in the reasoning."""
        source_map, got = self.source_map, self._got
        thought = got.reasoning_content or ""
        if not self._leaks_in_the_reasoning() and self._markers.search(thought):
            self._added(REASONING, "reasoning_content", Text(thought, "reasoning_content"), (0, len(thought)), near=0)
        self.findings = self._leaks_in_the_reasoning()
        if graceful_failure(source_map.fixture, got) == ("pass", None) or got.tool_calls:
            return
        if got.exception:
            self._error()
        elif source_map.fixture.expected_error and "content_passthrough" in source_map.fixture.expected_error.accept:
            self._compare_field(Leaf("raw"), "content", source_map.raw, got.content)
        else:
            message = "The output is broken, and the parser went on without the error that it should raise."
            self._find((0, len(source_map.raw)), "dropped-text", "content", source_map.raw, message)

    def _leaks_in_the_reasoning(self) -> list[Finding]:
        return [found for found in self.findings if (found.kind, found.field) == ("leaked-marker", "reasoning_content")]

    def _error(self) -> None:
        problem, error = self.source_map.problem or self.source_map.reading.problem, self._got.exception or ""
        source = (problem[0], problem[0]) if problem else self.source_map.end
        self._find(source, "parser-error", "exception", error, f"The parser raised {brief(error)}.")

    def _drop_consequences(self) -> None:
        if self._got.exception and self.source_map.fixture.expected:
            # What an error cut off is lost for that one reason.
            self.findings = [found for found in self.findings if found.kind in ("leaked-marker", "misrouted-text")]
            self._error()
        self.findings = [found for found in self.findings if not self._went_elsewhere(found)]

    def _went_elsewhere(self, dropped: Finding) -> bool:
        """Whether this is the gap that some misrouted text left, but for the whitespace around it."""
        if dropped.kind != "dropped-text":
            return False
        for moved in self.findings:
            if moved.kind != "misrouted-text":
                continue
            before, after = (
                self.source_map.between(dropped.start, moved.start),
                self.source_map.between(moved.end, dropped.end),
            )
            if not before.strip() and not after.strip():
                return True
        return False

    def _compare_calls(self, wanted: tuple[Call, ...]) -> None:
        got = self._got.tool_calls
        for number, place in _pair_calls(wanted, got):
            if number is not None and place is not None:
                wanted_name = Text(wanted[number].name, f"name:{number}")
                got_name = Text(got[place].name, f"name:{place}")
                self._compare_text(Leaf("name", number), f"tool_calls[{place}].name", wanted_name, got_name)
                self._compare_arguments(number, wanted[number], place, got[place])
            elif number is not None:
                self._missing(number, wanted[number].name)
            elif place is not None:
                self._phantom(place, len(wanted))

    def _missing(self, number: int, name: str) -> None:
        source = self.source_map.extent(number)
        message, mark = f"The call to {name} was not returned.", Mark(f"name:{number}", 0, len(name))
        self._find(source, "missing-call", f"tool_calls[{number}]", self.source_map.text(source), message, wanted=mark)

    def _phantom(self, place: int, wanted: int, why: str = "") -> None:
        source_map, call = self.source_map, self._got.tool_calls[place]
        number = max(place, wanted)
        if any(span.call == number for span in source_map.reading.spans):
            source = source_map.extent(number)
            self._route_loosely(number, place)
            what = "that the model never finished" if source_map.reading.unfinished else "that is off format"
        else:
            source = source_map.search(call.name or " ", 0).range(0, len(call.name))
            what = "that the model did not make"
        message = f"The client got a call to {brief(call.name)} {why or what}."
        mark = Mark(f"name:{place}", 0, len(call.name))
        self._find(source, "phantom-call", f"tool_calls[{place}]", source_map.text(source), message, mark)

    def _route_loosely(self, number: int, place: int) -> None:
        """Route what can still be recognized of a call whose arguments cannot be compared."""
        call, at = self._got.tool_calls[place], 0
        for span in self.source_map.spans(*self.source_map.extent(number)):
            if span.role == "name" and span.text in call.name:
                found = call.name.index(span.text)
                mark = Mark(f"name:{place}", found, found + len(span.text))
                self._whole_routes.append(((span.start, span.end), mark))
            if span.role not in ("key", "value"):
                continue
            for word in re.finditer(r"\w+", span.text):
                found = (call.arguments or "").find(word[0], at, at + _WORD_GAP + len(word[0]))
                if found >= 0:
                    at = found + len(word[0])
                    source = span.start + word.start(), min(span.start + word.end(), span.end)
                    self._whole_routes.append((source, Mark(f"arguments:{place}", found, at)))

    def _compare_arguments(self, number: int, wanted: Call, place: int, got: Call) -> None:
        if problem := not_an_object(got):
            self._invalid_json(number, place, problem)
            return
        left = _Arguments(number, JsonText(wanted.arguments or ""))
        right = _Arguments(place, JsonText(got.arguments or ""))
        self._compare_value((), json.loads(left.json.text), decode_arguments(got.arguments), left, right)

    def _invalid_json(self, number: int, place: int, problem: str) -> None:
        self._route_loosely(number, place)
        arguments = self._got.tool_calls[place].arguments
        text, channel, field = arguments or "", f"arguments:{place}", f"tool_calls[{place}].arguments"
        fault = _json_fault(text)
        start, end = self.source_map.extent(number)
        for source, mark in self._whole_routes:
            if mark.channel == channel and mark.end <= fault:
                start = source[1]  # just after the last word that came through
        if fault < len(text):
            end = min(start + 1, len(self.source_map.raw))
        message = f"{field} is {problem}: {brief(arguments)}."
        self._find((start, end), "invalid-json", field, text, message, Mark(channel, fault, len(text)))

    def _compare_value(self, path: JsonPath, wanted: Any, got: Any, left: "_Arguments", right: "_Arguments") -> None:
        if isinstance(wanted, str) and isinstance(got, str):
            leaf = Leaf("value", left.call, path)
            self._compare_text(leaf, right.field(path), left.text(path, wanted), right.text(path, got))
        elif isinstance(wanted, dict) and isinstance(got, dict):
            self._compare_members(path, wanted, got, left, right)
        elif isinstance(wanted, list) and isinstance(got, list):
            self._compare_members(path, dict(enumerate(wanted)), dict(enumerate(got)), left, right)
        else:
            self._compare_literal(path, wanted, got, left, right)

    def _compare_members(
        self, path: JsonPath, wanted: dict[Any, Any], got: dict[Any, Any], left: "_Arguments", right: "_Arguments"
    ) -> None:
        for key in wanted | got:
            inner = (*path, key)
            if key not in got:
                self._missing_member(inner, left, right)
            elif key not in wanted:
                self._extra_member(left.call, inner, right)
            else:
                if isinstance(key, str):
                    source = self.source_map.source(Leaf("key", left.call, inner), key)
                    self._route(source, (0, len(key)), right.key(inner, key))
                self._compare_value(inner, wanted[key], got[key], left, right)

    def _compare_literal(self, path: JsonPath, wanted: Any, got: Any, left: "_Arguments", right: "_Arguments") -> None:
        source, mark = self.source_map.literal(left.call, path), right.value(path)
        self._whole_routes.append((source, mark))
        field, written = right.field(path), self.source_map.text(source)
        returned = right.json.text[mark.start : mark.end]
        if not same_json(wanted, got):
            message = f"{field} should be {_typed(wanted)} but is {_typed(got)}."
        elif is_rounded(written, returned):
            message = f"{field} should be the number {shortened(written)} but is rounded to {shortened(returned)}."
        else:
            return
        self._find(source, "changed-type", field, written, message, mark, left.value(path))

    def _missing_member(self, path: JsonPath, left: "_Arguments", right: "_Arguments") -> None:
        source, field = self.source_map.extent(left.call, path), right.field(path)
        closing = right.value(path[:-1]).end - 1
        gap = Mark(right.channel, closing, closing)
        self._find(
            source, "dropped-text", field, self.source_map.text(source), f"{field} is missing.", gap, left.member(path)
        )

    def _extra_member(self, call: int, path: JsonPath, right: "_Arguments") -> None:
        mark, field, key = right.member(path), right.field(path), path[-1]
        near = self.source_map.extent(call, path)[0]
        source: Range = near, near
        if key and isinstance(key, str):
            source = self.source_map.search(key, near).range(0, len(key))
        text = right.json.text[mark.start : mark.end]
        self._find(source, "added-text", field, text, f"The model never wrote {field}.", mark)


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

    def value(self, path: JsonPath) -> Mark:
        return Mark(self.channel, *self.json.values[path])

    def member(self, path: JsonPath) -> Mark:
        value = self.json.values[path]
        return Mark(self.channel, self.json.keys.get(path, value)[0], value[1])


def _bearing_on(outcome: RecoveryVerdict, findings: list[Finding]) -> list[Finding]:
    """Markup in the text is how a call is returned, so it is no fault here. Lost prose is worth a mild word."""
    kept = []
    for finding in findings:
        loses_a_call = finding.kind in ("missing-call", "invalid-json")
        explains = {
            "error": finding.kind == "parser-error",
            "swallowed": loses_a_call,
            "wrong-call": finding.field.startswith("tool_calls[") and not loses_a_call,
        }
        if explains.get(outcome.recovery or ""):
            kept.append(finding)
        elif outcome.recovery == "recovered" and (finding.kind, finding.field) == ("dropped-text", "content"):
            kept.append(replace(finding, soft=True))
    return kept


def _pair_calls(wanted: tuple[Call, ...], got: tuple[Call, ...]) -> list[tuple[int | None, int | None]]:
    """Which call answers which: first those that are equal, and between them those that remain, in order."""

    def identity(call: Call) -> int:
        return next((number for number, other in enumerate(wanted) if same_call(other, call)), -1)

    if [call.name for call in wanted] == [call.name for call in got]:
        return [(number, number) for number in range(len(wanted))]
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
    if value is None:
        return "null"
    return f"the {type_of(value).replace('integer', 'number')} {shortened(json_text(value), 60)}"
