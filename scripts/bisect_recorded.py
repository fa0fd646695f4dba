"""Bisect each confirmed harm of the recorded runs over the releases of 2026, for the pages and for docs/found.md.

    python scripts/bisect_recorded.py --hub DIR [ENGINE...]

It installs most releases of an engine and keeps them running. For vLLM that takes 35 GB of disk and 10 GB of memory.
"""

import argparse
import json
import re
from contextlib import ExitStack
from functools import cache, partial
from itertools import pairwise
from pathlib import Path

import workbench as wb
from workbench.judge.harm import HARMFUL
from workbench.runs.replay import replay_case
from workbench.searches.bisect import Bisection, bisect, versions_in
from workbench.searches.recorded_bisections import FILE

FOUND = Path(__file__).parents[1] / "docs/found.md"
OLDEST = {"ollama": "0.13.5", "llamacpp": "7700", "transformers": "5.17.0"}  # the others say which is theirs


def bisect_engine(name, hub):
    runs = [run for run in wb.load_runs().members if run.engine.name == name and run.engine.is_plain]
    harms = [case for run in runs for case in run.cases if case.harm in HARMFUL and not case.caveats]
    found = {}
    with ExitStack() as stack:
        engine_of = cache(lambda version: stack.enter_context(wb.engine(f"{name}@{version}", hub=hub)).engine)
        idle = engine_of("latest")
        versions = versions_in(f"{OLDEST.get(name) or idle.distribution.oldest}..{idle.tested[-1]}", idle)
        # A harm may come and go between the ends, so the range is cut at each recorded release.
        cuts = {
            0,
            len(versions) - 1,
            *(versions.index(run.engine.version) for run in runs if run.engine.is_installable),
        }
        for id, fixture in sorted({case.fixture_id: case.fixture for case in harms}.items()):
            replay, cases = (
                cache(partial(lambda fixture, version: replay_case(engine_of(version), fixture), fixture)),
                {},
            )
            for start, end in pairwise(sorted(cuts)):
                cases |= bisect(versions[start : end + 1], replay, differ=lambda old, new: old.harm != new.harm).cases
            found[id] = Bisection(versions, cases, {}).bad_releases
            print(name, id, *(stretch.sentence for stretch in found[id]), flush=True)
    return {id: stretches for id, stretches in found.items() if stretches}


def with_releases(page, found):
    """Fill the column of each row whose repro is a fixture on the chat endpoint."""
    lines, engine = [], None
    for line in page.splitlines():
        cells = line.split(" | ")
        if line.startswith("| Harm"):
            engine = "Bad releases" in line and re.search(r"--engine ([\w-]+)", line)[1]
        elif engine and line.startswith("| `"):
            harm, repro = cells[0].strip("| `"), cells[3].strip("`")
            stretches = found.get(engine, {}).get(repro.split()[0], []) if "--api" not in repro else []
            cells[4] = ""
            for its_harm, before, first, last, after, _ in stretches[-1:]:
                if its_harm == harm and not after:
                    cells[4] = f"{'' if before else '≤'}{first} to {last}"
        lines.append(" | ".join(cells))
    return "\n".join(lines) + "\n"


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("engines", nargs="*", default=[listing.name for listing in wb.list_engines() if listing.tested])
parser.add_argument("--hub")
arguments = parser.parse_args()
for name in arguments.engines:
    of_engine = bisect_engine(name, arguments.hub)
    found = json.loads(FILE.read_text()) | {name: of_engine}
    FILE.write_text(json.dumps(found, sort_keys=True).replace("]], ", "]],\n") + "\n")
    FOUND.write_text(with_releases(FOUND.read_text(), found))
