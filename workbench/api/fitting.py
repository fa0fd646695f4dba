"""The calls that match models, outputs and parsers."""

import threading
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from workbench.api.choices import EngineChoices, all_started
from workbench.corpus.identify import ModelSource, load_model
from workbench.corpus.own_tools import ToolsSource, read_tools
from workbench.engines.base import EngineOptions
from workbench.errors import InputError
from workbench.files import notify, read_json
from workbench.formats.models import Model
from workbench.models.downloads import hub_folder
from workbench.redact import Redactor
from workbench.runs.ranking import scenarios_of
from workbench.runs.sharing import on_each
from workbench.searches import fit as fitting
from workbench.views.searches.fits import FitView, FormatsView


def fit(model: ModelSource, engine: EngineChoices = ("vllm", "sglang"), **options: Unpack[EngineOptions]) -> FitView:
    """Find the parsers to serve a model with, and what they still break.

    Args:
        model: A known name, a Hub id, a folder, a `.gguf`, a `.jinja` template, `ollama:NAME`, or a model.
        engine: Names or warm engines. One that has no parser flags is judged on its own choice.
        options: How to set the engines up. `tool_parser` or `reasoning_parser` fixes that half of the pair.
    """
    loaded = load_model(model, hub_folder(options.get("hub")))
    source = model.repo if isinstance(model, Model) else str(model)
    with all_started(engine, options) as lives:
        if not lives:
            raise InputError("No engine was given. Name one, such as vllm.")
        if any(live.engine.settings.parser for live in lives):
            raise InputError("`fit` chooses among an engine's own parsers. Try a made one with `run --parser`.")
        notify(f"Trying the parsers of {', '.join(live.name for live in lives)} on {loaded.repo}")
        stopping = threading.Event()
        engines = [live.engine for live in lives]
        sound = scenarios_of(loaded, engines[0])
        return FitView(on_each(engines, lambda engine: fitting.fit(engine, sound, source, stopping), stopping.set))


def fit_output(raw: str, tools: ToolsSource | None = None) -> FormatsView:
    """Find the known formats that read raw output whose model is not known. It needs no engine.

    Args:
        raw: The text that the model wrote, markers included.
        tools: The tools on offer: a request, a list of tools, MCP's `tools/list`, or a file of one of those.
    """
    if not raw.strip():
        raise InputError("The raw output is empty. Give the text that the model wrote, markers included.")
    matches = fitting.formats_reading(raw, read_tools(tools) if tools else [])
    given = read_json(Path(tools)) if isinstance(tools, str | Path) and Path(tools).is_file() else tools
    redactor = Redactor(raw, given, [match.reading.parse for match in matches])
    return FormatsView([replace(match, reading=redactor.value(match.reading)) for match in matches])
