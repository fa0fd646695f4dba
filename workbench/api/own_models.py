"""The calls that take a user's model, and choose or render the fixtures to replay."""

import difflib
from pathlib import Path

from workbench.api.arguments import Names, Sources, several
from workbench.corpus import fixture_files
from workbench.corpus.fixture import Fixture
from workbench.corpus.generate import fixtures_for, notify_skipped
from workbench.corpus.identify import ModelSource, load_model
from workbench.corpus.our_corpus import plan
from workbench.corpus.own_tools import ToolsSource, read_tools
from workbench.errors import InputError
from workbench.formats.models import Model, model_named
from workbench.models.downloads import hub_folder
from workbench.models.templates import find_template
from workbench.views.runs import Fixtures

ModelSources = ModelSource | list[ModelSource] | tuple[ModelSource, ...]


def model(source: ModelSource, *, like: str | Model | None = None, hub: str | Path | None = None) -> Model:
    """A model, with the format in which it writes calls. It goes wherever a model's name goes.

    Args:
        source: A known name, a Hub id, a model's folder, a `.gguf`, a `.jinja` template, or `ollama:NAME`.
        like: A known model of the same format. The default is to learn the format from the chat template.
        hub: A folder of tokenizers and templates, as `<org>/<name>/`.
    """
    return load_model(source, hub_folder(hub), like)


def load_fixtures(
    fixtures: Sources = (),
    family: Names = (),
    id: Names = (),
    *,
    model: ModelSources = (),
    tools: ToolsSource | None = None,
    hub: str | Path | None = None,
) -> Fixtures:
    """Load fixtures, or render them for a model, as a list whose `frame` is a dataframe.

    Args:
        fixtures: Files, folders or `public`. The default is our corpus.
        family: Only these families.
        id: Only these fixtures. With `model` or `tools`, a scenario's name will do.
        model: Render our scenarios for these models, given as `wb.model` takes them.
        tools: Render calls to these tools instead: a request, a list of tools or MCP's `tools/list`, or its file.
        hub: A folder of tokenizers and templates, as `<org>/<name>/`.
    """
    if not several(model) and tools is None:
        return Fixtures(fixture_files.load_fixtures(several(fixtures), several(family), several(id)))
    if several(fixtures):
        raise InputError("--model and --tools render fixtures of their own. Leave out either them or --fixtures.")
    folder, offered = hub_folder(hub), None if tools is None else read_tools(tools)
    chosen = [load_model(source, folder) for source in several(model)]
    if several(family) or not chosen:
        chosen += _one_of_each(several(family), folder)
    rendered: dict[str, Fixture] = {}
    skipped: dict[str, str] = {}
    for one in dict.fromkeys(chosen):
        built = fixtures_for(one, offered, folder)
        if any(fixture.id in rendered for fixture in built.fixtures):
            raise InputError(f"Two of the models are named {one.label}. Rename the file or folder of one.")
        rendered |= {fixture.id: fixture for fixture in built.fixtures}
        skipped |= built.skipped
    if several(id):
        return Fixtures([fixture for name in several(id) for fixture in _named(name, rendered, skipped)])
    notify_skipped(skipped)
    return Fixtures(rendered.values())


def _one_of_each(families: list[str], hub: Path | None) -> list[Model]:
    """A model of each family whose template is at hand. The default is the families that have a main model."""
    entries = sorted(plan(), key=lambda entry: not entry.main)
    found: dict[str, Model] = {}
    for entry in entries:
        known = model_named(entry.repo)
        is_wanted = known.family in families if families else entry.main
        if is_wanted and known.family not in found and find_template(known, hub):
            found[known.family] = known
    if missing := [name for name in families if name not in found]:
        raise InputError(f"No chat template was found for the family {missing[0]!r}. Give one as --model.")
    if not found:
        raise InputError("No chat template was found. Give one as --model.")
    return list(found.values())


def _named(name: str, rendered: dict[str, Fixture], skipped: dict[str, str]) -> list[Fixture]:
    found = [fixture for id, fixture in rendered.items() if name in (id, _scenario_of(id))]
    if found:
        return found
    for id, reason in skipped.items():
        if name in (id, _scenario_of(id)):
            raise InputError(f"{id} cannot be written: {reason}. Choose another scenario.")
    close = difflib.get_close_matches(_scenario_of(name), map(_scenario_of, rendered), n=1, cutoff=0)
    raise InputError(f"There is no scenario {name!r}. Did you mean {close[0]}?")


def _scenario_of(id: str) -> str:
    return id.rpartition("--")[2]
