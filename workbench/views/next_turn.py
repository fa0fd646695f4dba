"""The prefix of a case and of a run, for the terminal, the stepper and a page."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from workbench.judge.case import Case
from workbench.judge.prefix import Prefix
from workbench.runs.run import Run
from workbench.text import counted, utf8
from workbench.views.html import Html, render
from workbench.views.notes import prefix_note
from workbench.views.runs import Runs

_AROUND = 160  # characters on each side of a break
_MOST_PRINTED = 3


class Breaks(NamedTuple):
    """The cases of one model that break the prefix alike."""

    model: str
    prefix: Prefix
    cases: list[Case]


def breaks_among(cases: Iterable[Case]) -> list[Breaks]:
    """The commonest first."""
    groups: dict[object, Breaks] = {}
    for case in cases:
        if (prefix := case.setup.prefix) and prefix.is_fault:
            model = case.setup.model or case.family
            groups.setdefault((model, prefix.layer, prefix.change), Breaks(model, prefix, [])).cases.append(case)
    return sorted(groups.values(), key=lambda group: -len(group.cases))


def prefix_tally(cases: Sequence[Case]) -> str | None:
    tried = [case.setup.prefix for case in cases if case.setup.prefix]
    layers = Counter(prefix.layer for prefix in tried if prefix.is_fault)
    by_layer = ", ".join(f"{count} by the {layer}" for layer, count in layers.most_common())
    words = f"The prefix breaks in {layers.total()} of {counted(len(tried), 'next turn')}"
    return None if not tried else f"{words}: {by_layer}." if layers else f"{words}."


def prefix_lines(run: Run) -> list[str]:
    lines = [f"  {tally}"] if (tally := prefix_tally(run.cases)) else []
    for _, prefix, cases in breaks_among(run.cases)[:_MOST_PRINTED]:
        lines.append(f"  {len(cases):>8,} It {prefix.change} ({prefix.layer}), as after {cases[0].fixture_id}")
    return lines


def prefix_section(runs: Runs) -> Html:
    cases = runs.only.cases
    return render("next_turn", tally=prefix_tally(cases), groups=breaks_among(cases))


def lined_up(case: Case) -> dict[str, str | None] | None:
    """What both prompts share up to the break, and how each goes on. A saved case has only its output to show."""
    prefix = case.setup.prefix
    if prefix is None or case.fixture is None:
        return None
    if turn := case.next_turn:
        at = len(turn.prompt) + turn.kept
        shared, was, now = turn.said[:at], turn.said[at:], turn.next_prompt[at:]
    else:
        output = utf8(case.fixture.raw)
        at = max(prefix.byte, 0) if prefix.layer else len(output)
        shared, was, now = output[:at].decode(errors="ignore"), output[at:].decode(errors="ignore"), None
    return {
        "state": prefix.state if prefix.is_fault or not prefix.layer else "note",
        "message": prefix_note(case) or prefix.message(case.tokens),
        "shared": "…" * (len(shared) > _AROUND) + shared[-_AROUND:],
        "was": _start_of(was),
        "now": now and _start_of(now),
    }


def _start_of(text: str) -> str:
    return text[:_AROUND] + "…" * (len(text) > _AROUND)
