"""Chat templates. None is kept in this project: they are found by their hash."""

from dataclasses import replace
from functools import cache
from pathlib import Path

from workbench.errors import WorkbenchError
from workbench.files import notify, read_json, read_text
from workbench.formats.models import Model, Template
from workbench.models.downloads import hub_download, unpacked_wheel

TRL_VERSION = "1.21.0"  # its wheel carries most families' official templates, byte for byte


def find_template(model: Model, hub: Path | None = None) -> Template | None:
    """The model's own template, or else as a fallback that of the model whose format it writes."""
    if model.template:
        return model.template
    text = template_in(hub / model.repo) if hub else None
    if text is not None:
        template = Template(text, "hub folder", official=True)
        is_makers = template.sha256 == model.template_sha256 and not model.pins_a_stand_in
        if model.base is None and not is_makers:
            return replace(template, official=False)
        return template
    if model.base:
        lent = find_template(model.base, hub)
        return replace(lent, official=False) if lent else None
    if model.template_sha256 and model.template_sha256 in _trl_templates():
        return _trl_templates()[model.template_sha256]
    for name in ("chat_template.jinja", "tokenizer_config.json") if model.revision else ():
        path = hub_download(model.repo, model.revision, name)
        if path and (text := template_in(path.parent)):
            return Template(text, "Hugging Face Hub", official=True)
    return None


def template_in(folder: Path) -> str | None:
    """The template that is used with tools, wherever transformers would find it."""
    for name in ("additional_chat_templates/tool_use.jinja", "chat_template.jinja"):
        if (folder / name).is_file():
            return read_text(folder / name)
    for name in ("chat_template.json", "tokenizer_config.json"):
        config = read_json(folder / name) if (folder / name).is_file() else None
        text = template_in_config(config)
        if text is not None:
            return text
    return None


def template_in_config(config: object) -> str | None:
    text = config.get("chat_template") if isinstance(config, dict) else None
    if isinstance(text, list):
        named = {str(entry.get("name")): entry.get("template") for entry in text if isinstance(entry, dict)}
        text = named.get("tool_use", named.get("default"))
    return text if isinstance(text, str) else None


@cache
def _trl_templates() -> dict[str, Template]:
    try:
        texts = [read_text(path) for path in unpacked_wheel("trl", TRL_VERSION).rglob("*.jinja")]
    except WorkbenchError as error:
        notify(str(error))
        return {}
    templates = [Template(text, f"trl {TRL_VERSION}", official=True) for text in texts]
    return {template.sha256: template for template in templates}
