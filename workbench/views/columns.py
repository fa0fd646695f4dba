"""Which of many runs speak for an engine in the index. That is settled for each model apart."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from workbench.engines.reference import REFERENCE
from workbench.engines.versions import version_order
from workbench.formats.models import repo_named
from workbench.judge.case import Case
from workbench.runs.changes import has_regressed
from workbench.runs.run import OUR_TOOL, Run


@dataclass(frozen=True, eq=False)
class Column:
    """One engine, with all its runs."""

    name: str
    aside: str | None  # why it is not ranked among the engines
    runs: list[Run]  # the one with the best claim first

    @cached_property
    def by_model(self) -> dict[str | None, list[Case]]:
        """Each model's cases, all of one build. Those whose harm cannot be told, for want of a fixture, have None."""
        builds: dict[str | None, dict[object, dict[str, Case]]] = {}
        for run in self.runs:
            build = run.engine.run_name, _code_of(run), tuple(run.engine.flags)
            for case in run.cases:
                builds.setdefault(_model_of(case, run), {}).setdefault(build, {}).setdefault(case.fixture_id, case)
        return {model: _first_of_fair_size(list(found.values())) for model, found in builds.items()}

    @property
    def cases(self) -> list[Case]:
        return [case for cases in self.by_model.values() for case in cases]

    @cached_property
    def shown(self) -> list[Run]:
        names = {case.engine for case in self.cases}
        return [run for run in self.runs if run.name in names]

    @property
    def regressed(self) -> Iterator[Case]:
        """The cases that are worse than on the latest earlier build that ran their fixture."""
        for run in self.shown:
            others = [it for it in self.runs[self.runs.index(run) :] if _code_of(it) != _code_of(run)]
            earlier = [it for it in others if it.engine.is_plain and not it.partial]
            before = {case.fixture_id: case for it in reversed(earlier) for case in it.cases}
            cases = (case for case in self.cases if case.engine == run.name and case.fixture_id in before)
            yield from (case for case in cases if has_regressed(before[case.fixture_id], case))


def columns_of(runs: Iterable[Run]) -> list[Column]:
    groups: dict[tuple[str, str | None], list[Run]] = {}
    for run in sorted(runs, key=_claim, reverse=True):
        groups.setdefault(_subject_of(run), []).append(run)
    return sorted((Column(*subject, group) for subject, group in groups.items()), key=lambda column: column.name)


def other_tool(run: Run) -> str | None:
    """What made the run, unless the workbench did. The spec's own tool gives only its version."""
    if run.tool.startswith(OUR_TOOL):
        return None
    return f"canitoolcall {run.tool}" if run.tool[:1].isdigit() else run.tool or "an unnamed tool"


def _subject_of(run: Run) -> tuple[str, str | None]:
    build = run.engine
    if tool := other_tool(run):
        return f"{build.subject} ({tool})", "Another tool's run, which may test the parser alone."
    if build.made_parser:
        return build.subject, "With a made parser in place of the engine's own."
    if build.name == REFERENCE:
        return build.name, "The workbench's own reader, which is no server."
    return build.name, None


def _claim(run: Run) -> tuple[object, ...]:
    """Of runs that ended in the same second, the later one has the higher number in its name."""
    build = run.engine
    newness = version_order(build.version), run.info.finished_at, len(run.name), run.name
    return build.api is None, build.is_plain, not run.partial, *newness


def _code_of(run: Run) -> object:
    return run.engine.version, run.engine.commit, run.engine.own_code


def _model_of(case: Case, run: Run) -> str | None:
    if run.is_summarized and case.setup.model:  # to ask for its fixture would load the traces
        return case.setup.model
    return repo_named(case.fixture.model.repo) if case.fixture else None  # a stranger's name goes into commands


def _first_of_fair_size(builds: list[dict[str, Case]]) -> list[Case]:
    """A few fixtures on a newer build must not hide all that is known of an older one."""
    most = max(map(len, builds))
    return next(list(cases.values()) for cases in builds if 2 * len(cases) > most)
