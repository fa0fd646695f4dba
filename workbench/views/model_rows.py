"""What the index says of each model: how to serve it on each engine, and what still breaks there.

It reads only what a run's summary holds, so that no trace is loaded.
"""

import tomllib
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, cached_property

from workbench.engines.serve_command import serve_command
from workbench.files import bundled, read_json, read_text
from workbench.formats.models import Model, known_model, models, without_format
from workbench.judge.case import Case
from workbench.judge.caveats import Caveat
from workbench.judge.harm import HARM_TITLES, HARMFUL
from workbench.runs.standing import Standing, is_judged, standings
from workbench.views.columns import Column
from workbench.views.score import severity

Faults = dict[tuple[str, str], list[Case]]  # by the verdict, and the cause in words
_BLOCKED = "The engine's grammar forbids sound output, so the model has to write something else."


@dataclass(frozen=True)
class Answer:
    """One engine for one model."""

    column: Column
    model: Model
    standing: Standing
    cases: list[Case]

    @cached_property
    def judged(self) -> list[Case]:
        return [case for case in self.cases if is_judged(case) and not case.is_malformed]

    @cached_property
    def first(self) -> Case:
        """The case to take the setup from, which a blocked one does not record."""
        return next((case for case in self.judged if case.was_replayed), self.judged[0])

    @cached_property
    def _alone(self) -> Standing:
        return Standing(self.column.name, tuple(self.judged))

    @property
    def broken(self) -> int:
        return self.standing.broken

    @property
    def broken_elsewhere(self) -> int:
        """In fixtures that some other engine does not judge."""
        return self._alone.broken - self.broken

    @property
    def command(self) -> str | None:
        """As `fit` gives it, but for the folder of a template, which there is in the cache of one machine."""
        setup, build = self.first.setup, self.first.build
        if setup.hides_tools or build.made_parser or (build.name in ("vllm", "sglang") and not setup.tool_parser):
            return None
        chosen = {
            "--tool-call-parser": setup.tool_parser,
            "--reasoning-parser": setup.reasoning_parser,
            "--chat-template": setup.template.file and f"examples/{setup.template.file}",
        }
        given = {word.partition("=")[0] for word in build.flags}
        flags = [word for flag, value in chosen.items() if value and flag not in given for word in (flag, value)]
        return serve_command(build.name, self.model, [*flags, *build.flags])

    @property
    def setup_caveats(self) -> list[Caveat]:
        return self._alone.setup_caveats

    @property
    def confirmed(self) -> Faults:
        blocked = [] if self.setup_caveats else self._alone.blocked
        return _by_sentence([*blocked, *(case for case in self.judged if case.counted_as in HARMFUL)])

    @property
    def unconfirmed(self) -> Faults:
        blocked = self._alone.blocked if self.setup_caveats else []
        return _by_sentence([*blocked, *(case for case in self.judged if case.is_unconfirmed)])

    @property
    def not_tested(self) -> Counter[str]:
        """Sound output, by the reason."""
        left = [case for case in self.cases if not is_judged(case) and not case.is_malformed]
        forced = "the request forces a call, and the engine then demands a syntax of its own"
        return Counter(forced if case.blocked else case.reason or case.shown_status for case in left)

    @staticmethod
    def trigger_of(case: Case) -> str:
        return _triggers().get(_scenario_of(case), case.fixture_id)


@dataclass(frozen=True)
class ModelRow:
    model: Model
    answers: list[Answer]  # the safest first
    asides: list[Answer]  # on the same fixtures, but not ranked
    alike: list[Model]  # known to write its format, and not replayed

    @property
    def compared(self) -> int:
        return len(self.answers[0].standing.compared) if self.answers else 0

    @property
    def safest(self) -> list[Answer]:
        level = [it for it in self.answers if it.standing.compared and it.broken == self.answers[0].broken]
        return [it for it in level if not it.setup_caveats] or level

    @cached_property
    def size(self) -> int:
        return max(len(answer.judged) for answer in (*self.answers, *self.asides))


def model_rows(columns: list[Column], asides: list[Column]) -> list[ModelRow]:
    repos = {repo for column in (*columns, *asides) for repo in column.by_model if repo}
    in_order = sorted(repos, key=lambda repo: (repo.rpartition("/")[2].lower(), repo))
    others = [model for model in models() if model.repo not in repos]
    return [_row(repo, columns, asides, others) for repo in in_order]


def _row(repo: str, columns: list[Column], asides: list[Column], others: list[Model]) -> ModelRow:
    model = known_model(repo) or without_format(repo, "", "", ())
    ran = {column.name: column for column in columns if repo in column.by_model}
    ranked = standings({name: column.by_model[repo] for name, column in ran.items()})
    answers = [Answer(ran[it.name], model, it, ran[it.name].by_model[repo]) for it in ranked]
    compared = {case.fixture_id for it in ranked for case in it.compared}
    apart = []
    for column in asides:
        if cases := column.by_model.get(repo):
            [standing] = standings({column.name: [it for it in cases if it.fixture_id in compared or not compared]})
            apart.append(Answer(column, model, standing, cases))
    alike = [other for other in others if (other.family, other.variant) == (model.family, model.variant)]
    return ModelRow(model, answers, apart, alike)


@cache
def _triggers() -> dict[str, str]:
    """What each of our outputs holds, by the end of its id. To check the scenarios' file would take a second."""
    scenarios = read_json(bundled("fixtures") / "scenarios.json")["scenarios"]
    hunted = tomllib.loads(read_text(bundled("fixtures") / "hunted.toml"))
    return {scenario["name"]: scenario["about"] for scenario in scenarios} | hunted


def _scenario_of(case: Case) -> str:
    return case.fixture_id.rpartition("--")[2]


def _by_sentence(cases: Iterable[Case]) -> Faults:
    """The worst first, and of each the commonest output first, which is the order of the scenarios."""
    places = {name: place for place, name in enumerate(_triggers())}
    groups: Faults = {}
    for case in sorted(cases, key=lambda case: (_gravity(case), places.get(_scenario_of(case), len(places)))):
        sentence = case.cause.sentence if case.cause else f"{HARM_TITLES[case.harm]}." if case.harm else _BLOCKED
        groups.setdefault((case.verdict, sentence), []).append(case)
    return groups


def _gravity(case: Case) -> tuple[int, int]:
    """A blocked call counts against an engine, so it comes before the harms that do not."""
    return case.harm in ("cut-call", "damaged-text"), severity(case)
