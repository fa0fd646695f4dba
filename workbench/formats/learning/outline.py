"""The outline of a turn: what the template must be given, how a turn starts and stops, and where reasoning goes."""

import itertools
import re
from dataclasses import dataclass, replace
from typing import Literal

import msgspec

from workbench.formats.learning.probes import (
    KEYS,
    NAMES,
    PLAIN,
    TEXT,
    THOUGHT,
    VALUES,
    NotLearned,
    common_start,
    message,
    tools_for,
)
from workbench.formats.past_turn import History, Writer, without_empty_thought
from workbench.formats.sandbox import Dialect, TemplateRefused
from workbench.parser.description import Format
from workbench.parser.patterns import MARKER, atoms, markers_in, steps
from workbench.trace import Json

_TOOLS = tools_for(message(PLAIN))
_REASONED = (message(text=TEXT, thought=THOUGHT), message(PLAIN, thought=THOUGHT))
_NAME_IN_ID = "functions.{name}:{number}"
_NO_TEXTS: tuple[Literal["empty", "null"], ...] = ("empty", "null")
_SWITCHES: list[tuple[Json, Json]] = [
    ({"reasoning_effort": "high"}, {"reasoning_effort": "no_think"}),
    ({"reasoning_effort": "high"}, {"reasoning_effort": "none"}),
    ({"thinking_mode": "enabled"}, {"thinking_mode": "disabled"}),
    ({"thinking_mode": "thinking"}, {"thinking_mode": "chat"}),
    ({"reasoning": True}, {"reasoning": False}),
]


@dataclass(frozen=True)
class Outline:
    writer: Writer
    prompts: dict[bool | None, str]  # by the request's thinking flag
    reasoning: Format  # only its fields on reasoning are set
    stop: str
    call_stop: str

    def body(self, said: Json) -> str | None:
        """A past turn between the header and the stop token, or None if the template will not write it."""
        body = _body(self.writer, said)
        if body is None:
            return None
        for stop in (self.call_stop, self.stop):
            if body.rstrip().endswith(stop):
                return body.rpartition(stop)[0]
        return body

    def output(self, said: Json) -> str | None:
        """What a model would write of a message with no reasoning, after any reasoning of its own."""
        body = self.body(said)
        if body is None:
            return None
        in_prompt = self.prompts[False].partition(self.writer.history.header)[2]
        shorter = without_empty_thought(body, self.reasoning)
        return shorter if shorter != body else body.removeprefix(in_prompt)


def learn_outline(template: str, bos: str, eos: str, dialect: Dialect) -> Outline:
    writer = _with_switch(_with_reasoning_keys(_writer_of_calls(template, bos, eos, dialect)))
    prompts = {thinking: _prompt(writer, thinking) for thinking in (None, True, False)}
    writer = _with_history(writer, header=_header(writer, prompts))
    trimmed = _with_history(writer, adds_a_turn=True)
    if _turn(trimmed, message(PLAIN)) != _turn(writer, message(PLAIN)):
        writer = trimmed
    reasoning, header = _reasoning(writer, prompts)
    writer = _with_history(writer, header=header)
    return Outline(writer, prompts, reasoning, *_stops(writer))


def _with_history(writer: Writer, **changes: object) -> Writer:
    return replace(writer, history=msgspec.structs.replace(writer.history, **changes))


def _turn(writer: Writer, said: Json) -> str | None:
    try:
        return writer.turn(said, tools_for(said), bool(said["reasoning_content"]))
    except TemplateRefused:
        return None


def _body(writer: Writer, said: Json) -> str | None:
    turn = _turn(writer, said)
    return None if turn is None else turn.partition(writer.history.header)[2]


def _writer_of_calls(template: str, bos: str, eos: str, dialect: Dialect) -> Writer:
    """Templates differ in how they want a call. The best way gives its name and its values, quoted least."""
    found: list[tuple[tuple[int, ...], Writer]] = []
    refusal, written = "", []
    for needs_reasoning, call_id in itertools.product((False, True), (History().call_id, _NAME_IN_ID)):
        for as_text, no_text in itertools.product((False, True), _NO_TEXTS):
            history = History(dialect, call_id, as_text, no_text, needs_reasoning=needs_reasoning)
            writer = Writer(template, history, bos, eos)
            try:
                turn = writer.turn(message(PLAIN), _TOOLS, None)
            except TemplateRefused as error:
                refusal = refusal or str(error)
                continue
            written.append(turn)
            if all(part in turn for part in (NAMES[0], *KEYS, *VALUES)):
                # A template that expected JSON text prints a dict as Python does.
                is_quoted, is_printed = f'\\"{KEYS[0]}' in turn, str(PLAIN) in turn
                found.append(((is_quoted, is_printed, as_text, len(turn)), writer))
        if found:
            return min(found, key=lambda pair: pair[0])[1]
    if any(NAMES[0] in turn for turn in written):
        raise NotLearned("it writes a call's name, but not its arguments")
    if not written and "tool_calls" in template:
        raise NotLearned(f"it refuses a message with a tool call ({refusal.rstrip('.')})")
    if not written:
        raise NotLearned(f"it fails on every message ({refusal.rstrip('.')})")
    raise NotLearned("it writes no tool calls")


def _with_reasoning_keys(writer: Writer) -> Writer:
    """Try the usual fields for reasoning, then those that the template mentions, then a block of the content."""
    words = re.findall(r"""[.'"](\w*(?:think|thought|reason|plan)\w*)""", writer.template)
    own_keys = [(word,) for word in dict.fromkeys(words)][:20]
    for keys in (History().reasoning_keys, *own_keys, ()):
        trial = _with_history(writer, reasoning_keys=keys)
        turns = [_turn(trial, said) or "" for said in _REASONED]
        if any(map(_holds_the_thought, turns)):
            return trial
    return writer


def _holds_the_thought(turn: str) -> bool:
    """A template that does not know blocks of content may print them, with the thought in quotes."""
    return THOUGHT in turn and f"'{THOUGHT}'" not in turn and f'"{THOUGHT}"}}' not in turn


def _with_switch(writer: Writer) -> Writer:
    """Find the variables that change the generation prompt, if the usual flags do not."""
    for on, off in [({}, {}), *_SWITCHES]:
        trial = _with_history(writer, thinking_on=on, thinking_off=off)
        try:
            if _prompt(trial, True) != _prompt(trial, False):
                return trial
        except NotLearned:
            continue
    return writer


def _prompt(writer: Writer, thinking: bool | None) -> str:
    """What the generation prompt adds, or where it adds nothing, all that follows the user's words."""
    try:
        asked, unasked = (writer.after_question([], _TOOLS, thinking, prompt) for prompt in (True, False))
    except TemplateRefused as error:
        raise NotLearned(f"it refuses to start the model's turn ({str(error).rstrip('.')})") from None
    added = asked.removeprefix(common_start(asked, unasked))
    past = _turn(writer, message(PLAIN)) or ""
    if added.strip() and atoms(added.strip())[0] in past:
        return added.lstrip()
    markers = markers_in(asked)
    if len(markers) > 1 and asked.startswith(markers[0]) and markers[0] in past.partition(VALUES[-1])[2]:
        return asked.removeprefix(markers[0]).lstrip()  # it ends every turn
    return asked.lstrip()


def _header(writer: Writer, prompts: dict[bool | None, str]) -> str:
    """The longest start of the generation prompts that every past turn has too."""
    turns = [_turn(writer, said) for said in (message(PLAIN), message(text=TEXT), *_REASONED)]
    fronts = [re.split(f"{NAMES[0]}|{TEXT}|{THOUGHT}", turn)[0] for turn in turns if turn]
    parts = atoms(common_start(*prompts.values()))
    for count in range(len(parts), 0, -1):
        header = "".join(parts[:count])
        if header.strip() and all(header in front for front in fronts):
            return header
    raise NotLearned("its generation prompt and its past turns start differently")


def _reasoning(writer: Writer, prompts: dict[bool | None, str]) -> tuple[Format, str]:
    """The markers around reasoning, and the header without them."""
    header = writer.history.header
    on, off = (prompts[thinking].partition(header)[2] for thinking in (True, False))
    written = [_body(writer, said) or "" for said in _REASONED]
    bodies = [body for body in written if THOUGHT in body]
    if not bodies:
        format = _unwritten_reasoning(writer.template, on, off)
        return format, header.removesuffix(format.reasoning_open or "")
    open = bodies[0].partition(THOUGHT)[0]
    if TEXT in open or NAMES[0] in open:
        return Format(), header
    afters = [re.split(f"{NAMES[0]}|{TEXT}", body.partition(THOUGHT)[2])[0] for body in bodies]
    close = common_start(*afters)
    if len(afters) == 1 or not close.strip():
        first = next(iter(markers_in(afters[0])), None) or afters[0].strip().partition("\n")[0]
        close = afters[0][: afters[0].index(first) + len(first)]
    if not open.strip() and on.strip():
        open = on
    elif not open.strip():
        # Every turn opens a thought, so its opener was taken for the end of the header.
        last = steps(header)[-1]
        start = header.rindex(last) if MARKER.fullmatch(last) else header.rstrip().rfind("\n") + 1
        header, open = header[:start] or header, header[start:] + open
    if not close.strip():
        return Format(), writer.history.header
    return Format(reasoning_open=open, reasoning_close=(close,)), header


def _unwritten_reasoning(template: str, on: str, off: str) -> Format:
    """A template that drops past reasoning shows its markers in the generation prompt, or where it cuts them out."""
    opens = [marker for marker in markers_in(on + off) if "/" not in marker]
    for open in (*opens, "<think>"):
        closes = [marker for marker in markers_in(off) if marker != open and open in on] + [f"{open[0]}/{open[1:]}"]
        if close := next((close for close in closes if close in template), None):
            newline = "\n" if f"{open}\n" in on + off else ""
            return Format(reasoning_open=open + newline, reasoning_close=(newline + close + newline * 2,))
    return Format()


def _stops(writer: Writer) -> tuple[str, str]:
    """What ends an answer, and what ends a turn with calls."""
    answer, calling = message(text=TEXT), message(PLAIN)
    answer_end = (_body(writer, answer) or "").partition(TEXT)[2]
    call_end = (_body(writer, message(PLAIN, PLAIN)) or _body(writer, calling) or "").rpartition(VALUES[-1])[2]
    if stop := _last_marker(answer_end, writer.eos):
        last = _last_marker(call_end, writer.eos)
        is_own = stop not in call_end and MARKER.fullmatch(last) and _is_written_once(writer, last)
        return stop, last if is_own else stop
    # This template leaves the last turn open, so what ends it is the start of the next.
    stop = _next_marker(writer, answer, {"role": "user", "content": "Go on."}) or writer.eos
    result = {"role": "tool", "content": "Done.", "name": NAMES[0], "tool_call_id": "call00000"}
    if stop in call_end:
        return stop, stop
    return stop, _next_marker(writer, calling, result) or stop


def _last_marker(text: str, eos: str) -> str:
    if text.rstrip().endswith(eos):
        return eos
    return steps(text)[-1] if text.strip() else ""


def _is_written_once(writer: Writer, marker: str) -> bool:
    """A marker that closes each call is no stop token."""
    return (_body(writer, message(PLAIN, PLAIN)) or "").count(marker) <= 1


def _next_marker(writer: Writer, said: Json, reply: Json) -> str | None:
    try:
        turns = [writer.history.past_turn(said), reply]
        alone, followed = (writer.after_question(turns[:count], _TOOLS, False) for count in (1, 2))
    except TemplateRefused:
        return None
    last = TEXT if said["content"] else VALUES[-1]
    added = steps(followed.rpartition(last)[2].removeprefix(alone.rpartition(last)[2]))
    return added[0] if added and MARKER.fullmatch(added[0]) else None
