"""Errors that users meet. Each message is one line: the cause, then the next step."""

from workbench.redact import mask
from workbench.text import for_python, printable


class WorkbenchError(Exception):
    """The workbench or an engine could not do its job."""

    exit_status = 3

    def __init__(self, message: str) -> None:
        super().__init__(mask(message))  # it may quote what the user gave

    def _render_traceback_(self) -> list[str]:
        # IPython shows this in place of a traceback, which would only bury the message.
        kind = InputError if isinstance(self, InputError) else type(self)
        return [f"{kind.__name__}: {printable(for_python(str(self)))}"]


class InputError(WorkbenchError):
    """Something that the user gave is wrong."""

    exit_status = 2


class ReplayError(WorkbenchError):
    """One replay crashed, hung or could not be trusted. It costs one case and says nothing about the parser."""


class Unsupported(WorkbenchError):
    """The engine cannot be asked about this output, for the reason given."""


class Refused(Unsupported):
    """The engine turned the request down. The message quotes its own words."""


class TemplateUnloadable(Unsupported):
    """The engine's own Jinja cannot run the model's chat template at all."""


class Blocked(Unsupported):
    """The engine's grammar refused a token of the script, so its parser never saw the output."""

    def __init__(self, reason: str, token: int) -> None:
        super().__init__(reason)
        self.token = token


class ScriptUnfinished(WorkbenchError, AssertionError):
    """A served model had turns left when the test ended."""
