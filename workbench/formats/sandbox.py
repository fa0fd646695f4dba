"""Running chat templates. A template is a stranger's program, so it runs in Jinja's sandbox in a process of its own.

That process is ended when one rendering takes too much time or memory, and it leaves when its input closes.
"""

import json
import os
import subprocess
import sys
import threading
from functools import cache
from pathlib import Path
from typing import Literal

from workbench.errors import InputError
from workbench.trace import Json

# Whose Jinja runs it. vLLM and SGLang use that of transformers, which is the stricter.
Dialect = Literal["transformers", "llama.cpp"]
CPU_SECONDS = 3
MAX_TEMPLATE_CHARACTERS = 1_000_000
_lock = threading.Lock()


class TemplateRefused(InputError):
    """The template raised an error for these messages."""

    def __init__(self, words: str, line: int | None = None) -> None:
        super().__init__(words)
        self.words, self.line = words, line


class BrokenTemplate(InputError):
    """The template is no Jinja, or does not finish."""


def render_template(text: str, variables: Json, dialect: Dialect = "transformers") -> str:
    if len(text) > MAX_TEMPLATE_CHARACTERS:
        raise BrokenTemplate("The chat template is longer than a million characters. Check that it is a template.")
    with _lock:
        worker = _worker(os.getpid())
        assert worker.stdin and worker.stdout
        line = ""
        try:
            worker.stdin.write(json.dumps([text, variables, dialect]) + "\n")
            worker.stdin.flush()
            line = worker.stdout.readline()
        except BrokenPipeError:
            pass
        finally:
            if not line:  # it has died, or we were interrupted and its answer would go to the next caller
                _worker.cache_clear()
                worker.kill()
                worker.communicate()
    if not line:
        cause = f"did not finish within {CPU_SECONDS} seconds and its memory limit"
        raise BrokenTemplate(f"The chat template {cause}. Look for a loop in it that runs too long.")
    outcome, answer, *where = json.loads(line)
    if outcome == "broken":
        raise BrokenTemplate(f"The chat template cannot run: {answer}. Mend it, or give the model's own file.")
    if outcome == "refused":
        raise TemplateRefused(answer, *where)
    return str(answer)


@cache
def _worker(owner: int) -> "subprocess.Popen[str]":
    """One for each process, since a forked one must not share its parent's pipes."""
    command = [sys.executable, "-P", str(Path(__file__).with_name("sandbox_worker.py")), str(CPU_SECONDS)]
    pipe = subprocess.PIPE
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, text=True)
