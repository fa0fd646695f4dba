"""All that is known of serving one model on one engine: the fit, the user's tools, the prompt and the ways out."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from threading import Event

from workbench.corpus.fixture import Fixture
from workbench.corpus.own_tools import OwnCall
from workbench.corpus.strategies import DEFAULT_STRATEGIES
from workbench.corpus.triggers import PLAIN, TRIGGERS
from workbench.engines.base import Engine
from workbench.engines.python.engine import PythonEngine
from workbench.errors import ReplayError
from workbench.judge.case import Case
from workbench.judge.harm import HARMFUL, HARMS_TO_CALLS
from workbench.prompts.check import PromptCheck
from workbench.prompts.side_by_side import compare_prompt
from workbench.prompts.survey import survey
from workbench.runs.making import run_fixtures, run_of
from workbench.runs.ranking import WithParsers, scenario_name, sound_among
from workbench.runs.replay import batch_of, prepare, replay_case, with_smallest_delta_found
from workbench.runs.run import Run
from workbench.runs.standing import blocks_sound_output
from workbench.searches.brief import Brief
from workbench.searches.fit import Advice, Fit, fit
from workbench.searches.risks import Risk, ToolResults, risks_in, try_tools
from workbench.searches.ways_out import OtherSetup, WayOut, by_recorded_build, by_request, by_schema
from workbench.wire.protocols import PATHS

_FIRST_STRATEGIES = ("token", "every:3")  # plain streaming, and speculative decoding
_NO_PROMPT = PromptCheck("", unchecked="No prompt was made.")
ABOUT_VALUES = {name for trigger in (PLAIN, *TRIGGERS) for name in trigger.scenarios}


@dataclass(frozen=True)
class Problem:
    """Cases that go wrong alike."""

    source: str  # `tools`, `scenarios`, `malformed`, `prefix`, `log` or `dataset`
    verdict: str
    caveats: tuple[str, ...] = ()
    cases: list[Case] = field(default_factory=list)
    risks: list[Risk] = field(default_factory=list)
    ways_out: list[WayOut] = field(default_factory=list)

    @property
    def is_confirmed_harm_to_calls(self) -> bool:
        """Our malformed output does not count: nothing says that this model ever writes it."""
        is_harm = self.verdict in HARMS_TO_CALLS or (self.verdict == "refused" and self.source != "scenarios")
        return is_harm and self.source != "malformed" and not self.caveats


@dataclass(frozen=True)
class EngineCheck:
    fit: Fit
    advice: Advice | None = None  # None where no parser could be tried
    scenarios: Sequence[Case] = ()  # the sound ones that bear on this user
    malformed: Sequence[Case] = ()
    tools: ToolResults = field(default_factory=ToolResults)
    own_data: dict[str, Run] = field(default_factory=dict)
    prompt: PromptCheck = _NO_PROMPT
    has_request: bool = False  # so the prompt is that of the user's request, and not of our sample
    has_users_parser: bool = False
    problems: Sequence[Problem] = ()
    untried_ways: Sequence[str] = ()
    run: Run | None = None  # of all but the user's log and dataset

    @cached_property
    def sound(self) -> list[Case]:
        """What the engines are compared on."""
        own = (case for run in self.own_data.values() for case in run.cases if not case.is_malformed)
        return [*self.tools.whole_calls, *self.scenarios, *own]

    def caveats_of(self, case: Case) -> tuple[str, ...]:
        """Flags that the user gives are no guess of ours, whether or not a manual has them."""
        return tuple(it for it in case.caveats if not (it == "undocumented-flags" and self.has_users_parser))

    @property
    def refused_tools(self) -> list[str]:
        return list(dict.fromkeys(risk.tool for risk in self.tools.risks if risk.harm == "refused"))

    @property
    def next_turns(self) -> list[Case]:
        """The cases whose prefix was tried."""
        return [case for case in self.advice.trial.cases if case.prefix] if self.advice else []

    @property
    def refuses_request(self) -> bool:
        return self.has_request and any(it.kind == "prompt-refused" for it in self.prompt.findings)

    @property
    def harms_calls(self) -> bool:
        return self.refuses_request or any(problem.is_confirmed_harm_to_calls for problem in self.problems)

    @property
    def build(self) -> str:
        """Without the endpoint, which would look like part of the version."""
        return re.sub(rf"-({'|'.join(PATHS)})\b", "", self.fit.build)

    @property
    def command(self) -> str | None:
        return self.fit.command(self.advice) if self.advice else None


@dataclass(frozen=True)
class Replayer:
    engine: Engine
    brief: Brief
    stopping: Event = field(default_factory=Event)

    def replay(self, fixture: Fixture, strategies: Sequence[str] = DEFAULT_STRATEGIES) -> Case:
        if self.stopping.is_set():
            raise KeyboardInterrupt
        case = replay_case(self.engine, fixture, list(filter(self.engine.can_stream, dict.fromkeys(strategies))))
        return with_smallest_delta_found(self.engine, case)

    def replay_call(self, call: OwnCall) -> Case | None:
        fixture = self.brief.fixture_of(call)
        return self.replay(fixture, (*DEFAULT_STRATEGIES, *_FIRST_STRATEGIES)) if fixture else None

    def try_tools(self, say: Callable[[str], object]) -> ToolResults:
        brief, whole = self.brief, {}
        batch = batch_of(filter(None, map(brief.fixture_of, brief.calls)), self.engine)
        prepare(self.engine, batch)
        for place, (fixture, _) in enumerate(batch):
            say(f"{place} of {len(batch)} calls to your tools")
            whole[fixture.id] = self.replay(fixture, _FIRST_STRATEGIES)
        say("each damaged argument alone")
        return try_tools([(call, whole.get(brief.author.id_of(call))) for call in brief.calls], self.replay_call)


def check_engine(
    engine: Engine, brief: Brief, others: Callable[[Fit], list[OtherSetup]], say: Callable[[str], None], stopping: Event
) -> EngineCheck:
    """`others` gives the setups to try as ways out, besides the fit's own flags. `say` is told of each stage."""
    is_given = isinstance(engine, PythonEngine) and engine.choice.given["tool"] not in (None, "auto")
    say("our scenarios")
    found = fit(engine, sound_among(brief.scenarios.fixtures), brief.source, stopping)
    if (advice := found.chosen or next((it for it in found.advice if it.trial.judged), None)) is None:
        return EngineCheck(found, has_users_parser=is_given)
    served = _served(engine, found, advice)

    replayer = Replayer(served, brief, stopping)
    tools = replayer.try_tools(say)
    say("malformed calls and the prompt")
    malformed = [replayer.replay(it) for it in brief.scenarios.fixtures if it.is_malformed]
    # With the user's tools, the triggers say more than our own values do.
    covered = ABOUT_VALUES if brief.calls and not brief.tools_left_out else set()
    scenarios = [case for case in advice.trial.cases if _scenario_of(case) not in covered]
    own_data = {}
    for name, log in brief.own_data.items():
        say(f"your {name}")
        own_data[name] = run_fixtures([served], log.fixtures)
    prompt = _prompt_on(served, brief)
    checked = EngineCheck(found, advice, scenarios, malformed, tools, own_data, prompt, bool(brief.request), is_given)

    say("ways out")
    setups = [*_other_flags(engine, found, advice), *others(found)]
    problems = []
    for problem in _problems(checked, with_risks=not brief.calls):
        ways = [
            *by_request(problem.cases, bool(brief.request and brief.request.is_streamed)),
            *(setup.way for setup in setups if setup.mends(problem.cases)),
            *by_recorded_build(_as_scenarios(problem, advice), brief.recorded),
            *by_schema(problem.risks, replayer.replay_call),
        ]
        problems.append(replace(problem, ways_out=ways))
    untried = [f"A way out could not be tried: {setup.obstacle}" for setup in setups if setup.obstacle]
    cases = [*(risk.case for risk in tools.risks), *tools.whole_calls, *advice.trial.cases, *malformed]
    return replace(checked, problems=problems, untried_ways=untried, run=run_of(engine, cases))


def _served(engine: Engine, found: Fit, advice: Advice) -> Engine:
    return WithParsers(engine, advice.trial.parsers) if found.has_flags and isinstance(engine, PythonEngine) else engine


def _other_flags(engine: Engine, found: Fit, chosen: Advice) -> Iterator[OtherSetup]:
    for advice in found.advice[found.advice.index(chosen) + 1 :]:
        words = "Use parsers that nobody documents for this model, after a trial on real output."
        if advice.basis == "remedy":
            words = "Loosen the grammar. The model is then also free to write malformed calls."
        if command := found.command(advice):
            yield OtherSetup(WayOut("flags", words, command), partial(_served, engine, found, advice))


def _prompt_on(engine: Engine, brief: Brief) -> PromptCheck:
    model = brief.author.model
    try:
        return compare_prompt(engine, model, brief.request).check if brief.request else survey(engine, model)
    except ReplayError as error:
        return PromptCheck(model.repo, unchecked=f"The comparison failed: {error}")


def _problems(checked: EngineCheck, with_risks: bool) -> list[Problem]:
    """`with_risks` names the damaged arguments of our own tools."""
    alike: dict[object, Problem] = {}

    def add(source: str, verdict: str, case: Case, *cause: object) -> Problem:
        caveats = checked.caveats_of(case)
        problem = alike.setdefault((source, verdict, caveats, *cause), Problem(source, verdict, caveats))
        problem.cases.append(case)
        return problem

    for risk in checked.tools.risks:
        add("tools", risk.harm, risk.case, risk.call and risk.call.trigger, risk.case.mode).risks.append(risk)
    # A fault in the text beside a call is no argument's, and would otherwise be passed over.
    beside = [case for case in checked.tools.whole_calls if case.harm == "damaged-text"]
    sources = {"scenarios": [*checked.scenarios, *beside], "malformed": checked.malformed}
    for source, cases in (sources | {name: run.cases for name, run in checked.own_data.items()}).items():
        for case in cases:
            if case.harm in HARMFUL or blocks_sound_output(case) or (case.refused and source != "malformed"):
                risks = risks_in(case) if with_risks and source == "scenarios" else ()
                add(source, case.verdict, case, case.cause).risks.extend(risks)
    for case in checked.next_turns:
        if (prefix := case.setup.prefix) and prefix.is_fault and case.harm not in HARMFUL:
            add("prefix", "broken", case, prefix.layer, prefix.change)
    return list(alike.values())


def _as_scenarios(problem: Problem, advice: Advice) -> list[Case]:
    """Our scenarios that show the problem. For the user's tools, it is the one most like their trigger."""
    if problem.source != "tools":
        return problem.cases if problem.source in ("scenarios", "malformed", "prefix") else []
    call = problem.risks[0].call
    like = call.trigger.scenarios[:1] if call and call.trigger is not PLAIN else ()
    return [case for case in advice.trial.cases if _scenario_of(case) in like and case.verdict == problem.verdict]


def _scenario_of(case: Case) -> str:
    return scenario_name(case.fixture) if case.fixture else ""
