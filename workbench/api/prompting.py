"""The call that shows what a model would see."""

from pathlib import Path
from typing import Unpack

from workbench.api.arguments import several
from workbench.api.choices import EngineChoice, EngineChoices, all_started
from workbench.corpus.identify import ModelSource, identify, load_model
from workbench.diagnosis.request_faults import faults_of_request
from workbench.engines.base import EngineOptions
from workbench.errors import InputError
from workbench.prompts.sample import sample_request
from workbench.prompts.side_by_side import compare_prompt, with_template_faults
from workbench.trace import Json
from workbench.views.prompts import Prompts
from workbench.wire.protocols import PATHS
from workbench.wire.request import Request, is_request, read_request
from workbench.wire.request_file import body_in
from workbench.wire.translate import with_question


def prompt(
    request: Json | str | Path | None,
    engine: EngineChoices,
    *,
    model: ModelSource | None = None,
    **options: Unpack[EngineOptions],
) -> Prompts:
    """The prompt that each engine makes of a request, beside what the model's own chat template writes.

    Args:
        request: The body of a request in any of the four APIs, or a file or a capture that holds it. None takes
            the sample that the reports use, and then the conversations that templates stumble over.
        engine: Names such as `vllm` or `ollama@0.24.0`, or warm engines.
        model: The default is the request's model.
        options: How to set the engines up. Each gets those that it takes.
    """
    choices: list[EngineChoice] = several(engine)
    asked = None if request is None else request_from(request)
    if not choices:
        raise InputError("No engine is given. Name one, such as `ollama`.")
    with all_started(choices, options) as lives:
        hub = lives[0].engine.settings.hub
        if model:
            found = load_model(model, hub)
        elif asked and asked.model:
            found = identify(asked.model, hub)
        else:
            raise InputError("A prompt is made for a model. Give --model, or a request that names one.")
        asked = with_question(asked) if asked else sample_request(found)
        prompts, builds = {}, {}
        for choice, live in zip(choices, lives, strict=True):
            name = choice if isinstance(choice, str) else live.name
            prompts[name], builds[name] = compare_prompt(live.engine, found, asked), live.name
            if request is None:
                prompts[name] = with_template_faults(prompts[name], live.engine, found)
            if choice is not live:
                live.close()
    return Prompts(found, prompts, builds, () if request is None else faults_of_request(asked, found))


def request_from(given: Json | str | Path) -> Request:
    source = "request" if isinstance(given, dict) else str(given)
    body, path = (given, "") if isinstance(given, dict) else body_in(Path("/dev/stdin" if source == "-" else given))
    if not isinstance(body, dict) or not (is_request(body) or "tools" in body or "input" in body):
        raise InputError(f"{source}: not a request. Give the JSON body that the application sent.")
    request = read_request(body, source, path=path)
    if request.protocol not in PATHS:
        raise InputError(f"{source}: no engine has the {request.protocol} API. Give a request of {', '.join(PATHS)}.")
    return request
