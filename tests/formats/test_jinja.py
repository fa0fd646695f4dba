"""A template renders here as it does in transformers, and fails here if it fails there."""

import json
import subprocess

import pytest
from invented import INVENTED

import workbench as wb
from workbench.corpus.scenarios import our_scenarios
from workbench.engines.python.install import install
from workbench.engines.transformers.engine import Transformers
from workbench.errors import InputError
from workbench.formats.past_turn import History
from workbench.formats.sandbox import render_template
from workbench.models.templates import templates_of

THEIRS = """import json, sys
from transformers.utils.chat_template_utils import render_jinja_template

def rendered(template, variables):
    others = {name: value for name, value in variables.items() if name != "messages"}
    try:
        return render_jinja_template([variables["messages"]], chat_template=template, **others)[0][0]
    except Exception:
        return None

templates, conversations = json.load(sys.stdin)
print(json.dumps([[rendered(template, variables) for variables in conversations] for template in templates]))"""
CORNERS = {
    "append": "{% set seen = [] %}{% set _ = seen.append(1) %}{{ seen }}",
    "from_json": "{{ '[1]' | from_json }}",
    "undefined": "{{ nothing | tojson }}",
    "generator": "{{ messages | map(attribute='role') | tojson }}",
    "scope": "{% set a = 1 %}{% generation %}{% set a = 2 %}{{ a }}{% endgeneration %}{{ a }}",
    "by position": "{{ tools | tojson(false, 2) }}",
}


def conversations():
    names = ("one-call", "two-calls", "answer", "reasoned-call", "list-of-objects", "any-of-types", "second-turn-call")
    for history in (History(), History(arguments_as_text=True, no_text="null")):
        for scenario in (scenario for scenario in our_scenarios() if scenario.name in names):
            earlier = history.answered_calls(scenario.earlier_calls)
            asked = [{"role": "user", "content": "Go on."}, *earlier]
            for messages in (asked, [*asked, history.past_turn(scenario.message)]):
                variables = {"messages": messages, "tools": scenario.tools, "bos_token": "<s>", "eos_token": "</s>"}
                yield variables | {"add_generation_prompt": messages is asked}


def ours(template, variables):
    try:
        return render_template(template, variables | {"documents": None})
    except InputError:
        return None


def test_every_template_of_llama_cpp_renders_or_fails_as_in_transformers():
    templates = {name: template.text for name, template in templates_of("llama-cpp-python").items()}
    assert len(templates) >= 69
    templates |= CORNERS
    given = list(conversations())
    command = [install(Transformers.distribution, Transformers.tested[-1]), "-c", THEIRS]
    done = subprocess.run(command, input=json.dumps([list(templates.values()), given]), capture_output=True, text=True)
    theirs = dict(zip(templates, json.loads(done.stdout), strict=True))
    assert [name for name in templates if [ours(templates[name], each) for each in given] != theirs[name]] == []
    assert None in theirs["Kimi-K2-Instruct.jinja"] and sum(map(any, theirs.values())) >= 69


@pytest.mark.parametrize("corner", ["append", "from_json"])
def test_a_template_that_only_llama_cpp_runs_is_learned_and_says_so(corner, tmp_path, capsys):
    (path := tmp_path / f"{corner}.jinja").write_text(CORNERS[corner] + INVENTED["brackets"], "utf-8")
    assert wb.model(path).history.dialect == "llama.cpp"
    assert "runs only in llama.cpp" in capsys.readouterr().err
