"""vLLM's argument parser, HTTP application and `AsyncLLM`, over a scripted engine core."""

import asyncio
import copy
import dataclasses
import json
from argparse import Namespace
from functools import cache, lru_cache, partialmethod
from pathlib import Path
from typing import Any

from ..python.worker.driver import field_names, parser_flags, reading_flags, watch_handlers
from ..python.worker.protocol import Json, Serving
from ..python.worker.recording import Recording
from ..python.worker.stubs import Stub, fitted, stub_absent_packages, stub_modules
from ..python.worker.vocabulary import share_vocabularies, swap_vocabulary

stub_absent_packages("vllm", "torch", "lmformatenforcer", "python_multipart")
stub_modules("vllm.v1.executor", "vllm.ir", "vllm.model_executor.layers.fused_moe")  # GPU code that it imports
stub_modules("model_hosting_container_standards", "vllm.entrypoints.scale_out.factories")  # not for chat
stub_modules("vllm.entrypoints.generate.structured_decisions")
share_vocabularies()

import model_hosting_container_standards.sagemaker as sagemaker
import torch
import vllm.config.model
from vllm.entrypoints.openai.parser.harmony_utils import get_encoding
from vllm.model_executor.models import registry
from vllm.platforms import current_platform
from vllm.reasoning import ReasoningParserManager
from vllm.tool_parsers import ToolParserManager
from vllm.utils.argparse_utils import FlexibleArgumentParser

from . import releases
from .core import new_engine
from .grammar import Grammars

PARSER_FILES = r"vllm/(parser|tool_parsers|reasoning)/"
_LLAMA = "LlamaForCausalLM"
_TASKS = ("generate",)


def _text_model(entry: Any, *_: object, **__: object) -> Any:
    facts: Json = {field.name: False for field in dataclasses.fields(registry._ModelInfo)}
    facts |= {"architecture": entry.class_name, "is_text_generation_model": True, "attn_type": "decoder"}
    return registry._ModelInfo(**facts)


# vLLM learns these by importing the model's torch code and by asking the GPU.
registry._LazyRegisteredModel.inspect_model_cls = _text_model
vllm.config.model._get_and_verify_dtype = lambda *_, **__: torch.bfloat16
vllm.config.ModelConfig._verify_quantization = lambda _: None
current_platform.device_type = current_platform.device_type or "cpu"
sagemaker.bootstrap = lambda app: app


@cache
def _argument_parser() -> Any:
    return releases.make_arg_parser(FlexibleArgumentParser())


def _arguments(flags: list[str]) -> Namespace:
    with reading_flags():
        arguments: Namespace = _argument_parser().parse_args(flags)
    return arguments


def accept_flags(flags: list[str]) -> None:
    arguments = _arguments([*flags, "--tool-call-parser", "pythonic"])
    with reading_flags():
        releases.validate_parsed_serve_args(arguments)
    if arguments.tool_parser_plugin:
        ToolParserManager.import_tool_parser(arguments.tool_parser_plugin)
    if arguments.reasoning_parser_plugin:
        ReasoningParserManager.import_reasoning_parser(arguments.reasoning_parser_plugin)


def load_plugin(package: str) -> None:
    module = f"{package}.vllm_plugin"
    accept_flags(["--tool-parser-plugin", module, "--reasoning-parser-plugin", module])


def parser_names() -> dict[str, list[str]]:
    return {"tool": ToolParserManager.list_registered(), "reasoning": ReasoningParserManager.list_registered()}


def request_fields() -> dict[str, list[str]]:
    return {api: field_names(request) for api, request in releases.REQUESTS.items()}


@cache
def _application() -> Any:
    """With none of the user's flags, as those that it reads are about the network."""
    app = fitted(releases.build_app, _arguments([]), supported_tasks=_TASKS)
    watch_handlers(app)
    return app


@lru_cache(maxsize=1)  # so that trying one parser after another is quick
def _engine(folder: str, model_type: str, mode: str, architecture: str | None) -> tuple[Any, Any]:
    """`AsyncLLM`, and the model's config."""
    overrides = {"architectures": [architecture]} if architecture else {}
    model = vllm.config.ModelConfig(folder, tokenizer_mode=mode, served_model_name="scripted", hf_overrides=overrides)
    model.hf_config.model_type = model_type
    config = vllm.config.VllmConfig()  # given the model, it would check it against the GPU
    config.model_config = copy.copy(model)
    config.model_config.get_vocab_size = lambda: 1 << 30  # a prompt may hold the tokens that a script swaps in
    engine = new_engine(config)
    if model.tokenizer_mode == "kimi_k3":
        # Its renderer insists on an encoder from the model's own code, which we do not run. A template replaces it.
        kind: Any = type(engine.tokenizer).__bases__[0]
        kind.apply_chat_template = partialmethod(kind.apply_chat_template)
    return engine, model


def _fallback_architecture(serving: Serving) -> str | None:
    """A model that came as a bare template has Llama's, and a new one may have one that this version lacks."""
    (own,) = json.loads(Path(serving["folder"], "config.json").read_text())["architectures"]
    if own == _LLAMA and str(serving["tool_parser"]).startswith("cohere"):
        return "Cohere2MoeForCausalLM"  # Cohere's parsers serve only its own
    return None if own in registry.ModelRegistry.get_supported_archs() else _LLAMA


class VllmApp:
    cannot_parse = ""
    recording: Recording

    def __init__(self, serving: Serving) -> None:
        folder = serving["folder"]
        ours = ["--model", folder, "--served-model-name", "scripted", *parser_flags(serving)]
        arguments = _arguments(["--enable-auto-tool-choice", *serving["flags"], *ours])
        mode = "mistral" if Path(folder, "tekken.json").exists() else arguments.tokenizer_mode
        architecture = _fallback_architecture(serving)
        engine, self.model_config = _engine(folder, serving["model_type"], mode, architecture)
        engine.engine_core.admit = self._admit
        engine.output_processor.stream_interval = arguments.stream_interval
        arguments.structured_outputs_config = dataclasses.replace(
            arguments.structured_outputs_config, reasoning_parser=arguments.reasoning_parser
        )
        vars(engine.vllm_config.structured_outputs_config).update(vars(arguments.structured_outputs_config))
        releases.allow_thinking_budgets(engine.vllm_config, arguments)
        self._engine, self.tokenizer = engine, engine.tokenizer
        self.config: Json = {"tokenizer_mode": self.model_config.tokenizer_mode}
        if architecture:
            self.config["stand_in_architecture"] = architecture
        self._grammars = Grammars(Stub(**vars(engine.vllm_config) | {"model_config": self.model_config}))
        start = fitted(releases.init_app_state, engine, _application().state, arguments, supported_tasks=_TASKS)
        asyncio.get_event_loop().run_until_complete(start)

    async def asgi(self, *request: Any) -> None:
        if self._engine.errored:  # which would refuse every later request
            self._engine.output_handler = None
        await _application()(*request)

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

    def _admit(self, request: Any) -> Recording:
        recording = self.recording
        recording.prompt_ids = list(request.prompt_token_ids)
        if request.sampling_params.structured_outputs and recording.checks_grammar:
            recording.obey(self._grammars.compile(request, self.decode(recording.prompt_ids)))
        return recording


new_app = VllmApp
