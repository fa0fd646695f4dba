"""From a model's name to its format. A chat template at hand decides, and only without one does the name."""

from pathlib import Path

from workbench.corpus.render import Inexpressible, express, prompt_of
from workbench.corpus.templates import template_in
from workbench.errors import InputError
from workbench.formats.models import Model, Template, find_model, known_model, like, model_named, models

_PROPERTIES = {"place": {"type": "string"}, "days": {"type": "integer"}}
_FUNCTION = {"name": "tides", "description": "Tides.", "parameters": {"type": "object", "properties": _PROPERTIES}}
_CALL = {"name": "tides", "arguments": {"place": "Uig", "days": 2}}


def identify(name: str, hub: Path | None) -> Model:
    text = template_in(hub / name) if hub else None
    if text is None or known_model(name):
        return model_named(name)
    template = Template(text, "hub folder", official=True)
    guess = find_model(name)
    for candidate in [guess.original, *models()] if guess else models():
        if _writes_as(candidate, template):
            return like(candidate, name, "template", template)
    raise InputError(
        f"The chat template of {name} writes calls in no format that the workbench knows. "
        "Check that it is the template for tool use."
    )


def _writes_as(model: Model, template: Template) -> bool:
    tools = [{"type": "function", "function": _FUNCTION}]
    try:
        express({"content": None, "reasoning_content": None, "tool_calls": [_CALL]}, tools, model, template)
        return prompt_of(tools, model, template).endswith(model.generation_prompt(None))
    except Inexpressible:
        return False
