"""From a chat template to all that it tells of its model: first the outline, then the arguments, then the markup."""

import re
from dataclasses import dataclass, replace

import msgspec

from workbench.formats.learning.markup import learn_calls, learn_reasoning_closes, with_text_markup
from workbench.formats.learning.notation import learn_arguments
from workbench.formats.learning.outline import Outline, learn_outline
from workbench.formats.learning.probes import PLAIN, TEXT, THOUGHT, NotLearned, message
from workbench.formats.learning.sketches import Sketcher
from workbench.formats.past_turn import History
from workbench.formats.sandbox import BrokenTemplate
from workbench.parser.description import Format
from workbench.parser.patterns import markers_in, opener, steps
from workbench.parser.turn import opens_reasoning


@dataclass(frozen=True)
class Learned:
    """The fields of a `Model` that its template settles."""

    format: Format
    history: History
    prompt: str
    thinking_prompt: str | None
    thinks: bool
    always_reasons: bool
    stops: list[str]
    call_stop: str | None
    markers: list[str]


def learn(template: str, bos: str = "<s>", eos: str = "</s>") -> Learned:
    """Raises `NotLearned`. `bos` and `eos` are what the template's variables of those names stand for."""
    try:
        return _learned(learn_outline(template, bos, eos, "transformers"), eos)
    except (NotLearned, BrokenTemplate) as error:
        try:
            return _learned(learn_outline(template, bos, eos, "llama.cpp"), eos)
        except BrokenTemplate:
            raise error from None


def _learned(outline: Outline, eos: str) -> Learned:
    of_arguments, arguments = learn_arguments(lambda given: outline.output(message(given)) or "")
    sketcher = Sketcher(outline, arguments)
    calls = learn_calls(sketcher)
    format = replace(
        of_arguments,
        calls=(calls,),
        envelope=sketcher.envelope(),
        reasoning_open=outline.reasoning.reasoning_open,
        reasoning_close=learn_reasoning_closes(sketcher),
    )
    format = with_text_markup(format, sketcher)

    prompts, history = outline.prompts, outline.writer.history
    stops = list(dict.fromkeys([outline.stop, outline.call_stop]))
    if any(outline.stop in pattern for pattern in (calls.open, *calls.call, *format.reasoning_close)):
        # This marker also stands inside a turn, so generation must go on past it.
        note = "The marker that ends a past turn is left out."
        history = msgspec.structs.replace(history, rewrite=(re.escape(outline.stop) + r"\s*\Z", ""), note=note)
        stops = list(dict.fromkeys(eos if stop == outline.stop else stop for stop in stops))
    keeps_reasoning = any(THOUGHT in sketcher.sketch_with_thought(it) for it in (message(PLAIN), message(text=TEXT)))
    can_think = format.reasoning_open is not None and (keeps_reasoning or opens_reasoning(prompts[True], format))
    return Learned(
        format=format,
        history=history,
        prompt=prompts[False],
        thinking_prompt=prompts[True] if can_think else None,
        thinks=can_think and prompts[None] == prompts[True],
        always_reasons=opens_reasoning(prompts[False], format),
        stops=stops,
        call_stop=stops[1] if len(stops) > 1 else None,
        markers=_markers(format, [*stops, *markers_in(history.header)]),
    )


def _markers(format: Format, others: list[str]) -> list[str]:
    """The texts that must not leak into a parse: whole markers, and tags that start as `<function=` does."""
    found = set(others)
    for pattern in format.patterns():
        found.update(markers_in(pattern))
        found.update(step for step in steps(pattern) if re.fullmatch(r"<[^<>]{3,}=", step))
        if re.match(r"<[^<>]{3,}\Z", opener(pattern)):
            found.add(opener(pattern).rstrip("\"'"))
    return sorted(found)
