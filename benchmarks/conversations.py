"""What whole conversations cost.

    python benchmarks/conversations.py [--hub DIR] [--against COMMIT] [--rows 10000]

It exits 1 unless a later turn of a 60 kB conversation on Ollama takes under a fifth of the CPU time that it took in an
earlier release, the prefix adds under a quarter to a run on each engine, and a training set takes linear time.
It needs an idle machine.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import workbench as wb

ROOT = Path(__file__).parents[1]
MODEL, FAMILIES = "Qwen/Qwen3.8-27B", ["glm", "qwen3-xml", "qwen3-hermes", "gemma4"]
# It runs on both trees. The CPU time is the whole machine's, as a server may end in the middle of a turn.
LATER_TURN = """
import inspect, sys, time, httpx, psutil, workbench as wb

text, model = inspect.getsource(inspect), "zai-org/GLM-4.7"
tool = {"name": "read", "parameters": {"type": "object", "properties": {"path": {"type": "string"}}}}
messages = [{"role": "user", "content": "Find the bug."}]
for turn in range(20):
    call = {"id": f"c{turn}", "type": "function", "function": {"name": "read", "arguments": '{"path": "a.py"}'}}
    result = {"role": "tool", "tool_call_id": f"c{turn}", "content": text[turn * 2750 :][:2750]}
    messages += [{"role": "assistant", "content": "", "tool_calls": [call]}, result]
body = {"model": model, "reasoning_effort": "none", "tools": [{"type": "function", "function": tool}]}
names = ["alpha", "beta", "gamma", "delta", "epsilon"]
say = [wb.Said(f"<tool_call>read<arg_key>path</arg_key><arg_value>{it}.py</arg_value></tool_call>") for it in names]
with wb.serve("ollama", model=model if sys.argv[1] == "given" else None, say=say, show=lambda line: None) as server:
    busy = []
    for turn in range(5):
        answer = httpx.post(f"{server.url}/chat/completions", json=body | {"messages": messages}, timeout=300).json()
        [call] = (message := answer["choices"][0]["message"])["tool_calls"]
        messages += [message, {"role": "tool", "tool_call_id": call["id"], "content": text[-2750 * turn :][:2750]}]
        time.sleep(0.5)  # for the work that follows an answer
        busy.append(psutil.cpu_times().user + psutil.cpu_times().system)
    print((busy[-1] - busy[0]) / 4)
"""


def later_turn(tree: Path, model: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        env = os.environ | {"PYTHONPATH": str(tree)}
        return float(subprocess.check_output([sys.executable, "-c", LATER_TURN, model], cwd=folder, env=env))


def seconds_of(engine, **options) -> float:
    start = time.perf_counter()
    repr(wb.run(engine, **options))
    return time.perf_counter() - start


def share_of_the_prefix(name: str, hub: str | None) -> float:
    """The quicker of two runs each way, on a warm engine."""
    times = {True: [], False: []}
    with wb.engine(name, hub=hub) as engine:
        for _ in range(2):
            times[True].append(seconds_of(engine, family=FAMILIES, out=None))
            with patch("workbench.runs.replay.with_prefix", lambda engine, case: case):
                times[False].append(seconds_of(engine, family=FAMILIES, out=None))
    return min(times[True]) / min(times[False]) - 1


def write_rows(path: Path, count: int) -> Path:
    schema = {"type": "object", "properties": {"city": {"type": "string"}}}
    tools = [{"type": "function", "function": {"name": "weather", "parameters": schema}}]
    with path.open("w") as file:
        for row in range(count):
            call = {"type": "function", "function": {"name": "weather", "arguments": {"city": f"Town {row}"}}}
            turn = {"role": "assistant", "reasoning_content": "I should look.", "tool_calls": [call]}
            messages = [{"role": "user", "content": f"Is it dry in Town {row}?"}, turn]
            print(json.dumps({"messages": messages, "tools": tools}), file=file)
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--hub")
    parser.add_argument("--against", default="4e7322f")
    parser.add_argument("--rows", type=int, default=10_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", options.against], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        ratios = []
        for model in ("given", "named by the request"):
            then, now = later_turn(Path(folder), model), later_turn(ROOT, model)
            ratios.append(now / then)
            print(f"A later turn, model {model}: {then:.2f} CPU s then, {now:.2f} now, {now / then:.0%} (target 20%)")

        shares = {name: share_of_the_prefix(name, options.hub) for name in ("vllm", "sglang", "ollama", "llamacpp")}
        print("The prefix adds", ", ".join(f"{share:.0%} on {name}" for name, share in shares.items()), "(target 25%)")

        with wb.engine("vllm", hub=options.hub) as engine:
            _, short, long = (
                seconds_of(engine, conversations=write_rows(Path(folder, "rows"), rows), model=MODEL, out=folder) / rows
                for rows in (100, options.rows // 10, options.rows)  # the first warms the engine
            )
        print(f"A row takes {short * 1e3:.1f} ms, and {long * 1e3:.1f} ms among ten times as many (target 1.3 times)")
    sys.exit(max(ratios) > 0.2 or max(shares.values()) > 0.25 or long / short > 1.3)


if __name__ == "__main__":
    main()
