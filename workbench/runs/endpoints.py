"""Where an engine's other endpoints give something else than its Chat Completions."""

from collections.abc import Sequence
from dataclasses import dataclass

from workbench.judge.case import Case
from workbench.judge.harm import HARMS, worst_harm
from workbench.runs.run import Run


@dataclass(frozen=True)
class EndpointPair:
    """A run through another endpoint, and the same build's run through `chat`."""

    chat: Run
    other: Run
    alike: int  # fixtures that end the same way on both
    differences: list[tuple[Case, Case]]  # on `chat` and on the other, the other's worst harm first


def endpoint_pairs(runs: Sequence[Run]) -> list[EndpointPair]:
    pairs = []
    for other in runs:
        on_chat = [run for run in runs if run.engine.api is None and _build(run) == _build(other)]
        if on_chat and other.engine.api:
            pairs.append(_pair(max(on_chat, key=lambda run: len(run.cases)), other))
    return pairs


def _build(run: Run) -> object:
    return run.engine.subject, run.engine.version, run.engine.label, run.engine.flags


def _pair(chat: Run, other: Run) -> EndpointPair:
    on_chat = {case.fixture_id: case for case in chat.cases}
    both = [(on_chat[case.fixture_id], case) for case in other.cases if case.fixture_id in on_chat]
    both = [(one, two) for one, two in both if _tells(one) and _tells(two)]
    differences = [(one, two) for one, two in both if _ending(one, two) != _ending(two, one)]
    differences.sort(key=lambda cases: HARMS.index(cases[1].harm) if cases[1].harm else len(HARMS))
    return EndpointPair(chat, other, len(both) - len(differences), differences)


def _tells(case: Case) -> bool:
    """A crash of ours, or a parser that the engine lacks, says nothing about an endpoint."""
    return case.was_replayed or case.blocked or case.refused


def _ending(case: Case, other: Case) -> str | None:
    """The worst harm over the strategies that both tried, so that trying fewer is no difference."""
    if not case.was_replayed:
        return case.shown_status
    tried = other.harms or case.harms
    return worst_harm(harm for strategy, harm in case.harms.items() if strategy in tried)
