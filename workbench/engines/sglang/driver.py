"""SGLang's argument parser, HTTP application, template manager and detokenizer, over a scripted scheduler."""

import importlib.util
import json
from collections.abc import AsyncIterator
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from ..python.worker.driver import field_names, noting_exceptions, parser_flags, reading_flags, watch_handlers
from ..python.worker.faults import CannotServe
from ..python.worker.library_caches import remember_sound_schemas
from ..python.worker.protocol import Json, Serving
from ..python.worker.recording import Recording
from ..python.worker.stubs import Stub, stub_absent_packages, stub_modules
from ..python.worker.vocabulary import share_vocabularies, swap_vocabulary

# GPU code, the processes around the HTTP server, and its endpoints that have nothing to do with chat.
_UNUSED = """
    managers.tokenizer_manager managers.scheduler managers.multi_tokenizer_mixin entrypoints.engine entrypoints.warmup
    entrypoints.sidecar entrypoints.api_contract entrypoints.systemone.serving entrypoints.cohere.serving_embedding
    entrypoints.openai.realtime entrypoints.openai.serving_transcription entrypoints.openai.serving_classify
    entrypoints.openai.serving_embedding entrypoints.openai.serving_rerank entrypoints.openai.serving_score
    entrypoints.openai.serving_decisions layers distributed
"""

if not importlib.util.find_spec("torchvision"):
    # SGLang registers image processors as it loads, and transformers refuses that without torchvision.
    for name in ("transformers.models.auto.image_processing_auto", "transformers"):
        vars(importlib.import_module(name))["AutoImageProcessor"] = Stub(register=lambda *_, **__: None)
stub_absent_packages("sglang", "torch", "torchvision", "triton", "python_multipart")
stub_modules("sglang.kernels", *(f"sglang.srt.{name}" for name in _UNUSED.split()))
share_vocabularies()
remember_sound_schemas()

from sglang.srt.entrypoints import http_server
from sglang.srt.entrypoints.harmony_utils import get_encoding
from sglang.srt.entrypoints.openai.serving_base import OpenAIServingBase
from sglang.srt.entrypoints.openai.serving_chat import OpenAIServingChat
from sglang.srt.entrypoints.openai.serving_responses import OpenAIServingResponses
from sglang.srt.function_call.function_call_parser import FunctionCallParser
from sglang.srt.managers.detokenizer_manager import DetokenizerManager
from sglang.srt.parser.reasoning_parser import ReasoningParser
from sglang.srt.sampling.sampling_params import SamplingParams
from sglang.srt.server_args import prepare_server_args

from . import releases
from .grammar import Grammars

PARSER_FILES = r"sglang/srt/(function_call|parser)/"
_PROMPT_PACKAGES = {
    "deepseek_recipe": "sgl-deepseek-recipe for this model, which could not be installed; sglang@0.5.22 needs none",
    "tml_renderers": "tml-renderers for this model, which needs the real torch; give such an environment as --python",
}
_TAIL = 5  # tokens of the prompt that the scheduler gives the detokenizer
_DECODING = {"skip_special_tokens": True, "spaces_between_special_tokens": True, "no_stop_trim": False}
_CONSTRAINTS = ("json_schema", "regex", "ebnf", "structural_tag")

watch_handlers(http_server.app)
for serving_class in (OpenAIServingBase, OpenAIServingResponses):
    for name in ("create_error_response", "create_streaming_error_response"):
        setattr(serving_class, name, noting_exceptions(getattr(serving_class, name)))


def _arguments(flags: list[str], model: str = "dummy") -> Any:
    # For the model "dummy" SGLang looks for no GPU, but neither does it fill in its default grammar backend.
    with reading_flags():
        return prepare_server_args(["--grammar-backend", "xgrammar", *flags, "--model-path", model])


def accept_flags(flags: list[str]) -> None:
    if flags:
        _arguments(flags)


def load_plugin(package: str) -> None:
    importlib.import_module("sglang.srt.plugins").load_plugins()


def parser_names() -> dict[str, list[str]]:
    tool = [name for name in FunctionCallParser.ToolCallParserEnum if name not in releases.REMOVED_TOOL_PARSERS]
    return {"tool": tool, "reasoning": list(ReasoningParser.DetectorMap)}


def request_fields() -> dict[str, list[str]]:
    return {api: field_names(request) for api, request in releases.REQUESTS.items() if request}


def own_choice(serving: Serving) -> Json:
    """What `--tool-call-parser auto --reasoning-parser auto` come to."""
    folder = serving["folder"]
    auto = ["--tokenizer-path", folder, "--tool-call-parser", "auto", "--reasoning-parser", "auto"]
    return releases.detected_parsers(partial(_arguments, [*serving["flags"], *auto]), folder)


class _Endpoints(Stub):
    """The state of SGLang's application. An endpoint is set up when it is first asked."""

    def __init__(self, manager: "SglangApp", templates: Any) -> None:
        self._parts = manager, templates
        try:
            self.openai_serving_chat = OpenAIServingChat(*self._parts)
        except ImportError as error:
            if needed := _PROMPT_PACKAGES.get(getattr(error.__cause__, "name", "")):
                raise CannotServe(f"SGLang needs {needed}") from None
            raise

    @cached_property
    def anthropic_serving(self) -> Any:
        return releases.AnthropicServing(self.openai_serving_chat)

    @cached_property
    def openai_serving_responses(self) -> Any:
        return OpenAIServingResponses(*self._parts, enable_prompt_tokens_details=True)


class SglangApp(Stub):
    """Takes the place of SGLang's tokenizer manager."""

    processor = mm_processor = None
    served_model_name = "scripted"
    request_logger = Stub(log_requests=False)
    num_reserved_tokens = 0
    cannot_parse = ""
    recording: Recording

    def __init__(self, serving: Serving) -> None:
        self.model_path = folder = serving["folder"]
        self.config: Json = {}
        ours = ["--tokenizer-path", folder, "--served-model-name", "scripted", *parser_flags(serving)]
        self.server_args = _arguments([*serving["flags"], *ours])
        releases.publish(self.server_args)
        self._detokenizer = self._new_detokenizer()
        self.tokenizer = self._detokenizer.tokenizer
        config = json.loads(Path(folder, "config.json").read_text()) | {"model_type": serving["model_type"]}
        self.model_config = Stub(
            hf_config=Stub(**config, to_dict=config.copy),
            hf_eos_token_id=set(config["eos_token_id"]),
            is_multimodal=False,
            vocab_size=config["vocab_size"],
            get_default_sampling_params=dict,
            context_len=config["max_position_embeddings"],
        )
        self._templates = releases.TemplateManager()
        self._templates.load_chat_template(self, self.server_args.chat_template, "scripted")
        self.asgi = http_server.app
        self.asgi.state = _Endpoints(self, self._templates)
        http_server.set_global_state(Stub(tokenizer_manager=self, template_manager=self._templates))

    def _new_detokenizer(self) -> Any:
        detokenizer = object.__new__(DetokenizerManager)  # without sockets
        detokenizer.init_tokenizer(self.server_args)
        detokenizer.init_running_status(self.server_args)
        detokenizer.vocab_size = None  # a stub tokenizer has ids beyond its size
        return detokenizer

    @cached_property
    def _grammars(self) -> Grammars:
        model, tokenizer = self.model_config, self._new_detokenizer().tokenizer
        return Grammars(self.server_args, tokenizer, model.vocab_size, model.hf_eos_token_id)

    def swap(self, vocabulary: Json) -> None:
        swap_vocabulary(self.tokenizer, vocabulary)
        adapter = getattr(self.asgi.state.openai_serving_chat, "_encoding_adapter", None)
        if hasattr(adapter, "deepseek_recipe"):  # which copies the tokenizer
            self.asgi.state = _Endpoints(self, self._templates)

    def decode(self, ids: list[int]) -> str:
        if self.recording.path.endswith("/responses") and self.asgi.state.openai_serving_responses.use_harmony:
            return str(get_encoding().decode(ids))
        return str(self.tokenizer.decode(ids, skip_special_tokens=False))

    def config_value(self, name: str) -> Any:
        return getattr(self.server_args, name)

    def create_abort_task(self, *_: object, **__: object) -> None:
        pass

    async def generate_request(self, request: Any, *_: object, **__: object) -> AsyncIterator[Json]:
        recording = self.recording
        recording.prompt_ids = prompt = list(request.input_ids or self.tokenizer.encode(request.text))
        if recording.checks_grammar:
            self._obey_grammar(request)
        flags = {name: request.sampling_params.get(name, usual) for name, usual in _DECODING.items()}
        decode = releases.new_decoder(self._detokenizer, prompt[-_TAIL:], flags)
        stops = request.sampling_params.get("stop") or []
        stops = [stops] if isinstance(stops, str) else stops
        said: list[int] = []
        text, sent = "", 0
        interval = request.sampling_params.get("stream_interval") or self.server_args.stream_interval
        for chunk, last in recording.feed():
            finish, holds = self._say(chunk, said, stops)
            if last and not finish and recording.stops:
                finish = {"type": "stop", "matched": said[-1]}
            elif last and not finish:
                finish = {"type": "length", "length": len(said)}
            # The scheduler sends the first token at once, and then waits for a whole interval.
            if not finish and (holds or (sent and len(said) - sent < interval)):
                continue
            text += decode(said[sent:], len(said), finish)
            sent = len(said)
            about = {"id": "scripted", "finish_reason": finish, "weight_version": "default", "cached_tokens": 0}
            about |= {"prompt_tokens": len(prompt), "completion_tokens": sent}
            yield {"text": text, "output_ids": said, "index": 0, "meta_info": about}
            if finish:
                return

    def _obey_grammar(self, request: Any) -> None:
        if any(request.sampling_params.get(name) for name in _CONSTRAINTS):
            sampling = SamplingParams(**request.sampling_params)
            prompt = self.decode(self.recording.prompt_ids)
            self.recording.obey(self._grammars.compile(sampling, prompt, request.require_reasoning))

    def _say(self, chunk: list[int], said: list[int], stops: list[str]) -> tuple[Json | None, bool]:
        """Add the chunk as the scheduler does: end at a stop string, and hold the text while one may be beginning."""
        if not stops:
            said += chunk
            return None, False
        tail, longest = "", max(len(stop.encode()) for stop in stops)
        for id in chunk:
            said.append(id)
            tail = self.tokenizer.decode(said[-longest:])
            for stop in stops:
                if stop in tail:
                    return {"type": "stop", "matched": stop}, False
        beginnings = tuple(stop[:size] for stop in stops for size in range(1, len(stop)))
        return None, tail.endswith(beginnings)


new_app = SglangApp
