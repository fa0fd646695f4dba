"""Reading calls by a format's patterns."""

import re
from contextlib import suppress
from functools import lru_cache

from .cursor import Convinced, Cursor, Cut, OffFormat
from .description import Calls, Format
from .escapes import Quoted, Unescaped, scheme_of
from .keyed_arguments import ArgumentReader, argument_start, follow
from .patterns import (
    ARGUMENTS,
    ENVELOPE,
    ID,
    IDENTIFIER,
    MARKER,
    NAME,
    NUMBER,
    Steps,
    markers_in,
    opener,
    steps,
    word_before,
)
from .reading import Role
from .schema import Schema
from .values import ValueReader

_ENDLESS = 1 << 62  # how far a pattern gets if the output ends in it


def openers(calls: Calls) -> list[str]:
    """The texts that announce these calls."""
    patterns = [calls.open] if calls.open.strip() else calls.call
    return [opener(pattern) for pattern in patterns]


def closer(calls: Calls) -> str:
    """The text after which content can start again when a call is broken, if there is any."""
    pattern = calls.close if calls.open.strip() else calls.call[0]
    last = re.split(r"\$[A-Z]+|\n", pattern.strip())[-1].lstrip("]")
    return last if len(last) > 2 else ""


async def read_calls(cursor: Cursor, calls: Calls, format: Format) -> None:
    """Read from an opener on: a section of calls, or one call where the format has no sections."""
    start, passed, count = cursor.at, len(cursor.passed), 0
    separator, close = steps(calls.separator), steps(calls.close)
    if not steps(calls.open) and not close:
        await _read_call(cursor, calls, format)
        is_short = len(calls.separator.strip()) < 3
        if separator and not await cursor.is_over() and await cursor.sees(separator, whole=is_short):
            await follow(cursor, separator)
        return
    try:
        await follow(cursor, steps(calls.open))
        while not await _section_ends(cursor, calls, count):
            lead = separator if count else ()
            starts = [lead + steps(opener(pattern)) for pattern in calls.call]
            if count and close and await cursor.sees(close):
                raise Cut  # inside the closer, which may start as a call does
            if not await _call_begins(cursor, starts):
                if count and not close and (await cursor.is_over() or not await _sees_any(cursor, starts)):
                    return  # a section with no closer ends where no call follows
                await _expect_one(cursor, [*starts, close])
            await follow(cursor, lead)
            await cursor.blank()
            await _read_call(cursor, calls, format)
            count += 1
        await follow(cursor, close)
    except Cut:
        is_a_list = calls.close.lstrip().startswith("]")
        if count and is_a_list and not cursor.since(passed).rstrip().endswith("]"):
            cursor.remark("this list is never closed, so its whole calls may or may not count", start, ambiguous=True)
        raise


async def _section_ends(cursor: Cursor, calls: Calls, count: int) -> bool:
    if count == 0 and (calls.bare or cursor.forgiving):
        return False  # with no marker, an empty list is text, and a client should see any other empty section
    close = steps(calls.close)
    return bool(close) and await cursor.sees(close, whole=True)


async def _sees_any(cursor: Cursor, options: list[Steps], whole: bool = False) -> bool:
    for option in options:
        if await cursor.sees(option, whole=whole):
            return True
    return False


async def _call_begins(cursor: Cursor, starts: list[Steps]) -> bool:
    """An opener that is cut short counts once it holds a marker."""
    if not await cursor.peek():
        return False
    if await _sees_any(cursor, starts, whole=True):
        return True
    return await _sees_any(cursor, starts) and cursor.holds_marker(cursor.ahead)


async def _expect_one(cursor: Cursor, options: list[Steps]) -> None:
    """Fail, as none of the options stands here whole."""
    await cursor.blank()
    options = [option for option in dict.fromkeys(options) if option]
    if not cursor.ahead or await _sees_any(cursor, options):
        raise Cut
    raise OffFormat("expected " + " or ".join("".join(option) for option in options))


async def _read_call(cursor: Cursor, calls: Calls, format: Format) -> None:
    cursor.draft.begin_call()
    await _by_pattern(cursor, await _best_pattern(cursor, calls, format), calls, format)
    cursor.draft.end_call()


async def _best_pattern(cursor: Cursor, calls: Calls, format: Format) -> str:
    """The first that fits as far as a key, or else the one that gets furthest."""
    other = _other_pattern(calls.call[0], bool(format.arguments)) if cursor.forgiving else ""
    if other and await cursor.sees(steps(other.partition(ENVELOPE)[0] + " {"), whole=True):
        return other
    reached, patterns = [], calls.call
    for pattern in patterns if patterns[1:] else ():
        trial = cursor.trial(is_easily_convinced=True)
        try:
            await _by_pattern(trial, pattern, calls, format)
        except Cut:
            reached.append(_ENDLESS)
        except OffFormat:
            reached.append(trial.at)
        except Convinced:
            return pattern
        else:
            return pattern
    return patterns[reached.index(max(reached)) if reached else 0]


@lru_cache(maxsize=128)
def _other_pattern(usual: str, has_keyed_arguments: bool) -> str:
    """Models leave out a name that is written twice, and write the JSON that they know best between their markers."""
    if NAME in usual and ENVELOPE in usual:
        return usual.replace(NAME, "")
    markers = markers_in(usual)
    is_enclosed = len(markers) > 1 and usual.strip().startswith(markers[0]) and usual.strip().endswith(markers[-1])
    return markers[0] + ENVELOPE + markers[-1] if has_keyed_arguments and is_enclosed else ""


async def _by_pattern(cursor: Cursor, pattern: str, calls: Calls, format: Format) -> None:
    draft, after_marker = cursor.draft, len(cursor.passed)
    wanted, ends = steps(pattern), _after_arguments(pattern, calls)
    for place, step in enumerate(wanted):
        rest, start = wanted[place + 1 :], len(cursor.passed)
        followers = [rest]
        if rest[:1] in ((), (ARGUMENTS,)):
            followers = [*map(argument_start, format.arguments), *map(steps, ends)]
        if step == NAME:
            await _name(cursor, calls, format, followers)
        elif step == ENVELOPE:
            await _envelope(cursor, calls, format)
        elif step == ARGUMENTS and format.arguments:
            parameters = (cursor.schemas or {}).get(draft.name)
            await ArgumentReader(cursor, format, ends, Schema.of(parameters)).read_object()
        elif step == ARGUMENTS:
            await _object(cursor, format)
        else:
            await follow(cursor, (step,), *followers)
        if step in (ID, NUMBER):  # a counter may end a longer id, as in `functions.add:0`
            draft.id = cursor.since(after_marker if step == NUMBER else start).split()[-1].rpartition('"')[2]
        elif MARKER.fullmatch(step):
            after_marker = len(cursor.passed)


@lru_cache(maxsize=1024)
def _after_arguments(pattern: str, calls: Calls) -> tuple[str, ...]:
    rest = pattern.partition(ARGUMENTS)[2]
    if rest.strip():
        return (opener(rest),)
    next_call = opener(calls.separator + calls.call[0])
    return (*filter(None, [next_call]), opener(calls.close))


async def _name(cursor: Cursor, calls: Calls, format: Format, followers: list[Steps]) -> None:
    start, is_in_a_sentence = cursor.at, await cursor.peek() == " "
    name = await cursor.word("a name", word_before(*followers))
    with suppress(ValueError):
        name = scheme_of(format.key_escapes).decoded(name)
    cursor.mark(_name_role(cursor), text=name)
    await _take_name(cursor, name, start, _is_unmarked(calls) or is_in_a_sentence)


def _name_role(cursor: Cursor) -> Role:
    """Where a name is written twice, the second is markup."""
    return "markup" if cursor.draft.name else "name"


async def _take_name(cursor: Cursor, name: str, start: int, may_be_text: bool) -> None:
    """A call to a tool that is not offered is passed on, so that the client can tell the model."""
    draft = cursor.draft
    if draft.name and name != draft.name and await cursor.peek():
        cursor.note(f"this call was first named {draft.name[:80]}", start)
    if cursor.forgiving and not cursor.offers(name) and (may_be_text or not IDENTIFIER.fullmatch(name)):
        raise OffFormat("the request offers no tool of this name", start)
    draft.name = draft.name or name


def _is_unmarked(calls: Calls) -> bool:
    return calls.bare and not markers_in(calls.call[0])


async def _object(cursor: Cursor, format: Format) -> None:
    await cursor.blank()
    is_quoted = cursor.ahead.startswith('"') if cursor.forgiving else format.quoted_arguments
    if not is_quoted:
        await ValueReader(cursor, format.notation).mapping()
        return
    string = Quoted(cursor, await cursor.expect('"'), "json", "markup")
    start, text = cursor.at, Unescaped(cursor, string.next, cursor.forgiving)
    text.inner.draft, text.inner.is_easily_convinced = cursor.draft, cursor.is_easily_convinced
    try:
        await ValueReader(text.inner, format.notation).mapping()
        await text.inner.blank()
        if text.inner.ahead:
            raise OffFormat
    except (Cut, OffFormat) as error:
        if not await cursor.peek() or (isinstance(error, Cut) and not text.has_ended):
            raise Cut from None
        raise OffFormat("this string does not hold an object of arguments", start) from None
    text.take_as_read()
    await string.close()


async def _envelope(cursor: Cursor, calls: Calls, format: Format) -> None:
    """A call that is written as one object."""
    keys, draft, start = format.envelope, cursor.draft, cursor.at
    reader, name, has_arguments, is_first = ValueReader(cursor, format.notation, "markup"), None, False, True
    await cursor.expect("{")
    while await reader.has_item("}", is_first):
        key, is_first = await reader.text("markup"), False
        await cursor.expect(":")
        if key in keys.name and name is None:
            name = await reader.text(_name_role(cursor))
            await _take_name(cursor, name, start, _is_unmarked(calls))
        elif key in keys.arguments and not has_arguments:
            await _object(cursor, format)
            has_arguments = True
        else:
            if key not in keys.ignored:
                cursor.note(f"a call has no place for this {key[:40]!r}")
            with cursor.aside() as other:
                await reader.value((key,))
            written = "".join(other.arguments).strip('"')
            if key.lower().endswith("id") or written.isdigit():
                draft.id = draft.id or written
    if not name or not (has_arguments or (cursor.forgiving and not _is_unmarked(calls))):
        raise OffFormat("a call needs a name and arguments")


async def looks_like_calls(cursor: Cursor, calls: Calls, format: Format) -> bool:
    """Whether calls start here, sound or not. An answer may be JSON or a list too, so only a trial tells."""
    trial = cursor.trial(is_easily_convinced=True)
    try:
        await read_calls(trial, calls, format)
    except Convinced:
        return True
    except Cut:
        if trial.marks and not trial.problem:
            return True
    except OffFormat:
        pass
    else:
        return True
    roles = {mark.role for mark in trial.marks}
    return "name" in roles and ("key" in roles or cursor.holds_marker(trial.since(0)))
