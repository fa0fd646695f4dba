"""A format as a `response_template`, which is data in `tokenizer_config.json` that transformers and trl read.

Such a template cuts a response into regions by regexes, in the dialect of the `regex` package. Here each call is one
region, as `transformers serve` cannot stream a list of calls. It opens only once the whole call has come, as
transformers would end an unfinished one and hand it out.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from workbench.formats.models import Model
from workbench.parser.description import Argument, Calls, Envelope, Format, Notation
from workbench.parser.patterns import ARGUMENTS, ENVELOPE, ID, KEY, NAME, NUMBER, SLOTS, VALUE, steps
from workbench.trace import Json

_BLANK = r"\s*+"
_PADDING = r"\s{0,8}+"  # bounded, as a search tries it at every place of a long run of whitespace
_WORD = r"""[^\s<>\[\]{}()"]+?"""
_SLOTS = {NAME: f"(?P<name>{_WORD})", KEY: r'(?P<key>[^\n<>"]+?)', ID: _WORD, NUMBER: "[0-9]+"}


@dataclass(frozen=True)
class ResponseTemplate:
    data: Json | None
    limits: list[str]  # why there is none, or else what it cannot do


def response_template(model: Model) -> ResponseTemplate:
    format = model.format
    if obstacle := next(_obstacles(model), None):
        return ResponseTemplate(None, [obstacle])
    stops = [_PADDING + re.escape(stop) for stop in model.stops]
    headers = [_loose(text) for text in format.text_open if text.strip()]
    markup = [*headers, *(_loose(text) for text in format.text_close if text.strip())]
    markup += [_after_a_call(calls, calls.close) for calls in format.calls if calls.close.strip()]
    markup += [r"\A\n+"] if format.padded else []
    # Content has no opener, so it takes all that is left. Whatever closes it is dropped, and then it goes on.
    fields = {"content": _text_field([*markup, *stops]), "tool_calls": _calls_field(format)}
    # A turn may have no header after a tool's result. So all of the prompt is skipped, but for reasoning that it opens.
    anchor = r"\Z"
    if opening := _loose(format.reasoning_open or ""):
        anchor = rf"\A(?>.*?(?={opening}\s*\Z|\Z))"
        closes = [rf"\n?{_loose(text)}\n*" for text in format.reasoning_close]
        place = "" if headers else rf"\A{_BLANK}"
        fields["reasoning_content"] = {"open_pattern": rf"{place}{opening}\n*", **_text_field([*closes, *stops])}
    data = {"defaults": {"role": "assistant"}, "start_anchor_pattern": anchor, "fields": fields}
    return ResponseTemplate(data, list(_limits(format)))


def with_response_template(model: Model, data: Json) -> Model:
    return replace(model, tokenizer_config=model.tokenizer_config | {"response_template": data})


def _obstacles(model: Model) -> Iterator[str]:
    format = model.format
    if not format.calls:
        yield "No pattern describes this model's calls, and the template is made from patterns."
    if format.list_item:
        yield "A response template cannot read lists and objects that are written as nested tags."
    if not all(map(_is_tagged, format.arguments)):
        yield "The arguments are neither one JSON object nor unescaped text between tags."
    if not format.arguments and (format.quoted_arguments or format.notation.escapes not in ("json", "none")):
        yield "A response template cannot undo the escapes in these arguments."
    for calls in format.calls:
        head, kind, tail = _parts(calls.call[0])
        if calls.bare and (calls != Calls((ENVELOPE,), bare=True) or format.reasoning_open or format.text_open):
            yield "No marker announces these calls, so the template would not tell them from text."
        if not kind or NAME in tail or (kind == ARGUMENTS and NAME not in head):
            yield "These calls do not have their name only before their arguments."
        # A known format also lists forms that its template never writes.
        if model.original.basis == "learned" and not all(_parts(other)[1] for other in calls.call):
            yield "A call without arguments has a form of its own, which the template would lose."


def _is_tagged(argument: Argument) -> bool:
    head, _, tail = map(steps, argument.pattern.partition(VALUE))
    has_tags = KEY in head[1:-1] and bool(tail) and not set(tail) & set(SLOTS)
    return has_tags and argument.holds != "literal" and argument.escapes == "none"


def _limits(format: Format) -> Iterator[str]:
    yield "It enforces neither `tool_choice` nor a tool's schema."
    yield "Arguments do not stream. Until a call is whole, each token costs a search of it, so a long one is slow."
    yield "A call that is cut off or not in its usual form comes back as content, and so may the calls after it."
    yield "It does not read a prefilled answer, and `transformers serve` 5.17 drops its reasoning."
    if not format.arguments:
        yield "Arguments that have balanced brackets but are not JSON raise an error."
    else:
        yield "A value cannot hold its closing tag. If that tag is left out, the value takes in the next argument."
        yield "`transformers serve` 5.17 returns every value as a string."
    if any(argument.holds == "either" for argument in format.arguments):
        yield "A value stays a string unless its schema states a type, and transformers follows no `$ref`."
    if format.arguments and format.notation.escapes == "python":
        yield "This model writes lists and objects as Python does, and most of them arrive as strings."
    if not format.arguments and format.notation.words:
        yield f"The words {', '.join(format.notation.words)} are not JSON, so they raise an error."
    if format.notation.bare_keys:
        yield "A key with more than letters, digits and underscores, such as `issue-key`, raises an error."
    if format.key_escapes != "none":
        yield "Escapes in a key are not undone."


def _text_field(closes: list[str]) -> Json:
    return {"close_pattern": _any(closes), "repeats": True, "join": "", "content_args": {"strip": False}}


def _calls_field(format: Format) -> Json:
    _, kind, tail = _parts(format.calls[0].call[0])
    before, after = _envelope(format.envelope) if kind == ENVELOPE else ("", "")
    first, body, reader = _tags(format) if format.arguments else _object(format.notation)
    end = _row(after, _loose(tail))
    starts = []
    for calls in format.calls:
        heads = _any(_loose(parts[0]) for parts in map(_parts, calls.call) if parts[1:] == (kind, tail))
        starts.append(_row(r"\A", heads) if calls.bare else _PADDING + _row(_loose(calls.open), heads))
        starts.append(_row(_after_a_call(calls, calls.separator), heads))
    whole = f"(?={_row(body, end)}(?(name)|(?!)))"
    # transformers prefers a whole match to an earlier partial one, which would run a call that a value only quotes.
    unfinished = f"(?={first}).*+(*SKIP)."
    values = _values(format.notation) if kind == ENVELOPE or not format.arguments else ""
    return {
        "open_pattern": values + _row(_any(starts), before, _any([whole, unfinished])),
        "close_pattern": values + _row(rf"\G(?:{body})?\K", end),  # past the arguments, whatever markers they hold
        "repeats": True,
        "transform": {"type": "function", "function": {"name": "{name}", "arguments": "{content}"}},
        **reader,
    }


def _envelope(envelope: Envelope) -> tuple[str, str]:
    """What stands before the arguments and after them. The keys may come in any order."""
    name, arguments = (f'"{_any(map(re.escape, keys))}"' for keys in (envelope.name, envelope.arguments))
    other = _row('"[^"]*+"', ":", r"(?:(?&string)|(?&nested)|[\w.+-]++)")
    member = "(?>" + _row(name, ":", r'"(?P<name>[^"\\]+)"') + f"|{other})"
    before = _row(r"\{", f"(?:(?!{arguments}){_row(member, ',')}{_BLANK})*{arguments}", ":")
    return before, rf"(?:{_row(',', member)}{_BLANK})*\}}"


def _values(notation: Notation) -> str:
    """Defines `string` and `nested`. The second only balances brackets."""
    quote = _any(map(re.escape, notation.quotes))
    string = f"{quote}(?>.*?{quote})" if notation.escapes == "none" else r'"(?:[^"\\]++|\\.)*+"'
    nested = rf"[\[{{](?:(?&string)|(?&nested)|(?!{quote})[^\[\]{{}}])*+[\]}}]"
    return f"(?(DEFINE)(?P<string>{string})(?P<nested>{nested}))"


def _object(notation: Notation) -> tuple[str, str, Json]:
    """Regexes for the start of the arguments and for all of them, and how transformers is to read them."""
    quotes = [[quote, quote] for quote in notation.quotes if notation.escapes == "none"]
    options = {"string_delims": quotes, "unquoted_keys": notation.bare_keys}
    return r"\{", r"(?=\{)(?&nested)", {"content": "json", "content_args": options}


def _tags(format: Format) -> tuple[str, str, Json]:
    """The same for arguments between tags."""
    heads, ways = [], []
    for argument in sorted(format.arguments, key=lambda it: it.holds != "string"):  # a string's tag is the narrower
        head, _, tail = argument.pattern.partition(VALUE)
        before, after = head.removeprefix(head.rstrip()), tail.removesuffix(tail.lstrip())
        value = f"(?:{re.escape(before)})?(?P<value>.*?)(?:{re.escape(after)})?"
        heads.append(_loose(head))
        ways.append(_loose(head) + value + _loose(tail) + ("(?P<typed>)" if argument.holds == "other" else ""))
    options: Json = {"tag_pattern": _any(ways)}
    if any(argument.holds == "other" for argument in format.arguments):
        options["value_parser_by"] = {"group": "typed", "parsers": {"": {"name": "json"}}}
    body = f"(?>{_row(f'(?:{_loose(format.argument_separator)})?', _any(ways))}{_BLANK})*"
    return _any(heads), body, {"content": "xml-inline", "content_args": options}


def _after_a_call(calls: Calls, pattern: str) -> str:
    """A comma or a bracket is markup only here."""
    last = _parts(calls.call[0])[2].strip()[-1:] or "}"
    opening = r"\A\s*\{" if calls.bare else _loose(calls.open)
    return _row(f"(?<={re.escape(last)})(?<={opening}.*)", _loose(pattern))


def _parts(call: str) -> tuple[str, str, str]:
    return call.partition(ENVELOPE if ENVELOPE in call else ARGUMENTS)


def _loose(pattern: str) -> str:
    return _row(*(_SLOTS.get(step) or re.escape(step) for step in steps(pattern)))


def _row(*regexes: str) -> str:
    """One after the other, with free whitespace between them."""
    return _BLANK.join(filter(None, regexes))


def _any(regexes: Iterable[str]) -> str:
    return "(?:" + "|".join(regexes) + ")"
