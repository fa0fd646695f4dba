"""Causes: failures grouped by what their findings say, with no rule about any one fixture or engine."""

from collections.abc import Iterable
from dataclasses import dataclass

from workbench.judge.case import Case, Mode
from workbench.judge.findings import Finding, Kind
from workbench.judge.harm import HARMS, Harm
from workbench.judge.triggers import trigger

# Of two findings that explain a harm, the one whose kind comes first here is taken as its root.
_EFFECTS: dict[Kind, str] = {
    "phantom-call": "a call is handed out that should not be",
    "index-reused": "two calls get one index, so a client merges them",
    "missing-call": "a call is lost",
    "invalid-json": "the arguments are not valid JSON",
    "parser-error": "the parser raises",
    "index-missing": "the calls' indices do not count up from 0",
    "changed-type": "a value changes its type or precision",
    "dropped-whitespace": "whitespace is dropped from {}",
    "dropped-text": "text is dropped from {}",
    "added-text": "text is added to {}",
    "leaked-marker": "a marker leaks into {}",
    "misrouted-text": "text from elsewhere ends up in {}",
    "modes-disagree": "streaming and not streaming leave different text",
}
_PHANTOM_EFFECTS: dict[Harm, str] = {
    "client-error": "a call that cannot be parsed is handed out as finished",
    "cut-call": "the unfinished call is handed out with valid arguments, flagged as cut",
    "harmless": "fragments of a call come out, and the response says that it is not whole",
}


@dataclass(frozen=True)
class Signature:
    """What failures with one cause share."""

    harm: Harm
    kind: Kind
    place: str
    mode: Mode | None
    trigger: str

    @property
    def sentence(self) -> str:
        text = _EFFECTS[self.kind].format(self.place)
        if self.kind == "phantom-call":
            text = _PHANTOM_EFFECTS.get(self.harm, text)
        if self.trigger:
            text = f"when {self.trigger}, {text}"
        if self.mode not in (None, Mode.EVERY):
            text = f"{text}, {self.mode}"
        return f"{text[0].upper()}{text[1:]}."


@dataclass(frozen=True)
class Cause:
    signature: Signature
    cases: tuple[Case, ...]  # the smallest first

    @property
    def example(self) -> Case:
        return self.cases[0]

    @property
    def smallest_delta(self) -> int | None:
        """For a cause that needs multi-token deltas, the fewest tokens in one that show it in any of its cases."""
        return min((case.smallest_delta for case in self.cases if case.smallest_delta), default=None)


def causes(cases: Iterable[Case]) -> list[Cause]:
    """The most harmful first, and of those the most common."""
    groups: dict[Signature, list[Case]] = {}
    for case in cases:
        if found := signature(case):
            groups.setdefault(found, []).append(case)
    found_causes = [Cause(key, tuple(sorted(group, key=_size))) for key, group in groups.items()]
    return sorted(found_causes, key=lambda cause: (HARMS.index(cause.signature.harm), -len(cause.cases)))


def _size(case: Case) -> tuple[int, str]:
    return len(case.fixture.raw) if case.fixture else 0, case.fixture_id


def signature(case: Case) -> Signature | None:
    finding = main_finding(case)
    if finding is None or case.truth is None or case.harm is None:
        return None
    found_trigger = trigger(case.truth, finding, case.mode is Mode.MULTI_TOKEN)
    return Signature(case.harm, finding.kind, place_of(finding), case.mode, found_trigger)


def can_be_a_cause(finding: Finding) -> bool:
    return not finding.soft and finding.kind in _EFFECTS


def main_finding(case: Case) -> Finding | None:
    """The fault that does the case's harm, in a strategy that shows that harm. The others mostly follow from it."""
    if (harm := case.harm) is None:
        return None
    candidates = [finding for finding in case.findings if can_be_a_cause(finding)]

    def rank(finding: Finding) -> tuple[bool, bool, int, int]:
        is_elsewhere = set(finding.strategies).isdisjoint(case.harmed_strategies)
        return is_elsewhere, not _explains(finding, harm), list(_EFFECTS).index(finding.kind), finding.start

    return min(candidates, key=rank, default=None)


def _explains(finding: Finding, harm: Harm) -> bool:
    is_in_a_call = finding.field.startswith("tool_calls[")
    loses_a_call = finding.kind in ("missing-call", "invalid-json")
    match harm:
        case "wrong-call" | "cut-call":
            return is_in_a_call and not loses_a_call
        case "lost-call":
            return loses_a_call or finding.kind in ("index-reused", "index-missing")
        case "client-error":
            return finding.kind in ("parser-error", "phantom-call", "index-missing")
        case "damaged-text":
            return finding.field in ("content", "reasoning_content")
        case "harmless":
            return True


def place_of(finding: Finding) -> str:
    if "{}" not in _EFFECTS.get(finding.kind, ""):
        return ""
    if ".arguments" in finding.field:
        return "an argument"
    return {"content": "the content", "reasoning_content": "the reasoning"}.get(finding.field, "a call's name")
