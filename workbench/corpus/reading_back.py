"""The proof of a learned format: what the template writes of each scenario must read back as that scenario."""

import json
from collections.abc import Callable
from typing import Any

from workbench.corpus.record import message_of
from workbench.corpus.render import Inexpressible, render, why_inexpressible
from workbench.corpus.scenarios import Scenario, our_scenarios
from workbench.formats.models import Model
from workbench.formats.read import read
from workbench.parser.patterns import ARGUMENTS, VALUE, opener
from workbench.trace import Json


def not_understood(model: Model) -> dict[str, str]:
    """For each scenario that the template can write and the reader misreads, what goes wrong."""
    found = {}
    for scenario in our_scenarios():
        if not scenario.cut and (reason := _misreading(scenario, model)):
            found[scenario.name] = reason
    return found


def _misreading(scenario: Scenario, model: Model) -> str | None:
    try:
        message = scenario.message_for(model)
        rendered = render(message, scenario.tools, model)
    except Inexpressible:
        return None
    reason = why_inexpressible(message, scenario.tools, model)
    if reason and not _is_the_templates_limit(message, scenario.tools, model):
        return f"{reason}, in {rendered.raw[:300]!r}"
    return None


def _is_the_templates_limit(message: Json, tools: list[Json], model: Model) -> bool:
    """Whether no reader could get the message back from what the template writes."""
    rendered = render(message, tools, model)
    raw = rendered.raw
    if model.early_stop(raw) or _loses_a_part(message, tools, model, raw):
        return True
    # The template may write another message just so: the one that was read, or one with strings for other values.
    reading = read(raw, model, tools, rendered.generation_prompt)
    if reading.ambiguous:
        lookalike = _with_leaves(message, lambda leaf: leaf if isinstance(leaf, str) else json.dumps(leaf))
    else:
        lookalike = message if reading.problem else message_of(reading.parse)
    if lookalike != message and _writes(lookalike, tools, model) == raw:
        return True
    # A string that is written unescaped may hold what ends it, or what its notation would have escaped.
    signs = _signs(model)

    def is_awkward(leaf: Any) -> bool:
        return isinstance(leaf, str) and leaf in raw and any(sign in leaf for sign in signs)

    plain = _with_leaves(message, lambda leaf: "plain" if is_awkward(leaf) else leaf)
    for field in ("content", "reasoning_content"):
        if is_awkward(message[field]):
            plain[field] = "Plain."
    if message["content"] and any(calls.bare for calls in model.format.calls) and not model.format.text_close:
        plain["content"] = None  # nothing shows where it ends
    return why_inexpressible(plain, tools, model) is None


def _signs(model: Model) -> list[str]:
    """The texts that mean something to the reader inside a string."""
    format, signs = model.format, list(model.markers)
    for form in format.arguments:
        close = form.pattern.partition(VALUE)[2]
        if form.holds != "literal" and opener(close):
            signs.append(opener(close))
        elif form.holds != "literal":
            signs += [
                close + format.argument_separator,
                *(opener(calls.call[0].partition(ARGUMENTS)[2]) for calls in format.calls),
            ]
    is_quoted = not format.arguments or format.arguments[0].holds == "literal"
    if is_quoted or format.notation.escapes == "none":
        signs += [*format.notation.quotes, "\\", "\n", "\t"]
    return [sign for sign in signs if sign]


def _loses_a_part(message: Json, tools: list[Json], model: Model, raw: str) -> bool:
    others = [message | {field: "Other."} for field in ("content", "reasoning_content") if message[field]]
    for place, call in enumerate(message["tool_calls"]):
        calls = list(message["tool_calls"])
        calls[place] = call | {"name": "other"}
        others.append(message | {"tool_calls": calls})
    return any(_writes(other, tools, model) == raw for other in others)


def _writes(message: Json, tools: list[Json], model: Model) -> str | None:
    try:
        return render(message, tools, model).raw
    except Inexpressible:
        return None


def _with_leaves(message: Json, change: Callable[[Any], Any]) -> Json:
    def changed(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: changed(member) for key, member in value.items()}
        return [changed(item) for item in value] if isinstance(value, list) else change(value)

    calls = [call | {"arguments": changed(call["arguments"])} for call in message["tool_calls"]]
    return message | {"tool_calls": calls}
