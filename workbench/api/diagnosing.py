"""The calls that diagnose an application's traffic."""

from pathlib import Path
from typing import Unpack

from workbench.api.arguments import EngineChoices, all_started
from workbench.corpus.identify import ModelSource, load_model
from workbench.diagnosis.blame import Recovered, replay_recovered
from workbench.diagnosis.doctor import Diagnosis
from workbench.engines.base import EngineOptions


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
        model: The model, where the captures do not name it.
        options: How to set the engines up.
    """
    hub = options.get("hub")
    stated = load_model(model, Path(hub) if hub else None) if model else None
    with all_started(engine, options) as lives:
        return replay_recovered(diagnosis, lives, stated)
