"""The command line. Commands import their work when called, so that `--help` is quick."""

import gc
import signal
import sys
from typing import Any

import typer
from typer.core import TyperGroup

from workbench.cli import case_commands, check_command, diagnosis_commands, run_commands, search_commands, turn_commands
from workbench.errors import WorkbenchError
from workbench.files import notify

# The first command of each job is the one to start with.
JOBS = {
    "Check a model before you deploy it": ("check", "fit", "make-parser", "prompt", "run", "report", "compare"),
    "Debug one output": ("replay", "explain", "sweep", "shrink", "bisect", "bug-report", "retest", "hunt", "cost"),
    "Diagnose a capture of your application's traffic": ("doctor", "serve", "probe"),
    "Set up": ("lab", "engines", "validate"),
}
_HELP = """Replay tool calls through real inference engines, and find the token where the parser went wrong.

\b
Check a model:       workbench check MODEL --request request.json
Debug one output:    workbench replay FILE --request request.json --engine vllm
Diagnose a capture:  workbench doctor FILE
"""


class _ByJob(TyperGroup):
    def format_commands(self, context: Any, formatter: Any) -> None:
        for job, names in JOBS.items():
            with formatter.section(job):
                formatter.write_dl([(f"{name:11}", self.commands[name].get_short_help_str(200)) for name in names])


app = typer.Typer(
    cls=_ByJob,
    help=_HELP,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for commands in (check_command, run_commands, case_commands, search_commands, diagnosis_commands, turn_commands):
    app.add_typer(commands.app)


def main() -> None:
    # jsonschema would spend seconds loading this grammar, for a string format that nothing here checks.
    sys.modules.setdefault("rfc3987_syntax", None)  # type: ignore[arg-type]
    gc.set_threshold(50_000)  # each search for cycles holds up every job and stream, and there are few to find
    # A CI service or a closed terminal stops a command as Ctrl-C does, so that finished work is saved.
    for name in ("SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)
        if number and signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
    try:
        app(prog_name="workbench")
    except WorkbenchError as error:
        notify(f"error: {error}")
        sys.exit(error.exit_status)
    except OSError as error:
        notify(f"error: {error}. Check that path's permissions and the free space.")
        sys.exit(WorkbenchError.exit_status)
