"""A model, shown as one turn in its format with the role of each part."""

from dataclasses import dataclass

from workbench.corpus.fixture import Fixture
from workbench.corpus.generate import Built, fixtures_for
from workbench.errors import InputError
from workbench.formats.models import Model
from workbench.models.downloads import hub_folder
from workbench.views.html import Html, render

# Together these show reasoning, text, parallel calls and values of several types, as far as a format can.
_SAMPLES = (("reasoning-text-and-calls", "reasoned-call", "two-calls", "one-call"), ("object-last",))
_BASES = {
    "known": "one of the known formats",
    "learned": "learned from its chat template",
    "template": "that of {base}, as its chat template writes the same",
    "stated": "that of {base}, as stated",
    "guess": "that of {base}, as a guess from its name",
    "none": "unknown",
}


@dataclass(frozen=True)
class Sample:
    prompt: str
    parts: list[tuple[str, str]]  # a role, and the raw text that has it
    stop: str


def model_sample(model: Model) -> Html:
    try:
        built = fixtures_for(model, hub=hub_folder(None))
    except InputError:  # it has no template, so show the model whose format it writes
        built = fixtures_for(model.original) if model.base else Built([], {})
    by_name = {fixture.id.rpartition("--")[2]: fixture for fixture in built.fixtures}
    samples = []
    for names in _SAMPLES:
        samples += [_sample(by_name[name]) for name in names if name in by_name][:1]
    skipped = {id.rpartition("--")[2]: reason for id, reason in built.skipped.items()}
    return render(
        "model",
        model=model,
        basis=_BASES[model.basis].format(base=model.original.repo),
        samples=samples,
        count=len(by_name),
        unwritten={name: reason for name, reason in skipped.items() if name not in model.not_understood},
    )


def _sample(fixture: Fixture) -> Sample:
    parts: list[tuple[str, str]] = []
    for span in fixture.read().spans:
        text = fixture.raw[span.start : span.end]
        if parts and parts[-1][0] == span.role:
            text = parts.pop()[1] + text
        parts.append((span.role, text))
    return Sample(fixture.generation_prompt, parts, fixture.stop_token.text if fixture.stop_token else "")
