"""Finds calls in text. An opener is only a guess: text holds a call where a format's reader really reads one."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import Literal, NamedTuple

from workbench.formats.models import Model, models
from workbench.parser.calls import closer, openers, read_calls
from workbench.parser.cursor import Cursor, Cut, OffFormat, Source, completed
from workbench.parser.description import Argument, Calls, Envelope, Format, Notation
from workbench.parser.harmony import read_message
from workbench.parser.patterns import ENVELOPE, NAME, markers_in, past_blank
from workbench.parser.schema import Schema

# marked: a marker announces it. stripped: a server has removed its special tokens. bare: it could be an answer too.
Form = Literal["marked", "stripped", "bare"]
Schemas = Mapping[str, object]  # of the tools on offer, by name

_MOST_TRIALS = 50  # of one syntax, from each end of the text
_READINGS = 3  # how often one syntax may read the whole text, as nested values each start like a call
_CODE = re.compile(r"(`{3,4}+|~~~)(?s:.*?)\1|`[^`\n]*+`|^> .*|(?<=\n\n)(?: {4}.*\n?)++", re.MULTILINE)
_TAGS = r"```\w*+|<[^<>\n]{1,60}>|&lt;[^&\n]{1,60}&gt;|(?<=\|>)\w++(?=<\|)|\[/?[A-Z_]++\]"
# What stands before a call's name in Gemini's and GPT's own notations, and in histories that a client made into text.
_LABELS = r"tool_code|print\(|default_api\.|(?:to=)?functions\.|(?i:calling tool|tool call|function call):"
_ONLY_MARKUP = re.compile(rf"(?:{_TAGS}|{_LABELS}|[\s\[\]{{}},;)])*+")
_HARMONY_STARTS = re.compile(r"<\|start\|>|<\|channel\|>| to=functions\.")
_DISTINCT = re.compile(r"[|｜]|tool_call|TOOL_CALLS|arg_key|arg_value|think")

_ANY_ENVELOPE = Format(
    envelope=Envelope(
        name=("name", "tool_name", "tool", "function", "action"),
        arguments=("arguments", "parameters", "args", "input", "tool_input", "action_input"),
    ),
    notation=Notation(quotes=('"', "'"), words={"True": "true", "False": "false", "None": "null"}),
)
# What servers leave of a call, and what models write in place of one. No template writes these.
_UNOFFICIAL: list[tuple[Form, str, Format]] = [
    ("stripped", "commentary to=functions.$NAME json$ARGUMENTS", Format()),
    ("stripped", "functions.$NAME:$NUMBER$ARGUMENTS", Format()),
    ("stripped", "call:$NAME$ARGUMENTS", Format(notation=Notation(bare_keys=True))),
    ("bare", ENVELOPE, _ANY_ENVELOPE),
    ("bare", ENVELOPE, Format(quoted_arguments=True)),
    ("bare", "$NAME$ARGUMENTS", Format()),
    ("bare", "$NAME($ARGUMENTS)", Format()),
    ("bare", "$NAME[ARGS]$ARGUMENTS", Format()),
    ("bare", "<$NAME>$ARGUMENTS</$NAME>", Format()),
    ("bare", "<$NAME>$ARGUMENTS</$NAME>", Format(arguments=(Argument("<$KEY>$VALUE</$KEY>"),))),
    ("bare", '<tool name="$NAME">$ARGUMENTS</tool>', Format()),
    ("bare", "function $NAME\n```json\n$ARGUMENTS\n```", Format()),
    ("bare", "Action: $NAME\nAction Input: $ARGUMENTS", Format()),
    ("bare", "<function=$NAME>$ARGUMENTS</function>", Format()),
    (
        "bare",
        "<function=$NAME>\n$ARGUMENTS\n</function>",
        Format(arguments=(Argument("<parameter=$KEY>$VALUE</parameter>"),)),
    ),
]


@dataclass(frozen=True)
class FoundCall:
    """A call, or several in a row."""

    start: int
    end: int
    name: str
    keys: frozenset[str]  # of its arguments, as far as they were read
    form: Form
    models: tuple[Model, ...]  # whose format it is in
    problem: str | None = None  # why the reader did not get to its end
    is_cut: bool = False
    is_made: bool = False  # and not just shown, as far as its place in the text tells


class _Syntax(NamedTuple):
    form: Form
    calls: Calls
    format: Format
    models: tuple[Model, ...] = ()


def find_call(text: str, schemas: Schemas | None, model: Model | None) -> FoundCall | None:
    """The first call that the text makes, or else the first that it may make. `schemas` is None if unknown."""
    calls = find_calls(text, schemas, model)
    prose = without_code(text) if calls else text
    judged = [found for call in calls if (found := _by_its_place(call, text, prose, schemas, model))]
    return min(judged, key=lambda call: not call.is_made, default=None)


def find_calls(text: str, schemas: Schemas | None, model: Model | None) -> list[FoundCall]:
    """Every call in the text, made or only shown, in the model's format or in any other."""
    attempts = [call for call in _attempts(text, schemas, model) if _is_credible(call, text, schemas)]
    attempts.sort(key=lambda call: (call.start, bool(call.problem), call.form == "bare", -call.end))
    found: list[FoundCall] = []
    for call in attempts:
        last = found[-1] if found else None
        if last and (call.start, call.end, call.problem) == (last.start, last.end, last.problem):
            found[-1] = replace(last, models=last.models + call.models)
        elif last and last.problem and call.start < last.end and call.form == "marked" and not call.problem:
            found[-1] = call  # another reader only stumbled over its start
        elif not last or call.start >= last.end:
            found.append(call)
    return list(_joined(found, text))


def call_writers(text: str) -> list[Model]:
    """The known models whose reader gets at least as far as a call's name."""
    writers = {model for call in _attempts(text, None, None) for model in call.models}
    return [model for model in models() if model in writers]


def marker_owners(text: str) -> list[Model]:
    """The known models that have the most of the text's markers."""
    owned = {model: sum(len(marker) for marker in model.markers if marker in text) for model in models()}
    most = max(owned.values())
    return [model for model, size in owned.items() if size and size == most]


def is_distinct(marker: str) -> bool:
    """Whether it is a chat format's and no other language's, unlike `<parameter name=`, `</s>` or `[ARGS]`."""
    return bool(_DISTINCT.search(marker))


def without_code(text: str) -> str:
    """With spaces in place of what Markdown marks as code or as a quotation."""
    return _CODE.sub(lambda code: " " * len(code[0]), text)


def _syntaxes_of(model: Model) -> Iterator[_Syntax]:
    if model.format.harmony:
        yield _Syntax("marked", Calls((NAME,)), model.format, (model,))
    for calls in model.format.calls:
        yield _Syntax(
            "bare" if calls.bare and not markers_in(calls.call[0]) else "marked", calls, model.format, (model,)
        )
        if calls.open.strip():  # a model may leave the section out
            yield _Syntax("bare", Calls(calls.call), model.format)


@cache
def _known_syntaxes() -> list[_Syntax]:
    alike: dict[str, _Syntax] = {}
    for model in models():
        for syntax in _syntaxes_of(model):
            key = repr((syntax.calls, syntax.format))
            alike[key] = syntax._replace(models=alike[key].models + syntax.models) if key in alike else syntax
    return [*alike.values(), *(_Syntax(form, Calls((pattern,)), format) for form, pattern, format in _UNOFFICIAL)]


@lru_cache(maxsize=1024)
def _starts(calls: Calls, offered: tuple[str, ...]) -> re.Pattern[str]:
    """A call that starts with its name must start a line, unless that is the name of an offered tool."""
    names = "|".join([r"^[\w.-]++", *(rf"(?<![\w-]){re.escape(name)}" for name in offered)])
    unmarked = rf"(?=(?:{names})\s?[({{\[])" if calls.call[0].startswith(NAME) else r"""\{(?=\s*+["'])"""
    return re.compile("|".join(re.escape(opener) or unmarked for opener in openers(calls)), re.MULTILINE)


def _attempts(text: str, schemas: Schemas | None, model: Model | None) -> Iterator[FoundCall]:
    offered = tuple(name for name in schemas or () if name in text)
    has_brackets = any(bracket in text for bracket in "<[{(")  # as a call in any known format has
    for syntax in (*(_syntaxes_of(model) if model else ()), *(_known_syntaxes() if has_brackets else ())):
        if syntax.form == "bare" and schemas is not None and not offered:
            continue
        if syntax.calls.call == (ENVELOPE,) and not any(key in text for key in syntax.format.envelope.arguments):
            continue
        pattern = _HARMONY_STARTS if syntax.format.harmony else _starts(syntax.calls, offered)
        starts, budget = [found.start() for found in pattern.finditer(text)], _READINGS * len(text)
        for start in dict.fromkeys([*starts[:1], *starts[::-1][:_MOST_TRIALS], *starts[:_MOST_TRIALS]]):
            cursor = Cursor(Source(text, start), syntax.models[0].markers if syntax.models else (), schemas)
            if call := _read_at(cursor, syntax, text, start):
                yield call
            if (budget := budget - cursor.at) < 0:
                break


def _read_at(cursor: Cursor, syntax: _Syntax, text: str, start: int) -> FoundCall | None:
    problem, is_cut = None, False
    try:
        completed(read_message(cursor) if syntax.format.harmony else read_calls(cursor, syntax.calls, syntax.format))
    except Cut:
        if any(mark.call == cursor.draft.call is not None for mark in cursor.marks):  # and not just in a section
            problem, is_cut = "it is cut short", True
    except OffFormat as error:
        problem = error.args[0]
    spans = cursor.spans() if any(mark.role == "name" for mark in cursor.marks) else []
    name = "".join(span.text for span in spans if span.role == "name" and span.call == 0)
    if not name:
        return None
    keys = frozenset(str(span.path[0]) for span in spans if span.role == "key" and span.path)
    end = len(text) if is_cut else start + cursor.at
    if problem and not is_cut:
        end = _end_of_broken(text, end, closer(syntax.calls) or "\n")
    return FoundCall(past_blank(text, start), end, name, keys, syntax.form, syntax.models, problem, is_cut)


def _end_of_broken(text: str, at: int, closing: str) -> int:
    end = text.find(closing, at)
    return end + len(closing.strip()) if end >= 0 else len(text)


def _is_credible(call: FoundCall, text: str, schemas: Schemas | None) -> bool:
    """A reader takes `<tool_call> and </tool_call>` for a call of `and`, and any JSON with a name for a bare one."""
    has_arguments = bool(call.keys) or (not call.problem and text.find("{", call.start, call.end) >= 0)
    is_offered = schemas is not None and call.name in schemas
    if call.form != "bare":
        return has_arguments or (is_offered and call.form == "marked")
    if call.problem and not (call.keys and text[call.start] in "{<"):
        return False
    if schemas is None:  # so only its shape can tell it from other JSON, or from a tool's definition
        is_keyed_by_name = text.startswith(f'{{"{call.name}"', call.start)
        is_a_definition = "properties" in call.keys or bool(call.problem and "type" in call.keys)
        return has_arguments and text[call.start] in "{[<" and not is_keyed_by_name and not is_a_definition
    if not is_offered:
        return False
    if re.match(r"""\{\s*["']name["'].*?["']arguments["']""", text[call.start : call.start + 200], re.DOTALL):
        return True  # whatever its keys, as no tool's definition has that shape
    schema = Schema.of(schemas[call.name])
    lists_keys = any(branch.get("properties") for branch in schema.branches())
    return not (lists_keys and call.keys) or any(schema.member(key).parts for key in call.keys)


def _joined(calls: Iterable[FoundCall], text: str) -> Iterator[FoundCall]:
    row: FoundCall | None = None
    for call in calls:
        if row and row.form == call.form and _ONLY_MARKUP.fullmatch(text, row.end, call.start):
            row = replace(row, end=call.end, problem=row.problem or call.problem, is_cut=call.is_cut)
            continue
        if row:
            yield row
        row = call
    if row:
        yield row


def _by_its_place(
    call: FoundCall, text: str, prose: str, schemas: Schemas | None, model: Model | None
) -> FoundCall | None:
    """A model ends its turn with a call. An answer that shows one marks it as code, or goes on about it."""
    lead, rest = text[: call.start].rpartition("\n")[2], text[call.end :].partition("\n")[0]
    is_first, is_last = _is_markup(text[: call.start]), _is_markup(text[call.end :])
    has_own_lines = _is_markup(lead) and _is_markup(rest)
    is_offered, is_own = call.name in (schemas or ()), model in call.models
    is_alone = is_first and is_last
    if call.form == "bare":
        is_meant = is_offered or (is_alone and (is_own or '"arguments"' in text))
    elif is_offered or is_own or schemas is None:
        is_meant = is_offered or is_own or call.form == "stripped" or is_distinct(text[call.start : call.end])
    elif call.form == "marked" and is_distinct(text[call.start : call.end]):
        is_meant = is_alone
    else:
        return None  # XML has such tags too
    starts_with_its_name = text.startswith(call.name, call.start)
    if starts_with_its_name and lead[:1].isspace() and not is_first:
        return None  # an indented line of a program
    if prose[call.start] != text[call.start]:
        # Small models put a bare call into a code block. One with markers may as well be an example.
        may_be_made = (call.form == "bare" or is_alone) and is_last and has_own_lines
        return replace(call, is_made=is_meant and is_alone and call.form == "bare") if may_be_made else None
    if starts_with_its_name and not _is_markup(lead):
        return call if is_last else None  # prose may name a tool too
    is_sound = call.form == "marked" and is_offered and not call.problem
    if lead.endswith(" ") and lead[-2:-1].isalnum() and not (is_offered and is_last and text[call.start] in "<{["):
        return None  # it is part of a sentence
    if not is_offered and not is_own and text[: call.start].rstrip().endswith(":"):
        return call  # it is announced as an example would be
    # The model's own parser would have taken it from here.
    is_missed = is_sound and is_own and (is_first or not has_own_lines)
    if is_last or is_missed or (is_first and (has_own_lines or (is_sound and not rest.startswith(" ")))):
        return replace(call, is_made=is_meant)
    return call if has_own_lines else None


def _is_markup(text: str) -> bool:
    return bool(_ONLY_MARKUP.fullmatch(text))
