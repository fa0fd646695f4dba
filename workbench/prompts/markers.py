"""The markers of a prompt: against the template's, and against the model's own format."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache, partial
from itertools import pairwise

from workbench.formats.models import Model
from workbench.formats.read import read
from workbench.prompts.check import PromptFinding
from workbench.prompts.experiments import Render
from workbench.prompts.parts import Place
from workbench.prompts.stretches import TaggedPrompt, TaggedRequest, tags_in, untagged
from workbench.text import alike_at_first, shortened
from workbench.trace import Call
from workbench.wire.chat import keys_of_arguments
from workbench.wire.history import blocks_with
from workbench.wire.request import Message, Request

Remark = tuple[str, str]  # a path and a message
_ROLE = r"(?:system|developer|user|assistant|model|tool|ipython|function|environment)(?![\w.])"


def marker_findings(
    model: Model, request: Request, engine: Render, official: Render | None, is_own_template: bool
) -> list[PromptFinding]:
    """Of those that say the same, only the first. A fallback template is no measure for markers."""
    tagged = TaggedRequest(request)
    own, wanted = tagged.through(engine), tagged.through(official)
    of_template = set(_against_the_format(model, request, wanted))
    found = {
        remark: PromptFinding("prompt-markers", *remark, layer="template" if remark in of_template else "engine")
        for remark in _against_the_format(model, request, own)
    }
    differences = list(_differences(model, request, own, wanted)) if is_own_template else []
    for other in _fair_readings(request, tagged, official) if differences and official else ():
        if other.prompt:
            paths = dict(_differences(model, request, own, other))
            differences = [remark for remark in differences if remark[0] in paths]
    found |= {remark: PromptFinding("prompt-markers", *remark) for remark in differences}
    firsts: dict[str, PromptFinding] = {}
    for finding in found.values():
        firsts.setdefault(finding.message, finding)
    return list(firsts.values())


def _fair_readings(request: Request, tagged: TaggedRequest, official: Render) -> Iterator[TaggedPrompt]:
    """An engine may take `developer` for `system`, and has its own thinking default."""
    key = "input" if request.protocol == "responses" else "messages"
    entries = request.body[key] if blocks_with(request.body.get(key), "role") else []
    as_system: dict[Place, object] = {
        (key, at, "role"): "system" for at, entry in enumerate(entries) if entry.get("role") == "developer"
    }
    for thinking in (request.thinking,) if request.thinking is not None else (None, True, False):
        for changes in ({}, as_system) if as_system else ({},):
            yield tagged.through(partial(_with_thinking, official, thinking), changes)


def _with_thinking(official: Render, thinking: bool | None, request: Request) -> str:
    return official(
        request if thinking is None else replace(request, body={"enable_thinking": thinking} | request.body)
    )


@cache
def _markers_of(model: Model) -> re.Pattern[str]:
    """Each with the role that it opens, if any."""
    return re.compile(f"(?:{model.marker_pattern.pattern})(?:{_ROLE})?")


def _differences(model: Model, request: Request, own: TaggedPrompt, wanted: TaggedPrompt) -> Iterator[Remark]:
    spoken = sorted((text for text in wanted.ends if text.role != "system"), key=wanted.ends.__getitem__)
    has_late_system = any(text.role == "system" and text.message > spoken[0].message for text in wanted.ends if spoken)
    for before, after in pairwise([None, *spoken, None] if spoken and own.prompt else []):
        if any(text and text not in own.ends for text in (before, after)):
            continue  # what is dropped takes its markers with it, and is another finding
        stretches = own.between(before, after), wanted.between(before, after)
        # An engine may leave the first marker to its tokenizer.
        got, right = ([it for it in _markers_of(model).findall(text) if it != model.bos] for text in stretches)
        if before is None:  # here stand the tools, with markers for each string in some formats
            got, right = sorted(set(got) - set(right)), sorted(set(right) - set(got))
        elif tags_in(stretches[0]) != tags_in(stretches[1]) or _differ_in_calls(*stretches, request):
            continue
        if Counter(got) != Counter(right) and not (has_late_system and before is None):
            where = "On the way to this text" if after else "At the end of the prompt"
            words = f"{where}, the template writes {_apart(right, got)} and the engine {_apart(got, right)}."
            yield after.path if after else "$", words


def _differ_in_calls(own: str, wanted: str, request: Request) -> bool:
    """A template may name a tool more often than the engine, as in a result's label."""
    return any((name in own) != (name in wanted) or own.count(name) > wanted.count(name) for name in request.functions)


def _apart(markers: list[str], others: list[str]) -> str:
    """Without those that both start and end with."""
    start = alike_at_first(markers, others)
    end = alike_at_first(markers[start:][::-1], others[start:][::-1])
    return shortened(" ".join(markers[start : len(markers) - end]), 200) or "no marker"


def _against_the_format(model: Model, request: Request, prompt: TaggedPrompt) -> Iterator[Remark]:
    for before, after in prompt.pairs("system"):
        if prompt.ends[after] < prompt.ends[before] and after.message > before.message:
            yield after.path, "The prompt has this before the text of an earlier message."
    yield from _mislabelled_results(request, prompt)
    for before, after in prompt.pairs("system", "assistant") if model.has_format else ():
        match request.messages[before.message + 1 : after.message]:
            case [Message(role="assistant") as turn]:
                texts = [turn.text, turn.reasoning, request.messages[after.message].text]
                if model.marker_pattern.search(" ".join([*texts, *(call.arguments or "" for call in turn.calls)])):
                    continue  # a quoted marker cannot be told from a written one
                text = untagged(prompt.between(before, after))
                yield from ((turn.path, words) for words in _faults_of_turn(model, request, turn, text))


def _faults_of_turn(model: Model, request: Request, turn: Message, text: str) -> Iterator[str]:
    """`text` runs from the end of the message before the turn to the end of the one after it."""
    said, format = turn.calls[0].name if turn.calls else turn.text.strip(), model.format
    if not said or said not in text:
        return
    opener = (format.reasoning_open or "").strip()
    is_closed = any(close.strip() in text.rpartition(opener or " ")[2] for close in format.reasoning_close)
    if opener and opener in text and not is_closed:
        yield f"This turn opens its reasoning with {opener}, and never closes it."
    if not format.harmony and not any(stop in text.partition(said)[2] for stop in model.stops):
        yield f"This turn is left open: the prompt has no {model.stops[0]} after it."
    if turn.calls and not _reads_back(model, request, turn, text):
        yield "The prompt does not write this turn's calls as the model writes calls."


def _reads_back(model: Model, request: Request, turn: Message, text: str) -> bool:
    """By names and keys, from any marker on. Values are held against the request elsewhere."""
    wanted, last = _outline(turn.calls), text.rindex(turn.calls[0].name)
    for start in sorted({0, *(edge for it in _markers_of(model).finditer(text, 0, last) for edge in it.span())}):
        # Where each call is a turn of its own, a stop stands between them.
        turns = re.split("|".join(map(re.escape, model.plain_stops)) or "(?!)", text[start:])[: len(wanted)]
        calls = [call for own in turns for call in read(own, model, request.tools, "").parse.tool_calls]
        if _outline(calls) == wanted:
            return True
    return False


def _outline(calls: Iterable[Call]) -> list[tuple[str, set[str]]]:
    return [(call.name, keys_of_arguments(call.arguments)) for call in calls]


def _mislabelled_results(request: Request, prompt: TaggedPrompt) -> Iterator[Remark]:
    """Between two results, a tool's name can only be the label of the second."""
    names = {call.id: call.name for call in request.calls}
    for before, after in prompt.pairs():
        if before.role == after.role == "tool" and after.message == before.message + 1:
            result = request.messages[after.message]
            label, own = prompt.between(before, after), names.get(result.reply_to)
            other = next((name for name in request.functions if name in label and name not in result.text), None)
            if own and other and own not in label:
                yield after.path, f"This result of {own} is labelled as that of {other}."
