"""How many of the engines' own tool-calling fixes the workbench catches. docs/benchmarks.md has the method.

`fixes/ENGINE.toml` holds an engine's `population` of pull requests, and a `[[fix]]` for each one that was drawn:

    number       the pull request, in the file's `repository`
    draw         1, or 2 for those drawn after the misses of the first were mended
    kind, what   the kind of bug, and a sentence on it
    apart        in place of all below, why no two installable releases bracket it, or why it is no such fix
    last_bad, first_good    the installable releases on either side
    command      a `workbench` command, without `--engine`, on the `files` that were written from the report
    shows        what the command gives on the bad release alone: a harm, `blocked`, `refused`, `prefix`, or a
                 finding of `prompt`
    foreseen_by  a command on the corpus as it stood, and `foreseen_shows` for that one
    first_try    `reproduced`, `missed` or `false pass`, with `why` for the last two

Exits 1 if a figure of the last draw is short of its target.
"""

import argparse
import json
import random
import shlex
import subprocess
import sys
import tempfile
import tomllib
from collections import Counter
from pathlib import Path

FIXES = Path(__file__).parent / "fixes"
SEED = 2501
DRAWS = (1, 2)
TARGETS = {"reproduced": 14, "foreseen": 10}


def drawn_order(population: list[int]) -> list[int]:
    return random.Random(SEED).sample(sorted(population), len(population))


def check_draw(engine: str, table: dict) -> None:
    """Nobody may pass over a fix: the records must be the start of the seeded order."""
    numbers = [fix["number"] for fix in table["fix"]]
    if numbers != drawn_order(table["population"])[: len(numbers)]:
        sys.exit(f"The fixes of {engine} are not in the order of the draw. `--order {engine}` prints it.")


def signs(command: str, files: dict[str, str], build: str, hub: list[str]) -> set[str] | None:
    """All that the command holds against the build, or None if it gives no verdict."""
    with tempfile.TemporaryDirectory() as folder:
        for name, text in files.items():
            Path(folder, name).write_text(text, newline="")
        words = [sys.executable, "-m", "workbench", *shlex.split(command), "--engine", build, "--json", *hub]
        printed = subprocess.run(words, cwd=folder, capture_output=True, text=True).stdout
    result = json.loads(printed or "{}")
    if "prompts" in result:
        return {finding["kind"] for finding in result["findings"]}
    if result.get("verdict") in (None, "error", "unsupported"):
        return None
    found = {result["harm"], result["verdict"], "prefix" if result["prefix"] == "broken" else None}
    return found - {None, "pass", "soft_pass", "fail", "harmless", "recovered", "returned"}


def is_bracketed(fix: dict, engine: str, command: str, shows: str, hub: list[str]) -> bool:
    """Whether it fails before the fix and passes after. A prompt may keep findings of other kinds."""
    files = fix.get("files", {})
    before = signs(command, files, f"{engine}@{fix['last_bad']}", hub)
    if before is None or shows not in before:
        return False
    after = signs(command, files, f"{engine}@{fix['first_good']}", hub)
    if after is None or shows in after:
        return False
    return command.startswith("prompt") or shows == "prefix" or after <= {"prefix"}


def measure(engine: str, fix: dict, hub: list[str]) -> Counter:
    today = "command" in fix and is_bracketed(fix, engine, fix["command"], fix["shows"], hub)
    foreseen = "foreseen_by" in fix and is_bracketed(fix, engine, fix["foreseen_by"], fix["foreseen_shows"], hub)
    first = fix["first_try"] if today or fix["first_try"] != "reproduced" else "no longer reproduced"
    releases = f"{fix['last_bad']}..{fix['first_good']}"
    print(
        f"{engine} {fix['number']} {releases}: {first}", ", foreseen" * foreseen, ", reproduced today" * today, sep=""
    )
    return Counter({"fixes": 1, first: 1, "foreseen": int(foreseen), "reproduced today": int(today)})


def main() -> int:
    tables = {path.stem: tomllib.loads(path.read_text()) for path in sorted(FIXES.glob("*.toml"))}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--engine", action="append", choices=tables)
    parser.add_argument("--draw", type=int, action="append", choices=DRAWS)
    parser.add_argument("--number", type=int, action="append", help="only this pull request")
    parser.add_argument("--order", choices=tables, help="print the order in which its fixes are drawn")
    parser.add_argument("--hub", type=Path)
    given = parser.parse_args()
    if given.order:
        print(*drawn_order(tables[given.order]["population"]))
        return 0
    hub = ["--hub", str(given.hub.absolute())] if given.hub else []
    counts = {draw: Counter() for draw in given.draw or DRAWS}
    for engine in given.engine or tables:
        check_draw(engine, tables[engine])
        for fix in tables[engine]["fix"]:
            if fix["draw"] in counts and fix["number"] in (given.number or [fix["number"]]):
                counts[fix["draw"]] += Counter(apart=1) if "apart" in fix else measure(engine, fix, hub)
    for draw, count in counts.items():
        print(f"Draw {draw}: {', '.join(f'{name} {number}' for name, number in count.most_common())}")
    last = counts[max(counts)]
    return int(bool(last["false pass"]) or any(last[name] < target for name, target in TARGETS.items()))


if __name__ == "__main__":
    sys.exit(main())
