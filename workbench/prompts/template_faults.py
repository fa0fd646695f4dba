"""Small conversations of the kinds that clients send and templates stumble over, each put to an engine."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from workbench.errors import Unsupported
from workbench.formats.models import Model, Template, models
from workbench.models.official import official_prompt, own_template
from workbench.prompts.check import PromptFinding
from workbench.prompts.experiments import Render
from workbench.schema import schema_of
from workbench.text import alike_at_first
from workbench.trace import Call, Json
from workbench.wire.chat import json_text
from workbench.wire.request import Message, Request, read_request
from workbench.wire.translate import entries_for

_ODD_VALUES = {"port": "Oban", "options": {"tides": ["high"], "metres": True}, "days": 0, "loud": False, "note": ""}
_TOOLS = [
    {"name": "look_up", "description": "Look a port up.", "parameters": schema_of(_ODD_VALUES)},
    {"name": "forecast", "description": "Tell the weather.", "parameters": schema_of({"port": ""})},
]
_SYSTEM, _USER = {"role": "system", "content": "Be brief."}, {"role": "user", "content": "When is high water?"}
_ANSWER, _THANKS = {"role": "assistant", "content": "At noon."}, {"role": "user", "content": "Thank you."}
_OBAN, _UIG = ("look_up", {"port": "Oban"}), ("forecast", {"port": "Uig"})
_PLAIN = "a call and its result"
_LEAST_SHARED = 0.9  # of the lines of a template and an edited copy
Check = Callable[[Request], Sequence[PromptFinding]]


class Conversation(NamedTuple):
    about: str  # the rest of a sentence that starts with "With"
    messages: list[Json]
    plainly: list[Json] | None = None  # the same in the form that every template takes
    thinking: bool | None = None

    def request(self, model: Model, messages: list[Json] | None = None) -> Request:
        body: Json = {"model": model.repo, "tools": [{"type": "function", "function": tool} for tool in _TOOLS]}
        if self.thinking is not None:  # as each engine wants it said
            body["chat_template_kwargs"] = model.history.switches(self.thinking)
            del body["chat_template_kwargs"]["preserve_thinking"]  # which few clients send
            body |= {} if self.thinking else {"reasoning_effort": "none"}
        return read_request(body | {"messages": messages or self.messages}, protocol="chat")


def _round(model: Model, *made: tuple[str, Json], first: int = 0, thought: str = "") -> list[Json]:
    """A turn with these calls, and their results."""
    calls = tuple(
        Call(name, json_text(arguments), model.history.call_id.format(name=name, number=number))
        for number, (name, arguments) in enumerate(made, first)
    )
    results = [Message("", "tool", f"Wind force {first + at}.", reply_to=call.id) for at, call in enumerate(calls)]
    return entries_for([Message("", "assistant", reasoning=thought, calls=calls), *results], "chat")


def _conversations(model: Model) -> Iterator[Conversation]:
    usual = _, call, result = [_USER, *_round(model, _OBAN)]
    yield Conversation(_PLAIN, usual)
    yield Conversation("a late system message", [_USER, _ANSWER, _SYSTEM, _THANKS])
    yield Conversation("a second system message", [_SYSTEM, _SYSTEM | {"content": "Be kind."}, _USER])
    yield Conversation("the role `developer`", [_SYSTEM | {"role": "developer"}, _USER], [_SYSTEM, _USER])
    yield Conversation("`content: null` beside a call", [_USER, call | {"content": None}, result], usual)
    for plainly in ([_SYSTEM, _USER], usual, [_USER, _ANSWER, _THANKS]):
        parts = [it | {"content": [{"type": "text", "text": it["content"]}]} if it["content"] else it for it in plainly]
        yield Conversation("text parts", parts, plainly)
    yield Conversation("parallel results", [_USER, *_round(model, _OBAN, _UIG)])
    yield Conversation("two rounds of calls", [*usual, *_round(model, _UIG, first=1)])
    yield Conversation("a user's message after a result", [*usual, _THANKS])
    if model.thinks:
        yield Conversation("reasoning before a call", [_USER, *_round(model, _OBAN, thought="The tide first.")])
    yield Conversation("text beside a call", [_USER, call | {"content": "Let me look."}, result])
    yield Conversation("whitespace beside a call", [_USER, call | {"content": "\n"}, result])
    if model.thinks:
        reasoned, _ = _round(model, _OBAN, thought="The tide first.")
        yield Conversation("reasoning and text beside a call", [_USER, reasoned | {"content": "Let me look."}, result])
    yield Conversation("a call without arguments", [_USER, *_round(model, ("look_up", {}))])
    yield Conversation("nested and empty values", [_USER, *_round(model, ("look_up", _ODD_VALUES))])
    yield Conversation("a long result", [_USER, call, result | {"content": '<b>"Calm"</b> & côol.\n' * 600 + "End."}])
    yield Conversation("an earlier question", [*usual, _ANSWER, _THANKS, *_round(model, _UIG, first=1)])


def _next_turns(model: Model) -> Iterator[list[Conversation]]:
    """For each setting of the thinking switch, a first round of calls and a second."""
    can_switch = model.thinking_prompt not in (None, model.prompt) and not model.always_reasons
    for thinking in (True, False) if can_switch else (None,):
        thinks = model.thinks if thinking is None else thinking
        first, second = ("The tide first.", "Now the wind.") if thinks else ("", "")
        messages = [_USER, *_round(model, _OBAN, thought=first), *_round(model, _UIG, first=1, thought=second)]
        switch = {None: "", True: " and thinking on", False: " and thinking off"}[thinking]
        yield [Conversation(f"a next turn{switch}", messages[:end], thinking=thinking) for end in (3, 5)]


def template_faults(
    model: Model, template: Template, render: Render, check: Check, known: Sequence[PromptFinding]
) -> Iterator[PromptFinding]:
    """Each finding that is not `known`, with the first conversation that shows it."""
    seen = set(map(_gist, known))
    for conversation, found in _findings(model, template, render, check):
        # What befalls a plain call and its result has befallen the sample too.
        is_known = conversation.about == _PLAIN and any(
            (it.kind, it.layer) == (found.kind, found.layer) for it in known
        )
        if _gist(found) not in seen and not is_known:
            kind = "template-fault" if found.layer == "template" else found.kind
            message = f"With {conversation.about}: {found.message}"
            yield replace(found.without_spans(), kind=kind, message=message, conversation=conversation.messages)
        seen.add(_gist(found))


def _gist(found: PromptFinding) -> str:
    return found.path if found.path == "$.tools" else found.message.partition(" It takes the request")[0]


def _findings(
    model: Model, template: Template, render: Render, check: Check
) -> Iterator[tuple[Conversation, PromptFinding]]:
    """A fault is the template's if the engine's prompt has it, and the template's own too."""
    as_sent = partial(official_prompt, model, template, form="as sent")
    for conversation in _conversations(model):
        with suppress(Unsupported):
            if conversation.plainly and render(conversation.request(model)) == render(
                conversation.request(model, conversation.plainly)
            ):
                continue
        findings = check(conversation.request(model))
        yield from ((conversation, found) for found in findings)
        with suppress(Unsupported):
            if (
                not findings
                and (words := _misspelling(model, conversation, render))
                and _misspelling(model, conversation, as_sent)
            ):
                yield conversation, PromptFinding("template-fault", "$.messages", words, layer="template")
    for rounds in _next_turns(model):
        with suppress(Unsupported):
            for conversation in rounds:
                if (words := _drift(model, conversation, render)) and _drift(model, conversation, as_sent):
                    is_of_the_start = "does not start" in words and conversation is rounds[0]
                    found = PromptFinding("template-fault", "$.messages", words, layer="template")
                    yield conversation, replace(found, line=_generation_line(template) if is_of_the_start else None)
                    break


def _misspelling(model: Model, conversation: Conversation, render: Render) -> str | None:
    """How Python's own spelling of a value gets into the prompt."""
    text = render(conversation.request(model))
    is_python = any(argument.holds == "literal" for argument in model.format.arguments)
    if "['high']" in text and not is_python:
        return "An object is written as Python prints it, which is not JSON."
    plain = render(conversation.request(model, conversation.plainly)) if conversation.plainly else text
    for spelling in ("None", "null", "'type': 'text'", '"type": "text"'):
        if text.count(spelling) > plain.count(spelling):
            return "The prompt has {}, and for a plain string {}.".format(*_from_the_difference(text, plain))
    return None


def _drift(model: Model, conversation: Conversation, render: Render) -> str | None:
    """The last two messages are a turn and its result."""
    before, after = (render(conversation.request(model, conversation.messages[:end])) for end in (-2, None))
    if after.startswith(before):
        is_dropped = conversation.messages[-2].get("reasoning", "") not in after
        return "The next prompt lacks the reasoning before the call, so a cache is lost." if is_dropped else None
    was, now = _from_the_difference(before, after)
    return f"The next prompt does not start with this one, so a cache is lost. It has {now} where this has {was}."


def _from_the_difference(one: str, other: str) -> list[str]:
    at = alike_at_first(one, other)
    return [json_text(f"…{text[max(at - 12, 0) : at + 36]}") for text in (one, other)]


def _generation_line(template: Template) -> int | None:
    """The last in which a condition tests whether to start the model's turn."""
    numbered = enumerate(template.text.split("\n"), 1)
    return max((number for number, line in numbered if re.search(r"if\b.*add_generation_prompt", line)), default=None)


def edits(model: Model, template: Template, hub: Path | None) -> Iterator[PromptFinding]:
    """Where an edited copy of a known template writes the model's turns or their results otherwise."""
    if model.base is None and model.template is None:
        return
    for base, original in _originals_of(template, hub)[:1]:
        for conversation in (it for it in _conversations(base) if not it.plainly and it.messages[-1]["role"] == "tool"):
            with suppress(Unsupported):
                prompts = (official_prompt(base, it, conversation.request(base)) for it in (template, original))
                own, wanted = (prompt.partition(_USER["content"])[2] for prompt in prompts)
                if own.split() != wanted.split():
                    got, right = _from_the_difference(own, wanted)
                    message = (
                        f"With {conversation.about}: It writes {got} where the template of {base.repo}, of which it is "
                        f"an edited copy, writes {right}. That is right only for a model that was trained on the edit."
                    )
                    found = PromptFinding("template-fault", "$.messages", message, layer="template")
                    yield replace(found, conversation=conversation.messages)
                    return


def _originals_of(template: Template, hub: Path | None) -> list[tuple[Model, Template]]:
    """The known templates that have nearly all of its lines, the nearest first."""

    def share(other: Template) -> float:
        own, others = set(template.text.split("\n")), set(other.text.split("\n"))
        return len(own & others) / len(own | others)

    # Only those that may be near are fetched.
    near = [
        it for it in models() if it.revision and it.template_sha256 and any(stop in template.text for stop in it.stops)
    ]
    found = [(it, own) for it in near if (own := own_template(it, hub)) and share(own) >= _LEAST_SHARED]
    return sorted(found, key=lambda pair: -share(pair[1]))
