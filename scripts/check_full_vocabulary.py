"""Check that llama-server's grammar blocks the same token when the scripted model has the model's whole vocabulary.

    python scripts/check_full_vocabulary.py RESULTS --hub DIR

It takes up to two blocked cases of each model from a llama.cpp run, and exits 1 if any differs.
"""

import argparse
import sys
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import workbench as wb
from workbench.corpus.script import script_for
from workbench.models.vocabulary import vocabulary_in
from workbench.runs.replay import replay_case

IDS = 1 << 18  # more than any of these vocabularies has

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("results")
parser.add_argument("--hub", type=Path, required=True)
arguments = parser.parse_args()

run = wb.load_runs(arguments.results).only
blocked = sorted(
    (case for case in run.cases if case.shown_status == "blocked"), key=lambda case: case.fixture.model.repo
)
differences = 0
for _, group in groupby(blocked, key=lambda case: case.fixture.model.repo):
    sample = sorted(group, key=lambda case: len(case.tokenization.tokens))[:2]
    vocabulary = vocabulary_in(arguments.hub / sample[0].fixture.model.tokenizer.repo)
    if vocabulary is None:
        continue
    everything = tuple(token for id in range(IDS) if (token := vocabulary.token(id)) and token.data)
    scripts = [script_for(case.fixture, case.tokenization) for case in sample]
    with wb.engine(f"llamacpp@{run.engine.version}", hub=arguments.hub) as live:
        live.engine.prepare([*scripts, replace(scripts[0], tokens=everything)])
        for case in sample:
            full = replay_case(live.engine, case.fixture, ["token"], case.tokenization)
            differences += full.refused_token != case.refused_token
            found = full.refused_token if full.blocked else f"{full.status} ({full.reason})"
            print(
                f"{case.fixture_id}: token {case.refused_token}; with all {len(everything):,} tokens, {found}",
                flush=True,
            )
print(f"{differences} differ")
sys.exit(bool(differences))
