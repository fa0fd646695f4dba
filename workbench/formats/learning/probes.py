"""The messages that a template is asked to write, and ways to compare what it writes."""

import re
from os.path import commonprefix

from workbench.errors import InputError
from workbench.parser.patterns import NUMBER, atoms
from workbench.parser.schema import type_of
from workbench.text import alike_at_first
from workbench.trace import Json

# Keys are in the order of the alphabet, as some templates sort them.
NAMES = ("zznamea", "zznameb", "zznamec")
KEYS = ("zzkeya", "zzkeyb", "zzkeyc")
VALUES = ("zzvala", "zzvalb", "zzvalc")
PLAIN = dict(zip(KEYS, VALUES, strict=True))
TEXT, THOUGHT = "Zztext", "Zzthought"


class NotLearned(InputError):
    """The template writes no calls, or writes them in a way that no description can express."""


def message(*arguments: Json, text: str | None = None, thought: str | None = None) -> Json:
    calls = [{"name": name, "arguments": given} for name, given in zip(NAMES, arguments, strict=False)]
    return {"content": text, "reasoning_content": thought, "tool_calls": calls}


def tools_for(said: Json) -> list[Json]:
    tools = []
    for call in said["tool_calls"] or message(PLAIN)["tool_calls"]:
        properties = {key: _schema(value) for key, value in call["arguments"].items()}
        parameters = {"type": "object", "properties": properties, "required": list(properties)}
        function = {"name": call["name"], "description": "A tool.", "parameters": parameters}
        tools.append({"type": "function", "function": function})
    return tools


def _schema(value: object) -> Json:
    schema: Json = {"type": type_of(value), "description": "A value."}
    return schema | {"items": {"type": "string"}} if isinstance(value, list) else schema


def counted(pattern: str) -> str:
    """With a slot for each number in it."""
    return re.sub("[0-9]+", NUMBER, pattern)


def common_start(*texts: str) -> str:
    """It never ends inside a marker or a word."""
    return "".join(commonprefix([atoms(text) for text in texts]))  # noqa: RUF071


def common_end(*texts: str) -> str:
    backwards = commonprefix([atoms(text)[::-1] for text in texts])  # noqa: RUF071
    return "".join(reversed(backwards))


def split_joint(before: str, joint: str, after: str) -> tuple[str, str, str]:
    """What closes one item, separates two, and opens the next.

    `joint` stands between two items, `before` in front of the first and `after` behind the last.
    """
    close_end = len(common_start(joint, after))
    open_start = len(joint) - len(common_end(joint, before))
    if close_end > open_start:
        close_end = open_start = _best_cut(joint, open_start, close_end)
    close, open = joint[:close_end].rstrip(), joint[open_start:].lstrip()
    return close, joint[len(close) : len(joint) - len(open)], open


def _best_cut(joint: str, first: int, last: int) -> int:
    """Text that could close or open is cut at whitespace, or else so that the opener starts as the closer does."""
    cuts = [first]
    for atom in atoms(joint[first:last]):
        if atom.isspace():
            return cuts[-1]
        cuts.append(cuts[-1] + len(atom))
    return max(reversed(cuts), key=lambda cut: alike_at_first(joint, joint[cut:]) if cut else 0)
