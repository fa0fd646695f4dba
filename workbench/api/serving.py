"""The call that puts the user's own client in the loop."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Unpack

from workbench.api.arguments import several
from workbench.api.choices import EngineChoice, started
from workbench.corpus.identify import ModelSource, load_model
from workbench.diagnosis.serve.backend import Backend
from workbench.diagnosis.serve.proxy import CaptureProxy
from workbench.diagnosis.serve.scripted_backend import ScriptedBackend
from workbench.diagnosis.serve.scripted_turns import Say
from workbench.diagnosis.serve.upstream import Upstream
from workbench.engines.base import EngineOptions
from workbench.errors import InputError
from workbench.models.downloads import hub_folder


def serve(
    engine: EngineChoice | None = None,
    *,
    model: ModelSource | None = None,
    say: Say | Iterable[Say] = (),
    strategy: str = "token",
    upstream: str | None = None,
    timeout: float = 300,
    port: int = 0,
    out: str | Path = "captures",
    show: Callable[[str], None] = print,
    **options: Unpack[EngineOptions],
) -> CaptureProxy:
    """Start a server on loopback for your own client: `with wb.serve("vllm", say=[...]) as server: ...`.

    Give the client `server.url`. Each exchange is saved, and `server.diagnosis()` is `doctor`'s word on them.

    Args:
        engine: The engine that answers, as a name or a warm engine.
        model: The model that answers. The default is the first fixture's model, or else each request's.
        say: What the model says in each turn: a message, a file of raw output, a fixture or its id,
            `wb.Said(text)`, or a function from the request's body to a message or raw text.
        strategy: How the engine's stream is cut into deltas.
        upstream: In place of an engine, the base URL of a provider that gets each request unchanged.
        timeout: The seconds for which the upstream may be silent.
        port: The default is a free one.
        out: The folder for the captures. Files that are there already stay.
        show: Called with each line of the diagnosis, as the exchanges end.
        options: How to set the engine up.
    """
    says: list[Say] = several(say)
    if options.get("api"):
        raise InputError("The client chooses the endpoint of `serve`. Leave out --api.")
    stated = load_model(model, hub_folder(options.get("hub"))) if model else None
    with ExitStack() as resources:
        backend: Backend
        if engine and not upstream:
            live = resources.enter_context(started(engine, options))
            live.engine.check_settings()
            backend = ScriptedBackend(live, stated, says, strategy, show)
            stated = backend.model
        elif upstream and not engine:
            if says or strategy != "token" or any(value for name, value in options.items() if name != "hub"):
                raise InputError("An upstream gets the client's requests unchanged. Leave out the engine's options.")
            backend = Upstream(upstream, timeout)
        else:
            raise InputError("Give either --engine with --say, or --upstream.")
        return CaptureProxy(backend, stated, port, Path(out), show, resources)
