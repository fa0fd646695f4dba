"""What differs between SGLang's releases, from 0.5.8 on. Of a name's homes, the newest is first."""

import importlib.metadata
import os
from array import array
from collections.abc import Callable
from typing import Any

from ..python.worker.driver import first_found
from ..python.worker.protocol import Json
from ..python.worker.stubs import Stub


def _runtime(name: str, *homes: str) -> Any:
    return first_found(name, *(f"sglang.srt.{home}" for home in homes))


TemplateManager = _runtime("TemplateManager", "parser.template_manager", "managers.template_manager")
AnthropicServing = _runtime("AnthropicServing", "entrypoints.anthropic.serving")  # from 0.5.9
REQUESTS = {
    "chat": _runtime("ChatCompletionRequest", "entrypoints.openai.protocol"),
    "messages": _runtime("AnthropicMessagesRequest", "entrypoints.anthropic.protocol"),
    "responses": _runtime("ResponsesRequest", "entrypoints.openai.protocol"),
}
# Old names that it keeps for its own use, and refuses as flags.
REMOVED_TOOL_PARSERS = (_runtime("REMOVED_CHOICES", "arg_groups.choices") or {}).get("tool_call_parser", ())


def publish(server_args: Any) -> None:
    # For the model "dummy" this step is skipped. In 0.5.8 it turns Kimi's grammar on.
    if importlib.metadata.version("sglang").startswith("0.5.8"):
        os.environ.pop("SGLANG_TOOL_STRICT_LEVEL", None)
        server_args._handle_environment_variables()
    if publish_as := _runtime("publish", "runtime_context"):  # from 0.5.17
        publish_as(server_args, role="tokenizer")
    else:
        _runtime("set_global_server_args_for_tokenizer", "server_args")(server_args)


def detected_parsers(arguments_for: Callable[..., Any], folder: str) -> Json:
    homes = "parser.template_detection", "managers.template_detection"
    resolve, view = _runtime("resolve_auto_parsers", *homes), _runtime("resolving_view", *homes)
    if not resolve:  # before 0.5.12
        return {}
    arguments = arguments_for(folder) if view else arguments_for()
    if not view:  # such a release would look for a GPU if it were given the model at once
        object.__setattr__(arguments, "model_path", folder)
    resolve(arguments)
    chosen = view(arguments) if view else arguments
    return {"tool": chosen.tool_call_parser, "reasoning": chosen.reasoning_parser}


def think_ends(tokenizer: Any, ids: list[int] | None) -> Json:
    """A grammar learnt where reasoning ends from the tokenizer, then from one id in 0.5.11, and several in 0.5.17."""
    if ids:
        tokenizer.think_end_id = ids[0]
    return {"think_end_ids": ids, "think_end_id": ids[0] if ids else None}


def complaint_about(compiled: Any, key: tuple[str, str]) -> str | None:
    """The scheduler's words for a grammar that did not compile."""
    if compiled is _runtime("INVALID_GRAMMAR_OBJ", "constrained.base_grammar_backend"):
        return f"Invalid grammar request: {key}"
    if type(compiled).__name__ == "InvalidGrammarObject":
        return f"Failed to compile {key[0]} grammar: {compiled.error_message}"
    return None


def apply_reasoning_settings(manager: Any, request: Any) -> None:
    for name in ("_apply_request_reasoning_config", "_apply_request_reasoning_budget"):
        if hasattr(manager, name):
            getattr(manager, name)(request)
            return


def new_decoder(detokenizer: Any, tail: list[int], flags: Json) -> Callable[[list[int], int, Json | None], Any]:
    """Gives the detokenizer the batches that the scheduler would. From 1.0, its state is passed beside them."""
    batch = Stub(rids=["scripted"], decoded_texts=[""], read_offsets=[len(tail)])
    vars(batch).update({name: [flag] for name, flag in flags.items()})
    states = []
    if hasattr(detokenizer, "decode_status"):
        detokenizer.decode_status.clear()
    else:
        header = _runtime("DetokenizeHeader", "managers.incremental_detokenize")(
            prompt_tail_ids=array("q", tail), http_worker_ipc=None, **flags
        )
        states.append(detokenizer.detokenize_state_table.start(rid="scripted", header=header, vocab_size=None))

    def decode(ids: list[int], count: int, finish: Json | None) -> Any:
        vars(batch).update(finished_reasons=[finish], decode_ids=[tail + ids if len(ids) == count else ids])
        if not states:
            return detokenizer._decode_batch_token_id_output(batch)[0]
        states[0].append_row(rid="scripted", output_ids=ids, completion_tokens=count, is_beam=False, vocab_size=None)
        return detokenizer._decode_batch_token_id_output(batch, states)[0]

    return decode
