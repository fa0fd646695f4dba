"""What the checks of the stubs share: replay the public corpus on two engines, and compare step by step."""

import argparse
from collections import Counter
from dataclasses import replace
from itertools import groupby

from workbench.corpus.fixture_files import load_fixtures
from workbench.engines.base import Engine
from workbench.judge.case import Case
from workbench.runs.making import run_fixtures


def arguments(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("engine", help="such as vllm@0.36.0")
    parser.add_argument("--family", action="append", default=[])
    parser.add_argument("--strategy", action="append", help="default: one, token and rand:1:8")
    return parser


def steps(case: Case) -> object:
    return {name: [replace(step, seconds=0.0) for step in trace.steps] for name, trace in case.traces.items()}


def compare(ours: Engine, reference: Engine, given: argparse.Namespace) -> int:
    differences = 0
    for family, group in groupby(load_fixtures(["public"], given.family), key=lambda fixture: fixture.family):
        fixtures, strategies = list(group), given.strategy or ["one", "token", "rand:1:8"]
        cases, wanted_cases = (run_fixtures([engine], fixtures, strategies).cases for engine in (ours, reference))
        reference.close()  # engines keep every tokenizer that they have loaded
        count: Counter[str] = Counter()
        for case, wanted in zip(cases, wanted_cases, strict=True):
            if case.status == wanted.status == "unsupported":
                count["unsupported"] += 1
            elif case.traces and steps(case) == steps(wanted):
                count["same"] += 1
            else:
                count["different"] += 1
                print(f"{case.fixture_id}: {case.reason or case.status}, against {wanted.reason or wanted.status}")
        print(f"{family}: {', '.join(f'{number} {verdict}' for verdict, number in count.items())}", flush=True)
        differences += count["different"]
    return int(differences > 0)
