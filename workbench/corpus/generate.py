"""Writing folders of fixtures: our own corpus, or one for a user's model and scenarios."""

import hashlib
import re
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from workbench.corpus.authoring import Author, make_fixture
from workbench.corpus.family import family_file
from workbench.corpus.fixture import Fixture, Provenance
from workbench.corpus.fixture_files import fixture_records, load_fixtures, sidecar, with_neighbours
from workbench.corpus.record import record_problems, to_record
from workbench.corpus.render import Inexpressible
from workbench.corpus.scenarios import Scenario, load_scenarios
from workbench.corpus.templates import template_in
from workbench.corpus.tokens import pieces_file, stored_tokens_of
from workbench.corpus.vocabulary import FILE_NAMES, Vocabulary, open_vocabulary
from workbench.errors import InputError
from workbench.files import bundled, read_bytes, read_text, write_json, write_json_lines
from workbench.formats import models
from workbench.formats.models import Pin, Template, known_model, model_named
from workbench.trace import Json


@dataclass(frozen=True)
class Built:
    fixtures: list[Fixture]
    skipped: dict[str, str]  # the reason for each id that was not written


def build_fixtures(
    folder: str | Path, out: str | Path, like: str | None = None, scenarios: str | Path | None = None
) -> Built:
    """Render scenarios (default: ours) with the chat template and tokenizer in `folder`, into `out/<family>/`.

    `like` names a model with the same format, for a folder whose own name does not tell.
    """
    folder = Path(folder).expanduser().resolve()
    template, vocabulary, tokenizer_file = _files_in(folder)
    own, owner = (re.sub(r"[^A-Za-z0-9.]+", "-", part.name).strip("-.") or "local" for part in (folder, folder.parent))
    base = model_named(like or own).original
    # The known names stand for the pinned files, so a folder of the same name gets another owner.
    repo = f"local/{own}" if known_model(f"{owner}/{own}") else f"{owner}/{own}"
    model = models.like(base, repo, "stated", template)
    revision = hashlib.sha1(read_bytes(tokenizer_file)).hexdigest()
    source_url = f"https://huggingface.co/{base.repo}"
    provenance = Provenance("template_render", source_url, revision, "NOASSERTION", f"{__name__}.build_fixtures")
    notes = (
        "Rendered from a local folder. The revision is the SHA-1 of its tokenizer; source_url gives only the format."
    )
    always_reasons = any(entry["repo"] == base.repo and entry.get("always_reasons") for entry in _plan())
    author = Author(model, own.lower(), Pin(repo, revision), template, vocabulary, provenance, notes, always_reasons)
    source = Path(scenarios) if scenarios else bundled("fixtures") / "scenarios.json"
    path = Path(out) / model.family / f"{author.label}-{source.stem}.jsonl"
    return _write(path, author, load_scenarios(source))


def build_corpus(hub: Path, out: Path) -> Built:
    """Our corpus, from the files under `hub/<org>/<name>/`."""
    scenarios, fixtures = load_scenarios(bundled("fixtures") / "scenarios.json"), []
    skipped: dict[str, str] = {}
    for entry in _plan():
        model = model_named(entry["repo"])
        template, vocabulary, _ = _files_in(hub / model.tokenizer.repo)
        if model.template_sha256 not in (None, template.sha256):
            raise InputError(f"{hub} has another chat template for {model.repo} than the pinned one. Replace it.")
        source = entry.get("source") or {
            "url": f"https://huggingface.co/{model.repo}/blob/{model.revision}/{entry['template_file']}",
            "revision": model.revision,
        }
        provenance = Provenance(
            "template_render", source["url"], source["revision"], entry["license"], "scripts/build_fixtures.py"
        )
        notes, always_reasons = entry["notes"], entry.get("always_reasons", False)
        author = Author(model, entry["label"], model.tokenizer, template, vocabulary, provenance, notes, always_reasons)
        chosen = [scenario for scenario in scenarios if scenario.core or entry.get("main")]
        built = _write(out / model.family / f"{author.label}.jsonl", author, chosen)
        fixtures += built.fixtures
        skipped |= built.skipped
    write_json(out / "skipped.json", skipped, indent=2)
    return Built(fixtures, skipped)


def _plan() -> list[Json]:
    return list(tomllib.loads(read_text(bundled("fixtures") / "models.toml"))["models"])


def _files_in(folder: Path) -> tuple[Template, Vocabulary, Path]:
    if (text := template_in(folder)) is None:
        raise InputError(f"{folder} has no chat template. Put the model's chat_template.jinja there.")
    if (path := next((folder / name for name in FILE_NAMES if (folder / name).is_file()), None)) is None:
        raise InputError(f"{folder} has no tokenizer. Put the model's {' or '.join(FILE_NAMES)} there.")
    return Template(text, "hub folder", False), open_vocabulary(path), path


def _write(path: Path, author: Author, scenarios: Iterable[Scenario]) -> Built:
    made, skipped = [], {}
    for scenario in scenarios:
        try:
            made.append(make_fixture(scenario, author))
        except Inexpressible as error:
            skipped[f"{author.model.family}/{author.label}--{scenario.name}"] = str(error)
        else:
            if problems := record_problems(to_record(made[-1][0])):
                raise InputError(f"Scenario {scenario.name} gives no valid fixture: {problems[0]}. Mend the scenario.")
    if not made:
        reason = next(iter(skipped.values()))
        raise InputError(
            f"No scenario can be written as {author.model.repo} would: {reason}. Check the model's format."
        )
    others = _other_fixtures(path, author, {fixture.id for fixture, _ in made})
    # The files beside the fixtures serve the whole folder, so they keep what its other fixtures need.
    used = [(author.tokenizer, tokens) for _, tokens in made]
    family = family_file(author.model, author.tokenizer, sidecar("family", path.parent), others)
    write_json(path.with_name("pieces.json"), pieces_file([*used, *stored_tokens_of(others)]))
    write_json(path.with_name("family.json"), family, indent=2)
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
