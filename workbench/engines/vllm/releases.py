"""What differs between vLLM's releases, from 0.14 on. Of a name's homes, the newest is first."""

from dataclasses import replace
from types import FunctionType
from typing import Any

from ..python.worker.driver import first_found, noting_exceptions
from ..python.worker.stubs import fitted


def _entrypoint(name: str, *homes: str) -> Any:
    return first_found(name, *(f"vllm.entrypoints.{home}" for home in homes))


_CLI = ("common.cli_args", "launchers.cli_args", "openai.cli_args")
make_arg_parser = _entrypoint("make_arg_parser", *_CLI)
validate_parsed_serve_args = _entrypoint("validate_parsed_serve_args", *_CLI)
build_app = _entrypoint("build_app", "launchers.app", "launchers.api_server.app", "openai.api_server")
init_app_state = _entrypoint("init_app_state", "launchers.api_server.app_state", "openai.api_server")
REQUESTS = {
    "chat": _entrypoint("ChatCompletionRequest", "openai.chat_completion.protocol", "openai.protocol"),
    "messages": _entrypoint("AnthropicMessagesRequest", "anthropic.protocol"),
    "responses": _entrypoint("ResponsesRequest", "openai.responses.protocol", "openai.protocol"),
}

# Early releases turn any exception into an error response here, and log nothing.
_serving = _entrypoint("OpenAIServing", "openai.engine.serving", "openai.serving_engine")
if _serving and isinstance(vars(_serving).get("create_error_response"), FunctionType):
    _serving.create_error_response = noting_exceptions(_serving.create_error_response)


def eos_token_id(request: Any) -> Any:
    return (request if hasattr(request, "eos_token_id") else request.sampling_params).eos_token_id


def allow_thinking_budgets(config: Any, arguments: Any) -> None:
    """From 0.20, a server takes them if its reasoning parser names its markers. Anthropic's `thinking` has one."""
    kind = first_found("ReasoningConfig", "vllm.config.reasoning")
    if not kind or not hasattr(kind, "reasoning_parser"):
        return
    config.reasoning_config = None
    if arguments.reasoning_parser:
        reasoning = replace(arguments.reasoning_config or kind(), reasoning_parser=arguments.reasoning_parser)
        reasoning.initialize_token_ids(config.model_config)
        config.reasoning_config = reasoning


def grammar_accepts(manager: Any, request: Any, id: int) -> bool:
    """Before 0.30, the scheduler took these steps itself. The first reads from the prompt whether reasoning is over."""
    if hasattr(manager, "accept_tokens"):
        request.append_output_token_ids(id)
        return bool(manager.accept_tokens(request, [id]))
    manager.should_fill_bitmask(request)
    request.num_computed_tokens = request.num_tokens
    request.append_output_token_ids(id)
    if not fitted(manager.should_advance, request, new_token_ids=[id]):
        return True
    if hasattr(manager, "trim_reasoning_for_advance") and not manager.trim_reasoning_for_advance(request, [id]):
        return True
    return bool(request.structured_output_request.grammar.accept_tokens(request.request_id, [id]))
