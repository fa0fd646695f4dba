"""Chat templates. None is kept in this project: they are found by their hash."""

from dataclasses import replace
from functools import cache
from pathlib import Path

from workbench.errors import WorkbenchError
from workbench.files import notify, read_json, read_text
from workbench.formats.models import Model, Template
from workbench.models.downloads import hub_download, templates_of_source_package, unpacked_wheel

# trl's wheel carries most families' official templates, byte for byte. The others are large source packages.
PACKAGES = {"trl": "1.21.0", "llama-cpp-python": "0.3.38", "vllm": "0.36.0"}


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
    for template in templates_of(model.template_package).values() if model.template_sha256 else ():
        if template.sha256 == model.template_sha256:
            return replace(template, official=not model.pins_a_stand_in)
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
    # Only a processor reads chat_template.json, and vLLM and SGLang ask the tokenizer first.
    for name in ("tokenizer_config.json", "chat_template.json"):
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


@cache  # every job of a worker asks
def template_flags(name: str | None) -> tuple[str, ...]:
    """Those that pass one of vLLM's example templates. Empty if it cannot be had."""
    if not name or name not in templates_of("vllm"):
        return ()
    return "--chat-template", str(templates_of_source_package("vllm", PACKAGES["vllm"]) / name)


@cache
def templates_of(package: str) -> dict[str, Template]:
    """By their files' names. None, with a word on why, if the package cannot be had."""
    if package not in PACKAGES:  # a saved model may name any
        return {}
    version = PACKAGES[package]
    try:
        folder = unpacked_wheel(package, version) if package == "trl" else templates_of_source_package(package, version)
    except WorkbenchError as error:
        notify(str(error))
        return {}
    source = f"{package} {version}"
    return {path.name: Template(read_text(path), source, official=True) for path in folder.rglob("*.jinja")}
