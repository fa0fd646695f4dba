"""What a model meant by output that is off format: guess a few small edits, and check them with the reader."""

import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from difflib import get_close_matches
from functools import lru_cache
from typing import Literal, NamedTuple, Protocol

from .description import Format
from .patterns import MARKER, SLOTS, past_blank, steps, stops
from .reading import Parse, Reading

Mendable = Literal["left-out", "misspelt", "doubled", "trailing-comma", "unclosed-reasoning"]
_MOST_EDITS = 4
_COST_OF_A_SPAN = 50  # in characters of plain text
_KEY = re.compile(r"[\w .:$@/-]+")
_ALIKE = 0.88  # of a marker with one letter wrong


class Syntax(Hashable, Protocol):
    """All that the reader knows of a model."""

    @property
    def format(self) -> Format: ...

    @property
    def markers(self) -> Sequence[str]: ...


class Mend(NamedTuple):
    parse: Parse
    mistake: Mendable  # the first that was mended


@lru_cache(maxsize=128)
def signs_of(model: Syntax) -> list[str]:
    """The texts by which the format marks the parts of a turn, the longest first."""
    found = {step for pattern in model.format.patterns() for step in steps(pattern)} - set(SLOTS)
    return sorted(found | set(model.markers), key=lambda sign: (-len(sign), sign))


def markup_in(text: str, model: Syntax, key: object = "") -> str | None:
    """One of the model's markers, a misspelling of one, or a made-up tag that closes the value of this `key`."""
    for marker in model.markers:
        if marker in text:
            return marker
    closer = re.search(r"</(\w{3,})>\s*\Z", text)
    if closer and f"<{closer[1]}" not in text and (closer[1] == key or closer[1] in " ".join(signs_of(model))):
        return closer[0].strip()
    tags = dict.fromkeys(tag[0] for tag in MARKER.finditer(text))
    return next((tag for tag in tags if get_close_matches(tag, signs_of(model), 1, _ALIKE)), None)


def is_broken_off(reading: Reading) -> bool:
    """Whether the output ends in an argument, so that nothing shows how that was to go on."""
    roles = [span.role for span in reading.spans if span.role != "markup"]
    return reading.unfinished and (reading.spans[-1].role == "value" or roles[-1:] == ["key"])


def mended(raw: str, model: Syntax, names: list[str], read: Callable[[str], Reading], patience: int) -> Mend | None:
    """None unless the fewest edits give calls to these `names`, and all such edits give the same calls.

    Each guess reads the whole text, and `patience` is how many characters they may read in all.
    """
    guesses: dict[str, tuple[Mendable | None, Reading]] = {raw: (None, read(raw))}
    for edits in range(1, _MOST_EDITS + 1):
        better: dict[str, tuple[Mendable, Reading]] = {}
        for text, (first, before) in guesses.items():
            for mistake, edited in _edits(text, before, model, names):
                after = read(edited)
                if (patience := patience - len(edited) - _COST_OF_A_SPAN * len(after.spans)) < 0:
                    return None
                is_only_markup = all(edited[it.start : it.end].strip() in raw for it in after.spans if it.path)
                if is_only_markup and _gets_further(after, before) and _is_credible(after, before, model, names):
                    better[edited] = first or mistake, after
        sound = [Mend(it.parse, mistake) for mistake, it in better.values() if it.is_sound and it.parse.tool_calls]
        if edits > 1 and any('": ""' in str(call.arguments) for mend in sound for call in mend.parse.tool_calls):
            return None  # edits can make an empty argument out of any word
        if sound:
            return sound[0] if len({mend.parse.tool_calls for mend in sound}) == 1 else None
        guesses = dict(sorted(better.items(), key=lambda guess: _unread(guess[1][1]))[:2])
    return None


def _edits(raw: str, reading: Reading, model: Syntax, names: list[str]) -> Iterator[tuple[Mendable, str]]:
    signs, closes = signs_of(model), [close.strip() for close in model.format.reasoning_close]
    at = reading.problem[0] if reading.problem else len(raw)
    doubled = re.compile(f"({'|'.join(re.escape(sign) for sign in signs if len(sign) > 2) or '(?!)'})\\s*\\1")
    if again := doubled.search(raw, max(at - 2 * len(signs[0]), 0)):
        yield "doubled", raw[: again.end(1)] + raw[again.end() :]
    if raw[:at].rstrip().endswith(","):
        yield "trailing-comma", raw[:at].rstrip()[:-1] + raw[at:]
    if not reading.problem and is_broken_off(reading):
        return
    written = " ".join(model.format.patterns())
    missing = [sign for sign in signs if sign in written and sign != model.format.reasoning_open]
    for place in _gaps(raw, reading, at, model, names):
        for sign in dict.fromkeys([*missing, *closes, "}", "]"]):
            if typo := _misspelling_at(raw, place, sign, signs):
                yield "misspelt", raw[: typo.start()] + sign + raw[typo.end() :]
            elif len(sign) < 3 or not raw.startswith(sign[-1], place):  # or that would be left over in a value
                yield "unclosed-reasoning" if sign in closes else "left-out", raw[:place] + sign + raw[place:]


def _typos(sign: str) -> list[str]:
    return [sign[:at] + sign[at + 1 :] for at in range(len(sign))] if len(sign) > 2 else []


def _misspelling_at(raw: str, place: int, sign: str, signs: list[str]) -> re.Match[str] | None:
    """The sign with one character missing, next to the place."""
    start = max(len(raw[:place].rstrip()) - len(sign) + 1, 0)
    near = stops(*_typos(sign)).whole.finditer(raw, start, past_blank(raw, place) + len(sign) - 1)
    for typo in near:
        around = raw[max(typo.start() - 1, 0) : typo.end() + 1]
        if sign not in around and typo[0] not in signs:
            return typo
    return None


def _gaps(raw: str, reading: Reading, at: int, model: Syntax, names: list[str]) -> list[int]:
    """The reader notices a gap at `at`, which may be a marker, a name or a line away from it."""
    if not reading.problem:
        return [at]
    marker, name = (max((raw.rfind(text, 0, at) for text in texts), default=-1) for texts in (model.markers, names))
    after = past_blank(raw, at + len(next((sign for sign in signs_of(model) if raw.startswith(sign, at)), "")))
    is_in_a_key = any(span.role == "key" and span.start == at for span in reading.spans)
    following = stops(*model.markers).whole.search(raw, at) if is_in_a_key else None
    places = [at, marker, name, after, following.start() if following else at]
    places += [raw.rfind("\n", 0, place) + 1 for place in (at, name) if place > 0]
    for place in {at, marker}:
        is_in_a_value = any(it.role == "value" and it.start < place <= it.end for it in reading.spans)
        if is_in_a_value and raw.endswith("\n", 0, place):
            places.append(place - 1)  # that newline may be the value's or the format's, and then the mends differ
    return [place for place in dict.fromkeys(places) if place >= 0]


def _unread(reading: Reading) -> int:
    return reading.spans[-1].end - reading.problem[0] if reading.problem else 0


def _gets_further(after: Reading, before: Reading) -> bool:
    """An edit that mends no problem must close what was open."""
    return _unread(after) < _unread(before) or not after.problem


def _is_credible(after: Reading, before: Reading, model: Syntax, names: list[str]) -> bool:
    """Nothing that the model wrote as a call may turn into prose, and no markup into data."""
    if any(call.name not in names for call in after.parse.tool_calls) and names:
        return False
    if any(span.path and not _KEY.fullmatch(str(span.path[-1])) for span in after.spans):
        return False
    if _values_after_a_sign(after, model) > _values_after_a_sign(before, model):
        return False  # the model may have meant that sign as the missing marker
    if _count_of_keys(after) < _count_of_keys(before) or _prose(after) > _prose(before):
        return False
    data = (span for span in after.spans if span.role != "markup")
    return bool(after.problem) or not any(markup_in(span.text, model, *span.path[-1:]) for span in data)


def _prose(reading: Reading) -> int:
    return len("".join(span.text for span in reading.spans if span.role in ("content", "reasoning")).strip())


def _values_after_a_sign(reading: Reading, model: Syntax) -> int:
    starts = ("'", '"', "=", ":", ">", *(typo for sign in signs_of(model) if len(sign) > 4 for typo in _typos(sign)))
    values = (span for span in reading.spans if span.role == "value" and span.end - span.start == len(span.text))
    return sum(span.text.startswith(starts) for span in values)


def _count_of_keys(reading: Reading) -> int:
    return len({(span.call, span.path) for span in reading.spans if span.role == "key"})
