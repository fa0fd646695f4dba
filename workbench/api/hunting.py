"""The searches that make up their own outputs."""

from collections.abc import Iterable
from itertools import product
from pathlib import Path
from typing import Unpack

from workbench.api.arguments import Names, Sources, several
from workbench.api.choices import EngineChoices, all_started
from workbench.api.loading import load_runs
from workbench.corpus.identify import ModelSource, load_model
from workbench.corpus.our_corpus import plan
from workbench.corpus.own_tools import ToolsSource, read_tools, scenarios_for
from workbench.engines.base import EngineOptions
from workbench.errors import InputError, WorkbenchError
from workbench.files import bundled, check_writable
from workbench.formats.models import Model, model_named
from workbench.models.downloads import hub_folder
from workbench.runs.replay import cores
from workbench.runs.run import Run
from workbench.searches import cost as costing
from workbench.searches import hunt as hunting
from workbench.views.runs import Runs
from workbench.views.searches.curves import CostView
from workbench.views.searches.finds import HuntView

ModelSources = ModelSource | Iterable[ModelSource]


def _models(family: Names, model: ModelSources, options: EngineOptions) -> list[Model]:
    """The default is those of our corpus, the main one of each family first."""
    ours = [model_named(entry.repo) for entry in sorted(plan(), key=lambda entry: not entry.main)]
    families = sorted({known.family for known in ours})
    for name in several(family):
        if name not in families:
            raise InputError(f"There is no family {name!r}. Use one of {', '.join(families)}.")
    chosen = [known for known in ours if known.family in several(family)]
    chosen += [load_model(source, hub_folder(options.get("hub"))) for source in several(model)]
    return list(dict.fromkeys(chosen or ours))


def hunt(
    engine: EngineChoices,
    family: Names = (),
    *,
    model: ModelSources = (),
    tools: ToolsSource | None = None,
    seconds: float = 45,
    examples: int | None = None,
    seed: int = 0,
    known: Runs | Sources = (),
    out: str | Path | None = "hunted",
    jobs: int | None = None,
    **options: Unpack[EngineOptions],
) -> HuntView:
    """Generate tool calls, and keep those that an engine damages: shrunk, grouped by cause, and saved.

    Args:
        engine: Names, parser classes or warm engines.
        family: Write as the models of these families do. The default is all of our corpus.
        model: Write as these do: names, Hub ids, folders, `.gguf` files, `.jinja` templates or models.
        tools: Call your own tools: a request, a list of tools, MCP's `tools/list`, or a file of one of those.
        seconds: The time for each engine. Its models share it.
        examples: Stop after this many for each model.
        seed: The same seed gives the same examples.
        known: Runs whose causes are not new, besides the recorded runs of the same version.
        out: The folder for the failing fixtures, or None to save nothing.
        jobs: Processes of each engine. The default is one for each core.
        options: How to set the engines up. Each gets those that it takes.
    """
    folder = None if out is None else Path(out)
    if folder:
        check_writable(folder)
    calls = [] if tools is None else scenarios_for(read_tools(tools))
    asked = hunting.Plan(_models(family, model, options), calls, seed, seconds, examples, folder)
    runs: list[Run] = []
    for given in several(known):
        runs += (given if isinstance(given, Runs) else load_runs(given, hub=options.get("hub"))).members
    choices, hunts = several(engine), []
    with all_started(choices, options) as lives:
        for choice, live in zip(choices, lives, strict=True):
            # A warm engine is one process, and a class of the user's runs in this one.
            engines = live.instances(jobs or cores() if isinstance(choice, str) else 1)
            hunts.append(hunting.hunt(engines, asked, [*_recorded(live.name), *runs]))
            if live is not choice:
                live.close()
    _check_something_was_judged(hunts)
    return HuntView(hunts)


def _recorded(build: str) -> list[Run]:
    files = list(bundled("data").glob(f"{build}.json*"))
    return list(load_runs(files).members) if files else []


def _check_something_was_judged(hunts: list[hunting.Hunt]) -> None:
    why = "the time ran out"
    for done in reversed(hunts):
        if done.outcomes.keys() & {"pass", "soft_pass", "fail", "blocked"}:
            return
        for repo, reason in reversed(done.skipped.items()):
            why = f"{repo}: {reason}"
    raise WorkbenchError(f"No example was judged ({why}). Try another model, or more --seconds.")


def cost(
    engine: EngineChoices,
    model: ModelSources = "Qwen/Qwen3-0.6B",
    *,
    longest: int = 5000,
    **options: Unpack[EngineOptions],
) -> CostView:
    """Time a `write_file` call of five lengths against the same text as content.

    Args:
        engine: Names, parser classes or warm engines.
        model: The models that write the call: any source that `hunt` takes.
        longest: Tokens in the longest argument.
        options: How to set the engines up. Each gets those that it takes.
    """
    models, curves = _models((), model, options), []
    with all_started(engine, options) as lives:
        for live, writer in product(lives, models):
            curves += costing.cost(live.engine, writer, longest)
    return CostView(curves)
