"""The build, the chat template and the template errors of a llama-server, which a newer Ollama runs too."""

import re
import tempfile
from functools import cache
from pathlib import Path

from gguf import GGUFWriter

from workbench.engines.base import Build
from workbench.engines.server import binaries
from workbench.formats.models import Model, Template, model_named
from workbench.models.templates import find_template
from workbench.text import shortened


def llama_server_build(binary: Path) -> Build | None:
    found = re.search(
        r"^version: (\S+) \((?:build \d+, commit )?(\w+)\)", binaries.output_of(binary, "--version"), re.M
    )
    if not found:
        return None
    version = "0.0.0" if found[1] in ("0", "1") else found[1]  # as a build made outside a git clone counts itself
    return Build(version, commit=None if found[2] == "unknown" else found[2])


@cache
def loads(binary: Path, architecture: str) -> bool:
    """Whether the server knows an architecture. It is given a GGUF that holds only the name, and so never serves."""
    if not architecture:
        return True
    with tempfile.TemporaryDirectory() as folder:
        writer = GGUFWriter(Path(folder, "empty.gguf"), architecture)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.close()
        said = binaries.output_of(binary, "--model", f"{folder}/empty.gguf", "--host", "127.0.0.1", "--port", "0")
    return "unknown model architecture" not in said


def template_for_gguf(model: Model, hub: Path | None) -> Template | None:
    """The chat template that llama.cpp's converter would put in the model's GGUF."""
    own = find_template(model, hub)
    lender = model.engines.get("llamacpp", {}).get("template_of", {}).get(model.variant)
    if own or not lender:
        return own
    lent = find_template(model_named(lender), hub)
    return Template(lent.text, f"{lender}, as llama.cpp's converter chooses", official=False) if lent else None


def template_error(log: str) -> str | None:
    found = re.search(r"(?:common_chat_templates_init:|chat template parsing) error: (.*)", log)
    if not found:
        return None
    cause = re.search(r"^Error: (.*)", log[found.end() :], re.MULTILINE)  # after a picture of the template's line
    return f"llama-server cannot load the chat template: {shortened(found[1] + (cause[1] if cause else ''), 600)}"
