"""The calls that diagnose an application's traffic."""

from typing import Unpack

from workbench.api.arguments import EngineChoices, all_started
from workbench.diagnosis.blame import Recovered, replay_recovered
from workbench.diagnosis.doctor import Diagnosis
from workbench.engines.base import EngineOptions


def replay_capture(
    diagnosis: Diagnosis,
    engine: EngineChoices = ("ollama", "vllm"),
    model: str | None = None,
    **options: Unpack[EngineOptions],
) -> Recovered:
    """Replay the raw output that `doctor` recovered, to tell the model's fault from the provider's parser's.

    Args:
        diagnosis: What `doctor` returned.
        engine: The local engines to replay it on.
        model: The model, where the captures do not name it.
        options: How to set the engines up.
    """
    with all_started(engine, options) as lives:
        return replay_recovered(diagnosis, lives, model)
