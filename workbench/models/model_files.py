"""What a model's files say of it, wherever they are: a template, a folder, a GGUF, the Hub or Ollama's store."""

import hashlib
import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from workbench.errors import InputError
from workbench.files import read_bytes, read_json, read_text
from workbench.formats.models import Template, read_by_parsers
from workbench.models.downloads import hub_model_folder
from workbench.models.gguf_file import read_metadata
from workbench.models.templates import template_in, template_in_config
from workbench.models.vocabulary import tokenizer_in
from workbench.trace import Json

_OLLAMA_NAME = re.compile(
    r"(?:(?:(?P<host>\w[\w.:-]*)/)?(?P<space>\w[\w.-]*)/)?(?P<name>\w[\w.-]*)(?::(?P<tag>\w[\w.-]*))?"
)
_OLLAMA_STORES = ("~/.ollama/models", "/usr/share/ollama/.ollama/models")  # a user's, and the Linux service's


@dataclass(frozen=True)
class ModelFiles:
    name: str
    template: Template | None
    vocabulary: Path | None = None
    revision: str = ""  # of the vocabulary: its commit on the Hub, or else a SHA-1 of it
    bos: str | None = None
    eos: str | None = None
    stop_ids: tuple[int, ...] = ()
    config: dict[str, str] = field(default_factory=dict)  # `architecture` and `model_type`, or `gguf_architecture`
    tokenizer_config: Json = field(default_factory=dict)
    ollama: Json = field(default_factory=dict)  # what Ollama's store holds of it, named as `/api/create` takes that


def in_template(path: Path) -> ModelFiles:
    name = path.resolve().parent.name if path.stem == "chat_template" else path.stem
    return ModelFiles(name, Template(read_text(path), "template file", official=True))


def in_config(path: Path) -> ModelFiles:
    """A tokenizer_config.json under another name, which says nothing of the files beside it."""
    config = _settings(path)
    text = template_in_config(config)
    template = None if text is None else Template(text, "template file", official=True)
    bos, eos = _token_text(config.get("bos_token")), _token_text(config.get("eos_token"))
    return ModelFiles(path.stem, template, bos=bos, eos=eos, tokenizer_config=read_by_parsers(config))


def in_folder(folder: Path, name: str, source: str) -> ModelFiles:
    text, vocabulary = template_in(folder), tokenizer_in(folder)
    tokenizer, generation, config = (
        _settings(folder / f"{file}.json") for file in ("tokenizer_config", "generation_config", "config")
    )
    stop_ids = (generation or config).get("eos_token_id")
    architectures = config.get("architectures")
    kinds = {"model_type": config.get("model_type")}
    if isinstance(architectures, list) and architectures:
        kinds["architecture"] = architectures[0]
    return ModelFiles(
        name,
        None if text is None else Template(text, source, official=True),
        vocabulary,
        hashlib.sha1(read_bytes(vocabulary)).hexdigest() if vocabulary else "",
        _token_text(tokenizer.get("bos_token")),
        _token_text(tokenizer.get("eos_token")),
        tuple(id for id in (stop_ids if isinstance(stop_ids, list) else [stop_ids]) if isinstance(id, int)),
        {key: value for key, value in kinds.items() if isinstance(value, str)},
        read_by_parsers(tokenizer),
    )


def _settings(path: Path) -> Json:
    value = read_json(path) if path.is_file() else None
    return value if isinstance(value, dict) else {}


def _token_text(token: Any) -> str | None:
    text = token.get("content") if isinstance(token, dict) else token
    return text if isinstance(text, str) and text else None


def on_hub(repo: str, revision: str) -> ModelFiles:
    folder = hub_model_folder(repo, revision, is_enough=template_in)
    files = in_folder(folder, repo, "Hugging Face Hub")
    return replace(files, revision=folder.name) if files.vocabulary else files


def in_gguf(path: Path, name: str) -> ModelFiles:
    metadata = read_metadata(path)
    text = metadata.get("tokenizer.chat_template.tool_use") or metadata.get("tokenizer.chat_template")
    template = Template(text, "GGUF", official=True) if isinstance(text, str) else None
    config = {"gguf_architecture": str(metadata.get("general.architecture", ""))}
    pieces = metadata.get("tokenizer.ggml.tokens")
    if not isinstance(pieces, list) or not pieces:
        return ModelFiles(name, template, config=config)
    ids = {role: metadata.get(f"tokenizer.ggml.{role}_token_id") for role in ("bos", "eos", "eot", "eom")}
    known = {role: id for role, id in ids.items() if isinstance(id, int) and 0 <= id < len(pieces)}
    bos, eos = (pieces[known[role]] if role in known else None for role in ("bos", "eos"))
    revision = hashlib.sha1(repr(pieces).encode()).hexdigest()
    stop_ids = tuple(id for role, id in known.items() if role != "bos")
    return ModelFiles(name, template, path, revision, bos, eos, stop_ids, config)


def in_ollama(name: str) -> ModelFiles:
    """The store is only read."""
    parts = _OLLAMA_NAME.fullmatch(name)
    if not parts:
        raise InputError(f"{name!r} is not the name of an Ollama model. Write it as `ollama list` shows it.")
    place = Path(
        parts["host"] or "registry.ollama.ai", parts["space"] or "library", parts["name"], parts["tag"] or "latest"
    )
    chosen = os.environ.get("OLLAMA_MODELS")
    stores = [Path(store).expanduser() for store in ([chosen] if chosen else _OLLAMA_STORES)]
    found = [(store, path) for store in stores for path in _in_any_case(store / "manifests", place)]
    if not found:
        raise InputError(
            f"Ollama's store {stores[0]} has no model {name}. Check `ollama list`, pull it, or set OLLAMA_MODELS."
        )
    store, path = found[0]
    manifest = _settings(path)
    try:
        blobs = {layer["mediaType"].rpartition(".")[2]: _blob(store, layer) for layer in manifest["layers"]}
        config = _settings(_blob(store, manifest["config"]))
    except (KeyError, TypeError, AttributeError):
        raise InputError(f"{path} is not a manifest. Pull the model again.") from None
    if "model" not in blobs:
        raise InputError(f"Ollama's {name} has no GGUF on this machine. Give the model's chat template or Hub id.")
    ollama = {key: config[key] for key in ("parser", "renderer") if config.get(key)}
    if config.get("model_family") in ("gptoss", "gpt-oss"):  # Ollama chooses this one by the architecture
        ollama.setdefault("parser", "harmony")
    ollama |= {part: read_text(blobs[part]) for part in ("template", "system") if part in blobs}
    if "messages" in blobs:
        ollama["messages"] = read_json(blobs["messages"])
    ollama["stop"] = _settings(blobs["params"]).get("stop") or [] if "params" in blobs else []
    return replace(in_gguf(blobs["model"], name), ollama=ollama)


def _in_any_case(manifests: Path, place: Path) -> list[Path]:
    """Ollama ignores case in a name. The very spelling comes first."""
    paths = [path for path in manifests.glob("*/*/*/*") if str(path).lower() == str(manifests / place).lower()]
    return sorted((path for path in paths if os.access(path, os.R_OK)), key=lambda path: path != manifests / place)


def _blob(store: Path, layer: Json) -> Path:
    return store / "blobs" / Path(layer["digest"].replace(":", "-")).name
