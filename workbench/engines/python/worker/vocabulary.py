"""Changing the vocabulary of a tokenizer that the engine has loaded."""

import json
from pathlib import Path
from typing import Any

from .library_caches import last_prompt, remember_last_prompt


def share_vocabularies() -> None:
    """Engines copy a tokenizer for each thread. A swap must reach every copy, so they all share its core."""
    import tokenizers

    tokenizers.Tokenizer.__deepcopy__ = lambda self, memo: self  # type: ignore[attr-defined]
    remember_last_prompt()


def fill_vocabulary(tokenizer: Any, size: int) -> None:
    """llguidance wants ids without gaps. Filling them takes a second, so it is done for that library alone."""
    if hasattr(tokenizer, "backend_tokenizer"):
        vocabulary = tokenizer.get_vocab()
        gaps = set(range(size)).difference(vocabulary.values())
        swap_vocabulary(tokenizer, vocabulary | {f"<unused{id}>": id for id in gaps})


def swap_vocabulary(tokenizer: Any, vocabulary: dict[str, Any]) -> None:
    if hasattr(tokenizer, "backend_tokenizer"):
        from tokenizers.models import BPE

        # The library never frees a model's cache, and each replay has a model of its own.
        model = BPE(vocabulary, [], cache_capacity=0, ignore_merges=True, byte_fallback=True)
        tokenizer.backend_tokenizer.model = model
        last_prompt.clear()
    else:
        tekken = tokenizer.tokenizer.instruct_tokenizer.tokenizer
        path = Path("tekken.json")
        path.write_text(json.dumps(vocabulary))
        vars(tekken).update(vars(type(tekken).from_file(path)))
