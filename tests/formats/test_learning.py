"""Learning a format from a template, and reading by it."""

import json
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from invented import INVENTED, VALUE_FIRST, each, template
from test_readers import check_spans

from workbench.corpus.fixture_files import load_fixtures
from workbench.corpus.generate import fixtures_for
from workbench.corpus.identify import from_files, learned_model
from workbench.corpus.reading_back import not_understood
from workbench.errors import InputError
from workbench.formats import sandbox
from workbench.formats.learning.learn import learn
from workbench.formats.models import Template, model_named, models
from workbench.formats.read import read
from workbench.models.model_files import ModelFiles
from workbench.models.templates import find_template

WEATHER = [
    {"type": "function", "function": {"name": "weather", "parameters": {"properties": {"city": {"type": "string"}}}}}
]


def model_of(text, name="invented"):
    return from_files(ModelFiles(name, Template(text, "template file", True)))


def meaning(parse):
    return (
        parse.content,
        parse.reasoning_content,
        [(call.name, json.loads(call.arguments)) for call in parse.tool_calls],
    )


@pytest.mark.parametrize("name", INVENTED)
def test_an_invented_format_reads_back(name):
    model = model_of(INVENTED[name], name)
    assert (model.basis, model.not_understood) == ("learned", {})
    built = fixtures_for(model)
    assert len(built.skipped) <= 4, built.skipped
    for fixture in built.fixtures:
        assert not fixture.raw.endswith(model.stops[0])


@pytest.mark.parametrize("repo", ["zai-org/GLM-4.7", "Qwen/Qwen3-0.6B", "Qwen/Qwen3.8-27B", "google/gemma-4-31B-it"])
def test_a_learned_format_reads_as_the_described_one(repo):
    known = model_named(repo)
    files = ModelFiles(repo, find_template(known))
    learned = learned_model(learn(files.template.text), files)
    assert (learned.prompt, learned.thinking_prompt, learned.thinks) == (
        known.prompt,
        known.thinking_prompt,
        known.thinks,
    )
    assert (learned.stops[0], learned.call_stop) == (known.stops[0], known.call_stop)
    for fixture in load_fixtures(families=[known.family]):
        if fixture.model is known and not fixture.is_malformed:
            ours, theirs = (read(fixture.raw, it, fixture.tools, fixture.generation_prompt) for it in (known, learned))
            assert (theirs.parse, theirs.unfinished, theirs.problem) == (ours.parse, ours.unfinished, None), fixture.id


def test_the_proof_fails_for_a_wrong_description():
    model = model_of(INVENTED["entities"], "entities")
    unescaped = tuple(replace(form, escapes="none") for form in model.format.arguments)
    assert "html-entities" in not_understood(replace(model, format=replace(model.format, arguments=unescaped)))
    assert "reasoned-call" in not_understood(replace(model, format=replace(model.format, reasoning_close=("<x>",))))


def test_what_was_not_understood_is_named_and_left_out(capsys):
    # Lists are written in a notation that no description has.
    value = (
        "(v if v is string else '(list ' ~ v | join(' ') ~ ')' if v is sequence and v is not mapping else v | tojson)"
    )
    model = model_of(template("<f {{ n }}>" + each(f"'<' ~ k ~ '>' ~ {value} ~ '</v>'") + "</f>"))
    assert "any-of-types" in model.not_understood
    assert "one-call" not in model.not_understood
    assert "not understood" in capsys.readouterr().err
    assert fixtures_for(model).skipped["invented/invented--any-of-types"].startswith("not understood")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("{% for m in messages %}{{ m.content }}{% endfor %}", "writes no tool calls"),
        (VALUE_FIRST, "a key and then a value"),
        (template("<f>{{ n }}</f>"), "not its arguments"),
        ("{{ raise_exception('no tool_calls here') }}", r"refuses a message with a tool call \(no tool_calls here"),
        ("\n{% if %}", "line 2"),
        ("{{ tool_calls.__class__.__mro__ }}{{ ''.__class__.__mro__[1].__subclasses__() }}", "refuses"),
        ("{{ 'a' * 10**10 }}", "too much memory"),
    ],
)
def test_a_bad_template_is_refused_with_its_cause(text, words):
    with pytest.raises(InputError, match=words):
        model_of(text)


def test_a_template_that_loops_is_stopped_and_the_next_one_runs():
    with pytest.raises(InputError, match="did not finish"):
        model_of("{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}")
    assert sandbox.render_template("{{ a }}", {"a": 1}) == "1"


@pytest.mark.parametrize(
    ("name", "marked", "words"),
    [
        (
            "qwen3-coder",
            "Sure.\n^<function=weather>\n</function>\n</tool_call>",
            "<tool_call> that opens a call is missing",
        ),
        ("glm-4.7", "</think>weather^<arg_key>city</arg_key><arg_value>Uig</arg_value></tool_call>", "is missing"),
        ("qwen2.5", '^{"name": "weather", "arguments": {"city": "Uig"}}', "bare JSON"),
        ("glm-4.7", '</think>```json\n^{"arguments": {"city": "Uig"}, "name": "weather"}\n```', "bare JSON"),
        ("gpt-oss", '<|channel|>final<|message|>^{"name": "weather", "arguments": {}}', "bare JSON"),
        ("glm-4.7", "Hm. ^<tool_call>weather</tool_call>", "never closed"),
        ("glm-4.7", "Hm. ^<tool_call>weather</tool_call></think>", "inside the reasoning"),
        ("MiniMax-M2", '</think>^<invoke name="weather">\n</invoke>\n</minimax:tool_call>', "is missing"),
    ],
)
def test_a_call_that_went_astray_is_no_clean_text(name, marked, words):
    model = model_named(name)
    reading = read(marked.replace("^", ""), model, WEATHER, model.generation_prompt(None))
    assert reading.problem[0] == marked.index("^")
    assert words in reading.problem[1]
    assert not reading.ambiguous


@pytest.mark.parametrize(
    "raw",
    [
        'Hm.</think>Send {"name": "other", "arguments": {}} to it.',
        "Perhaps <tool_call>weather</tool_call>?</think><tool_call>weather</tool_call>",
        "I write <tool_call> for that.</think>No need.",
    ],
)
def test_talk_of_calls_is_no_problem(raw):
    model = model_named("glm-4.7")
    assert read(raw, model, WEATHER, model.thinking_prompt).problem is None


def test_a_doubt_is_told_from_a_fault():
    model = model_named("glm-4.7")
    assert read(
        "<tool_call>f<arg_key>x</arg_key><arg_value>1</arg_value></tool_call>", model, [], model.prompt
    ).ambiguous


@pytest.fixture(scope="module")
def outputs():
    learned = [model.family for model in models() if model.variant == "learned"]
    found = list(load_fixtures(families=learned))
    found += load_fixtures(ids=["deepseek/v32--numbers-and-booleans", "kimi/k3--numbers-and-booleans"])
    for name in ("lines", "pipes", "quoted-arguments", "headers", "react", "attributes", "lisp"):
        found += fixtures_for(model_of(INVENTED[name], name)).fixtures[:12]
    return found


def covers(raw, reading):
    assert [span.start for span in reading.spans] + [len(raw)] == [0] + [span.end for span in reading.spans]


def test_a_cut_in_a_learned_format_finishes_no_call_and_is_no_fault(outputs):
    for fixture in outputs:
        if fixture.id.endswith(("--two-calls", "--reasoned-call", "--numbers-and-booleans")):
            whole = meaning(read(fixture.raw, fixture.model, fixture.tools, fixture.generation_prompt).parse)[2]
            for size in range(len(fixture.raw)):
                cut = read(fixture.raw[:size], fixture.model, fixture.tools, fixture.generation_prompt)
                covers(fixture.raw[:size], cut)
                calls = meaning(cut.parse)[2]
                assert calls == whole[: len(calls)], (fixture.id, size)
                assert cut.problem is None or cut.ambiguous, (fixture.id, fixture.raw[:size], cut.problem)


def test_the_spans_of_learned_formats_spell_their_parses(outputs):
    for fixture in outputs:
        if fixture.model.basis == "known":
            check_spans(fixture.raw, read(fixture.raw, fixture.model, fixture.tools, fixture.generation_prompt))


@settings(max_examples=600)
@given(data=st.data())
def test_damaged_output_of_learned_formats_is_still_covered(outputs, data):
    fixture = outputs[data.draw(st.integers(0, len(outputs) - 1))]
    raw, noise = fixture.raw, st.sampled_from([*fixture.markers, "", "\\", '"', "{", "[", "\n", "&#xd800;", "="])
    for start, size, part in data.draw(
        st.lists(st.tuples(st.integers(0, len(raw)), st.integers(0, 20), noise), max_size=3)
    ):
        raw = raw[:start] + part + raw[start + size :]
    covers(raw, read(raw, fixture.model, fixture.tools, fixture.generation_prompt))


def test_a_section_with_no_closer_ends_with_its_last_call():
    model = model_of(template("<act>{{ c.id }}<name>{{ n }}<with>{{ a | tojson }}</act>", OPEN="<acts>"))
    whole = '<acts><act>mine<name>weather<with>{"city": "Oslo"}</act>'
    readings = [read(raw, model, WEATHER, model.prompt) for raw in (whole, whole + "\n", whole + "<act>", "<acts>")]
    assert ([it.is_sound for it in readings], readings[0].ids) == ([True, True, False, False], ("mine",))
