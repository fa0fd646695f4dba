"""From a chat template to a format: what stands around calls and text, given the outline and the arguments."""

import json
import re
from dataclasses import dataclass

from msgspec.structs import replace as changed

from workbench.formats.description import Calls, Envelope, Format
from workbench.formats.history import History
from workbench.formats.learning.notation import learn_arguments
from workbench.formats.learning.outline import Outline, learn_outline
from workbench.formats.learning.probes import (
    NAMES,
    PLAIN,
    TEXT,
    THOUGHT,
    NotLearned,
    common_end,
    common_start,
    message,
    split_joint,
)
from workbench.formats.patterns import (
    ARGUMENTS,
    ENVELOPE,
    ID,
    NAME,
    NUMBER,
    SLOT,
    atoms,
    markers_in,
    opener,
    steps,
)
from workbench.formats.turn import opens_reasoning
from workbench.trace import Json

_CALL_SLOT = re.compile("|".join(map(re.escape, (NAME, ENVELOPE, ARGUMENTS, ID))))


@dataclass(frozen=True)
class Learned:
    """All that a template tells of its model."""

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
    """Raises `NotLearned`, whose message goes on from "The template"."""
    outline = learn_outline(template, bos, eos)
    of_arguments, arguments = learn_arguments(lambda given: outline.output(message(given)) or "")
    sketcher = _Sketcher(outline, arguments)
    calls, envelope = _calls(sketcher)
    format = changed(
        of_arguments,
        envelope=envelope,
        reasoning_open=outline.reasoning.reasoning_open,
        reasoning_close=_reasoning_closes(sketcher),
    )
    format = _with_text(format, calls, sketcher)
    prompts, history = outline.prompts, outline.writer.history
    stops = list(dict.fromkeys([outline.stop, outline.call_stop]))
    if any(outline.stop in pattern for pattern in (calls.open, *calls.call)):
        # A call has this marker in it, so generation must go on past it.
        history = changed(history, rewrite=(re.escape(outline.stop) + r"\s*\Z", ""))
        stops = [eos]
    writes_reasoning = THOUGHT in sketcher.reasoned(message(PLAIN)) + sketcher.reasoned(message(text=TEXT))
    can_think = format.reasoning_open is not None and (writes_reasoning or opens_reasoning(prompts[True], format))
    return Learned(
        format,
        history,
        prompts[False],
        prompts[True] if can_think else None,
        can_think and prompts[None] == prompts[True],
        opens_reasoning(prompts[False], format),
        stops,
        stops[1] if len(stops) > 1 else None,
        _markers(format, [*stops, *markers_in(history.header)]),
    )


@dataclass(frozen=True)
class _Sketcher:
    """Writes messages with slots in place of their calls' sentinels."""

    outline: Outline
    arguments: re.Pattern[str]

    def output(self, said: Json) -> str:
        return self._slotted(self.outline.output(said) or "")

    def reasoned(self, said: Json) -> str:
        return self._slotted(self.outline.body(said | {"reasoning_content": THOUGHT}) or "")

    def envelope(self) -> Envelope:
        text = self.arguments.sub(ARGUMENTS, self.outline.output(message(PLAIN)) or "")
        members = next((members for _, members in _envelopes(text)), None)
        if members is None:
            return Envelope()
        keys = {value: key for key, value in members.items() if value in (NAMES[0], ARGUMENTS)}
        name, arguments, usual = keys[NAMES[0]], keys[ARGUMENTS], Envelope()
        ignored = [key for key in members if key not in (name, arguments) and key not in usual.ignored]
        return Envelope(
            (name,), usual.arguments if arguments in usual.arguments else (arguments,), (*usual.ignored, *ignored)
        )

    def _slotted(self, text: str) -> str:
        text = self.arguments.sub(ARGUMENTS, text)
        for written, _ in _envelopes(text):
            text = text.replace(written, ENVELOPE)
        return re.sub("call0000[0-9]", ID, re.sub("|".join(NAMES), NAME, text))


def _envelopes(text: str) -> list[tuple[str, Json]]:
    """The JSON objects that hold both a call's name and its arguments."""
    found = []
    for written in re.findall(rf"\{{[^{{}}]*{re.escape(ARGUMENTS)}[^{{}}]*\}}", text):
        try:
            members = json.loads(written.replace(ARGUMENTS, json.dumps(ARGUMENTS)))
        except ValueError:
            continue
        if any(value in NAMES for value in members.values()):
            found.append((written, members))
    return found


def _front(text: str) -> str:
    """What precedes the first call or text."""
    return _CALL_SLOT.split(text)[0].partition(TEXT)[0]


def _calls(sketcher: _Sketcher) -> tuple[Calls, Envelope]:
    one = sketcher.output(message(PLAIN))
    slots = len(_CALL_SLOT.findall(one))
    if not (ENVELOPE in one or (NAME in one and ARGUMENTS in one)):
        raise NotLearned("its arguments are not written in one place")
    parts = _CALL_SLOT.split(one)
    before, after = parts[0], parts[-1]
    core = one[len(before) : len(one) - len(after)]
    two, three = (_CALL_SLOT.split(sketcher.output(message(*[PLAIN] * count))) for count in (2, 3))
    if len(two) != 2 * slots + 1 or sketcher.outline.stop in two[slots]:
        return Calls((_or_counted(one, False).rstrip(),)), sketcher.envelope()
    # A counter shows as digits that differ from one call to the next.
    rounds = [two[1:slots], two[slots + 1 : 2 * slots]]
    if len(three) == 3 * slots + 1:
        rounds = [three[1 : slots + 1], three[slots + 1 : 2 * slots + 1]]
    is_counted = rounds[0] != rounds[1] and _or_counted(str(rounds[0]), True) == _or_counted(str(rounds[1]), True)
    core, before, joint, after = (_or_counted(text, is_counted) for text in (core, two[0], two[slots], two[-1]))
    close, separator, open = split_joint(before, joint, after)
    patterns = [open + core + close]
    section_open, section_close = before.removesuffix(open), after.removeprefix(close)
    if ARGUMENTS in core:
        empty = _or_counted(sketcher.output(message({})), is_counted)
        empty = empty.removeprefix(section_open).removesuffix(section_close)
        as_usual = ["".join(patterns[0].replace(ARGUMENTS, none).split()) for none in ("", "{}")]
        if NAME in empty and "".join(empty.split()) not in as_usual:
            patterns.append(empty.strip())
    if not section_open.strip():
        patterns[0], section_open = section_open + patterns[0], ""
    return Calls(tuple(patterns), section_open, separator, section_close.rstrip()), sketcher.envelope()


def _or_counted(text: str, is_counted: bool) -> str:
    return re.sub("[0-9]+", NUMBER, text) if is_counted else text


def _reasoning_closes(sketcher: _Sketcher) -> tuple[str, ...]:
    """What stands between reasoning and the next part, without what that part starts with anyway."""
    found = []
    for said in (message(PLAIN), message(text=TEXT)):
        joint = _front(sketcher.reasoned(said).partition(THOUGHT)[2])
        start = _front(sketcher.output(said)).strip()
        if joint.rstrip().endswith(start) and (close := joint.rstrip().removesuffix(start)).strip():
            found.append(close if close.strip() != close and not start else close.rstrip())
    closes = {close.strip(): close for close in found or sketcher.outline.reasoning.reasoning_close}
    return tuple(closes.values()) if sketcher.outline.reasoning.reasoning_open else ()


def _with_text(format: Format, calls: Calls, sketcher: _Sketcher) -> Format:
    """Add the markup around text, which also tells whether calls may follow text directly."""
    answer, mixed = sketcher.output(message(text=TEXT)), sketcher.output(message(PLAIN, text=TEXT))
    answer_open, _, answer_close = answer.partition(TEXT)
    opens, closes = ([answer_open], [answer_close]) if TEXT in answer else ([], [])
    lead = _front(calls.open + calls.call[0])
    # The markup of an empty text may stand before the calls, and that of the turn's end after them.
    shared = common_start(lead.lstrip(), answer_close.lstrip())
    if markers_in(shared) and calls.open and atoms(shared)[-1] in markers_in(shared):
        last = answer_close.lstrip().removeprefix(shared)
        calls = changed(calls, open=calls.open.lstrip().removeprefix(shared), close=calls.close.removesuffix(last))
        lead, closes = lead.lstrip().removeprefix(shared), [shared, last]
    joint = ""
    before, _, after = mixed.partition(TEXT)
    is_reasoning = format.reasoning_open is not None and before.strip() == format.reasoning_open.strip()
    is_one_turn = sketcher.outline.stop not in before + _front(after).replace(lead, "")
    if TEXT in mixed and _CALL_SLOT.search(mixed) and is_one_turn and not is_reasoning:
        if _CALL_SLOT.search(before):
            ending = SLOT.split(calls.call[0] + calls.close)[-1]
            closes += [SLOT.split(before)[-1].removeprefix(ending), after]
        else:
            front = _or_counted(_front(after), NUMBER in lead)
            joint = front.removesuffix(common_end(front, lead))
            opens.append(before)
            closes.append(joint)
            if not joint.strip() and front.strip() != lead.strip():
                closes.append(lead.removesuffix(common_end(front, lead)))
    is_unmarked = not markers_in(lead) and (
        bool(joint.strip() or (steps(calls.separator) and opens != [""] * len(opens)))
    )
    is_bare = is_unmarked or lead.strip() in ("", "[", "{", '{"', '[{"')
    edges = [*opens, *closes, calls.separator, lead[:1], format.reasoning_open or "", *format.reasoning_close]
    is_padded = any(edge != edge.strip("\n") for edge in edges)
    if is_padded:
        first = calls.call[0].lstrip("\n")
        calls = changed(calls, open=calls.open.lstrip("\n"), call=(first, *calls.call[1:]))
    return changed(
        format,
        calls=(changed(calls, bare=is_bare),),
        text_open=tuple(dict.fromkeys(text for text in opens if text.strip("\n"))),
        text_close=tuple(dict.fromkeys(text for text in closes if text.strip())),
        ending=answer_close if answer_close.isspace() else "",
        padded=is_padded,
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
