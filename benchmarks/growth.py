"""How findings, the stepper, loading and reporting grow at ten times the input. About 10 is linear.

    python benchmarks/growth.py

Times are CPU seconds, child processes included. It exits 1 if a ratio is over 15.
"""

import os
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import msgspec

import workbench as wb
from workbench.corpus.record import digest
from workbench.runs.store import write_run

LIMIT = 15
TOOL = {"type": "function", "function": {"name": "write", "parameters": {"properties": {"text": {"type": "string"}}}}}
os.environ["HF_HUB_OFFLINE"] = "1"


class DropsIndents:
    """Streams the value, with a fault on every line."""

    def __init__(self):
        self.inside = False

    def feed(self, text):
        if "<arg_value>" in text:
            self.inside, text = True, text.partition("<arg_value>")[2]
            yield {"name": "write", "arguments": '{"text": "'}
        if self.inside:
            yield {"arguments": text.partition("</arg_value>")[0].replace("\t", "").replace("\n", "\\n")}

    def finish(self):
        return {"arguments": '"}'}


def seconds(work, repeats=1):
    def clock():
        return time.process_time() + sum(os.times()[2:4])

    times = []
    for _ in range(repeats):
        start = clock()
        work()
        times.append(clock() - start)
    return min(times)


def long_case(tokens):
    lines = "".join(f"\tvalue = next({number % 997})\n" for number in range(tokens // 7))
    raw = f"<tool_call>write<arg_key>text</arg_key><arg_value>{lines}</arg_value></tool_call>"
    return wb.engine(DropsIndents).replay(raw, model="zai-org/GLM-4.7", tools=[TOOL], thinking=False)


def copied(run, times):
    cases = []
    for copy in range(times):
        for case in run.cases:
            fixture = replace(case.fixture, id=f"{case.fixture_id}-{copy}")
            cases.append(replace(case, fixture_id=fixture.id, fixture=fixture))
    info = msgspec.structs.replace(run.info, fixtures_digest=digest(case.fixture for case in cases))
    return replace(run, cases=tuple(cases), info=info)


def compare(what, sizes, times):
    ratio = times[1] / times[0]
    print(f"{what}: {times[0]:.3f} s at {sizes[0]}, {times[1]:.2f} s at {sizes[1]}: {ratio:.1f} times")
    return ratio


cases = [long_case(1000), long_case(10_000)]
sizes = [f"{len(case.tokenization.tokens):,} tokens" for case in cases]
wb.stepper(replace(cases[0]))  # imports
ratios = [
    compare("findings", sizes, [seconds(lambda case=case: replace(case).findings, 3) for case in cases]),
    compare("stepper", sizes, [seconds(lambda case=case: wb.stepper(replace(case)), 3) for case in cases]),
]
with tempfile.TemporaryDirectory() as folder:
    recorded = wb.load_runs()["vllm"].only
    paths = [write_run(copied(recorded, times), Path(folder, f"{times}.json")).path for times in (1, 10)]
    sizes = [f"{len(recorded.cases) * times:,} cases" for times in (1, 10)]
    ratios.append(compare("loading", sizes, [seconds(lambda path=path: wb.load_runs(path).cases, 3) for path in paths]))
    ratios.append(
        compare("reporting", sizes, [seconds(lambda path=path: wb.report(path, out=folder)) for path in paths])
    )
sys.exit(max(ratios) > LIMIT)
