"""The command line. Commands import their work when called, so that `--help` is quick."""

import gc
import signal
import sys

import typer

from workbench.cli import case_commands, check_command, diagnosis_commands, run_commands, search_commands, turn_commands
from workbench.errors import WorkbenchError
from workbench.files import notify

app = typer.Typer(
    help="Replay tool calls through real inference engines, and find the token where the parser went wrong.",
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
