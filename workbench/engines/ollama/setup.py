"""Which of Ollama's three parsers a model gets: a built-in one, the one for Go templates, or llama-server's.

Ollama takes a built-in parser only if the model's manifest names it, or for a few architectures. Otherwise it parses by
the model's Go template. With neither, a version that runs llama-server leaves the chat template and parsing to that.
"""

import hashlib
import json
import re
from dataclasses import dataclass, replace
from pathlib import Path

from workbench.engines.llamacpp.facts import template_for_gguf
from workbench.errors import InputError, Unsupported
from workbench.files import read_text
from workbench.formats.models import Model, Template
from workbench.trace import Json

# What a GGUF gets by its architecture: `server/create.go`, and `shouldUseHarmony` in `server/routes.go`.
_BY_ARCHITECTURE = {
    **dict.fromkeys(("nemotron_h", "nemotron_h_moe", "nemotron_h_omni"), "nemotron-3-nano"),
    **dict.fromkeys(("gptoss", "gpt-oss"), "harmony"),
    "gemma4": "gemma4",
    "laguna": "laguna",
}
# A built-in parser's renderer has its name, but for these. None stands where the prompt comes from a Go template.
_RENDERERS = {"deepseek3": "deepseek3.1", "gemma4-no-thinking": "gemma4", "harmony": None, "ministral": None}
# The files of `model/parsers` that hold a built-in parser and the one that it is built on.
_PARSER_FILES = {
    **{name: [name] for name in ("cogito", "cohere", "deepseek3", "functiongemma", "gemma4", "glimmer", "laguna")},
    **{name: [name] for name in ("lfm2", "ministral", "olmo3", "qwen3")},
    "gemma4-no-thinking": ["gemma4"],
    "glm-4.7": ["glm47", "glm46"],
    "lfm2-thinking": ["lfm2"],
    "nemotron-3-nano": ["nemotron3nano", "qwen3coder"],
    "qwen3-coder": ["qwen3coder"],
    "qwen3.5": ["qwen35", "qwen3coder"],
}
# Only a model imported for MLX gets one of these. A GGUF of Qwen3 is parsed by its Go template.
_MLX_ONLY = ("qwen3", "qwen3-thinking")
# A built-in parser never sees the prompt, so where the real one is not needed or not found, the shortest will do.
_BARE = "{{ range .Messages }}{{ .Content }}{{ end }}"
# Ollama's parser takes its markers from the text around `.ToolCalls` and `.Thinking`, and nothing else from a template.
_HERMES = """{{ if .Tools }}<|im_start|>system
{{ range .Tools }}{{ . }}
{{ end }}<|im_end|>
{{ end }}{{ range .Messages }}<|im_start|>{{ .Role }}
THOUGHT{{ .Content }}{{ if .ToolCalls }}{{ range .ToolCalls }}<tool_call>
{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}
</tool_call>{{ end }}{{ end }}<|im_end|>
{{ end }}"""
_THOUGHT = "{{ if .Thinking }}<think>{{ .Thinking }}</think>{{ end }}"


@dataclass(frozen=True)
class Setup:
    """A model as Ollama's store would hold it."""

    choice: str  # how we came by it
    parser: str = ""
    renderer: str = ""
    go_template: Template | None = None
    chat_template: Template | None = None  # inside the GGUF
    is_documented: bool = True  # false where a user would have to name a parser that nobody tells them to
    stops: tuple[str, ...] = ()
    preamble: str = "{}"  # its `system` and `messages`, as JSON

    @property
    def lacks_real_prompt(self) -> bool:
        if self.renderer:
            return False
        return not self.go_template.official if self.go_template else not self.chat_template

    @property
    def source_files(self) -> list[str]:
        """Where Ollama's source has this parser, if that is known."""
        if self.parser == "harmony":
            return ["harmony/harmonyparser.go"]
        if not self.parser:
            return ["tools/tools.go", "thinking/parser.go"]
        return [f"model/parsers/{name}.go" for name in _PARSER_FILES.get(self.parser, ())]

    @property
    def manifest(self) -> Json:
        """Its part of a request to `/api/create`."""
        fields: Json = {"parser": self.parser, "renderer": self.renderer} | json.loads(self.preamble)
        if self.go_template:
            return fields | {"template": self.go_template.text}
        return fields if self.chat_template else fields | {"template": _BARE}

    def describe(self) -> Json:
        config: Json = {"parser": self.parser or "Go template", "parser_choice": self.choice}
        if not self.is_documented:
            config["documented"] = False
        if self.renderer:
            config["renderer"] = self.renderer
        if self.go_template and not self.renderer:
            config["go_template"] = {"file": self.go_template.source, "sha256": self.go_template.sha256}
            if not self.go_template.official:
                config["template"] = self.go_template.describe()
        return config


def setup_for(model: Model, hub: Path | None, runs_llama_server: bool) -> Setup:
    names = model.engines.get("ollama", {})
    inherited = model.base.engines.get("ollama") if model.base else None
    if model.basis != "known" and names and names != inherited:
        return _from_store(model, names, runs_llama_server)
    parser = names.get("parser", "")
    is_imported = model.basis != "known" and model.template is not None
    if model.gguf_architecture in _BY_ARCHITECTURE and (is_imported or not parser):
        return _built_in("the engine's own choice for this architecture", _BY_ARCHITECTURE[model.gguf_architecture])
    if parser and not (is_imported and runs_llama_server):
        if parser in _MLX_ONLY:
            return Setup("the engine's own choice for a GGUF with a Go template", go_template=_hermes(model))
        newer_renderer = names.get("renderer") if runs_llama_server else None
        setup = _built_in("the engine's built-in parser for this format", parser, newer_renderer)
        return replace(setup, is_documented="source" in names and not is_imported)
    if not runs_llama_server:
        raise Unsupported("Ollama has no built-in parser for this model; --template replays its Go template")
    template = template_for_gguf(model, hub)
    if template is None:
        raise Unsupported("the chat template that Ollama needs was not found; pass it with --model or --hub")
    return Setup("the engine's own choice for a GGUF with no Go template", chat_template=template)


def _built_in(choice: str, parser: str, renderer: str | None = None) -> Setup:
    return Setup(choice, parser, renderer or _RENDERERS.get(parser, parser) or "")


def _from_store(model: Model, names: Json, runs_llama_server: bool) -> Setup:
    parser, renderer = names.get("parser", ""), names.get("renderer", "")
    go_template = Template(names["template"], "Ollama's store", official=True) if "template" in names else None
    # Given both templates, Ollama weighs one against the other.
    chat_template = model.template if runs_llama_server and not (parser or renderer) else None
    if not (renderer or go_template or chat_template):
        go_template = Template("{{ .Prompt }}", "Ollama's default", official=True)
    setup = Setup("the engine's own choice for the model in its store", parser, renderer, go_template, chat_template)
    preamble = {part: names[part] for part in ("system", "messages") if part in names}
    return replace(setup, stops=tuple(map(str, names.get("stop", ()))), preamble=json.dumps(preamble))


def _hermes(model: Model) -> Template:
    text = _HERMES.replace("THOUGHT", _THOUGHT if model.thinking_prompt else "")
    text += f"{{{{ if .Think }}}}{model.generation_prompt(True)}{{{{ else }}}}{model.prompt}{{{{ end }}}}"
    return Template(text, "the workbench's, with the markers of Qwen3", official=False)


def setup_in(path: Path) -> Setup:
    """What a Modelfile says, or else the whole file as a Go template."""
    text = read_text(path).replace("\r\n", "\n")
    block = r'^TEMPLATE[ \t]+(?:"""(.*?)"""|"(.*?)"[ \t]*$|([^\n]+))'
    found = re.search(block, text, re.MULTILINE | re.DOTALL | re.IGNORECASE)
    rest = text.replace(found[0], "") if found else text
    named = dict(re.findall(r'^(PARSER|RENDERER)[ \t]+"?([\w.-]+)"?[ \t]*$', rest, re.MULTILINE))
    if found:
        text = "".join(found.groups(""))
    if "{{" not in text and "PARSER" not in named:
        raise InputError(f"{path} holds no Go template. Give the output of `ollama show MODEL --modelfile`.")
    template = Template(text, path.name, official=True) if "{{" in text else None
    return Setup("your Modelfile", named.get("PARSER", ""), named.get("RENDERER", ""), template)


def file_details(path: Path, setup: Setup) -> Json:
    """What a run records of `--template`."""
    text = setup.parser + setup.renderer + (setup.go_template.text if setup.go_template else "")
    return {"file": path.name, "sha256": hashlib.sha256(text.encode()).hexdigest()}
