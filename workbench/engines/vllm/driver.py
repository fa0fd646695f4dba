"""vLLM's argument parser, endpoints, renderer, output processor and detokenizer, over a scripted engine core."""

import asyncio
import dataclasses
import importlib
import importlib.util
import json
from argparse import Namespace
from collections.abc import AsyncIterator
from functools import cache, lru_cache, partialmethod
from pathlib import Path
from typing import Any

from ..python.worker.driver import field_names, parser_flags, reading_flags, watch_handlers
from ..python.worker.protocol import Json, Serving
from ..python.worker.recording import Recording
from ..python.worker.stubs import Stub, fitted, stub_if_absent, stub_modules
from ..python.worker.vocabulary import share_vocabularies, swap_vocabulary

stub_if_absent("torch", "uvicorn", "watchfiles", "lmformatenforcer")
stub_modules("vllm.v1.executor", "vllm.ir")  # GPU code, which the defaults of its arguments import
stub_modules("vllm.entrypoints.generate.structured_decisions", "vllm.entrypoints.scale_out.factories")  # not for chat
share_vocabularies()

import torch
import vllm.config.model
from fastapi import FastAPI  # type: ignore[import-not-found,unused-ignore]
from vllm.entrypoints.anthropic import api_router as messages
from vllm.entrypoints.anthropic.protocol import AnthropicMessagesRequest
from vllm.entrypoints.launchers.api_server.app_state import init_app_state
from vllm.entrypoints.openai.chat_completion import api_router as chat
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.entrypoints.openai.parser.harmony_utils import get_encoding
from vllm.entrypoints.openai.responses import api_router as responses
from vllm.entrypoints.openai.responses.protocol import ResponsesRequest
from vllm.entrypoints.serve.exception_handling.register import init_exception_handler
from vllm.model_executor.models import registry
from vllm.platforms import current_platform
from vllm.reasoning import ReasoningParserManager
from vllm.renderers.registry import renderer_from_config
from vllm.tool_parsers import ToolParserManager
from vllm.utils.argparse_utils import FlexibleArgumentParser
from vllm.v1.engine import EngineCoreOutput, EngineCoreRequest, FinishReason
from vllm.v1.engine.output_processor import OutputProcessor

from .grammar import Grammars

PARSER_FILES = r"vllm/(parser|tool_parsers|reasoning)/"
_LLAMA = "LlamaForCausalLM"
_CLI_HOMES = ("vllm.entrypoints.launchers.cli_args", "vllm.entrypoints.common.cli_args")  # it moved
_cli = importlib.import_module(next(filter(importlib.util.find_spec, _CLI_HOMES)))


def _text_model(entry: Any, *_: object, **__: object) -> Any:
    facts: Json = {field.name: False for field in dataclasses.fields(registry._ModelInfo)}
    facts |= {"architecture": entry.class_name, "is_text_generation_model": True, "attn_type": "decoder"}
    return registry._ModelInfo(**facts)


# vLLM learns these by importing the model's torch code and by asking the GPU.
registry._LazyRegisteredModel.inspect_model_cls = _text_model
vllm.config.model._get_and_verify_dtype = lambda *_, **__: torch.bfloat16
vllm.config.ModelConfig._verify_quantization = lambda _: None
current_platform.device_type = current_platform.device_type or "cpu"


@cache
def _argument_parser() -> Any:
    return _cli.make_arg_parser(FlexibleArgumentParser())


def _arguments(flags: list[str]) -> Namespace:
    with reading_flags():
        arguments: Namespace = _argument_parser().parse_args(flags)
    return arguments


def accept_flags(flags: list[str]) -> None:
    arguments = _arguments([*flags, "--tool-call-parser", "pythonic"])
    with reading_flags():
        _cli.validate_parsed_serve_args(arguments)
    if arguments.tool_parser_plugin:
        ToolParserManager.import_tool_parser(arguments.tool_parser_plugin)
    if arguments.reasoning_parser_plugin:
        ReasoningParserManager.import_reasoning_parser(arguments.reasoning_parser_plugin)


def parser_names() -> dict[str, list[str]]:
    return {"tool": ToolParserManager.list_registered(), "reasoning": ReasoningParserManager.list_registered()}


def request_fields() -> dict[str, list[str]]:
    requests = {"chat": ChatCompletionRequest, "messages": AnthropicMessagesRequest, "responses": ResponsesRequest}
    return {api: field_names(request) for api, request in requests.items()}


@cache
def _application() -> Any:
    app = FastAPI(openapi_url=None)
    for endpoint in (chat, messages, responses):
        endpoint.attach_router(app)
    init_exception_handler(app)
    watch_handlers(app)
    return app


@lru_cache(maxsize=1)  # so that trying one parser after another is quick
def _load(folder: str, model_type: str, mode: str, architecture: str | None) -> tuple[Any, Any]:
    overrides = {"architectures": [architecture]} if architecture else {}
    config = vllm.config.ModelConfig(folder, tokenizer_mode=mode, served_model_name="scripted", hf_overrides=overrides)
    config.hf_config.model_type = model_type
    ranks = Stub(_api_process_rank=0, _api_process_count=1)
    unused = dict.fromkeys(("kv_transfer_config", "ec_transfer_config", "lora_config", "speculative_config"))
    vllm_config = Stub(model_config=config, parallel_config=ranks, **unused)
    renderer = renderer_from_config(vllm_config)
    if config.tokenizer_mode == "kimi_k3":
        # Its renderer insists on an encoder from the model's own code, which we do not run. A template replaces it.
        kind: Any = type(renderer.tokenizer).__bases__[0]
        kind.apply_chat_template = partialmethod(kind.apply_chat_template)
    return vllm_config, renderer


def _fallback_architecture(serving: Serving) -> str | None:
    """A model that came as a bare template has Llama's, and a new one may have one that this version lacks."""
    (own,) = json.loads(Path(serving["folder"], "config.json").read_text())["architectures"]
    if own == _LLAMA and str(serving["tool_parser"]).startswith("cohere"):
        return "Cohere2MoeForCausalLM"  # Cohere's parsers serve only its own
    return None if own in registry.ModelRegistry.get_supported_archs() else _LLAMA


class VllmApp(Stub):
    """Takes the place of vLLM's engine client."""

    errored, input_processor = False, None
    cannot_parse = ""
    recording: Recording

    def __init__(self, serving: Serving, flags: list[str]) -> None:
        folder = serving["folder"]
        ours = ["--model", folder, "--served-model-name", "scripted", *parser_flags(serving)]
        arguments = _arguments(["--enable-auto-tool-choice", *flags, *ours])
        arguments.structured_outputs_config = dataclasses.replace(
            arguments.structured_outputs_config, reasoning_parser=arguments.reasoning_parser
        )
        mode = "mistral" if Path(folder, "tekken.json").exists() else arguments.tokenizer_mode
        architecture = _fallback_architecture(serving)
        self.vllm_config, self.renderer = _load(folder, serving["model_type"], mode, architecture)
        self.vllm_config.structured_outputs_config = arguments.structured_outputs_config
        self.model_config, self.tokenizer = self.vllm_config.model_config, self.renderer.tokenizer
        self.config: Json = {"tokenizer_mode": self.model_config.tokenizer_mode}
        if architecture:
            self.config["stand_in_architecture"] = architecture
        self._stream_interval = arguments.stream_interval
        self._grammars = Grammars(self.vllm_config)
        self._stop_tokens = self.model_config.try_get_generation_config()
        self.asgi = _application()
        asyncio.get_event_loop().run_until_complete(init_app_state(self, self.asgi.state, arguments, ("generate",)))

    def swap(self, vocabulary: Json) -> None:
        if self.model_config.tokenizer_mode == "mistral":
            swap_vocabulary(self.tokenizer.transformers_tokenizer, vocabulary)
            self.tokenizer.__init__(self.tokenizer.transformers_tokenizer)
        else:
            swap_vocabulary(self.tokenizer, vocabulary)

    def decode(self, ids: list[int]) -> str:
        if self.model_config.hf_config.model_type == "gpt_oss":
            return str(get_encoding().decode(ids))
        return str(self.tokenizer.decode(ids, skip_special_tokens=False))

    def check_admission(self, *_: object, **__: object) -> None:
        pass

    async def is_tracing_enabled(self) -> bool:
        return False

    async def generate(self, prompt: Json, sampling: Any, id: str, **options: Any) -> AsyncIterator[Any]:
        recording = self.recording
        recording.prompt_ids = list(prompt["prompt_token_ids"])
        sampling.update_from_generation_config(self._stop_tokens, self.tokenizer.eos_token_id)
        if sampling.structured_outputs and recording.checks_grammar:
            recording.obey(self._grammars.compile(sampling, self.decode(recording.prompt_ids), options))
        quiet = {"log_stats": False, "collect_stats": False}
        processor = fitted(OutputProcessor, self.tokenizer, stream_interval=self._stream_interval, **quiet)
        unused = dict.fromkeys(("mm_features", "pooling_params", "lora_request", "cache_salt", "data_parallel_rank"))
        request = {"request_id": id, "external_req_id": id, "prompt_token_ids": recording.prompt_ids}
        processor.add_request(EngineCoreRequest(arrival_time=0.0, sampling_params=sampling, **request, **unused), None)
        for chunk, last in recording.feed():
            ending = self._ending(chunk[-1]) if last else {}
            output = EngineCoreOutput(request_id=id, new_token_ids=chunk, **ending)
            for result in processor.process_outputs([output]).request_outputs:
                yield result
                if result.finished:  # perhaps early, at one of the request's stop strings
                    return

    def _ending(self, last_id: int) -> Json:
        if not self.recording.stops:
            return {"finish_reason": FinishReason.LENGTH}
        is_eos = last_id == self.tokenizer.eos_token_id
        return {"finish_reason": FinishReason.STOP, "stop_reason": None if is_eos else last_id}


new_app = VllmApp
