"""The script, put before vLLM's own structured output manager as its scheduler would put it."""

from functools import cached_property
from typing import Any

from vllm.tokenizers import get_tokenizer
from vllm.v1.request import Request
from vllm.v1.structured_output import StructuredOutputManager

from ..python.worker.protocol import Json
from ..python.worker.recording import Grammar
from ..python.worker.stubs import Stub
from ..python.worker.vocabulary import fill_vocabulary


class Grammars:
    def __init__(self, vllm_config: Any) -> None:
        self._config = vllm_config
        self._managers: dict[str, Any] = {}  # by backend, as an older manager keeps to the first that it meets

    @cached_property
    def _tokenizer(self) -> Any:
        """A copy into which no script's tokens are swapped, so that compiled grammars last."""
        return self._new_tokenizer()

    def _new_tokenizer(self) -> Any:
        model = self._config.model_config
        return get_tokenizer(model.tokenizer, tokenizer_mode=model.tokenizer_mode)

    def _manager(self, backend: str) -> Any:
        if backend not in self._managers:
            in_this_thread = Stub(distributed_executor_backend="external_launcher")
            parts = {"parallel_config": in_this_thread, "scheduler_config": Stub(max_num_seqs=1)}
            manager = StructuredOutputManager(Stub(**vars(self._config) | parts))
            manager.tokenizer = self._tokenizer
            if backend == "guidance":
                manager.tokenizer = self._new_tokenizer()
                fill_vocabulary(manager.tokenizer, self._config.model_config.get_vocab_size())
            self._managers[backend] = manager
        return self._managers[backend]

    def compile(self, sampling: Any, prompt: str, options: Json) -> Grammar:
        """Raises what vLLM raises for a constraint that it cannot compile."""
        sampling.verify(self._config.model_config, None, self._config.structured_outputs_config, self._tokenizer)
        manager = self._manager(sampling.structured_outputs._backend)
        prompt_ids = self._encode(prompt)
        reasoning = {name: options.get(name) for name in ("reasoning_ended", "reasoning_parser_kwargs")}

        def first_refused(tokens: list[list[int]]) -> int | None:
            request = Request("scripted", prompt_ids, sampling, None, **reasoning)
            if not request.use_structured_output:
                return None
            manager.grammar_init(request)
            if isinstance(request.structured_output_request.grammar, Exception):
                raise request.structured_output_request.grammar
            for place, ids in enumerate(tokens):
                for id in ids:
                    request.append_output_token_ids(id)
                    if not manager.accept_tokens(request, [id]):
                        return place
            return None

        return first_refused

    def _encode(self, prompt: str) -> list[int]:
        return list(self._tokenizer.encode(prompt, add_special_tokens=False))
