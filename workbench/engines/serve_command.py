"""The command that serves a model as it was replayed."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from workbench.formats.models import Model
from workbench.redact import masked_flags

_WEIGHTS = "MODEL"  # stands for them where the source does not say where they are
_TEMPLATE_FLAGS = frozenset({"--chat-template", "--chat-template-file"})


def serve_command(engine: str, model: Model, flags: Sequence[str], source: str = "") -> str | None:
    """`source` is the model as the user named it, if they did. None if the engine has no such command for it."""
    template = _template_in(source)
    weights, shown = _WEIGHTS if template else _weights_of(model, source), masked_flags(flags)
    if template and _TEMPLATE_FLAGS.isdisjoint(flag.partition("=")[0] for flag in shown):
        shown += ["--chat-template-file" if engine == "llamacpp" else "--chat-template", template]
    match engine:
        case "vllm":
            if model.tokenizer_mode == "mistral":
                shown += ["--tokenizer-mode", "mistral"]
            return shlex.join(["vllm", "serve", weights, "--enable-auto-tool-choice", *shown])
        case "sglang":
            return shlex.join(["python", "-m", "sglang.launch_server", "--model-path", weights, *shown])
        case "llamacpp":
            gguf = weights if weights.endswith(".gguf") else f"{_WEIGHTS}.gguf"
            return shlex.join(["llama-server", "--model", gguf, "--jinja", *shown])
        case "transformers" if not template:
            return shlex.join(["transformers", "serve", weights])
        case "mlx-lm" if not template:
            return shlex.join(["mlx_lm.server", "--model", weights, *shown])
        case "ollama" if source.startswith("ollama:") and not shown:
            return shlex.join(["ollama", "run", source.removeprefix("ollama:")])
    return None


def _template_in(source: str) -> str | None:
    path = Path(source).expanduser()
    return str(path) if path.is_file() and path.suffix not in (".gguf", ".json") else None


def _weights_of(model: Model, source: str) -> str:
    path = Path(source).expanduser()
    if source.startswith("ollama:"):
        return _WEIGHTS
    if source and path.exists():
        return str(path.parent if path.suffix == ".json" else path)
    return _WEIGHTS if model.repo.startswith("local/") else model.repo
