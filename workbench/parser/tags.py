"""The parts of an xgrammar structural tag, as JSON values. Where a part is wanted, a string stands for itself."""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from .description import Escapes, Format
from .patterns import ID, NUMBER, SLOT, opener

Tag = dict[str, Any]
Part = Tag | str

MOST_BLANKS = 24  # enough for indented JSON, and few enough that a model cannot loop on whitespace
# A line break before a word or a slot has to stay, as it sets that apart.
_SLOT_OR_BREAK = re.compile(rf"{SLOT.pattern}|\s*\n\s*(?![\s\w$])")
# Where escapes start with a backslash: what else cannot stand for itself, and what may follow the backslash.
BACKSLASHED = {
    "json": (r"\x00-\x1f", r'["\\/bfnrt] | "u" [0-9a-fA-F]{4}'),
    "python": (r"\r\n", '[^NUux] | "x" [0-9a-fA-F]{2} | ("u" | "U000" [0-9a-fA-F]) [0-9a-fA-F]{4}'),
}
_STRING_IN_A_STRING = r'string ::= "\\\"" ([^"\\\x00-\x1f] | "\\u" | "\\\\" ([/bfnrtu] | "\\" ["\\]))* "\\\""'
_VALUE_RULES = """
value ::= string | number | array | object | word
number ::= "-"? ("0" | [1-9] [0-9]*) ("." [0-9]+)? ([eE] [+-]? [0-9]+)?
array ::= "[" gap (value gap ("," gap value gap)*)? "]"
object ::= "{" gap (key ":" gap value gap ("," gap key ":" gap value gap)*)? "}"
"""


def regex(pattern: str) -> Tag:
    return {"type": "regex", "pattern": pattern}


BLANK = regex(rf"[ \t\r\n]{{0,{MOST_BLANKS}}}")
_COUNTERS = {ID: regex(r"[\w.:-]{1,64}"), NUMBER: regex("[0-9]{1,9}")}


def _group(type: str, parts: list[Part]) -> Tag:
    """Groups of one type are merged, as vLLM refuses a tag that is nested deeply."""
    tags: list[Tag] = []
    for part in parts:
        tag: Tag = {"type": "const_string", "value": part} if isinstance(part, str) else part
        tags += tag["elements"] if tag["type"] == type else [tag]
    return tags[0] if len(tags) == 1 else {"type": type, "elements": tags}


def sequence(*parts: Part) -> Tag:
    return _group("sequence", [part for part in parts if part] or [""])


def either(*parts: Part) -> Tag:
    if not parts:
        raise ValueError("nothing is admitted")
    return _group("or", [part for place, part in enumerate(parts) if part not in parts[:place]])


def repeat(part: Part, least: int = 0, most: int = -1) -> Tag:
    return {"type": "repeat", "min": least, "max": most, "content": sequence(part)}


def optional(*parts: Part) -> Tag:
    return either(*parts, "")


def joined(part: Part, separator: Part, least: int = 0, most: int = -1) -> Tag:
    more = "" if most in (0, 1) else repeat(sequence(separator, part), max(least - 1, 0), max(most - 1, -1))
    some = sequence(part if most else "", more)
    return some if least else optional(some)


def in_order(members: list[tuple[str, Tag]], required: Collection[str], separator: Part) -> Tag:
    """Each member at most once and in this order, as xgrammar has it for JSON."""

    def later(members: list[tuple[str, Tag]]) -> list[Tag]:
        return [repeat(sequence(separator, member), int(key in required), 1) for key, member in members]

    def at_least_one(members: list[tuple[str, Tag]]) -> Tag:
        """The first has no separator. Halving keeps the number of copies low."""
        if len(members) == 1:
            return members[0][1]
        first, second = members[: len(members) // 2], members[len(members) // 2 :]
        from_first = sequence(at_least_one(first), *later(second))
        return from_first if dict(first).keys() & required else either(from_first, at_least_one(second))

    if not separator or not members:
        return sequence(*later(members))
    return at_least_one(members) if required else optional(at_least_one(members))


def text_without(*texts: str) -> Tag:
    return {"type": "any_text", "excludes": sorted(set(filter(None, texts)))}


def ebnf(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def text_rules(name: str, ends: Sequence[str], escapes: Escapes) -> str:
    """EBNF for the text of a string, which holds none of `ends` unless it is escaped."""
    if isinstance(escapes, str) and escapes in BACKSLASHED and all(len(end) == 1 for end in ends):
        controls, escape = BACKSLASHED[escapes]
        special = "".join(f"\\u{ord(end):04x}" for end in ends) + controls
        return rf'{name} ::= "" | [^{special}\\] {name} | "\\" ({escape}) {name}'
    written = [text for text in escapes if any(end in text for end in ends)] if isinstance(escapes, dict) else []
    more = f"(({' | '.join(map(ebnf, written))}) {name}_plain)*" if written else ""
    plain = f"TagDispatch(excludes=({', '.join(map(ebnf, ends))}), loop_after_dispatch=false)"
    return f"{name} ::= {name}_plain {more}\n{name}_plain ::= {plain}"


def free(format: Format, rule: str) -> Tag:
    """Any well-formed `value`, `object`, `key` or `string`. These rules may recur, as only EBNF can say."""
    notation, is_quoted = format.notation, format.quoted_arguments
    quotes = dict(enumerate(notation.quotes))
    strings = " | ".join(f"{ebnf(quote)} text{place} {ebnf(quote)}" for place, quote in quotes.items())
    rules = [f"root ::= {rule}", _STRING_IN_A_STRING if is_quoted else f"string ::= {strings}"]
    rules += [text_rules(f"text{place}", [quote], notation.escapes) for place, quote in quotes.items()]
    if rule != "string":
        rules += [
            _VALUE_RULES,
            "word ::= " + " | ".join(map(ebnf, ["true", "false", "null", *notation.words])),
            "key ::= string" + (r' | [^ \t\r\n:,<{}[\]"] [^\t\r\n:,<{}[\]]*' if notation.bare_keys else ""),
            'gap ::= " "?' if is_quoted else f"gap ::= {BLANK['pattern']}",
        ]
    return {"type": "grammar", "grammar": "\n".join(rules)}


def text_of_length(ends: Sequence[str], least: int, most: int | None) -> Tag:
    """Text that holds none of `ends`. xgrammar has a most for that but no least, so the start is spelled out."""
    firsts, seconds = (re.escape("".join(sorted({end[place : place + 1] for end in ends}))) for place in (0, 1))
    steps = {1: f"[^{firsts}]"}  # by how many characters one may take
    if least and min(map(len, ends)) > 1:
        steps[2] = f"([^{firsts}]|[{firsts}][^{firsts}{seconds}])"
    options = []
    for width, step in steps.items():
        if most is None or most >= least * width:
            rest = text_without(*ends) | ({} if most is None else {"max_chars": most - least * width})
            options.append(sequence(regex(f"{step}{{{least}}}") if least else "", rest))
    return either(*options)


def may_hold(pattern: str, text: str) -> bool:
    """False if the pattern has no way to match some character of the text. Only its classes are run, one at a time."""
    atoms = set(re.findall(r"\[(?:\\.|[^]\\])*]|\\x..|\\u....|\\.|[^()?*+]", pattern))
    try:
        return all(any(re.fullmatch(atom, character, re.DOTALL) for atom in atoms) for character in text)
    except re.error:
        return True


def markup(pattern: str, gap: Part, slots: Mapping[str, Part] | None = None) -> Tag:
    """A pattern with its slots filled. A `gap` stands before it and for its line breaks; with none, it is exact."""
    filled = _COUNTERS | dict(slots or {})
    pieces = SLOT.split(pattern)
    if gap and pattern:
        before, start, rest = pattern.rstrip().partition(opener(pattern)) if opener(pattern) else ("", "", pattern)
        rest = re.sub(r"^ +(?=[\[{])", "\n", rest)  # models of one family differ in a space before JSON
        # The reader looks for an opener as it is, and a word needs the whitespace before it.
        pieces = [start if start[:1] in "<[" else before + start, *_SLOT_OR_BREAK.split(rest.rstrip())]
    return sequence(pattern and gap, *(gap if piece is None else filled.get(piece, piece) for piece in pieces))
