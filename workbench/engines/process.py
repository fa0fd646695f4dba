"""A child process that cannot outlive the workbench."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from workbench.files import writing

# The user's other variables could hold keys, or point an engine at their own models and port.
_INHERITED = ("PATH", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "LANG", "LC_ALL")
_LOG_END = 20_000  # bytes


class Process:
    """Has a private `scratch` folder, which is its home and is removed when it ends."""

    def __init__(self, pass_fds: Sequence[int] = ()) -> None:
        with writing(Path(tempfile.gettempdir())):
            self.scratch = Path(tempfile.mkdtemp(prefix="workbench-"))
            self._log = tempfile.TemporaryFile()  # noqa: SIM115
        # At once, as what is written there before the command starts may spell a user's output.
        self._guardian = subprocess.Popen(
            [sys.executable, "-I", "-S", Path(__file__).with_name("guardian.py"), self.scratch],
            env={name: os.environ[name] for name in _INHERITED if name in os.environ},
            cwd=self.scratch,
            stdin=subprocess.PIPE,
            stdout=self._log,
            stderr=self._log,
            bufsize=0,
            pass_fds=pass_fds,
            start_new_session=True,  # so that a signal to our process group leaves it to clean up
        )

    def start(self, command: Sequence[str | Path], env: Mapping[str, str]) -> None:
        home = {"HOME": str(self.scratch), "TMPDIR": str(self.scratch)}
        assert self._guardian.stdin
        self._guardian.stdin.write(json.dumps([list(map(str, command)), home | dict(env)]).encode() + b"\n")

    @property
    def alive(self) -> bool:
        return self._guardian.poll() is None

    @property
    def log_size(self) -> int:
        return os.fstat(self._log.fileno()).st_size

    def log(self) -> str:
        """The end of what it has printed."""
        return self.log_since(max(self.log_size - _LOG_END, 0))

    @property
    def last_line(self) -> str:
        return self.log().strip().rpartition("\n")[2].strip()

    def log_since(self, start: int) -> str:
        text = os.pread(self._log.fileno(), self.log_size - start, start).decode(errors="replace")
        return text.replace(str(self.scratch), ".")

    def stop(self) -> None:
        if self._guardian.stdin:
            self._guardian.stdin.close()
            self._guardian.wait()
        shutil.rmtree(self.scratch, ignore_errors=True)
