"""Write `docs/api.md` from the signatures and docstrings of the public names.

python scripts/write_api_reference.py
"""

import ast
import inspect
import re
import textwrap
from itertools import pairwise
from pathlib import Path

import workbench as wb
from workbench.engines.base import EngineOptions

PAGE = Path(__file__).parents[1] / "docs/api.md"
INTRODUCTION = """# API reference

These are the names of `import workbench as wb`. They are typed, so an editor completes them and mypy checks them. \
`scripts/write_api_reference.py` makes this page from their docstrings.

Wherever a call takes several of a thing, one will do. Every call raises `WorkbenchError` for a cause that it can name.
"""


def section(name: str) -> str:
    thing = getattr(wb, name)
    prose, _, arguments = (inspect.getdoc(thing) or "").partition("Args:\n")
    arguments, _, after = arguments.partition("\n\n")
    parts = [f"## {name}"]
    if not (isinstance(thing, type) and issubclass(thing, Exception)):
        parts.append(f"```text\n{call_of(name, thing)}\n```")
    parts.append(prose.strip())
    entries = re.findall(r"^ {4}\**(\w+): (.*(?:\n {8}.*)*)", arguments, re.MULTILINE)
    if entries:
        parts.append(table("Argument", entries))
    if after:
        parts.append(after.strip())
    return "\n\n".join(parts)


def call_of(name: str, thing) -> str:
    """The signature without its types, which the editor shows better."""
    signature = inspect.signature(thing)
    untyped = [parameter.replace(annotation=parameter.empty) for parameter in signature.parameters.values()]
    call = f"wb.{name}{inspect.Signature(untyped)}".replace(repr(print), "print")
    return textwrap.fill(call, 100, subsequent_indent="    ", break_on_hyphens=False)


def table(title: str, entries: list[tuple[str, str]]) -> str:
    rows = [f"| {title} | Meaning |", "|---|---|"]
    for name, meaning in entries:
        one_line = " ".join(meaning.split()).replace("|", "\\|")
        rows.append(f"| `{name}` | {one_line} |")
    return "\n".join(rows)


def engine_options() -> str:
    """Each field is documented by the string under it."""
    [definition] = ast.parse(inspect.getsource(EngineOptions)).body
    entries = [
        (field.target.id, following.value.value)
        for field, following in pairwise(definition.body)
        if isinstance(field, ast.AnnAssign)
    ]
    return f"## Engine options\n\n{EngineOptions.__doc__}\n\n{table('Option', entries)}"


def reference() -> str:
    names = sorted(wb.__all__, key=str.lower)
    contents = " · ".join(f"[`{name}`](#{name.lower()})" for name in names)
    return "\n\n".join([INTRODUCTION.strip(), contents, *map(section, names), engine_options()]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
