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
from workbench.judge.case import Case

PAGE = Path(__file__).parents[1] / "docs/api.md"
INTRODUCTION = """# API reference

These are the names of `import workbench as wb`. They are typed, so an editor completes them and mypy checks them. \
`scripts/write_api_reference.py` makes this page from their docstrings.

Wherever a call takes several of a thing, one will do. Every call raises `WorkbenchError` for a cause that it can name.
"""


# Not names of the package, but what its calls return.
RESULTS = {"engine.replay": wb.engine.replay, "Case": Case}


def section(name: str) -> str:
    thing = RESULTS.get(name) or getattr(wb, name)
    prose, heading, arguments = [*re.split(r"(Args|Attributes):\n", inspect.getdoc(thing) or ""), "", ""][:3]
    arguments, _, after = arguments.partition("\n\n")
    parts = [f"## {name}"]
    if heading != "Attributes" and not (isinstance(thing, type) and issubclass(thing, Exception)):
        parts.append(f"```text\n{call_of(name, thing)}\n```")
    parts.append(prose.strip())
    entries = re.findall(r"^ {4}\**(\w+): (.*(?:\n {8}.*)*)", arguments, re.MULTILINE)
    if entries:
        parts.append(table("Argument" if heading == "Args" else "Attribute", entries))
    if after:
        parts.append(after.strip())
    return "\n\n".join(parts)


def call_of(name: str, thing) -> str:
    """The signature without its types, which the editor shows better."""
    signature = inspect.signature(thing)
    untyped = [parameter.replace(annotation=parameter.empty) for parameter in signature.parameters.values()]
    if name in RESULTS:
        untyped = untyped[1:]  # `self`
    call = f"{'' if name in RESULTS else 'wb.'}{name}{inspect.Signature(untyped)}".replace(repr(print), "print")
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
    names = sorted([*wb.__all__, *RESULTS], key=str.lower)
    contents = " · ".join(f"[`{name}`](#{name.lower().replace('.', '')})" for name in names)
    return "\n\n".join([INTRODUCTION.strip(), contents, *map(section, names), engine_options()]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
