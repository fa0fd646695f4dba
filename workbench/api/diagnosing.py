"""The calls that diagnose an application's traffic."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from workbench.api.choices import EngineChoices, all_started
from workbench.corpus.identify import ModelSource, load_model
from workbench.diagnosis.blame import Recovered, replay_recovered
from workbench.diagnosis.doctor import Diagnosis, doctor
from workbench.engines.base import EngineOptions

if TYPE_CHECKING:
    from workbench.views.paste_box import PasteBox


def replay_capture(
    diagnosis: Diagnosis,
    engine: EngineChoices = ("ollama", "vllm"),
    model: ModelSource | None = None,
    **options: Unpack[EngineOptions],
) -> Recovered:
    """Replay the raw output that `doctor` recovered, to tell the model's fault from the provider's parser's.

    Args:
        diagnosis: What `doctor` returned.
        engine: The local engines to replay it on.
        model: The model, where the captures do not name it or name it in words that we do not know.
        options: How to set the engines up.
    """
    hub = options.get("hub")
    stated = load_model(model, Path(hub) if hub else None) if model else None
    with all_started(engine, options) as lives:
        return replay_recovered(diagnosis, lives, stated)


def paste_box(
    model: ModelSource | None = None, provider: str | None = None, replay_on: EngineChoices = ()
) -> "PasteBox":
    """A box to paste or drop a capture into. Unlike a cell, it lets no key reach the notebook or its history.

    Args:
        model: The model that answered, in place of the name in the capture.
        provider: The provider's host or base URL, where the capture does not show it.
        replay_on: Local engines on which to replay any raw output that is recovered.
    """
    from workbench.views.paste_box import PasteBox

    replay = partial(replay_capture, engine=replay_on) if replay_on else None
    return PasteBox(partial(doctor, model=model, provider=provider), replay)
