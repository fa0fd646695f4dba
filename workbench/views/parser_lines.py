"""What a parser did in the faulty step, in a terminal or as JSON."""

from collections.abc import Iterator
from itertools import groupby

from rich.console import Console
from rich.text import Text

from workbench.engines.python.worker.inside import UNSET
from workbench.runs.coverage_diff import CoverageDiff, ParserLine
from workbench.text import printable, where_they_differ
from workbench.trace import Json

_SHOWN = 12  # lines or fields under one heading
_WIDTH = 50  # characters of a field's value


def coverage_diff_to_json(found: CoverageDiff) -> Json:
    groups = {"lines": found.lines, "only_here": found.only_here, "only_there": found.only_there}
    document: Json = {"strategy": found.strategy, "step": found.step, "compared_with": found.passing}
    for name, lines in groups.items():
        document[name] = [line._asdict() for line in lines]
    return document | {"fields": found.fields}


def print_coverage_diff(found: CoverageDiff) -> None:
    console = Console(highlight=False, soft_wrap=True)
    for line in _report(found):
        console.print(line)


def _report(found: CoverageDiff) -> Iterator[Text]:
    yield Text(f"\nInside the parser, at step {found.step} ({found.strategy})", "bold")
    yield Text(_headline(found), "bold red")
    if found.passing:
        yield Text(f"Compared with {printable(found.passing)}, which passes.")
    yield from _listing("Lines of this step that the passing replay never runs", found.only_here, _SHOWN)
    yield from _listing("Lines of the passing replay that this one never runs", found.only_there, _SHOWN // 2)
    if not found.only_here:
        yield from _listing("Lines of this step that the step before did not run", found.fresh, _SHOWN)
    if found.traceback:
        yield Text("\nThe end of the traceback", "bold")
        yield from (Text(printable(line)) for line in found.traceback.splitlines()[-5:])
    changed = [(name, change) for name, change in found.fields.items() if change[0] != UNSET]  # not a new object's
    if changed:
        yield Text("\nFields that changed", "bold")
    for name, (before, after) in changed[:_SHOWN]:
        yield Text(printable(f"  {name}: {' → '.join(where_they_differ(before, after, _WIDTH))}"))
    yield Text(f"\nThis step ran {len(found.lines)} lines; --json lists all.", "dim")
    if found.package and found.fork:
        yield Text(f"Source: {found.package.parent / found.fork.file}:{found.fork.line}")
    elif found.package:
        yield Text(f"Source: {found.package}")


def _headline(found: CoverageDiff) -> str:
    if fork := found.fork:
        how = "leaves the passing path" if found.only_here else "skips a line of the passing path"
        return f"It {how} in {fork.function}, at {fork.file}:{fork.line}."
    if found.passing:
        return "A passing replay runs the same lines, so a value makes the difference."
    return "No similar replay passes, so there is none to compare with."


def _listing(title: str, lines: list[ParserLine], most: int) -> Iterator[Text]:
    if lines:
        yield Text(f"\n{title}", "bold")
    for (file, function), group in groupby(lines[:most], key=lambda line: (line.file, line.function)):
        yield Text(f"  {function} in {file}", "dim")
        for line in group:
            yield Text.assemble((f"  {line.line:6}  ", "dim"), printable(line.source.strip()))
    if len(lines) > most:
        yield Text(f"  and {len(lines) - most} more", "dim")
