"""Rendering scenarios as fixtures: in memory for any model, into a user's folder, or as our own corpus."""

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from workbench.corpus.authoring import Author, make_fixture, make_mistakes, malformed_fixture
from workbench.corpus.fixture import Fixture, Provenance
from workbench.corpus.fixture_files import fixture_records, load_fixtures, with_neighbours
from workbench.corpus.identify import ModelSource, load_model
from workbench.corpus.mistakes import Mistake
from workbench.corpus.own_tools import scenarios_for
from workbench.corpus.record import record_problems, to_record
from workbench.corpus.render import Inexpressible
from workbench.corpus.saving import locked, write_beside
from workbench.corpus.scenarios import Scenario, load_scenarios, our_scenarios
from workbench.corpus.tokens import encoder_for
from workbench.errors import InputError
from workbench.files import bundled, notify, write_json_lines
from workbench.formats.models import Model, Template, models
from workbench.models.downloads import hub_folder
from workbench.models.templates import find_template
from workbench.redact import mask
from workbench.text import counted
from workbench.trace import Json, Token

Made = list[tuple[Fixture, list[Token]]]


@dataclass(frozen=True)
class Built:
    fixtures: list[Fixture]
    skipped: dict[str, str]  # the reason for each id that was not written


def fixtures_for(model: Model, tools: list[Json] | None = None, hub: Path | None = None) -> Built:
    """Our scenarios as this model writes them, or with `tools`, calls to those. Nothing is written to disk."""
    ours = [] if tools else _in_our_corpus(model)
    if ours and find_template(model, hub) is None:
        return Built(ours, {})
    author = author_for(model, hub)
    if ours:
        # Those carry real tokens, which may not be at hand otherwise.
        author = replace(author, label=ours[0].id.partition("/")[2].partition("--")[0])
    calls = scenarios_for(tools) if tools else []
    scenarios: list[Scenario] = [*calls] or our_scenarios()
    made, skipped = make_all(author, scenarios)
    # One value that the format cannot write must not hide the call's others.
    apart = [call.with_only(key) for call in calls if author.id_of(call) in skipped for key in call.tried]
    with suppress(InputError):
        made += make_all(author, apart)[0] if apart else []
    by_id = {fixture.id: fixture for fixture, _ in made} | {fixture.id: fixture for fixture in ours}
    return Built(list(by_id.values()), skipped)


def notify_skipped(skipped: dict[str, str]) -> None:
    if skipped:
        first, reason = next(iter(skipped.items()))
        notify(f"{counted(len(skipped), 'scenario')} cannot be written in that format, such as {first}: {reason}")


def _in_our_corpus(model: Model) -> list[Fixture]:
    if model.basis != "known":
        return []
    return [fixture for fixture in load_fixtures(families=[model.family]) if fixture.model is model]


def author_for(model: Model, hub: Path | None = None) -> Author:
    template = find_template(model, hub) or _siblings_template(model, hub)
    if template is None:
        raise InputError(
            f"No chat template was found for {model.repo}, so no scenario can be rendered. "
            "Give its .jinja file, its folder or its GGUF as --model."
        )
    encode, has_real_tokens = encoder_for(model, hub)
    revision = model.revision or template.sha256
    provenance = Provenance(
        "template_render",
        f"https://huggingface.co/{model.original.repo}",
        revision,
        "NOASSERTION",
        f"{__name__}.build_fixtures",
    )
    notes = f"Rendered from a template ({template.source}). The source_url only names the model or its format."
    if not has_real_tokens:
        notes += " Tokens are approximate."
    return Author(model, model.label, model.tokenizer if has_real_tokens else None, template, encode, provenance, notes)


def _siblings_template(model: Model, hub: Path | None) -> Template | None:
    """Some known models have none, and a sibling's writes the same output."""
    for known in models():
        if known.format is model.format and known.prompt == model.prompt and (template := find_template(known, hub)):
            notify(f"No template was found for {model.repo}, so that of {known.repo} writes its scenarios.")
            return template
    return None


def build_fixtures(
    folder: ModelSource, out: str | Path, like: str | Model | None = None, scenarios: str | Path | None = None
) -> Built:
    """Render scenarios for a model, and save them as fixtures that open on a machine that lacks it.

    Args:
        folder: The model's folder, or any other source that `wb.model` takes, or a model.
        out: The fixtures go to `out/<family>/`.
        like: A known model of the same format. The default is to learn the format from the template.
        scenarios: A file of your own scenarios. The default is ours.
    """
    hub = hub_folder(None)
    author = author_for(load_model(folder, hub, like), hub)
    source = Path(scenarios) if scenarios else bundled("fixtures") / "scenarios.json"
    path = Path(out) / author.model.family / f"{author.label}-{source.stem}.jsonl"
    return write_all(path, author, [mask(scenario) for scenario in load_scenarios(source)])


def _mistakes(scenario: Scenario, author: Author) -> list[Mistake]:
    try:
        return make_mistakes(scenario, author)
    except Inexpressible:  # some templates cannot write a newline in a value
        on_one_line = json.loads(json.dumps(scenario.message).replace("\\n", " "))
        return make_mistakes(replace(scenario, message=on_one_line), author)


def make_all(author: Author, scenarios: Iterable[Scenario]) -> tuple[Made, dict[str, str]]:
    made: Made = []
    skipped = {}
    for scenario in scenarios:
        try:
            if scenario.mistakes:
                made += (malformed_fixture(mistake, author) for mistake in _mistakes(scenario, author))
            else:
                made.append(make_fixture(scenario, author))
        except Inexpressible as error:
            gap = author.model.not_understood.get(scenario.name)
            skipped[author.id_of(scenario)] = f"not understood: {gap}" if gap else str(error)
    if not made:
        reason = next(iter(skipped.values()))
        raise InputError(
            f"No scenario can be written as {author.model.repo} would: {reason}. Check the model's format."
        )
    return made, skipped


def write_all(path: Path, author: Author, scenarios: Iterable[Scenario]) -> Built:
    made, skipped = make_all(author, scenarios)
    for fixture, _ in made:
        if problems := record_problems(to_record(fixture)):
            name = fixture.id.partition("--")[2]
            raise InputError(f"Scenario {name} gives no valid fixture: {problems[0]}. Mend the scenario.")
    with locked(path.parent):
        write_beside(path.parent, made, _other_fixtures(path, author, {fixture.id for fixture, _ in made}))
        write_json_lines(path, (to_record(fixture) for fixture, _ in made))
        return Built(load_fixtures([path]), skipped)


def _other_fixtures(path: Path, author: Author, ids: set[str]) -> list[Fixture]:
    """The valid ones in the other files of the folder. Refuses to replace a record that was not generated."""
    others = []
    for file in sorted(path.parent.glob("[!.]*.jsonl")):
        for line, record in fixture_records(file):
            fixture = None if record_problems(record) else with_neighbours(record, file, line)
            if file == path:
                if not fixture or fixture.provenance.generator != author.provenance.generator:
                    cause = "this record was not generated, and would be lost"
                    raise InputError(f"{file}:{line}: {cause}. Move it to another file.")
            elif fixture:
                if fixture.id in ids:
                    raise InputError(f"{file}:{line}: the id {fixture.id} is taken. Rename the scenario.")
                others.append(fixture)
    return others
