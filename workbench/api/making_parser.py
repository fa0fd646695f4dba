"""The call that writes a parser for a model."""

import threading
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Unpack

from workbench.api.arguments import Names, several
from workbench.api.choices import all_started, started
from workbench.corpus.fixture import Fixture
from workbench.corpus.generate import fixtures_for
from workbench.corpus.identify import ModelSource, load_model
from workbench.engines.base import Engine, EngineOptions
from workbench.engines.made_parser import OLDEST, check_free, write_parser
from workbench.errors import InputError, WorkbenchError
from workbench.files import check_writable, notify, write_atomically, write_json
from workbench.formats.models import Model
from workbench.models.downloads import hub_folder
from workbench.runs.sharing import on_each
from workbench.searches.making_parser import Served, served, tried_template
from workbench.views.searches.made_parser import TEMPLATE_FILE, MadeParserView


def make_parser(
    model: ModelSource, out: str | Path, engine: Names = ("vllm", "sglang"), **options: Unpack[EngineOptions]
) -> MadeParserView:
    """Write a parser of the model's reasoning and calls for vLLM and SGLang, once it has been tried in them.

    Args:
        model: A known name, a Hub id, a folder, a `.gguf`, a `.jinja` template, `ollama:NAME`, or a model.
        out: A new or empty folder for the package.
        engine: The versions to try it in, such as `vllm@0.30.0`.
        options: How to set the engines up. `tool_parser` and `reasoning_parser` name the built-in ones to compare.
    """
    names, folder, hub = several(engine), Path(out).expanduser(), hub_folder(options.get("hub"))
    if not names or any(str(name).partition("@")[0] not in OLDEST for name in names) or options.get("parser"):
        raise InputError(f"A new parser is made for {' and '.join(OLDEST)}. Name one or both, and give no --parser.")
    loaded, source = load_model(model, hub), model.repo if isinstance(model, Model) else str(model)
    with TemporaryDirectory() as scratch:
        trial = write_parser(loaded, Path(scratch))
        check_free(folder, trial)
        built = fixtures_for(loaded, hub=hub)
        check_writable(folder.parent)
        notify("Trying the new parser")
        ours = options | EngineOptions(parser=trial.folder, tool_parser=None, reasoning_parser=None)
        made = _served_by_each(names, ours, built.fixtures, source)
    if not any(side.advice for side in made):
        raise WorkbenchError(f"No parser was written, as {made[0].fit.engine} cannot serve with it: {made[0].obstacle}")
    notify("Trying the built-in parsers")
    pairs = list(zip(made, _served_by_each(names, options, built.fixtures, source), strict=True))
    with started("transformers", EngineOptions(hub=hub)) as transformers:
        template, cases = tried_template(transformers.engine, built.fixtures)

    view = MadeParserView(loaded, folder, write_parser(loaded, folder).name, pairs, template, cases, built.skipped)
    (folder / TEMPLATE_FILE).unlink(missing_ok=True)
    if template.data:
        write_json(folder / TEMPLATE_FILE, template.data, indent=2)
    write_atomically(folder / "README.txt", view.readme())
    return view


def _served_by_each(names: list[str], options: EngineOptions, fixtures: Sequence[Fixture], source: str) -> list[Served]:
    stopping = threading.Event()

    def serve(engine: Engine) -> Served:
        return served(engine, fixtures, source, stopping)

    with all_started(names, options) as lives:
        return on_each([live.engine for live in lives], serve, stopping.set)
