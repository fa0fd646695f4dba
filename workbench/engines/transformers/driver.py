"""The HTTP application, handlers and streamer of `transformers serve`, over a scripted model."""

import asyncio
import inspect
from collections.abc import Iterator
from typing import Any

from ..python.worker.faults import note_exception
from ..python.worker.protocol import Json, Serving
from ..python.worker.recording import Recording
from ..python.worker.stubs import Stub, fitted, stub_modules
from ..python.worker.vocabulary import swap_vocabulary

stub_modules("transformers.cli.serving.model_manager")  # `TransformersApp` takes its place

from transformers import AutoTokenizer, GenerationConfig
from transformers.cli.serving import utils
from transformers.cli.serving.chat_completion import ChatCompletionHandler
from transformers.cli.serving.response import ResponseHandler
from transformers.cli.serving.server import build_server

from ..python.worker.driver import watch_handlers

PARSER_FILES = r"transformers/utils/chat_parsing/"
_HANDLERS = {"chat": ChatCompletionHandler, "responses": ResponseHandler}


def accept_flags(flags: list[str]) -> None:
    pass  # the host passes none


def parser_names() -> dict[str, list[str]]:
    return {"tool": [], "reasoning": []}


def request_fields() -> dict[str, list[str]]:
    return {
        api: sorted(handler._valid_params_class.__mutable_keys__ - handler._unused_fields)
        for api, handler in _HANDLERS.items()
    }


class _Queue(asyncio.Queue[Any]):
    """Has the model say more whenever the handler would wait."""

    steps: Iterator[None]

    async def get(self) -> Any:
        for _ in range(3):  # an older server passes what was sent through a task of its own
            await asyncio.sleep(0)
        while self.empty():
            next(self.steps)
        return self.get_nowait()


class TransformersApp(Stub):
    """Takes the place of the model manager, the generation state and the model.

    Newer versions ask an engine client where older ones ask a model and its manager, so this answers to both.
    """

    recording: Recording
    model_id, force_model, modality = "scripted", None, utils.Modality.LLM
    use_cb = True  # with continuous batching, prompts are lists and not tensors
    _compile = False

    def __init__(self, serving: Serving) -> None:
        self.processor = AutoTokenizer.from_pretrained(serving["folder"])
        self.generation_config = GenerationConfig()
        self.model_config = Stub(model_type=serving["model_type"])
        self._model = Stub(**vars(self.model_config), config=self.model_config, generation_config=GenerationConfig())
        own = getattr(self.processor, "response_template", None)
        self.config: Json = {"response_template": "the model's" if own else "built in"}
        self.cannot_parse = ""
        if utils.get_response_template(self.processor, self._model) is None:
            lack = f"transformers has no response template for {serving['model_type']} models"
            self.cannot_parse = f"{lack}, and none was found in the model's files"
        parts = dict.fromkeys(inspect.signature(build_server).parameters)
        parts |= {"chat_handler": ChatCompletionHandler(self, self), "response_handler": ResponseHandler(self, self)}
        self.asgi = fitted(build_server, **parts | {"model_manager": self, "generation_state": self})
        watch_handlers(self.asgi)

    def swap(self, vocabulary: Json) -> None:
        swap_vocabulary(self.processor, vocabulary)

    def decode(self, ids: list[int]) -> str:
        return str(self.processor.decode(ids, skip_special_tokens=False))

    def _itself(self, *_: object, **__: object) -> "TransformersApp":
        return self

    def _nothing(self, *_: object, **__: object) -> None:
        pass

    get_engine = get_manager = _itself
    context_length = init_cb = _nothing

    def process_model_name(self, name: str) -> str:
        return name

    def load_model_and_processor(self, *_: object, **__: object) -> tuple[Stub, Any]:
        return self._model, self.processor

    def get_model_modality(self, *_: object, **__: object) -> Any:
        return self.modality

    def use_continuous_batching(self, *_: object) -> bool:
        return self.use_cb

    async def generate_non_streaming(self, *arguments: Any, **_: object) -> tuple[str, int, list[int]]:
        said = [id for ids, _ in self._generate(*arguments[-2:]) for id in ids]
        return self.processor.decode(said, skip_special_tokens=True), len(self.recording.prompt_ids), said

    def generate_streaming(self, *arguments: Any, response_parser: Any, **_: object) -> tuple[_Queue, Any]:
        queue, core = _Queue(), self.processor.backend_tokenizer
        if hasattr(utils, "Detokenizer"):
            streamer = utils.Detokenizer(core, queue, response_parser)
        else:
            at_once = Stub(call_soon_threadsafe=lambda send, item: send(item))
            streamer = utils.DirectStreamer(core, at_once, queue, response_parser)
            streamer.put(None)  # it skips the prompt
            streamer.put_token = lambda id: streamer.put(Stub(tolist=lambda: [id]))
        queue.steps = self._stream(self._generate(*arguments[-2:]), streamer, queue)
        return queue, streamer

    def _stream(self, chunks: Iterator[tuple[list[int], bool]], streamer: Any, queue: _Queue) -> Iterator[None]:
        for ids, last in chunks:
            try:
                for id in ids:
                    streamer.put_token(id)
                if last:
                    streamer.end()
            except Exception as error:
                note_exception()
                self.recording.raised = error
                queue.put_nowait(utils._StreamError(str(error)))
            yield

    def _generate(self, inputs: Json, generation: Any) -> Iterator[tuple[list[int], bool]]:
        """As `generate` does, end after the token that completes a stop string."""
        recording = self.recording
        recording.prompt_ids = list(inputs["input_ids"])
        settings = generation if isinstance(generation, dict) else vars(generation)
        settings["max_new_tokens"] = None  # by which the handler tells the finish reason
        stops = settings.get("stop_strings") or []
        stops = [stops] if isinstance(stops, str) else stops
        said: list[int] = []
        for chunk, last in recording.feed():
            for count, id in enumerate(chunk, 1):
                said.append(id)
                if any(stop in self.decode(said[-len(stop.encode()) :]) for stop in stops):
                    yield chunk[:count], True
                    return
            if last and not recording.stops:
                settings["max_new_tokens"] = len(said)
            yield chunk, last


new_app = TransformersApp
