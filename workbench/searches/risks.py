"""Which arguments of the user's tools an engine damages, and at which values.

A trigger goes into all the arguments of a tool at once. Only if that does damage is it tried in each of them alone.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, NamedTuple

from workbench.corpus.own_tools import OwnCall
from workbench.corpus.schema_changes import with_plain_names
from workbench.judge.case import Case
from workbench.judge.compare import arguments_or_text, same_json
from workbench.judge.harm import HARMS_TO_CALLS
from workbench.trace import NONSTREAM

Replay = Callable[[OwnCall], Case | None]  # None where the format cannot write the call
_WORST_FIRST = (*HARMS_TO_CALLS, "refused", "blocked")


class Damage(NamedTuple):
    harm: str  # or `blocked` or `refused`
    argument: str | None  # None where it is the whole call's
    mode: str = ""


@dataclass(frozen=True)
class Risk:
    """A call that does not arrive as it was written."""

    case: Case
    harm: str
    argument: str | None  # None where no one argument is the cause
    call: OwnCall | None = None  # None for one of our scenarios

    @property
    def tool(self) -> str:
        return _sent(self.case)[0]

    @property
    def arguments(self) -> Any:
        """As the case has them, with any key masked."""
        return _sent(self.case)[1]

    @property
    def strategy(self) -> str | None:
        """The first whose response does the harm."""
        return next((name for name in self.case.telling_strategies if self.case.harms.get(name) == self.harm), None)

    @property
    def example(self) -> Any:
        return self.arguments if self.argument is None else self.arguments.get(self.argument)


@dataclass
class ToolResults:
    risks: list[Risk] = field(default_factory=list)
    whole_calls: list[Case] = field(default_factory=list)  # which every engine gets, so that they can be compared
    errors: list[Case] = field(default_factory=list)  # of the other replays, those that went wrong
    untried: dict[str, str] = field(default_factory=dict)  # why, for each tool or `TOOL.ARGUMENT`


def try_tools(whole: Sequence[tuple[OwnCall, Case | None]], replay: Replay) -> ToolResults:
    """`whole` has each call with all its arguments, as it went. A tool's plain call comes first."""
    results = ToolResults(whole_calls=[case for _, case in whole if case])

    def noting_errors(call: OwnCall) -> Case | None:
        case = replay(call)
        results.errors += [case] if case and case.status == "error" else []
        return case

    for _, group in groupby(whole, key=lambda pair: pair[0].function["name"]):
        plain, *others = group
        trial = _ToolTrial(*plain, noting_errors, results)
        for call, case in others:
            trial.follow_up(call, case)
        results.untried.update(trial.gaps())
    return results


def risks_in(case: Case) -> list[Risk]:
    """Of a case that was not made to try one argument."""
    damage = damage_of(case) if case.fixture and case.fixture.expected and case.fixture.expected.tool_calls else set()
    worst = [it for it in damage if it.harm == _worst(damage)]
    return [Risk(case, _worst(damage), key) for key in sorted({it.argument for it in worst}, key=str)]


class _ToolTrial:
    def __init__(self, plain: OwnCall, whole: Case | None, replay: Replay, results: ToolResults) -> None:
        self._plain, self._replay, self._results = plain, replay, results
        self._unwritten: dict[str, list[str]] = {}  # by argument, what the format cannot write
        self._in_plain: dict[str, set[Damage]] = {}  # by argument, with a plain value there
        self._tried_alone: dict[str, bool] = {}  # by the call's name, whether it did damage
        least = plain.with_only()
        case = replay(least)
        self._in_least = damage_of(case)  # which every call to the tool shares
        self._is_usable = _arrives(case) or _arrives(whole)
        if case and self._in_least:
            harm = _worst(self._in_least)
            results.risks += [Risk(case, harm, key, least) for key in self._causes(least, self._in_least)]
        self._needs_required_first = bool(whole and whole.blocked and _arrives(replay(plain.with_required_first())))
        self._in_whole: set[Damage] = set()
        self._in_whole = self.follow_up(plain, whole)

    def _causes(self, call: OwnCall, damage: set[Damage]) -> list[str | None]:
        """The arguments that are changed, or else those whose name alone does the damage."""
        keys = {it.argument for it in damage}
        if None in keys and _is_sound(self._replay(with_plain_names(call))):
            odd = [key for key in call.arguments if not re.fullmatch(r"\w+", key)]
            keys |= {key for key in odd if not _is_sound(self._replay(with_plain_names(call, but=key)))}
            if keys != {None} and _is_sound(self._replay(with_plain_names(call, but=call.function["name"]))):
                keys.remove(None)
        return sorted(keys, key=str)

    def follow_up(self, call: OwnCall, case: Case | None) -> set[Damage]:
        damage = damage_of(case)
        # A plain value's damage to one argument hides nothing, but the loss of a call may.
        unexplained = {it for it in damage if it.argument is None or it not in self._in_whole}
        if case is None or unexplained:
            named = {key for key in call.tried if self._is_usable and self._is_damaged_alone(call, key)}
            # What shows only beside the other arguments.
            news = damage - self._in_whole - self._in_least
            changed = {it.argument: it.harm for it in news if it.argument in call.tried and it.argument not in named}
            if case and news and not named | changed.keys():
                self._results.risks.append(Risk(case, _worst(news), None, call))
            self._results.risks += [
                Risk(case, changed[key], key, call) for key in call.tried if case and key in changed
            ]
        return damage

    def _is_damaged_alone(self, call: OwnCall, key: str) -> bool:
        alone = call.with_only(key).with_required_first() if self._needs_required_first else call.with_only(key)
        if alone.name not in self._tried_alone:
            case = self._replay(alone)
            news = damage_of(case) - self._in_least - self._in_plain.get(key, set())
            self._tried_alone[alone.name] = bool(news)
            if call is self._plain:
                self._in_plain[key] = news
            if case is None:
                self._unwritten.setdefault(key, []).append(call.trigger.about)
            elif news:
                self._results.risks.append(Risk(case, _worst(news), key, alone))
        return self._tried_alone[alone.name]

    def gaps(self) -> Iterator[tuple[str, str]]:
        name, parameters = self._plain.function["name"], self._plain.function["parameters"]
        if not self._is_usable:
            yield name, "not even its plainest call arrives, so its arguments were not tried one by one."
        for key in parameters.get("properties", {}).keys() - self._plain.others.keys():
            yield f"{name}.{key}", "no valid value could be made up. Give its schema `examples`."
        for key, abouts in self._unwritten.items():
            yield f"{name}.{key}", f"the model's format has no clear way to write {', or '.join(abouts)}."


def damage_of(case: Case | None) -> set[Damage]:
    if case is None:
        return set()
    if case.blocked or case.refused:
        return {Damage(case.verdict, None)}
    return {
        # Whether larger deltas show a fault is partly chance, so they count as one mode.
        Damage(harm, key, strategy if strategy in (NONSTREAM, "token") else "")
        for strategy, harm in case.harms.items()
        if harm in HARMS_TO_CALLS
        for key in _changed_keys(case, strategy)
    }


def _changed_keys(case: Case, strategy: str) -> Sequence[str | None]:
    """None stands for the whole call, unless the client gets that one call with other values."""
    (name, sent), calls = _sent(case), case.parses[strategy].tool_calls
    got = arguments_or_text(calls[0]) if [call.name for call in calls] == [name] else None
    if case.harms[strategy] != "wrong-call" or not isinstance(got, dict):
        return [None]
    # A value that runs on takes the next arguments with it, through no fault of theirs.
    changed = [key for key in sent if key in got and not same_json(sent[key], got[key])]
    return changed or [key for key in sent if key not in got] or [None]


def _sent(case: Case) -> tuple[str, Any]:
    assert case.fixture and case.fixture.expected
    call = case.fixture.expected.tool_calls[0]
    return call.name, arguments_or_text(call)


def _arrives(case: Case | None) -> bool:
    return case is not None and any(harm not in ("lost-call", "client-error") for harm in case.harms.values())


def _is_sound(case: Case | None) -> bool:
    return case is not None and case.was_replayed and not damage_of(case)


def _worst(damage: set[Damage]) -> str:
    return min((it.harm for it in damage), key=_WORST_FIRST.index, default="")
