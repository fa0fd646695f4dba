"""The markup around calls, reasoning and text, from sketches that have them in different company."""

from dataclasses import replace

from workbench.formats.learning.probes import (
    PLAIN,
    TEXT,
    THOUGHT,
    NotLearned,
    common_end,
    common_start,
    counted,
    message,
    split_joint,
)
from workbench.formats.learning.sketches import CALL_SLOT, Sketcher, front
from workbench.parser.description import Calls, Format
from workbench.parser.patterns import ARGUMENTS, ENVELOPE, NAME, NUMBER, SLOT, atoms, markers_in

_STARTS_OF_DATA = ("", "[", "{", '{"', '[{"')  # an answer may start so too


def learn_calls(sketcher: Sketcher) -> Calls:
    """What two calls share belongs to each call, and the rest to the section around them."""
    one, two = sketcher.sketch(message(PLAIN)), sketcher.sketch(message(PLAIN, PLAIN))
    if not (ENVELOPE in one or (NAME in one and ARGUMENTS in one)):
        raise NotLearned("its arguments are not written in one place")
    slots, gaps = len(CALL_SLOT.findall(one)), CALL_SLOT.split(two)
    if len(gaps) != 2 * slots + 1 or sketcher.outline.stop in gaps[slots]:
        return Calls((one.rstrip(),))  # a turn has room for one call
    empty = sketcher.sketch(message({}))
    if _has_counter(sketcher, slots):
        one, empty, gaps = counted(one), counted(empty), list(map(counted, gaps))

    before, joint, after = gaps[0], gaps[slots], gaps[-1]
    close, separator, open = split_joint(before, joint, after)
    alone = CALL_SLOT.split(one)
    usual = open + one.removeprefix(alone[0]).removesuffix(alone[-1]) + close
    section_open, section_close = before.removesuffix(open), after.removeprefix(close)
    empty = empty.removeprefix(section_open).removesuffix(section_close).strip()
    others = (empty,) if _is_another_pattern(empty, usual) else ()
    if not section_open.strip():
        usual, section_open = section_open + usual, ""
    return Calls((usual, *others), section_open, separator, section_close.rstrip())


def _has_counter(sketcher: Sketcher, slots: int) -> bool:
    """Whether digits, and nothing else, differ from one call to the next, or with the number of arguments."""
    full, empty = (front(sketcher.sketch(message(arguments))) for arguments in (PLAIN, {}))
    gaps = CALL_SLOT.split(sketcher.sketch(message(PLAIN, PLAIN, PLAIN)))
    first, second = "".join(gaps[1 : slots + 1]), "".join(gaps[slots + 1 : 2 * slots + 1])
    return any(one != other and counted(one) == counted(other) for one, other in ((first, second), (full, empty)))


def _is_another_pattern(empty: str, usual: str) -> bool:
    """A call without arguments may leave out the markup around them."""
    as_usual = ["".join(usual.replace(ARGUMENTS, nothing).split()) for nothing in ("", "{}")]
    return ARGUMENTS in usual and NAME in empty and "".join(empty.split()) not in as_usual


def learn_reasoning_closes(sketcher: Sketcher) -> tuple[str, ...]:
    """What stands between reasoning and the next part, without what that part starts with anyway."""
    if sketcher.outline.reasoning.reasoning_open is None:
        return ()
    closes = {}
    for said in (message(PLAIN), message(text=TEXT)):
        joint = front(sketcher.sketch_with_thought(said).partition(THOUGHT)[2]).rstrip()
        start = front(sketcher.sketch(said)).strip()
        close = joint.removesuffix(start).rstrip()
        if close and joint.endswith(start):
            closes[close.strip()] = close
    return tuple(closes.values()) or sketcher.outline.reasoning.reasoning_close


def with_text_markup(format: Format, sketcher: Sketcher) -> Format:
    """Add the markup around text, which also tells whether calls may follow text directly."""
    answer_open, has_text, answer_close = sketcher.sketch(message(text=TEXT)).partition(TEXT)
    calls, closes = _without_empty_text(format.calls[0], answer_close)
    beside_open, beside_closes, joint = _text_beside_calls(calls, format, sketcher)
    opens = [answer_open if has_text else "", beside_open]
    closes += beside_closes

    lead = front(calls.open + calls.call[0])
    # Where each part of a turn has a header, a call's is told from text by its place alone.
    has_headers = bool(joint.strip()) or (bool(calls.separator.strip()) and any(opens))
    is_bare = lead.strip() in _STARTS_OF_DATA or (has_headers and not markers_in(lead))
    edges = [*opens, *closes, calls.separator, lead[:1], format.reasoning_open or "", *format.reasoning_close]
    is_padded = any(edge != edge.strip("\n") for edge in edges)
    if is_padded:
        calls = replace(calls, open=calls.open.lstrip("\n"), call=(calls.call[0].lstrip("\n"), *calls.call[1:]))
    return replace(
        format,
        calls=(replace(calls, bare=is_bare),),
        text_open=tuple(dict.fromkeys(text for text in opens if text.strip("\n"))),
        text_close=tuple(dict.fromkeys(text for text in closes if text.strip())),
        ending=answer_close if answer_close.isspace() else "",
        padded=is_padded,
    )


def _without_empty_text(calls: Calls, answer_close: str) -> tuple[Calls, list[str]]:
    """The end of an empty text may stand before a section, and the end of the turn after it. Both close text."""
    text_end = common_start(calls.open.lstrip(), answer_close.lstrip())
    if not text_end or not markers_in(atoms(text_end)[-1]):
        return calls, [answer_close]
    turn_end = answer_close.lstrip().removeprefix(text_end)
    calls = replace(calls, open=calls.open.lstrip().removeprefix(text_end), close=calls.close.removesuffix(turn_end))
    return calls, [text_end, turn_end]


def _text_beside_calls(calls: Calls, format: Format, sketcher: Sketcher) -> tuple[str, list[str], str]:
    """What opens and closes text in a turn with calls, and what joins that text to a call after it."""
    mixed, lead = sketcher.sketch(message(PLAIN, text=TEXT)), front(calls.open + calls.call[0])
    before, has_text, after = mixed.partition(TEXT)
    is_reasoning = format.reasoning_open is not None and before.strip() == format.reasoning_open.strip()
    is_two_turns = sketcher.outline.stop in before + front(after).replace(lead, "")
    if not has_text or not CALL_SLOT.search(mixed) or is_reasoning or is_two_turns:
        return "", [], ""
    if CALL_SLOT.search(before):
        end_of_calls = SLOT.split(calls.call[0] + calls.close)[-1]
        return "", [SLOT.split(before)[-1].removeprefix(end_of_calls), after], ""
    between = counted(front(after)) if NUMBER in lead else front(after)
    joint = between.removesuffix(common_end(between, lead))
    return before, [joint], joint
