"""The `family.json` of a folder of fixtures that we write."""

from collections.abc import Iterable

import msgspec

from workbench.corpus.fixture import SPEC_VERSION, Fixture
from workbench.formats.models import Model, Pin, models
from workbench.trace import Json


def family_file(model: Model, tokenizer: Pin, old: Json | None, others: Iterable[Fixture]) -> Json:
    """It lists `model`, and keeps those models of the `old` file that the folder's `others` need."""
    needed = {fixture.model.repo for fixture in others}
    listed = old["reference_models"] if old else []
    references = {entry["repo"]: entry for entry in listed if entry["repo"] in needed}
    references[model.repo] = _reference(model, tokenizer)
    return {
        "slug": model.family,
        "name": model.family_name,
        "spec_version": SPEC_VERSION,
        "has_reasoning": any(other.thinking_prompt for other in (model, *models()) if other.family == model.family),
        "markers": model.markers,
        "reference_models": [references[repo] for repo in sorted(references)],
        "format_notes": f"docs/corpus.md#{'learned-formats' if model.variant == 'learned' else model.family}",
    }


def _reference(model: Model, tokenizer: Pin) -> Json:
    reference: Json = {"repo": model.repo, "revision": tokenizer.revision}
    if not tokenizer.revision:
        # The spec wants 40 hex digits. Where we know no revision, the start of the template's hash stands for it.
        sha256 = model.template.sha256 if model.template else model.template_sha256
        reference["revision"] = sha256[:40] if sha256 else "0" * 40
    elif tokenizer.repo != model.repo:
        reference["revision"] = model.revision
        reference["mirror"] = msgspec.to_builtins(Pin(tokenizer.repo, tokenizer.revision))
    return reference | {
        "variant": model.variant,
        "default_generation_prompt": model.generation_prompt(None),
        "stop_tokens": model.plain_stops,  # the spec has no place for a stop that an output ends in
        "tokenizer_mode": model.tokenizer_mode,
    }
