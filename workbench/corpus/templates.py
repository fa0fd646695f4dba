"""Chat templates. None is kept in this project: they are found by their hash."""

from dataclasses import replace
from functools import cache
from pathlib import Path

from workbench.corpus.downloads import hub_download, unpacked_wheel
from workbench.errors import WorkbenchError
from workbench.files import notify, read_json, read_text
from workbench.formats.models import Model, Template

TRL_VERSION = "1.21.0"  # its wheel carries most families' official templates, byte for byte


def find_template(model: Model, hub: Path | None = None) -> Template | None:
    """The model's own template, or else as a stand-in that of the model whose format it writes."""
    if model.template:
        return model.template
    text = template_in(hub / model.repo) if hub else None
    if text is not None:
        template = Template(text, "hub folder", official=True)
        if model.base is None and template.sha256 != model.template_sha256:
            return replace(template, official=False)
        return template
    if model.base:
        lent = find_template(model.base, hub)
        return replace(lent, official=False) if lent else None
    if model.template_sha256 and model.template_sha256 in _trl_templates():
        return _trl_templates()[model.template_sha256]
    for name in ("chat_template.jinja", "tokenizer_config.json"):
        path = hub_download(model.repo, model.revision, name)
        if path and (text := template_in(path.parent)):
            return Template(text, "Hugging Face Hub", official=True)
    return None


def template_in(folder: Path) -> str | None:
    if (path := folder / "chat_template.jinja").is_file():
        return read_text(path)
    config = read_json(path) if (path := folder / "tokenizer_config.json").is_file() else None
    text = config.get("chat_template") if isinstance(config, dict) else None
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
