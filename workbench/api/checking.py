"""The call that checks a model before it is deployed."""

import shlex
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Unpack, cast

from workbench.api.arguments import several
from workbench.api.choices import EngineChoice, EngineChoices, all_started
from workbench.api.loading import load_runs
from workbench.api.prompting import request_from
from workbench.api.replaying import own_data
from workbench.corpus.generate import author_for, fixtures_for
from workbench.corpus.identify import ModelSource, load_model
from workbench.corpus.own_tools import ToolsSource, read_tools
from workbench.diagnosis.request_faults import faults_of_request
from workbench.engines.base import Engine, EngineOptions, Settings
from workbench.engines.made_parser import OLDEST, write_parser
from workbench.engines.registry import create_engine
from workbench.engines.versions import version_order
from workbench.errors import InputError
from workbench.files import check_writable, notify
from workbench.formats.models import Model
from workbench.models.downloads import hub_folder
from workbench.runs.live import LiveEngine
from workbench.runs.replay import describe
from workbench.runs.sharing import on_each
from workbench.searches.brief import Brief
from workbench.searches.check import EngineCheck, check_engine
from workbench.searches.fit import Fit
from workbench.searches.ways_out import OtherSetup, WayOut
from workbench.text import counted
from workbench.trace import Json
from workbench.views.searches.check import CheckView
from workbench.wire.request import Request

ENGINES = ("vllm", "sglang", "llamacpp")
_SECONDS_BETWEEN_NOTICES = 8


def check(
    model: ModelSource,
    engine: EngineChoices = ENGINES,
    *,
    request: Json | str | Path | None = None,
    tools: ToolsSource | None = None,
    outputs: str | Path | None = None,
    conversations: str | Path | None = None,
    out: str | Path | None = "reports",
    **options: Unpack[EngineOptions],
) -> CheckView:
    """Find the safest engine and flags for a model, what they still damage, and the ways out.

    Args:
        model: A known name, a Hub id, a folder, a `.gguf`, a `.jinja` template, `ollama:NAME`, or a model.
        engine: Names such as `vllm` or `ollama@0.24.0`, or warm engines.
        request: A request of your application, or a file or capture that holds it. Its tools and prompt are checked.
        tools: Your tools, where there is no request: a list, MCP's `tools/list`, or a file of one of those.
        outputs: A JSONL log of the model's raw outputs.
        conversations: A JSONL training set.
        out: The folder for the page, or None to write none.
        options: How to set the engines up. Each gets those that it takes.
    """
    choices: list[EngineChoice] = list(dict.fromkeys(several(engine)))
    if not choices:
        raise InputError("No engine was given. Name one, such as vllm.")
    if out is not None:
        check_writable(Path(out))
    hub, asked = hub_folder(options.get("hub")), None if request is None else request_from(request)
    loaded = load_model(model, hub)
    if tools is None and asked and asked.functions:
        tools = asked.tools
    files = {"log": (outputs, None), "dataset": (None, conversations)}
    brief = Brief(
        author_for(loaded, hub),
        model.repo if isinstance(model, Model) else str(model),
        fixtures_for(loaded, hub=hub),
        [] if tools is None else read_tools(tools),
        asked,
        {name: own_data(*paths, [loaded], tools, hub) for name, paths in files.items() if any(paths)},
        load_runs().members if loaded.basis == "known" else (),
    )
    if brief.calls:
        notify(f"Made {counted(len(brief.calls), 'call')} to your {counted(len(brief.tools), 'tool')}")
    stopping = threading.Event()
    with all_started(choices, _with_endpoint(options, asked, choices)) as lives, ExitStack() as stack:
        names = {
            live.engine: choice if isinstance(choice, str) else live.name
            for choice, live in zip(choices, lives, strict=True)
        }
        with _stages(f"Checking {loaded.repo} on {', '.join(live.name for live in lives)}") as stages:

            def work(engine: Engine) -> EngineCheck:
                def say(stage: str) -> None:
                    stages[names[engine]] = stage

                checked = check_engine(engine, brief, lambda fit: [*_other_setups(engine, fit, stack)], say, stopping)
                say("done")
                return checked

            checks = on_each(list(names), work, stopping.set)
    view = CheckView(
        brief, dict(zip(names.values(), checks, strict=True)), faults_of_request(asked, loaded) if asked else []
    )
    return view if out is None else view.saved_in(Path(out))


def _with_endpoint(options: EngineOptions, request: Request | None, choices: list[EngineChoice]) -> EngineOptions:
    """Every replay goes where the request goes, if all the engines have that endpoint."""
    if request is None or request.protocol == "chat" or options.get("api"):
        return options
    engines = [it.engine if isinstance(it, LiveEngine) else create_engine(it, Settings()) for it in choices]
    return (
        options | EngineOptions(api=request.protocol) if all(request.protocol in it.apis for it in engines) else options
    )


def _other_setups(engine: Engine, fit: Fit, stack: ExitStack) -> Iterator[OtherSetup]:
    """Each differs from the engine in one thing. None starts unless there is a fault to try on it."""
    settings, version = engine.settings, version_order(describe(engine).version)
    own = cast(EngineOptions, {name: it for name, it in vars(settings).items() if it and name != "version"})
    chosen = own if settings.parser else own | fit.options
    spec = f"{engine.name}@{settings.version}" if settings.version else engine.name

    def setup(way: WayOut, spec: str, options: Callable[[], EngineOptions]) -> OtherSetup:
        return OtherSetup(way, _on_demand(lambda: LiveEngine(spec, **options()), stack))

    def with_made_parser() -> EngineOptions:
        made = write_parser(fit.model, Path(stack.enter_context(TemporaryDirectory())))
        return own | EngineOptions(parser=made.folder, tool_parser=None, reasoning_parser=None)

    if settings.api not in (None, "chat"):
        yield setup(WayOut("request", "Use the chat endpoint."), spec, lambda: chosen | EngineOptions(api=None))
    if engine.tested and version < version_order(newest := engine.tested[-1]):
        way, released = WayOut("release", f"Upgrade to {engine.name} {newest}."), f"{engine.name}@{newest}"
        yield setup(way, released, lambda: chosen | EngineOptions(bin=None, python=None, source=None))
    if fit.may_take_a_plugin and not settings.parser and version >= version_order(OLDEST[engine.name]):
        command = shlex.join(["workbench", "make-parser", fit.source, "--out", f"{fit.model.label}-parser"])
        yield setup(WayOut("made parser", "Serve it with a made parser.", command), spec, with_made_parser)


def _on_demand(start: Callable[[], LiveEngine], stack: ExitStack) -> Callable[[], Engine]:
    @cache
    def started() -> Engine:
        engine = stack.enter_context(start()).engine
        engine.build()
        return engine

    return started


@contextmanager
def _stages(title: str) -> Iterator[dict[str, str]]:
    """Says now and then where each engine has got to. Lines, unlike a bar, also get through papermill and a CI log."""
    stages: dict[str, str] = {}
    ended, start = threading.Event(), time.monotonic()

    def tell() -> None:
        while not ended.wait(_SECONDS_BETWEEN_NOTICES):
            where = "; ".join(f"{name}: {stage}" for name, stage in list(stages.items()))
            notify(f"{time.monotonic() - start:.0f} s. {where}")

    notify(title)
    threading.Thread(target=tell, daemon=True).start()
    try:
        yield stages
    finally:
        ended.set()
