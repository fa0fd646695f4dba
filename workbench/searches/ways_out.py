"""Ways round a fault. One is given only if the fault's own cases come out right with it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from workbench.corpus.schema_changes import schema_changes
from workbench.engines.base import Engine
from workbench.engines.versions import version_order
from workbench.errors import WorkbenchError
from workbench.files import notify
from workbench.judge.case import Case
from workbench.judge.harm import HARMFUL
from workbench.runs.ranking import scenario_name
from workbench.runs.replay import replay_case
from workbench.runs.run import Run
from workbench.searches.risks import Replay, Risk
from workbench.trace import NONSTREAM

Kind = Literal["request", "flags", "release", "schema", "made parser"]
MOST_RETRIED = 10  # cases of one fault; a log may have thousands


class WayOut(NamedTuple):
    kind: Kind
    advice: str
    command: str | None = None


@dataclass
class OtherSetup:
    """Another way to serve the model on the same engine."""

    way: WayOut
    start: Callable[[], Engine]  # which gives the same engine each time
    obstacle: str | None = None  # why it could not be tried

    def mends(self, cases: Sequence[Case]) -> bool:
        try:
            engine = None if self.obstacle else self.start()
        except WorkbenchError as error:
            self.obstacle, engine = str(error), None
            notify(f"A way out could not be tried: {error}")
        return engine is not None and all(
            case.fixture
            and _is_mended(case, replay_case(engine, case.fixture, tokens=case.tokenization, thorough=True))
            for case in cases[:MOST_RETRIED]
        )


def _is_mended(before: Case, after: Case | None) -> bool:
    if after is None or after.harm in HARMFUL:
        return False
    if before.is_malformed:
        return after.was_replayed or after.blocked
    is_about_the_prefix = before.was_replayed and before.harm not in HARMFUL
    return after.prefix == "kept" if is_about_the_prefix else after.was_replayed


def by_request(cases: Sequence[Case], streams: bool) -> Iterator[WayOut]:
    """The cases have shown this themselves."""
    streaming = "Keep streaming, as your request does." if streams else "Stream the response."
    for is_whole, advice in ((False, streaming), (True, "Do not stream the response.")):
        harms = [[harm for name, harm in case.harms.items() if (name == NONSTREAM) == is_whole] for case in cases]
        if all(case.harm in HARMFUL for case in cases) and all(own and not {*own} & {*HARMFUL} for own in harms):
            yield WayOut("request", advice)


def by_schema(risks: Sequence[Risk], replay: Replay) -> Iterator[WayOut]:
    """The smallest change that mends them all."""
    changes = [dict(schema_changes(risk.call, risk.argument)) if risk.call else {} for risk in risks[:MOST_RETRIED]]
    for advice in changes[0] if changes else ():
        pairs = zip(risks, changes, strict=False)
        if all(advice in own and _is_mended(risk.case, replay(own[advice])) for risk, own in pairs):
            yield WayOut("schema", advice)
            return


def by_recorded_build(shown: Sequence[Case], recorded: Sequence[Run]) -> Iterator[WayOut]:
    """A newer build that does not install itself, and so is known only by the scenarios that it was recorded on.

    `shown` are the scenarios that have the fault here.
    """
    for run in recorded if shown else ():
        build, ours = run.engine, shown[0].build
        if build.name != ours.name or build.is_installable or not build.is_plain:
            continue
        theirs = {case.fixture_id: case for case in run.cases}
        is_newer = ours.is_installable and ours.is_plain and version_order(build.version) > version_order(ours.version)
        if is_newer and all(_is_mended(case, theirs.get(case.fixture_id)) for case in shown):
            names = ", ".join(scenario_name(case.fixture) for case in shown[:3] if case.fixture)
            yield WayOut("release", f"Upgrade. Our recorded run of {run.name} gets the scenario {names} right.")
