"""Record our corpus on the tested engines, into `data/`.

    python scripts/record.py --hub DIR [--api API] [ENGINE...]

An ENGINE is `NAME`, `NAME@VERSION`, or `NAME=BINARY` for a server that was built from source. Add `,YYYY-MM-DD`, the
day of its commit, where the binary does not tell it. Through another API, only the core scenarios are recorded.

llama.cpp derives its parsers from chat templates, so `--hub` should hold those that neither trl nor the Hub serves.
"""

import argparse
from dataclasses import replace
from datetime import date
from pathlib import Path

import workbench as wb
from workbench.corpus.scenarios import our_scenarios
from workbench.runs.store import write_run

DATA = Path(__file__).parents[1] / "data"
ENGINES = ("ollama", "ollama@0.17.7", "llamacpp", "vllm", "vllm@0.30.0", "sglang", "transformers", "mlx-lm")

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("engines", nargs="*", default=ENGINES)
parser.add_argument("--hub")
parser.add_argument("--api")
parser.add_argument("--family", action="append", default=[])
parser.add_argument("--jobs", type=int)
parser.add_argument("--out", type=Path, default=DATA)
arguments = parser.parse_args()

fixtures = list(wb.load_fixtures(family=arguments.family))
if arguments.api not in (None, "chat"):
    core = {scenario.name for scenario in our_scenarios() if scenario.core}
    fixtures = [fixture for fixture in fixtures if fixture.id.rpartition("--")[2] in core]

for choice in arguments.engines:
    engine, _, built = choice.partition("=")
    binary, _, day = built.partition(",")
    dated = {"date": date.fromisoformat(day).isoformat()} if day else {}
    with wb.engine(engine, bin=binary or None, hub=arguments.hub, api=arguments.api) as live:
        run = live.run(fixtures, jobs=arguments.jobs, with_prompts=True)
    run = replace(run, engine=replace(run.engine, details=run.engine.details | dated))
    print(write_run(run, arguments.out / f"{run.name}.json.gz"))
