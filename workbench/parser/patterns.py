"""Patterns: literal text with slots in it. Whitespace between the steps of a pattern is free."""

import re
from functools import lru_cache
from string import digits
from typing import NamedTuple

NAME = "$NAME"
ARGUMENTS = "$ARGUMENTS"
ENVELOPE = "$ENVELOPE"  # one object that holds both the name and the arguments
KEY = "$KEY"
VALUE = "$VALUE"
ID = "$ID"  # any word that is no part of the parse
NUMBER = "$NUMBER"  # a counter
SLOTS = (NAME, ARGUMENTS, ENVELOPE, KEY, VALUE, ID, NUMBER)
SLOT = re.compile("(" + "|".join(map(re.escape, SLOTS)) + ")")

# What looks like one marker: <tag>, [WORD], a word in other brackets, or a word between like signs, as in @@end@@.
MARKER = re.compile(
    r"<{1,3}[^<>\s][^<>\n]{0,60}>{1,3}"
    r"|\[\[/?[\w :.-]{2,40}\]\]|\[/?[A-Za-z][\w ]{1,40}\]"
    r"|[⟦«【〈⟨‹「《〔⟪◁][^\n]{1,40}?[⟧»】〉⟩›」》〕⟫▷]"
    r"|(?P<sign>[@#%~=*§^!+]{2,3}|[§¤✿])/?\w[\w:./-]{0,30}(?P=sign)"
)
_NO_WORD = r"""[\s<>\[\]{}()"]"""
_BLANK = re.compile(r"[ \t\r\n]*")

Steps = tuple[str, ...]


def _split(pattern: str, rest: str) -> Steps:
    """Slots and markers, and whatever `rest` matches between them."""
    found: list[str] = []
    for part in SLOT.split(pattern):
        if part in SLOTS:
            found.append(part)
            continue
        at = 0
        for marker in MARKER.finditer(part):
            found += [*re.findall(rest, part[at : marker.start()]), marker[0]]
            at = marker.end()
        found += re.findall(rest, part[at:])
    return tuple(found)


@lru_cache(maxsize=4096)
def steps(pattern: str) -> Steps:
    """What a reader looks for, one after the other."""
    return _split(pattern, r"\S+")


def atoms(pattern: str) -> Steps:
    """The smallest parts at which a pattern may be cut in two. Joined, they give the pattern."""
    return _split(pattern, r"(?s)\w+|.")


def markers_in(pattern: str) -> list[str]:
    return [step for step in steps(pattern) if MARKER.fullmatch(step)]


@lru_cache(maxsize=4096)
def opener(pattern: str) -> str:
    """The text that announces a pattern: the markers that it starts with, or else all that precedes its first slot."""
    lead = SLOT.split(pattern)[0].strip()
    found = seen = ""
    for atom in atoms(lead):
        if atom.isspace():
            break
        seen += atom
        if MARKER.fullmatch(atom):
            found = seen
    return found or lead


class Stops(NamedTuple):
    """Finds where a run of text ends."""

    whole: re.Pattern[str]
    early: re.Pattern[str]  # also finds a stop that the text so far ends in, as the group `unfinished`


@lru_cache(maxsize=1024)
def stops(*literals: str, pattern: str = "", unfinished: str = "") -> Stops:
    """At any of the literals or at `pattern`, which is the group `pattern`. `unfinished` matches the starts of that."""
    texts = sorted(filter(None, set(literals)), key=len, reverse=True)
    whole = "|".join([f"(?P<pattern>{pattern or '(?!)'})", *map(re.escape, texts)])
    starts = "|".join([unfinished or "(?!)", *filter(None, map(starts_of, texts))])
    return Stops(re.compile(whole), re.compile(rf"(?P<unfinished>{starts})\Z|{whole}"))


def starts_of(text: str) -> str:
    """A regular expression for each start of the text, short of all of it."""
    letters = [re.escape(letter) for letter in text[:-1]]
    return "".join(letters[:1]) + "".join(rf"(?:{letter}|\Z)" for letter in letters[1:])


@lru_cache(maxsize=4096)
def word_before(*followers: Steps) -> Stops:
    """The end of a name, key or id, which is at the latest where one of `followers` starts."""
    literals = []
    for follower in followers:
        if follower and follower[0] not in SLOTS:
            literals += [follower[0] + digit for digit in digits] if follower[1:2] == (NUMBER,) else [follower[0]]
    return stops(*literals, pattern=_NO_WORD)


def past_blank(raw: str, at: int) -> int:
    blank = _BLANK.match(raw, at)
    return blank.end() if blank else at


def reach(raw: str, wanted: Steps, at: int, whole: bool = False) -> int | None:
    """Where the steps end if they stand at `at`. Unless `whole`, it is enough that the text ends among them."""
    for place, step in enumerate(wanted):
        at = past_blank(raw, at)
        if step in SLOTS and at < len(raw):
            end = word_before(wanted[place + 1 :]).early.search(raw, at)
            if not end or end.lastgroup == "unfinished":
                return None if whole and place + 1 < len(wanted) else len(raw)
            if end.start() == at:
                return None
            at = end.start()
        elif raw.startswith(step, at):
            at += len(step)
        elif not whole and len(raw) - at < len(step) and step.startswith(raw[at:]):
            return len(raw)
        else:
            return None
    return at
