"""The script, put before SGLang's own grammar manager as its scheduler would put it."""

from concurrent.futures import Future
from typing import Any

from sglang.srt.constrained import grammar_manager
from sglang.srt.constrained.base_grammar_backend import create_grammar_backend
from sglang.srt.parser.reasoning_parser import ReasoningParser

from ..python.worker.faults import EngineRejection
from ..python.worker.recording import Grammar
from ..python.worker.stubs import Stub, fitted
from ..python.worker.vocabulary import fill_vocabulary
from . import releases

# A request waits in a queue while its grammar compiles. Ours waits on the spot.
grammar_manager.move = lambda *_: None


class Grammars:
    def __init__(self, server_args: Any, tokenizer: Any, vocab_size: int, stop_ids: set[int]) -> None:
        """`tokenizer` is a copy into which no script's tokens are swapped, so that compiled grammars last."""
        self._tokenizer = tokenizer
        if server_args.grammar_backend == "llguidance":
            fill_vocabulary(tokenizer, vocab_size)
        think_end, selectable = None, []
        if server_args.reasoning_parser:
            parser = fitted(ReasoningParser, server_args.reasoning_parser, stream_reasoning=False, tokenizer=tokenizer)
            detector = parser.detector
            think_end = self._think_end(detector)
            selectable = [self._encode(text) for text in getattr(detector, "request_selectable_think_end_tokens", ())]
        ends = releases.think_ends(tokenizer, think_end)
        self._backend = fitted(create_grammar_backend, server_args, tokenizer, vocab_size, stop_ids, **ends)
        self._manager = object.__new__(grammar_manager.GrammarManager)  # without the other GPUs
        vars(self._manager).update(
            grammar_backend=self._backend,
            scheduler=Stub(model_config=Stub(request_selectable_think_end_id_sequences=selectable or None)),
            _enable_strict_thinking=False,
        )

    def _encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False))

    def _think_end(self, detector: Any) -> Any:
        if hasattr(detector, "get_think_end_token_ids"):
            return detector.get_think_end_token_ids(self._tokenizer)
        return self._encode(detector.think_end_token)

    def compile(self, sampling: Any, prompt: str, require_reasoning: bool) -> Grammar:
        prompt_ids = self._encode(prompt)

        def first_refused(tokens: list[list[int]]) -> int | None:
            grammar = self._new_grammar(sampling, prompt_ids, require_reasoning)
            for place, ids in enumerate(tokens):
                try:
                    for id in ids:
                        grammar.accept_token(id)
                except ValueError:
                    return place
            return None

        return first_refused

    def _new_grammar(self, sampling: Any, prompt_ids: list[int], require_reasoning: bool) -> Any:
        request = Stub(
            sampling_params=sampling,
            origin_input_ids=prompt_ids,
            require_reasoning=require_reasoning,
            set_finish_with_abort=_abort,
        )
        self._manager.grammar_queue = []
        self._manager.process_req_with_grammar(request)
        if isinstance(request.grammar, Future):
            compiled = request.grammar.result()
            if complaint := releases.complaint_about(compiled, request.grammar_key):
                _abort(complaint)
            self._backend.set_cache(request.grammar_key, compiled.copy())
            vars(request)["grammar"] = compiled
            releases.apply_reasoning_settings(self._manager, request)
        return request.grammar


def _abort(message: str) -> None:
    raise EngineRejection(message)
