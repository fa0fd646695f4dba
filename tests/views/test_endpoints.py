"""The section that says where an endpoint differs from `chat`."""

from dataclasses import replace

from helpers import call, fixture_of, glm_call, saying

import workbench as wb
from workbench.runs.endpoints import endpoint_pairs
from workbench.runs.run import renamed
from workbench.views.runs import Runs

FIXTURES = [replace(fixture_of(glm_call(text)), id=f"glm/{text}") for text in ("hi", "bye")]


def run_of(parser, strategies=(), version="1", **details):
    run = wb.engine(parser).run(FIXTURES, strategies, jobs=1)
    build = replace(run.engine, version=version, details=details)
    return renamed(replace(run, engine=build, alias="unnamed"), build.run_name)


def test_fixtures_that_end_otherwise_are_listed_with_the_harmful_one_first():
    runs = Runs([run_of(saying(call("bye"))), run_of(saying(call("hi")), api="messages")])
    [pair] = endpoint_pairs(runs.members)
    rows = [(chat.fixture_id, chat.verdict, other.verdict) for chat, other in pair.differences]
    assert rows == [("glm/bye", "pass", "wrong-call"), ("glm/hi", "wrong-call", "pass")]
    assert "2 of 2 differ" in wb.endpoints(runs).body
    assert "Only on chat" in wb.matrix(runs).body


def test_fewer_strategies_are_no_difference():
    class Wrong:
        """Only when the output comes in several chunks."""

        chunks = 0

        def feed(self, text):
            self.chunks += 1

        def finish(self):
            return call("hi" if self.chunks == 1 else "wrong")

    [pair] = endpoint_pairs([run_of(Wrong), run_of(Wrong, ["one"], api="responses")])
    assert (pair.chat.cases[0].harm, pair.other.cases[0].harm) == ("wrong-call", None)
    assert (pair.alike, pair.differences) == (2, [])


def test_another_build_is_not_the_endpoints_twin():
    parser = saying(call("hi"))
    others = [run_of(parser, version="2"), run_of(parser, label="patched")]
    assert endpoint_pairs([*others, run_of(parser, api="messages")]) == []
