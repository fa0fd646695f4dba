"""What a choice of parsers does beyond reading sound output. One that drops a safeguard is no better choice."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from workbench.corpus.fixture import MISTAKE, Fixture
from workbench.corpus.generate import fixtures_for
from workbench.corpus.mistakes import OTHER_TOOL
from workbench.engines.base import Engine
from workbench.formats.models import Model
from workbench.runs.ranking import by_default, scenario_name
from workbench.runs.replay import replay_case
from workbench.wire.request import read_request
from workbench.wire.translate import with_question

_OTHER_SCHEMA = {"properties": {"other": {"type": "integer"}}, "required": ["other"], "additionalProperties": False}


def safeguards_of(engine: Engine, fixtures: Sequence[Fixture]) -> dict[str, bool]:
    """Whether the engine does each thing, which is named as the rest of a sentence about it."""
    by_name = {scenario_name(fixture): fixture for fixture in fixtures}
    found = {}
    for rule, fixture, allowed in _disobedient_outputs(by_name):
        case = replay_case(engine, fixture, ["token"])
        counts = [len(parse.tool_calls) for parse in case.parses.values()]
        holds_back = allowed is not None and bool(counts) and max(counts) <= allowed
        found[f"enforce {rule}"] = case.blocked or case.refused or holds_back
    for mistake, fixture in _malformed_outputs(fixtures[0].model, engine.settings.hub):
        case = replay_case(engine, fixture, ["token"])
        for strategy, way in (("nonstream", "without streaming"), ("token", "when streaming")):
            is_recovered = case.recoveries.get(strategy) == "recovered"
            found[f"recover {mistake}, {way}"] = is_recovered or case.blocked  # then a model cannot make the mistake
    for fixture in by_default(fixtures):
        is_served = replay_case(engine, fixture, ["token"]).verdict in ("pass", "soft_pass")
        found[f"serve {scenario_name(fixture).removesuffix('-by-default')} without a thinking switch"] = is_served
    return found


def _disobedient_outputs(by_name: dict[str, Fixture]) -> Iterator[tuple[str, Fixture, int | None]]:
    """Each rule of a request, an output that breaks it, and how many calls may still be handed out."""
    call = by_name["one-call"]
    if answer := by_name.get("answer"):
        yield "tool_choice: required", _asked_with(answer, tools=call.tools, tool_choice="required"), None
        yield "structured output", _asked_with(answer, response_format={"type": "json_object"}), None
    named = {"type": "function", "function": {"name": "other"}}
    yield "a named tool_choice", _asked_with(call, tools=[*call.tools, OTHER_TOOL], tool_choice=named), 0
    strict = {
        "name": call.tools[0]["function"]["name"],
        "strict": True,
        "parameters": {"type": "object"} | _OTHER_SCHEMA,
    }
    yield "strict tools", _asked_with(call, tools=[{"type": "function", "function": strict}]), 0
    if two := by_name.get("two-calls"):
        yield "parallel_tool_calls: false", _asked_with(two, parallel_tool_calls=False), 1


def _asked_with(fixture: Fixture, **fields: object) -> Fixture:
    return replace(fixture, request=with_question(read_request(fixture.request.body | fields)))


@lru_cache(maxsize=1)  # a fit asks for each choice of parsers
def _malformed_outputs(model: Model, hub: Path | None) -> list[tuple[str, Fixture]]:
    """The two commonest mistakes."""
    fixtures = fixtures_for(model, hub=hub).fixtures
    by_kind = {fixture.tagged(MISTAKE): fixture for fixture in fixtures}  # of a kind, the last in the output
    names = {
        "left-out": "a call without its last marker",
        "unclosed-reasoning": "a call in reasoning that never closes",
    }
    return [(words, by_kind[kind]) for kind, words in names.items() if kind in by_kind]
