"""Writing folders of fixtures: our own corpus, or one for a user's model and scenarios."""

import hashlib
import re
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from workbench.corpus.authoring import Author, make_record
from workbench.corpus.family import family_file
from workbench.corpus.fixture import Fixture
from workbench.corpus.fixture_files import fixture_records, load_fixtures, record_problems, sidecar
from workbench.corpus.render import Inexpressible
from workbench.corpus.scenarios import Scenario, load_scenarios
from workbench.corpus.templates import Template, template_in
from workbench.corpus.tokens import pieces_file, stored_tokens
from workbench.corpus.vocabulary import FILE_NAMES, Vocabulary, open_vocabulary
from workbench.errors import InputError
from workbench.files import bundled, read_bytes, read_text, write_json, write_json_lines
from workbench.formats.models import find_model, model_named
from workbench.trace import Json, Token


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
    model = model_named(like or own)
    # A fixture's format is found by the name of its model, and the known names stand for the pinned files.
    known = model.repo.partition("/")[2]
    names = (f"{owner}/{own}", f"local/{own}", f"local/{known}-{own}", f"local/{known}")
    repo = next(name for name in names if name != model.repo and find_model(name, model.family) is model)
    revision = hashlib.sha1(read_bytes(tokenizer_file)).hexdigest()
    provenance = _provenance(
        f"https://huggingface.co/{model.repo}", revision, "NOASSERTION", f"{__name__}.build_fixtures"
    )
    notes = (
        "Rendered from a local folder. The revision is the SHA-1 of its tokenizer; source_url gives only the format."
    )
    reference = {"repo": repo, "revision": revision}
    always_reasons = any(entry["repo"] == model.repo and entry.get("always_reasons") for entry in _plan())
    author = Author(model, own.lower(), reference, template, vocabulary, provenance, notes, always_reasons)
    source = Path(scenarios) if scenarios else bundled("fixtures") / "scenarios.json"
    path = Path(out) / model.family / f"{author.label}-{source.stem}.jsonl"
    return _write(path, author, load_scenarios(source))


def build_corpus(hub: Path, out: Path) -> Built:
    """Our corpus, from the files under `hub/<org>/<name>/`."""
    scenarios, fixtures = load_scenarios(bundled("fixtures") / "scenarios.json"), []
    skipped: dict[str, str] = {}
    for entry in _plan():
        model = model_named(entry["repo"])
        reference = {"repo": model.repo, "revision": model.revision} | (
            {"mirror": model.mirror} if model.mirror else {}
        )
        template, vocabulary, _ = _files_in(hub / (model.mirror["repo"] if model.mirror else model.repo))
        if model.template_sha256 not in (None, template.sha256):
            raise InputError(f"{hub} has another chat template for {model.repo} than the pinned one. Replace it.")
        source = entry.get("source") or {
            "url": f"https://huggingface.co/{model.repo}/blob/{model.revision}/{entry['template_file']}",
            "revision": model.revision,
        }
        provenance = _provenance(source["url"], source["revision"], entry["license"], "scripts/build_fixtures.py")
        notes, always_reasons = entry["notes"], entry.get("always_reasons", False)
        author = Author(model, entry["label"], reference, template, vocabulary, provenance, notes, always_reasons)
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


def _provenance(url: str, revision: str, license: str, generator: str) -> Json:
    return {
        "kind": "template_render",
        "source_url": url,
        "revision": revision,
        "license": license,
        "generator": generator,
    }


def _write(path: Path, author: Author, scenarios: Iterable[Scenario]) -> Built:
    made, skipped = [], {}
    for scenario in scenarios:
        try:
            made.append(make_record(scenario, author))
        except Inexpressible as error:
            skipped[f"{author.model.family}/{author.label}--{scenario.name}"] = str(error)
        else:
            if problems := record_problems(made[-1][0]):
                raise InputError(f"Scenario {scenario.name} gives no valid fixture: {problems[0]}. Mend the scenario.")
    if not made:
        reason = next(iter(skipped.values()))
        raise InputError(
            f"No scenario can be written as {author.model.repo} would: {reason}. Check the model's format."
        )
    others = _other_records(path, author, {record["id"] for record, _ in made})
    # The files beside the fixtures serve the whole folder, so they keep what its other fixtures need.
    used: list[tuple[Json, list[Token]]] = [(record["tokenizer"], tokens) for record, tokens in made]
    used += [(record["tokenizer"], tokens) for record in others if (tokens := stored_tokens(record, path.parent))]
    family = family_file(author.model, author.reference, sidecar("family", path.parent), others)
    write_json(path.with_name("pieces.json"), pieces_file(used))
    write_json(path.with_name("family.json"), family, indent=2)
    write_json_lines(path, (record for record, _ in made))
    return Built(load_fixtures([path]), skipped)


def _other_records(path: Path, author: Author, ids: set[str]) -> list[Json]:
    """The valid records in the other files of the folder. Refuses to replace a record that was not generated."""
    others = []
    for file in sorted(path.parent.glob("[!.]*.jsonl")):
        for line, record in fixture_records(file):
            is_valid = not record_problems(record)
            if file == path and not (
                is_valid and record["provenance"].get("generator") == author.provenance["generator"]
            ):
                raise InputError(
                    f"{file}:{line}: this record was not generated, and would be lost. Move it to another file."
                )
            if file != path and is_valid:
                if record["id"] in ids:
                    raise InputError(f"{file}:{line}: the id {record['id']} is taken. Rename the scenario.")
                others.append(record)
    return others
