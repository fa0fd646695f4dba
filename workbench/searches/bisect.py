"""Finding the releases between which a fixture's result changed."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import NamedTuple

from workbench.engines.base import Engine
from workbench.engines.server.engine import ServerEngine
from workbench.engines.versions import version_order
from workbench.errors import InputError, WorkbenchError
from workbench.judge.case import Case
from workbench.judge.harm import HARMFUL
from workbench.models.downloads import NoSuchRelease, check_version, resolved
from workbench.runs.changes import Change, change_between


class BadReleases(NamedTuple):
    """A stretch of releases with one harm, and the judged release on each side of it, if there is one."""

    harm: str
    before: str | None
    first: str
    last: str
    after: str | None
    then: str  # what `after` is: fixed, bad in another way, blocked or refused

    @property
    def sentence(self) -> str:
        if self.first == self.last and self.before and not self.after:
            return f"Bad since {self.last}, the latest release that was tried."
        end = f"last in {self.last}, and {self.then} in {self.after}" if self.after else f"and still in {self.last}"
        return f"Bad since {self.first}{'' if self.before else ' or earlier'}, {end}."


@dataclass(frozen=True)
class Bisection:
    versions: list[str]  # all in the range, oldest first
    cases: dict[str, Case]  # of those that were judged
    skipped: dict[str, str]  # those that could not be, and why

    @property
    def changes(self) -> dict[tuple[str, str], Change]:
        """By the two releases between which each lies."""
        judged = [version for version in self.versions if version in self.cases]
        found = {(old, new): change_between(self.cases[old], self.cases[new]) for old, new in pairwise(judged)}
        return {releases: change for releases, change in found.items() if change}

    @property
    def bad_releases(self) -> list[BadReleases]:
        judged = [version for version in self.versions if version in self.cases]
        stretches = [(harm, list(run)) for harm, run in groupby(judged, lambda version: self.cases[version].harm)]
        found = []
        for place, (harm, versions) in enumerate(stretches):
            before = stretches[place - 1][1][-1] if place else None
            after = stretches[place + 1][1][0] if stretches[place + 1 :] else None
            if harm in HARMFUL:
                then = _state_of(self.cases[after]) if after else ""
                found.append(BadReleases(harm, before, versions[0], versions[-1], after, then))
        return found


def _state_of(case: Case) -> str:
    if not case.was_replayed:
        return case.shown_status
    return "bad in another way" if case.harm in HARMFUL else "fixed"


def bisect(
    versions: Sequence[str],
    replay: Callable[[str], Case],
    each: bool = False,
    differ: Callable[[Case, Case], object] = change_between,
) -> Bisection:
    """Halve every range whose ends differ, or with `each` try them all."""
    result = Bisection(list(versions), {}, {})

    def judged(place: int) -> bool:
        version = versions[place]
        if version not in result.cases and version not in result.skipped:
            try:
                case = replay(version)
            except WorkbenchError as error:
                result.skipped[version] = str(error)
            else:
                if case.shown_status in ("error", "unsupported"):
                    result.skipped[version] = str(case.reason)
                else:
                    result.cases[version] = case
        return version in result.cases

    def narrow(low: int, high: int) -> None:
        if each or differ(result.cases[versions[low]], result.cases[versions[high]]):
            from_the_middle = sorted(range(low + 1, high), key=lambda place: abs(2 * place - low - high))
            if middle := next(filter(judged, from_the_middle), None):
                narrow(low, middle)
                narrow(middle, high)

    places = range(len(versions))
    first = next(filter(judged, places), None)
    if first is not None:
        narrow(first, next(filter(judged, reversed(places))))
    return result


def versions_in(wanted: str, engine: Engine) -> list[str]:
    """The releases from A to B of `A..B`, or those of a list with commas. Oldest first."""
    first, dots, last = wanted.partition("..")
    named = [first, last] if dots else wanted.split(",")
    ends = sorted({check_version(version.strip()) for version in named}, key=version_order)
    if "version" not in engine.accepts:
        raise InputError(f"{engine.name} has no releases to install. Name a built-in engine.")
    if dots:
        oldest, newest = ends[0], ends[-1]
        known = engine.versions() if isinstance(engine, ServerEngine) else _on_index(engine.name, oldest, newest)
        within = [it for it in known if version_order(oldest) <= version_order(it) <= version_order(newest)]
        ends = sorted(within, key=version_order)
    if len(ends) < 2:
        raise InputError(f"{wanted!r} holds fewer than two releases of {engine.name}. Write OLDEST..NEWEST, or A,B,C.")
    return ends


def _on_index(name: str, oldest: str, newest: str) -> Iterator[str]:
    """uv knows the user's index but lists no versions, so it is asked for the newest below each."""
    bound = f"<={newest}"
    while True:
        try:
            entry = resolved(name + bound, "--only-binary", ":all:", doing=f"list the releases of {name}")
        except NoSuchRelease:
            return
        yield (version := check_version(entry["version"]))
        if version_order(version) <= version_order(oldest):
            return
        bound = f"<{version}"
