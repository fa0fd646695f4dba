"""Reading calls by a format's patterns."""

import re

from workbench.formats.cursor import Cursor, Cut, OffFormat
from workbench.formats.escapes import Unescaped, scheme_of, string
from workbench.formats.keyed_arguments import ArgumentReader, argument_start, follow
from workbench.formats.reading import Role
from workbench.formats.values import items, mapping, quoted, value
from workbench.parser.description import Calls, Format
from workbench.parser.patterns import (
    ARGUMENTS,
    ENVELOPE,
    ID,
    MARKER,
    NAME,
    NUMBER,
    Steps,
    opener,
    reach,
    steps,
    word_before,
)
from workbench.schema import Schema


def openers(calls: Calls) -> list[str]:
    """The texts that announce these calls."""
    patterns = [calls.open] if calls.open.strip() else calls.call
    return [opener(pattern) for pattern in patterns]


def closer(calls: Calls) -> str:
    """The text after which content can start again when a call is broken, if there is any."""
    pattern = calls.close if calls.open.strip() else calls.call[0]
    last = re.split(r"\$[A-Z]+|\n", pattern.strip())[-1].lstrip("]")
    return last if len(last) > 2 else ""


def read_calls(cursor: Cursor, calls: Calls, format: Format) -> None:
    """Read from an opener on: a section of calls, or one call where the format has no sections."""
    start, count = cursor.at, 0
    separator, close = steps(calls.separator), steps(calls.close)
    if not steps(calls.open) and not close:
        _read_call(cursor, calls, format)
        if separator and _sees(cursor, separator, whole=len(calls.separator.strip()) < 3):
            follow(cursor, separator)
        return
    try:
        follow(cursor, steps(calls.open))
        while not _section_ends(cursor, calls, count):
            lead = separator if count else ()
            starts = [lead + steps(opener(pattern)) for pattern in calls.call]
            if count and close and _sees(cursor, close):
                raise Cut  # inside the closer, which may start as a call does
            if not _call_begins(cursor, starts):
                is_over = cursor.past_blank(cursor.at) == len(cursor.raw)
                if count and not close and (is_over or not any(_sees(cursor, start) for start in starts)):
                    return  # a section with no closer ends where no call follows
                _expect_one(cursor, [*starts, close])
            follow(cursor, lead)
            cursor.blank()
            _read_call(cursor, calls, format)
            count += 1
        follow(cursor, close)
    except Cut:
        is_a_list = calls.close.lstrip().startswith("]")
        is_closed = cursor.raw[: cursor.at].rstrip().endswith("]")
        if count and is_a_list and not is_closed:
            cursor.doubt("this list is never closed, so its whole calls may or may not count", start)
        raise


def _section_ends(cursor: Cursor, calls: Calls, count: int) -> bool:
    if calls.bare and count == 0:
        return False  # with no marker, an empty list is text
    close = steps(calls.close)
    return bool(close) and _sees(cursor, close, whole=True)


def _sees(cursor: Cursor, wanted: Steps, whole: bool = False) -> bool:
    return reach(cursor.raw, wanted, cursor.at, whole) is not None


def _call_begins(cursor: Cursor, starts: list[Steps]) -> bool:
    """An opener that is cut short counts once it holds a marker."""
    if cursor.done:
        return False
    if any(_sees(cursor, start, whole=True) for start in starts):
        return True
    return any(_sees(cursor, start) for start in starts) and cursor.holds_marker(cursor.raw[cursor.at :])


def _expect_one(cursor: Cursor, options: list[Steps]) -> None:
    """Fail, as none of the options stands here whole."""
    cursor.blank()
    options = [option for option in dict.fromkeys(options) if option]
    if cursor.done or any(_sees(cursor, option) for option in options):
        raise Cut
    raise OffFormat("expected " + " or ".join("".join(option) for option in options))


def _read_call(cursor: Cursor, calls: Calls, format: Format) -> None:
    cursor.begin_call()
    cursor.end_call(*cursor.first_of(calls.call, lambda cursor, pattern: _by_pattern(cursor, pattern, calls, format)))


def _by_pattern(cursor: Cursor, pattern: str, calls: Calls, format: Format) -> tuple[str, str, str | None]:
    """The name, the arguments and any id. Where a name is written twice, the second is markup."""
    name, arguments, id, after_marker = "", "{}", None, cursor.at
    wanted, ends = steps(pattern), _after_arguments(pattern, calls)
    for place, step in enumerate(wanted):
        rest, start = wanted[place + 1 :], cursor.at
        followers = [rest]
        if rest[:1] in ((), (ARGUMENTS,)):
            followers = [*map(argument_start, format.arguments), *map(steps, ends)]
        role: Role = "markup" if name else "name"
        named = name
        if step == NAME:
            named = _name(cursor, role, format, followers)
        elif step == ENVELOPE:
            named, arguments, id_inside = _envelope(cursor, role, format)
            id = id or id_inside
        elif step == ARGUMENTS and format.arguments:
            parameters = cursor.schemas.get(name)
            arguments = ArgumentReader(cursor, format, ends, Schema.of(parameters)).read_object()
        elif step == ARGUMENTS:
            arguments = _object(cursor, format)
        else:
            follow(cursor, (step,), *followers)
        if step in (ID, NUMBER):  # a counter may end a longer id, as in `functions.add:0`
            id = cursor.raw[after_marker if step == NUMBER else start : cursor.at].split()[-1].rpartition('"')[2]
        elif MARKER.fullmatch(step):
            after_marker = cursor.at
        if name and named != name and not cursor.done:
            cursor.note(f"this call was first named {name[:80]}", start)
        name = name or named
    return name, arguments, id


def _after_arguments(pattern: str, calls: Calls) -> tuple[str, ...]:
    rest = pattern.partition(ARGUMENTS)[2]
    if rest.strip():
        return (opener(rest),)
    next_call = opener(calls.separator + calls.call[0])
    return (*filter(None, [next_call]), opener(calls.close))


def _name(cursor: Cursor, role: Role, format: Format, followers: list[Steps]) -> str:
    cursor.blank()
    word = word_before(*followers).match(cursor.raw, cursor.at)
    if not word:
        raise Cut if cursor.done else OffFormat("expected a name")
    return cursor.take(word.end(), role, text=scheme_of(format.key_escapes).decoded(word[0]))


def _object(cursor: Cursor, format: Format) -> str:
    if not format.quoted_arguments:
        return mapping(cursor, (), format.notation)
    cursor.expect('"')
    trial = cursor.trial(cursor.at)
    string(trial, '"', "markup")
    text = Unescaped(cursor, trial.at - 1, "json")
    try:
        arguments = mapping(text.inner, (), format.notation)
    except (Cut, OffFormat):
        raise OffFormat("this string does not hold an object of arguments") from None
    text.take_as_read()
    cursor.expect('"')
    return arguments


def _envelope(cursor: Cursor, name_role: Role, format: Format) -> tuple[str, str, str | None]:
    """The name, arguments and any id of a call that is written as one object."""
    keys, notation = format.envelope, format.notation
    name = arguments = id = None
    cursor.expect("{")
    for _ in items(cursor, "}"):
        key = quoted(cursor, "markup", (), notation)
        cursor.expect(":")
        if key in keys.name and name is None:
            name = quoted(cursor, name_role, (), notation)
        elif key in keys.arguments and arguments is None:
            arguments = _object(cursor, format)
        else:
            if key not in keys.ignored:
                cursor.note(f"a call has no place for this {key[:40]!r}")
            written = value(cursor, (), notation, "markup").strip('"')
            if key.lower().endswith("id") or written.isdigit():
                id = written
    if not name or arguments is None:
        raise OffFormat("a call needs a name and arguments")
    return name, arguments, id


def looks_like_calls(cursor: Cursor, at: int, calls: Calls, format: Format) -> bool:
    """Whether calls start at `at`, sound or not. An answer may be JSON or a list too, so only a trial tells."""
    trial = cursor.trial(at)
    try:
        read_calls(trial, calls, format)
    except Cut:
        if trial.spans and not trial.problem:
            return True
    except OffFormat:
        pass
    else:
        return True
    roles = {span.role for span in trial.spans}
    return "name" in roles and ("key" in roles or cursor.holds_marker(cursor.raw[at : trial.at]))
