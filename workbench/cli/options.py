"""Options that mean the same in every command, and the two ways of printing."""

import json
from collections.abc import Callable
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from workbench.text import printable

ENGINE_HELP = "ollama, llamacpp, vllm, sglang, transformers or mlx-lm, with an optional @VERSION, @latest or @system."

Engines = Annotated[list[str], Option("--engine", help=ENGINE_HELP)]
Fixtures = Annotated[list[str], Option("--fixtures", help="A file, a folder or `public`. Default: our corpus.")]
Families = Annotated[list[str], Option("--family", help="Only this family.")]
Ids = Annotated[list[str], Option("--id", help="Only this fixture.")]
MODEL_SOURCES = "a known name, a Hub id, a folder, a .gguf, a .jinja template or ollama:NAME"
Models = Annotated[list[str], Option("--model", help=f"Render the scenarios for this model: {MODEL_SOURCES}.")]
Tools = Annotated[
    Path | None, Option("--tools", help="Render calls to your own tools: a request, a list, or MCP's tools/list.")
]
Outputs = Annotated[Path | None, Option("--outputs", help="Replay a JSONL log of raw outputs.")]
Conversations = Annotated[Path | None, Option("--conversations", help="Replay each turn of a JSONL training set.")]
Strategies = Annotated[
    list[str], Option("--strategy", help="one, special, token, rand:SEED:MAX, char:SEED, every:N or cuts:3,7.")
]
FixtureId = Annotated[str, Argument(help="A fixture's id, such as glm/glm47--one-call.", metavar="ID")]
Jobs = Annotated[int | None, Option("--jobs", min=1, help="Engine processes. Default: one for each core.")]
AsJson = Annotated[bool, Option("--json", help="Print one JSON document and nothing else.")]


_SETTINGS = {
    "hub": (Path, "A folder of tokenizers and templates, as <org>/<name>/."),
    "bin": (Path, "Your own ollama or llama-server binary."),
    "template": (Path, "A Modelfile or Go template, which gives Ollama's parser and prompt."),
    "python": (Path, "The Python of an environment that has the engine."),
    "source": (Path, "A checkout of the engine, put before the installed one."),
    "tool_parser": (str, "The engine's name of another tool parser."),
    "reasoning_parser": (str, "The engine's name of another reasoning parser."),
    "parser": (Path, "A folder that make-parser wrote, to run vllm or sglang with."),
    "api": (str, "The endpoint: chat, messages, responses or ollama. Default: the request's own."),
    "engine_args": (list[str], "A flag of the server's own, such as --engine-arg='--reasoning-format none'."),
    "inside": (bool, "Record what the parser does in each step (Python engines)."),
}
_FLAGS = {"engine_args": "--engine-arg"}


def _parameter(name: str, kind: Any, text: str) -> Parameter:
    option = Option(_FLAGS.get(name, "--" + name.replace("_", "-")), help=text)
    return Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind | None, option])


def with_settings(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options that set an engine up. It gets them as its first parameter, an `EngineOptions`."""

    @wraps(command)
    def wrapper(**given: Any) -> None:
        command({name: given.pop(name) for name in _SETTINGS}, **given)

    shared = [_parameter(name, kind, text) for name, (kind, text) in _SETTINGS.items()]
    own = list(signature(command).parameters.values())[1:]
    wrapper.__signature__ = Signature([*own, *shared])  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in (*own, *shared)}
    return wrapper


def say(line: str) -> None:
    print(printable(line))


def say_json(document: object) -> None:
    print(json.dumps(document, indent=2))
