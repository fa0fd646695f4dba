"""The script, put before vLLM's own structured output manager as its scheduler would put it."""

from functools import cached_property
from typing import Any

from vllm.tokenizers import get_tokenizer
from vllm.v1.request import Request
from vllm.v1.structured_output import StructuredOutputManager

from ..python.worker.recording import Grammar
from ..python.worker.stubs import Stub, used
from ..python.worker.vocabulary import fill_vocabulary
from .releases import grammar_accepts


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
            used.discard("torch.tensor")  # a mask for the sampler, which never runs
            manager.tokenizer = self._tokenizer
            if backend == "guidance":
                manager.tokenizer = self._new_tokenizer()
                fill_vocabulary(manager.tokenizer, self._config.model_config.get_vocab_size())
            self._managers[backend] = manager
        return self._managers[backend]

    def compile(self, sent: Any, prompt: str) -> Grammar:
        """`sent` is the request that the front end made, which has checked the constraint and chosen its backend."""
        manager = self._manager(sent.sampling_params.structured_outputs._backend)
        prompt_ids = self._encode(prompt)

        def first_refused(tokens: list[list[int]]) -> int | None:
            sent.prompt_token_ids = prompt_ids
            request = Request.from_engine_core_request(sent, None)
            if not request.use_structured_output:
                return None
            manager.grammar_init(request)
            if isinstance(request.structured_output_request.grammar, Exception):
                raise request.structured_output_request.grammar
            for place, ids in enumerate(tokens):
                if not all(grammar_accepts(manager, request, id) for id in ids):
                    return place
            return None

        return first_refused

    def _encode(self, prompt: str) -> list[int]:
        return list(self._tokenizer.encode(prompt, add_special_tokens=False))
