"""The calls that make, load and show runs."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Unpack

from workbench.api.arguments import Names, Sources, several
from workbench.api.choices import EngineChoice, EngineChoices, all_started, started
from workbench.api.loading import load_runs
from workbench.api.own_models import ModelSources
from workbench.api.own_models import load_fixtures as load_fixtures
from workbench.corpus import saving
from workbench.corpus.conversations import read_conversations
from workbench.corpus.fixture import Fixture
from workbench.corpus.identify import ModelSource, load_model
from workbench.corpus.logs import Log, read_log
from workbench.corpus.own_tools import ToolsSource, read_tools
from workbench.corpus.strategies import DEFAULT_STRATEGIES, strategies_named
from workbench.corpus.validate import Validation, validate_fixtures
from workbench.engines.base import EngineOptions
from workbench.errors import InputError, WorkbenchError
from workbench.files import check_writable, notify
from workbench.judge.case import Case
from workbench.models.downloads import hub_folder
from workbench.models.templates import find_template
from workbench.runs.live import LiveEngine
from workbench.runs.run import Run
from workbench.runs.store import save_run
from workbench.text import counted
from workbench.views.runs import Runs

engine = LiveEngine


def validate(*paths: str | Path) -> Validation:
    """Check fixtures against the spec.

    Args:
        paths: Files, folders or `public`. The default is our corpus.
    """
    return validate_fixtures(paths)


def run(
    engine: EngineChoices,
    fixtures: Sources = (),
    *,
    family: Names = (),
    id: Names = (),
    model: ModelSources = (),
    tools: ToolsSource | None = None,
    outputs: str | Path | None = None,
    conversations: str | Path | None = None,
    strategy: Names = (),
    out: str | Path | None = "runs",
    label: str | None = None,
    keep: Iterable[Path] = (),
    jobs: int | None = None,
    **options: Unpack[EngineOptions],
) -> Runs:
    """Replay fixtures through one engine or several, and save each run.

    If it is interrupted, the finished cases are saved as a partial run.

    Args:
        engine: Names such as `vllm` or `ollama@0.24.0`, parser classes, or warm engines.
        fixtures: Files, folders or `public`. The default is our corpus.
        family: Only these families.
        id: Only these fixtures.
        model: Replay our scenarios as these models write them, given as `wb.model` takes them.
        tools: Replay calls to these tools instead: a request, a list of tools or MCP's `tools/list`, or its file.
        outputs: Replay this JSONL log of raw outputs instead. `model` and `tools` then say what its lines leave out.
        conversations: Replay each assistant turn of this JSONL training set instead, as `model` writes it.
        strategy: How to cut the stream into deltas. The default is the usual set.
        out: The folder for the results, or None to save nothing.
        label: Names a variant, such as a patched build.
        keep: Results files that must not be replaced.
        jobs: Engine processes. The default is one for each core.
        options: How to set the engines up. Each gets those that it takes.
    """
    choices: list[EngineChoice] = several(engine)
    family, id, keep = several(family), several(id), list(keep)
    strategies = strategies_named(several(strategy))
    narrowing = _narrowing(family, id, strategies)
    if outputs is None and conversations is None:
        selected: list[Fixture] = load_fixtures(fixtures, family, id, model=model, tools=tools, hub=options.get("hub"))
    elif several(fixtures) or family or id or several(model)[1:] or (outputs and conversations):
        raise InputError("--outputs and --conversations each go with one --model and --tools. Leave the rest out.")
    else:
        log = own_data(outputs, conversations, several(model), tools, hub_folder(options.get("hub")))
        selected, narrowing = log.fixtures, " ".join(filter(None, [narrowing, log.gaps]))

    def finish(made: Run) -> Run:
        if narrowing:
            made = made.marked_partial(narrowing)
        if out is not None:
            made = save_run(made, Path(out), keep)
            notify(f"Saved {made.path}. {made.partial}" if made.partial else f"Saved {made.path}")
        return made

    done = []
    with all_started(choices, options) as lives:
        if out is not None:
            check_writable(Path(out))
        for choice, live in zip(choices, lives, strict=True):
            notify(f"Replaying {counted(len(selected), 'fixture')} on {live.name}")
            done.append(finish(live.run(selected, strategies, jobs, label, rescue=finish, with_prompts=not id)))
            if choice is not live:
                live.close()
    return Runs(done)


def own_data(
    outputs: str | Path | None,
    conversations: str | Path | None,
    models: list[ModelSource],
    tools: ToolsSource | None,
    hub: Path | None,
) -> Log:
    model, offered = next((load_model(it, hub) for it in models), None), None if tools is None else read_tools(tools)
    if conversations is None:
        return read_log(Path(outputs or ""), model, offered, hub)
    if model is None or (template := find_template(model, hub)) is None:
        raise InputError("--conversations needs the chat template that writes them. Give it with --model or --hub.")
    return read_conversations(Path(conversations), model, template, offered)


def _narrowing(families: list[str], ids: list[str], strategies: Sequence[str]) -> str | None:
    """What a run leaves out, as a sentence."""
    limits = []
    if ids:
        limits.append(f"the fixture {ids[0]}" if len(ids) == 1 else f"{len(ids)} chosen fixtures")
    elif families:
        limits.append(f"the fixtures of {', '.join(sorted(families))}")
    if not set(DEFAULT_STRATEGIES) <= set(strategies):
        limits.append(f"the strategies {', '.join(strategies)}")
    return f"It has only {' and '.join(limits)}." if limits else None


def explain(
    fixture_id: str,
    engine: EngineChoice,
    fixtures: Sources = (),
    *,
    model: ModelSource | None = None,
    strategy: Names = (),
    **options: Unpack[EngineOptions],
) -> Case:
    """Replay one fixture now. The case has the findings, and shows as a stepper.

    Args:
        fixture_id: Such as `glm/glm47--one-call`, or with `model` a scenario such as `one-call`.
        engine: A name, a parser class or a warm engine.
        fixtures: Files, folders or `public`. The default is our corpus.
        model: Render the scenario for this model, given as `wb.model` takes it.
        strategy: How to cut the stream into deltas. The default is the usual set.
        options: How to set the engine up.
    """
    with started(engine, options) as live:
        [fixture] = load_fixtures(fixtures, id=fixture_id, model=model or (), hub=live.engine.settings.hub)
        return live.replay(fixture, strategies=several(strategy))


def save_fixture(case: Case, name: str, folder: str | Path = "my-fixtures") -> Fixture:
    """Keep a replayed case as a fixture, with its tokens, its cuts and its request.

    Args:
        case: What a replay returned.
        name: The fixture's id will be `<family>/<name>`.
        folder: The folder of fixtures to add it to.
    """
    if case.fixture is None:
        raise InputError(f"The fixture of {case!r} was not loaded. Load its run with `fixtures=`.")
    return saving.save_fixture(case.fixture, case.tokenization, name, Path(folder))


def report(
    results: Runs | Sources = (),
    engine: EngineChoices = (),
    *,
    out: str | Path = "reports",
    fixtures: Sources = (),
    family: Names = (),
    id: Names = (),
    model: ModelSources = (),
    tools: ToolsSource | None = None,
    outputs: str | Path | None = None,
    conversations: str | Path | None = None,
    strategy: Names = (),
    label: str | None = None,
    jobs: int | None = None,
    **options: Unpack[EngineOptions],
) -> Path:
    """Write a page for each run, and the index, whose path is returned.

    With neither results nor an engine, it replays Ollama and adds the recorded runs. The folder keeps the pages of
    earlier runs, and the index lists them too.

    Args:
        results: Runs, or results files or folders.
        engine: Engines to replay first.
        out: The folder for the pages.
        fixtures: What to replay, and where the fixtures of another tool's results are.
        family: Replay only these families.
        id: Replay only these fixtures.
        model: Replay our scenarios as these models write them, given as `wb.model` takes them.
        tools: Replay calls to these tools instead: a request, a list of tools or MCP's `tools/list`, or its file.
        outputs: Replay this JSONL log of raw outputs instead. `model` and `tools` then say what its lines leave out.
        conversations: Replay each assistant turn of this JSONL training set instead, as `model` writes it.
        strategy: How to cut the stream into deltas.
        label: Names a variant, such as a patched build.
        jobs: Engine processes. The default is one for each core.
        options: How to set the engines up.
    """
    from workbench.engines.ollama.engine import Ollama
    from workbench.views.report import Contents, write_reports

    check_writable(Path(out))
    hub = options.get("hub")
    given = Runs(())
    if isinstance(results, Runs):
        given = results
    elif several(results):
        given = load_runs(results, fixtures=fixtures, hub=hub)
    engines: list[EngineChoice] = several(engine)
    is_narrowed = bool(several(family) or several(id) or several(model) or tools or outputs or conversations)
    if given and is_narrowed and not engines:
        raise InputError(
            "Options such as --family and --model choose what to replay, and no --engine is given. Add one."
        )

    recorded = [] if given or is_narrowed or several(fixtures) else load_runs().members
    # The default replay leaves the cores idle at times, and can take the place only of a run of its own version.
    ahead = [] if engines or options.get("bin") else [it for it in recorded if it.engine.version != Ollama.tested[-1]]

    def replay() -> Contents:
        live, notes = Runs(()), []
        try:
            if engines or not given:
                live = run(
                    engines or "ollama",
                    fixtures,
                    family=family,
                    id=id,
                    model=model,
                    tools=tools,
                    outputs=outputs,
                    conversations=conversations,
                    strategy=strategy,
                    label=label,
                    jobs=jobs,
                    **options,
                )
        except WorkbenchError as error:
            if engines or not recorded or isinstance(error, InputError):
                raise
            notes.append(f"Ollama could not be replayed, so these pages show only the recorded runs. {error}")
            notify(notes[-1])
        if ahead and live:
            live = load_runs(str(live.path))  # with its summary, so that no case is judged again
        left_out = [done.engine.run_name for done in live.members if not done.partial] + [run.name for run in ahead]
        return Contents(live + given, [run for run in recorded if run.name not in left_out], notes)

    return write_reports(replay, ahead, Path(out), several(fixtures), hub_folder(hub))
