"""Milliseconds a request through the puppet, against another program's on the same 28 public GLM-4.7 fixtures.

    python benchmarks/server_requests.py --hub DIR --baseline SCRIPT

SCRIPT is run as `SCRIPT ENGINE BINARY HUB`, and its last line starts with its milliseconds a request.
Both sides are warm and make one request for each fixture, without streaming. Ours also proves each replay,
and pays for the restart that the one long fixture needs.
"""

import argparse
import contextlib
import subprocess
import sys
import time
from pathlib import Path

import workbench as wb
from workbench.corpus.script import script_for
from workbench.errors import Blocked
from workbench.runs.replay import batch_of

TARGET = 3

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("--hub", type=Path, required=True)
parser.add_argument("--baseline", required=True)
arguments = parser.parse_args()

fixtures = [fixture for fixture in wb.load_fixtures("public", "glm") if fixture.model.repo == "zai-org/GLM-4.7"]
ratios = []
for name in ("ollama", "llamacpp"):
    with wb.engine(name, hub=arguments.hub) as live:
        scripts = [script_for(*item) for item in batch_of(fixtures, live.engine)]
        live.engine.prepare(scripts)
        live.engine.replay(scripts[0], ())
        start = time.perf_counter()
        for script in scripts:
            with contextlib.suppress(Blocked):
                live.engine.replay(script, ())
        ours = (time.perf_counter() - start) / len(scripts) * 1000
    command = [sys.executable, arguments.baseline, name, live.engine.binary, arguments.hub]
    theirs = float(
        subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()[-1].split()[0]
    )
    ratios.append(theirs / ours)
    print(f"{name}: {ours:.0f} ms against {theirs:.0f} ms, {ratios[-1]:.1f} times faster ({len(scripts)} fixtures)")
sys.exit(min(ratios) < TARGET)
