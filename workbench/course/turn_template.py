"""The lesson on the next turn: the reader's parser, on an engine whose prompts a small template makes."""

from dataclasses import replace

from workbench.corpus.fixture import Fixture
from workbench.engines.custom import CustomEngine
from workbench.formats.models import Model, Template
from workbench.models.official import official_prompt
from workbench.wire.request import Request

# Qwen3's layout of a turn, with nothing tidied.
TURN_TEMPLATE = """\
{% for message in messages %}
<|im_start|>{{ message.role }}
{% if message.reasoning_content %}
<think>
{{ message.reasoning_content }}
</think>

{% endif %}
{{ message.content }}{% for call in message.tool_calls %}{{ "\\n" if message.content or not loop.first }}<tool_call>
{{ call.function | tojson }}
</tool_call>{% endfor %}<|im_end|>
{% endfor %}
<|im_start|>assistant

"""


class TemplateEngine(CustomEngine):
    def prompt(self, model: Model, request: Request) -> str:
        assert model.template
        return official_prompt(model, model.template, request)


def with_turn_template(fixture: Fixture) -> Fixture:
    return replace(fixture, model=replace(fixture.model, template=Template(TURN_TEMPLATE, "the lesson", official=True)))
