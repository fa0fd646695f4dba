"""The stepper, the explorer and the playground, as Python sees them."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from helpers import WRITE, call, fixture_of, glm_call, saying
from hypothesis import given, settings
from hypothesis import strategies as st

import workbench as wb
from workbench.corpus.identify import load_model
from workbench.errors import InputError
from workbench.runs import warm
from workbench.views.form import fixture_of as from_form
from workbench.views.form import form_of

NEWLINE = "glm/glm47--trailing-newline"
OLLAMA = "ollama-0.24.0"


class FirstOfEachDelta:
    """Sends one character of each delta as content, so that its findings depend on every token and cut."""

    def feed(self, text):
        yield text[:1]

    def finish(self):
        return None


def click(widget, action, *argument, **edits):
    """What the page sends when a button is pressed."""
    message = {"action": action, "state": edits, "ticket": {}} | dict(zip(["argument"], argument, strict=False))
    widget._channel._handle_custom_msg(message, [])
    return widget.news


def test_the_stepper_opens_on_the_first_fault_and_takes_a_second_trace(recorded):
    stepper = wb.stepper(recorded, NEWLINE, engine="ollama@0.24.0")
    assert (stepper.engine, stepper.step) == (OLLAMA, recorded.case(NEWLINE, OLLAMA).findings[0].step)
    assert wb.stepper(recorded, NEWLINE, OLLAMA, beside="vllm").beside == "vllm-0.36.0 token"
    assert wb.stepper(recorded, NEWLINE, "vllm@0.30.0", beside="one").beside == "vllm-0.30.0 one"
    with pytest.raises(InputError, match="no trace 'one'"):
        wb.stepper(recorded, NEWLINE, OLLAMA, "one")


def test_setting_a_name_shows_that_trace_or_says_why_not(recorded):
    stepper = wb.stepper(recorded, NEWLINE, OLLAMA)
    stepper.engine = "sglang"
    assert (stepper.engine, stepper.case) == (recorded["sglang"].name, recorded.case(NEWLINE, "sglang"))
    stepper.beside = "vllm"
    assert stepper.beside == f"vllm-0.36.0 {stepper.strategy}"
    for name in ("engine", "strategy", "beside"):
        with pytest.raises(InputError, match="'tgi'"):
            setattr(stepper, name, "tgi")
    assert stepper.case.engine.startswith("sglang")


def test_a_blocked_case_is_badged_as_blocked(recorded):
    case = next(case for case in recorded.all_cases if case.blocked)
    [view] = wb.stepper(case).data["views"]
    assert (view["verdict"], view["status"]) == ("blocked", "blocked")


def test_the_models_mistake_is_shown_apart_from_the_engines_damage():
    raw = "write<arg_key>text</arg_key><arg_value>a</arg_value></tool_call>"
    [view] = wb.stepper(wb.engine(saying(call("b"))).replay(fixture_of(raw))).data["views"]
    kinds = {finding["kind"] for trace in view["traces"] for finding in trace["findings"]}
    assert kinds == {"off-format", "dropped-text", "added-text"}
    assert (view["verdict"], "model's fault" in view["notes"][0]) == ("wrong-call", True)


def test_the_explorer_leads_with_harm_and_filters(recorded):
    explorer = wb.explorer(recorded, engine=OLLAMA, family="glm")
    ranks = [row["rank"] for row in explorer.rows]
    assert (explorer.rows[0]["verdict"], ranks, explorer.stepper.case) == ("wrong-call", sorted(ranks), explorer.case)
    explorer.filters = explorer.filters | {"kind": "dropped-whitespace"}
    assert NEWLINE in [row["fixture"] for row in explorer.rows]
    explorer.filters = explorer.filters | {"status": "unsupported"}
    assert (explorer.case, explorer.stepper.data) == (None, {})
    with pytest.raises(InputError, match="No case has the family 'gml'"):
        wb.explorer(recorded, family="gml")


@pytest.fixture(scope="module")
def corpus():
    return [fixture for fixture in wb.load_fixtures() if len(fixture.raw) < 600]


def seen(case):
    findings = [
        (found.kind, found.start, found.end, found.token, found.step, found.strategies) for found in case.findings
    ]
    cuts = {strategy: [step.fed for step in trace.steps] for strategy, trace in case.traces.items()}
    return case.tokenization.tokens, cuts, findings, case.verdict


def replayed_from(folder):
    [saved] = wb.load_fixtures(folder)
    playground = wb.playground(saved, engine=FirstOfEachDelta)
    return ascii((seen(playground.replay()), playground.raw, playground.stepper.cuts))


def test_any_fixture_saved_from_the_playground_loads_whole_in_a_new_process(corpus, tmp_path_factory):
    before = {}

    @settings(max_examples=int(os.environ.get("WORKBENCH_TEST_EXAMPLES", 30)))
    @given(st.data())
    def edit_and_save(data):
        fixture, folder = data.draw(st.sampled_from(corpus)), tmp_path_factory.mktemp("saved")
        playground = wb.playground(fixture, engine=FirstOfEachDelta, folder=folder)
        playground.raw = data.draw(st.sampled_from(["", "", "é\r\n ", "␍\r"])) + playground.raw
        playground.expected = data.draw(st.sampled_from([playground.expected, '{"content": "mine"}']))
        count = len(playground.replay().tokenization.tokens)
        playground.stepper.cuts = sorted(data.draw(st.sets(st.integers(1, max(count - 1, 1)), max_size=4)))
        result = ascii((seen(playground.replay()), playground.raw, playground.stepper.cuts))
        playground.engine, playground.name = data.draw(st.sampled_from([playground.engine, "ollama"])), "mine"
        playground.save()
        before[str(folder)] = result

    edit_and_save()
    code = (
        "import sys\nfrom views import test_widgets as it\nfor folder in sys.argv[1:]: print(it.replayed_from(folder))"
    )
    done = subprocess.run([sys.executable, "-c", code, *before], cwd=Path(__file__).parents[1], capture_output=True)
    assert done.stdout.decode().splitlines() == list(before.values()), done.stderr


def test_the_boxes_say_all_that_a_fixture_expects(corpus):
    for fixture in corpus[::7]:
        again = from_form(form_of(fixture), fixture.model, fixture.request)
        assert (again.raw, again.expected, again.truncated) == (fixture.raw, fixture.expected, fixture.truncated)


def test_cuts_go_with_their_text_and_an_edit_keeps_the_real_tokens_of_the_same_text(recorded):
    case = recorded.case(NEWLINE, OLLAMA)
    playground = wb.playground(case.fixture, engine=FirstOfEachDelta)
    playground.replay()
    playground.stepper.cuts = [2, 5]
    assert [step.fed for step in playground.case.traces[playground.stepper.strategy].steps][:2] == [2, 5]
    playground.expected = '{"content": "x"}'
    assert playground.replay().tokenization.tokens == case.tokenization.tokens
    playground.raw = glm_call("other")
    assert playground.stepper.stale
    assert (playground.replay().fixture.strategies, playground.stepper.cuts) == ((), [])


def test_the_playground_opens_on_the_engine_of_its_case_or_of_its_saved_fixture(recorded, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    playground = wb.playground(recorded.case(NEWLINE, "vllm@0.30.0"))
    assert (playground.engine, playground.stepper.engine) == ("vllm@0.30.0", "vllm-0.30.0")
    playground.name = "mine"
    assert click(playground, "save")["text"].endswith(f"wb.load_fixtures('{tmp_path.resolve()}/my-fixtures')")
    assert wb.playground(wb.load_fixtures("my-fixtures")[0]).engine == "vllm"


def test_a_schema_typo_is_named_and_takes_the_last_pass_off_the_screen():
    playground = wb.playground("</think>" + glm_call("hi"), tools=[WRITE], engine=saying(call()))
    assert playground.replay().status == "pass"
    playground.tools = playground.tools.replace('"string"', '"str"')
    news = click(playground, "replay")
    assert (news["tone"], "'write' are not a JSON Schema" in news["text"]) == ("error", True)
    assert (playground.case, playground.stepper.data) == (None, {})


def pasted_over_the_sample(recorded, raw, **boxes):
    playground = wb.playground(recorded.case(NEWLINE, OLLAMA).fixture, engine=FirstOfEachDelta)
    return playground, click(playground, "replay", raw=raw, **boxes)["text"]


def test_a_sound_paste_of_any_family_is_never_the_models_fault_by_a_preset(recorded, corpus):
    scenarios = ("--reasoned-call", "--reasoned-answer", "--numbers-and-booleans")
    by_family = {(each.family, each.id.partition("--")[2]): each for each in corpus if each.id.endswith(scenarios)}
    playground, _ = pasted_over_the_sample(recorded, "Hello")
    for fixture in by_family.values():
        playground.raw = fixture.raw
        playground._follow_output()  # which a replay does first
        pasted, _ = playground._entered()
        read, meant = pasted.expected, fixture.expected
        assert not pasted.is_malformed, fixture.id
        assert [call.name for call in read.tool_calls] == [call.name for call in meant.tool_calls], fixture.id
        assert bool(read.reasoning_content) == bool(meant.reasoning_content), fixture.id
    assert len(by_family) > 60


def test_a_paste_with_a_thought_is_given_to_a_model_that_thinks(recorded):
    raw = '<think>\nHm.\n</think>\n\n<tool_call>\n{"name": "write", "arguments": {"text": "hi"}}\n</tool_call>'
    playground, _ = pasted_over_the_sample(recorded, raw)
    assert (playground.model, playground.thinking) == ("Qwen/Qwen3-0.6B", "on")


def test_a_box_that_the_reader_set_and_a_requests_own_settings_are_not_guessed(recorded):
    raw = '<tool_call>\n{"name": "write", "arguments": {"text": "hi"}}\n</tool_call>'
    playground, news = pasted_over_the_sample(recorded, raw)
    assert ("Qwen" in playground.model, "fits others too" in news, "tools were inferred" in news) == (True,) * 3
    click(playground, "replay", model="zai-org/GLM-4.7")
    assert (playground.model, bool(playground.case.model_fault)) == ("zai-org/GLM-4.7", True)

    request = {"model": "Qwen/Qwen3-0.6B", "messages": [], "chat_template_kwargs": {"enable_thinking": True}}
    playground, _ = pasted_over_the_sample(recorded, raw, tools=json.dumps(request | {"tools": [WRITE]}))
    assert (playground.model, playground.case.fixture.thinking) == ("Qwen/Qwen3-0.6B", True)


def test_a_paste_that_no_format_reads_is_asked_about_and_the_sample_gets_its_settings_back(recorded):
    playground, news = pasted_over_the_sample(recorded, "<function=write>\n</function>\n</tool_call>")
    assert (news.startswith("Which model wrote this?"), playground.case) == (True, None)
    click(playground, "replay")
    assert (playground.case.family, bool(playground.case.model_fault)) == ("qwen3-xml", True)
    sample = recorded.case(NEWLINE, OLLAMA).fixture
    click(playground, "replay", raw=sample.raw)
    assert playground.case.fixture.id == sample.id


def test_playgrounds_share_one_engine(recorded):
    engines = [wb.playground(start)._engine() for start in ("a", "b", recorded.case(NEWLINE, OLLAMA))]
    assert engines[0] is engines[1] is engines[2] is warm.warm("ollama")


def test_a_whole_request_survives_an_edit_and_its_key_is_not_kept(tmp_path, monkeypatch):
    monkeypatch.setenv("WORKBENCH_CACHE", str(tmp_path))
    request = {"messages": [{"role": "user", "content": "Hi"}], "tools": [WRITE], "tool_choice": "required"}
    playground = wb.playground(glm_call("a"), engine=FirstOfEachDelta, folder=tmp_path / "mine")
    playground.tools, playground.name = json.dumps(request | {"api_key": "sk-" + "x1" * 20}), "whole"
    playground.keep()
    [draft] = tmp_path.glob("drafts/*")
    assert "x1x1" not in draft.read_text() + str(playground.saved_state())
    playground.save()
    again = wb.playground(wb.load_fixtures(tmp_path / "mine")[0], engine=FirstOfEachDelta)
    again.raw = glm_call("b")
    assert again.replay().fixture.request.body["tool_choice"] == "required"


def test_the_playground_takes_a_model_of_any_source(tmp_path):
    (template := tmp_path / "mine.jinja").write_text(
        "{% for m in messages %}<{{ m.role }}>{{ m.content or '' }}{% for c in m.tool_calls or [] %}"
        "<call>{{ {'name': c.function.name, 'arguments': c.function.arguments} | tojson }}</call>"
        "{% endfor %}<end>{% endfor %}{% if add_generation_prompt %}<assistant>{% endif %}"
    )
    raw = '<call>{"name": "write", "arguments": {"text": "hi"}}</call>'
    playground = wb.playground(raw, model=load_model(template), tools=[WRITE], engine=saying(call()))
    assert playground.replay().status == "pass"
    typed = wb.playground(raw, tools=[WRITE], engine=saying(call()))
    typed.model = str(template)
    assert typed.replay().status == "pass"


def test_a_steppers_buttons_use_the_parser_that_made_its_case(tmp_path):
    case = wb.engine(FirstOfEachDelta).replay(fixture_of("Some words here"))
    stepper = wb.stepper(case, folder=tmp_path)
    click(stepper, "sweep")
    click(stepper, "open_point", 1)
    assert (stepper.strategy, stepper.engine, "data-point" in stepper.sweep) == ("cuts:2", case.engine, True)
    click(stepper, "report")
    assert (len(stepper.case.fixture.raw) < len(case.fixture.raw), stepper.report[:2]) == (True, "# ")
    click(stepper, "save", "small")
    assert [fixture.raw for fixture in wb.load_fixtures(tmp_path)] == [stepper.case.fixture.raw]
    click(stepper, "back")
    assert stepper.case is case
    assert wb.stepper(replace(case, build=replace(case.build))).actions == ["save"]


class DropsAfterABang:
    has_stopped = False

    def feed(self, text):
        if "!" in text:
            self.has_stopped = True
        return None if self.has_stopped else text

    def finish(self):
        return None


def test_the_inside_tab_leads_with_the_lines_that_a_passing_replay_lacks():
    stepper = wb.stepper(wb.engine(DropsAfterABang, inside=True).replay(fixture_of("Hi there! More")))
    assert stepper.coverage_diff == {}
    click(stepper, None, tab="inside")
    differing = stepper.coverage_diff["only_here"] + stepper.coverage_diff["only_there"]
    assert (stepper.coverage_diff["passing"] is not None, len(differing) < 3) == (True, True)


def test_a_draft_holds_no_key_and_an_unedited_box_gets_its_own_back(tmp_path, monkeypatch):
    monkeypatch.setenv("WORKBENCH_CACHE", str(tmp_path))
    raw = "Use sk-" + "x1" * 20
    playground, again = (wb.playground(raw, engine=FirstOfEachDelta) for _ in range(2))
    playground.name = "mine"
    playground.keep()
    [draft] = tmp_path.glob("drafts/*")
    assert "x1x1" not in draft.read_text()
    again.greet()
    assert (again.raw, again.name, "stars" in again.news["text"]) == (raw, "mine", False)


def test_a_draft_is_written_only_by_an_edit_and_suits_a_cell_that_sets_a_box(tmp_path, monkeypatch):
    monkeypatch.setenv("WORKBENCH_CACHE", str(tmp_path))

    def run_the_cell():
        playground = wb.playground("start", engine=FirstOfEachDelta)
        playground.name = "set-by-the-cell"
        playground.announce()
        playground.greet()
        return playground

    def edit(playground, text):
        playground.raw = text
        playground.keep()
        return playground

    older = edit(run_the_cell(), "older")
    edit(run_the_cell(), "newer")
    older.keep()  # as when a reload brings it back
    assert run_the_cell().raw == "newer"


def test_the_playground_masks_a_password_in_any_format_and_in_half_typed_boxes():
    secret, leaking = "Tr0ub4dorMadeUp", []
    fixtures = [fixture for fixture in wb.load_fixtures() if fixture.id.endswith("--one-call")]
    for fixture in fixtures:
        [(name, value)] = json.loads(fixture.expected.tool_calls[0].arguments).items()
        playground = wb.playground(fixture, engine=FirstOfEachDelta)
        playground.raw = fixture.raw.replace(value, secret).replace(name, "password")
        playground.tools = '[{"api_key": {"type": "string", "default": "Wq7MadeUp01'
        assert secret in playground.raw
        pasted = wb.playground(playground.raw, engine=FirstOfEachDelta)  # whose model is not yet known
        leaking += [fixture.id] * ("MadeUp" in str([playground.saved_state(), pasted.saved_state()]))
    assert (leaking, len(fixtures) > 30) == ([], True)
