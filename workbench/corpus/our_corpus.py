"""Building our own corpus, by the plan in `fixtures/models.toml`."""

import json
import tomllib
from dataclasses import replace
from pathlib import Path

import msgspec

from workbench.corpus.authoring import Author
from workbench.corpus.fixture import Provenance
from workbench.corpus.generate import Built, write_all
from workbench.corpus.identify import learned_model
from workbench.corpus.reading_back import not_understood
from workbench.corpus.scenarios import our_scenarios
from workbench.corpus.tokens import encoder_for
from workbench.errors import InputError
from workbench.files import bundled, notify, read_json, read_text, write_atomically, write_json
from workbench.formats.learning.learn import learn
from workbench.formats.models import Model, Template, model_named, model_to_json
from workbench.models.model_files import ModelFiles
from workbench.models.templates import template_in
from workbench.models.vocabulary import tokenizer_in
from workbench.trace import Json


class Source(msgspec.Struct):
    url: str
    revision: str


class Entry(msgspec.Struct, forbid_unknown_fields=True):
    """One model of the plan."""

    repo: str
    label: str
    license: str = "NOASSERTION"
    notes: str = ""
    main: bool = False
    template_file: str | None = None
    source: Source | None = None
    # These are for a model whose format is learned from its template.
    family: str = ""
    family_name: str = ""
    engines: dict[str, Json] = {}
    tokenizer_config: dict[str, str] = {}
    eos: str = "</s>"
    stand_in: bool = False  # the template is not from the model's maker


def plan() -> list[Entry]:
    return msgspec.convert(tomllib.loads(read_text(bundled("fixtures") / "models.toml"))["models"], list[Entry])


def learn_families(hub: Path, path: Path) -> None:
    """Write the file of the known models whose formats are learned. Their templates stay out of it."""
    saved = {model["repo"]: model for model in read_json(path)["models"]}
    for entry in filter(lambda entry: entry.family and _is_at_hand(entry, hub), plan()):
        template = _template(hub / entry.repo)
        model = learned_model(learn(template.text, eos=entry.eos), ModelFiles(entry.repo, template))
        if gaps := not_understood(model):
            raise InputError(f"Part of the format of {entry.repo} was not understood: {gaps}. Leave it out.")
        model = replace(model, family=entry.family, family_name=entry.family_name, engines=entry.engines)
        model = replace(model, tokenizer_config=entry.tokenizer_config, pins_a_stand_in=entry.stand_in)
        saved[entry.repo] = (model_to_json(model) or {}) | {"basis": "known", "template": None}
    lines = [json.dumps(saved[entry.repo], ensure_ascii=False) for entry in plan() if entry.repo in saved]
    write_atomically(path, '{"models": [\n' + ",\n".join(lines) + "\n]}\n")


def _is_at_hand(entry: Entry, hub: Path) -> bool:
    return not entry.family or template_in(hub / entry.repo) is not None


def build_corpus(hub: Path, out: Path) -> Built:
    """Our corpus, from the files under `hub/<org>/<name>/`."""
    fixtures = []
    skipped: dict[str, str] = {}
    earlier = read_json(out / "skipped.json") if (out / "skipped.json").exists() else {}
    for entry in plan():
        if not _is_at_hand(entry, hub):
            notify(f"{hub} has no template for {entry.repo}, so its fixtures stay as they are.")
            skipped |= {id: reason for id, reason in earlier.items() if id.startswith(f"{entry.family}/")}
            continue
        author = _author(entry, model_named(entry.repo), hub)
        chosen = [scenario for scenario in our_scenarios() if scenario.core or entry.main]
        built = write_all(out / author.model.family / f"{entry.label}.jsonl", author, chosen)
        fixtures += built.fixtures
        skipped |= built.skipped
    write_json(out / "skipped.json", skipped, indent=2)
    return Built(fixtures, skipped)


def _author(entry: Entry, model: Model, hub: Path) -> Author:
    folder = hub / model.tokenizer.repo
    template = _template(folder)
    if model.template_sha256 not in (None, template.sha256):
        raise InputError(f"{hub} has another chat template for {model.repo} than the pinned one. Replace it.")
    if model.revision and tokenizer_in(folder) is None:
        raise InputError(f"{folder} has no tokenizer. Put the model's tokenizer.json or tokenizer.model there.")
    official = f"https://huggingface.co/{model.repo}/blob/{model.revision}/{entry.template_file}"
    source = entry.source or Source(official, model.revision)
    provenance = Provenance("template_render", source.url, source.revision, entry.license, "scripts/build_fixtures.py")
    encode, has_real_tokens = encoder_for(replace(model, vocabulary=tokenizer_in(folder) if model.revision else None))
    return Author(
        model, entry.label, model.tokenizer if has_real_tokens else None, template, encode, provenance, entry.notes
    )


def _template(folder: Path) -> Template:
    text = template_in(folder)
    if text is None:
        raise InputError(f"{folder} has no chat template. Put the model's chat_template.jinja there.")
    return Template(text, "hub folder", official=False)
