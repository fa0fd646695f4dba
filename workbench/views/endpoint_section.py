"""The section that says where an engine's other endpoints differ from its `chat`."""

from workbench.judge.case import Case
from workbench.runs.endpoints import endpoint_pairs
from workbench.views.html import Html, render
from workbench.views.runs import Runs


def endpoints(runs: Runs, links: bool = False) -> Html:
    """Show where each run through Messages, Responses or Ollama's own API differs from the same build's `chat`.

    Args:
        runs: Runs that hold both, such as the recorded ones.
        links: Link each case to its run's report, as the index of `workbench report` does.
    """
    return render("endpoints", pairs=endpoint_pairs(runs.members), why=_why, links=links)


def _why(on_chat: Case, on_other: Case) -> str:
    if on_other.reason:
        return on_other.reason
    if not on_other.harm:
        return f"Only on chat: {on_chat.reason or on_chat.message or on_chat.verdict}"
    if on_chat.harm and on_chat.finish_reason != on_other.finish_reason:
        return f"{on_other.message} The finish reason is {on_other.finish_reason}, not {on_chat.finish_reason}."
    return on_other.message
