"""A format as a structural tag of xgrammar, which holds a model to `tool_choice` and to strict tools as it writes."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from .argument_grammar import ArgumentGrammar, Unenforceable, escaped
from .description import Calls, Format
from .patterns import ARGUMENTS, ENVELOPE, NAME, SLOT, opener
from .tags import BLANK, Part, Tag, either, joined, markup, optional, regex, repeat, sequence, text_without

__all__ = ["Tool", "Unenforceable", "call_grammar"]

# The headers that Harmony's models write. An engine that waits for the reasoning to end starts at `<|start|>`.
HARMONY_HEADERS = (" to=functions.$NAME<|channel|>commentary", "<|channel|>commentary to=functions.$NAME")
HARMONY_TYPES = (" <|constrain|>json", " <|constrain|> json", "<|constrain|>json", " json", "")
HARMONY = Format(
    calls=(
        Calls(
            tuple(f"{header}{type}<|message|>$ARGUMENTS" for header in HARMONY_HEADERS for type in HARMONY_TYPES),
            separator="<|call|><|start|>assistant",
            close="<|call|>",
            bare=True,
        ),
    ),
    reasoning_open="<|channel|>analysis<|message|>",
    reasoning_close=("<|end|>",),
    text_open=("<|channel|>final<|message|>", "<|channel|>commentary<|message|>"),
    text_close=("<|end|>", "<|start|>assistant"),
    harmony=True,
)


class Tool(NamedTuple):
    name: str
    parameters: object
    strict: bool


def call_grammar(
    format: Format,
    markers: Sequence[str],
    tools: Sequence[Tool],
    *,
    required: bool,
    parallel: bool,
    in_reasoning: bool = False,
    stops: Sequence[str] = (),
) -> Tag:
    """The grammar of a whole turn. With `required` it has calls and no text.

    Pass the model's stop tokens as `stops`, or a model whose calls are closed by one cannot end its turn.
    """
    if format.harmony:
        format, stops = HARMONY, ("<|call|>", "<|return|>")
    if not tools or not format.calls:
        raise Unenforceable("No call can be made: the request offers no tool, or the model has no format for calls.")
    gap = "" if format.harmony else BLANK
    runs = {calls: _run(format, markers, calls, tools, parallel, stops, gap, required) for calls in format.calls}

    ends = [close.strip() for close in format.reasoning_close]
    thought = sequence(text_without(*ends), either(*ends)) if ends else ""
    reasoning = sequence(gap, format.reasoning_open.strip(), thought) if format.reasoning_open else ""
    start = thought if in_reasoning else optional(reasoning)
    if required:
        # Some templates write the markup of a text even where it is empty.
        opens, closes = ([markup(text, gap) for text in texts] for texts in (format.text_open, format.text_close))
        no_text = repeat(sequence(optional(*opens), either(*closes)), 0, len(closes)) if closes else ""
        turn = sequence(start, no_text, either(*runs.values()), no_text, gap)
    else:
        turn = sequence(start, _text_and_calls(format, runs, reasoning, parallel, stops, gap))
    return {"type": "structural_tag", "format": turn}


def _text_and_calls(
    format: Format, runs: dict[Calls, Tag], reasoning: Part, parallel: bool, stops: Sequence[str], gap: Part
) -> Tag:
    """Text is whatever the reader would not take for the start of a call."""
    marked, bare = ([calls for calls in runs if calls.bare is is_bare] for is_bare in (False, True))
    triggers = [opener(calls.open.strip() or pattern) for calls in marked for pattern in calls.call]
    headers = [markup(text, gap) for text in format.text_open if text.strip()]
    closes = [close.strip() for close in format.text_close] if headers or bare else []
    text = text_without(*triggers, *closes)
    if headers:
        text = sequence(either(*headers), text)
    elif bare:
        text = sequence(BLANK, regex(_unlike(_bare_starts(format, bare))), text)
    closed = [sequence(either(text, gap), either(*closes))] if closes else []
    parts = repeat(either(*closed, reasoning)) if headers else repeat(closed[0]) if closed else ""
    run = either(*(runs[calls] for calls in bare), *(sequence(optional(text), runs[calls]) for calls in marked))
    if any((calls.close or calls.call[0]).rstrip().endswith(tuple(stops)) for calls in runs):
        return sequence(parts, either(run, text, gap))  # the calls end the turn
    return sequence(parts, repeat(sequence(run, parts), 0, -1 if parallel else 1), either(text, gap))


def _bare_starts(format: Format, bare: list[Calls]) -> set[str]:
    """How calls that have no marker start, and reasoning, after which they may. Whitespace is left out."""
    keys = (*format.envelope.name, *format.envelope.arguments, *format.envelope.ignored)
    objects = [f"{{{quote}{key}{quote}" for key in keys for quote in format.notation.quotes]
    patterns = [calls.open + pattern for calls in bare for pattern in calls.call]
    starts = [SLOT.split(pattern.replace(ENVELOPE, start + ENVELOPE))[0] for pattern in patterns for start in objects]
    if not all(map(str.strip, starts)):
        raise Unenforceable(
            "Nothing marks the start of this model's calls, so they can be constrained only where one is required. "
            "Set `tool_choice` to `required`, or leave out `strict` and `parallel_tool_calls`."
        )
    return {"".join(start.split()) for start in (*starts, format.reasoning_open) if start}


def _unlike(starts: set[str]) -> str:
    """A regular expression for text up to the character at which it differs from all of `starts`."""
    firsts = sorted({start[0] for start in starts})
    options = [f"[^\\s{re.escape(''.join(firsts))}]"]
    for first in firsts:
        rests = {start[1:] for start in starts if start[0] == first}
        if all(rests):
            options.append(f"{re.escape(first)}\\s*{_unlike(rests)}")
    return f"({'|'.join(options)})"


def _run(
    format: Format,
    markers: Sequence[str],
    calls: Calls,
    tools: Sequence[Tool],
    parallel: bool,
    stops: Sequence[str],
    gap: Part,
    is_last: bool,
) -> Tag:
    """From the opener of some calls to their closer. Some templates leave that out where it `is_last` in the turn."""
    # Tools that are not strict share one rule, unless each name has to be written twice alike.
    names_twice = any(pattern.count(NAME) + pattern.count(ENVELOPE) > 1 for pattern in calls.call)
    groups = [[tool] for tool in tools if tool.strict or names_twice]
    groups += filter(None, [[tool for tool in tools if not (tool.strict or names_twice)]])
    call = either(*(_call(format, markers, calls, group, stops, gap) for group in groups))
    body = joined(call, markup(calls.separator, gap), 1, -1 if parallel else 1)
    close, stop = _without_stop(calls.close, stops)
    ending = sequence(markup(close, gap), stop)
    return sequence(markup(calls.open, gap), body, optional(ending) if is_last and close in markers else ending)


def _without_stop(pattern: str, stops: Sequence[str]) -> tuple[str, Part]:
    """xgrammar lets a stop token come only where the grammar may end, so a closer that is one must be optional."""
    stop = next((stop for stop in stops if pattern.rstrip().endswith(stop)), "")
    before = pattern.rstrip().removesuffix(stop)
    return before, optional(before[len(before.rstrip()) :] + stop) if stop else ""


def _call(
    format: Format, markers: Sequence[str], calls: Calls, tools: list[Tool], stops: Sequence[str], gap: Part
) -> Tag:
    tool, keys = tools[0], format.envelope
    schema = tool.parameters if tool.strict and tool.parameters else {}
    ends = [opener(pattern.partition(ARGUMENTS)[2] or calls.close) for pattern in calls.call]
    grammar = ArgumentGrammar(format, markers, ends, schema)
    try:
        arguments = grammar.arguments()
    except Unenforceable as error:
        problem = f"This model's format cannot enforce {error}, which strict tool {json.dumps(tool.name)} has."
        raise Unenforceable(f"{problem} Simplify the schema, or leave out `strict`.") from None
    except (AttributeError, LookupError, TypeError, ValueError):
        raise Unenforceable(f"The `parameters` of tool {json.dumps(tool.name)} are no valid JSON Schema.") from None

    envelope = ArgumentGrammar(replace(format, quoted_arguments=False), markers, ends, {})
    name = envelope.member(keys.name, either(*(envelope.literal(tool.name) for tool in tools)))
    id = regex(r'"[\w.:-]{0,64}"|[0-9]{1,9}')
    given, comma = envelope.member(keys.arguments, arguments), sequence(BLANK, ",")
    others = repeat(sequence(envelope.member(keys.ignored, id), comma), 0, len(keys.ignored))
    last = optional(sequence(comma, envelope.member(keys.ignored, id)))
    members = either(sequence(name, comma, others, given), sequence(given, comma, others, name))
    slots = {
        NAME: either(*(escaped(tool.name, format.key_escapes) for tool in tools)),
        ARGUMENTS: arguments if format.arguments else sequence(gap, arguments),
        ENVELOPE: sequence("{", others, members, last, BLANK, "}"),
    }
    options = []
    # With no arguments to write one by one, the whitespace before them is left out too.
    without = [re.sub(rf"\s+{re.escape(ARGUMENTS)}", "", it) for it in calls.call if format.arguments]
    for pattern in dict.fromkeys([*calls.call, *without]):
        if ARGUMENTS in pattern or ENVELOPE in pattern or not (isinstance(schema, dict) and schema.get("required")):
            pattern, stop = _without_stop(pattern, stops)
            options.append(sequence(markup(pattern, gap, slots), stop))
    return either(*options)
