"""How the time and memory of `run --outputs` grow with the log.

    python benchmarks/logs.py [--engine vllm] [--hub DIR] [--lines 10000]

It replays a made-up log and one of a tenth of its length on a warm engine, and saves both runs. It exits 1 if a line
of the long log takes over 1.3 times as long as one of the short, or if this process and the engine's together ever
hold more than 1 GB.
"""

import argparse
import json
import random
import sys
import tempfile
import threading
import time
from pathlib import Path

import psutil

import workbench as wb

MODEL = "Qwen/Qwen3.8-27B"
MOST_GROWTH, MOST_BYTES = 1.3, 1e9


def write_log(path: Path, lines: int) -> Path:
    """Each line is another output. A fifth are malformed, and a few are cut short."""
    fixtures = [it for it in wb.load_fixtures(model=MODEL) if not {"long-arguments", "x-forced"} & set(it.tags)]
    sound, malformed = ([it for it in fixtures if it.is_malformed == kind] for kind in (False, True))
    source = random.Random(lines)
    with path.open("w") as file:
        for line in range(lines):
            fixture = source.choice(malformed if line % 5 == 0 else sound)
            request = fixture.request.body | {"messages": [{"role": "user", "content": f"Do task {line}."}]}
            output = fixture.raw.replace("app.py", f"app{line}.py").replace("milk", f"{line} eggs")
            reason = "length" if fixture.truncated else "stop"
            print(json.dumps({"output": output, "request": request, "finish_reason": reason}), file=file)
    return path


def watch_memory(peak: list[int]) -> None:
    this = psutil.Process()
    while True:
        try:
            peak[0] = max(peak[0], sum(it.memory_full_info().pss for it in (this, *this.children(recursive=True))))
        except psutil.Error:
            continue
        time.sleep(0.5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--engine", default="vllm")
    parser.add_argument("--hub")
    parser.add_argument("--lines", type=int, default=10_000)
    options = parser.parse_args()
    peak, per_line = [0], []
    threading.Thread(target=watch_memory, args=[peak], daemon=True).start()
    with tempfile.TemporaryDirectory() as folder, wb.engine(options.engine, hub=options.hub) as engine:
        for lines in (100, options.lines // 10, options.lines):  # the first warms the engine
            log = write_log(Path(folder, f"{lines}.jsonl"), lines)
            start = time.perf_counter()
            repr(wb.run(engine, outputs=log, model=MODEL, out=folder))
            per_line.append((time.perf_counter() - start) / lines)
            print(f"{lines:>7,} lines: {per_line[-1] * 1e3:5.1f} ms a line, {peak[0] / 1e6:,.0f} MB at the peak")
    growth = per_line[2] / per_line[1]
    print(f"A line of the long log takes {growth:.2f} times as long. The target is {MOST_GROWTH}.")
    sys.exit(growth > MOST_GROWTH or peak[0] > MOST_BYTES)


if __name__ == "__main__":
    main()
