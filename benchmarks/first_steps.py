"""What a new user waits for, against an earlier commit: the first frame, and the report on the recorded runs.

    python benchmarks/first_steps.py [COMMIT]

Each runs in a new process with an empty cache. The first frame is CPU time from `import workbench` to `cases`, the
least of five. The report is wall time, and the peak of the memory that the command and its kernels hold together.
It exits 1 if a ratio is short of its target. It needs an idle machine.
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[1]
TARGETS = {"first frame, CPU seconds": 6, "report, seconds": 3, "report, MB": 3}
FIRST_FRAME = """
import time
start = time.process_time()
import workbench as wb
assert len(wb.load_runs().cases) > 9000
print(time.process_time() - start)
"""


def memory_of(process):
    """Pages that processes share count once."""
    total = 0
    for each in [process, *process.children(recursive=True)]:
        with suppress(psutil.Error):
            rollup = Path(f"/proc/{each.pid}/smaps_rollup").read_text()
            total += int(rollup.partition("Pss:")[2].split()[0]) if rollup else 0
    return total / 1024


def measure(tree):
    subprocess.run([sys.executable, "-m", "compileall", "-q", tree / "workbench"], check=True)
    with tempfile.TemporaryDirectory() as folder:
        options = {"cwd": folder, "env": os.environ | {"PYTHONPATH": str(tree), "WORKBENCH_CACHE": f"{folder}/cache"}}
        frame = min(float(subprocess.check_output([sys.executable, "-c", FIRST_FRAME], **options)) for _ in range(5))
        start, peak = time.perf_counter(), 0
        command = [sys.executable, "-m", "workbench", "report", tree / "data"]
        report = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options)
        while report.poll() is None:
            with suppress(psutil.Error, OSError):
                peak = max(peak, memory_of(report))
            time.sleep(0.1)
        assert report.returncode == 0 and len(list(Path(folder, "reports").glob("*.html"))) > 10
        return frame, time.perf_counter() - start, peak


with tempfile.TemporaryDirectory() as earlier:
    archive = subprocess.check_output(["git", "archive", *(sys.argv[1:] or ["4e7322f"])], cwd=ROOT)
    subprocess.run(["tar", "-x", "-C", earlier], input=archive, check=True)
    rows = list(zip(TARGETS.items(), measure(Path(earlier)), measure(ROOT), strict=True))
for (name, target), before, now in rows:
    print(f"{name}: {before:.2f} then, {now:.2f} now, {before / now:.1f} times (target {target})")
sys.exit(any(before / now < target for (_, target), before, now in rows))
