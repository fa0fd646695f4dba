"""The section that says where an engine's other endpoints differ from its `chat`."""

from workbench.judge.case import Case
from workbench.judge.causes import main_finding
from workbench.runs.endpoints import api_of, endpoint_pairs
from workbench.views.html import Html, render
from workbench.views.runs import Runs


def endpoints(runs: Runs, links: bool = False) -> Html:
    """Show where each run through Messages, Responses or Ollama's own API differs from the same build's `chat`.

    Args:
        runs: Runs that hold both, such as the recorded ones.
        links: Link each case to its run's report, as the index of `workbench report` does.
    """
    return render("endpoints", pairs=endpoint_pairs(runs.members), api_of=api_of, why=_why, links=links)


def _why(on_chat: Case, on_other: Case) -> str:
    if on_other.reason:
        return on_other.reason
    if on_other.harm and (finding := main_finding(on_other)):
        if on_chat.harm and on_chat.finish_reason != on_other.finish_reason:
            return f"{finding.message} The finish reason is {on_other.finish_reason}, not {on_chat.finish_reason}."
        return finding.message
    finding = main_finding(on_chat)
    return f"Only on chat: {finding.message if finding else on_chat.reason or on_chat.verdict}"
