"""Time `workbench run` against `canitoolcall run`: whole processes, same fixtures, strategies and jobs.

PEER is a folder with three virtual environments, `peer` (canitoolcall 0.1.1), `vllm` (0.30.0) and `sglang` (0.5.20),
and the same tokenizers twice: `hub` as `--hub` takes them, and `hf` as a Hugging Face cache.
Our own share of the CPU time is sampled in one more run, by py-spy. Exits 1 if a figure is short of its target.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from uv import find_uv_bin

from workbench.corpus.fixture_files import load_fixtures
from workbench.runs.replay import cores

MEMORY_TARGET, SHARE_TARGET = 5.0, 0.2
_WAITING = re.compile(r"(readinto|_worker|wait) \([^;]*\)$")  # where py-spy takes a waking thread for a busy one
_FAMILIES = ("glm", "qwen3-hermes", "qwen3-xml")


@dataclass(frozen=True)
class Race:
    engine: str
    version: str
    families: tuple[str, ...]
    target: float  # times the peer's speed


# With Gemma 4, vLLM's serving class parses the whole output again for each chunk. The peer leaves that class out.
RACES = {
    "vllm": Race("vllm", "0.30.0", (*_FAMILIES, "gemma4"), 1.5),
    "vllm-without-gemma4": Race("vllm", "0.30.0", _FAMILIES, 4.0),
    "sglang": Race("sglang", "0.5.20", (*_FAMILIES, "gemma4"), 14.0),
}


@dataclass(frozen=True)
class Cost:
    wall: float
    cpu: float
    megabytes: float  # the peak of the largest process
    statuses: dict[str, str]


def measure(command: list[str], peer: Path) -> Cost:
    env = os.environ | {"HF_HOME": str(peer / "hf"), "HF_HUB_OFFLINE": "1"}
    env.pop("PYTHONDONTWRITEBYTECODE", None)  # or the peer would compile torch on every run
    with tempfile.TemporaryDirectory() as out:
        started = time.perf_counter()
        process = subprocess.Popen([*command, "--out", out], env=env, stdout=subprocess.DEVNULL)
        usage = os.wait4(process.pid, 0)[2]
        wall = time.perf_counter() - started
        (results,) = Path(out).glob("*.json")
        statuses = {case["fixture_id"]: case["status"] for case in json.loads(results.read_text())["cases"]}
    return Cost(wall, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, statuses)


def own_share(command: list[str]) -> float:
    """Of the samples, those of the command's own process, and those of a worker whose innermost frame is ours.

    The standard library counts for whoever called it, and a worker's other libraries count for the engine.
    """
    with tempfile.TemporaryDirectory() as out:
        spy = [find_uv_bin(), "tool", "run", "--quiet", "py-spy@0.4.4", "record", "--subprocesses", "--nonblocking"]
        spy += ["--full-filenames", "--format", "raw", "--output", f"{out}/samples", "--"]
        subprocess.run([*spy, *command, "--out", out], capture_output=True)
        stacks = re.findall(r"(.*) (\d+)\n", Path(out, "samples").read_text(errors="replace"))
    ours = theirs = 0
    for stack, count in stacks:
        places = re.findall("/site-packages/|/workbench/", stack)
        is_host = "workbench/cli/" in stack or "workbench/runs/" in stack
        if places[-1:] == ["/site-packages/"] and not is_host and "sandbox_worker" not in stack:
            theirs += int(count)
        elif not _WAITING.search(stack):
            ours += int(count)
    return ours / (ours + theirs)


def compare(race: Race, peer: Path, jobs: int) -> bool:
    engine, version, families, target = race.engine, race.version, race.families, race.target
    theirs = [f"{peer}/peer/bin/canitoolcall", "run", "--engine", engine, "--python", f"{peer}/{engine}/bin/python"]
    theirs += ["--observed", "all", "--jobs", str(jobs)]
    ours = [sys.executable, "-m", "workbench", "run", "--engine", f"{engine}@{version}", "--fixtures", "public"]
    ours += ["--hub", f"{peer}/hub", "--jobs", str(jobs)]
    costs = {}
    for name, command in (("canitoolcall", theirs), ("workbench", ours)):
        measure([*command, "--id", load_fixtures(["public"], families)[0].id], peer)  # installs, and compiles bytecode
        costs[name] = cost = measure([*command, *(f"--family={family}" for family in families)], peer)
        print(f"{engine} {version} {name:12} {cost.wall:6.1f} s wall {cost.cpu:6.1f} s CPU {cost.megabytes:5.0f} MB")
    slow, fast = costs.values()
    speed, memory = slow.wall / fast.wall, slow.megabytes / fast.megabytes
    print(f"  ratios: wall {speed:.2f} (target {target}), CPU {slow.cpu / fast.cpu:.2f}, ", end="")
    print(f"memory {memory:.2f} (target {MEMORY_TARGET}); {len(fast.statuses)} fixtures, {jobs} jobs")
    share = own_share([*ours, *(f"--family={family}" for family in families)])
    print(f"  our own share of the CPU time: {share:.0%} (target {SHARE_TARGET:.0%})")
    for id, status in fast.statuses.items():
        if status != slow.statuses[id]:
            print(f"  {id}: {status} here, {slow.statuses[id]} in canitoolcall")
    return speed >= target and memory >= MEMORY_TARGET and share < SHARE_TARGET


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", type=Path)
    parser.add_argument("--race", action="append", choices=RACES)
    parser.add_argument("--jobs", type=int, default=cores())
    given = parser.parse_args()
    met = []
    for name in given.race or RACES:
        print(name)
        met.append(compare(RACES[name], given.peer.absolute(), given.jobs))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
