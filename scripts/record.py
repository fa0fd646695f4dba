"""Record our corpus on the tested engines, into `data/`.

    python scripts/record.py --hub DIR [ENGINE...]

llama.cpp derives its parsers from chat templates, so `--hub` should hold those that neither trl nor the Hub serves.
"""

import argparse
from pathlib import Path

import workbench as wb
from workbench.runs.store import write_run

DATA = Path(__file__).parents[1] / "data"
ENGINES = ("ollama", "ollama@0.17.7", "llamacpp", "vllm", "vllm@0.30.0", "sglang", "transformers")

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("engines", nargs="*", default=ENGINES)
parser.add_argument("--hub")
parser.add_argument("--jobs", type=int)
arguments = parser.parse_args()

for engine in arguments.engines:
    run = wb.run(engine, out=None, hub=arguments.hub, jobs=arguments.jobs).only
    print(write_run(run, DATA / f"{run.name}.json.gz"))
