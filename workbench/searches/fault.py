"""One fault of a case, and what makes another case's fault the same one."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace

from workbench.errors import InputError, WorkbenchError
from workbench.judge.case import Case, Mode
from workbench.judge.causes import Signature, can_be_a_cause, main_finding, place_of
from workbench.judge.checks import run_checks, status_of
from workbench.judge.compare import exception_type
from workbench.judge.findings import Finding
from workbench.judge.harm import Harm
from workbench.judge.triggers import trigger
from workbench.trace import NONSTREAM

_WHICH_ARGUMENT = re.compile(r"\[\d+\]|(?<=arguments).*", re.DOTALL)


@dataclass(frozen=True)
class Fault:
    """A finding in one response. A report's title, evidence and command all come from here, so they agree."""

    case: Case
    finding: Finding
    strategy: str  # of that response, which may be `nonstream`

    @property
    def harm(self) -> Harm | None:
        return self.case.harms.get(self.strategy)

    @property
    def mode(self) -> Mode:
        streams = set(self.finding.strategies) - {NONSTREAM}
        if not streams:
            return Mode.NONSTREAM if self.finding.strategies else Mode.EVERY
        if NONSTREAM in self.finding.strategies:
            return Mode.EVERY
        return Mode.STREAMING if "token" in streams else Mode.MULTI_TOKEN

    @property
    def cause(self) -> Signature | None:
        finding, truth = self.finding, self.case.truth
        if self.harm is None or truth is None or not can_be_a_cause(finding):
            return None
        found_trigger = trigger(truth, finding, self.mode is Mode.MULTI_TOKEN)
        return Signature(self.harm, finding.kind, place_of(finding), self.mode, found_trigger)

    @property
    def findings(self) -> list[Finding]:
        """This one first, then whatever else is wrong with the same response."""
        others = [other for other in self.case.findings if other is not self.finding]
        return [self.finding, *(other for other in others if self.strategy in other.strategies)]

    def found_in(self, case: Case) -> "Fault | None":
        """The same fault in another case. If less had to be the same, shrinking would slip to another bug."""
        for finding in case.findings:
            for strategy in _simplest_first(finding):
                other = Fault(case, finding, strategy)
                if other._identity == self._identity and self._sides <= other._sides:
                    return other
        return None

    @property
    def _identity(self) -> tuple[object, ...]:
        finding, raised = self.finding, None
        if finding.kind == "parser-error":
            raised = exception_type(self.case.parses[self.strategy])
        field = _WHICH_ARGUMENT.sub("", finding.field)
        return self.harm, finding.kind, field, finding.soft, raised, self.mode

    @property
    def _sides(self) -> set[str]:
        """The kinds of finding on the same bytes. They are one bug seen from several sides."""
        own, kinds = self.finding, set[str]()
        for other in self.case.findings:
            overlaps = other.start < own.end and own.start < other.end
            if overlaps and not other.soft and set(own.strategies) <= set(other.strategies):
                kinds.add(other.kind)
        return kinds


def fault_of(case: Case, strategies: Collection[str] = ()) -> Fault:
    """The most harmful fault, of those that the strategies show if any are given."""
    if case.status == "error":
        raise WorkbenchError(f"The replay on {case.engine} did not work: {case.reason}. Try again.")
    asked = _narrowed(case, strategies)
    candidates = list(filter(None, [main_finding(asked), *asked.findings]))
    if not candidates:
        why = case.reason or "it passes"
        raise InputError(f"{case.fixture_id} has no fault on {case.engine} ({why}). Take another.")
    # The response without streaming is always replayed, and its fault counts only if those asked for have none.
    harmed = {strategy for strategy in strategies if asked.harms.get(strategy)}
    finding = min(candidates, key=lambda it: it.kind == "modes-disagree" or harmed.isdisjoint(it.strategies))

    def rank(strategy: str) -> tuple[bool, bool]:
        return strategy not in asked.harmed_strategies, strategy not in strategies

    strategy = min(_simplest_first(finding), key=rank)
    # The whole case knows which other strategies show the same.
    for whole in case.findings:
        is_alike = (whole.kind, whole.field) == (finding.kind, finding.field) and strategy in whole.strategies
        if is_alike and (whole.start == finding.start or whole.kind == "parser-error"):
            return Fault(case, whole, strategy)
    return Fault(case, finding, strategy)


def _simplest_first(finding: Finding) -> list[str]:
    ordered = sorted(finding.strategies, key=lambda name: (name != "one", name != "token", name == NONSTREAM))
    return ordered or [NONSTREAM]


def _narrowed(case: Case, strategies: Collection[str]) -> Case:
    """The case as it would be if only these streams had been replayed."""
    if not strategies or case.fixture is None or not case.parses:
        return case
    kept = [name for name in case.parses if name == NONSTREAM or name in strategies]
    parses = {name: case.parses[name] for name in kept}
    traces = {name: case.traces[name] for name in kept if name in case.traces}
    checks = tuple(run_checks(case.fixture, parses, case.synthetic))
    return replace(case, parses=parses, traces=traces, checks=checks, status=status_of(checks, case.synthetic))
