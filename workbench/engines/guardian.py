"""Runs a command, and takes it down with its children and its scratch folder when standard input closes.

The kernel closes that pipe however the workbench ends, `kill -9` included. Usage: guardian.py SCRATCH.
The command and its variables come as the first line of standard input.
"""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Callable


def main(scratch: str) -> int:
    try:
        line = sys.stdin.buffer.readline()
        return run(*json.loads(line)) if line.endswith(b"\n") else 0
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def run(command: list[str], env: dict[str, str]) -> int:
    done = threading.Event()
    try:
        child = subprocess.Popen(
            command, env=os.environ | env, stdin=subprocess.DEVNULL, start_new_session=True, close_fds=False
        )
    except OSError as error:
        print(f"cannot run {command[0]}: {error.strerror}", file=sys.stderr)
        return 127

    def finish_after(wait: Callable[[], object]) -> None:
        wait()
        done.set()

    signal.signal(signal.SIGTERM, lambda *_: done.set())
    for wait in (child.wait, lambda: os.read(0, 1)):
        threading.Thread(target=finish_after, args=(wait,), daemon=True).start()
    done.wait()
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(child.pid, signal.SIGKILL)
    status = child.wait()
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
