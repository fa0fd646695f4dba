"""How arguments are written: as one object, or one by one, and how strings are escaped."""

import json
import re
import string
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from workbench.formats.learning.probes import KEYS, NAMES, PLAIN, VALUES, NotLearned, counted, split_joint
from workbench.parser.description import Argument, Escapes, Format, Notation
from workbench.parser.escapes import scheme_of
from workbench.parser.patterns import KEY, NAME, NUMBER, VALUE
from workbench.trace import Json

Write = Callable[[Json], str]  # the output for one call with these arguments; empty if the template refuses
Spell = Callable[[Any], str | None]  # the text of one value
_AWKWARD = string.punctuation + " \n\r\té東"
_INTEGER, _FRACTION = 7351, 73.51
_PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}
_NAMED_SCHEMES: tuple[Escapes, ...] = ("none", "json", "python", "html", "url")


def learn_arguments(write: Write) -> tuple[Format, re.Pattern[str]]:
    """The fields of a format that concern arguments, and what finds the plain arguments in an output."""
    text = write(PLAIN)
    if not re.search(".*".join(f"{key}.*{value}" for key, value in PLAIN.items()), text, re.DOTALL):
        raise NotLearned("it does not write each argument as a key and then a value")
    return _as_object(write, text) or _one_by_one(write, text)


def _as_object(write: Write, text: str) -> tuple[Format, re.Pattern[str]] | None:
    members = r"\s*,\s*".join(rf"(?P=k){key}(?P=k)\s*:\s*(?P=q){value}(?P=q)" for key, value in list(PLAIN.items())[1:])
    first = rf"(?P<k>[^\s{{]*){KEYS[0]}(?P=k)\s*:\s*(?P<q>\S+){VALUES[0]}(?P=q)"
    found = re.search(rf"\{{\s*{first}\s*,\s*{members}\s*\}}", text)
    if not found:
        return None
    if found["q"] == '\\"':
        return Format(quoted_arguments=True), re.compile(re.escape(f'"{found[0]}"'))

    def spell(value: Any) -> str | None:
        quote = re.escape(found["k"])
        between = rf"{KEYS[1]}{quote}\s*:\s*(.*),\s*{quote}{KEYS[2]}"
        written = re.search(between, write(PLAIN | {KEYS[1]: value}), re.DOTALL)
        return written[1] if written else None

    if (spell(_INTEGER) or "").strip() != str(_INTEGER):
        return None  # it only looks like an object: its values do not show their types
    notation = _notation(spell)
    if not found["k"]:
        notation = replace(notation, bare_keys=True)
    return Format(notation=notation), re.compile(re.escape(found[0]))


def _one_by_one(write: Write, text: str) -> tuple[Format, re.Pattern[str]]:
    first_end, second = text.index(VALUES[0]) + len(VALUES[0]), text.index(KEYS[1])
    joints = [text[first_end:second], text[text.index(VALUES[1]) + len(VALUES[1]) : text.index(KEYS[2])]]
    # Digits that differ from one argument to the next count them, and those that differ with a value measure it.
    longer = write(PLAIN | {KEYS[0]: VALUES[0] + "zz"}).replace(VALUES[0] + "zz", VALUES[0])
    is_counted = _slotted(joints[0]) != _slotted(joints[1]) or longer != text

    def general(part: str) -> str:
        return counted(_slotted(part)) if is_counted else _slotted(part)

    before, after = text.partition(KEYS[0])[0], text.partition(VALUES[2])[2]
    close, separator, open = split_joint(general(before), general(joints[0]), general(after))
    if not close and separator.isspace() and after.startswith(separator):
        close, separator = separator, ""
    middle = general(text[text.index(KEYS[0]) + len(KEYS[0]) : text.index(VALUES[0])])
    plain = open + KEY + middle + VALUE + close
    first, _, last = (_expression(plain, key, value) for key, value in PLAIN.items())
    gap = _expression(separator, "", "")

    def argument(value: Any) -> str | None:
        written = re.search(f"{first}{gap}(.*){gap}{last}", write(PLAIN | {KEYS[1]: value}), re.DOTALL)
        return written[1].replace(KEYS[1], KEY).replace(NAMES[0], NAME) if written else None

    format = _forms(plain, argument, general)
    format = replace(format, argument_separator=separator, key_escapes=_key_escapes(write))
    return format, re.compile(f"{first}.*?{last}", re.DOTALL)


def _slotted(text: str) -> str:
    return re.sub("|".join(KEYS), KEY, text).replace(NAMES[0], NAME)


def _expression(pattern: str, key: str, value: str) -> str:
    """A regular expression for a pattern with this key and value."""
    text = re.escape(pattern.replace(KEY, key).replace(VALUE, value))
    return text.replace(re.escape(NUMBER), "[0-9]+").replace(re.escape(NAME), r"zzname\w")


def _forms(plain: str, argument: Spell, general: Callable[[str], str]) -> Format:
    """The ways to write one argument, found by writing each type of value and each awkward character."""

    def pattern_around(value: Any, written: str) -> tuple[str, str] | None:
        found = re.fullmatch(rf"(.*?{re.escape(KEY)}.*?)({written})(.*)", argument(value) or "", re.DOTALL)
        return (general(found[1]) + VALUE + general(found[3]), found[2]) if found else None

    tables: dict[str, dict[str, str]] = {plain: {}}  # for each pattern of strings, how it writes each character
    for character in _AWKWARD:
        if found := pattern_around(f"zzfrom{character}zzto", "zzfrom.*zzto"):
            tables.setdefault(found[0], {})[character] = found[1].removeprefix("zzfrom").removesuffix("zzto")
    samples: list[tuple[Any, str]] = [
        (_INTEGER, str(_INTEGER)),
        (_FRACTION, re.escape(str(_FRACTION))),
        (True, "true|True"),
        (None, r"(?:null|None)(?!.*(?:null|None))"),
        ([_INTEGER], rf"\[\s*{_INTEGER}\s*\]"),
        ({"zzinner": _INTEGER}, rf"\{{[^{{}}]*{_INTEGER}\s*\}}"),
    ]
    located = [pattern_around(value, written) for value, written in samples]
    others = list(dict.fromkeys(found[0] for found in located if found))  # the patterns of what is no string

    def spell(value: Any) -> str | None:
        for pattern in sorted([*others, *tables], key=len, reverse=True):
            head, _, tail = (_expression(part, KEY, "") for part in pattern.partition(VALUE))
            if found := re.fullmatch(f"{head}(.*){tail}", argument(value) or "", re.DOTALL):
                return found[1]
        return None

    escapes = {pattern: _escapes(table) for pattern, table in tables.items()}
    if others and escapes[plain] in ("none", "json", "python"):
        for quote in "\"'":
            if plain == others[0].replace(VALUE, quote + VALUE + quote):
                return _literals(others[0], quote, escapes[plain], spell)
    other_escapes = _other_escapes(spell, escapes[plain])
    forms = [Argument(it, "either" if it in others else "string", escapes[it]) for it in tables]
    forms += [Argument(it, "other", other_escapes) for it in others if it not in tables]

    def unescaped(value: Any) -> str | None:
        written = spell(value)
        return None if written is None else scheme_of(other_escapes).decoded(written)

    head_with_any_key = _expression(plain.partition(VALUE)[0], "zzitem", "").replace("zzitem", r"(\w+)")
    item = re.match(head_with_any_key, spell([1]) or "")
    return Format(arguments=tuple(forms), notation=_notation(unescaped), list_item=item[1] if item else None)


def _literals(pattern: str, quote: str, escapes: Escapes, spell: Spell) -> Format:
    """As in Python's calls. A template that escapes nothing there has a fault, which a model need not copy."""
    notation = _notation(spell)
    if quote == "'" or escapes != "json" or notation.escapes != "json":
        notation = replace(notation, quotes=('"', "'"), escapes="python")
    return Format(arguments=(Argument(pattern, "literal"),), notation=notation)


def _other_escapes(spell: Spell, of_strings: Escapes) -> Escapes:
    """Whether the text of a list is escaped as a string is, on top of its own escapes."""
    with suppress(ValueError):
        if json.loads(scheme_of(of_strings).decoded(spell([_AWKWARD]) or "")) == [_AWKWARD]:
            return of_strings
    return "none"


def _escapes(table: dict[str, str]) -> Escapes:
    """The named scheme that reads each written character back, or else a table of those that are changed."""
    for name in _NAMED_SCHEMES:
        with suppress(ValueError):
            if all(scheme_of(name).decoded(written) == character for character, written in table.items()):
                return name
    return {written: character for character, written in table.items() if written and written != character}


def _key_escapes(write: Write) -> Escapes:
    return "html" if "zz&amp;zz" in write({"zz&zz": VALUES[0]}) else "none"


def _notation(spell: Spell) -> Notation:
    inner = re.search(r"\{\s*(\S*)zzinner\1\s*:\s*(\S+)zzvalue\2\s*\}", spell({"zzinner": "zzvalue"}) or "")
    words: dict[str, str] = {}
    in_list = re.findall(r"[^\s,\[\]]+", spell([True, False, None]) or "")
    alone = [spell(value) or "" for value in (True, False, None)]
    for spellings in (in_list, alone):
        if len(spellings) == 3:
            for word, meaning in zip(spellings, ("true", "false", "null"), strict=True):
                if word != meaning and re.fullmatch(r"\S{1,12}", word):
                    words[word] = meaning
    if words.keys() & _PYTHON_WORDS.keys():
        words |= _PYTHON_WORDS
    if not inner:
        return Notation(words=words)
    key_quote, quote = inner.groups()
    if quote == "'":
        return Notation(('"', "'"), "python", bare_keys=not key_quote, words=words)
    table = {}
    for character in _AWKWARD:
        if found := re.search("zzfrom(.*)zzto", spell([f"zzfrom{character}zzto"]) or "", re.DOTALL):
            table[character] = found[1]
    escapes = _escapes(table)
    if escapes == "none" and quote == '"':
        escapes = "json"
    return Notation((quote,), escapes, bare_keys=not key_quote, words=words)
