"""The checks, chunkings and digest: each can fail, and all agree with canitoolcall's own."""

import json
import select
import socket
from dataclasses import replace

import pytest
from canitoolcall import checks as their_checks
from canitoolcall import chunking as their_chunking
from canitoolcall import fixtures as their_fixtures
from canitoolcall.results import Observation, ParsedToolCall, ParseResult
from helpers import WRITE, fixture_of, glm_call
from hypothesis import given, settings
from hypothesis import strategies as st

from workbench.corpus.record import digest, to_record
from workbench.corpus.strategies import chunk_ends, is_realistic, strategies_named, units
from workbench.errors import InputError
from workbench.judge.checks import CHECKS, run_checks, status_of
from workbench.trace import Call, Parse, Token

GOOD = Call("write", '{"text": "a"}')
ONE, TWO, CUT = fixture_of(glm_call("a")), fixture_of(glm_call("a") * 2), fixture_of(glm_call("a")[:-15])
FAILURES = {
    "expected_match": (ONE, {"nonstream": Parse(tool_calls=(Call("write", '{"text": "b"}'),))}),
    "expected_error": (CUT, {"nonstream": Parse(tool_calls=(GOOD,))}),
    "stream_equals_nonstream": (CUT, {"nonstream": Parse("x"), "token": Parse("y")}),
    "split_invariance": (CUT, {"one": Parse("x"), "token": Parse("y")}),
    "no_leakage": (CUT, {"nonstream": Parse(reasoning_content="<arg_key>")}),
    "arguments_json": (ONE, {"nonstream": Parse(tool_calls=(Call("write", '{"text": "a", "text": "a"}'),))}),
    "arguments_schema": (ONE, {"nonstream": Parse(tool_calls=(Call("write", '{"text": 1}'),))}),
    "parallel_order": (TWO, {"nonstream": Parse(tool_calls=(GOOD,))}),
}


@pytest.mark.parametrize("check", CHECKS)
def test_each_check_can_fail(check):
    fixture, parses = FAILURES[check]
    assert [row.status for row in run_checks(fixture, parses) if row.check == check] == ["fail"]
    right = dict.fromkeys(parses, fixture.expected or Parse())
    assert {row.status for row in run_checks(fixture, right)} == {"pass"}


def test_strategies_that_the_engine_cannot_produce_never_count():
    rows = run_checks(ONE, {"nonstream": ONE.expected, "one": Parse(), "char:0": Parse()}, ["one"])
    assert (status_of(rows, ["one"]), status_of(rows)) == ("pass", "fail")


def test_spec_02_forgives_leftover_text_on_broken_output():
    newer = replace(CUT, spec_version="0.2")
    assert status_of(run_checks(newer, {"nonstream": Parse("x"), "token": Parse()})) == "soft_pass"
    assert status_of(run_checks(newer, {"nonstream": Parse(exception="E: x"), "token": Parse()})) == "fail"


def test_a_broken_tool_schema_is_the_fixtures_error_and_nothing_is_fetched():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        for schema in ({"type": "nonsense"}, {"$ref": f"http://127.0.0.1:{listener.getsockname()[1]}/schema.json"}):
            tool = WRITE | {"function": {"name": "write", "parameters": schema}}
            pasted = replace(ONE, request=ONE.request.with_tools([tool]))
            assert status_of(run_checks(replace(pasted, tags=()), {"nonstream": ONE.expected})) == "error"
            assert status_of(run_checks(pasted, {"nonstream": ONE.expected})) == "pass"  # a real request may have it
        assert select.select([listener], [], [], 0)[0] == []


def damaged(parse, fixture):
    marker = st.sampled_from(fixture.markers)

    def text(right):
        padded = st.tuples(st.sampled_from(["", " ", "\n"]), st.just(right or ""), st.just("\n") | marker).map("".join)
        return st.sampled_from([right, right, right, None, "", fixture.raw, f" {fixture.raw}"]) | padded

    odd = [None, "", "{}", "[]", '{"a": NaN}', '{"a": 1, "a": 1}', '"{}"', '{"a": 1.0}', '{"a": true}']
    arguments = st.sampled_from(odd) | marker.map(lambda m: json.dumps({m: [m]}))
    names = st.sampled_from([tool["function"]["name"] for tool in fixture.tools] or ["f"]) | marker
    right = list(parse.tool_calls)
    calls = st.just(right) | st.permutations(right) | st.lists(st.builds(Call, names, arguments), max_size=2)
    errors = st.sampled_from([None, None, None, "ValueError: a", "ValueError: b", "KeyError: a"])
    return st.builds(Parse, text(parse.content), text(parse.reasoning_content), calls.map(tuple), errors)


def theirs(parse):
    calls = tuple(ParsedToolCall(call.name, call.arguments) for call in parse.tool_calls)
    return ParseResult(parse.content, parse.reasoning_content, calls, parse.exception)


@settings(max_examples=400)
@given(data=st.data())
def test_checks_agree_with_canitoolcall(public, data):
    fixture = public[data.draw(st.sampled_from(sorted(public)))]
    names = ["nonstream", *data.draw(st.lists(st.sampled_from(["one", "token", "rand:1:8", "char:0"]), unique=True))]
    pool = data.draw(st.lists(damaged(fixture.expected or Parse(), fixture), min_size=1, max_size=2))
    parses = {name: data.draw(st.sampled_from(pool)) for name in names}
    synthetic = data.draw(st.sampled_from([(), ("one", "rand:1:8")]))
    family = their_fixtures.Family.from_dict(json.loads(fixture.path.with_name("family.json").read_text()))
    streams = {name: theirs(parses[name]) for name in names[1:]}
    observation = Observation(theirs(parses["nonstream"]), streams, frozenset(synthetic))
    wanted = their_checks.run_checks(their_fixtures.Fixture.from_dict(to_record(fixture)), family, observation)
    rows = run_checks(fixture, parses, synthetic)
    assert [(r.check, r.strategy, r.status) for r in rows] == [(r.check, r.strategy, r.status.value) for r in wanted]
    assert status_of(rows, synthetic) == their_checks.case_status(wanted, synthetic).value


@given(
    special=st.lists(st.booleans(), max_size=60),
    strategy=st.sampled_from(["one", "special", "token"])
    | st.builds("rand:{}:{}".format, st.integers(0, 99), st.integers(1, 12))
    | st.builds("char:{}".format, st.integers(0, 9)),
)
def test_chunkings_agree_with_canitoolcall(special, strategy):
    tokens = [Token("é<".encode(), kind="special" if flag else "added") for flag in special]
    ends, parsed = chunk_ends(strategy, tokens), their_chunking.ChunkStrategy.parse(strategy)
    sizes = [end - start for start, end in zip([0, *ends], ends, strict=False)]
    assert sizes == their_chunking.group_sizes(len(units(strategy, tokens)), parsed, special)
    assert is_realistic(strategy, multi_token=False) == parsed.realistic_for("one")


def test_our_own_chunkings():
    tokens = [Token(b"a")] * 8
    assert (chunk_ends("every:3", tokens), chunk_ends("cuts:7,3,99", tokens)) == ([3, 6, 8], [3, 7, 8])
    assert strategies_named(["rand:2", "rand:2:8"]) == ("rand:2:8",)
    for wrong in ("every:0", "rand:1:0", "cuts:", "tokens"):
        with pytest.raises(InputError, match="Unknown chunking"):
            strategies_named([wrong])


def test_digest_agrees_with_canitoolcall(public):
    records = [their_fixtures.Fixture.from_dict(to_record(fixture)) for fixture in public.values()]
    assert digest(public.values()) == their_fixtures.fixtures_digest(records)
