import json
import linecache
import re
from dataclasses import replace

import pytest

from workbench.corpus.script import Script
from workbench.engines.base import Settings
from workbench.engines.registry import create_engine
from workbench.errors import InputError, WorkbenchError
from workbench.formats.models import model_named
from workbench.runs.live import LiveEngine
from workbench.trace import Call, Parse, Token
from workbench.wire.request import plain_request

MODEL = model_named("Qwen/Qwen3-4B-Instruct-2507")
TOOLS = [{"type": "function", "function": {"name": "tide"}}]


def script(*pieces):
    tokens = tuple(Token(piece if isinstance(piece, bytes) else piece.encode()) for piece in pieces)
    return Script(MODEL, plain_request(TOOLS), tokens, "approximate", MODEL.token("<|im_end|>"), MODEL.prompt)


def trace(parser, *pieces, strategy="token", **settings):
    return create_engine(parser, Settings(**settings)).replay(script(*pieces), [strategy]).traces[strategy]


class Hermes:
    def __init__(self):
        self.text = ""

    def feed(self, text):
        self.text += text

    def finish(self):
        yield self.text.partition("<tool_call>")[0].strip()
        for call in re.findall(r"<tool_call>(.*?)</tool_call>", self.text, re.DOTALL):
            yield json.loads(call)


class Echo:
    def feed(self, text):
        return text

    def finish(self):
        pass


def saying(*outputs):
    class Says(Echo):
        def feed(self, text):
            return outputs

    return Says


def test_a_small_class_is_judged_like_any_engine(public):
    fixtures = [fixture for fixture in public.values() if fixture.model.repo == MODEL.repo]
    good, bad = (LiveEngine(parser).run(fixtures, ["token", "char:0"], jobs=2) for parser in (Hermes, Echo))
    assert {case.status for case in good.cases} <= {"pass", "soft_pass"}
    assert "fail" in {case.status for case in bad.cases}
    assert good.name.startswith("Hermes-")
    assert list(good.cases[0].traces) == ["nonstream", "token", "char:0"]


def test_a_stream_has_a_step_for_each_chunk_and_whole_characters_only():
    steps = trace(Echo, "a", b"\xc3", b"\xa9").steps
    assert [(step.fed, [delta.content for delta in step.deltas]) for step in steps[:-1]] == [
        (1, ["a"]),
        (2, []),
        (3, ["é"]),
    ]
    assert (steps[-1].fed, steps[-1].deltas[0].finish_reason) == (3, "stop")
    assert [step.fed for step in trace(Echo, "éa", strategy="char:0").steps] == [1, 2, 2]


def test_a_truncated_output_ends_by_length_and_nonstream_is_one_step():
    traces = create_engine(Echo, Settings()).replay(replace(script("a", "b"), stop=None), []).traces
    assert [step.fed for step in traces["nonstream"].steps] == [2]
    assert traces["nonstream"].finish_reason == "length"


def test_plain_things_become_deltas():
    outputs = ({"reasoning": "hm"}, None, "hi", {"name": "a", "arguments": {"é": 1}}, {"name": "b", "id": "x"})
    fragments = ({"arguments": "{"}, {"index": 2, "name": "c", "arguments": "{}"}, {"index": 1, "arguments": "}"})
    found = trace(saying(*outputs, *fragments), "x")
    calls = (Call("a", '{"é": 1}', "call_0"), Call("b", "{}", "x"), Call("c", "{}", "call_2"))
    assert (found.parse, found.finish_reason) == (Parse("hi", "hm", calls), "tool_calls")


@pytest.mark.parametrize(("output", "named"), [(7, "gave 7"), ({"text": "a"}, "'text'"), ({"name": 3}, "as 'name'")])
def test_a_wrong_output_is_named(output, named):
    assert named in trace(saying(output), "x").parse.exception


def test_the_constructor_gets_what_it_asks_for_and_cannot_spoil_it():
    class Asks(Echo):
        def __init__(self, prompt, tools, other=1):
            self.said = prompt + tools.pop()["function"]["name"]

        def finish(self):
            return self.said

    assert trace(Asks).parse.content == MODEL.prompt + "tide"
    assert TOOLS


def test_an_exception_is_the_outcome_and_keeps_what_came_before():
    class Raises(Echo):
        def feed(self, text):
            yield text
            json.loads(text)

    found = trace(Raises, "1", "{", "never")
    assert (found.parse.content, len(found.steps)) == ("1{", 2)
    assert found.parse.exception.startswith("JSONDecodeError: ")
    assert 'File "test_custom_parser.py"' in found.traceback
    assert "json.loads(text)" in found.traceback
    assert 'File "/' not in found.traceback


def test_inside_shows_changed_fields_and_the_lines_that_ran():
    first, second, last = trace(Hermes, "a", "b", inside=True).steps
    assert first.inside["fields"] == {"text": ["<unset>", "'a'"]}
    line = Hermes.feed.__code__.co_firstlineno + 1
    assert second.inside == {
        "fields": {"text": ["'a'", "'ab'"]},
        "lines": [["test_custom_parser.py", line, "        self.text += text", "Hermes.feed"]],
    }
    assert (last.inside["fields"], len(last.inside["lines"])) == ({}, 2)
    assert trace(Hermes, "a").steps[0].inside is None


def test_inside_shows_a_long_field_where_it_changed():
    before, after = trace(Hermes, "a" * 9000, "NEW", inside=True).steps[1].inside["fields"]["text"]
    assert after.endswith("aNEW'")
    assert len(before) < 500


def cell(source, space=None):
    name, space = f"/tmp/kernel/{hash(source)}.py", {} if space is None else space
    space["__name__"] = "__main__"
    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    exec(compile(source, name, "exec"), space)
    return space.get("Mine")


def version_of(parser):
    return create_engine(parser, Settings()).build().version


def test_a_class_from_a_cell_is_traced_and_versioned_by_its_code():
    source = "END = 'a'\nclass Mine:\n  def feed(self, text): return text.strip(END)\n  def finish(self): pass\n"
    assert trace(cell(source), "x", inside=True).steps[0].inside["lines"] == [
        ["<cell>", 3, source.splitlines()[2], "Mine.feed"]
    ]
    edits = (source, source, source.replace("'a'", "'b'"), source.replace("strip", "lstrip"))
    same, again, *others = (version_of(cell(edit)) for edit in edits)
    assert same == again
    assert len({same, *others}) == 3


def test_the_version_changes_with_a_helper_or_a_constant_of_another_cell():
    space = {}
    cell("END = 'a'", space)
    cell("def tidy(text): return text", space)
    mine = cell("class Mine:\n  def feed(self, text): return tidy(text) + END\n  def finish(self): pass\n", space)
    versions = [version_of(mine)]
    for edit in ("END = 'b'", "def tidy(text): return text.strip()"):
        versions.append(version_of(cell(edit, space)))
    assert len(set(versions)) == 3
    assert version_of(saying("a")) == version_of(saying("a")) != version_of(saying("b"))


def test_a_class_without_source_is_never_taken_for_unchanged():
    space = {}
    exec("class Mine:\n  def feed(self, text): pass\n  def finish(self): pass\n", space)
    assert version_of(space["Mine"]) != version_of(space["Mine"])


def test_what_is_not_a_parser_is_refused():
    class Needy(Echo):
        def __init__(self, tokenizer):
            pass

    for spec, message in ((dict, "no `feed`"), (Needy, "tokenizer"), (Echo(), "not an instance")):
        with pytest.raises(InputError, match=message):
            create_engine(spec, Settings())


def test_another_package_registers_a_parser_by_entry_point(tmp_path, monkeypatch):
    (info := tmp_path / "plug-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: plug\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[workbench.engines]\nloud = plug:Loud\nbroken = plug:Absent\n")
    (tmp_path / "plug.py").write_text(
        "class Loud:\n  def feed(self, text): return text.upper()\n  def finish(self): ..."
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert trace("loud", "a").parse.content == "A"
    assert create_engine("loud", Settings()).name == "loud"
    with pytest.raises(WorkbenchError, match="broken does not load"):
        create_engine("broken", Settings())
