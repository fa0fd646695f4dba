import json
import shlex

import pytest
from helpers import glm_call, workbench
from wrong_parsers import MODEL, Right, StripsValues

import workbench as wb
from workbench.errors import InputError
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
        names = warm.engine.parser_names
        few = {"hermes", "longcat", "glm47", "deepseek_v3", "qwen3", "mistral"}
        warm.engine.parser_names = lambda kind: [name for name in names(kind) if name in few]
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
    assert "lost-call    call-markers-in-value" in repr(found) and "tokens are approximate" in repr(found)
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
    case = vllm.replay("Hello.", model=model)
    assert case.status == "unsupported" and "none of the tool parsers" in case.reason


def test_a_known_model_gets_its_known_flags_or_better_ones(vllm):
    frame = wb.fit("Qwen/Qwen3-0.6B", vllm).frame
    usual = frame.query("tool_parser == 'hermes' and reasoning_parser == 'qwen3'")
    assert list(frame["passed"]) == sorted(frame["passed"], reverse=True) and len(usual) == 1
    assert frame["reasoning_parser"].notna().all() and frame["command"][0].startswith("vllm serve Qwen/Qwen3-0.6B ")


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
