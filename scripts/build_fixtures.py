"""Regenerate our corpus from fixtures/scenarios.json and fixtures/models.toml."""

import argparse
import json
import sys
from dataclasses import replace
from pathlib import Path

from workbench.corpus.authoring import Author
from workbench.corpus.fixture import Provenance
from workbench.corpus.generate import Built, write_all
from workbench.corpus.identify import learned_model
from workbench.corpus.our_corpus import Entry, Facts, Source, plan
from workbench.corpus.reading_back import not_understood
from workbench.corpus.scenarios import our_scenarios
from workbench.corpus.tokens import encoder_for
from workbench.errors import InputError, WorkbenchError
from workbench.files import bundled, notify, read_json, write_atomically, write_json
from workbench.formats.learning.learn import learn
from workbench.formats.models import FAMILIES, Model, Template, model_named, model_to_json, models
from workbench.models.model_files import ModelFiles
from workbench.models.templates import template_in
from workbench.models.vocabulary import tokenizer_in
from workbench.trace import Token


def learn_families(hub: Path, path: Path) -> None:
    """Write the file of the known models whose formats are learned. Their templates stay out of it."""
    saved = {model["repo"]: model for model in read_json(path)["models"]}
    for entry in filter(lambda entry: entry.family and _has_its_files(entry, hub), plan()):
        assert entry.facts
        template, facts = _template(hub / entry.repo), entry.facts
        learned = learn(template.text, facts.bos or "<s>", next(iter(facts.stops), "</s>"))
        model = _with_facts(learned_model(learned, ModelFiles(entry.repo, template, bos=facts.bos)), facts)
        if gaps := not_understood(model):
            raise InputError(f"Part of the format of {entry.repo} was not understood: {gaps}. Leave it out.")
        model = replace(model, family=entry.family, family_name=entry.family_name, engines=entry.engines)
        model = replace(model, tokenizer_config=entry.tokenizer_config, pins_a_stand_in=entry.stand_in)
        model = replace(model, template_package=entry.template_package, released=entry.released)
        saved[entry.repo] = (model_to_json(model) or {}) | {"basis": "known", "template": None}
    lines = [json.dumps(saved[entry.repo], ensure_ascii=False) for entry in plan() if entry.repo in saved]
    write_atomically(path, '{"models": [\n' + ",\n".join(lines) + "\n]}\n")


def _with_facts(model: Model, facts: Facts) -> Model:
    stops = list(dict.fromkeys([*model.stops, *facts.stops]))
    tokens = {stop: Token(stop.encode(), kind="special") for stop in stops}
    tokens |= {token.text: token for token in model.tokens if token.text not in facts.text}
    tokens |= {text: Token(text.encode(), id, "special") for text, id in facts.special.items()}
    tokens |= {text: Token(text.encode(), id, "added") for text, id in facts.added.items()}
    return replace(
        model,
        architecture=facts.architecture,
        model_type=facts.model_type,
        gguf_architecture=facts.gguf_architecture,
        stops=stops,
        tokens=tuple(tokens.values()),
        token_facts="fixtures/models.toml" if "stops" in facts.sources else "",
        guessed_markers=facts.guessed,
    )


def _has_its_files(entry: Entry, hub: Path) -> bool:
    return not entry.family or template_in(hub / entry.repo) is not None


def build_corpus(hub: Path, out: Path) -> Built:
    """Our corpus, from the files under `hub/<org>/<name>/`."""
    fixtures = []
    skipped: dict[str, str] = {}
    earlier = read_json(out / "skipped.json") if (out / "skipped.json").exists() else {}
    for entry in plan():
        if not _has_its_files(entry, hub):
            notify(f"{hub} has no template for {entry.repo}, so its fixtures stay as they are.")
            skipped |= {id: reason for id, reason in earlier.items() if id.startswith(f"{entry.family}/")}
            continue
        author = _author(entry, model_named(entry.repo), hub)
        chosen = [
            scenario
            for scenario in our_scenarios()
            if scenario.core or entry.main or (entry.all_sound and not scenario.mistakes)
        ]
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hub", type=Path, required=True, help="templates and tokenizers, as <org>/<name>/")
    parser.add_argument("--out", type=Path, default=bundled("fixtures"), help="default: the corpus itself")
    options = parser.parse_args()
    try:
        if options.out == bundled("fixtures"):
            learn_families(options.hub, FAMILIES / "learned.json")
            models.cache_clear()
        built = build_corpus(options.hub, options.out)
    except WorkbenchError as error:
        notify(str(error))
        sys.exit(error.exit_status)
    print(f"Wrote {len(built.fixtures)} fixtures. {options.out / 'skipped.json'} explains {len(built.skipped)} more.")


if __name__ == "__main__":
    main()
