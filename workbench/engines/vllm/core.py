"""The script, in place of the process in which vLLM runs the model."""

import asyncio
import itertools
from collections.abc import Callable, Iterator
from typing import Any

from vllm.v1.engine import EngineCoreOutput, EngineCoreOutputs, FinishReason
from vllm.v1.engine.async_llm import AsyncLLM
from vllm.v1.engine.core_client import EngineCoreClient

from ..python.worker.faults import noting_raised
from ..python.worker.protocol import Json
from ..python.worker.recording import Recording
from ..python.worker.stubs import Stub
from .releases import eos_token_id


class ScriptedCore(Stub):
    """Takes the place of the client through which `AsyncLLM` reaches that process."""

    engine_ranks_managed = (0,)
    resources = Stub(engine_dead=False)
    admit: Callable[[Any], Recording]  # takes a request as the scheduler would

    def __init__(self) -> None:
        self._outputs: Iterator[Any] = iter(())
        self._request_id = ""
        self._added = asyncio.Event()

    async def get_supported_tasks_async(self) -> tuple[str]:
        return ("generate",)

    async def add_request_async(self, request: Any) -> None:
        recording = noting_raised(self.admit)(request)
        self._request_id, self._outputs = request.request_id, _outputs(request, recording)
        self._added.set()

    async def get_output_async(self) -> Any:
        while True:
            await _idle()
            if output := next(self._outputs, None):
                return output
            self._added.clear()
            await self._added.wait()

    async def abort_requests_async(self, ids: list[str]) -> None:
        if self._request_id in ids:  # at one of the request's stop strings
            self._outputs = iter(())

    def shutdown(self, *_: object, **__: object) -> None:
        pass


def _outputs(request: Any, recording: Recording) -> Iterator[Any]:
    for chunk, last in recording.feed():
        ending: Json = {}
        if last and recording.stops:
            is_eos = chunk[-1] == eos_token_id(request)
            ending = {"finish_reason": FinishReason.STOP, "stop_reason": None if is_eos else chunk[-1]}
        elif last:
            ending = {"finish_reason": FinishReason.LENGTH}
        yield EngineCoreOutputs(outputs=[EngineCoreOutput(request.request_id, chunk, **ending)])


async def _idle() -> None:
    """Wait until the front end has sent all that it can, or it would merge one chunk with the next."""
    waiting = asyncio.get_running_loop()._ready  # type: ignore[attr-defined]
    while waiting:
        await asyncio.sleep(0)


def new_engine(config: Any) -> Any:
    """vLLM's own `AsyncLLM`, whose `engine_core` is a `ScriptedCore`."""
    EngineCoreClient.make_async_mp_client = lambda *_, **__: ScriptedCore()
    engine = AsyncLLM(config, executor_class=None, log_stats=False)
    numbers = itertools.count()

    def assign_id(request: Any) -> None:
        """Seeded ids would repeat, and a stream that raised is aborted late, which would end its namesake."""
        request.external_req_id = request.request_id
        request.request_id += f"-{next(numbers)}"

    engine.input_processor.assign_request_id = assign_id
    return engine
