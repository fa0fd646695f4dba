"""The prompt against the request and the model's format, whoever is at fault."""

import json

import pytest
from helpers import GLM
from test_prompts import Tampering

import workbench as wb
from workbench.formats.models import model_named
from workbench.models.official import official_prompt
from workbench.models.templates import find_template
from workbench.prompts.sample import sample_request
from workbench.prompts.side_by_side import compare_prompt, with_template_faults
from workbench.views.prompts import terminal_lines
from workbench.wire.request import read_request

SMALL = """{% for m in messages %}<|im_start|>{{ m.role }}
{% if loop.first and tools %}{{ tools | tojson }}{% endif %}
{% if m.content is string %}{{ m.content }}{% elif m.content %}{{ m.content | map(attribute="text") | join }}{% endif %}
{% for c in m.tool_calls %}<tool_call>
{"name": "{{ c.function.name }}", "arguments": {{ c.function.arguments | tojson }}}
</tool_call>{% endfor %}<|im_end|>
{% endfor %}
{% if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""


@pytest.fixture(scope="module")
def vllm():
    with wb.engine("vllm", tool_parser="hermes") as warm:
        yield warm


def findings_of(template, engine, tmp_path):
    (tmp_path / "t.jinja").write_text(template)
    return wb.prompt(None, engine, model=tmp_path / "t.jinja").to_json()["findings"]


def test_a_sound_template_has_no_finding(vllm, tmp_path):
    assert findings_of(SMALL, vllm, tmp_path) == []


@pytest.mark.parametrize(
    ("old", "new", "kind", "words", "line"),
    [
        ("{{ tools | tojson }}", "", "prompt-dropped", "never sees tools", None),
        ("is string %}", "is string and m.role != 'tool' %}", "prompt-dropped", "The boat leaves", None),
        ("{{ m.content }}", "{{ m.content[:999] }}", "template-fault", "a long result", None),
        ("in m.tool_calls", "in (m.tool_calls or [])[:1]", "template-fault", "parallel results", None),
        (
            "{% endfor %}<|im_end|>",
            "{% endfor %}{{ '<|im_end|>' if not m.tool_calls }}\n",
            "prompt-markers",
            "left open",
            None,
        ),
        ("prompt %}<|im_start|>assistant\n", "prompt %}<|im_start|>assistant\n\n", "template-fault", "next turn", 8),
        (
            "{% if loop.first and",
            "{{ raise_exception('Late.') if m.role == 'system' and loop.index > 2 }}{% if loop.first and",
            "template-fault",
            "a late system message",
            2,
        ),
    ],
)
def test_a_fault_of_the_template_is_named_with_a_conversation_that_shows_it(
    old, new, kind, words, line, vllm, tmp_path
):
    assert old in SMALL
    found = findings_of(SMALL.replace(old, new), vllm, tmp_path)
    assert {it["layer"] for it in found} == {"template"}
    first = next(it for it in found if words in it["message"])
    assert (first["kind"], first["line"], bool(first["conversation"])) == (kind, line, kind == "template-fault")


def test_text_parts_are_a_fault_only_where_they_reach_the_template(vllm, tmp_path):
    class AsSent(Tampering):
        def prompt(self, model, request):
            return official_prompt(model, model.template, request, "as sent")

    template = SMALL.replace(' | map(attribute="text") | join', "")
    assert findings_of(template, vllm, tmp_path) == []  # which joins them first
    model, engine = wb.model(tmp_path / "t.jinja"), AsSent()
    prompt = with_template_faults(compare_prompt(engine, model, sample_request(model)), engine, model)
    assert prompt.check.findings and all("With text parts" in found.message for found in prompt.check.findings)


def test_an_edited_copy_of_a_known_template_is_held_against_the_original(vllm, tmp_path):
    original = find_template(model_named("Qwen/Qwen3-4B-Instruct-2507")).text
    assert findings_of(original + "{# A remark. #}", vllm, tmp_path) == []
    [found] = findings_of(original.replace("'<|im_start|>user'", "'<|im_start|>tool'"), vllm, tmp_path)
    assert "of which it is an edited copy" in found["message"]


def test_jinja_that_llamacpp_lacks_is_a_fault_there_alone(vllm, tmp_path):
    template = SMALL.replace("{{ m.role }}", "{{ m.role | center(1) }}")
    assert findings_of(template, vllm, tmp_path) == []
    [found] = findings_of(template, "llamacpp", tmp_path)
    assert (found["kind"], "center" in found["message"], "m.role" in found["message"]) == (
        "template-fault",
        True,
        False,
    )


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (
            "<|observation|><tool_response>",
            "<|user|>",
            "writes <|observation|> <tool_response> and the engine <|user|>",
        ),
        ("one.</think>", "one.", "never closes it"),
        ("</think><tool_call>change_booking<arg_key>", "</think><tool_call>change_booking <arg_value>", "as the model"),
    ],
)
def test_an_engines_wrong_markers_are_findings(old, new, words):
    model = model_named(GLM)
    engine = Tampering(after=lambda text: text.replace(old, new).replace(f"X{old[4:]}", f"X{new[4:]}"))
    findings = compare_prompt(engine, model, sample_request(model)).check.findings
    assert any((it.kind, it.layer) == ("prompt-markers", "engine") and words in it.message for it in findings), findings


def test_a_marker_that_a_result_quotes_accuses_nobody():
    model = model_named(GLM)
    body = sample_request(model).body
    body["messages"][-1]["content"] = "The file says <think> and so on."
    assert compare_prompt(Tampering(), model, read_request(body)).check.findings == ()


def test_tools_in_a_namespace_must_be_shown():
    inner = {"type": "function", "name": "tides", "description": "Look up tides.", "parameters": {"type": "object"}}
    body = {"input": "Hi", "tools": [{"type": "namespace", "name": "sea", "description": "Sea.", "tools": [inner]}]}
    found = wb.prompt(body, "ollama", model=GLM).findings
    assert found[["kind", "path"]].to_numpy().tolist() == [["prompt-dropped", "$.tools[0].tools"]]


def test_the_verdict_leads_and_the_request_is_examined_too(vllm):
    body = sample_request(model_named("Qwen/Qwen3-0.6B")).body
    body["messages"][-1] |= {"tool_call_id": "other", "content": "long " * 2000 + "end"}
    prompts = wb.prompt(json.loads(json.dumps(body)), vllm)
    assert prompts.findings[["kind", "path", "layer"]].to_numpy().tolist() == [
        ["tool-reply-unknown-id", "$.messages[3]", "request"]
    ]
    short, whole = (list(terminal_lines(prompts, whole)) for whole in (False, True))
    assert short[0].startswith("vllm-") and "--whole" in short[-1] and "long long" in "".join(whole)
    assert read_request(body).messages[-1].text not in "".join(short)
