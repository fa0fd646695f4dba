"""Which engine is the safest for one model. The index and `check` both ask here, so they cannot disagree."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from workbench.judge.case import Case
from workbench.judge.caveats import Caveat
from workbench.judge.harm import HARMFUL, HARMS_TO_CALLS

CAVEATS_OF_THE_OUTPUT = {"ambiguous-output", "large-deltas"}  # the others say that the setup may not be the real one


def blocks_sound_output(case: Case) -> bool:
    """For a forced call, an engine may demand JSON in place of the model's format. That is how it enforces one."""
    return case.blocked and not case.is_malformed and "x-forced" not in case.tags


def is_judged(case: Case) -> bool:
    """A replay that went wrong says nothing of the engine. A grammar that forbids the model's output does."""
    return case.was_replayed or blocks_sound_output(case)


@dataclass(frozen=True)
class Standing:
    """One engine among its rivals."""

    name: str
    compared: tuple[Case, ...]  # its sound output, of the fixtures that all of them judge

    @cached_property
    def setup_caveats(self) -> list[Caveat]:
        """Those that every result has, passes too. They hold for a blocked call as well, which records no setup."""
        found = [set(case.caveats) for case in self.compared if case.was_replayed]
        return sorted(set.intersection(*found) - CAVEATS_OF_THE_OUTPUT) if found else []

    @property
    def harmed(self) -> list[Case]:
        """The confirmed harms to calls."""
        return [case for case in self.compared if case.harm in HARMS_TO_CALLS and not case.caveats]

    @property
    def blocked(self) -> list[Case]:
        return list(filter(blocks_sound_output, self.compared))

    @property
    def in_doubt(self) -> list[Case]:
        """Harms to calls in a setup that is not confirmed. They count, or a setup that we guessed would always win."""
        unconfirmed = [case for case in self.compared if case.harm in HARMS_TO_CALLS and case.caveats]
        return [case for case in unconfirmed if CAVEATS_OF_THE_OUTPUT.isdisjoint(case.caveats)]

    @property
    def broken(self) -> int:
        return len(self.harmed) + len(self.blocked) + len(self.in_doubt)

    @property
    def risk(self) -> tuple[int, ...]:
        """Lower is safer: by the calls that go wrong, a setup in doubt, calls that run wrong unnoticed, other harms."""
        return (
            not self.compared,
            self.broken,
            bool(self.setup_caveats),
            sum(case.harm == "wrong-call" for case in (*self.harmed, *self.in_doubt)),
            sum(case.counted_as in HARMFUL for case in self.compared),
        )


def standings(cases_of: Mapping[str, Sequence[Case]]) -> list[Standing]:
    """The safest first. An engine that judges only a few fixtures is not compared, as it would leave the others few."""
    judged = {
        name: {case.fixture_id: case for case in cases if is_judged(case) and not case.is_malformed}
        for name, cases in cases_of.items()
    }
    most = max(map(len, judged.values()), default=0)
    rivals = {name: cases for name, cases in judged.items() if 2 * len(cases) > most}
    shared = [fixture for fixture in next(iter(rivals.values()), ()) if all(fixture in it for it in rivals.values())]
    found = [Standing(name, tuple(map(rivals[name].__getitem__, shared)) if name in rivals else ()) for name in judged]
    return sorted(found, key=lambda standing: standing.risk)
