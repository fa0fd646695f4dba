"""A fault: one finding with the harm that it does.

This is the one notion of "the same failure". The reports group cases by it, the shrinker keeps it, and a bug report
is about it, so they cannot disagree.
"""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from workbench.corpus.mistakes import KINDS
from workbench.judge.compare import exception_type
from workbench.judge.findings import Finding, Kind
from workbench.judge.harm import HARMS, Harm
from workbench.judge.source_map import SourceMap
from workbench.trace import NONSTREAM, Parse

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
_LOSE_A_CALL = ("missing-call", "invalid-json")
_WHICH_ARGUMENT = re.compile(r"\[\d+\]|(?<=arguments).*", re.DOTALL)

Harms = Mapping[str, Harm | None]  # by strategy


class Mode(StrEnum):
    """The ways of asking in which a harm shows."""

    EVERY = "in every mode"
    STREAMING = "only when streaming"
    MULTI_TOKEN = "only with multi-token deltas"
    NONSTREAM = "only without streaming"
    NOT_BY_TOKEN = "without streaming or with multi-token deltas"


def mode_of(harm: Harm | None, harms: Harms) -> Mode | None:
    """None if no single response does that harm."""
    harmed = [strategy for strategy, its_harm in harms.items() if harm and its_harm == harm]
    if not harmed:
        return None
    spares_single_tokens = "token" in harms and "token" not in harmed
    if NONSTREAM not in harmed:
        return Mode.MULTI_TOKEN if spares_single_tokens else Mode.STREAMING
    if len(harmed) == 1 < len(harms):
        return Mode.NONSTREAM
    return Mode.NOT_BY_TOKEN if spares_single_tokens else Mode.EVERY


@dataclass(frozen=True)
class Cause:
    """What faults of one sort share, whichever fixture and engine show them."""

    harm: Harm
    kind: Kind
    place: str
    mode: Mode | None
    trigger: str  # only what the fixture itself states; what else a fault needs shows only after shrinking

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
class Fault:
    finding: Finding
    harm: Harm | None
    cause: Cause | None  # None where it does no harm, or only follows from another fault
    strategies: tuple[str, ...]  # of the responses in which it does that harm, the simplest first
    raised: str | None  # the type of the exception that it is
    among: Sequence[Finding]  # all those of its case

    @property
    def strategy(self) -> str:
        return self.strategies[0]

    @property
    def needs_cuts(self) -> bool:
        """Whether a stream shows it, but not that of one token a delta."""
        return self.strategies != (NONSTREAM,) and "token" not in self.strategies

    @property
    def findings(self) -> list[Finding]:
        """Its own first, then whatever else is wrong with the same response."""
        others = [other for other in self.among if other is not self.finding and self.strategy in other.strategies]
        return [self.finding, *others]

    def recurs_as(self, other: "Fault") -> bool:
        """Whether a fault of another case is this one. If less had to be the same, shrinking would slip to another."""
        return other._identity == self._identity and self._sides <= other._sides

    @property
    def _identity(self) -> tuple[object, ...]:
        field = _WHICH_ARGUMENT.sub("", self.finding.field)
        return self.harm, self.cause, self.finding.kind, field, self.finding.soft, self.raised, self.needs_cuts

    @property
    def _sides(self) -> set[str]:
        """The kinds of finding on the same bytes. They are one bug seen from several sides."""
        own = self.finding
        overlapping = [other for other in self.among if other.start < own.end and own.start < other.end]
        return {other.kind for other in overlapping if not other.soft and set(self.strategies) <= set(other.strategies)}


def faults_of(
    source_map: SourceMap, findings: Sequence[Finding], parses: Mapping[str, Parse], harms: Harms, worst: Harm | None
) -> list[Fault]:
    """The one that does the `worst` harm comes first. The others mostly follow from it."""
    roots = list(filter(_can_be_a_root, findings))
    # Each response may be acceptable on its own, while the spec wants them alike. Then every root counts for that.
    is_placed = any(harms.get(strategy) == worst for root in roots for strategy in root.strategies)
    modes = {harm: mode_of(harm, harms) for harm in {*harms.values(), worst}}
    faults = []
    for finding in findings:
        is_root = _can_be_a_root(finding)
        for harm, strategies in _by_harm(finding, harms if is_placed or not is_root else {}, worst):
            cause = None
            if harm and is_root:
                cause = Cause(
                    harm, finding.kind, place_of(finding), modes[harm], _trigger(source_map, finding, modes[harm])
                )
            raised = exception_type(parses[strategies[0]]) if finding.kind == "parser-error" else None
            faults.append(Fault(finding, harm, cause, strategies, raised, findings))
    return sorted(faults, key=_rank)


def _by_harm(finding: Finding, harms: Harms, default: Harm | None) -> Iterator[tuple[Harm | None, tuple[str, ...]]]:
    groups: dict[Harm | None, list[str]] = {}
    for strategy in sorted(finding.strategies or [NONSTREAM], key=_simplest_first):
        groups.setdefault(harms.get(strategy) if harms else default, []).append(strategy)
    return ((harm, tuple(strategies)) for harm, strategies in groups.items())


def _simplest_first(strategy: str) -> tuple[bool, bool, bool]:
    return strategy != "one", strategy != "token", strategy == NONSTREAM


def _can_be_a_root(finding: Finding) -> bool:
    return not finding.soft and finding.kind in _EFFECTS


def _trigger(source_map: SourceMap, finding: Finding, mode: Mode | None) -> str:
    fixture = source_map.fixture
    if fixture.is_malformed and source_map.mistake in KINDS:
        return KINDS[source_map.mistake].words
    if fixture.truncated:
        if mode is Mode.MULTI_TOKEN and finding.kind in _LOSE_A_CALL:
            return ""  # the same cut output keeps that call in smaller deltas
        return "max_tokens cuts the output short"
    return "the output is off format" if fixture.expected is None or "malformed" in fixture.tags else ""


def _rank(fault: Fault) -> tuple[int, ...]:
    if fault.cause is None:
        return (len(HARMS),)
    finding, harm = fault.finding, fault.cause.harm
    return HARMS.index(harm), not _explains(finding, harm), list(_EFFECTS).index(finding.kind), finding.start


def _explains(finding: Finding, harm: Harm) -> bool:
    is_in_a_call = finding.field.startswith("tool_calls[")
    loses_a_call = finding.kind in _LOSE_A_CALL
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
    """Where in the message text was damaged. Empty for other kinds of finding."""
    if "{}" not in _EFFECTS.get(finding.kind, ""):
        return ""
    if ".arguments" in finding.field:
        return "an argument"
    return {"content": "the content", "reasoning_content": "the reasoning"}.get(finding.field, "a call's name")


def first_shown(faults: Sequence[Fault], strategies: Collection[str]) -> Fault | None:
    """The first fault that one of these strategies shows, with that strategy in the lead."""
    for fault in faults:
        if shown := [strategy for strategy in fault.strategies if strategy in strategies]:
            return replace(fault, strategies=tuple(dict.fromkeys([*shown, *fault.strategies])))
    return None
