"""Ranking an engine's parsers for a model, by replaying the scenarios through them.

There are thousands of pairs of a tool parser and a reasoning parser. So each kind is shortlisted on a few scenarios,
and only the promising pairs get them all.
"""

import threading
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from difflib import SequenceMatcher, get_close_matches

from workbench.corpus.fixture import Fixture
from workbench.corpus.generate import fixtures_for, notify_skipped
from workbench.corpus.script import Script
from workbench.corpus.tokens import tokenize
from workbench.engines.base import Engine, Replay
from workbench.engines.build import Build
from workbench.engines.python.engine import PythonEngine
from workbench.engines.python.parsers import NoParser, Parsers
from workbench.errors import InputError
from workbench.files import notify
from workbench.formats.models import Model
from workbench.judge.case import Case
from workbench.judge.harm import HARMFUL, HARMS
from workbench.runs.replay import describe, replay_case
from workbench.runs.standing import blocks_sound_output, is_judged
from workbench.trace import NONSTREAM
from workbench.wire.request import Request, plain_request

_STRATEGIES = ("token", "every:3", "one")  # plain streaming, speculative decoding, and a server that lags behind
_TRUNCATIONS = ("cut-in-value", "cut-in-reasoning")
_ALSO_BY_DEFAULT = ("one-call", "answer", "reasoned-call", "reasoned-answer")
_REASONING_FINALISTS = 3
_best: dict[tuple[str, Model, str | None], Parsers | None] = {}
_best_lock = threading.Lock()  # the jobs of one run meet a model at the same time


@dataclass(frozen=True)
class ParserTrial:
    """Some scenarios, as one choice of parsers serves them."""

    parsers: Parsers
    cases: tuple[Case, ...]  # the plainest call first

    @property
    def judged(self) -> list[Case]:
        return list(filter(is_judged, self.cases))

    @property
    def broken(self) -> list[Case]:
        return list(filter(_is_broken, self.cases))

    @property
    def passed(self) -> int:
        return sum(map(_passes, self.cases))

    @property
    def returns_the_call(self) -> bool:
        return _returns_the_call(self.cases[0])

    @property
    def badness(self) -> tuple[int, ...]:
        """Lower is better: first by the scenarios that it misses, then by how bad those are."""
        harms = Counter(case.harm for case in self.cases)
        return sum(map(_misses, self.cases)), *(harms[harm] for harm in HARMS)


@dataclass
class Ranking:
    trials: list[ParserTrial] = field(default_factory=list)  # the best first
    tried: int = 0  # tool parsers
    not_judged: dict[str, str] = field(default_factory=dict)  # tool parsers that gave no response, and why
    only_whole: set[str] = field(default_factory=set)  # those that lose the plain call only when streaming


def scenarios_of(model: Model, engine: Engine) -> list[Fixture]:
    """All the sound output that a run of the model replays, the plainest call first."""
    built = fixtures_for(model, hub=engine.settings.hub)
    notify_skipped(built.skipped)
    return sound_among(built.fixtures)


def sound_among(fixtures: Iterable[Fixture]) -> list[Fixture]:
    """The plainest call first."""
    sound = [fixture for fixture in fixtures if not fixture.is_malformed]
    return sorted(sound, key=lambda fixture: scenario_name(fixture) != "one-call")


def by_default(fixtures: Iterable[Fixture]) -> list[Fixture]:
    """A few without a thinking switch. Most requests have none, and another model's parser may assume the opposite."""
    return [
        replace(fixture, id=f"{fixture.id}-by-default", request=plain_request(fixture.tools))
        for fixture in fixtures
        if scenario_name(fixture) in _ALSO_BY_DEFAULT and fixture.thinking == fixture.model.thinks
    ]


def _counts_in_a_contest(fixture: Fixture) -> bool:
    """A long argument would take most of the time, and many truncations would outvote the wrong calls."""
    return "long-arguments" not in fixture.tags and (not fixture.truncated or scenario_name(fixture) in _TRUNCATIONS)


def scenario_name(fixture: Fixture) -> str:
    return fixture.id.partition("--")[2]


def rank_parsers(
    engine: PythonEngine,
    fixtures: Sequence[Fixture],
    stopping: threading.Event,
    usual: Parsers | None = None,
    is_eligible: Callable[[Parsers], bool] = lambda _: True,
) -> Ranking:
    """Every pair in the result returns the first fixture's call. Of equals, the nearest to the `usual` is first."""
    telling = [*filter(_counts_in_a_contest, fixtures), *by_default(fixtures)]
    return _Contest(engine, telling, usual, is_eligible, stopping).run()


def best_fit(engine: PythonEngine, model: Model) -> Parsers:
    """The parsers for a model for which nobody has chosen any."""
    if model.engines.get(engine.name, {}).get("tool") == "":
        raise NoParser(f"{engine.name} had no tool parser for {model.repo} when last tried; `fit` tries again")
    key = repr(describe(engine)), model, engine.choice.given["reasoning"]
    with _best_lock:
        if key not in _best:
            notify(f"No flags of {engine.name} are known for {model.repo}, so its parsers are tried")
            try:
                trials = rank_parsers(engine, scenarios_of(model, engine), threading.Event()).trials
            except InputError as error:
                raise NoParser(f"no {engine.name} tool parser is known, and none can be fitted: {error}") from None
            _best[key] = trials[0].parsers if trials else None
    parsers = _best[key]
    if parsers is None:
        raise NoParser(f"none of the tool parsers of {engine.name} reads a plain call of {model.repo}")
    return parsers


class _Contest:
    def __init__(
        self,
        engine: PythonEngine,
        fixtures: Sequence[Fixture],
        usual: Parsers | None,
        is_eligible: Callable[[Parsers], bool],
        stopping: threading.Event,
    ) -> None:
        self._engine, self._fixtures, self._stopping, self._is_eligible = engine, fixtures, stopping, is_eligible
        self._misses = Counter[Fixture]()
        self._tokens = {fixture: tokenize(fixture, engine.settings.hub) for fixture in fixtures}
        self._cases: dict[tuple[Parsers, Fixture], Case] = {}
        tool, reasoning = engine.choice.given.values()
        self._tools = [tool] if tool and tool != "auto" else engine.choice.names("tool")
        self._reasonings: list[str | None] = [reasoning or None]
        if reasoning is None:
            self._reasonings += engine.choice.names("reasoning")
        self._usual = usual if usual and usual.tool in self._tools and usual.reasoning in self._reasonings else None
        self._ranking = Ranking(tried=len(self._tools))

    def run(self) -> Ranking:
        shortlist = sorted(self._shortlist(), key=self._preference)
        pairs = []
        if self._usual:
            pairs.append(self._usual)
        if shortlist:
            finalists = self._reasoning_finalists(shortlist[0])
            for pair in shortlist:
                pairs += [replace(pair, reasoning=name) for name in self._partners(pair, finalists)]
            for best in self._ranked(filter(self._is_eligible, pairs), self._fixtures)[:1]:
                pairs += [replace(best.parsers, reasoning=name) for name in finalists]
        self._ranking.trials = self._ranked(filter(self._is_eligible, pairs), self._fixtures)
        return self._ranking

    def _shortlist(self) -> list[Parsers]:
        """Each tool parser that returns the plain call: alone, or else behind its own reasoning parser."""
        alone = [Parsers(tool, self._reasonings[0], "best fit") for tool in self._tools]
        sound = [pair for pair in alone if self._reads_a_call(pair)]
        name = self._fixtures[0].model.label
        others = [pair for pair in alone if pair not in sound]
        if sound:  # each start of a server costs, so only the likely ones get a second chance
            others = [pair for pair in others if likeness(pair.tool or "", name)]
        paired = [replace(pair, reasoning=self._namesake(pair.tool)) for pair in others]
        return sound + [pair for pair in paired if pair not in alone and self._reads_a_call(pair)]

    def _namesake(self, tool: str | None) -> str | None:
        """The reasoning parser that was written to go with a tool parser, as far as names tell."""
        if self._usual and tool == self._usual.tool:
            return self._usual.reasoning
        names = get_close_matches(tool or "", list(filter(None, self._reasonings)), n=1)
        return names[0] if names else self._reasonings[0]

    def _reads_a_call(self, parsers: Parsers) -> bool:
        case = self._replay(parsers, self._fixtures[0], strategies=())
        if _returns_the_call(case):
            case = self._replay(parsers, self._fixtures[0], strategies=["token"])
            if not _returns_the_call(case):
                self._ranking.only_whole.add(str(parsers.tool))
        if case.parses:
            self._ranking.not_judged.pop(str(parsers.tool), None)
        elif parsers.reasoning == self._reasonings[0]:
            self._ranking.not_judged[str(parsers.tool)] = str(case.reason)
        return _returns_the_call(case)

    def _reasoning_finalists(self, leader: Parsers) -> list[str | None]:
        telling = [self._fixtures[0], *filter(_tells_reasoning_parsers_apart, self._fixtures[1:])]
        reasoned = [fixture for fixture in telling if "reasoning" in fixture.tags and not fixture.truncated]
        if not reasoned and _passes(self._replay(leader, telling[0], strategies=())):
            return [leader.reasoning]
        pairs = [leader]
        for name in self._reasonings:
            pair = replace(leader, reasoning=name)
            case = self._replay(pair, (reasoned or telling)[0], strategies=())
            if _passes(case):
                pairs.append(pair)
        trials = self._ranked(sorted(pairs, key=self._preference), telling)
        return [trial.parsers.reasoning for trial in trials[:_REASONING_FINALISTS]] or [leader.reasoning]

    def _partners(self, pair: Parsers, finalists: list[str | None]) -> list[str | None]:
        """A tool parser's namesake may do better with it than the best of the others does."""
        if finalists[0] is None:
            return [pair.reasoning]
        return [self._namesake(pair.tool), finalists[0]]

    def _ranked(self, pairs: Iterable[Parsers], fixtures: Sequence[Fixture]) -> list[ParserTrial]:
        """Each pair that was not behind the best so far."""
        trials: list[ParserTrial] = []
        for pair in dict.fromkeys(pairs):
            allowed = min((trial.badness[0] for trial in trials), default=len(fixtures))
            if trial := self._trial(pair, fixtures, allowed):
                trials.append(trial)
        return sorted(trials, key=lambda trial: (trial.badness, self._preference(trial.parsers)))

    def _preference(self, pair: Parsers) -> tuple[float, ...]:
        """Among equals: the usual pair, then names like the model's, and no reasoning parser where none is needed."""
        name = self._fixtures[0].model.label
        return (
            pair != self._usual,
            pair.tool != getattr(self._usual, "tool", None),
            -likeness(pair.tool or "", name),
            pair.reasoning is not None,
            -likeness(pair.reasoning or "", f"{pair.tool} {name}"),
        )

    def _trial(self, parsers: Parsers, fixtures: Sequence[Fixture], allowed: int) -> ParserTrial | None:
        """None as soon as it loses the plain call, or misses more scenarios than are allowed."""
        plain, missed = fixtures[0], 0
        # What other pairs have missed is likeliest to end this trial early.
        for fixture in [plain, *sorted(fixtures[1:], key=lambda fixture: -self._misses[fixture])]:
            if (parsers, fixture) not in self._cases:
                self._cases[parsers, fixture] = self._replay(parsers, fixture, _STRATEGIES)
            if _misses(self._cases[parsers, fixture]):
                self._misses[fixture] += 1
                missed += 1
            if missed > allowed or not _returns_the_call(self._cases[parsers, plain]):
                return None
        return ParserTrial(parsers, tuple(self._cases[parsers, fixture] for fixture in fixtures))

    def _replay(self, parsers: Parsers, fixture: Fixture, strategies: Sequence[str]) -> Case:
        if self._stopping.is_set():
            raise KeyboardInterrupt
        return replay_case(WithParsers(self._engine, parsers), fixture, strategies, self._tokens[fixture])


def _is_broken(case: Case) -> bool:
    return case.harm in HARMFUL or blocks_sound_output(case)


def _misses(case: Case) -> bool:
    return _is_broken(case) or not (case.parses or case.blocked)


def _passes(case: Case) -> bool:
    return bool(case.parses) and not _is_broken(case)


def _returns_the_call(case: Case) -> bool:
    """Whole, and one token a delta. The text around it may be wrong for want of a reasoning parser."""
    harms = [harm for strategy, harm in case.harms.items() if strategy in (NONSTREAM, "token")]
    return bool(harms) and all(harm in (None, "harmless", "damaged-text") for harm in harms)


def _tells_reasoning_parsers_apart(fixture: Fixture) -> bool:
    return any(word in scenario_name(fixture) for word in ("reason", "think", "answer", "by-default"))


def likeness(parser: str, name: str) -> float:
    """The longest run of letters and digits that they share. Of two parsers with the same, the shorter wins."""
    first, second = ("".join(filter(str.isalnum, text.lower())) for text in (parser, name))
    shared = SequenceMatcher(None, first, second).find_longest_match().size
    return shared - len(first) / 100 if shared > 2 else 0


class WithParsers(Engine):
    """The warm engine with other parsers."""

    def __init__(self, engine: PythonEngine, parsers: Parsers) -> None:
        self.name, self.settings = engine.name, engine.settings
        self._engine, self._parsers = engine, parsers

    def build(self) -> Build:
        return self._engine.build()

    def ignores(self, request: Request) -> list[str]:
        return self._engine.ignores(request)

    def api_for(self, request: Request) -> str:
        return self._engine.api_for(request)

    def prompt(self, model: Model, request: Request) -> str:
        return self._engine.prompt(model, request, self._parsers)

    def replay(self, script: Script, strategies: Sequence[str]) -> Replay:
        return self._engine.replay_with(script, strategies, self._parsers)
