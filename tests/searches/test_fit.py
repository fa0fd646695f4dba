import json
import shlex

import pytest
from helpers import WRITE, glm_call, workbench
from wrong_parsers import MODEL, Right, StripsValues

import workbench as wb
from workbench.errors import InputError, ReplayError
from workbench.runs.ranking import scenarios_of
from workbench.searches.safeguards import safeguards_of
from workbench.views.notebooks import execute

# Formats of our own making, so that no flags are known for them.
TEMPLATE = """{% for tool in tools or [] %}{{ tool | tojson }}{% endfor %}
{%- for message in messages %}<|turn|>{{ message.role }}
{% if message.role == "assistant" %}{{ message.content or "" }}
{%- for call in message.tool_calls or [] %}CALL{% endfor %}{% else %}{{ message.content }}{% endif %}<|over|>
{%- endfor %}{% if add_generation_prompt %}<|turn|>assistant
{% endif %}"""
AS_JSON = '{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}'
READABLE = f"<longcat_tool_call>\n{AS_JSON}\n</longcat_tool_call>"
UNHEARD_OF = "<|use|>{{ call.function.name }}<|with|>{{ call.function.arguments | tojson }}<|used|>"


@pytest.fixture(scope="module")
def vllm():
    with wb.engine("vllm") as warm:
        # A few stand for all, as each costs a start of the server.
        names = warm.engine.choice.names
        few = {"hermes", "longcat", "glm47", "deepseek_v3", "qwen3", "mistral"}
        warm.engine.choice.names = lambda kind: [name for name in names(kind) if name in few]
        yield warm


def template(folder, call):
    (path := folder / "my model.jinja").write_text(TEMPLATE.replace("CALL", call))
    return path


def test_it_finds_the_parser_of_a_template_that_nobody_knows(vllm, tmp_path):
    found = wb.fit(path := template(tmp_path, READABLE), vllm)
    best = json.loads(json.dumps(found.to_json()))["fits"][0]
    assert (best["engine"], best["tool_parser"], best["reasoning_parser"]) == ("vllm", "longcat", None)
    assert 30 < best["passed"] == best["judged"] - len(best["breaks"]) < best["judged"]
    assert shlex.split(best["command"])[-4:] == ["--tool-call-parser", "longcat", "--chat-template", str(path)]
    assert best["breaks"]["my-model/my-model--call-markers-in-value"] == "lost-call"
    assert best["basis"] == "experiment" and "approximate-tokens" in repr(found)
    assert "call-markers-in-value" in found._repr_html_()
    assert found.options("vllm") == {"tool_parser": "longcat", "reasoning_parser": ""}


def test_a_model_without_flags_is_served_with_the_best_fit(vllm, tmp_path):
    raw = '<longcat_tool_call>\n{"name": "f", "arguments": {}}\n</longcat_tool_call>'
    tools = [{"type": "function", "function": {"name": "f", "parameters": {"type": "object"}}}]
    case = vllm.replay(raw, model=wb.model(template(tmp_path, READABLE)), tools=tools, strategies=["token"])
    assert (case.status, case.config["tool_parser"], case.config["parser_choice"]) == ("pass", "longcat", "best fit")


def test_none_fits_is_an_answer(vllm, tmp_path):
    model = wb.model(template(tmp_path, UNHEARD_OF))
    found = wb.fit(model, vllm)
    assert found.to_json()["fits"] == [] and "None fits" in repr(found) and "None fits" in found._repr_html_()
    assert "mistral" in found.to_json()["engines"][0]["not_judged"] and found.options("vllm") == {}
    assert "workbench make-parser" in repr(found) and "make-parser" in found._repr_html_()
    case = vllm.replay("Hello.", model=model)
    assert case.status == "unsupported" and "none of the tool parsers" in case.reason


def test_the_documented_flags_lead_and_nothing_that_drops_a_safeguard_is_offered(vllm):
    found = wb.fit("Qwen/Qwen3-0.6B", vllm)
    [row] = found.rows()
    assert (row["basis"], row["tool_parser"], row["reasoning_parser"]) == ("documented", "hermes", "qwen3")
    assert row["command"].startswith("vllm serve Qwen/Qwen3-0.6B ") and row["safeguards"]["enforce a named tool_choice"]
    run = vllm.run(wb.load_fixtures(model="Qwen/Qwen3-0.6B"), jobs=1)
    harmed = {case.fixture_id for case in run.cases if case.harm not in (None, "harmless") and not case.is_malformed}
    assert harmed <= row["breaks"].keys() and all(id.partition("--")[2] in repr(found) for id in harmed)


def test_a_parser_that_enforces_nothing_lacks_the_safeguards(vllm):
    fixtures = scenarios_of(wb.model("zai-org/GLM-4.5"), vllm.engine)
    with wb.engine("vllm", tool_parser="poolside_v1") as other, wb.engine("vllm") as documented:
        lax, usual = safeguards_of(other.engine, fixtures), safeguards_of(documented.engine, fixtures)
    for rule in ("enforce tool_choice: required", "enforce a named tool_choice"):
        assert usual[rule] and not lax[rule]


def test_a_replay_that_went_wrong_is_no_safeguard(vllm, monkeypatch):
    def crash(*arguments):
        raise ReplayError("crashed")

    fixtures = scenarios_of(wb.model("zai-org/GLM-4.5"), vllm.engine)
    monkeypatch.setattr(vllm.engine, "replay", crash)
    assert set(safeguards_of(vllm.engine, fixtures).values()) == {False}


def test_the_engines_own_remedy_follows_the_documented_flags():
    found = wb.fit("zai-org/GLM-4.5", "vllm", tool_parser="glm45", reasoning_parser="glm45")
    documented, remedy = found.rows()
    assert (documented["basis"], remedy["basis"]) == ("documented", "remedy") and remedy["passed"] > documented[
        "passed"
    ]
    assert remedy["command"] == documented["command"] + " --tool-strict-level auto"
    assert wb.explain("glm/glm45--one-call", "vllm", **found.options("vllm")).verdict in ("pass", "soft_pass")


def test_the_command_is_what_was_replayed_and_shows_the_tools():
    options = {"tool_parser": "deepseek_v3", "reasoning_parser": "", "engine_args": ["--stream-interval 2"]}
    [row] = wb.fit("deepseek-ai/DeepSeek-V3-0324", "vllm", **options).rows()
    flags = shlex.split(row["command"])[4:]
    assert flags[-2:] == ["--stream-interval", "2"]
    for given, shows_tools in ((flags, True), ([], False)):
        prompts = wb.prompt({"tools": [WRITE]}, "vllm", model="DeepSeek-V3-0324", engine_args=[shlex.join(given)])
        assert ("write" in prompts.prompts["vllm"]) == shows_tools


def test_flags_that_cannot_be_replayed_are_given_as_untested_and_not_replaced():
    found = wb.fit("thinkingmachines/Inkling-2-Small", "sglang")
    assert [row["basis"] for row in found.rows()] == ["documented"]
    assert "nothing was tested" in repr(found) and "None fits" not in repr(found) and "enforce" not in repr(found)


def test_no_command_is_given_where_the_model_sees_no_tools(vllm, tmp_path):
    (path := tmp_path / "blind.jinja").write_text(TEMPLATE.partition("\n")[2].replace("CALL", READABLE))
    found = wb.fit(path, vllm)
    assert found.rows()[0]["command"] is None and "the tools never reach the prompt" in repr(found)


def test_an_engine_without_flags_is_judged_on_its_own_choice():
    [right] = wb.fit(MODEL, Right).rows()
    [wrong] = wb.fit(MODEL, StripsValues).rows()
    assert wrong["passed"] < right["passed"] and wrong["command"] is None
    assert [harm for id, harm in wrong["breaks"].items() if id.endswith("trailing-newline")] == ["wrong-call"]
    assert "None fits" in repr(wb.fit("zai-org/GLM-4.7", Right))


def test_raw_output_names_the_formats_that_read_it(tmp_path):
    (tmp_path / "raw.txt").write_text("Hmm.</think>" + glm_call("hi"))
    done = workbench("fit", "--raw", "raw.txt", "--json", cwd=tmp_path)
    formats = json.loads(done.stdout)["formats"]
    assert any("zai-org/GLM-4.7" in it["models"] for it in formats)
    assert formats[0]["parse"]["tool_calls"] == [{"name": "write", "arguments": {"text": "hi"}}]
    assert not {"qwen3-hermes", "mistral"} & {it["family"] for it in formats}
    [broken] = wb.fit_output('<|tool_call>call:f{a:Oban, Pier<|"|>}<tool_call|>').rows()
    assert broken["family"] == "gemma4" and broken["problem"]
    assert "No known format" in repr(wb.fit_output("Just some words."))
    assert workbench("fit", cwd=tmp_path).returncode == 2
    with pytest.raises(InputError, match="empty"):
        wb.fit_output(" ")


def test_the_searches_take_a_template(vllm, tmp_path):
    path = template(tmp_path, READABLE)
    assert wb.sweep("no-arguments", vllm, model=path).frame["outcome"].isin(["pass", "fail"]).any()
    assert wb.shrink("call-markers-in-value", vllm, model=path, seconds=2).harm == "lost-call"
    [done] = wb.hunt(vllm, model=path, examples=5, out=None).hunts
    assert done.outcomes["pass"]
    with pytest.raises(InputError, match="Did you mean one-call"):
        wb.sweep("one-cal", vllm, model=path)


def test_the_notebook_goes_from_a_template_to_a_report(tmp_path):
    parameters = {"source": template(tmp_path, READABLE).name, "engines": ["vllm"]}
    outputs = [
        out for cell in execute("check-your-model.ipynb", parameters, tmp_path).cells for out in cell.get("outputs", ())
    ]
    assert "--tool-call-parser longcat" in "".join(out.get("data", {}).get("text/plain", "") for out in outputs)
    [page] = (tmp_path / "reports").glob("vllm*.html")
    assert "call-markers-in-value" in page.read_text()
